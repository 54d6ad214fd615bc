"""Messages from a child process that runs a provider, and detection of one that has died or frozen."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from multiprocessing.connection import Connection
from queue import Empty, SimpleQueue
from typing import Any

from threadstore.conformance.support.thread_pool import run_on_new_thread
from threadstore.conformance.support.timeouts import BULK_TIMEOUT_FACTOR
from threadstore.conformance.targets.base import MIN_STARTUP_TIMEOUT_SECONDS

_HEARTBEAT_SECONDS = 0.25
"""Also the poll interval. A shorter one detects a lost process sooner, and costs more wake-ups."""
_HEARTBEAT = None
_END = object()


class ProcessFrozenError(Exception):
    """No thread of the child runs: a call is stuck in native code that holds the interpreter lock."""


class Channel:
    """The child's end. It sends heartbeats, and terminates the child when the parent has gone."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._lock = threading.Lock()
        run_on_new_thread(self._send_heartbeats)

    def send(self, message: object) -> None:
        """Send `message`, or discard it if the parent has exited."""
        with suppress(OSError):
            self._send_or_raise(message)

    def _send_or_raise(self, message: object) -> None:
        with self._lock:
            self._connection.send(message)

    def _send_heartbeats(self) -> None:
        with suppress(OSError):
            while True:
                self._send_or_raise(_HEARTBEAT)
                time.sleep(_HEARTBEAT_SECONDS)
        os.kill(os.getpid(), signal.SIGTERM)


def compute_freeze_seconds(timeout: float) -> float:
    """Return how long a child may be silent: as long as any one call, or opening an instance, may take."""
    return max(BULK_TIMEOUT_FACTOR * timeout, MIN_STARTUP_TIMEOUT_SECONDS)


def receive_messages(
    connection: Connection, freeze_seconds: float, is_alive: Callable[[], bool]
) -> Iterator[Any]:
    """Yield the child's messages until it exits. Raise `ProcessFrozenError` if it stops sending heartbeats.

    `is_alive()` is needed because a process that the provider forked may keep the pipe open.
    """
    message_queue: SimpleQueue[Any] = SimpleQueue()

    def read_messages() -> None:
        try:
            while True:
                message_queue.put(connection.recv())
        finally:
            message_queue.put(_END)

    run_on_new_thread(read_messages)
    # Silence is counted in polls, so that time in which both processes were suspended does not count.
    silent_poll_count = 0
    while silent_poll_count * _HEARTBEAT_SECONDS < freeze_seconds:
        try:
            message = message_queue.get(timeout=_HEARTBEAT_SECONDS)
        except Empty:
            if not is_alive() and silent_poll_count:
                return
            silent_poll_count += 1
            continue
        if message is _END:
            return
        silent_poll_count = 0
        if message is not _HEARTBEAT:
            yield message
    raise ProcessFrozenError(f"a call froze the interpreter for {freeze_seconds:g} s")


def describe_exit(exit_code: int) -> str:
    """Return the reason to halt a run whose process ended without sending its result."""
    cause = f"exited with status {exit_code}" if exit_code >= 0 else f"was killed by signal {-exit_code}"
    return f"the process that ran the provider {cause} before its jobs finished"
