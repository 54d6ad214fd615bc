"""Distinguishes a backend outage from a provider that cannot handle one request."""

import secrets
import time
from collections.abc import Callable

from threadstore.conformance.execution.context import JobContext
from threadstore.conformance.records import insert, message, new_thread, text_part
from threadstore.conformance.support.tags import generate_tag, make_scope_key
from threadstore.conformance.support.timeouts import BULK_TIMEOUT_FACTOR
from threadstore.conformance.targets import ProviderFault, ProviderRefusal
from threadstore.schemas.values import JsonObject

_RETRY_COUNT = 12
"""More retries take longer, and make it less likely that an intermittent outage counts as a violation."""
_REPLAY_RETRY_COUNT = 2
"""Lower, because the original call has already been retried in full."""
_MAX_OUTAGE_COUNT = 3
"""A backend with this many outages is intermittent, and would eventually fail every retry by chance."""
_SMALL_REQUEST_BYTES = 2**16
"""A size that every backend accepts."""
_LARGE_RECORD_BYTES = 3 << 20
"""With its envelope, this stays within `limits.record`."""


class InconclusiveError(Exception):
    """The provider was unavailable or its clock did not advance, so the script gives no verdict."""


def confirm_persistent_outage(
    job_context: JobContext,
    resend: Callable[[], object],
    reason: str,
    byte_count: int,
    *,
    is_about_size: bool,
    is_replay: bool,
) -> None:
    """Raise `InconclusiveError` unless the same request keeps getting `unavailable` while others work.

    A full disk also refuses one request and accepts smaller ones, so the backend must accept `byte_count`
    bytes of plain text: in one thread, or in many small ones if the rule under test `is_about_size`.
    """
    if job_context.observations.outage_count >= _MAX_OUTAGE_COUNT:
        raise InconclusiveError(reason)
    for attempt in range(_REPLAY_RETRY_COUNT if is_replay else _RETRY_COUNT):
        # The number of calls in between varies, or a backend that fails every nth call could stay in phase.
        if not all(
            _write_plain_thread(job_context, 0) for _ in range(1 + attempt % 2)
        ) or not _is_unavailable(resend):
            job_context.observations.outage_count += 1
            raise InconclusiveError(reason)
        if not is_replay:
            time.sleep(0.015 * attempt)
    thread_sizes = _split_size(byte_count, _SMALL_REQUEST_BYTES) if is_about_size else [byte_count]
    if not all(_write_plain_thread(job_context, size) for size in thread_sizes):
        job_context.observations.outage_count += 1
        raise InconclusiveError(f"{reason}; so did plain text of the same size, {byte_count:,} bytes")


def _is_unavailable(send: Callable[[], object]) -> bool:
    try:
        send()
    except ProviderRefusal as refusal:
        return refusal.code == "unavailable"
    except ProviderFault:
        pass
    return False


def _split_size(byte_count: int, max_bytes: int) -> list[int]:
    return [min(max_bytes, byte_count - start) for start in range(0, byte_count, max_bytes)]


def _write_plain_thread(job_context: JobContext, byte_count: int) -> bool:
    """Return whether a new thread accepts `byte_count` bytes of text that does not compress well."""
    tag = generate_tag()
    key: JsonObject = {"scopeKey": make_scope_key(tag), "threadId": f"t-{tag}"}
    job_context.track_thread(key["scopeKey"], key["threadId"])
    try:
        root = job_context.call_provider("createThread", new_thread(key))["thread"]
        for index, size in enumerate(_split_size(byte_count, _LARGE_RECORD_BYTES)):
            record = message(key, f"m{index}", parts=[text_part(secrets.token_urlsafe(size)[:size])])
            request = {**key, "expectedVersion": root["version"], "changes": [insert(record)]}
            root = job_context.call_provider("commit", request, timeout_factor=BULK_TIMEOUT_FACTOR)["thread"]
    except ProviderRefusal, ProviderFault, TypeError, KeyError:
        return False
    return True
