"""Records a run's messages: one assistant message per model step, and lifecycle messages."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Literal, NamedTuple, cast

from threadstore.reference.core.changes import (
    MessageOrigin,
    build_envelope,
    edit_message,
    insert_message,
    replace_run,
    update_root,
)
from threadstore.reference.core.driver import Program
from threadstore.reference.core.errors import CoreError
from threadstore.reference.core.input_validation import InputValidator, MessageInput, split_steps
from threadstore.reference.core.parts import (
    REASONING_SUMMARY,
    end_with_error,
    find_tool_part,
    get_call_progress,
    get_pai_metadata,
    get_parts,
    has_ended,
    is_suspended,
)
from threadstore.reference.core.session import Plan, Session
from threadstore.reference.core.snapshot import (
    RECENT_MESSAGE_LIMIT,
    SCAN_ONE,
    ScanSpec,
    Snapshot,
    scan_last_run,
)
from threadstore.reference.core.tickets import Ticket, fence_and_renew, require_leased_run
from threadstore.reference.core.usage import NO_USAGE, add_usage, parse_usage
from threadstore.reference.core.values import REPLACEMENT_CHARACTER, make_invalid_error
from threadstore.schemas import Change, Envelope, Message, Run, Usage
from threadstore.schemas.grammar import RESERVED_PREFIX, is_tool_type
from threadstore.schemas.values import JsonObject


class StepWrite(NamedTuple):
    """One step to insert or update."""

    message_id: str
    usage: Usage | None
    is_open: bool
    build_message: Callable[[Message | None], JsonObject]
    """Returns the message without reserved parts, given the stored message with that id, if any."""


def record_step(
    session: Session,
    run: Ticket,
    message: MessageInput,
    *,
    usage: Mapping[str, object] | Sequence[Mapping[str, object] | None] | None = None,
    is_open: bool = False,
) -> Program[list[str]]:
    """Store a model's message as one message per step, and return their ids.

    Recording the latest message again updates it. `usage` is that of the last step, or a list with one entry
    per step.
    """
    validator = session.validator
    drafts = split_steps(validator.build_draft(message, "assistant"))
    usages = list(usage) if isinstance(usage, Sequence) else [*[None] * (len(drafts) - 1), usage]
    if len(usages) != len(drafts):
        raise make_invalid_error(("usage",), f"has {len(usages)} entries for {len(drafts)} steps")
    if drafts[0]["role"] != "assistant":
        raise make_invalid_error(("role",), "must be assistant in a model step")
    writes = [
        StepWrite(
            draft["id"],
            None if step_usage is None else parse_usage(validator.convert_to_json(step_usage, ("usage",))),
            is_open and draft is drafts[-1],
            partial(_build_recorded_message, validator, draft),
        )
        for draft, step_usage in zip(drafts, usages, strict=True)
    ]

    def build_plan(snapshot: Snapshot) -> Plan[list[str]]:
        changes = plan_step_writes(snapshot, require_leased_run(snapshot, run), writes)
        return Plan([draft["id"] for draft in drafts], fence_and_renew(run, session.lease_ttl_ms, changes))

    def has_all_steps(tail: list[Envelope]) -> bool:
        return is_model_step(tail[-1]) and sum(map(is_model_step, tail)) == len(drafts)

    return session.transact(build_plan, runs=SCAN_ONE, messages=scan_steps(has_all_steps, len(drafts)))


def scan_steps(should_stop: Callable[[list[Envelope]], bool], step_count: int) -> ScanSpec:
    """Return a scan of the last run whose first page should contain its latest `step_count` steps."""
    return scan_last_run(should_stop, step_count - 1 + RECENT_MESSAGE_LIMIT)


def _build_recorded_message(
    validator: InputValidator, draft: JsonObject, stored: Message | None
) -> JsonObject:
    step = validator.parse_draft(draft, stored=stored)
    if stored is None:
        return step
    if stored["metadata"]["pai"]["status"] == "committed" and not _is_continuation(
        get_parts(stored), step["parts"]
    ):
        raise CoreError("invalid", f"step {step['id']!r} is committed; a new step needs a new id")
    parts = [select_later_part(part, get_parts(stored)) for part in step["parts"]]
    return {**step, "parts": parts, "metadata": {**stored["metadata"], **step["metadata"]}}


def plan_step_writes(snapshot: Snapshot, run: Run, writes: Sequence[StepWrite]) -> list[Change]:
    """Return the changes that store the steps and add the growth of their usage to the run and thread."""
    stored = {
        envelope["message"]["id"]: envelope
        for envelope in snapshot.list_run_messages(run)
        if is_model_step(envelope)
    }
    changes: list[Change] = []
    added_usage: Usage | None = None
    has_new_step = False
    for write in writes:
        envelope = stored.pop(write.message_id, None)
        step = write.build_message(envelope["message"] if envelope else None)
        is_open = write.is_open and (not envelope or get_pai_metadata(envelope)["status"] == "open")
        origin: MessageOrigin = {"producer": "model", "relation": "output", "runId": run["runId"]}
        origin["status"] = "open" if is_open else "committed"
        if write.usage is not None:
            origin["usage"] = write.usage
            counted_usage = get_pai_metadata(envelope).get("usage", NO_USAGE) if envelope else NO_USAGE
            added_usage = add_usage(added_usage or NO_USAGE, add_usage(write.usage, counted_usage, factor=-1))
        if envelope:
            changes += _update_step(snapshot, envelope, step, origin)
        else:
            has_new_step = True
            changes.append(insert_message(build_envelope(snapshot, step, origin)))
    for superseded in stored.values():
        if has_new_step and get_pai_metadata(superseded)["status"] == "open":
            changes += edit_message(snapshot, superseded, finalize_step)
    if added_usage:
        changes.append(replace_run(snapshot, {**run, "usage": add_usage(run["usage"], added_usage)}))
        changes.append(update_root(usage=add_usage(snapshot.root["usage"], added_usage)))
    return changes


def _update_step(
    snapshot: Snapshot, envelope: Envelope, step: JsonObject, origin: MessageOrigin
) -> list[Change]:
    reserved_parts = [
        part
        for part in get_parts(envelope["message"])
        if part["type"].startswith(RESERVED_PREFIX) and _has_target_part(part, step["parts"])
    ]
    parts = [*step["parts"], *reserved_parts]
    metadata = {**step["metadata"], "pai": {**get_pai_metadata(envelope), **origin}}
    updated = cast(Message, {**step, "parts": parts, "metadata": metadata})
    return edit_message(snapshot, envelope, lambda message: message.update(updated))


def _is_continuation(old_parts: list[JsonObject], parts: list[JsonObject]) -> bool:
    """Return whether `parts` starts with the non-reserved `old_parts`, whose texts may have grown."""
    application_parts = [part for part in old_parts if not part["type"].startswith(RESERVED_PREFIX)]
    return len(application_parts) <= len(parts) and all(
        (old["type"], old.get("toolCallId")) == (new["type"], new.get("toolCallId"))
        and (
            old["type"] not in ("text", "reasoning")
            or new["text"].startswith(old["text"].rstrip(REPLACEMENT_CHARACTER))
        )
        for old, new in zip(application_parts, parts, strict=False)
    )


def select_later_part(part: JsonObject, stored_parts: list[JsonObject]) -> JsonObject:
    """Return `part`, or the stored version of its call if that has progressed further in the meantime."""
    stored = find_tool_part(stored_parts, part["toolCallId"]) if is_tool_type(part["type"]) else None
    if stored is None:
        return part
    if has_ended(part) and not has_ended(stored) and is_suspended(stored_parts, stored):
        raise CoreError("not_allowed", f"call {part['toolCallId']!r} is suspended")
    return stored if get_call_progress(stored) > get_call_progress(part) else part


def _has_target_part(reserved_part: JsonObject, parts: list[JsonObject]) -> bool:
    """Return whether the part that `reserved_part` refers to, if any, is in `parts`."""
    if reserved_part["type"] == REASONING_SUMMARY:
        return _has_reasoning(parts, reserved_part["data"]["reasoningId"])
    return "toolCallId" not in reserved_part["data"] or bool(
        find_tool_part(parts, reserved_part["data"]["toolCallId"])
    )


def _has_reasoning(parts: list[JsonObject], reasoning_id: str) -> bool:
    return any(part["type"] == "reasoning" and part.get("id") == reasoning_id for part in parts)


def is_model_step(envelope: Envelope) -> bool:
    """Return whether the model produced the message."""
    return get_pai_metadata(envelope)["producer"] == "model"


def finalize_step(message: Message) -> None:
    """Mark a step as committed in place, and end its parts that are still streaming."""
    message["metadata"]["pai"]["status"] = "committed"
    for part in get_parts(message):
        if part["type"] in ("text", "reasoning") and part.get("state") == "streaming":
            part["state"] = "done"
        elif is_tool_type(part["type"]) and part["state"] == "input-streaming":
            end_with_error(get_parts(message), part, "interrupted")


def record_reasoning_summary(session: Session, run: Ticket, reasoning_id: str, text: str) -> Program[None]:
    """Add a summary to the run's latest reasoning part with the id `reasoning_id`."""
    data = session.validator.convert_to_json({"reasoningId": reasoning_id, "text": text})
    summary = {"type": REASONING_SUMMARY, "id": session.generate_id(), "data": data}

    def has_target_part(envelopes: list[Envelope]) -> bool:
        return _has_reasoning(get_parts(envelopes[-1]["message"]), reasoning_id)

    def build_plan(snapshot: Snapshot) -> Plan[None]:
        envelopes = snapshot.list_run_messages(require_leased_run(snapshot, run))[:1]
        if not envelopes or not has_target_part(envelopes):
            raise CoreError("not_found", f"the run has no reasoning part {reasoning_id!r}")
        changes = edit_message(snapshot, envelopes[0], lambda message: get_parts(message).append(summary))
        return Plan(None, fence_and_renew(run, session.lease_ttl_ms, changes))

    return session.transact(build_plan, runs=SCAN_ONE, messages=scan_last_run(has_target_part))


def record_lifecycle(
    session: Session, run: Ticket, message: MessageInput, relation: Literal["context", "output"] = "context"
) -> Program[str]:
    """Add an application message to `run`, and return its id.

    With `relation="context"` only the model sees it; with `"output"` it is also in the transcript.
    """
    is_output = relation == "output"
    parsed = session.validator.parse_message(message, "assistant" if is_output else "system")

    def build_plan(snapshot: Snapshot) -> Plan[str]:
        origin: MessageOrigin = {
            "producer": "lifecycle",
            "relation": relation,
            "runId": require_leased_run(snapshot, run)["runId"],
        }
        envelope = build_envelope(snapshot, parsed, origin, transcript=is_output)
        return Plan(parsed["id"], fence_and_renew(run, session.lease_ttl_ms, [insert_message(envelope)]))

    return session.transact(build_plan, runs=SCAN_ONE)
