"""The server side of the JSON-RPC protocol, for a Python provider."""

import os
import sys
import threading
from contextlib import suppress
from typing import IO, Any

from threadstore.conformance.support.errors import UnsupportedRuntimeError
from threadstore.conformance.support.json_codec import MAX_LINE_BYTES, DecodeError, decode_line, encode_line
from threadstore.conformance.support.redaction import Redactor
from threadstore.conformance.support.thread_pool import run_on_new_thread
from threadstore.conformance.targets.base import Connection, ProviderFault, ProviderRefusal
from threadstore.schemas import OPERATIONS
from threadstore.schemas.operations import REFUSAL_CODE
from threadstore.schemas.strict_json import TUPLE_REASON, make_strict_copy

_PARSE_ERROR, _INVALID_REQUEST, _METHOD_NOT_FOUND, _INTERNAL_ERROR = -32700, -32600, -32601, -32603
_MAX_THREADS = 128
"""Bounds the number of concurrent requests. Further requests wait in the pipe."""


def take_standard_streams() -> tuple[IO[bytes], IO[bytes]]:
    """Return standard input and output for the protocol, and redirect all prints, even from C, to stderr."""
    sys.stdout.flush()
    requests, replies = os.fdopen(os.dup(0), "rb", 2**16), os.fdopen(os.dup(1), "wb")
    with open(os.devnull, "rb") as null_device:
        os.dup2(null_device.fileno(), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    return requests, replies


class Server:
    """Serves requests concurrently: a thread handles the request that it read, and an idle one takes over."""

    def __init__(
        self, provider: Connection, requests: IO[bytes], replies: IO[bytes], redact: Redactor
    ) -> None:
        self._redact = redact
        self._provider = provider
        self._requests = requests
        self._replies = replies
        self._read_lock = threading.Lock()
        self._write_lock = threading.Lock()
        self._count_lock = threading.Lock()
        self._thread_count = self._idle_count = 1
        self._finished = threading.Event()

    def run(self) -> None:
        """Serve until the input has closed and every request is answered."""
        run_on_new_thread(self._run_worker)
        self._finished.wait()

    def _run_worker(self) -> None:
        try:
            while line := self._read_line():
                reply = None if line.isspace() else self._handle_line(line)
                with self._count_lock:
                    self._idle_count += 1
                if reply:
                    with self._write_lock, suppress(BrokenPipeError):
                        self._replies.write(reply)
                        self._replies.flush()
        finally:
            with self._count_lock:
                self._thread_count -= 1
                if not self._thread_count:
                    self._finished.set()

    def _read_line(self) -> bytes:
        with self._read_lock:
            line = chunk = self._requests.readline(MAX_LINE_BYTES + 1)
            while len(chunk) > MAX_LINE_BYTES and not chunk.endswith(b"\n"):
                chunk = self._requests.readline(MAX_LINE_BYTES + 1)
        with self._count_lock:
            self._idle_count -= 1
            if line and not self._idle_count and self._thread_count < _MAX_THREADS:
                self._thread_count += 1
                self._idle_count += 1
                run_on_new_thread(self._run_worker)
        return line

    def _handle_line(self, line: bytes) -> bytes | None:
        if len(line) > MAX_LINE_BYTES:
            return _encode_reply(
                None, _make_error(_PARSE_ERROR, f"the line is over {MAX_LINE_BYTES // 2**20} MiB")
            )
        try:
            request = decode_line(line)
        except DecodeError as error:
            return _encode_reply(None, _make_error(_PARSE_ERROR, f"the line {error}"))
        match request:
            case {"id": None | str() | int() | float() as request_id, "method": str(method)}:
                return _encode_reply(request_id, self._dispatch_request(method, request.get("params", {})))
            case {"method": str(method)} if "id" not in request:
                self._dispatch_request(method, request.get("params", {}))
                return None  # a notification gets no reply
        return _encode_reply(
            None, _make_error(_INVALID_REQUEST, "a request is an object with id, method and params")
        )

    def _dispatch_request(self, method: str, params: Any) -> dict[str, Any]:
        if method not in OPERATIONS:
            return _make_error(_METHOD_NOT_FOUND, f"the methods are {', '.join(OPERATIONS)}")
        try:
            return {"result": _require_json(self._provider.call(method, params))}
        except ProviderRefusal as refusal:
            return _make_error(REFUSAL_CODE, self._redact(refusal.message), code=refusal.code)
        except ProviderFault as fault:
            return _make_error(
                _INTERNAL_ERROR, self._redact(fault.summary), traceback=self._redact(fault.detail)
            )
        except UnsupportedRuntimeError as error:
            return _make_error(REFUSAL_CODE, error.message, code="unavailable")


def _require_json(result: Any) -> Any:
    """Return a strict copy of `result`. An encoder would convert NaN or a tuple, and hide a bug."""
    copy, faults = make_strict_copy(result)
    for fault in faults:
        if fault.must_refuse or fault.reason == TUPLE_REASON:
            raise ProviderFault(f"returned a result that is not Json: {fault}")
    return copy


def _make_error(error_number: int, message: str, **data: str) -> dict[str, Any]:
    return {"error": {"code": error_number, "message": message, **({"data": data} if data else {})}}


def _encode_reply(request_id: object, outcome: dict[str, Any]) -> bytes:
    try:
        return encode_line({"jsonrpc": "2.0", "id": request_id, **outcome})
    except (TypeError, ValueError, RecursionError) as error:
        return _encode_reply(
            request_id, _make_error(_INTERNAL_ERROR, f"returned a result that cannot be encoded: {error}")
        )
