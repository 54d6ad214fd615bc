"""Operations that accept input: sending, triggering, queueing, steering and regeneration."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, cast

from threadstore.reference.core.changes import (
    MessageOrigin,
    acquire_run_lease,
    add_core_metadata,
    build_envelope,
    build_run,
    clear_thread_error,
    dequeue_item,
    enqueue_item,
    insert_message,
    insert_run,
    replace_run,
    truncate_family,
)
from threadstore.reference.core.drift import merge_bag
from threadstore.reference.core.driver import Program
from threadstore.reference.core.errors import CoreError, CoreWarning
from threadstore.reference.core.input_validation import BagInput, MessageInput
from threadstore.reference.core.parts import ATTACHMENT, get_core_metadata, get_pai_metadata, select_keys
from threadstore.reference.core.projection import project_queued_item
from threadstore.reference.core.session import Plan, Session
from threadstore.reference.core.snapshot import (
    SCAN_ONE,
    ConcurrentModificationError,
    ScanSpec,
    Snapshot,
    scan_until,
)
from threadstore.reference.core.state import QueueItemState
from threadstore.reference.core.tickets import (
    Caller,
    Ticket,
    can_start_run,
    fence_and_renew,
    make_busy_error,
    make_ticket,
    require_leased_run,
)
from threadstore.reference.core.values import make_invalid_error, require_shape
from threadstore.schemas import Change, Envelope, QueuedItem, Run, RunContext
from threadstore.schemas.grammar import Attachment
from threadstore.schemas.records import QUEUED_PART_TYPES, Admission
from threadstore.schemas.values import JsonObject

Mode = Literal["queue", "steer"]
InputOperation = Literal["send", "trigger"]


def send(
    session: Session,
    *messages: MessageInput,
    mode: Mode = "queue",
    attachments: Sequence[Attachment] = (),
    run_metadata: BagInput | None = None,
    caller: Caller | None = None,
) -> Program[Ticket]:
    """Start a run with a user's `messages`, or queue them if the thread is busy. Clear the thread's error."""
    return _accept_input(session, "send", messages, mode, attachments, run_metadata, caller, transcript=True)


def trigger(
    session: Session,
    *messages: MessageInput,
    mode: Mode = "queue",
    transcript: bool = True,
    run_metadata: BagInput | None = None,
    caller: Caller | None = None,
) -> Program[Ticket]:
    """Start or queue a run with system input. With `transcript=False` only the model sees `messages`."""
    return _accept_input(session, "trigger", messages, mode, (), run_metadata, caller, transcript)


def _accept_input(
    session: Session,
    operation: InputOperation,
    message_inputs: Sequence[MessageInput],
    mode: Mode,
    attachments: Sequence[Attachment],
    run_metadata: BagInput | None,
    caller: Caller | None,
    transcript: bool,
) -> Program[Ticket]:
    if not message_inputs:
        raise CoreError("invalid", f"{operation} needs at least one message")
    if mode not in ("queue", "steer"):
        raise make_invalid_error(("mode",), "must be 'queue' or 'steer'")
    validator = session.validator
    attachment_parts = [
        {"type": ATTACHMENT, "id": session.generate_id(), "data": validator.convert_to_json(attachment)}
        for attachment in attachments
    ]
    messages = [
        *(validator.parse_message(message, "user") for message in message_inputs[:-1]),
        validator.parse_message(message_inputs[-1], "user", attachment_parts),
    ]
    if any(message["role"] != "user" for message in messages):
        raise make_invalid_error(("role",), f"must be user in a {operation}")
    metadata = validator.parse_bag(run_metadata, session.agent.run_metadata, "run_metadata")
    core_metadata: JsonObject = {"runMetadata": metadata}
    if mode == "steer":
        core_metadata["runMetadataKeys"] = validator.list_explicit_keys(
            run_metadata, session.agent.run_metadata
        )
    context = _build_run_context(session, operation, caller)
    run_id, item_id, lease_id = session.generate_id(), session.generate_id(), session.generate_id()

    def build_plan(snapshot: Snapshot) -> Plan[Ticket]:
        origin: MessageOrigin = {"producer": operation, "relation": "input", "runId": run_id}
        envelopes = [build_envelope(snapshot, message, origin, transcript=transcript) for message in messages]
        if operation == "send":
            _require_direct_execution(snapshot)
        error_changes = [clear_thread_error()] if operation == "send" else []
        if can_start_run(snapshot) and not snapshot.queue:
            run = build_run(
                snapshot, run_id, operation, _list_message_ids(envelopes), metadata, {"runContext": context}
            )
            return Plan(
                make_ticket(run, lease_id), [*_start_run(session, run, envelopes, lease_id), *error_changes]
            )
        if any(part["type"] not in QUEUED_PART_TYPES for message in messages for part in message["parts"]):
            raise CoreError("busy", "the thread is busy, and only text, files and attachments can be queued")
        # A queued item has no field for the metadata of the run that it will become.
        envelopes[0]["privateMetadata"] = {"pai": core_metadata}
        item: QueuedItem = {
            **snapshot.key,
            "queueItemId": item_id,
            "runId": run_id,
            "messages": envelopes,
            "mode": mode,
            "runContext": context,
            "createdAt": snapshot.now,
        }
        return Plan(Ticket(run_id, item_id), [enqueue_item(item), *error_changes])

    return session.transact(build_plan, queuedItems=SCAN_ONE)


def admit(session: Session) -> Program[Ticket | None]:
    """Start the oldest queued item as a run. Return None if the queue is empty or the thread is busy."""
    lease_id = session.generate_id()

    def build_plan(snapshot: Snapshot) -> Plan[Ticket | None]:
        if not snapshot.queue or not can_start_run(snapshot):
            return Plan(None)
        item = snapshot.queue[0]
        envelopes, context = item["messages"], item["runContext"]
        metadata = get_core_metadata(envelopes[0]).get("runMetadata", {})
        admission: Admission = {"queueItemId": item["queueItemId"], "runContext": context}
        run = build_run(
            snapshot, item["runId"], context["operation"], _list_message_ids(envelopes), metadata, admission
        )
        return Plan(
            make_ticket(run, lease_id), [dequeue_item(item), *_start_run(session, run, envelopes, lease_id)]
        )

    return session.transact(build_plan, queuedItems=SCAN_ONE)


def steer(session: Session, run: Ticket) -> Program[list[str]]:
    """Move the oldest item queued with `mode="steer"` into `run`, and return its message ids, if any."""

    def build_plan(snapshot: Snapshot) -> Plan[list[str]]:
        record = require_leased_run(snapshot, run)
        if not snapshot.queue or (item := snapshot.queue[-1])["mode"] != "steer":
            return Plan([])
        message_ids = _list_message_ids(item["messages"])
        steered_run_ids = [*get_core_metadata(record).get("steeredRunIds", ()), item["runId"]]
        record = add_core_metadata(record, steeredRunIds=steered_run_ids)
        record["metadata"], warnings = _merge_steered_metadata(session, record, item)
        changes = [
            dequeue_item(item),
            *(insert_message(_assign_to_run(envelope, run.run_id)) for envelope in item["messages"]),
            replace_run(snapshot, {**record, "inputMessageIds": [*record["inputMessageIds"], *message_ids]}),
        ]
        return Plan(message_ids, fence_and_renew(run, session.lease_ttl_ms, changes), warnings)

    return session.transact(
        build_plan, runs=SCAN_ONE, queuedItems=ScanSpec(lambda items: items[-1]["mode"] == "steer")
    )


def _merge_steered_metadata(
    session: Session, run: Run, item: QueuedItem
) -> tuple[JsonObject, list[CoreWarning]]:
    """Return the run's metadata with the keys that the steering item's sender set.

    A conflict gives a warning and not an error, which would block every later steering item.
    """
    core_metadata = get_core_metadata(item["messages"][0])
    metadata = core_metadata.get("runMetadata", {})
    # Without the list, a default cannot be told from a set value, so the run's own keys win.
    keys = core_metadata.get("runMetadataKeys", metadata.keys() - run["metadata"].keys())
    try:
        return merge_bag(session.agent.run_metadata, run["metadata"], select_keys(metadata, *keys), ()), []
    except CoreError:
        reason = (
            f"the run_metadata of queued item {item['queueItemId']!r} fails the schema and was not merged"
        )
        return run["metadata"], [CoreWarning("input", run["threadId"], run["runId"], "$.metadata", reason)]


def recall(session: Session, queue_item_id: str) -> Program[QueueItemState]:
    """Remove an item from the queue and return it, so that it can be edited and sent again."""

    def build_plan(snapshot: Snapshot) -> Plan[QueueItemState]:
        if not snapshot.queue or (item := snapshot.queue[-1])["queueItemId"] != queue_item_id:
            raise CoreError("not_found", f"{queue_item_id!r} is not in the queue")
        view, warnings = project_queued_item(session.agent, item)
        return Plan(view, [dequeue_item(item)], warnings)

    return session.transact(build_plan, queuedItems=scan_until("queuedItems", queue_item_id))


def regenerate(
    session: Session,
    input_id: str | None = None,
    *,
    run_metadata: BagInput | None = None,
    caller: Caller | None = None,
) -> Program[Ticket]:
    """Remove everything after the input `input_id`, by default the last, and start a new run for it."""
    metadata = session.validator.parse_bag(run_metadata, session.agent.run_metadata, "run_metadata")
    context = _build_run_context(session, "send", caller)
    run_id, lease_id = session.generate_id(), session.generate_id()

    def is_target(envelope: Envelope) -> bool:
        is_input = get_pai_metadata(envelope)["relation"] == "input"
        return is_input and input_id in (None, envelope["message"]["id"])

    def load_snapshot() -> Program[Snapshot]:
        # The limit of 100 trades a larger first page against a repeated read for an earlier input.
        tail = yield from session.read_snapshot(
            messages=ScanSpec(lambda messages: is_target(messages[-1]), 100)
        )
        if not tail.messages or not is_target(tail.messages[0]):
            raise CoreError(
                "not_found", f"the thread has no input message{f' {input_id!r}' if input_id else ''}"
            )
        run_snapshot = yield from session.read_snapshot(
            runs=scan_until("runs", get_pai_metadata(tail.messages[0])["runId"])
        )
        if run_snapshot.revision != tail.revision:
            raise ConcurrentModificationError
        return replace(run_snapshot, messages=tail.messages)

    def build_plan(snapshot: Snapshot) -> Plan[Ticket]:
        _require_direct_execution(snapshot)
        if not can_start_run(snapshot):
            raise make_busy_error(snapshot)
        changes, previous_run_id = _truncate_after_input(snapshot)
        admission: Admission = {"regeneratedFromRunId": previous_run_id, "runContext": context}
        run = build_run(snapshot, run_id, "regenerate", [], metadata, admission)
        return Plan(make_ticket(run, lease_id), [*changes, *_start_run(session, run, [], lease_id)])

    return session.transact_on(load_snapshot, build_plan)


def _truncate_after_input(snapshot: Snapshot) -> tuple[list[Change], str]:
    """Return the changes that remove what follows the input, and the id of the last remaining run.

    `snapshot` starts at the input and its run. Runs that regenerated this input stay; runs of later turns are
    removed.
    """
    removed_ids = _list_message_ids(snapshot.messages[1:])
    changes = [truncate_family("messages", removed_ids[0])] if removed_ids else []
    kept_runs = snapshot.runs[:1]
    for run in snapshot.runs[1:]:
        if run["operation"] != "regenerate":
            changes.append(truncate_family("runs", run["runId"]))
            break
        kept_runs.append(run)
    removed_run_ids = [run["runId"] for run in snapshot.runs[len(kept_runs) :]]
    if "error" in snapshot.root and snapshot.root["error"].get("runId") in removed_run_ids:
        changes.append(clear_thread_error())
    removed_id_set = set(removed_ids)
    for run in kept_runs:
        if removed_id_set.intersection(run["inputMessageIds"]):
            remaining_ids = [
                input_id for input_id in run["inputMessageIds"] if input_id not in removed_id_set
            ]
            changes.append(replace_run(snapshot, {**run, "inputMessageIds": remaining_ids}))
    return changes, kept_runs[-1]["runId"]


def _start_run(session: Session, run: Run, envelopes: list[Envelope], lease_id: str) -> list[Change]:
    inserts = [insert_message(envelope) for envelope in envelopes]
    return [*inserts, insert_run(run), *acquire_run_lease(run, lease_id, session.lease_ttl_ms)]


def _build_run_context(session: Session, operation: InputOperation, caller: Caller | None) -> RunContext:
    context = {
        "user": None,
        "scope": None,
        **session.validator.parse_bag(caller, name="caller"),
        "operation": operation,
    }
    require_shape(RunContext, context, ("caller",))
    return cast(RunContext, context)


def _require_direct_execution(snapshot: Snapshot) -> None:
    if not snapshot.root["directExecutionAllowed"]:
        raise CoreError("not_allowed", "directExecutionAllowed is false; only trigger() can start a run")


def _assign_to_run(envelope: Envelope, run_id: str) -> Envelope:
    message = envelope["message"]
    metadata = message["metadata"].copy()
    metadata["pai"] = {**metadata["pai"], "runId": run_id}
    return {**envelope, "message": {**message, "metadata": metadata}}


def _list_message_ids(envelopes: list[Envelope]) -> list[str]:
    return [envelope["message"]["id"] for envelope in envelopes]
