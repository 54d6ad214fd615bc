"""Creating, updating and deleting a thread, and its versions."""

import itertools
from collections.abc import Sequence
from typing import Any

from threadstore.conformance.records import key_of
from threadstore.conformance.rules import Rule
from threadstore.conformance.selftest.base import Store, Table, Thread, Transaction, Write
from threadstore.conformance.selftest.editing import omit_keys
from threadstore.conformance.selftest.registry import mutant
from threadstore.schemas import FAMILIES, StoreError, record_id
from threadstore.schemas.values import JsonObject


@mutant(Rule.THREAD_CREATE)
class CreateOverwrites(Store):
    """Creating a thread again overwrites its root."""

    def handle_duplicate_create(self, thread: Thread, request: JsonObject) -> JsonObject:
        self.save_thread(thread, self.make_root(request), ())
        return {"thread": self.load_root(thread)}


@mutant(Rule.THREAD_CREATE, Rule.ATOMIC_REJECTED)
class RefusedCreateSetsTitle(Store):
    """A second create is refused, but its title has been written by then."""

    def handle_duplicate_create(self, thread: Thread, request: JsonObject) -> JsonObject:
        if "title" in request:
            self.save_thread(thread, {**self.load_root(thread), "title": request["title"]}, ())
        return super().handle_duplicate_create(thread, request)


@mutant(Rule.THREAD_CREATE)
class ParentMustExist(Store):
    """A foreign key ties `parentThreadId` to a thread."""

    def make_root(self, request: JsonObject) -> JsonObject:
        parent = request.get("parentThreadId")
        if parent and self.make_thread_key(request["scopeKey"], parent) not in self.threads:
            raise StoreError("invalid", "parentThreadId does not exist")
        return super().make_root(request)


@mutant(Rule.THREAD_UPDATE, Rule.JSON_FIXED_POINT)
class MetadataMergePatched(Store):
    """Setting metadata applies it as a merge patch."""

    def set_fields(self, transaction: Transaction, fields: JsonObject) -> None:
        if "metadata" in fields:
            fields["metadata"] = self.apply_merge_patch(transaction.root["metadata"], fields["metadata"])
        super().set_fields(transaction, fields)

    def apply_merge_patch(self, old: Any, patch: Any) -> Any:
        """Return `old` with `patch` applied as a JSON Merge Patch."""
        if not isinstance(patch, dict):
            return patch
        old = old if isinstance(old, dict) else {}
        patched_fields = {
            key: self.apply_merge_patch(old.get(key), value)
            for key, value in patch.items()
            if value is not None
        }
        return {**omit_keys(old, *patch), **patched_fields}


@mutant(Rule.THREAD_UPDATE)
class ErrorKeepsOldRunId(Store):
    """The error's fields are columns, and a new error without a run id leaves the old one."""

    def set_fields(self, transaction: Transaction, fields: JsonObject) -> None:
        if "error" in fields:
            fields["error"] = {**transaction.root.get("error", {}), **fields["error"]}
        super().set_fields(transaction, fields)


@mutant(Rule.THREAD_UPDATE)
class EmptyBagNotSet(Store):
    """Setting private metadata to an empty Bag is ignored."""

    def set_fields(self, transaction: Transaction, fields: JsonObject) -> None:
        if not fields.get("privateMetadata"):
            fields = omit_keys(fields, "privateMetadata")
        super().set_fields(transaction, fields)


@mutant(Rule.THREAD_UPDATE)
class GeneratedTitleYieldsToUser(Store):
    """A generated title does not replace one that the user chose."""

    def set_fields(self, transaction: Transaction, fields: JsonObject) -> None:
        sources = [container.get("title", {}).get("source") for container in (transaction.root, fields)]
        if sources == ["user", "generated"]:
            fields = omit_keys(fields, "title")
        super().set_fields(transaction, fields)


@mutant(Rule.THREAD_UPDATE, Rule.LEASE_HOLDER)
class ReleaseResetsStatus(Store):
    """Releasing the lease turns a running thread idle."""

    def release_lease(self, transaction: Transaction, change: JsonObject) -> None:
        super().release_lease(transaction, change)
        if transaction.root["status"] == "running":
            transaction.root["status"] = "idle"


@mutant(Rule.THREAD_UPDATE)
class FinishedRunAddsUsage(Store):
    """Replacing a run with a completed one adds its tokens to the thread's."""

    def replace_record(self, transaction: Transaction, family: str, record: JsonObject) -> None:
        super().replace_record(transaction, family, record)
        if family == "runs" and record["status"] == "completed":
            transaction.root["usage"]["totalTokens"] += record["usage"]["totalTokens"]


