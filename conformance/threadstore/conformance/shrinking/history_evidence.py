"""Converts a race's violation to a finding, with a saved history that can be checked again offline."""

import hashlib
import math
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NotRequired, cast

from threadstore.conformance.oracle.calls import CallRecord, Outcome
from threadstore.conformance.oracle.concurrent.checker import check_history
from threadstore.conformance.oracle.concurrent.history import make_race_violation, validate_result
from threadstore.conformance.oracle.violations import Violation
from threadstore.conformance.results.diffs import format_mismatches
from threadstore.conformance.results.findings import Finding
from threadstore.conformance.results.foreign_data import ForeignDataMask
from threadstore.conformance.results.report import Call
from threadstore.conformance.rules import RULES, Rule
from threadstore.conformance.shrinking.call_format import UNFINISHED_OUTCOMES, format_call
from threadstore.conformance.support.errors import SetupError
from threadstore.schemas import ERROR_CODES, OPERATIONS, Bag, Count, find_faults
from threadstore.schemas.annotations import Open

HISTORY_FORMAT = 1

_MAX_SAVED_STRING_LENGTH = 300
"""Longer strings are saved as digests. This exceeds the longest id, which must stay intact."""


class SavedCall(Open):
    """One call of a saved history."""

    client: int
    instance: int
    op: str
    request: Bag
    startMs: float
    endMs: NotRequired[float]
    result: NotRequired[Bag]
    error: NotRequired[str]
    message: NotRequired[str]


class RoundOrigin(Open):
    """Identifies the round that produced a history. `heat` is the index of the round."""

    job: str
    seed: int
    heat: Count


class Evidence(RoundOrigin):
    """The `evidence` of a counterexample from a race."""

    kind: Literal["concurrent"]
    format: int
    blame: NotRequired[str]
    """The rule to report, if further runs showed that the failure needs two instances, a kill or a cancel."""
    calls: list[SavedCall]


def find_violation(history: Sequence[CallRecord]) -> Violation | None:
    """Return the violation in `history`, if any, after masking foreign data in `history` in place."""
    if (unmasked_violation := check_history(history)) is None:
        return None
    _mask_foreign_data(history)
    summary = "a call returned data that the kit did not write"
    return check_history(history) or make_race_violation(
        unmasked_violation.rule, summary, unmasked_violation.calls
    )


def _mask_foreign_data(history: Sequence[CallRecord]) -> None:
    """Mask requests and results in time order, because a client may write back what it has read."""
    mask = ForeignDataMask()
    endpoints = [(call.start_ms, False, call) for call in history] + [
        (call.end_ms, True, call) for call in history
    ]
    for _, is_end, call in sorted(endpoints, key=lambda endpoint: endpoint[:2]):
        if is_end:
            call.result = mask.mask_value(call.result)
        else:
            mask.add_sent_value(call.request)
            call.request = mask.mask_value(call.request)
    for call in history:
        call.message, call.detail = mask.scrub_text(call.message), mask.scrub_text(call.detail)


def make_history_finding(
    violation: Violation, history: Sequence[CallRecord], origin: RoundOrigin, attributed_rule: Rule | None
) -> Finding:
    """Return a finding whose evidence is the smallest tried subhistory that has the same violation."""
    saved_calls = next(
        subhistory
        for subhistory in _iterate_subhistories(violation, history)
        if subhistory is history or _has_same_violation(subhistory, violation)
    )
    evidence: dict[str, Any] = {"kind": "concurrent", "format": HISTORY_FORMAT, **origin}
    evidence |= {"blame": attributed_rule.id} if attributed_rule else {}
    return _make_finding(violation, evidence | {"calls": [_serialise_call(call) for call in saved_calls]})


def recheck_history(evidence: object) -> Finding | None:
    """Check a saved history again without a provider, and return its finding, if any."""
    saved = validate_evidence(evidence)
    violation = check_history(map(_deserialise_call, saved["calls"]))
    return _make_finding(violation, dict(saved)) if violation else None


def validate_evidence(evidence: Any) -> Evidence:
    """Return `evidence` if it is a well-formed saved history, and raise `SetupError` otherwise."""
    if isinstance(evidence, dict) and evidence.get("format", HISTORY_FORMAT) != HISTORY_FORMAT:
        raise SetupError(
            f"the saved history has format {evidence['format']!r:.20}; this release reads {HISTORY_FORMAT}"
        )
    if faults := [fault for fault in find_faults(Evidence, evidence) if fault.must_refuse]:
        raise SetupError(f"the saved history is malformed: {faults[0]}")
    if "blame" in evidence and evidence["blame"] not in RULES:
        raise SetupError("the saved history is malformed: $.blame: is not a rule")
    for index, call in enumerate(evidence["calls"]):
        if problem := _find_call_problem(call):
            raise SetupError(f"the saved history is malformed: call {index + 1}: {problem}")
    valid_evidence: Evidence = evidence
    return valid_evidence


