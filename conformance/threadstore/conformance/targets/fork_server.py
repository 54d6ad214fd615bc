"""Forks host processes from a process that has imported the kit: a few ms each, instead of 300 ms.

A fork server never imports a provider's code. Each host imports it, as a restarted process would.
"""

import atexit
import gc
import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
from collections import deque
from contextlib import suppress
from typing import IO

from threadstore.conformance.support.errors import SetupError, UnsendableTargetError
from threadstore.conformance.targets import host
from threadstore.conformance.targets.base import Target
from threadstore.conformance.targets.exceptions import describe_error
from threadstore.conformance.targets.process import PIPE_BYTES, Process
from threadstore.schemas import OPERATIONS
from threadstore.schemas.validation import get_type_adapter

# Forks share their parent's hash seed. Alternating between two servers exposes a store that relies on hash().
_FORK_SERVER_COUNT = 2

_fork_servers: deque[_ForkServer] = deque()
_lock = threading.Lock()


def start_host(target: Target, timeout: float) -> Process:
    """Start a host process, and send it `target` with the current environment."""
    try:
        startup_payload = pickle.dumps((target.working_directory, dict(os.environ), timeout)) + pickle.dumps(
            target
        )
    except Exception as error:
        reason = describe_error(error)
        raise UnsendableTargetError(
            f"cannot send {target.label} to another process ({reason}); "
            "let the factory make its own connections and locks"
        ) from None
    if sys.platform == "win32":
        process = Process.spawn(make_python_command(host.__name__), target.working_directory)
    else:
        process = fork_host()
    with suppress(OSError):  # if the host has exited, the first call reports its status
        process.input.write(startup_payload)
        process.input.flush()
    return process


def make_python_command(module: str) -> list[str]:
    """Return a command that runs `module.main`. `-P` stops a user's file from shadowing a library."""
    program = f"import sys; sys.path += sys.argv[1:]; from {module} import main; main()"
    return [sys.executable, "-P", "-c", program, *sys.path]


def fork_host() -> Process:
    """Return a new host process from the next fork server in rotation."""
    with _lock:
        while len(_fork_servers) < _FORK_SERVER_COUNT:
            _fork_servers.append(_ForkServer())
        _fork_servers.rotate()
        server = _fork_servers[0]
    request_pipe, reply_pipe, log_pipe, status_pipe = (os.pipe() for _ in range(4))
    child_descriptors = [request_pipe[0], reply_pipe[1], log_pipe[1], status_pipe[1]]
    with suppress(OSError):
        socket.send_fds(server.control_socket, [b"!"], child_descriptors)
    for descriptor in child_descriptors:
        os.close(descriptor)
    pipes = [
        os.fdopen(request_pipe[1], "wb"),
        os.fdopen(reply_pipe[0], "rb", PIPE_BYTES),
        os.fdopen(log_pipe[0], "rb"),
    ]
    status_stream = os.fdopen(status_pipe[0], "rb")
    if not (pid := status_stream.readline()):
        raise SetupError("cannot start a process for the provider")
    return Process(int(pid), pipes, lambda: _read_exit_status(status_stream))


def _read_exit_status(status_stream: IO[bytes]) -> int:
    with status_stream:
        return int(status_stream.readline() or -signal.SIGKILL)


class _ForkServer:
    """A handle to a fork server process."""

    def __init__(self) -> None:
        self.control_socket, child_socket = socket.socketpair()
        with child_socket:
            self._process = subprocess.Popen(
                make_python_command(__name__),
                stdin=child_socket.fileno(),
                stdout=subprocess.DEVNULL,
                start_new_session=True,
            )
        atexit.register(self._stop_process)

    def _stop_process(self) -> None:
        self.control_socket.close()
        self._process.kill()
        self._process.wait()


def main() -> None:
    """Run the fork server until the kit closes its socket. Each forked host also returns from here."""
    for operation in OPERATIONS.values():
        get_type_adapter(operation.request)
    gc.freeze()  # otherwise garbage collection would trigger copy-on-write in each host
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with socket.socket(fileno=os.dup(0)) as control_socket:
        while descriptors := socket.recv_fds(control_socket, 1, 4)[1]:
            if os.fork() == 0:
                break
            for descriptor in descriptors:
                os.close(descriptor)
        else:
            os._exit(0)
    _initialize_host(*descriptors)
    host.main()


def _initialize_host(*descriptors: int) -> None:
    """Fork again. The parent only reports the host's exit status, because the kit cannot wait for it."""
    *stream_descriptors, status_descriptor = descriptors
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    if pid := os.fork():
        for descriptor in (2, *stream_descriptors):
            os.close(descriptor)
        with suppress(OSError):
            os.write(status_descriptor, b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        os._exit(0)
    os.setsid()
    os.write(status_descriptor, b"%d\n" % os.getpid())
    for standard_descriptor, stream_descriptor in enumerate(stream_descriptors):
        os.dup2(stream_descriptor, standard_descriptor)
    for descriptor in descriptors:
        os.close(descriptor)
