"""Polling for a thread's next state: `watch` and `wait_until_idle`."""

from threadstore.reference.core.driver import Program, Sleep
from threadstore.reference.core.errors import CoreError, deduplicate_warnings
from threadstore.reference.core.reading import RunSummary, assemble_state, update_history_cache
from threadstore.reference.core.session import Session
from threadstore.reference.core.snapshot import Snapshot
from threadstore.reference.core.state import ThreadState
from threadstore.reference.core.tickets import Ticket, retarget_ticket

POLL_SECONDS = 0.25
"""Trades the reads of each watcher against the delay before it sees a change."""


class Watcher:
    """Polls the root, and reads the state when the revision or the lease's liveness has changed."""

    def __init__(self, session: Session, interval: float) -> None:
        self._session = session
        self._interval_seconds = interval
        self._last_position: tuple[int, bool] | None = None
        self._warn = deduplicate_warnings(session.validator.warn)
        self._runs: list[RunSummary] = []

    def resolve_run_id(self, run_id: str) -> str:
        """Return the id of the run into which `run_id` was steered as of the last state, else `run_id`."""
        return next((run.id for run in self._runs if run_id in run.steered_run_ids), run_id)

    def wait_for_next_state(self) -> Program[ThreadState | None]:
        """Poll until the state changes and return it, or None once the thread is deleted."""
        while True:
            try:
                if state := (yield from self._session.retry.run(self._poll_state)):
                    return state
            except CoreError as error:
                if error.code == "gone":
                    return None
                if error.code != "contended":
                    raise
            yield Sleep(self._interval_seconds)

    def _poll_state(self) -> Program[ThreadState | None]:
        if self._last_position and not self._is_newer((yield from self._session.read_snapshot())):
            return None
        snapshot, history = yield from update_history_cache(self._session, self._session.history_cache)
        if not self._is_newer(snapshot):
            return None
        self._last_position = (snapshot.revision, not snapshot.live_lease)
        self._runs = history.runs
        state, warnings = assemble_state(self._session.agent, snapshot, history)
        for warning in warnings:
            self._warn(warning)
        return state

    def _is_newer(self, snapshot: Snapshot) -> bool:
        """Return whether `snapshot` has a later revision, or the same one with its lease now expired."""
        return (
            self._last_position is None or (snapshot.revision, not snapshot.live_lease) > self._last_position
        )


def wait_until_idle(session: Session, run: Ticket, *, interval: float = POLL_SECONDS) -> Program[ThreadState]:
    """Return the first state in which a run is neither queued nor executing.

    If the ticket's input was steered into another run, wait for that run and set `run.run_id` to its id.
    """
    watcher = Watcher(session, interval)
    while state := (yield from watcher.wait_for_next_state()):
        retarget_ticket(run, watcher.resolve_run_id(run.run_id))
        if run.run_id not in (state["activeRunId"], *(item["runId"] for item in state["queue"]["items"])):
            return state
    raise CoreError("gone", "the thread was deleted")
