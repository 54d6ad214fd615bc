"""A run's ticket, and the checks that it still holds the lease."""

from dataclasses import dataclass, field
from typing import NotRequired, TypedDict

from threadstore.reference.core.changes import release_lease, renew_lease, require_lease
from threadstore.reference.core.errors import CoreError
from threadstore.reference.core.snapshot import Snapshot
from threadstore.schemas import Bag, Change, Json, Run, RunContext


class Caller(TypedDict):
    """The identity that a run acts for. It is stored with the run and never shown to clients."""

    user: NotRequired[Json]
    scope: NotRequired[Json]
    clientData: NotRequired[Json]
    clientTools: NotRequired[list[Json]]
    trace: NotRequired[Bag]


@dataclass(frozen=True)
class Ticket:
    """Identifies a run, and authorises its writes while its lease is live. A queued run has no lease."""

    run_id: str = field(hash=False)
    """If the input is steered into another run, `wait_until_idle` changes this to that run's id."""
    queue_item_id: str | None = None
    lease_id: str | None = field(default=None, repr=False)
    context: RunContext | None = field(default=None, repr=False, compare=False)

    @property
    def is_queued(self) -> bool:
        """Whether the input was queued, in which case the ticket authorises no write."""
        return self.lease_id is None


def retarget_ticket(ticket: Ticket, run_id: str) -> None:
    """Point a queued ticket at the run that took its input. The ticket's hash does not change."""
    object.__setattr__(ticket, "run_id", run_id)


def make_ticket(run: Run, lease_id: str) -> Ticket:
    """Return the ticket for `run` under the lease `lease_id`."""
    admission = run.get("admission", {})
    return Ticket(run["runId"], admission.get("queueItemId"), lease_id, admission.get("runContext"))


def fence_and_renew(ticket: Ticket, ttl_ms: int, changes: list[Change]) -> list[Change]:
    """Return `changes` guarded by the ticket's lease, followed by a renewal of that lease."""
    assert ticket.lease_id  # `require_leased_run` has rejected a queued ticket
    return [require_lease(ticket.lease_id), *changes, renew_lease(ticket.lease_id, ttl_ms)]


def fence_and_release(ticket: Ticket, changes: list[Change]) -> list[Change]:
    """Return a run's last write, which applies only while the lease is live and then releases it."""
    assert ticket.lease_id
    return [require_lease(ticket.lease_id), *changes, release_lease(ticket.lease_id)]


def require_leased_run(snapshot: Snapshot, ticket: Ticket) -> Run:
    """Return the ticket's run. Raise `lease_lost` unless the ticket holds the live lease."""
    run = snapshot.unfinished_run
    if ticket.is_queued:
        raise CoreError("lease_lost", f"run {ticket.run_id!r} was queued; write with the ticket from admit()")
    if (
        not run
        or not snapshot.is_lease_live(ticket.lease_id)
        or not ticket.run_id == run["runId"] == snapshot.active_run_id
    ):
        raise CoreError("lease_lost", f"run {ticket.run_id!r} has ended, is waiting, or has lost its lease")
    return run


def can_start_run(snapshot: Snapshot) -> bool:
    """Return whether the thread is idle and has no live lease."""
    return snapshot.root["status"] == "idle" and not snapshot.live_lease


def make_busy_error(snapshot: Snapshot) -> CoreError:
    """Return the `busy` error that names the thread's status or its lock."""
    is_locked = snapshot.live_lease and snapshot.live_lease["kind"] == "admin"
    return CoreError("busy", f"the thread is {'locked' if is_locked else snapshot.root['status']}")
