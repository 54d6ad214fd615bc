"""`sqlite:///FILE`: one database file, in WAL mode, flushed before every acknowledgement."""

import sqlite3
import threading
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from threadstore.reference.stores.planning.base import PlannedStore, Snapshot, Transaction, perform_commit
from threadstore.reference.stores.planning.paging import Listing, Selection
from threadstore.reference.stores.planning.planner import get_referenced_names
from threadstore.reference.stores.planning.rows import Name, decode_record
from threadstore.reference.stores.sql import statements
from threadstore.reference.stores.sql.transaction import BodyWrites, Columns, SqlTransaction
from threadstore.reference.stores.sqlite import database_file
from threadstore.reference.stores.sqlite.connections import ConnectionPool
from threadstore.reference.stores.sqlite.group_commit import GroupCommit
from threadstore.reference.stores.support.locks import call_with_lock
from threadstore.reference.stores.support.process_local import ProcessLocal
from threadstore.schemas import (
    FAMILIES,
    CommitRequest,
    Key,
    ListRequest,
    ReadRequest,
    ReadResult,
    StoreError,
    ThreadPage,
    ThreadResult,
    check_request,
    now_ms,
)

# Bodies are text, for SQLite's JSON functions, but are read as UTF-8 bytes to avoid decoding.
_BODY = "CAST(body AS BLOB)"
_ROOT = f"SELECT id, {_BODY} FROM threadstore_threads WHERE scope_key = ? AND thread_id = ?"
_SCAN_LOCK_TIMEOUT_SECONDS = 0.02
"""After this wait a scan runs without the lock, so that a long scan does not delay short ones."""


class _ProcessState:
    """The connections and locks of one process, which a forked child must not inherit."""

    def __init__(self, path: Path) -> None:
        self.pool = ConnectionPool(path)
        self.group_commit = GroupCommit[sqlite3.Cursor](partial(self.pool.run_transaction, "BEGIN IMMEDIATE"))
        self.scan_lock = threading.Lock()


class SQLiteStore(PlannedStore):
    """A store in one SQLite file, which several processes may share."""

    name = "sqlite"

    def __init__(self, path: Path) -> None:
        path = path.resolve()  # later connections must reach the same file even if a symbolic link changes
        database_file.prepare_file(path)
        self._state = ProcessLocal(partial(_ProcessState, path))

    reset = staticmethod(database_file.reset_file)

    def read_thread(self, request: ReadRequest, /) -> ReadResult:
        """Return the root and the requested pages. Only a read of pages takes the scan lock."""
        if isinstance(request, dict) and not request.keys().isdisjoint(FAMILIES):
            return self._run_serialized_scan(super().read_thread, request)
        return super().read_thread(request)

    def list_threads(self, request: ListRequest, /) -> ThreadPage:
        """Return a page of the scope's roots, under the scan lock."""
        return self._run_serialized_scan(super().list_threads, request)

    def read[T](self, key: Key, work: Callable[[Snapshot], T]) -> T:
        """Call `work` in a read transaction, which WAL mode lets run beside a writer."""
        return self._state.get_value().pool.run_transaction(
            "BEGIN", lambda cursor: work(_Transaction(cursor, key))
        )

    def write[T](self, key: Key, names: Collection[Name], work: Callable[[Transaction], T]) -> T:
        """Call `work` in a transaction that concurrent writes may share."""
        return self._state.get_value().group_commit.submit_write(
            lambda cursor: work(_Transaction(cursor, key))
        )

    def commit_batch(self, requests: Sequence[CommitRequest]) -> list[ThreadResult | StoreError]:
        """Run independent commits in one transaction, and return the result or refusal of each."""
        return self._state.get_value().group_commit.submit_write(
            lambda cursor: [_try_commit(request, cursor) for request in requests]
        )

    def roots[T](self, listing: Listing, work: Callable[[Iterable[bytes]], T]) -> T:
        """Call `work` with the selected roots, which are read lazily."""
        query = statements.build_list_query(listing)
        return self._state.get_value().pool.run_transaction(
            "BEGIN", lambda cursor: work(body.encode() for _, _, body in cursor.execute(*query))
        )

    def close(self) -> None:
        """Close this process's connections."""
        self._state.close_value(lambda state: state.pool.close())

    def _run_serialized_scan[T](self, scan: Callable[[Any], T], request: object) -> T:
        """Run `scan` under the scan lock.

        The driver releases the GIL per row, so parallel scans contend: without the lock, page reads from 16
        tasks take about 1.3 times as long.
        """
        scan_lock = self._state.get_value().scan_lock
        return call_with_lock(scan_lock, partial(scan, request), _SCAN_LOCK_TIMEOUT_SECONDS)


def _try_commit(request: CommitRequest, cursor: sqlite3.Cursor) -> ThreadResult | StoreError:
    try:
        request = check_request("commit", request)
        return perform_commit(request, get_referenced_names(request), _Transaction(cursor, request))
    except StoreError as refusal:
        return refusal


class _Transaction(SqlTransaction):
    """The `Snapshot` and `Transaction` of one key, on a cursor whose transaction has begun."""

    _writes = BodyWrites("TEXT")

    def __init__(self, cursor: sqlite3.Cursor, key: Key) -> None:
        self._cursor = cursor
        row = cursor.execute(_ROOT, (key["scopeKey"], key["threadId"])).fetchone()
        self._id = row[0] if row else 0
        self.thread = decode_record(row[1]) if row else None
        self.now = now_ms()

    def scan(self, selection: Selection) -> Iterable[tuple[int, bytes]]:
        return self._cursor.execute(*statements.build_scan_query(self._id, selection, _BODY))

    def _execute_query(self, statement: str, parameter_sets: Iterable[Sequence[Any]]) -> list[Columns]:
        return [row for parameters in parameter_sets for row in self._cursor.execute(statement, parameters)]

    def _execute_write(self, statement: str, parameter_sets: Iterable[Sequence[Any]]) -> None:
        self._cursor.executemany(statement, parameter_sets)
