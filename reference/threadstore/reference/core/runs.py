"""The lifecycle of a run after it starts.

running --wait--> waiting --last action answered, or resume--> running
running --lease expires--> running with no live lease --recover--> running
running --complete, fail--> ended          running or waiting --stop--> ended
"""

import logging
from collections.abc import Callable
from typing import cast

from threadstore.reference.core.agent import Agent
from threadstore.reference.core.changes import (
    acquire_admin_lease,
    acquire_run_lease,
    add_core_metadata,
    edit_message,
    release_lease,
    replace_run,
    truncate_family,
    update_root,
)
from threadstore.reference.core.drift import find_message_drift
from threadstore.reference.core.driver import Program, Sleep
from threadstore.reference.core.errors import CoreError
from threadstore.reference.core.input_validation import NO_VALUE
from threadstore.reference.core.parts import (
    close_call,
    end_with_error,
    find_tool_part,
    get_pai_metadata,
    get_parts,
    list_suspensions,
    select_keys,
)
from threadstore.reference.core.projection import fold_message
from threadstore.reference.core.session import Plan, Session
from threadstore.reference.core.snapshot import (
    RECENT_MESSAGE_LIMIT,
    SCAN_ALL,
    SCAN_ONE,
    Snapshot,
    scan_last_run,
)
from threadstore.reference.core.state import DroppedItem, PendingAction
from threadstore.reference.core.steps import finalize_step, is_model_step
from threadstore.reference.core.tickets import (
    Ticket,
    fence_and_release,
    fence_and_renew,
    make_busy_error,
    make_ticket,
    require_leased_run,
)
from threadstore.reference.core.tools import set_output
from threadstore.reference.core.values import require_shape
from threadstore.reference.core.views import iterate_actions
from threadstore.schemas import Change, Envelope, Message, Run, SafeError
from threadstore.schemas.grammar import is_tool_type
from threadstore.schemas.records import RunStatus
from threadstore.schemas.values import JsonObject

_ALL_RUN_MESSAGES = scan_last_run()
# Trades more commits against the number of renewals that may fail before the lease expires.
_RENEWALS_PER_TTL = 4
_logger = logging.getLogger(__package__)


def renew(session: Session, run: Ticket) -> Program[None]:
    """Renew the lease of `run`, as every write of the run does."""

    def build_plan(snapshot: Snapshot) -> Plan[None]:
        require_leased_run(snapshot, run)
        return Plan(None, fence_and_renew(run, session.lease_ttl_ms, []))

    return session.transact(build_plan, runs=SCAN_ONE)


def keep_alive(session: Session, run: Ticket) -> Program[None]:
    """Renew the lease of `run` until it is released or lost. Call this in its own OS thread or task."""
    while True:
        try:
            yield from renew(session, run)
        except CoreError as error:
            if error.code in ("lease_lost", "gone"):
                return
            if error.code not in ("contended", "unavailable", "outcome_unknown"):
                raise
        yield Sleep(session.lease_ttl_ms / 1000 / _RENEWALS_PER_TTL)


def wait(session: Session, run: Ticket) -> Program[list[PendingAction]]:
    """Release the lease until the run's suspensions, client tools or approvals are answered.

    Return the pending actions.
    """

    def build_plan(snapshot: Snapshot) -> Plan[list[PendingAction]]:
        record = require_leased_run(snapshot, run)
        envelopes = snapshot.list_run_messages(record)
        actions = _list_actions(envelopes)
        _require_reason_to_wait(session.agent, envelopes, actions)
        wait_changes = [replace_run(snapshot, {**record, "status": "waiting"}), update_root(status="waiting")]
        return Plan(actions, fence_and_release(run, [*_commit_open_steps(snapshot, record), *wait_changes]))

    return session.transact(build_plan, runs=SCAN_ONE, messages=_ALL_RUN_MESSAGES)


def _require_reason_to_wait(agent: Agent, envelopes: list[Envelope], actions: list[PendingAction]) -> None:
    calls = {
        (envelope["message"]["id"], call["toolCallId"]): call
        for envelope in envelopes
        for call in _list_calls(envelope["message"])
    }
    if not actions and all(call["state"] != "approval-requested" for call in calls.values()):
        raise CoreError("not_allowed", "the run has nothing to wait for")
    for action in actions:
        call = calls[action["messageId"], action["toolCallId"]]
        # Otherwise a client could forge the output of a server tool.
        if action["kind"] == "client-tool" and agent.is_server_tool(call["type"]):
            raise CoreError("not_allowed", f"call {call['toolCallId']!r} must end or be suspended first")


