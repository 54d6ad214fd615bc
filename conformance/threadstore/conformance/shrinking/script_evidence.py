"""Converts a script's failure to a finding: formatted calls for the report, and steps for `replay`."""

from dataclasses import asdict, replace
from typing import Annotated, Any, Literal, NotRequired, TypedDict

from pydantic import Field, TypeAdapter, ValidationError

from threadstore.conformance.oracle.calls import DISCARDED_RESULT, ScriptCall
from threadstore.conformance.oracle.python_values import PYTHON_VALUES
from threadstore.conformance.oracle.steps import (
    PAUSE_STEPS,
    LastReadValue,
    PythonValue,
    Reference,
    Revision,
    Step,
    Token,
    find_references,
)
from threadstore.conformance.results.diffs import format_mismatches
from threadstore.conformance.results.findings import Finding
from threadstore.conformance.results.foreign_data import ForeignDataMask
from threadstore.conformance.results.report import Call
from threadstore.conformance.rules import Rule
from threadstore.conformance.shrinking.call_format import format_call
from threadstore.conformance.shrinking.replays import Failure
from threadstore.conformance.support.errors import SetupError
from threadstore.conformance.support.json_paths import get_at_path, replace_at_path
from threadstore.conformance.support.tags import TAG_LENGTH
from threadstore.schemas import OPERATIONS, Fault, find_faults
from threadstore.schemas.faults import format_path

_MAX_SHOWN_CALLS = 60
"""Bounds the size of a report. The saved file has every step."""
_PAUSE_NOTES = {
    "sleep": "a pause",
    "awaitTick": "read again until observedAt has passed the thread's updatedAt",
    "awaitExpiry": "read again until observedAt has reached the lease's expiresAt",
    "reopen": "every instance is closed, and a new one opened",
}


class _SavedReference(TypedDict):
    """A reference, and its path in the request of a saved step."""

    path: list[str | int]
    to: Annotated[Reference, Field(discriminator="ref")]


class _SavedStep(TypedDict):
    """A `Step` as Json. Flags that have their default value are left out."""

    op: str
    request: dict[str, Any]
    label: int
    references: NotRequired[list[_SavedReference]]
    instance: NotRequired[Annotated[int, Field(ge=0, le=8)]]
    scribble: NotRequired[bool]
    past_limits: NotRequired[bool]
    spaced: NotRequired[bool]
    malformed: NotRequired[bool]


class SavedScript(TypedDict):
    """The `evidence` of a counterexample from a script."""

    kind: Literal["script"]
    tag: Annotated[str, Field(pattern=f"^[a-z]{{{TAG_LENGTH}}}$")]
    symptom: str
    """A replay that fails in the same way keeps the file's rule."""
    tries: Annotated[int, Field(ge=1, le=1000)]
    """The maximum number of replays, for a failure that is intermittent."""
    steps: Annotated[list[_SavedStep], Field(min_length=1)]


def make_script_finding(rule: Rule, failure: Failure, remark: str = "", attempt_count: int = 1) -> Finding:
    """Return the finding for a failure, with foreign data masked. `remark` is appended to its summary."""
    violation = failure.violation
    mask = ForeignDataMask(*(step.request for step in failure.script))
    masked_calls = [_mask_call(call, mask) for call in failure.calls[-_MAX_SHOWN_CALLS:]]
    diff = format_mismatches(violation.diff, mask)
    if any(step.spaced for step in failure.script):
        remark += " Each write is followed by a pause of over a millisecond."
    if (hidden_count := len(failure.calls) - len(masked_calls)) > 0:
        remark += f" The first {hidden_count:,} calls are only in the file."
    evidence = {
        "kind": "script",
        "tag": failure.tag,
        "symptom": violation.symptom,
        "tries": attempt_count,
        "steps": [_serialise_step(call) for call in failure.calls],
    }
    calls = [
        _format_script_call(replace(call, message=mask.scrub_text(call.message))) for call in masked_calls
    ]
    summary = mask.scrub_text(f"{violation.summary}.{remark}" if remark else violation.summary)
    return Finding(
        rule, summary, calls, evidence, diff, mask.scrub_text(violation.detail), violation.calls_before
    )


