"""The client side of the JSON-RPC protocol.

There is no reader thread. One waiting caller at a time reads replies for all callers, and hands the
reader role to another once it has its own reply. A single caller therefore never switches threads.
"""

import threading
from concurrent.futures import wait
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

from threadstore.conformance.support.errors import SetupError
from threadstore.conformance.support.json_codec import MAX_LINE_BYTES, DecodeError, decode_line, encode_line
from threadstore.conformance.support.text import MAX_CAPTURED_CHARACTERS
from threadstore.conformance.support.thread_pool import run_on_new_thread
from threadstore.conformance.targets.base import (
    MIN_STARTUP_TIMEOUT_SECONDS,
    Connection,
    ProviderFault,
    ProviderRefusal,
    Target,
)
from threadstore.conformance.targets.process import Process
from threadstore.schemas import ERROR_CODES
from threadstore.schemas.operations import REFUSAL_CODE

_MAX_INLINE_WRITE_BYTES = 2**14
"""A request of this size fits in a pipe buffer, so the calling thread writes it."""
_BECOME_READER = object()
_CONNECTION_LOST = object()

_ReplyQueue = SimpleQueue[Any]


def connect_to_process(target: Target, process: Process, timeout: float) -> RpcConnection:
    """Return a connection once the provider has answered `describe`. The reply is not validated here."""
    connection = RpcConnection(process)
    seconds = max(timeout, MIN_STARTUP_TIMEOUT_SECONDS)
    try:
        describe_future = run_on_new_thread(lambda: connection.call("describe", {}))
        if not wait([describe_future], seconds).done:
            raise SetupError(
                f"cannot open {target.label}: it did not answer describe within {seconds:g} s; "
                "each reply must end in a newline and be flushed",
                connection.get_log_tail(),
            )
        if isinstance(error := describe_future.exception(), ProviderFault) and error.is_fatal:
            raise SetupError(f"cannot open {target.label}: it {error.summary}", error.detail)
        process.record_process_tree()
    except BaseException:
        connection.abandon()
        raise
    return connection


