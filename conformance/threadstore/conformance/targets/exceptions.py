"""Translates a Python provider's exceptions, and removes the kit's frames from their tracebacks."""

import concurrent.futures
import contextlib
import importlib
import os
import traceback

from threadstore.conformance.support import timeouts
from threadstore.conformance.support.errors import UnsupportedRuntimeError
from threadstore.conformance.support.text import MAX_CAPTURED_CHARACTERS
from threadstore.conformance.targets.base import ProviderFault, ProviderRefusal
from threadstore.schemas import ERROR_CODES

_INTERNAL_PATH_PREFIXES = (
    *(os.path.dirname(file) + os.sep for file in (__file__, importlib.__file__, concurrent.futures.__file__)),
    timeouts.__file__,
    contextlib.__file__,
    "<frozen importlib",
)
_MAX_FRAME_COUNT = 12
"""The innermost frames that are kept of each exception. It trades context against report length."""
# What Trio raises outside its own loop, and what asyncio raises when a task awaits another library's object.
_FOREIGN_LOOP_ERRORS = ("must be called from async context", "Task got bad yield")


def translate_exception(error: BaseException) -> ProviderRefusal | ProviderFault:
    """Convert `error` to a refusal or a fault. Raise `UnsupportedRuntimeError` if the provider needs Trio."""
    if type(error) is RuntimeError and _get_error_text(error).startswith(_FOREIGN_LOOP_ERRORS):
        raise UnsupportedRuntimeError(
            "the provider needs Trio or another event loop, and the kit runs async providers on asyncio; "
            "give it synchronous methods that call into its own loop, as anyio's BlockingPortal does, "
            "or run it with --command",
            format_provider_traceback(error),
        )
    with contextlib.suppress(Exception):  # either attribute may be a property that raises
        code = getattr(error, "code", None)
        if isinstance(code, str) and code in ERROR_CODES:
            message = getattr(error, "message", None)
            return ProviderRefusal(
                ERROR_CODES[ERROR_CODES.index(code)],
                message if isinstance(message, str) else _get_error_text(error),
            )
    return ProviderFault(f"raised {describe_error(error)}", format_provider_traceback(error))


def describe_error(error: BaseException) -> str:
    """Return the type of `error` and the first line of its message."""
    first_line = _get_error_text(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line}" if first_line else type(error).__name__


def format_provider_traceback(error: BaseException) -> str:
    """Return the traceback of `error` without the frames of the kit and of the import machinery."""
    root_exception = traceback.TracebackException.from_exception(error)
    pending = [root_exception]
    while pending:
        exception = pending.pop()
        exception.stack[:] = [
            frame for frame in exception.stack if not frame.filename.startswith(_INTERNAL_PATH_PREFIXES)
        ]
        del exception.stack[:-_MAX_FRAME_COUNT]
        pending.extend(
            filter(None, [exception.__cause__, exception.__context__, *(exception.exceptions or ())])
        )
    return "".join(
        entry[:MAX_CAPTURED_CHARACTERS].rstrip() + "\n" for entry in root_exception.format()
    ).rstrip()


def _get_error_text(error: BaseException) -> str:
    try:
        return str(error)[:MAX_CAPTURED_CHARACTERS]
    except Exception:
        return ""