def _mask_call(call: ScriptCall, mask: ForeignDataMask) -> ScriptCall:
    request = call.request
    for path, reference in find_references(call.step.request):
        if isinstance(reference, PythonValue):
            request = replace_at_path(request, path, f"<Python: {reference.name}>")
        elif isinstance(reference, Token):
            request = replace_at_path(request, path, mask.mask_value(get_at_path(request, path), path))
    result = call.result if call.result is DISCARDED_RESULT else mask.mask_value(call.result)
    return replace(call, request=request, result=result)


def _format_script_call(call: ScriptCall) -> Call:
    """Return the call with a note on whatever its step does beside calling."""
    step, formatted = call.step, format_call(call)
    notes = [formatted.get("note"), _PAUSE_NOTES.get(step.op)]
    if step.op == "commit" and any(
        isinstance(reference, LastReadValue) for _, reference in find_references(step.request)
    ):
        notes.append("it writes back what the last read returned, in the provider's own types")
    if step.scribble:
        notes.append("the caller then overwrites its request and the result")
    if any(notes):
        formatted["note"] = "; ".join(filter(None, notes))
    return formatted


def _serialise_step(call: ScriptCall) -> dict[str, Any]:
    """Return the saved form. References are kept outside the request, so no payload is mistaken for one."""
    step = call.step
    request, references = step.request, []
    for path, reference in find_references(step.request):
        references.append({"path": list(path), "to": asdict(reference)})
        request = replace_at_path(request, path, None)
    optional_fields = {
        "references": references,
        "instance": step.instance,
        "scribble": step.scribble,
        "past_limits": step.past_limits,
        "spaced": step.spaced,
        "malformed": call.is_malformed,
    }
    return {
        "op": step.op,
        "label": step.label,
        "request": request,
        **{key: value for key, value in optional_fields.items() if value},
    }


def load_script(evidence: object) -> list[Step]:
    """Return the steps of a saved script, or raise `SetupError`."""
    try:
        saved = TypeAdapter(SavedScript).validate_python(evidence)
    except ValidationError as error:
        first_error = error.errors()[0]
        raise SetupError(f"{format_path(('evidence', *first_error['loc']))}: {first_error['msg']}") from None
    return [_deserialise_step(step, saved["tag"], index) for index, step in enumerate(saved["steps"])]


def _deserialise_step(saved: _SavedStep, tag: str, index: int) -> Step:
    op, request, location = saved["op"], saved["request"], format_path(("evidence", "steps", index))
    if op == "describe" or (op not in OPERATIONS and op not in PAUSE_STEPS):
        raise SetupError(f"{location}: {op!r} is not a step that a script can have")
    # An edited file must not be able to reach real data.
    if (
        op not in ("sleep", "reopen")
        and tag not in f"{request.get('scopeKey')}"
        and _is_nonempty_string(request.get("scopeKey"))
    ):
        raise SetupError(f"{location}: its scope key does not carry the script's tag")
    if op == "sleep" and request.get("ms") not in range(5001):
        raise SetupError(f"{location}: the ms of a sleep must be an integer from 0 to 5000")
    for reference in saved.get("references", ()):
        path, target = tuple(reference["path"]), reference["to"]
        try:
            get_at_path(request, path)
        except LookupError, TypeError:
            raise SetupError(f"{location}: the request has no {format_path(path)}") from None
        if path[:1] in ((), ("scopeKey",)) or (
            isinstance(target, PythonValue) and target.name not in PYTHON_VALUES
        ):
            raise SetupError(f"{location}: {format_path(path)} has an invalid reference")
        request = replace_at_path(request, path, target)
    # A request that an edit has made malformed would be refused, and the replay would pass vacuously.
    if op in OPERATIONS and not saved.get("malformed") and (fault := _find_request_fault(op, request)):
        raise SetupError(f"{location}: its request was well formed when it was saved, and now {fault}")
    flags = saved.get("instance", 0), saved.get("scribble", False), saved.get("past_limits", False)
    return Step(op, request, saved["label"], *flags, saved.get("spaced", False))


def _find_request_fault(op: str, request: Any) -> Fault | None:
    resolved_request = request
    for path, reference in find_references(request):
        if isinstance(reference, LastReadValue | PythonValue):
            return None
        resolved_request = replace_at_path(
            resolved_request, path, 0 if isinstance(reference, Revision) else "x"
        )
    return next(
        (fault for fault in find_faults(OPERATIONS[op].request, resolved_request) if fault.must_refuse), None
    )


def _is_nonempty_string(value: object) -> bool:
    return isinstance(value, str) and bool(value)