def submit_action(
    session: Session, action: PendingAction, value: object = NO_VALUE
) -> Program[Ticket | None]:
    """Answer a suspension or a client tool. The last answer resumes the run and returns its new ticket."""

    def apply_answer(parts: list[JsonObject], call: JsonObject) -> None:
        if action["kind"] == "client-tool":
            set_output(session, call, value)
            return
        suspension = list_suspensions(parts, call["toolCallId"])[-1]
        response = None if value is NO_VALUE else session.validator.convert_to_json(value, ("response",))
        schema = session.agent.get_tool_schema(call, "response", suspension["name"])
        suspension.update(state="resolved", response=schema.canonicalize(response, ("response",)))

    return _answer_action(session, action, apply_answer)


def cancel_action(session: Session, action: PendingAction) -> Program[Ticket | None]:
    """Answer like `submit_action`, but end the call with the error text `cancelled`."""
    return _answer_action(session, action, lambda parts, call: end_with_error(parts, call, "cancelled"))


def _answer_action(
    session: Session, action: PendingAction, edit: Callable[[list[JsonObject], JsonObject], None]
) -> Program[Ticket | None]:
    lease_id = session.generate_id()
    # `action` may come from a client, so only its identifying fields are used.
    identity_keys = ("kind", "runId", "messageId", "toolCallId", "suspensionId")
    action_identity = select_keys(dict(action), *identity_keys)

    def apply_edit(message: Message) -> None:
        edit(get_parts(message), find_tool_part(get_parts(message), action["toolCallId"]) or {})

    def build_plan(snapshot: Snapshot) -> Plan[Ticket | None]:
        run = _get_waiting_run(snapshot)
        actions = _list_actions(snapshot.list_run_messages(run)) if run else []
        pending_identities = [select_keys(candidate, *identity_keys) for candidate in actions]
        if not run or action_identity not in pending_identities:
            raise CoreError("not_found", "the action is not pending")
        if snapshot.live_lease:
            raise make_busy_error(snapshot)
        envelope = next(
            stored for stored in snapshot.messages if stored["message"]["id"] == action["messageId"]
        )
        changes = edit_message(snapshot, envelope, apply_edit)
        if len(actions) > 1:
            return Plan(None, changes)
        return Plan(make_ticket(run, lease_id), [*changes, *_reacquire_run(session, snapshot, run, lease_id)])

    return session.transact(build_plan, runs=SCAN_ONE, messages=_ALL_RUN_MESSAGES)


def resume(session: Session) -> Program[Ticket]:
    """Resume a run that waits only for approvals. The application records their answers itself."""
    lease_id = session.generate_id()

    def build_plan(snapshot: Snapshot) -> Plan[Ticket]:
        run = _get_waiting_run(snapshot)
        if not run or _list_actions(snapshot.list_run_messages(run)):
            raise CoreError("not_allowed", "the run has pending actions" if run else "no run is waiting")
        if snapshot.live_lease:
            raise make_busy_error(snapshot)
        return Plan(make_ticket(run, lease_id), _reacquire_run(session, snapshot, run, lease_id))

    return session.transact(build_plan, runs=SCAN_ONE, messages=_ALL_RUN_MESSAGES)


def recover(session: Session) -> Program[Ticket | None]:
    """Take over a run whose lease has expired, to continue or fail it. Return None if there is none."""
    lease_id = session.generate_id()

    def build_plan(snapshot: Snapshot) -> Plan[Ticket | None]:
        run = snapshot.unfinished_run
        if not run or run["status"] != "running" or snapshot.live_lease:
            return Plan(None)
        changes = [*_commit_open_steps(snapshot, run), *_reacquire_run(session, snapshot, run, lease_id)]
        return Plan(make_ticket(run, lease_id), changes)

    last_step_scan = scan_last_run(lambda tail: is_model_step(tail[-1]), RECENT_MESSAGE_LIMIT)
    return session.transact(build_plan, runs=SCAN_ONE, messages=last_step_scan)


def complete(session: Session, run: Ticket) -> Program[None]:
    """End `run` as completed and release the lease. Call `admit` next to start any queued input."""

    def build_plan(snapshot: Snapshot) -> Plan[None]:
        changes = _end_run(snapshot, require_leased_run(snapshot, run), "completed")
        return Plan(None, fence_and_release(run, changes))

    return session.transact(build_plan, runs=SCAN_ONE, messages=_ALL_RUN_MESSAGES)


