"""The model as a provider: one lock and a dict around `model.apply_operation`."""

import threading
import uuid
from collections.abc import Mapping
from typing import Any

import orjson

from threadstore.reference.model import State, Transition, apply_operation
from threadstore.schemas import StoreError, check_request, format_time, now_ms
from threadstore.schemas.values import JsonObject


class ModelStore:
    """The simplest correct store. The cost of a commit is proportional to the thread's length."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._scopes: dict[str, dict[str, State]] = {}
        self._stopped_clocks: dict[str, str] = {}

    def describe(self, request: Any) -> Any:
        """Return the provider's name, contract version and capabilities."""
        return apply_operation({}, "describe", {}, "").result

    def create_thread(self, request: Any) -> Any:
        """Create a thread and return its root, or raise `already_exists`."""
        return self._write("createThread", check_request("createThread", request))

    def read_thread(self, request: Any) -> Any:
        """Return the root and the requested pages, all of one version."""
        return self._read("readThread", check_request("readThread", request))

    def commit(self, request: Any) -> Any:
        """Apply all changes atomically if the version is `expectedVersion`, and return the new root."""
        return self._write("commit", check_request("commit", request))

    def delete_thread(self, request: Any) -> Any:
        """Delete the thread and its records if its version is `expectedVersion`."""
        return self._write("deleteThread", check_request("deleteThread", request))

    def list_threads(self, request: Any) -> Any:
        """Return a page of the scope's roots, most recently updated first."""
        return self._read("listThreads", check_request("listThreads", request))

    def advance_clock(self, request: Any) -> Any:
        """Stop the scope's clock and advance it by `ms`, so that a test can expire a lease."""
        request = check_request("advanceClock", request)
        with self._lock:
            advanced_time = self._apply("advanceClock", request).advanced_time
            assert advanced_time
            self._stopped_clocks[request["scopeKey"]] = advanced_time
        return {}

    def plant(self, request: Any) -> Any:
        """Overwrite a message without validation, so that a test can read corrupt data."""
        self._write("plant", check_request("plant", request))
        return {}

    def _read(self, operation: str, request: JsonObject) -> Any:
        with self._lock:
            return _copy_json(self._apply(operation, request).result)

    def _write(self, operation: str, request: JsonObject) -> Any:
        with self._lock:
            if state := self._apply(operation, request).state:
                return self._save(state)
            self._remove(request)
            return {}

    def _apply(self, operation: str, request: JsonObject, now: str = "") -> Transition:
        """Return the effect of an operation without storing it, or raise its first rejection."""
        threads = self._get_threads(request)
        new_version = {"threadInstanceId": uuid.uuid4().hex, "revision": 0}
        transition = apply_operation(threads, operation, request, now or self._get_time(request), new_version)
        for rejection in transition.rejections:
            raise StoreError(rejection.code, rejection.reason)
        return transition

    def _get_time(self, request: JsonObject) -> str:
        return self._stopped_clocks.get(request["scopeKey"]) or format_time(now_ms())

    def _get_threads(self, request: JsonObject) -> Mapping[str, State]:
        """Return the thread that `request` names, or all threads of its scope if it names none."""
        if "threadId" not in request:
            return self._scopes.get(request["scopeKey"], {})
        state = self._find_state(request)
        return {request["threadId"]: state} if state else {}

    def _find_state(self, key: JsonObject) -> State | None:
        return self._scopes.get(key["scopeKey"], {}).get(key["threadId"])

    def _save(self, state: State) -> Any:
        self._scopes.setdefault(state.root["scopeKey"], {})[state.root["threadId"]] = state
        return _copy_json({"thread": state.root})

    def _remove(self, key: JsonObject) -> None:
        threads = self._scopes.get(key["scopeKey"], {})
        threads.pop(key["threadId"], None)
        if not threads:
            self._scopes.pop(key["scopeKey"], None)


def _copy_json(value: JsonObject) -> Any:
    return orjson.loads(orjson.dumps(value))
