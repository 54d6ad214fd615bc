"""`file:///DIR`: a JSON Lines log for each thread, at `DIR/scopes/XX/SCOPE/THREAD.jsonl`.

An operation holds the lock of `XX`, the first two digits of its scope's name.
"""

import os
import shutil
import threading
import uuid
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

from cachetools import LRUCache

from threadstore.reference.stores.file import durable_io
from threadstore.reference.stores.file.directory import (
    JOURNAL,
    get_log_path,
    get_scope_path,
    prepare_directory,
    reset_directory,
    translate_os_errors,
)
from threadstore.reference.stores.file.listing import ScopeListing, record_change
from threadstore.reference.stores.file.lock import run_locked
from threadstore.reference.stores.file.log import ThreadLog, find_last_root, get_torn_path
from threadstore.reference.stores.planning.base import PlannedStore, Snapshot
from threadstore.reference.stores.planning.paging import Listing, Selection
from threadstore.reference.stores.planning.planner import Plan, require_version
from threadstore.reference.stores.planning.rows import Name, Row, decode_record
from threadstore.reference.stores.support.locks import call_with_lock
from threadstore.reference.stores.support.process_local import ProcessLocal
from threadstore.schemas import DeleteRequest, Empty, Family, Key, StoreError, Thread, check_request, now_ms

_MAX_CACHED_ENTRIES = 250_000
"""The rows, or listed threads, that an instance keeps indexed. Each uses under a kilobyte."""


