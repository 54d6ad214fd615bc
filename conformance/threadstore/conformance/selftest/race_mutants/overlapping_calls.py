"""Bugs that need overlapping calls on one instance."""

import threading
from contextlib import nullcontext
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

from threadstore.conformance.records import key_of
from threadstore.conformance.rules import Rule
from threadstore.conformance.selftest.race_mutants.bases import (
    InMemoryStore,
    SeparateWriterLockStore,
    has_only_ops,
    simulate_round_trip,
)
from threadstore.conformance.selftest.registry import race_mutant
from threadstore.reference import model
from threadstore.reference.model import State, is_admission
from threadstore.schemas import FAMILIES, StoreError, format_time, parse_time
from threadstore.schemas.values import JsonObject


@race_mutant(Rule.CONCURRENT_LINEARIZABLE)
class CheckThenWrite(InMemoryStore):
    """The version is checked in one step, and the thread is written in another."""

    def _is_split(self, request: JsonObject) -> bool:
        return True

    def _execute_commit(self, request: JsonObject) -> Any:
        if not self._is_split(request):
            return super()._execute_commit(request)
        with self._lock:
            state = self._plan_commit(request)
        simulate_round_trip()
        with self._lock:
            return self._save(state)


@race_mutant(Rule.CONCURRENT_LINEARIZABLE)
class RootUpdateWritesBack(CheckThenWrite):
    """A commit that only updates the root writes back the messages that it read before."""

    def _is_split(self, request: JsonObject) -> bool:
        return has_only_ops(request, "updateThread")


@race_mutant(Rule.CONCURRENT_LINEARIZABLE, Rule.LEASE_HOLDER)
class HeartbeatShortCut(CheckThenWrite):
    """A commit that only renews the lease skips the transaction."""

    def _is_split(self, request: JsonObject) -> bool:
        return has_only_ops(request, "renewLease")


@race_mutant(Rule.CONCURRENT_LINEARIZABLE, Rule.ADMISSION_ATOMIC)
class DoubleClaim(CheckThenWrite):
    """Admission does not make sure that its item is still queued."""

    def _is_split(self, request: JsonObject) -> bool:
        return is_admission(request["changes"])


@race_mutant(Rule.CONCURRENT_LINEARIZABLE)
class NoLock(InMemoryStore):
    """No operation locks or sleeps, so the race needs a thread switch by the interpreter."""

    def __init__(self, directory: Path) -> None:
        super().__init__(directory)
        self._lock: Any = nullcontext()


@race_mutant(Rule.CONCURRENT_LINEARIZABLE)
class UnlockedDelete(InMemoryStore):
    """A delete checks the version and removes the thread on the next line, with no lock and no pause."""

    def _execute_delete(self, request: JsonObject) -> None:
        self._require_state_at_version(request)
        self._remove(request)


@race_mutant(Rule.READ_SNAPSHOT)
class RootAndPagesApart(InMemoryStore):
    """The root is read in one query, and the pages in another."""

    def read_thread(self, request: Any) -> Any:
        first_result = super().read_thread(request)
        if not any(family in first_result for family in FAMILIES):
            return first_result
        simulate_round_trip()
        second_result = super().read_thread(request)
        pages = {family: second_result[family] for family in FAMILIES if family in second_result}
        return first_result | pages


@race_mutant(Rule.VERSION_ADVANCE)
class ResultReadBack(InMemoryStore):
    """A commit's result is read back after the lock is released."""

    def _execute_commit(self, request: JsonObject) -> Any:
        result = super()._execute_commit(request)
        simulate_round_trip()
        return {"thread": self.read_thread(key_of(request))["thread"] or result["thread"]}


@race_mutant(Rule.ADMISSION_ATOMIC)
class AdmissionInTwoSteps(SeparateWriterLockStore):
    """Admission removes the queued item, and then writes the rest."""

    def _execute_commit(self, request: JsonObject) -> Any:
        old_state, new_state = self._require_state_at_version(request), self._plan_commit(request)
        if is_admission(request["changes"]):
            queue = {"queuedItems": new_state.families["queuedItems"]}
            self._save(replace(old_state, families=old_state.families | queue))
            simulate_round_trip()
        return self._save(new_state)


@race_mutant(Rule.READ_SNAPSHOT)
class DeleteInTwoSteps(SeparateWriterLockStore):
    """A delete removes the records, and then the root."""

    def _execute_delete(self, request: JsonObject) -> None:
        state = self._require_state_at_version(request)
        self._save(replace(state, families={family: {} for family in FAMILIES}))
        simulate_round_trip()
        super()._execute_delete(request)


@race_mutant(Rule.CONCURRENT_LINEARIZABLE, Rule.READ_SNAPSHOT)
class DirtyRead(SeparateWriterLockStore):
    """Readers share the writer's connection, and so see a commit that is then rolled back."""

    def _execute_commit(self, request: JsonObject) -> Any:
        old_state = self._require_state_at_version(request)
        new_state, rejections = model.apply_commit(old_state, request["changes"], self._get_time(request))
        result = self._save(new_state)
        if rejections:
            simulate_round_trip()
            self._save(old_state)
            raise StoreError(rejections[0].code, rejections[0].reason)
        return result


