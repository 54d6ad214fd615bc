"""Manages a provider's process: its pipes, its log and its termination."""

import os
import re
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import wait
from contextlib import suppress
from pathlib import Path
from typing import IO

import psutil

from threadstore.conformance.support.text import MAX_CAPTURED_CHARACTERS
from threadstore.conformance.support.thread_pool import run_on_new_thread

_MAX_LOG_LINES = 20
"""Enough for a stack trace, and short enough to print with each failure."""
_KILL_TIMEOUT_SECONDS = 10.0
"""Bounds the wait for a killed process, which uninterruptible I/O can delay."""
PIPE_BYTES = 2**16
"""The capacity of a Linux pipe, so that one read can empty it."""

# Kills the process group when its input closes: that is when the kit exits, even by SIGKILL.
_WATCHDOG_SCRIPT = 'read _; kill -s KILL -- "-$0"'


class Process:
    """A child process that leads its own session, so that Ctrl-C signals only the kit."""

    def __init__(self, pid: int, pipes: Sequence[IO[bytes]], wait_for_exit: Callable[[], int]) -> None:
        self.pid = pid
        self.input, self.output, self._stderr = pipes
        self._log = b""
        self._logged_bytes = 0
        self._process_tree: set[psutil.Process] = set()
        self._kill_lock = threading.RLock()
        self._is_killed = False
        self._watchdog = None
        if sys.platform != "win32":
            self._watchdog = subprocess.Popen(
                ["/bin/sh", "-c", _WATCHDOG_SCRIPT, str(pid)],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        self._log_future = run_on_new_thread(self._capture_log)
        self._exit_future = run_on_new_thread(wait_for_exit)
        # A descendant may keep standard output open, which would make the exit look like a hang.
        self._exit_future.add_done_callback(lambda _: self._kill_process_tree())

    @classmethod
    def spawn(cls, arguments: Sequence[str], working_directory: Path) -> Process:
        """Start the command `arguments` with pipes on all three standard streams."""
        pipe = subprocess.PIPE
        child = subprocess.Popen(
            arguments,
            bufsize=PIPE_BYTES,
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            cwd=working_directory,
            start_new_session=True,
        )
        assert child.stdin and child.stdout and child.stderr
        return cls(child.pid, (child.stdin, child.stdout, child.stderr), child.wait)

    def get_log_tail(self) -> str:
        """Return the last lines of standard error under a heading, or an empty string if there are none."""
        log = self._log.decode(errors="replace")
        if is_truncated := self._logged_bytes > len(self._log):
            log = re.sub(r"\A\S+", "...", log)  # it may be an unrecognisable suffix of a credential
        if not (lines := log.rstrip().splitlines()):
            return ""
        is_truncated = is_truncated or len(lines) > _MAX_LOG_LINES
        size_note = f" ({self._logged_bytes:,} bytes in all)" if is_truncated else ""
        return "\n".join([f"Its standard error{size_note} ends:", *lines[-_MAX_LOG_LINES:]])

    def describe_exit(self) -> str:
        """Return why standard output ended: the exit status, the signal, or that the stream was closed."""
        if not wait([self._exit_future], 1).done:
            return "closed its standard output"
        if (status := self._exit_future.result()) >= 0:
            return f"exited with status {status}"
        return f"was killed by signal {-status} ({signal.strsignal(-status)})"

    def stop(self, timeout: float) -> None:
        """Close standard input to request an exit, then kill what remains after `timeout` seconds."""
        try:
            self.record_process_tree()
            run_on_new_thread(self.input.close)  # a blocked write would block `close`
            wait([self._exit_future], timeout)
        finally:
            self.kill()

    def kill(self) -> None:
        """Kill the process tree, and wait until it has exited and its standard error has been read."""
        self._kill_process_tree()
        wait([self._exit_future], _KILL_TIMEOUT_SECONDS)
        wait([self._log_future, run_on_new_thread(self.output.close), run_on_new_thread(self.input.close)], 1)

    def record_process_tree(self) -> None:
        """Record the descendants, as those outside the process group are found only via live parents."""
        with self._kill_lock, suppress(psutil.Error):
            if not self._exit_future.done():
                leader = psutil.Process(self.pid)
                self._process_tree.update([leader, *leader.children(recursive=True)])

    def _kill_process_tree(self) -> None:
        with self._kill_lock:
            if self._is_killed:
                return
            self._signal_group("SIGSTOP")  # stop execution now, because listing descendants takes time
            try:
                self.record_process_tree()
            finally:
                self._signal_group("SIGKILL")
            for process in self._process_tree:
                with suppress(psutil.Error):
                    process.kill()
            deadline = time.monotonic() + _KILL_TIMEOUT_SECONDS
            while any(map(_is_alive, self._process_tree)) and time.monotonic() < deadline:
                time.sleep(0.001)
            if self._watchdog:
                with self._watchdog:
                    self._watchdog.kill()
            self._is_killed = True

    def _signal_group(self, name: str) -> None:
        if sys.platform != "win32":
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.Signals[name])

    def _capture_log(self) -> None:
        with self._stderr:
            while chunk := os.read(self._stderr.fileno(), PIPE_BYTES):
                self._log = (self._log + chunk)[-MAX_CAPTURED_CHARACTERS:]
                self._logged_bytes += len(chunk)


def _is_alive(process: psutil.Process) -> bool:
    try:
        # A zombie holds its files and locks until its last thread is gone.
        return process.is_running() and (
            process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
        )
    except psutil.Error:
        return False
