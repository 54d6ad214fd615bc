"""State that a forked child must not share with its parent: connections, threads and locks."""

import os
import threading
from collections.abc import Callable
from functools import partial

from threadstore.reference.stores.support.locks import call_with_lock
from threadstore.schemas import StoreError

type ProcessKey = tuple[int, int]

_fork_depth = 0


def _increment_fork_depth() -> None:
    global _fork_depth
    _fork_depth += 1


def register_fork_hooks(**hooks: Callable[[], object]) -> None:
    """Call `os.register_at_fork`, which Windows lacks because it has no `fork`."""
    if os.name == "posix":
        os.register_at_fork(**hooks)


register_fork_hooks(after_in_child=_increment_fork_depth)


def get_process_key() -> ProcessKey:
    """Return a key that differs from that of every ancestor of this process.

    A pid can be reused after an ancestor exits, and a fork from C code may skip Python's hooks, so neither
    part is sufficient alone.
    """
    return os.getpid(), _fork_depth


class ProcessLocal[T]:
    """One value per process, created on first use.

    An inherited value stays referenced and is never used or closed, because closing a connection in the
    child would also end it for the parent.
    """

    def __init__(self, create_value: Callable[[], T]) -> None:
        self._create_value = create_value
        self._values: dict[ProcessKey, T] = {}
        self._locks: dict[ProcessKey, threading.Lock] = {}
        self._is_closed = False

    def get_value(self) -> T:
        """Return this process's value. Raise `unavailable` after `close_value`."""
        key = get_process_key()
        if key in self._values and not self._is_closed:
            return self._values[key]
        return call_with_lock(self._get_lock(key), partial(self._create_missing_value, key))

    def close_value(self, close: Callable[[T], object]) -> None:
        """Pass this process's value to `close`, if it has been created."""
        key = get_process_key()
        self._is_closed = True
        # Under the lock, so that a value whose creation is in progress is closed too.
        if (value := call_with_lock(self._get_lock(key), partial(self._values.get, key))) is not None:
            close(value)

    def _get_lock(self, key: ProcessKey) -> threading.Lock:
        return self._locks.setdefault(key, threading.Lock())

    def _create_missing_value(self, key: ProcessKey) -> T:
        if self._is_closed:
            raise StoreError("unavailable", "the store is closed")
        if key not in self._values:
            self._values[key] = self._create_value()
        return self._values[key]
