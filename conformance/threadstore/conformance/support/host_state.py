"""Protects the calling process from what loading and running a provider changes."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from threadstore.conformance.support.signals import trap_termination_signals

_INCONCLUSIVE_STATUS = 3


@contextmanager
def preserve_host_state() -> Iterator[None]:
    """Trap termination signals in the block, then restore `sys.path` and the working directory."""
    import_path, working_directory = list(sys.path), os.getcwd()
    try:
        with trap_termination_signals(), _forbid_successful_exit():
            yield
    finally:
        sys.path[:] = import_path
        os.chdir(working_directory)


@contextmanager
def _forbid_successful_exit() -> Iterator[None]:
    """Make `os._exit(0)` exit with status 3, so that a test run that a provider ends is not a pass.

    No handler runs on `os._exit`, and unlike the CLI, the caller's process has no supervisor.
    """
    original_exit, pid = os._exit, os.getpid()

    def exit_with_failure(status: int) -> NoReturn:
        original_exit(_INCONCLUSIVE_STATUS if status == 0 and os.getpid() == pid else status)

    os._exit = exit_with_failure
    try:
        yield
    finally:
        os._exit = original_exit
