"""Trusted operations outside any run: deletion, the admin lock and admin messages."""

from dataclasses import dataclass, field

from threadstore.reference.core.changes import (
    MessageOrigin,
    acquire_admin_lease,
    build_envelope,
    insert_message,
    release_lease,
    renew_lease,
    require_lease,
)
from threadstore.reference.core.driver import Program, call_provider
from threadstore.reference.core.errors import CoreError
from threadstore.reference.core.input_validation import MessageInput
from threadstore.reference.core.session import Plan, Session
from threadstore.reference.core.snapshot import Snapshot
from threadstore.reference.core.tickets import make_busy_error


@dataclass(frozen=True)
class Lock:
    """The admin lease. While it is live, no run starts or resumes, and sends are queued."""

    lease_id: str = field(repr=False)


def lock(session: Session) -> Program[Lock]:
    """Acquire the admin lock. Raise `busy` if a run or another lock holds a live lease."""
    lease_id = session.generate_id()

    def build_plan(snapshot: Snapshot) -> Plan[Lock]:
        if snapshot.live_lease:
            raise make_busy_error(snapshot)
        return Plan(Lock(lease_id), [acquire_admin_lease(lease_id, session.lease_ttl_ms)])

    return session.transact(build_plan)


def unlock(session: Session, lock: Lock) -> Program[None]:
    """Release the admin lock. Call `admit` next to start any input that was queued meanwhile."""

    def build_plan(snapshot: Snapshot) -> Plan[None]:
        _require_lock(snapshot, lock)
        return Plan(None, [release_lease(lock.lease_id)])

    return session.transact(build_plan)


def add_admin_messages(
    session: Session,
    *messages: MessageInput,
    transcript: bool = True,
    context: bool = True,
    lock: Lock | None = None,
) -> Program[list[str]]:
    """Append messages that belong to no run, and return their ids. The thread must be idle."""
    parsed_messages = [session.validator.parse_message(message, "system") for message in messages]

    def build_plan(snapshot: Snapshot) -> Plan[list[str]]:
        if lock:
            _require_lock(snapshot, lock)
        if snapshot.root["status"] != "idle" or (snapshot.live_lease and not lock):
            raise make_busy_error(snapshot)
        origin: MessageOrigin = {"producer": "admin", "relation": "standalone"}
        changes = [
            insert_message(build_envelope(snapshot, message, origin, transcript=transcript, context=context))
            for message in parsed_messages
        ]
        if lock:
            changes = [
                require_lease(lock.lease_id),
                *changes,
                renew_lease(lock.lease_id, session.lease_ttl_ms),
            ]
        return Plan([message["id"] for message in parsed_messages], changes)

    return session.transact(build_plan)


def _require_lock(snapshot: Snapshot, lock: Lock) -> None:
    if not snapshot.is_lease_live(lock.lease_id):
        raise CoreError("lease_lost", "the lock has expired or was released")


def delete(session: Session) -> Program[None]:
    """Delete the thread, even during a run. Do nothing if it is already deleted."""

    def attempt_delete() -> Program[None]:
        snapshot = yield from session.read_snapshot()
        yield from call_provider(
            "delete_thread", {**session.key, "expectedVersion": snapshot.root["version"]}
        )

    try:
        yield from session.retry.run(attempt_delete)
    except CoreError as error:
        if error.code == "unavailable":
            raise CoreError(
                "outcome_unknown", "the store failed while the thread was being deleted"
            ) from error
        if error.code != "gone":
            raise
