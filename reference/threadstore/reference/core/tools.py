"""Operations on a tool call between its input and its outcome: execution, data, suspension and output."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from threadstore.reference.core.app_schemas.base import Problem, format_problems
from threadstore.reference.core.changes import edit_message
from threadstore.reference.core.driver import Program
from threadstore.reference.core.errors import CoreError
from threadstore.reference.core.input_validation import NO_VALUE
from threadstore.reference.core.native_values import has_mask_as_secret
from threadstore.reference.core.parts import (
    SUSPENSION,
    TOOL_DATA,
    end_with_error,
    find_tool_part,
    get_parts,
    get_tool_name,
    is_executable,
    is_suspended,
    list_suspensions,
    set_call_state,
)
from threadstore.reference.core.session import Plan, Session
from threadstore.reference.core.snapshot import RECENT_MESSAGE_LIMIT, SCAN_ONE, Snapshot, scan_last_run
from threadstore.reference.core.tickets import Ticket, fence_and_renew, require_leased_run
from threadstore.schemas import Envelope, Json, Message
from threadstore.schemas.values import JsonObject


@dataclass(frozen=True)
class ToolCall:
    """The arguments for executing a tool."""

    name: str
    input: Any
    """The input as the current schema parses it: a model instance for a Pydantic model."""
    responses: dict[str, Json]
    """The answers to its suspensions so far, by name."""


def begin_tool(session: Session, run: Ticket, call_id: str) -> Program[ToolCall]:
    """Parse a call's stored input for execution. If that fails, end the call with `tool_input_invalid`."""

    def apply_edit(parts: list[JsonObject], call: JsonObject) -> ToolCall | CoreError:
        _require_executable(parts, call)
        schema = session.agent.get_tool_schema(call, "input")
        parsed = schema.parse(call["input"])
        problems = parsed.problems
        if not problems and has_mask_as_secret(parsed.native):
            problems = (Problem((), "a secret was stored as its mask"),)
        if problems:
            end_with_error(parts, call, "tool_input_invalid")
            reason = format_problems(schema.redact_problems(problems))
            return CoreError("tool_input_invalid", f"call {call_id!r}: {reason}")
        responses = {
            suspension["name"]: suspension["response"]
            for suspension in list_suspensions(parts, call_id)
            if "response" in suspension
        }
        return ToolCall(get_tool_name(call), schema.load_native(call["input"]), responses)

    outcome = yield from _edit_call_by_id(session, run, call_id, apply_edit)
    if isinstance(outcome, CoreError):
        raise outcome
    return outcome


def record_tool_output(
    session: Session, run: Ticket, call_id: str, output: object = NO_VALUE, *, preliminary: bool = False
) -> Program[None]:
    """End a call with `output`, or store a preliminary one. A static tool's missing output is null."""

    def apply_edit(parts: list[JsonObject], call: JsonObject) -> None:
        _require_executable(parts, call)
        set_output(session, call, output)
        if preliminary:
            call["preliminary"] = True

    return _edit_call_by_id(session, run, call_id, apply_edit)


def record_tool_error(session: Session, run: Ticket, call_id: str, text: str) -> Program[None]:
    """End a call with the error `text`, which clients and the model see."""
    text = session.validator.convert_to_json(text, ("errorText",))

    def apply_edit(parts: list[JsonObject], call: JsonObject) -> None:
        _require_executable([], call)
        end_with_error(parts, call, text)

    return _edit_call_by_id(session, run, call_id, apply_edit)


def record_tool_data(
    session: Session, run: Ticket, call_id: str, channel: str, value: object
) -> Program[None]:
    """Append `value` to a data channel of a call."""
    part_id, value = session.generate_id(), session.validator.convert_to_json(value, ("value",))

    def apply_edit(parts: list[JsonObject], call: JsonObject) -> None:
        parsed = session.agent.get_tool_schema(call, "value", channel).canonicalize(value, ("value",))
        data = {"toolCallId": call_id, "channel": channel, "value": parsed}
        parts.append({"type": TOOL_DATA, "id": part_id, "data": data})

    return _edit_call_by_id(session, run, call_id, apply_edit)


def suspend(session: Session, run: Ticket, call_id: str, name: str, payload: object = None) -> Program[None]:
    """Suspend a call with the suspension `name`. It becomes a pending action when the run waits."""
    part_id, payload = session.generate_id(), session.validator.convert_to_json(payload, ("payload",))

    def apply_edit(parts: list[JsonObject], call: JsonObject) -> None:
        _require_executable(parts, call)
        parsed = session.agent.get_tool_schema(call, "payload", name).canonicalize(payload, ("payload",))
        data = {"toolCallId": call_id, "name": name, "state": "pending", "payload": parsed}
        parts.append({"type": SUSPENSION, "id": part_id, "data": data})

    return _edit_call_by_id(session, run, call_id, apply_edit)


def set_output(session: Session, call: JsonObject, output: object) -> None:
    """Parse `output` and store it in `call`, in place."""
    value = session.validator.convert_output(call, output)
    parsed = session.agent.get_tool_schema(call, "output").canonicalize(value, ("output",))
    set_call_state(call, "output-available", output=parsed)


def _require_executable(parts: list[JsonObject], call: JsonObject) -> None:
    if not is_executable(call):
        raise CoreError("not_allowed", f"call {call['toolCallId']!r} is in state {call['state']}")
    if is_suspended(parts, call):
        raise CoreError("not_allowed", f"call {call['toolCallId']!r} is suspended")


def _edit_call_by_id[T](
    session: Session, run: Ticket, call_id: str, edit: Callable[[list[JsonObject], JsonObject], T]
) -> Program[T]:
    find_call = partial(find_tool_part, call_id=call_id)
    return edit_call(
        session, run, repr(call_id), find_call, lambda message, call: edit(get_parts(message), call)
    )


def edit_call[T](
    session: Session,
    run: Ticket,
    call_label: str,
    find_call: Callable[[list[JsonObject]], JsonObject | None],
    edit: Callable[[Message, JsonObject], T],
) -> Program[T]:
    """Commit `edit(message, call)` for the run's latest call that `find_call` selects."""

    def has_target_call(envelopes: list[Envelope]) -> bool:
        return find_call(get_parts(envelopes[-1]["message"])) is not None

    def build_plan(snapshot: Snapshot) -> Plan[T]:
        envelopes = snapshot.list_run_messages(require_leased_run(snapshot, run))[:1]
        if not envelopes or not has_target_call(envelopes):
            raise CoreError("not_found", f"the run has no tool call {call_label}")
        results: list[T] = []
        changes = edit_message(
            snapshot,
            envelopes[0],
            lambda message: results.append(edit(message, find_call(get_parts(message)) or {})),
        )
        return Plan(results[0], fence_and_renew(run, session.lease_ttl_ms, changes))

    message_scan = scan_last_run(has_target_call, RECENT_MESSAGE_LIMIT)
    return session.transact(build_plan, runs=SCAN_ONE, messages=message_scan)
