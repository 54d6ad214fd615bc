"""Enforces a timeout on every call without a thread switch per call.

A callback runs on a pooled thread and sets a deadline before each call. The caller polls that deadline,
and abandons a thread that misses it.
"""

import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any

from threadstore.conformance.support.thread_pool import run_on_pooled_thread

BULK_TIMEOUT_FACTOR = 12
"""The timeout multiplier for a call that transfers megabytes or tens of thousands of records."""

_POLL_SECONDS = 0.05
"""Trades the delay in detecting a timeout against wake-ups of the waiting thread."""
_INTERRUPT_GRACE_SECONDS = 2.0
"""How long an interrupted run waits for a call in flight. A create gets its whole timeout."""


class CallTimeoutError(Exception):
    """A call missed its deadline. Its thread may still be running."""

    def __init__(self, operation: str, seconds: float, future: Future[Any]) -> None:
        super().__init__(f"{operation} did not answer within {seconds:g} s")
        self._future = future

    def wait_for_call(self, seconds: float) -> bool:
        """Return whether the call ends within `seconds` more, which shows that it was slow and not hung."""
        return bool(wait([self._future], seconds).done)


class _Abandoned(BaseException):
    """Unwinds a callback whose caller has stopped waiting for it."""


class Deadline:
    """The deadline of a callback's current call."""

    __slots__ = ("expires_at", "is_abandoned", "operation", "seconds")

    def __init__(self) -> None:
        self.is_abandoned = False
        self.expires_at = math.inf
        self.operation = ""
        self.seconds = 0.0

    def start_call(self, operation: str, seconds: float) -> None:
        """Allow `seconds` for the call that is about to be made."""
        if self.is_abandoned:
            raise _Abandoned
        self.operation, self.seconds = operation, seconds
        self.expires_at = time.monotonic() + seconds

    def end_call(self) -> None:
        """Clear the deadline, so that time between calls does not count."""
        self.expires_at = math.inf
        if self.is_abandoned:
            raise _Abandoned


_thread_state = threading.local()


def get_current_deadline() -> Deadline | None:
    """Return the deadline of this thread's callback, or None outside `run_with_timeouts`."""
    return getattr(_thread_state, "deadline", None)


def run_with_timeouts[T](callback: Callable[[], T]) -> T:
    """Return the result of `callback`, or raise `CallTimeoutError` if a call in it misses its deadline."""
    deadline = Deadline()

    def run_callback() -> T:
        _thread_state.deadline = deadline
        try:
            return callback()
        finally:
            _thread_state.deadline = None

    future = run_on_pooled_thread(run_callback)
    try:
        while not wait([future], _POLL_SECONDS).done:
            if time.monotonic() > deadline.expires_at:
                deadline.is_abandoned = True
                raise CallTimeoutError(deadline.operation, deadline.seconds, future)
    except KeyboardInterrupt:
        # Let the call in flight finish, or the clean-up could miss the thread that it creates.
        deadline.is_abandoned = True
        wait(
            [future], max(_INTERRUPT_GRACE_SECONDS, deadline.seconds * (deadline.operation == "createThread"))
        )
        raise
    return future.result()
