"""The checks on every reply of a script: its outcome, and the keys of its result."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from threadstore.conformance.oracle.calls import ScriptCall
from threadstore.conformance.oracle.clock import ClockModel
from threadstore.conformance.oracle.model_state import ModelState
from threadstore.conformance.oracle.tokens import TokenRegistry
from threadstore.conformance.oracle.violations import Violation, ViolationHandler, describe_mismatch
from threadstore.conformance.results.diffs import Description, Mismatch
from threadstore.conformance.results.findings import RunResults
from threadstore.conformance.rules import RULES, Rule
from threadstore.conformance.support.text import shorten_text
from threadstore.reference.model import Rejection
from threadstore.schemas.equality import ABSENT
from threadstore.schemas.faults import Path

_MAX_KEY_MISMATCHES = 6
"""Keeps the diff short for a reply with many unexpected keys."""
_FAULT_DESCRIPTION = "an error without a contract code (a backend's failure is `unavailable`)"


@dataclass
class OracleState:
    """What the oracle knows at one point of a script, and where it records checks and violations."""

    results: RunResults
    record_violation: ViolationHandler
    clock: ClockModel
    model: ModelState = field(default_factory=ModelState)
    tokens: TokenRegistry = field(default_factory=TokenRegistry)
    expected_read: Any = None
    """The result of the latest correct read, in the oracle's own values."""


def check_outcome(
    oracle: OracleState,
    call: ScriptCall,
    rejections: Sequence[Rejection],
    optional_codes: Iterable[str],
    default_rule: Rule,
) -> bool:
    """Return True if the call succeeded as expected, and False if there is no result to check.

    A call with `rejections` must get one of their codes. `optional_codes` are allowed but not required, and
    `default_rule` is what a refusal breaks when there is no reason for one.
    """
    if call.succeeded and not rejections:
        return True
    rule = RULES[rejections[0].rule] if rejections else default_rule
    required_codes: list[str] = [rejection.code for rejection in rejections]
    allowed_codes = [*required_codes, *optional_codes, *(["invalid"] if call.faults else [])]
    if call.outcome in allowed_codes:
        oracle.results.check_counts[rule] += 1
        return False

    operation = call.operation
    expected = " or ".join(dict.fromkeys(required_codes or ["success", *allowed_codes]))
    reason = f", as {shorten_text(rejections[0].reason, 200)}" if rejections else ""
    actual = _FAULT_DESCRIPTION if call.outcome == "fault" else call.outcome
    diff = [Mismatch((), Description(expected), Description(actual), "outcome")]
    if call.outcome == "fault":
        summary = f"{operation}{'' if call.message.startswith('raised') else ':'} {call.message}"
        symptom = f"{operation} {call.message.partition(':')[0][:30]}" + (
            f" against {rule}" if rejections else ""
        )
        raise Violation(rule, symptom, summary, diff, call.detail)
    if not rejections:
        summary = f"{operation} failed with {call.outcome}, but the request is valid and must succeed"
        raise Violation(rule, f"{operation} refused with {call.outcome}", summary, diff)
    if call.succeeded:
        summary = f"{operation} succeeded, but must fail with {expected}{reason}"
        violation = Violation(rule, f"accepted against {rule}", summary, diff)
        if operation not in ("readThread", "listThreads"):
            raise violation
    else:
        summary = f"{operation} failed with {call.outcome}, but must fail with {expected}{reason}"
        violation = Violation(rule, f"{call.outcome} against {rule}", summary, diff)
    oracle.record_violation(violation)  # a read, or a refusal with the wrong code, has changed nothing
    return False


def require_keys(
    value: Any, path: Path, required_keys: Sequence[str], rule: Rule, optional_key: str | None = None
) -> Any:
    """Return `value` if it is an object with exactly these keys, and raise `Violation` otherwise."""
    if not isinstance(value, dict):
        shape = f"an object with {', '.join(required_keys)}" if required_keys else "{}"
        summary = "the reply does not have the contract's shape"
        raise Violation(rule, "no object", summary, describe_mismatch(path, shape, value))
    if len(value) != len(required_keys) + (optional_key in value) or not all(
        key in value for key in required_keys
    ):
        diff = [
            Mismatch((*path, key), Description("present"), ABSENT)
            for key in required_keys
            if key not in value
        ]
        diff += [
            Mismatch((*path, str(key)), ABSENT, value[key])
            for key in value
            if key not in (*required_keys, optional_key)
        ]
        summary = "the reply does not have exactly the expected keys"
        raise Violation(rule, "wrong keys", summary, diff[:_MAX_KEY_MISMATCHES])
    return value
