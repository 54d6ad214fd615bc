"""Runs optimistic transactions on one incarnation of a thread: read, plan, commit, and retry on conflict."""

import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from threadstore.reference.core import journal
from threadstore.reference.core.agent import Agent
from threadstore.reference.core.driver import Program, Sleep, call_provider
from threadstore.reference.core.errors import CoreError, CoreWarning
from threadstore.reference.core.input_validation import InputValidator
from threadstore.reference.core.snapshot import ConcurrentModificationError, ScanSpec, Snapshot, read_snapshot
from threadstore.reference.core.values import require_shape
from threadstore.schemas import Change, CommitRequest, Key, StoreError, record_id

# These codes mean that the thread changed after it was read, so the operation reads it again.
_CONFLICT_CODES = ("version_conflict", "not_found", "lease_held", "lease_lost", "invalid_token")


@dataclass(frozen=True)
class Retry:
    """Exponential backoff with jitter. The delays are in seconds.

    By default a conflict is retried within 5 ms, and a call fails after 3 to 6 s of delays in total.
    """

    attempts: int = 14
    first_delay: float = 0.005
    longest_delay: float = 1.0

    def generate_delays(self) -> Iterator[float]:
        """Yield the delay before each retry, in seconds."""
        delay = self.first_delay
        for _ in range(self.attempts - 1):
            # Jitter separates competing writers, and its lower bound preserves the backoff.
            yield delay * _jitter_random.uniform(0.5, 1)
            delay = min(delay * 2, self.longest_delay)

    def run[T](self, attempt: Callable[[], Program[T]]) -> Program[T]:
        """Run `attempt` until it succeeds. Raise `CoreError` for a permanent error or at the retry limit."""
        delays = self.generate_delays()
        while True:
            try:
                return (yield from attempt())
            except (ConcurrentModificationError, StoreError) as error:
                code = error.code if isinstance(error, StoreError) else "version_conflict"
                if code in ("invalid", "corrupt", "already_exists"):
                    raise CoreError(code, getattr(error, "message", "")) from error
                if (delay := next(delays, None)) is None:
                    message = f"retry limit reached (attempts={self.attempts}); last error: {code}"
                    if code in _CONFLICT_CODES:
                        raise CoreError("contended", message) from error
                    raise CoreError("unavailable", message) from error
            yield Sleep(delay)


_jitter_random = random.SystemRandom()


@dataclass(frozen=True)
class Plan[T]:
    """The result of an operation and the changes to commit. Without changes, nothing is committed."""

    result: T
    changes: Sequence[Change] = ()
    warnings: Sequence[CoreWarning] = ()


type Planner[T] = Callable[[Snapshot], Plan[T]]


class _UnconfirmedCommit(NamedTuple):
    """A commit that raised `unavailable`. It may have been applied, or may still be applied later."""

    commit_id: str
    revision: int
    plan: Plan[Any]


@dataclass
class Session:
    """The state that the operations of one handle share."""

    key: Key = field(repr=False)
    instance_id: str
    validator: InputValidator
    retry: Retry
    lease_ttl_ms: int
    history_cache: Any = field(default=None, repr=False)
    """Lets `get_state` read only the records that changed."""

    @property
    def agent(self) -> Agent:
        """The agent whose schemas apply to the thread."""
        return self.validator.agent

    def generate_id(self) -> str:
        """Return a new unique id."""
        return self.validator.new_id()

    def read_snapshot(self, **scans: ScanSpec) -> Program[Snapshot]:
        """Read a snapshot, without retries."""
        return read_snapshot(self.key, self.instance_id, scans)

    def transact[T](self, planner: Planner[T], **scans: ScanSpec) -> Program[T]:
        """Read the records that `scans` select, commit the plan of `planner`, and retry on conflict."""
        return self.transact_on(lambda: self.read_snapshot(**scans), planner)

    def transact_on[T](
        self, load_snapshot: Callable[[], Program[Snapshot]], planner: Planner[T]
    ) -> Program[T]:
        """Run a transaction like `transact`, on the snapshot that `load_snapshot` reads."""
        unconfirmed_commit: _UnconfirmedCommit | None = None

        def attempt_commit() -> Program[Plan[T]]:
            nonlocal unconfirmed_commit
            if unconfirmed_commit and (yield from self._resolve_commit(unconfirmed_commit)):
                return unconfirmed_commit.plan
            unconfirmed_commit = None
            snapshot = yield from load_snapshot()
            plan = planner(snapshot)
            if plan.changes:
                commit_id = self.generate_id()
                try:
                    yield from self._commit_changes(snapshot, plan.changes, commit_id)
                except StoreError as error:
                    if error.code == "unavailable":
                        unconfirmed_commit = _UnconfirmedCommit(commit_id, snapshot.revision + 1, plan)
                    raise
            return plan

        try:
            plan = yield from self.retry.run(attempt_commit)
        except CoreError as error:
            if unconfirmed_commit and error.code not in ("gone", "outcome_unknown"):
                raise CoreError(
                    "outcome_unknown", "a commit raised unavailable, and its outcome could not be read"
                ) from error
            raise
        for warning in plan.warnings:
            self.validator.warn(warning)
        return plan.result

    def _resolve_commit(self, unconfirmed_commit: _UnconfirmedCommit) -> Program[bool]:
        """Return whether the commit was applied. If not, fence it: an empty commit takes its revision."""
        snapshot = yield from self.read_snapshot()
        if snapshot.revision >= unconfirmed_commit.revision:
            return journal.was_commit_applied(
                snapshot.root, unconfirmed_commit.commit_id, unconfirmed_commit.revision
            )
        yield from self._commit_changes(snapshot, (), self.generate_id())
        return False

    def _commit_changes(
        self, snapshot: Snapshot, changes: Sequence[Change], commit_id: str
    ) -> Program[object]:
        request = self.validator.convert_to_json(_build_commit_request(snapshot, changes, commit_id))
        # A provider need not know the grammar, so the core validates its own writes.
        require_shape(CommitRequest, request)
        return call_provider("commit", request)


def _build_commit_request(snapshot: Snapshot, changes: Sequence[Change], commit_id: str) -> CommitRequest:
    private_metadata = snapshot.root["privateMetadata"]
    for change in changes:
        if change["op"] == "updateThread":
            private_metadata = change.get("set", {}).get("privateMetadata", private_metadata)
    is_rewrite = any(_is_history_rewrite(snapshot, change) for change in changes)
    private_metadata = {
        **private_metadata,
        "pai": journal.build_next_journal(snapshot.root, commit_id, is_rewrite),
    }
    journal_change: Change = {"op": "updateThread", "set": {"privateMetadata": private_metadata}}
    return {
        **snapshot.key,
        "expectedVersion": snapshot.root["version"],
        "changes": [*changes, journal_change],
    }


def _is_history_rewrite(snapshot: Snapshot, change: Change) -> bool:
    """Return whether `change` removes a message or run, or replaces one that is not the last."""
    if change["op"] == "delete" or change["op"] == "truncate":
        return change["family"] != "queuedItems"
    if change["op"] != "replace" or (family := change["family"]) == "queuedItems":
        return False
    last_record = snapshot.messages[-1] if family == "messages" else snapshot.runs[-1]
    return record_id(family, change["record"]) != record_id(family, last_record)
