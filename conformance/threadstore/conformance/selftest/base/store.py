"""The provider interface: validation, locking, and the operations that have no layer of their own."""

import threading
import uuid
from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import Any

from threadstore.conformance.selftest.base.listing import ListingLayer
from threadstore.conformance.selftest.base.tables import Row, Thread, Write
from threadstore.schemas import OPERATIONS, Envelope, Fault, StoreError, find_faults, format_time
from threadstore.schemas.strict_json import make_strict_copy
from threadstore.schemas.validation import find_shape_faults
from threadstore.schemas.values import JsonObject


class Store(ListingLayer):
    """A correct store in memory."""

    def __init__(self, *, clock: bool) -> None:
        super().__init__()
        self.claims_clock = clock
        self.lock = threading.RLock()

    def get_capabilities(self) -> list[str]:
        """Return the capabilities that `describe` claims."""
        return ["list", "plant", "clock"] if self.claims_clock else ["list", "plant"]

    def describe(self, request: Any) -> Any:
        """Return the store's name, contract version and capabilities."""
        self.validate_request("describe", request)
        description = {"name": type(self).__name__, "contract": 1, "capabilities": self.get_capabilities()}
        return self.make_response(description)

    def create_thread(self, request: Any) -> Any:
        """Create a thread and return its root."""
        return self.handle_request("createThread", request)

    def read_thread(self, request: Any) -> Any:
        """Return a thread's root and the requested pages."""
        return self.handle_request("readThread", request)

    def commit(self, request: Any) -> Any:
        """Apply a commit and return the new root."""
        return self.handle_request("commit", request)

    def delete_thread(self, request: Any) -> Any:
        """Delete a thread."""
        return self.handle_request("deleteThread", request)

    def list_threads(self, request: Any) -> Any:
        """Return one page of a listing."""
        return self.handle_request("listThreads", request)

    def advance_clock(self, request: Any) -> Any:
        """Advance a scope's clock."""
        return self.handle_request("advanceClock", request)

    def plant(self, request: Any) -> Any:
        """Overwrite a stored message."""
        return self.handle_request("plant", request)

    def handle_request(self, operation: str, request: Any) -> Any:
        """Validate `request`, and run the operation's handler under the lock."""
        required_capability = OPERATIONS[operation].capability
        if required_capability and required_capability not in self.get_capabilities():
            raise NotImplementedError(f"{operation} requires the unclaimed capability {required_capability}")
        handlers = {
            "createThread": self.handle_create,
            "readThread": self.handle_read,
            "commit": self.handle_commit,
            "deleteThread": self.handle_delete,
            "listThreads": self.handle_list,
            "advanceClock": self.handle_advance_clock,
            "plant": self.handle_plant,
        }
        request = self.validate_request(operation, request)
        with self.lock_scope(operation, request["scopeKey"]):
            return self.make_response(handlers[operation](request))

    def lock_scope(self, operation: str, scope: str) -> AbstractContextManager[object]:
        """Return a context manager that gives exclusive access to `scope`."""
        return self.lock

    def make_response(self, result: JsonObject) -> Any:
        """Return the value that the caller receives for `result`."""
        return result

    def validate_request(self, operation: str, request: Any) -> Any:
        """Return a validated copy of `request`. A non-Json value whose fault is ignored becomes null."""
        request_copy, faults = make_strict_copy(request)
        self.reject_faults(operation, faults)
        self.reject_faults(operation, find_shape_faults(OPERATIONS[operation].request, request_copy))
        return request_copy

    def reject_faults(self, operation: str, faults: Iterable[Fault]) -> None:
        """Raise `invalid` for the first fault that is not ignored."""
        for fault in faults:
            if not self.is_fault_ignored(operation, fault):
                raise StoreError("invalid", str(fault))

    def is_fault_ignored(self, operation: str, fault: Fault) -> bool:
        """Return whether a request is accepted despite `fault`."""
        return False

    def handle_create(self, request: JsonObject) -> JsonObject:
        """Create a thread and return its root."""
        if existing_thread := self.find_thread("createThread", request):
            return self.handle_duplicate_create(existing_thread, request)
        thread = self.make_thread(request["scopeKey"], request["threadId"])
        self.save_thread(thread, self.make_root(request), ())
        return {"thread": self.load_root(thread)}

    def handle_duplicate_create(self, thread: Thread, request: JsonObject) -> JsonObject:
        """Respond to a `createThread` whose key is in use."""
        raise StoreError("already_exists")

    def make_root(self, request: JsonObject) -> JsonObject:
        """Return the root of a new thread."""
        now = format_time(self.get_scope_time_ms(request["scopeKey"]))
        return {
            **request,
            "version": {
                "threadInstanceId": self.make_instance_id(request),
                "revision": self.get_initial_revision(),
            },
            "status": "idle",
            "usage": {"inputTokens": 0, "outputTokens": 0, "totalTokens": 0},
            "createdAt": now,
            "updatedAt": now,
        }

    def make_instance_id(self, request: JsonObject) -> str:
        """Return the `threadInstanceId` of a new thread."""
        return uuid.uuid4().hex

    def get_initial_revision(self) -> int:
        """Return the revision of a new thread."""
        return 1

    def handle_delete(self, request: JsonObject) -> JsonObject:
        """Delete a thread at its expected version."""
        self.drop_thread(self.require_thread_at_version("deleteThread", request))
        return {}

    def handle_advance_clock(self, request: JsonObject) -> JsonObject:
        """Advance the scope's clock by `ms` and stop it there."""
        self.stop_clock(request["scopeKey"], self.get_scope_time_ms(request["scopeKey"]) + int(request["ms"]))
        return {}

    def handle_plant(self, request: JsonObject) -> JsonObject:
        """Overwrite a stored message with no validation and no new version."""
        thread = self.find_thread("plant", request)
        old = self.find_row(thread, "messages", request["messageId"]) if thread else None
        if thread is None or old is None:
            raise StoreError("not_found")
        planted_row = old._replace(data=self.encode_json(request["envelope"]), is_planted=True)
        write = Write("plant", "messages", old, planted_row)
        self.apply_write(thread, write)
        self.save_thread(thread, self.load_root(thread), [write])
        return {}

    def is_corrupt(self, row: Row) -> bool:
        """Return whether `row` holds a planted value that is not a valid envelope."""
        return row.is_planted and bool(find_faults(Envelope, self.decode_json(row.data)))

    def list_corrupt_rows(self, thread: Thread) -> list[Row]:
        """Return the thread's corrupt message rows."""
        return [row for row in thread.tables["messages"].rows.values() if self.is_corrupt(row)]
