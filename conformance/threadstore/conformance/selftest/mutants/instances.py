"""Bugs that appear in a second instance or after reopening, without a race."""

import itertools
import uuid
from collections.abc import Sequence

from threadstore.conformance.records import key_of
from threadstore.conformance.rules import Rule
from threadstore.conformance.selftest.base import DirectoryStore, Store, Thread, Transaction, Write
from threadstore.conformance.selftest.editing import omit_keys
from threadstore.conformance.selftest.registry import mutant
from threadstore.schemas.values import JsonObject


class _DurableOnly(DirectoryStore):
    """Claims `durable` but not `shared`."""

    def get_capabilities(self) -> list[str]:
        return [name for name in super().get_capabilities() if name != "shared"]


@mutant(Rule.SHARED_INSTANCES)
class ReadsServedFromLocalCache(DirectoryStore):
    """An instance that has loaded a scope sees other instances' writes only when it writes."""

    def replay_new_entries(self, operation: str, scope: str) -> None:
        if operation != "readThread" or scope not in self.last_entry_numbers:
            super().replay_new_entries(operation, scope)


@mutant(Rule.SHARED_INSTANCES, Rule.VERSION_CONFLICT)
class VersionCheckedAgainstLocalCache(DirectoryStore):
    """A commit checks its version against what this instance last saw."""

    def replay_new_entries(self, operation: str, scope: str) -> None:
        if operation != "commit" or scope not in self.last_entry_numbers:
            super().replay_new_entries(operation, scope)


@mutant(Rule.SHARED_INSTANCES, Rule.LIST_SELECT)
class ListMissesForeignDeletes(DirectoryStore):
    """A thread that another instance deleted stays in this one's listing."""

    def replay_log_entry(self, scope: str, header: JsonObject, rows: list[JsonObject]) -> None:
        previous_entries = dict(self.listing_index.get(scope, {}))
        super().replay_log_entry(scope, header, rows)
        self.listing_index[scope] = {**previous_entries, **self.listing_index.get(scope, {})}


class _PerInstanceSecret(DirectoryStore):
    """Signs the tokens of `family` with a secret that other instances do not have."""

    family: str

    def hash_binding(self, binding: JsonObject) -> str:
        secret = self.cache.setdefault("secret", uuid.uuid4().hex) if binding["family"] == self.family else ""
        return super().hash_binding({**binding, "secret": secret})


@mutant(Rule.SHARED_INSTANCES, Rule.PAGE_BOUND)
class TokensSignedPerInstance(_PerInstanceSecret):
    """Each instance signs the tokens of messages with a secret of its own."""

    family = "messages"


@mutant(Rule.SHARED_INSTANCES, Rule.LIST_ORDER)
class ListTokensSignedPerInstance(_PerInstanceSecret):
    """Each instance signs the tokens of listings with a secret of its own."""

    family = "list"


@mutant(Rule.SHARED_INSTANCES, Rule.TOPOLOGY_QUEUE)
class ReservationsAreLocal(DirectoryStore):
    """An instance knows only the run ids that were queued through it."""

    def should_add_index_key(self, write: Write, index_name: str) -> bool:
        return (write.op, index_name) != ("replay", "reserved_run_id")


@mutant(Rule.SHARED_INSTANCES, Rule.LEASE_CLOCK, clock=True)
class ClockAdvancesLocally(DirectoryStore):
    """Advancing the clock reaches only the instance that was asked."""

    def stop_clock(self, scope: str, time_ms: int) -> None:
        self.stopped_clocks[scope] = time_ms


@mutant(Rule.SHARED_INSTANCES, Rule.VERSION_INCARNATION)
class InstanceIdsCountedLocally(DirectoryStore):
    """Each instance counts a key's incarnations from 1."""

    def make_instance_id(self, request: JsonObject) -> str:
        key_hash = self.hash_binding(key_of(request))
        return f"{key_hash}-{next(self.cache.setdefault(key_hash, itertools.count(1)))}"


@mutant(Rule.DURABLE_CRASH, Rule.ORDER_INSERT)
class RunCounterRestartsOnReopen(_DurableOnly):
    """After reopening, the positions of runs start from 1 again."""

    def replay_row(self, thread: Thread, line: JsonObject) -> None:
        super().replay_row(thread, line)
        thread.tables["runs"].counter = 0


@mutant(Rule.DURABLE_CRASH)
class LeaseNotPersisted(_DurableOnly):
    """The lease is kept only in memory."""

    def make_entry_header(self, thread: Thread) -> JsonObject:
        return {**super().make_entry_header(thread), "root": omit_keys(self.load_root(thread), "lease")}


@mutant(Rule.DURABLE_CRASH)
class QueueTruncateNotLogged(_DurableOnly):
    """Truncated items come back after reopening."""

    def make_row_lines(self, writes: Sequence[Write]) -> list[JsonObject]:
        return super().make_row_lines([write for write in writes if write[:2] != ("truncate", "queuedItems")])


@mutant(Rule.DURABLE_CRASH, Rule.THREAD_DELETE)
class ThreadDeleteNotLogged(_DurableOnly):
    """A deleted thread comes back after reopening."""

    def drop_thread(self, thread: Thread) -> None:
        Store.drop_thread(self, thread)


class _SplitsLines(_DurableOnly):
    """Parses log entries with `splitlines()`."""

    def parse_log_entry(self, entry: str) -> list[JsonObject]:
        return [self.decode_json(line.encode()) for line in entry.splitlines()]


@mutant(Rule.DURABLE_CRASH, Rule.JSON_FIXED_POINT)
class LogReadWithSplitlines(_SplitsLines):
    """Reopening splits the log with `splitlines()`, which also breaks at U+2028 and U+0085."""


@mutant(Rule.JSON_FIXED_POINT)
class CommitRereadsLogWithSplitlines(_SplitsLines):
    """A commit reads the last entry again with `splitlines()`, so it fails after text with U+0085."""

    def begin_transaction(self, thread: Thread, changes: list[JsonObject]) -> Transaction:
        query = "SELECT entry FROM log WHERE number = ?"
        (entry,) = self.connection.execute(query, (self.last_entry_numbers[thread.scope],)).fetchone()
        self.parse_log_entry(entry)
        return super().begin_transaction(thread, changes)
