"""Detects that the process was suspended, as by Ctrl-Z or `docker pause`."""

import threading
import time

_MIN_SUSPENSION_SECONDS = 5.0
"""A busy machine can keep a thread waiting for a few seconds."""


class SuspensionDetector:
    """Measures wall-clock time in which the process did not run. Something must call `poll` often.

    Every timeout expires during a suspension, and a server may close connections, so what fails afterwards
    says nothing about the provider.
    """

    def __init__(self, timeout: float) -> None:
        self._threshold_seconds = max(timeout, _MIN_SUSPENSION_SECONDS)
        self._idle_clock = _read_idle_clock()
        self._suspended_seconds = 0.0
        self._lock = threading.Lock()

    def poll(self) -> float:
        """Return the length in seconds of the first suspension so far, or 0."""
        with self._lock:
            previous, self._idle_clock = self._idle_clock, _read_idle_clock()
            if not self._suspended_seconds and (gap := self._idle_clock - previous) > self._threshold_seconds:
                self._suspended_seconds = gap
            return self._suspended_seconds


def _read_idle_clock() -> float:
    """Return wall time minus CPU time, because a call that holds the interpreter lock also delays polls."""
    return time.monotonic() - time.process_time()
