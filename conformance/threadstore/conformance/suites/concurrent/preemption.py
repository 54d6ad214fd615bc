"""Injects pauses between the lines of a Python provider, to hit race windows of a single line.

Otherwise the interpreter would run a short call without a thread switch, and a missing lock would go
undetected.
"""

import sys
import time
from random import Random
from types import FrameType
from typing import Any

from threadstore.conformance.targets.python import PythonConnection

# Higher values hit more race windows, but slow every traced call.
_PAUSES_PER_CALL = 2.5
_MAX_PAUSE_SECONDS = 0.0003
_MAX_TRACED_LINES = 500
_UNTRACED_MODULES = (
    "threadstore.schemas",
    "threadstore.conformance.targets",
    "threadstore.conformance.suites.concurrent",
)


class PreemptionInjector:
    """Makes the calls of one OS thread, and sleeps at a few of the lines that each call executes."""

    def __init__(self, random: Random) -> None:
        self._random = random
        self._previous_line_counts: dict[str, int] = {}
        self._executed_lines: set[tuple[str, int]] = set()
        self._provider_package = ""
        self._pause_probability = 0.0
        self._remaining_line_count = 0

    def call(self, connection: PythonConnection, operation: str, request: Any) -> Any:
        """Call the provider with line tracing enabled, and return its result."""
        self._provider_package = type(connection.store).__module__.partition(".")[0]
        self._pause_probability = min(0.3, _PAUSES_PER_CALL / self._previous_line_counts.get(operation, 30))
        self._remaining_line_count = _MAX_TRACED_LINES
        self._executed_lines.clear()
        previous_trace_function = sys.gettrace()
        sys.settrace(self._trace_call)
        try:
            return connection.call(operation, request)
        finally:
            sys.settrace(previous_trace_function)
            self._previous_line_counts[operation] = len(self._executed_lines) or 1

    def _trace_call(self, frame: FrameType, event: str, argument: Any) -> Any:
        module = str(frame.f_globals.get("__name__"))
        package = module.partition(".")[0]
        is_library = package in sys.stdlib_module_names or "-packages" in frame.f_code.co_filename
        if module.startswith(_UNTRACED_MODULES) or (is_library and package != self._provider_package):
            return None
        return self._trace_line

    def _trace_line(self, frame: FrameType, event: str, argument: Any) -> Any:
        self._remaining_line_count -= 1
        if self._remaining_line_count < 0:
            sys.settrace(None)
        # A line counts once, or loops would receive most of the pauses.
        elif (line := (frame.f_code.co_filename, frame.f_lineno)) not in self._executed_lines:
            self._executed_lines.add(line)
            if self._random.random() < self._pause_probability:
                time.sleep(self._random.random() * _MAX_PAUSE_SECONDS)
        return self._trace_line
