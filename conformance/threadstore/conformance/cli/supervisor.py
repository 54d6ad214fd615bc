"""Runs a provider in a child process, so that it cannot control the command's exit status or output.

The parent never imports the provider. It outlives a provider that exits, crashes or freezes the interpreter,
and it redacts the provider's output.
"""

import faulthandler
import multiprocessing
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable
from concurrent.futures import wait
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from types import FrameType
from typing import Any, NamedTuple, NoReturn

from threadstore.conformance.cli import exit_process
from threadstore.conformance.runner.channel import (
    Channel,
    ProcessFrozenError,
    describe_exit,
    receive_messages,
)
from threadstore.conformance.support.errors import SetupError
from threadstore.conformance.support.redaction import Redactor
from threadstore.conformance.support.signals import (
    TERMINATION_SIGNALS,
    install_handler,
    make_interrupt_handler,
)
from threadstore.conformance.support.streams import write_stream
from threadstore.conformance.support.text import escape_unprintable
from threadstore.conformance.support.thread_pool import run_on_new_thread

MessageCallback = Callable[[Any], None]

CAN_FORK = hasattr(os, "fork")

_STOP_SIGNALS = [signal.SIGINT, *TERMINATION_SIGNALS]
_FLUSH_TIMEOUT_SECONDS = 0.5
"""How long to wait for the child's last output. The provider's own children may keep the pipe open."""
_MAX_LINE_BYTES = 1 << 20
"""Bounds the memory for output without newlines, at the risk of splitting a credential in a longer line."""


class ProcessLostError(Exception):
    """The child died or froze before it sent its result."""


class _Outcome(NamedTuple):
    """The child's last message: the return value or the exception of the callback."""

    value: Any
    error: BaseException | None


def start_supervised[Result](
    callback: Callable[[MessageCallback], Result], redact: Redactor, freeze_timeout_seconds: float
) -> Callable[[MessageCallback], Result]:
    """Start `callback` in a forked child, and return a function that takes a message handler and waits.

    Call this before any thread starts, because the child exits through the caller's stack. On a platform
    without `fork`, the returned function runs `callback` in this process.
    """
    return _ChildProcess(callback, redact, freeze_timeout_seconds).wait_for_result if CAN_FORK else callback