@race_mutant(Rule.CONCURRENT_LINEARIZABLE, Rule.VERSION_CONFLICT)
class RollbackUndoesNeighbour(InMemoryStore):
    """Threads share a transaction, so a refused commit rolls back the others in its scope."""

    def _execute_commit(self, request: JsonObject) -> Any:
        with self._lock:
            savepoint = dict(self._scopes.get(request["scopeKey"], {}))
        savepoint.pop(request["threadId"], None)
        try:
            return super()._execute_commit(request)
        except StoreError as error:
            if error.code == "invalid" and savepoint:
                simulate_round_trip()
                with self._lock:
                    self._scopes[request["scopeKey"]].update(savepoint)
            raise


@race_mutant(Rule.CONCURRENT_LINEARIZABLE)
class CreateLeaksDriverError(InMemoryStore):
    """A create checks and then inserts, and the loser gets the driver's own error."""

    def _execute_create(self, request: JsonObject) -> Any:
        state = self._plan_create(request)
        simulate_round_trip()
        with self._lock:
            if self._find_state(request):
                raise KeyError("duplicate key value violates a unique constraint")
            return self._save(state)


@race_mutant(Rule.CONCURRENT_LINEARIZABLE)
class CreateUpserts(InMemoryStore):
    """A create checks and then upserts, so two concurrent creates both succeed."""

    def _execute_create(self, request: JsonObject) -> Any:
        state = self._plan_create(request)
        simulate_round_trip()
        with self._lock:
            return self._save(state)


@race_mutant(Rule.CONCURRENT_LINEARIZABLE, Rule.VERSION_CONFLICT)
class EmptyScopeDropped(InMemoryStore):
    """A scope is dropped with its last thread, although another has been made since it was counted."""

    def _execute_delete(self, request: JsonObject) -> None:
        super()._execute_delete(request)
        if not self._scopes.get(request["scopeKey"]):
            simulate_round_trip()
            with self._lock:
                self._scopes.pop(request["scopeKey"], None)


@race_mutant(Rule.CONCURRENT_LINEARIZABLE, Rule.READ_SNAPSHOT)
class SharedReplyBuffer(InMemoryStore):
    """A read passes its response through an instance attribute, with no pause."""

    def read_thread(self, request: Any) -> Any:
        self._reply = super().read_thread(request)
        return self._reply


@race_mutant(Rule.VERSION_CONFLICT)
class BusyIsConflict(InMemoryStore):
    """A commit that finds another in progress, on any thread, is refused as a conflict."""

    def __init__(self, directory: Path) -> None:
        super().__init__(directory)
        self._commit_lock = threading.Lock()

    def _execute_commit(self, request: JsonObject) -> Any:
        if not self._commit_lock.acquire(blocking=False):
            raise StoreError("version_conflict", "the database is busy")
        try:
            simulate_round_trip()
            return super()._execute_commit(request)
        finally:
            self._commit_lock.release()


@race_mutant(Rule.LEASE_CLOCK)
class ClockBeforeLock(InMemoryStore):
    """Leases are timed by a clock that was read before the wait for the lock."""

    def _execute_commit(self, request: JsonObject) -> Any:
        time_before_lock = self._get_time(request)
        simulate_round_trip()
        with self._lock:
            state = self._plan_commit(request, time_before_lock)
            last_change = request["changes"][-1]
            if "ttlMs" in last_change:
                expiry_ms = parse_time(time_before_lock) + int(last_change["ttlMs"])
                state.root["lease"]["expiresAt"] = format_time(expiry_ms)
            return self._save(state)


@race_mutant(Rule.CONCURRENT_LINEARIZABLE)
class CacheFilledLate(InMemoryStore):
    """A read fills the cache after a commit has cleared it."""

    def __init__(self, directory: Path) -> None:
        super().__init__(directory)
        self._root_cache: dict[tuple[str, str], JsonObject] = {}

    def read_thread(self, request: Any) -> Any:
        result = super().read_thread(request)
        key = request["scopeKey"], request["threadId"]
        if result["thread"] and len(request) == len(key):
            if key not in self._root_cache:
                simulate_round_trip()
            return deepcopy(result | {"thread": self._root_cache.setdefault(key, result["thread"])})
        return result

    def _save(self, state: State) -> Any:
        self._root_cache.pop((state.root["scopeKey"], state.root["threadId"]), None)
        return super()._save(state)


@race_mutant(Rule.LIST_ORDER)
class ListingSkipsOnDelete(InMemoryStore):
    """A listing iterates over the live threads by index, so a delete makes it skip another thread."""

    def list_threads(self, request: Any) -> Any:
        super().list_threads(request)
        scope, snapshot, index = request["scopeKey"], InMemoryStore(self._directory), 0
        while index < len(states := list(self._scopes.get(scope, {}).values())):
            snapshot._save(states[index])
            index += 1
            if index == 3:
                simulate_round_trip()
        return snapshot.list_threads(request)


@race_mutant(Rule.CONCURRENT_LINEARIZABLE)
class LockOrderDeadlock(InMemoryStore):
    """A commit locks the data and then the index; a delete locks them in the opposite order."""

    def __init__(self, directory: Path) -> None:
        super().__init__(directory)
        self._index_lock = threading.Lock()

    def _execute_commit(self, request: JsonObject) -> Any:
        with self._lock, self._index_lock:
            return super()._execute_commit(request)

    def _execute_delete(self, request: JsonObject) -> None:
        with self._index_lock:
            simulate_round_trip()
            super()._execute_delete(request)
