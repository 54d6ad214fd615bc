"""Keys and ids that collide, and writes that reach another thread."""

import itertools
import posixpath
import re
import unicodedata
from collections.abc import Hashable
from typing import Any

from threadstore.conformance.rules import Rule
from threadstore.conformance.selftest.base import Row, Store, Table, Thread, Transaction, Write
from threadstore.conformance.selftest.registry import mutant
from threadstore.schemas import StoreError, record_id
from threadstore.schemas.values import JsonObject


@mutant(Rule.IDENTITY_SCOPE, Rule.IDENTITY_EXACT)
class KeyJoinedWithColon(Store):
    """The storage key is the scope and the thread id around a colon."""

    def make_thread_key(self, scope: str, thread_id: str) -> Hashable:
        return f"{scope}:{thread_id}"


@mutant(Rule.IDENTITY_EXACT)
class UnsafeCharactersBecomeUnderscores(Store):
    """Characters that a file name cannot hold are replaced in thread ids."""

    def make_thread_key(self, scope: str, thread_id: str) -> Hashable:
        return scope, re.sub(r'[<>:"/\\|?*]', "_", thread_id)


@mutant(Rule.IDENTITY_EXACT, Rule.LIST_SELECT)
class ListedIdSplitOnColon(Store):
    """A listing recovers the thread id by splitting the storage key on colons."""

    def load_listed_root(self, entry: JsonObject) -> JsonObject:
        return {**super().load_listed_root(entry), "threadId": entry["threadId"].split(":")[-1]}


@mutant(Rule.IDENTITY_SCOPE, Rule.IDENTITY_EXACT)
class ThreadIdJoinedIntoPath(Store):
    """The thread id goes into a path unencoded."""

    def make_thread_key(self, scope: str, thread_id: str) -> Hashable:
        return posixpath.normpath(f"/data/{scope.replace('/', '%2F')}/{thread_id}.json")


@mutant(Rule.IDENTITY_EXACT)
class DotsAsDirectoryNames(Store):
    """Slashes are encoded, but `.` and `..` name directories that always exist."""

    def make_thread(self, scope: str, thread_id: str) -> Thread:
        if thread_id in (".", ".."):
            raise StoreError("already_exists")
        return super().make_thread(scope, thread_id)


@mutant(Rule.IDENTITY_SCOPE, Rule.IDENTITY_EXACT)
class PrototypeKeysShared(Store):
    """Threads called `__proto__` or `constructor` resolve to one entry for all scopes."""

    def make_thread_key(self, scope: str, thread_id: str) -> Hashable:
        return thread_id if thread_id in ("__proto__", "constructor") else (scope, thread_id)


@mutant(Rule.IDENTITY_SCOPE)
class DeleteIgnoresScope(Store):
    """Deleting a thread deletes the threads with its id in every scope."""

    def drop_thread(self, thread: Thread) -> None:
        for other_thread in list(self.threads.values()):
            if other_thread.id == thread.id:
                super().drop_thread(other_thread)


@mutant(Rule.IDENTITY_SCOPE, Rule.LEASE_EXCLUSIVE)
class LeaseKeyedByThreadId(Store):
    """A live lease blocks the threads of that id in every scope."""

    def check_no_live_lease(self, transaction: Transaction, change: JsonObject) -> None:
        super().check_no_live_lease(transaction, change)
        for other_thread in self.threads.values():
            if other_thread.id == transaction.thread.id and other_thread is not transaction.thread:
                super().check_no_live_lease(self.begin_transaction(other_thread, []), change)


@mutant(Rule.IDENTITY_SCOPE)
class DeleteSweepsQueuesByPrefix(Store):
    """Deleting a thread empties the queues of threads whose id starts with its own."""

    def drop_thread(self, thread: Thread) -> None:
        super().drop_thread(thread)
        for other_thread in self.threads.values():
            if other_thread.scope == thread.scope and other_thread.id.startswith(thread.id):
                other_thread.tables["queuedItems"] = Table()


@mutant(Rule.IDENTITY_SCOPE)
class TruncateCrossesThreads(Store):
    """Positions are store-wide, and truncating messages has no condition on the thread id."""

    def allocate_position(self, transaction: Transaction, family: str, record: JsonObject) -> Any:
        return next(self.cache.setdefault("positions", itertools.count(1)))

    def list_truncated_rows(self, transaction: Transaction, family: str, first: Row) -> list[Row]:
        thread = transaction.thread
        for other_thread in self.threads.values():
            if family == "messages" and other_thread.scope == thread.scope and other_thread is not thread:
                for row in list(other_thread.tables[family].scan_rows(first.position)):
                    self.apply_write(other_thread, Write("truncate", family, row, None))
        return super().list_truncated_rows(transaction, family, first)