def _find_call_problem(call: SavedCall) -> str | None:
    if ("result" in call) == ("error" in call):
        return "it needs either a result or an error"
    if call.get("error", "fault") not in (*ERROR_CODES, *UNFINISHED_OUTCOMES, "fault"):
        return "error is not a known error code or outcome"
    if call.get("endMs", math.inf) < call["startMs"]:
        return "endMs is less than startMs"
    if call["op"] == "open" and not call["request"] and not call.get("result"):
        return None
    if call["op"] not in OPERATIONS:
        return "op is not an operation"
    if faults := find_faults(OPERATIONS[call["op"]].request, call["request"]):
        return f"its request: {faults[0]}"
    if "result" in call and (faults := validate_result(call["op"], call["result"])[1]):
        return f"its result: {faults[0]}"
    return None


def _iterate_subhistories(
    violation: Violation, history: Sequence[CallRecord]
) -> Iterator[Sequence[CallRecord]]:
    """Yield subhistories that may contain the violation, the smallest first."""
    cited_calls = violation.calls
    keys, scopes = {call.key for call in cited_calls}, {call.key[0] for call in cited_calls}
    cutoff_ms = max(call.start_ms if call.is_indeterminate else call.end_ms for call in cited_calls)
    yield [
        call
        for call in history
        if call in cited_calls and any(call.outcome == "fault" for call in cited_calls)
    ]
    for related_calls in (
        [call for call in history if call.key in keys],
        [call for call in history if call.key[0] in scopes],
    ):
        calls_before_cutoff = [call for call in related_calls if call.start_ms <= cutoff_ms]
        if not any(call.is_indeterminate for call in calls_before_cutoff):
            yield [
                call
                for call in calls_before_cutoff
                if call in cited_calls or (call.is_write and not call.was_refused)
            ]
        yield calls_before_cutoff
        yield related_calls
    yield history


def _has_same_violation(subhistory: Sequence[CallRecord], violation: Violation) -> bool:
    actual = check_history(subhistory)
    return actual is not None and (actual.summary, actual.calls) == (violation.summary, violation.calls)


def _make_finding(violation: Violation, evidence: dict[str, Any]) -> Finding:
    origin_ms = min(call.start_ms for call in violation.calls)
    last_time_ms = max(call.start_ms if call.end_ms == math.inf else call.end_ms for call in violation.calls)
    return Finding(
        rule=RULES[evidence.get("blame", violation.rule)],
        summary=violation.summary,
        calls=[_format_timed_call(call, origin_ms, last_time_ms) for call in violation.calls],
        evidence=evidence,
        diff=format_mismatches(violation.diff, mask=None),
        detail=violation.detail,
    )


def _format_timed_call(call: CallRecord, origin_ms: float, last_time_ms: float) -> Call:
    return {
        **format_call(call),
        "instance": call.instance,
        "client": call.client,
        "startMs": round(call.start_ms - origin_ms, 3),
        "endMs": round(min(call.end_ms, last_time_ms) - origin_ms, 3),
    }


def _serialise_call(call: CallRecord) -> dict[str, Any]:
    saved_call = {
        "client": call.client,
        "instance": call.instance,
        "op": call.operation,
        "startMs": call.start_ms,
    }
    saved_call |= {"endMs": call.end_ms} if call.end_ms < math.inf else {}
    saved_call["request"] = _digest_long_strings(call.request)
    if call.succeeded:
        return saved_call | {"result": _digest_long_strings(call.result)}
    return saved_call | {"error": call.outcome} | ({"message": call.message} if call.message else {})


def _deserialise_call(call: SavedCall) -> CallRecord:
    return CallRecord(
        call["op"],
        call["request"],
        call["instance"],
        call["client"],
        call["startMs"],
        call.get("endMs", math.inf),
        cast(Outcome, call.get("error", "success")),
        call.get("result"),
        call.get("message", ""),
    )


def _digest_long_strings(value: Any) -> Any:
    """Replace each long string with a digest, because the checker only compares them for equality."""
    if isinstance(value, dict):
        return {key: _digest_long_strings(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_digest_long_strings, value))
    if isinstance(value, str) and len(value) > _MAX_SAVED_STRING_LENGTH:
        digest = hashlib.sha256(value.encode(errors="surrogatepass")).hexdigest()[:16]
        return f"{value[:30]}<{len(value):,} characters, sha256 {digest}>"
    return value
