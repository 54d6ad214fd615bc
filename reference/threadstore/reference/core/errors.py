"""The core's errors and warnings."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

CoreErrorCode = Literal[
    "invalid",
    "tool_input_invalid",
    "not_allowed",
    "not_found",
    "already_exists",
    "gone",
    "busy",
    "lease_lost",
    "corrupt",
    "contended",
    "unavailable",
    "outcome_unknown",
]

ValueKind = Literal[
    "tool-input",
    "tool-output",
    "tool-data",
    "suspension-payload",
    "suspension-response",
    "data-part",
    "message-metadata",
    "run-metadata",
    "thread-metadata",
    "input",
]


class CoreError(Exception):
    """A failed operation. Nothing was written, unless `code` is `tool_input_invalid` or `outcome_unknown`.

    `record_stream` has stored the chunks that it accepted before the error.
    """

    def __init__(self, code: CoreErrorCode, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


@dataclass(frozen=True, slots=True)
class CoreWarning:
    """A stored value that the current schemas would reject or alter, or an input that was repaired."""

    place: ValueKind
    """`input` for a repaired input; otherwise the kind of stored value that has drifted."""
    thread_id: str
    record_id: str
    """The message, run or thread that holds the value."""
    path: str
    """Where the value is in that record, such as `$.parts[1].input`."""
    reason: str

    def __str__(self) -> str:
        return f"{self.place} of {self.record_id!r} at {self.path}: {self.reason}"


WarningHandler = Callable[[CoreWarning], object]


def deduplicate_warnings(warn: WarningHandler) -> WarningHandler:
    """Return a handler that passes each distinct warning to `warn` once, even if `warn` raises."""
    reported_warnings: set[CoreWarning] = set()

    def warn_once(warning: CoreWarning) -> None:
        if warning not in reported_warnings:
            reported_warnings.add(warning)
            warn(warning)

    return warn_once