class _StoreWideIds(Store):
    """Treats the ids of `family` as unique across all threads."""

    family: str

    def run_post_commit_hook(self, transaction: Transaction) -> None:
        for op, family, _, new in transaction.writes:
            if new and op == "insert" and family == self.family:
                owner = self.cache.get(new.key, transaction.thread)
                if owner is not transaction.thread and (row := self.find_row(owner, family, new.key)):
                    self.resolve_collision(owner, row, new)
                self.cache[new.key] = transaction.thread

    def resolve_collision(self, owner: Thread, old: Row, new: Row) -> None:
        """Handle another thread's insert of `new`, whose id is that of `old` in `owner`."""
        self.apply_write(owner, Write("move", self.family, old, None))


@mutant(Rule.IDENTITY_CHILDREN, Rule.IDENTITY_SCOPE)
class MessageIdIsStoreWide(_StoreWideIds):
    """Inserting a message takes the row from any other thread that has its id."""

    family = "messages"


@mutant(Rule.IDENTITY_CHILDREN, Rule.IDENTITY_SCOPE)
class RunsUpsertedOnRunId(_StoreWideIds):
    """Inserting a run overwrites the run of that id in another thread."""

    family = "runs"

    def resolve_collision(self, owner: Thread, old: Row, new: Row) -> None:
        self.apply_write(owner, Write("move", "runs", old, old._replace(data=new.data)))


@mutant(Rule.IDENTITY_CHILDREN)
class ItemIdClashesWithRunId(Store):
    """Queued items and runs share one unique index on their ids."""

    def check_id_unused(self, transaction: Transaction, family: str, target_id: str) -> None:
        for other_family in ("messages",) if family == "messages" else ("runs", "queuedItems"):
            super().check_id_unused(transaction, other_family, target_id)


@mutant(Rule.IDENTITY_CHILDREN)
class ResentMessageAppended(Store):
    """Inserting a message id again appends a second row."""

    def insert_record(self, transaction: Transaction, family: str, record: JsonObject) -> None:
        if family != "messages" or not self.find_row(transaction.thread, family, record["message"]["id"]):
            super().insert_record(transaction, family, record)
            return
        row = self.make_row("insert", family, record, self.allocate_position(transaction, family, record))
        second_row = row._replace(key=f"{row.key}\0{row.position}")
        self.apply_undoable_write(transaction, Write("insert", family, None, second_row))


@mutant(Rule.IDENTITY_CHILDREN)
class IdenticalRunInsertIgnored(Store):
    """Inserting a run again succeeds if the record is the same, as if it were a retry."""

    def insert_record(self, transaction: Transaction, family: str, record: JsonObject) -> None:
        old = self.find_row(transaction.thread, family, record_id(family, record))
        if family != "runs" or not old or self.decode_record(family, old) != record:
            super().insert_record(transaction, family, record)


@mutant(Rule.IDENTITY_EXACT)
class ItemIdsIgnoreCase(Store):
    """The column of queued item ids has a case-insensitive collation."""

    def make_row_key(self, family: str, record_id: str) -> str:
        return record_id.lower() if family == "queuedItems" else record_id


@mutant(Rule.IDENTITY_EXACT)
class ItemIdsPadded(Store):
    """Trailing spaces do not count in queued item ids, as in a CHAR column."""

    def make_row_key(self, family: str, record_id: str) -> str:
        return record_id.rstrip(" ") if family == "queuedItems" else record_id


@mutant(Rule.IDENTITY_EXACT)
class RunIdIndexHoldsPrefix(Store):
    """The unique index on run ids covers their first 191 characters."""

    def check_id_unused(self, transaction: Transaction, family: str, target_id: str) -> None:
        super().check_id_unused(transaction, family, target_id)
        keys = transaction.thread.tables[family].rows
        if family == "runs" and len(target_id) >= 191 and any(key[:191] == target_id[:191] for key in keys):
            raise StoreError("invalid", "duplicate key")


@mutant(Rule.IDENTITY_EXACT)
class ThreadIdsNormalised(Store):
    """Thread ids are compared after Unicode normalisation, as some file systems do."""

    def make_thread_key(self, scope: str, thread_id: str) -> Hashable:
        return scope, unicodedata.normalize("NFD", thread_id)


@mutant(Rule.IDENTITY_EXACT)
class RunIdLengthInCodeUnits(Store):
    """The length of a run id is counted in UTF-16 code units."""

    def check_id_unused(self, transaction: Transaction, family: str, target_id: str) -> None:
        if family == "runs" and len(target_id.encode("utf-16-le")) > 400:
            raise StoreError("invalid", "runId exceeds 200 UTF-16 code units")
        super().check_id_unused(transaction, family, target_id)