class _ChildProcess[Result]:
    """The parent's handle on the forked child."""

    def __init__(
        self, callback: Callable[[MessageCallback], Result], redact: Redactor, freeze_timeout_seconds: float
    ) -> None:
        self._freeze_timeout_seconds = freeze_timeout_seconds
        self._exit_code: int | None = None
        self._signal_numbers: list[int] = []
        self._connection, child_connection = multiprocessing.Pipe(duplex=False)
        output_pipes = [os.pipe(), os.pipe()]
        # Until each process has its handlers, a signal could terminate only one of them.
        signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
        self._pid = os.fork()
        if self._pid == 0:
            self._connection.close()
            _run_child(callback, child_connection, output_pipes)
        self._previous_handlers = {number: signal.getsignal(number) for number in _STOP_SIGNALS}
        install_handler(_STOP_SIGNALS, self._forward_signal)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)
        child_connection.close()
        self._relay_futures = []
        for index, (read_descriptor, write_descriptor) in enumerate(output_pipes):
            os.close(write_descriptor)
            self._relay_futures.append(
                run_on_new_thread(partial(_relay_output, read_descriptor, redact, index == 1))
            )

    def wait_for_result(self, on_message: MessageCallback) -> Result:
        """Call `on_message` for each message, and return the result once the child exits and frees its locks.

        Raises what `callback` raised, `KeyboardInterrupt` after a signal, or `ProcessLostError`.
        """
        outcome, lost_reason = None, ""
        try:
            for message in receive_messages(self._connection, self._freeze_timeout_seconds, self._is_alive):
                if isinstance(message, _Outcome):
                    outcome = message
                    break
                on_message(message)
            self._wait_for_exit(self._freeze_timeout_seconds)
        except ProcessFrozenError as error:
            lost_reason = str(error)
            self._send_signal(signal.SIGUSR1)  # the child prints the stack of each thread
            self._wait_for_exit(_FLUSH_TIMEOUT_SECONDS)
        except BaseException:
            self._connection.close()  # the child then deletes its threads and exits
            self._send_signal(signal.SIGTERM)
            self._wait_for_exit(self._freeze_timeout_seconds)
            raise
        finally:
            self._send_signal(signal.SIGKILL)
            self._wait_for_exit(self._freeze_timeout_seconds)
            wait(self._relay_futures, _FLUSH_TIMEOUT_SECONDS)
            for signal_number, handler in self._previous_handlers.items():
                signal.signal(signal_number, handler)
        if self._signal_numbers:
            raise KeyboardInterrupt
        if outcome is None:
            raise ProcessLostError(lost_reason or describe_exit(self._exit_code or 0))
        if outcome.error:
            raise outcome.error
        result: Result = outcome.value
        return result

    def _forward_signal(self, signal_number: int, frame: FrameType | None) -> None:
        """Forward the signal, so that the child deletes its threads. A second SIGINT sends SIGKILL."""
        self._signal_numbers.append(signal_number)
        self._send_signal(signal.SIGKILL if self._signal_numbers.count(signal.SIGINT) > 1 else signal_number)

    def _send_signal(self, signal_number: int) -> None:
        if self._exit_code is None:
            with suppress(ProcessLookupError):
                os.kill(self._pid, signal_number)

    def _is_alive(self) -> bool:
        if self._exit_code is None:
            pid, wait_status = os.waitpid(self._pid, os.WNOHANG)
            self._exit_code = os.waitstatus_to_exitcode(wait_status) if pid else None
        return self._exit_code is None

    def _wait_for_exit(self, timeout_seconds: float) -> None:
        deadline = time.monotonic() + timeout_seconds
        while self._is_alive() and time.monotonic() < deadline:
            time.sleep(0.005)


def _run_child(
    callback: Callable[[MessageCallback], Any], connection: Connection, output_pipes: list[tuple[int, int]]
) -> NoReturn:
    for descriptor, (read_descriptor, write_descriptor) in enumerate(output_pipes, 1):
        os.dup2(write_descriptor, descriptor)
        os.close(read_descriptor)
        os.close(write_descriptor)
    sys.stdout = os.fdopen(1, "w", buffering=1, closefd=False, errors="backslashreplace")
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)
    install_handler(_STOP_SIGNALS, make_interrupt_handler())
    channel = Channel(connection)
    try:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)
        outcome = _Outcome(callback(channel.send), None)
    except (SetupError, KeyboardInterrupt) as error:
        outcome = _Outcome(None, error)
    except BaseException:
        outcome = _Outcome(None, RuntimeError(f"in the provider's process:\n{traceback.format_exc()}"))
    install_handler(_STOP_SIGNALS, lambda signal_number, frame: None)
    channel.send(outcome)
    exit_process(0)


def _relay_output(descriptor: int, redact: Redactor, to_stderr: bool) -> None:
    """Copy a pipe in whole lines, so that no credential is split. At a terminal, copy prompts too."""
    is_interactive = sys.stdin.isatty()
    buffered_bytes = b""
    with open(descriptor, "rb", buffering=0) as pipe:
        while (chunk := pipe.read(_MAX_LINE_BYTES)) or buffered_bytes:
            buffered_bytes += chunk
            is_prompt = is_interactive and buffered_bytes.endswith(b" ")
            is_complete = not chunk or is_prompt or len(buffered_bytes) > _MAX_LINE_BYTES
            end_index = len(buffered_bytes) if is_complete else buffered_bytes.rfind(b"\n") + 1
            text, buffered_bytes = (
                buffered_bytes[:end_index].decode(errors="replace").replace("\r\n", "\n"),
                buffered_bytes[end_index:],
            )
            with suppress(SetupError):
                write_stream(escape_unprintable(redact(text)), to_stderr=to_stderr)