@mutant(Rule.THREAD_DELETE)
class DeleteCascadesToChildren(Store):
    """Deleting a thread deletes those that name it as parent."""

    def drop_thread(self, thread: Thread) -> None:
        super().drop_thread(thread)
        for entry in list(self.listing_index[thread.scope].values()):
            if entry["parentThreadId"] == thread.id:
                super().drop_thread(entry["thread"])


@mutant(Rule.THREAD_DELETE)
class RunLeaseBlocksDelete(Store):
    """A thread cannot be deleted while a run holds a live lease."""

    def drop_thread(self, thread: Thread) -> None:
        lease = self.get_live_lease(self.begin_transaction(thread, []), "deleteThread")
        if lease and lease["kind"] == "run":
            raise StoreError("lease_held")
        super().drop_thread(thread)


class _LeavesOrphanedTables(Store):
    """Keeps the tables of `families` after a deletion, for the next incarnation."""

    families: tuple[str, ...]

    def drop_thread(self, thread: Thread) -> None:
        super().drop_thread(thread)
        self.cache[thread.key] = {family: thread.tables[family] for family in self.families}

    def make_thread(self, scope: str, thread_id: str) -> Thread:
        thread = super().make_thread(scope, thread_id)
        thread.tables.update(self.select_inherited_tables(self.cache.pop(thread.key, {})))
        return thread

    def select_inherited_tables(self, tables: dict[str, Table]) -> dict[str, Table]:
        """Return the tables that the next incarnation starts with."""
        return tables


@mutant(Rule.VERSION_INCARNATION, Rule.THREAD_DELETE)
class DeleteRemovesOnlyRoot(_LeavesOrphanedTables):
    """Deleting a thread leaves all its rows for the next incarnation."""

    families = FAMILIES


@mutant(Rule.VERSION_INCARNATION, Rule.THREAD_DELETE)
class DeleteLeavesRunsAndQueue(_LeavesOrphanedTables):
    """Deleting a thread leaves its runs and queued items for the next incarnation."""

    families = ("runs", "queuedItems")


@mutant(Rule.VERSION_INCARNATION, Rule.THREAD_DELETE, Rule.TOPOLOGY_QUEUE)
class DeleteLeavesQueueIndex(_LeavesOrphanedTables):
    """The ids in a deleted thread's queue stay reserved in the next incarnation."""

    families = ("queuedItems",)

    def select_inherited_tables(self, tables: dict[str, Table]) -> dict[str, Table]:
        return {family: Table(index=table.index) for family, table in tables.items()}


@mutant(Rule.VERSION_INCARNATION, Rule.THREAD_CREATE)
class LeaseOutlivesThread(Store):
    """Leases have a table of their own, which deleting a thread does not touch."""

    def drop_thread(self, thread: Thread) -> None:
        super().drop_thread(thread)
        self.cache[thread.scope, thread.id] = self.load_root(thread).get("lease")

    def make_root(self, request: JsonObject) -> JsonObject:
        lease = self.cache.pop((request["scopeKey"], request["threadId"]), None)
        return {**super().make_root(request), **({"lease": lease} if lease else {})}


@mutant(Rule.VERSION_INCARNATION, clock=True)
class InstanceIdFromClock(Store):
    """The instance id is the time of creation."""

    def make_instance_id(self, request: JsonObject) -> str:
        return str(self.get_scope_time_ms(request["scopeKey"]))


@mutant(Rule.VERSION_INCARNATION)
class InstanceIdAlternates(Store):
    """The instance id flips between two values, so the third incarnation repeats the first."""

    def make_instance_id(self, request: JsonObject) -> str:
        key = self.hash_binding(key_of(request))
        return f"{key}-{next(self.cache.setdefault(key, itertools.cycle('ab')))}"


@mutant(Rule.VERSION_CONFLICT, Rule.THREAD_DELETE)
class CommitResurrects(Store):
    """A commit on a deleted thread restores it."""

    def drop_thread(self, thread: Thread) -> None:
        super().drop_thread(thread)
        self.cache[thread.key] = thread

    def find_thread(self, operation: str, request: JsonObject) -> Thread | None:
        deleted_thread = self.cache.get((request["scopeKey"], request["threadId"]))
        return super().find_thread(operation, request) or (deleted_thread if operation == "commit" else None)


@mutant(Rule.VERSION_CONFLICT, Rule.VERSION_INCARNATION)
class VersionIgnoresInstance(Store):
    """The version check compares only the revision."""

    def is_expected_version(self, operation: str, actual: JsonObject, expected: JsonObject) -> bool:
        return bool(actual["revision"] == expected["revision"])


@mutant(Rule.VERSION_CONFLICT)
class CommitIgnoresVersion(Store):
    """A commit does not check the expected version."""

    def is_expected_version(self, operation: str, actual: JsonObject, expected: JsonObject) -> bool:
        return operation == "commit" or actual == expected


