"""Writes to standard output and standard error, whose readers may have exited."""

import os
import sys
from typing import TextIO

from threadstore.conformance.support.errors import SetupError
from threadstore.conformance.support.text import escape_ci_commands, escape_unprintable


def print_text(text: str, *, to_stderr: bool = False) -> None:
    """Print `text` and a newline, with control characters escaped."""
    write_stream(escape_unprintable(text) + "\n", to_stderr=to_stderr)


def write_stream(text: str, *, to_stderr: bool = False) -> None:
    """Write `text` with CI commands escaped. A closed pipe discards it, so the exit status is unaffected.

    Any other failure to write standard output raises `SetupError`.
    """
    stream = sys.stderr if to_stderr else sys.stdout
    encoding = stream.encoding or "utf-8"
    try:
        stream.write(escape_ci_commands(text).encode(encoding, "backslashreplace").decode(encoding))
        stream.flush()
    except OSError as error:
        _redirect_to_null(stream)
        if not to_stderr and not isinstance(error, BrokenPipeError):
            raise SetupError(f"cannot write to standard output: {error.strerror}") from None


def open_missing_streams() -> None:
    """Open the null device on each closed standard descriptor, so that no pipe or file takes its number."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    sys.stdin = sys.stdin or os.fdopen(0)
    sys.stdout = sys.stdout or os.fdopen(1, "w")
    sys.stderr = sys.stderr or os.fdopen(2, "w")


def _redirect_to_null(stream: TextIO) -> None:
    """Redirect `stream` to the null device, so that the final flush cannot change the exit status."""
    with open(os.devnull, "wb") as null_device:
        os.dup2(null_device.fileno(), stream.fileno())
