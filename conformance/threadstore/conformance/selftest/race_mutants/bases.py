"""Correct stores made of small methods, so that a race mutant overrides only a few lines."""

import asyncio
import hashlib
import pickle
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, FileLock

from threadstore.reference import model
from threadstore.reference.model import State
from threadstore.reference.model_store import ModelStore
from threadstore.schemas import StoreError, check_request
from threadstore.schemas.values import JsonObject

ROUND_TRIP_SECONDS = 0.0003
"""The width of a mutant's race window. A larger value makes races easier to detect, and runs slower."""


def simulate_round_trip() -> None:
    """Sleep for the duration of a round trip to a backend, so that other threads can run."""
    time.sleep(ROUND_TRIP_SECONDS)


def has_only_ops(request: JsonObject, *ops: str) -> bool:
    """Return whether every change in `request` has one of `ops`."""
    return all(change["op"] in ops for change in request["changes"])


class InMemoryStore(ModelStore):
    """The model store, with each write split into a planning step and a saving step."""

    capabilities: tuple[str, ...] = ("list", "clock")

    def __init__(self, directory: Path) -> None:
        super().__init__()
        self._directory = directory

    def describe(self, request: Any) -> Any:
        return {"name": type(self).__name__, "contract": 1, "capabilities": list(self.capabilities)}

    def _write(self, operation: str, request: JsonObject) -> Any:
        match operation:
            case "createThread":
                return self._execute_create(request)
            case "commit":
                return self._execute_commit(request)
            case "deleteThread":
                self._execute_delete(request)
                return {}
        return super()._write(operation, request)

    def _execute_create(self, request: JsonObject) -> Any:
        with self._lock:
            return self._save(self._plan_create(request))

    def _execute_commit(self, request: JsonObject) -> Any:
        with self._lock:
            return self._save(self._plan_commit(request))

    def _execute_delete(self, request: JsonObject) -> None:
        with self._lock:
            self._require_state_at_version(request)
            self._remove(request)

    def _plan_create(self, request: JsonObject) -> State:
        state = self._apply("createThread", request).state
        assert state
        return state

    def _plan_commit(self, request: JsonObject, now: str = "") -> State:
        state = self._apply("commit", request, now).state
        assert state
        return state

    def _require_state_at_version(self, request: JsonObject) -> State:
        state = self._find_state(request)
        for rejection in model.check_preconditions(state, "commit", request):
            raise StoreError(rejection.code, rejection.reason)
        assert state
        return state

    def _remove(self, key: JsonObject) -> None:
        self._scopes.get(key["scopeKey"], {}).pop(key["threadId"], None)


class SeparateWriterLockStore(InMemoryStore):
    """Serialises writers with a separate lock, so reads can interleave with a writer's steps."""

    def __init__(self, directory: Path) -> None:
        super().__init__(directory)
        self._writer_lock = threading.Lock()

    def _write(self, operation: str, request: JsonObject) -> Any:
        with self._writer_lock:
            return super()._write(operation, request)


class AsyncLockedStore:
    """An async store: one asyncio lock around an in-memory store."""

    def __init__(self, directory: Path) -> None:
        self._store = InMemoryStore(directory)
        self._lock = asyncio.Lock()
        for name in ("create_thread", "read_thread", "delete_thread", "list_threads"):
            setattr(self, name, partial(self._call_locked, getattr(self._store, name)))

    async def describe(self, request: Any) -> Any:
        """Return a description that claims only `list`."""
        return {"name": type(self).__name__, "contract": 1, "capabilities": ["list"]}

    async def commit(self, request: Any) -> Any:
        """Validate `request` and pass it to `_execute_commit`, which mutants override."""
        return await self._execute_commit(check_request("commit", request))

    async def _execute_commit(self, request: JsonObject) -> Any:
        return await self._call_locked(self._store.commit, request)

    async def _call_locked(self, method: Callable[[Any], Any], request: Any) -> Any:
        async with self._lock:
            await asyncio.sleep(0)
            return method(request)


def make_directory_lock(directory: Path) -> BaseFileLock:
    """Return a lock across threads and processes, which the OS releases when its process exits."""
    # The default interval, 50 ms, would keep a waiting call out of the race.
    return FileLock(directory / "lock", poll_interval=ROUND_TRIP_SECONDS)


class FilePerThreadStore(InMemoryStore):
    """A shared, durable store with one file per thread, replaced atomically."""

    capabilities: tuple[str, ...] = ("list", "shared", "durable")

    def __init__(self, directory: Path) -> None:
        super().__init__(directory)
        self._lock: Any = make_directory_lock(directory)

    def list_threads(self, request: Any) -> Any:
        scope = check_request("listThreads", request)["scopeKey"]
        with self._lock:
            states = filter(None, map(self._load_state, self._list_thread_paths(scope)))
            snapshot = ModelStore()
            snapshot._scopes[scope] = {state.root["threadId"]: state for state in states}
        return snapshot.list_threads(request)

    def _find_state(self, key: JsonObject) -> State | None:
        return self._load_state(self._get_thread_path(key))

    def _save(self, state: State) -> Any:
        self._store_state(self._get_thread_path(state.root), state)
        return pickle.loads(pickle.dumps({"thread": state.root}))

    def _remove(self, key: JsonObject) -> None:
        self._store_state(self._get_thread_path(key), None)

    def _get_thread_path(self, key: JsonObject) -> Path:
        return self._directory / f"{_hash_name(key['scopeKey'])}-{_hash_name(key['threadId'])}.thread"

    def _list_thread_paths(self, scope: str) -> set[Path]:
        return set(self._directory.glob(f"{_hash_name(scope)}-*.thread"))

    def _load_state(self, path: Path) -> State | None:
        try:
            state: State = pickle.loads(path.read_bytes())
        except FileNotFoundError:
            return None
        return state

    def _store_state(self, path: Path, state: State | None) -> None:
        if state is None:
            path.unlink(missing_ok=True)
        else:
            with replace_atomically(path) as temporary_path:
                temporary_path.write_bytes(pickle.dumps(state))


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write to, then rename it to `path`."""
    temporary_path = path.with_suffix(f".{uuid.uuid4().hex}")
    yield temporary_path
    temporary_path.replace(path)


def _hash_name(name: str) -> str:
    return hashlib.sha256(name.encode()).hexdigest()[:24]
