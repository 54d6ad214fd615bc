"""Decides when a stream must check its run's lease, without a call to the provider for every chunk."""

import math
from time import monotonic

from threadstore.schemas import parse_time

# A stream renews a lease once it is this fraction of its TTL old, which is 1 s by default. The rest of
# the TTL remains for a pause before the next chunk.
_RENEWAL_AGE_FRACTION = 1 / 60


class LeaseMonitor:
    """Estimates the age of a lease from the local clock and from the rate of the chunks.

    The rate is measured on the provider's clock, which alone decides expiry and may run ahead of the local
    one. The number of chunks between checks starts at 1 and at most doubles.
    """

    def __init__(self, ttl_ms: int) -> None:
        self._ttl_ms = ttl_ms
        self._renewal_age_ms = ttl_ms * _RENEWAL_AGE_FRACTION
        self._chunk_count = 0
        self._chunk_limit = 1.0
        self._deadline_seconds = math.inf
        self._observed_ms: int | None = None

    def count_chunk(self) -> bool:
        """Count one chunk, and return whether the lease must be checked now."""
        self._chunk_count += 1
        return self._chunk_count >= self._chunk_limit or monotonic() >= self._deadline_seconds

    def observe_lease(self, now: str, expires_at: str | None = None) -> bool:
        """Record the provider's time, and return whether the lease needs renewal.

        `expires_at` is None for a lease that was renewed at `now`.
        """
        now_ms = parse_time(now)
        age_ms = 0 if expires_at is None else self._ttl_ms - (parse_time(expires_at) - now_ms)
        if self._chunk_count:
            self._chunk_limit = max(self._chunk_limit, 2 * self._chunk_count)
            if self._observed_ms is not None and now_ms > self._observed_ms:
                chunks_per_ms = self._chunk_count / (now_ms - self._observed_ms)
                self._chunk_limit = min(self._chunk_limit, chunks_per_ms * self._renewal_age_ms)
        self._chunk_count, self._observed_ms = 0, now_ms
        self._deadline_seconds = monotonic() + (self._renewal_age_ms - age_ms) / 1000
        return age_ms >= self._renewal_age_ms
