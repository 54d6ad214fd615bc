"""Holding a thread lock with a timeout, so that no signal can leave it held."""

import threading
from collections.abc import Callable
from itertools import starmap

from threadstore.schemas import StoreError

LOCK_TIMEOUT_SECONDS = 30
"""The longest wait for one lock. It exceeds the time for which the largest commit holds a local lock."""


def make_lock_timeout_error(lock_name: str) -> StoreError:
    """Build the `unavailable` error for a timeout on `lock_name`."""
    return StoreError("unavailable", f"timed out after {LOCK_TIMEOUT_SECONDS} s waiting for {lock_name}")


def call_with_lock[T](
    lock: threading.Lock | threading.RLock,
    callback: Callable[[], T],
    optional_wait_seconds: float | None = None,
) -> T:
    """Call `callback` while holding `lock`. Raise `unavailable` after `LOCK_TIMEOUT_SECONDS`.

    With `optional_wait_seconds`, wait only that long, and then call `callback` without the lock.
    """
    acquired: list[bool] = []
    try:
        # One C call acquires the lock and records it, so no signal handler runs in between. One can after a
        # plain `acquire`, and on Python 3.14 even after the `__enter__` of a `with` statement.
        acquired.extend(starmap(lock.acquire, [(True, optional_wait_seconds or LOCK_TIMEOUT_SECONDS)]))
        if not acquired[0] and optional_wait_seconds is None:
            raise make_lock_timeout_error("a lock held by another thread")
        return callback()
    finally:
        if acquired and acquired[0]:
            lock.release()