class RpcConnection(Connection):
    """A connection to a provider process. Concurrent calls are matched to replies by request id."""

    def __init__(self, process: Process) -> None:
        self._process = process
        self._write_lock = threading.Lock()
        self._lock = threading.Lock()
        self._last_id = 0
        self._pending_requests: dict[int, _ReplyQueue] = {}
        self._waiting_readers: dict[int, _ReplyQueue] = {}
        self._has_reader = False
        self._failure_reason = ""

    def call(self, operation: str, request: Any) -> Any:
        reply_queue: _ReplyQueue = SimpleQueue()
        with self._lock:
            self._last_id = request_id = self._last_id + 1
        line = encode_line({"jsonrpc": "2.0", "id": request_id, "method": operation, "params": request})
        with self._lock:
            if self._failure_reason:
                raise self._make_fault(self._failure_reason, is_fatal=True)
            self._pending_requests[request_id] = reply_queue
        if len(line) <= _MAX_INLINE_WRITE_BYTES:
            self._write_line(line)
        else:  # avoid a deadlock with a provider that is blocked on writing a reply
            run_on_new_thread(lambda: self._write_line(line))
        reply = self._wait_for_reply(request_id, reply_queue)
        if reply is _CONNECTION_LOST:
            raise self._make_fault(self._failure_reason, is_fatal=True)
        return self._extract_result(reply)

    def get_log_tail(self) -> str:
        return self._process.get_log_tail()

    def close(self, timeout: float) -> None:
        self._process.stop(timeout)
        self._fail_connection("was closed")

    def abandon(self) -> None:
        self._process.kill()
        self._fail_connection("was killed")

    def _write_line(self, line: bytes) -> None:
        # If the process has exited, the reader reports the cause.
        with self._write_lock, suppress(OSError, ValueError):
            self._process.input.write(line)
            self._process.input.flush()

    def _wait_for_reply(self, request_id: int, reply_queue: _ReplyQueue) -> Any:
        with self._lock:
            if request_id in self._pending_requests:
                if self._has_reader:
                    self._waiting_readers[request_id] = reply_queue
                else:
                    self._has_reader = True
                    reply_queue.put(_BECOME_READER)
        if (reply := reply_queue.get()) is not _BECOME_READER:
            return reply
        try:
            while reply_queue.empty():
                if fault := self._read_line():
                    self._process.kill()
                    self._fail_connection(fault)
        finally:
            with self._lock:
                self._has_reader = bool(self._waiting_readers)
                if self._has_reader:
                    self._waiting_readers.popitem()[1].put(_BECOME_READER)
        return reply_queue.get()

    def _read_line(self) -> str | None:
        """Deliver one reply, or return a description of the protocol violation."""
        try:
            line = self._process.output.readline(MAX_LINE_BYTES + 1)
        except OSError, ValueError:
            line = b""
        if len(line) > MAX_LINE_BYTES:
            return f"sent a line of more than {MAX_LINE_BYTES // 2**20} MiB: {_get_first_line(line)}"
        if not line:
            return self._process.describe_exit()
        if line.isspace():
            return None
        try:
            reply = decode_line(line)
        except DecodeError as error:
            if not line.endswith(b"\n"):
                return f"{self._process.describe_exit()} in the middle of a line: {_get_first_line(line)}"
            if line.startswith(b"{"):
                return f"sent a line that {error}: {_get_first_line(line)}"
            reply = None
        if not _is_reply(reply):
            return (
                "printed a line that is not a JSON-RPC reply on standard output "
                f"(logs belong on standard error): {_get_first_line(line)}"
            )
        if self._deliver_reply(reply):
            return None
        id_description = f"the id {_get_first_line(encode_line(reply['id']))}" if "id" in reply else "no id"
        return (
            f"answered with {id_description}, which matches no outstanding request: {_get_first_line(line)}"
        )

    def _deliver_reply(self, reply: dict[str, Any]) -> bool:
        request_id = reply.get("id", "")
        with self._lock:
            if request_id is None and "error" in reply and len(self._pending_requests) == 1:
                (request_id,) = (
                    self._pending_requests
                )  # JSON-RPC's answer to a request that could not be parsed
            if type(request_id) not in (int, float) or request_id not in self._pending_requests:
                return False
            self._waiting_readers.pop(request_id, None)
            self._pending_requests.pop(request_id).put(reply)
        return True

    def _fail_connection(self, fault: str) -> None:
        with self._lock:
            self._failure_reason = self._failure_reason or fault
            self._waiting_readers.clear()
            while self._pending_requests:
                self._pending_requests.popitem()[1].put(_CONNECTION_LOST)

    def _extract_result(self, reply: dict[str, Any]) -> Any:
        if reply.get("jsonrpc") != "2.0":
            raise self._make_fault(
                f'answered without "jsonrpc": "2.0": {_get_first_line(encode_line(reply))}'
            )
        if ("result" in reply) == ("error" in reply):
            raise self._make_fault(
                f"answered with {'both' if 'result' in reply else 'neither'} of result and error: "
                + _get_first_line(encode_line(reply))
            )
        if "result" in reply:
            return reply["result"]
        match reply["error"]:
            case {"code": error_number, "message": str(message), "data": {"code": str(code)}} if (
                error_number == REFUSAL_CODE and code in ERROR_CODES
            ):
                raise ProviderRefusal(ERROR_CODES[ERROR_CODES.index(code)], message[:MAX_CAPTURED_CHARACTERS])
            case {"message": str(message), "data": {"traceback": str(traceback)}}:  # from `serve`
                raise ProviderFault(_get_first_line(message), traceback[-MAX_CAPTURED_CHARACTERS:])
        raise self._make_fault(
            f"answered with an error that is not a refusal (which has code {REFUSAL_CODE}, a message, "
            f"and one of the contract's codes as data.code): {_get_first_line(encode_line(reply['error']))}"
        )

    def _make_fault(self, summary: str, *, is_fatal: bool = False) -> ProviderFault:
        return ProviderFault(summary, self.get_log_tail(), is_fatal=is_fatal)


def _get_first_line(text: bytes | str) -> str:
    """Return the first line of what a provider sent."""
    prefix = text[:MAX_CAPTURED_CHARACTERS]
    prefix = prefix.decode(errors="replace") if isinstance(prefix, bytes) else prefix
    return prefix.strip().partition("\n")[0]


def _is_reply(value: Any) -> bool:
    """Return whether `value` is a reply, even an invalid one, and not a log record or an echoed request."""
    if type(value) is not dict or "method" in value:
        return False
    return "jsonrpc" in value or ("id" in value and ("result" in value or "error" in value))