@mutant(Rule.VERSION_CONFLICT)
class DeleteAcceptsFutureRevision(Store):
    """A delete is refused only if its revision is behind."""

    def is_expected_version(self, operation: str, actual: JsonObject, expected: JsonObject) -> bool:
        if operation == "deleteThread":
            expected = {**expected, "revision": min(expected["revision"], actual["revision"])}
        return actual == expected


@mutant(Rule.VERSION_CONFLICT, Rule.VERSION_ADVANCE, Rule.THREAD_CREATE)
class CreateReturnsOtherVersion(Store):
    """The revision that a create returns is not the one stored."""

    def handle_create(self, request: JsonObject) -> JsonObject:
        result = super().handle_create(request)
        result["thread"]["version"]["revision"] -= 1
        return result


@mutant(Rule.VERSION_CONFLICT, clock=False)
class ConflictsBySecond(Store):
    """A stale version passes if it was made in the same second as the current one."""

    def save_thread(self, thread: Thread, root: JsonObject, writes: Sequence[Write]) -> None:
        super().save_thread(thread, root, writes)
        self.cache[frozenset(root["version"].items())] = root["updatedAt"][:19]

    def is_expected_version(self, operation: str, actual: JsonObject, expected: JsonObject) -> bool:
        return self.cache.get(frozenset(expected.items())) == self.cache.get(frozenset(actual.items()))


@mutant(Rule.VERSION_CONFLICT)
class EnqueueSkipsVersionCheck(Store):
    """A commit that only adds to the queue is accepted at any revision, as appends commute."""

    def require_thread_at_version(self, operation: str, request: JsonObject) -> Thread:
        change_kinds = {(change["op"], change.get("family")) for change in request.get("changes", ())}
        thread = self.find_thread(operation, request)
        if thread and change_kinds == {("insert", "queuedItems")}:
            return thread
        return super().require_thread_at_version(operation, request)


@mutant(Rule.VERSION_CONFLICT)
class LeaseCheckedBeforeVersion(Store):
    """A stale commit with a failing fence gets `lease_lost`."""

    def handle_commit(self, request: JsonObject) -> JsonObject:
        thread, first = self.find_thread("commit", request), request["changes"][0]
        if thread and first["op"] == "requireLease":
            self.check_lease_holder(self.begin_transaction(thread, []), first)
        return super().handle_commit(request)


@mutant(Rule.VERSION_ADVANCE)
class HeartbeatKeepsRevision(Store):
    """A commit that only renews the lease does not advance the revision."""

    def advance_version(self, transaction: Transaction) -> None:
        super().advance_version(transaction)
        if all(change["op"] == "renewLease" for change in transaction.changes):
            transaction.root["version"]["revision"] -= 1


@mutant(Rule.VERSION_ADVANCE)
class UnchangedRunSkipsCommit(Store):
    """A commit that only replaces runs with themselves is dropped as a no-op."""

    def advance_version(self, transaction: Transaction) -> None:
        no_op_count = sum(write.family == "runs" and write.old == write.new for write in transaction.writes)
        if no_op_count != len(transaction.changes):
            super().advance_version(transaction)


@mutant(Rule.VERSION_ADVANCE, Rule.LEASE_CLOCK)
class ChildWritesKeepUpdatedAt(Store):
    """A commit that touches only child rows leaves `updatedAt` alone."""

    def advance_version(self, transaction: Transaction) -> None:
        previous_updated_at = transaction.root["updatedAt"]
        super().advance_version(transaction)
        if all("family" in change for change in transaction.changes):
            transaction.root["updatedAt"] = previous_updated_at


@mutant(Rule.VERSION_ADVANCE, Rule.THREAD_UPDATE)
class ResultKeepsUnsetFields(Store):
    """A commit's result is the new root merged into the old, so it contains unset fields."""

    def begin_transaction(self, thread: Thread, changes: list[JsonObject]) -> Transaction:
        thread.cache["before"] = omit_keys(self.load_root(thread), "lease")
        return super().begin_transaction(thread, changes)

    def make_commit_result(self, transaction: Transaction) -> JsonObject:
        return {**transaction.thread.cache["before"], **super().make_commit_result(transaction)}


@mutant(Rule.VERSION_CONFLICT)
class DuplicateBeatsConflict(Store):
    """An insert-only commit that repeats an id is refused as `invalid` before its version is checked."""

    def handle_commit(self, request: JsonObject) -> JsonObject:
        changes = request["changes"]
        if all(change["op"] == "insert" for change in changes):
            ids = {(change["family"], record_id(change["family"], change["record"])) for change in changes}
            if len(ids) < len(changes):
                raise StoreError("invalid", "an id is inserted twice")
        return super().handle_commit(request)