class _Cache[T]:
    """An LRU cache of indexes. An index is removed while in use, so a partly updated one is never reused."""

    def __init__(self, count_entries: Callable[[T], int]) -> None:
        self._lock = threading.Lock()
        # The 8 entries stand for an index's fixed overhead, so that empty indexes are evicted too. The size
        # is capped, so that an index larger than the cache's capacity is still cached.
        self._create_lru_cache = partial(
            LRUCache[Path, T],
            _MAX_CACHED_ENTRIES,
            lambda index: min(count_entries(index) + 8, _MAX_CACHED_ENTRIES // 2),
        )
        self._lru_cache: LRUCache[Path, T] | None = None

    def pop_index(self, path: Path) -> T | None:
        return self._update_cache(lambda lru_cache: lru_cache.pop(path, None))

    def put_index(self, path: Path, index: T) -> None:
        self._update_cache(lambda lru_cache: lru_cache.__setitem__(path, index))

    def _update_cache[R](self, callback: Callable[[LRUCache[Path, T]], R]) -> R:
        """Detach the cache during `callback`, so that one whose update was interrupted is discarded."""

        def update_detached() -> R:
            lru_cache, self._lru_cache = self._lru_cache, None
            if lru_cache is None:
                lru_cache = self._create_lru_cache()
            result = callback(lru_cache)
            self._lru_cache = lru_cache
            return result

        return call_with_lock(self._lock, update_detached)


class FileStore(PlannedStore):
    """A store in a directory of append-only logs, which several processes may share."""

    name = "file"

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        # An entry stands for about a kilobyte, so a large root counts as several.
        self._logs = ProcessLocal(
            lambda: _Cache[ThreadLog](lambda log: len(log.rows) + len(log.root) // 1000)
        )
        self._listings = ProcessLocal(lambda: _Cache[ScopeListing](lambda listing: len(listing.summaries)))
        self._thread_locks = ProcessLocal[dict[str, threading.Lock]](dict)
        prepare_directory(directory)

    reset = staticmethod(reset_directory)

    def read[T](self, key: Key, work: Callable[[Snapshot], T]) -> T:
        """Call `work` under the scope's lock, as a write may truncate or replace the log."""
        return self.write(key, (), work)

    def write[T](self, key: Key, names: Collection[Name], work: Callable[[_Transaction], T]) -> T:
        """Call `work` under the scope's lock, with the log's index up to date."""

        def open_log(scope_path: Path) -> T:
            path = get_log_path(scope_path, key["threadId"])
            try:
                file = path.open("r+b")
            except FileNotFoundError:
                return self._run_on_log(path, None, work)
            with file:
                return self._run_on_log(path, file, work)

        return self._run_in_scope(key["scopeKey"], open_log)

    def roots[T](self, listing: Listing, work: Callable[[Iterable[bytes]], T]) -> T:
        """Call `work` with the selected roots, after updating the scope's index from its journal."""

        def list_scope(scope_path: Path) -> T:
            if not scope_path.exists():
                return work(())
            cache = self._listings.get_value()
            index = cache.pop_index(scope_path) or ScopeListing(scope_path)
            index.refresh_index()
            result = index.list_roots(listing, work)
            cache.put_index(scope_path, index)
            return result

        return self._run_in_scope(listing.scope_key, list_scope)

    def delete_thread(self, request: DeleteRequest, /) -> Empty:
        """Delete the thread, even if its log is damaged, so that its key can be used again."""
        try:
            return super().delete_thread(request)
        except StoreError as error:
            if error.code != "corrupt":
                raise
        request = check_request("deleteThread", request)
        self._run_in_scope(request["scopeKey"], partial(_delete_damaged_log, request))
        return {}

    def close(self) -> None:
        """Do nothing, as no file stays open between calls."""

    def _run_on_log[T](self, path: Path, file: BinaryIO | None, callback: Callable[[_Transaction], T]) -> T:
        cache = self._logs.get_value()
        transaction = _Transaction(path, cache.pop_index(path))
        try:
            transaction.load_log(file)
            result = callback(transaction)
        except StoreError:
            transaction.cache_log(cache)
            raise
        transaction.cache_log(cache)
        return result

    def _run_in_scope[T](self, scope_key: str, callback: Callable[[Path], T]) -> T:
        """Call `callback` with the scope's directory, under its lock."""
        scope_path = get_scope_path(self._directory, scope_key)
        lock_path = scope_path.parent
        # This instance's threads queue here, so that only one of them polls for the directory's lock.
        thread_lock = self._thread_locks.get_value().setdefault(lock_path.name, threading.Lock())
        with translate_os_errors():
            if not lock_path.exists():
                lock_path.mkdir(exist_ok=True)
            return call_with_lock(thread_lock, lambda: run_locked(lock_path, partial(callback, scope_path)))


class _Transaction:
    """The `Snapshot` and `Transaction` of one log. The caller holds the scope's lock."""

    _file: BinaryIO
    thread: Thread | None
    now: int

    def __init__(self, path: Path, cached_log: ThreadLog | None) -> None:
        self._path = path
        self.log = cached_log or ThreadLog(b"")

    def load_log(self, file: BinaryIO | None) -> None:
        """Update `log` from `file`, which is None if the thread does not exist."""
        if file is None:
            self.log = ThreadLog(b"")
        else:
            self._file = file
            self.log = ThreadLog.load(file, self.log if self.log.root else None)
        self.thread = decode_record(self.log.root) if self.log.root else None
        self.now = now_ms()

    def cache_log(self, cache: _Cache[ThreadLog]) -> None:
        if self.log.root:
            cache.put_index(self._path, self.log)

    def scan(self, selection: Selection) -> Iterable[tuple[int, bytes]]:
        return (
            (position, self.log.read_body(self._file, position))
            for position in self.log.select_positions(selection)
        )

    def holders(self, names: Collection[Name]) -> Iterable[Row]:
        return self.log.holders(names)

    def tail(self, family: Family, position: int) -> Iterable[Row]:
        return self.log.tail(family, position)

    def count_messages(self, run_ids: Collection[str], limit: int) -> int:
        return self.log.count_messages(run_ids, limit)

    def apply(self, plan: Plan) -> None:
        record_change(self._path)
        if self.thread is None:
            scope = self._path.parent
            durable_io.make_directory(scope)
            durable_io.flush_directory(scope.parent.parent)
            self.log = ThreadLog.create(self._path, plan.root, iter(()))
            return
        self.log.append_plan(self._file, plan)
        if self.log.needs_compaction():
            # The commit is already durable. If compaction fails, the next commit retries it.
            with suppress(OSError, StoreError), self._path.open("rb") as file:
                self.log = self.log.compact_file(self._path, file)

    def erase(self) -> None:
        _delete_log(self._path)
        self.log = ThreadLog(b"")


def _delete_log(path: Path) -> None:
    record_change(path)
    for thread_file in (durable_io.get_temporary_path(path), get_torn_path(path), path):
        thread_file.unlink(missing_ok=True)
    durable_io.flush_directory(path.parent)
    with os.scandir(path.parent) as entries:
        is_scope_empty = all(entry.name == JOURNAL for entry in entries)
    if is_scope_empty:
        shutil.rmtree(path.parent)


def _delete_damaged_log(request: DeleteRequest, scope_path: Path) -> None:
    """Check `expectedVersion` against the last intact root, and delete the log.

    A later revision is accepted, as its frame may be the damaged one. With no intact root nothing can be
    checked, so the log is renamed instead: the key becomes free and no data is destroyed.
    """
    path, expected_version = get_log_path(scope_path, request["threadId"]), request["expectedVersion"]
    root = None
    if path.exists() and (root := find_last_root(path)) is None:
        record_change(path)
        path.rename(path.with_suffix(f".{uuid.uuid4().hex}.damaged"))
        durable_io.flush_directory(scope_path)
        return
    if root is not None:
        root["version"]["revision"] = max(root["version"]["revision"], expected_version["revision"])
    require_version(root, expected_version)
    _delete_log(path)
