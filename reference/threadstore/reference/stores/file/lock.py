"""A directory lock that excludes threads and processes, has a timeout, and is not inherited by a fork."""

import fcntl
import os
import threading
import time
from collections.abc import Callable
from pathlib import Path

from threadstore.reference.stores.support.locks import (
    LOCK_TIMEOUT_SECONDS,
    call_with_lock,
    make_lock_timeout_error,
)

_POLL_SECONDS = 0.001
"""`flock` has no timeout, so a waiter polls, at an interval close to the duration of one commit."""

_descriptors: set[int] = set()
_fork_lock = threading.RLock()
"""Held during a fork, so that no descriptor is open but missing from `_descriptors`."""


def run_locked[T](directory: Path, callback: Callable[[], T]) -> T:
    """Call `callback` with `directory` locked. The kernel releases the lock of a process that dies.

    This is not a context manager, because a signal could interrupt `__exit__` before it releases the lock.
    """
    descriptor = call_with_lock(_fork_lock, lambda: _open_directory(directory))
    try:
        _acquire_lock(descriptor, directory)
        return callback()
    finally:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_UN)  # a fork from C code may have duplicated the descriptor
        finally:
            _descriptors.discard(descriptor)
            os.close(descriptor)


def _open_directory(directory: Path) -> int:
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    _descriptors.add(descriptor)
    return descriptor


def _acquire_lock(descriptor: int, directory: Path) -> None:
    deadline = time.monotonic() + LOCK_TIMEOUT_SECONDS
    while True:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return
        except BlockingIOError:
            if time.monotonic() > deadline:
                raise make_lock_timeout_error(f"the lock on {directory}") from None
        time.sleep(_POLL_SECONDS)


def _close_inherited_descriptors() -> None:
    """Close the child's duplicates, which would keep a lock held if the parent died while holding it."""
    _fork_lock.release()
    while _descriptors:
        os.close(_descriptors.pop())


os.register_at_fork(
    before=_fork_lock.acquire, after_in_parent=_fork_lock.release, after_in_child=_close_inherited_descriptors
)
