"""SQLite connections: their settings, a pool, and closing them before a fork.

SQLite tracks its file locks per process, and a child inherits that table but not the locks. A child that
inherits one open connection therefore writes without locks on every connection to that file, new ones
included, and loses those writes when the parent closes and removes the WAL.
"""

import sqlite3
import threading
import time
from collections.abc import Callable
from pathlib import Path
from weakref import WeakKeyDictionary, WeakSet

from threadstore.reference.stores.support.locks import LOCK_TIMEOUT_SECONDS, call_with_lock
from threadstore.reference.stores.support.process_local import (
    ProcessKey,
    get_process_key,
    register_fork_hooks,
)
from threadstore.schemas import StoreError

_CACHE_KIB = 8 * 1024
"""The page cache of each connection. It trades memory against rereading index pages."""
_MAX_RETAINED_WAL_BYTES = 16 * 2**20
"""The size to which a checkpointed WAL is truncated. It trades disk space against regrowing the file."""
_FORK_TIMEOUT_SECONDS = 5
"""How long a fork waits for calls in progress. Only a lock wait or a very large commit takes longer."""

_fork_lock = threading.RLock()
"""Held during a fork, and while a connection is opened or leaves a pool."""


class Connection(sqlite3.Connection):
    """A connection that is tracked in `_open_connections` until it is closed."""

    def close(self) -> None:
        """Close the connection, and stop tracking it."""
        super().close()
        _open_connections.pop(self, None)


_open_connections = WeakKeyDictionary[Connection, tuple[ProcessKey, Path]]()


def open_connection(path: Path, mode: str) -> Connection:
    """Open the resolved `path`. Raise `unavailable` if this process inherited a connection to it."""
    process_key = get_process_key()

    def open_and_register() -> Connection:
        if any(key != process_key and other_path == path for key, other_path in _list_open_connections()):
            raise StoreError(
                "unavailable",
                f"this process was forked while a connection to {path} was in use, so SQLite cannot lock "
                "that file; fork between calls, or use the spawn start method",
            )
        connection = sqlite3.connect(
            f"{path.as_uri()}?mode={mode}",
            timeout=LOCK_TIMEOUT_SECONDS,
            factory=Connection,
            isolation_level=None,
            check_same_thread=False,
            uri=True,
        )
        _open_connections[connection] = (process_key, path)
        return connection

    connection = call_with_lock(_fork_lock, open_and_register)
    try:
        connection.executescript(
            # On macOS only fullfsync reaches the disk.
            "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;"
            f"PRAGMA cache_size = -{_CACHE_KIB}; PRAGMA journal_size_limit = {_MAX_RETAINED_WAL_BYTES}"
        )
    except BaseException:
        connection.close()
        raise
    return connection


def make_unavailable_error(path: Path, error: Exception) -> StoreError:
    """Build the `unavailable` error for a failure to access `path`."""
    if not path.parent.is_dir():
        return StoreError("unavailable", f"the directory {path.parent} does not exist")
    return StoreError("unavailable", f"{path}: {error}")


class ConnectionPool:
    """One process's connections to one file. The last one used is reused first, as its cache is current."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._process_key = get_process_key()
        self._idle: list[Connection] = []
        self._is_closed = False
        _pools.add(self)

    def run_transaction[T](self, begin_statement: str, callback: Callable[[sqlite3.Cursor], T]) -> T:
        """Run `callback` between `begin_statement` and COMMIT. Roll back on any exception."""
        try:
            connection = self._take_idle_connection() or open_connection(self._path, "rw")
            try:
                cursor = connection.cursor()
                try:
                    result = callback(cursor.execute(begin_statement))
                    cursor.execute("COMMIT")
                    return result
                except BaseException:
                    cursor.close()
                    connection.rollback()
                    raise
            finally:
                if self._is_closed or connection.in_transaction:
                    connection.close()
                else:
                    self._idle.append(connection)
        except sqlite3.Error as error:
            raise make_unavailable_error(self._path, error) from error

    def close_idle_connections(self) -> None:
        """Close the idle connections, unless this process inherited the pool."""
        while self._process_key == get_process_key() and (connection := self._take_idle_connection()):
            connection.close()

    def close(self) -> None:
        """Close the idle connections now, and each other one when its transaction ends."""
        self._is_closed = True
        self.close_idle_connections()

    def _take_idle_connection(self) -> Connection | None:
        return call_with_lock(_fork_lock, lambda: self._idle.pop() if self._idle else None)


_pools = WeakSet[ConnectionPool]()


def _list_open_connections() -> list[tuple[ProcessKey, Path]]:
    return list(_open_connections.copy().values())


def _close_connections_before_fork() -> None:
    """Block new calls, and close each connection as its call ends. Both processes reconnect on demand."""
    _fork_lock.acquire()
    process_key, deadline = get_process_key(), time.monotonic() + _FORK_TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        for pool in _pools:
            pool.close_idle_connections()
        if all(key != process_key for key, _ in _list_open_connections()):
            return
        time.sleep(0.001)  # short, as the fork and every new call wait for this loop


register_fork_hooks(
    before=_close_connections_before_fork,
    after_in_parent=_fork_lock.release,
    after_in_child=_fork_lock.release,
)