def fail(session: Session, run: Ticket, error: BaseException | SafeError) -> Program[list[DroppedItem]]:
    """End `run` as failed, drop the queue and return the dropped items.

    If `error` is an exception, it is logged and clients see `internal_error`.
    """
    if isinstance(error, BaseException):
        _logger.error("run %r of thread %r failed", run.run_id, session.key["threadId"], exc_info=error)
        error = {"code": "internal_error", "message": "The run failed."}
    safe_error = cast(SafeError, {**session.validator.parse_bag(error, name="error"), "runId": run.run_id})
    require_shape(SafeError, safe_error, ("error",))

    def build_plan(snapshot: Snapshot) -> Plan[list[DroppedItem]]:
        record = require_leased_run(snapshot, run)
        dropped: list[DroppedItem] = [
            {"queueItemId": item["queueItemId"], "runId": item["runId"], "reason": "run-failed"}
            for item in snapshot.queue
        ]
        changes = [update_root(error=safe_error)]
        if dropped:
            record = add_core_metadata(record, dropped=dropped)
            changes.append(truncate_family("queuedItems", dropped[0]["queueItemId"]))
        changes += _end_run(snapshot, {**record, "error": safe_error}, "failed")
        return Plan(dropped, fence_and_release(run, changes))

    return session.transact(build_plan, runs=SCAN_ONE, messages=_ALL_RUN_MESSAGES, queuedItems=SCAN_ALL)


def stop(session: Session, run_id: str | None = None) -> Program[bool]:
    """Stop the unfinished run without its ticket, and return whether there was one. The queue is kept."""
    temporary_lease_id = session.generate_id()

    def build_plan(snapshot: Snapshot) -> Plan[bool]:
        run = snapshot.unfinished_run
        if not run or run_id not in (None, run["runId"]):
            return Plan(False)
        changes = _end_run(snapshot, run, "stopped")
        if snapshot.live_lease and snapshot.live_lease["kind"] == "run":
            changes.append(release_lease(snapshot.live_lease["leaseId"]))
        elif "lease" in snapshot.root and not snapshot.live_lease:
            # Only a live lease can be released, so an expired one is first replaced.
            changes += [
                acquire_admin_lease(temporary_lease_id, session.lease_ttl_ms),
                release_lease(temporary_lease_id),
            ]
        return Plan(True, changes)

    return session.transact(build_plan, runs=SCAN_ONE, messages=_ALL_RUN_MESSAGES)


def pending_actions(session: Session) -> Program[list[PendingAction]]:
    """Return the pending actions of the waiting run. Only that run's messages are read."""

    def build_plan(snapshot: Snapshot) -> Plan[list[PendingAction]]:
        run = _get_waiting_run(snapshot)
        envelopes = snapshot.list_run_messages(run) if run else []
        warnings = [
            warning for envelope in envelopes for warning in find_message_drift(session.agent, envelope)
        ]
        return Plan(_list_actions(envelopes), warnings=warnings)

    return session.transact(build_plan, runs=SCAN_ONE, messages=_ALL_RUN_MESSAGES)


def _end_run(snapshot: Snapshot, run: Run, status: RunStatus) -> list[Change]:
    def close_message(message: Message) -> None:
        """Give every call an outcome, because model APIs reject a history with an unfinished call."""
        finalize_step(message)
        for call in _list_calls(message):
            close_call(get_parts(message), call, f"run_{status}")

    outputs = [
        envelope
        for envelope in snapshot.list_run_messages(run)
        if get_pai_metadata(envelope)["relation"] == "output"
    ]
    changes = [change for envelope in outputs for change in edit_message(snapshot, envelope, close_message)]
    return [
        *changes,
        replace_run(snapshot, {**run, "status": status, "endedAt": snapshot.now}),
        update_root(status="idle"),
    ]


def _commit_open_steps(snapshot: Snapshot, run: Run) -> list[Change]:
    return [
        change
        for envelope in snapshot.list_run_messages(run)
        if get_pai_metadata(envelope)["status"] == "open"
        for change in edit_message(snapshot, envelope, finalize_step)
    ]


def _reacquire_run(session: Session, snapshot: Snapshot, run: Run, lease_id: str) -> list[Change]:
    return [
        replace_run(snapshot, {**run, "status": "running"}),
        *acquire_run_lease(run, lease_id, session.lease_ttl_ms),
    ]


def _get_waiting_run(snapshot: Snapshot) -> Run | None:
    run = snapshot.unfinished_run
    return run if run and run["status"] == "waiting" else None


def _list_actions(envelopes: list[Envelope]) -> list[PendingAction]:
    return [action for envelope in envelopes for action in iterate_actions(fold_message(envelope["message"]))]


def _list_calls(message: Message) -> list[JsonObject]:
    return [part for part in get_parts(message) if is_tool_type(part["type"])]
