"""Conversion between Time values and milliseconds since the Unix epoch."""

import time
from datetime import datetime, timedelta
from functools import lru_cache

_EPOCH = datetime(1970, 1, 1)
_MILLISECOND = timedelta(milliseconds=1)


@lru_cache(64)  # a store under load formats the same few milliseconds repeatedly
def format_time(ms: int) -> str:
    """Return the Time at `ms` milliseconds since the epoch."""
    return (_EPOCH + ms * _MILLISECOND).isoformat(timespec="milliseconds") + "Z"


def parse_time(text: str) -> int:
    """Return the milliseconds since the epoch of a valid Time."""
    return (datetime.fromisoformat(text[:-1]) - _EPOCH) // _MILLISECOND


def now_ms() -> int:
    """Return the system time in milliseconds since the epoch."""
    return time.time_ns() // 1_000_000
