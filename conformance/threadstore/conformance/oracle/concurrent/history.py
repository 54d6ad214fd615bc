"""Helpers over a history of overlapping calls: describing them, and citing a few as a violation."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from threadstore.conformance.oracle.calls import CallRecord
from threadstore.conformance.oracle.violations import Violation
from threadstore.conformance.results.diffs import Mismatch
from threadstore.conformance.rules import Rule
from threadstore.schemas import OPERATIONS, Fault
from threadstore.schemas.cross_field import OTHER_THREAD_REASON
from threadstore.schemas.strict_json import make_strict_copy
from threadstore.schemas.validation import find_shape_faults
from threadstore.schemas.values import JsonObject

_MAX_CITED_CALLS = 5
"""Keeps a counterexample short enough to read."""
_CALL_NOUNS = {
    "createThread": "a create",
    "deleteThread": "a delete",
    "readThread": "a read",
    "listThreads": "a listing",
}


class Observation(NamedTuple):
    """A reply that holds a root, which was current at some time from `since_ms` to the call's end."""

    call: CallRecord
    root: JsonObject
    since_ms: float


def make_race_violation(
    rule: Rule, summary: str, calls: Iterable[CallRecord | None], diff: Iterable[Mismatch] = ()
) -> Violation:
    """Return a violation that cites the last of `calls`, which `diff` is about, and the first few others."""
    *earlier_calls, last_call = (call for call in calls if call)
    other_calls = [call for call in dict.fromkeys(earlier_calls) if call is not last_call][
        : _MAX_CITED_CALLS - 1
    ]
    cited_calls = [*sorted(other_calls, key=lambda call: call.start_ms), last_call]
    return Violation(rule, "race", summary, list(diff), last_call.detail, cited_calls)


def describe_call(call: CallRecord) -> str:
    """Return what a call showed, as a clause of a summary."""
    noun = _CALL_NOUNS.get(call.operation, f"a {call.operation}")
    if "expectedVersion" in call.request:
        noun += f" on revision {call.expected_version[1]}"
    if not call.succeeded:
        return f"{noun} was refused with {call.outcome}" if call.was_refused else f"{noun} was sent"
    if call.operation == "readThread":
        observed_version = f"revision {call.root['version']['revision']}" if call.root else "no thread"
        return f"{noun} showed {observed_version}"
    return f"{noun} showed the thread" if call.operation == "listThreads" else f"{noun} succeeded"


def count_overlapping(calls: Sequence[CallRecord]) -> int:
    """Return how many of the calls were in progress together with another."""
    sorted_calls = sorted(calls, key=lambda call: call.start_ms)
    overlap_count, busy_until_ms = 0, -math.inf
    for index, call in enumerate(sorted_calls, 1):
        next_start_ms = sorted_calls[index].start_ms if index < len(sorted_calls) else math.inf
        overlap_count += call.start_ms < busy_until_ms or next_start_ms < call.end_ms
        busy_until_ms = max(busy_until_ms, call.end_ms)
    return overlap_count


def validate_result(operation: str, reply: object) -> tuple[Any, list[Fault]]:
    """Return a detached copy of `reply`, and the faults that would keep the checker from reading it."""
    result, faults = make_strict_copy(reply)
    faults = [fault for fault in faults if fault.must_refuse] or find_shape_faults(
        OPERATIONS[operation].result, result
    )
    # The checker explains a record of another thread, and saved histories have such results.
    return result, [fault for fault in faults if not fault.reason.endswith(OTHER_THREAD_REASON)]
