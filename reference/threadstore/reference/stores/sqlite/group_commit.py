"""Runs concurrent writes in one transaction, so that they share one flush.

With a transaction for each write, appends from 8 threads take more than 3 times as long.
"""

import threading
from collections import deque
from collections.abc import Callable
from typing import Any

from threadstore.reference.stores.support.locks import call_with_lock
from threadstore.schemas import StoreError


class _Write[C]:
    """A queued callback, and its outcome once a transaction has run it."""

    def __init__(self, callback: Callable[[C], Any]) -> None:
        self.callback = callback
        self.outcome: Any = None
        """The result of `callback`, or the `StoreError` that it raised."""
        self.failure_reason: str | None = "the transaction that contained this write was interrupted"
        """None once the transaction has committed."""


class GroupCommit[C]:
    """The thread that holds the lock runs every queued write. No outcome is returned before the flush.

    A write is queued only while its caller is inside `submit_write`, so it cannot run after that call has
    raised.
    """

    def __init__(self, run_transaction: Callable[[Callable[[C], None]], None]) -> None:
        self._run_transaction = run_transaction
        self._queue: deque[_Write[C]] = deque()
        self._lock = threading.Lock()

    def submit_write[T](self, callback: Callable[[C], T]) -> T:
        """Run `callback` in a transaction. It may raise `StoreError` only before its first change."""
        write = _Write(callback)
        try:
            self._queue.append(write)
            call_with_lock(self._lock, lambda: self._commit_queued_writes(write))
        except BaseException:
            self._cancel_write(write)
            raise
        if write.failure_reason is not None:
            raise StoreError("unavailable", write.failure_reason)
        if isinstance(write.outcome, StoreError):
            raise write.outcome
        result: T = write.outcome
        return result

    def _cancel_write(self, write: _Write[C]) -> None:
        """Dequeue `write`, or wait for the transaction that has dequeued it to end."""
        try:
            self._queue.remove(write)
        except ValueError:
            call_with_lock(self._lock, lambda: None)

    def _commit_queued_writes(self, own_write: _Write[C]) -> None:
        if own_write not in self._queue:
            return  # an earlier holder of the lock has run it
        group: list[_Write[C]] = []

        # Dequeues only once the transaction has begun, so a write can be cancelled during the wait for it.
        def run_writes(transaction: C) -> None:
            while True:
                try:
                    write = self._queue.popleft()
                except IndexError:
                    return
                group.append(write)
                try:
                    write.outcome = write.callback(transaction)
                except StoreError as refusal:
                    write.outcome = refusal

        try:
            self._run_transaction(run_writes)
        except StoreError as error:
            for write in group:
                write.failure_reason = error.message
            raise
        for write in group:
            write.failure_reason = None
