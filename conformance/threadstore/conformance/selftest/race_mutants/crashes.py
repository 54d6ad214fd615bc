"""Bugs that appear only after the process is killed."""

import json
import os
import pickle
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from threadstore.conformance.rules import Rule
from threadstore.conformance.selftest.race_mutants.bases import (
    ROUND_TRIP_SECONDS,
    FilePerThreadStore,
    make_directory_lock,
    simulate_round_trip,
)
from threadstore.conformance.selftest.registry import race_mutant
from threadstore.reference import model
from threadstore.reference.model import State
from threadstore.schemas import FAMILIES, StoreError
from threadstore.schemas.values import JsonObject

_LOCK_TIMEOUT_SECONDS = 0.25
"""Trades tolerance of a slow lock holder against the delay of each call after a kill."""
_BLOCK_BYTES = 8192
"""A longer log entry takes several writes, so a kill can interrupt it."""


class _DurableOnlyStore(FilePerThreadStore):
    """Claims `durable` but not `shared`."""

    capabilities: tuple[str, ...] = ("list", "durable")


@race_mutant(Rule.DURABLE_CRASH)
class AcknowledgeBeforeWrite(_DurableOnlyStore):
    """A write is acknowledged from memory, and flushed to its file asynchronously."""

    def __init__(self, directory: Path) -> None:
        super().__init__(directory)
        self._latest_states: dict[Path, State | None] = {}
        self._flush_executor = ThreadPoolExecutor(1)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._flush_executor.shutdown()

    def _list_thread_paths(self, scope: str) -> set[Path]:
        prefix = self._get_thread_path({"scopeKey": scope, "threadId": ""}).name.partition("-")[0]
        return super()._list_thread_paths(scope) | {
            path for path in self._latest_states if path.name.startswith(prefix)
        }

    def _load_state(self, path: Path) -> State | None:
        return self._latest_states[path] if path in self._latest_states else super()._load_state(path)

    def _store_state(self, path: Path, state: State | None) -> None:
        self._latest_states[path] = state
        self._flush_executor.submit(self._flush_state, path, state, time.monotonic() + ROUND_TRIP_SECONDS)

    def _flush_state(self, path: Path, state: State | None, flush_time: float) -> None:
        time.sleep(max(0, flush_time - time.monotonic()))
        if self._latest_states[path] is state:  # writing superseded states too would build up a long backlog
            super()._store_state(path, state)


@race_mutant(Rule.DURABLE_CRASH)
class WriteInPlace(FilePerThreadStore):
    """A thread's file is truncated and then written."""

    def _store_state(self, path: Path, state: State | None) -> None:
        if state is None:
            return super()._store_state(path, state)
        with path.open("wb") as file:
            simulate_round_trip()
            file.write(pickle.dumps(state))
        return None


@race_mutant(Rule.DURABLE_CRASH)
class TornFileIsNoThread(WriteInPlace):
    """Files are written in place, and one that does not parse counts as missing."""

    def _load_state(self, path: Path) -> State | None:
        with suppress(EOFError, pickle.UnpicklingError):
            return super()._load_state(path)
        return None


class _MarkerFileLock:
    """A lock that also creates a marker file, which a killed process leaves behind."""

    def __init__(self, directory: Path) -> None:
        self._lock = make_directory_lock(directory)
        self._marker_path = directory / "busy"

    def __enter__(self) -> None:
        self._lock.acquire()
        deadline = time.monotonic() + _LOCK_TIMEOUT_SECONDS
        while self._marker_path.exists():
            if time.monotonic() > deadline:
                self._lock.release()
                raise StoreError("unavailable", "the store is locked")
            simulate_round_trip()
        self._marker_path.touch()

    def __exit__(self, *error: object) -> None:
        self._marker_path.unlink()
        self._lock.release()


@race_mutant(Rule.DURABLE_CRASH)
class LockOutlivesProcess(FilePerThreadStore):
    """The lock is a file that its holder must remove."""

    def __init__(self, directory: Path) -> None:
        super().__init__(directory)
        self._lock = _MarkerFileLock(directory)

    def _save(self, state: State) -> Any:
        simulate_round_trip()
        return super()._save(state)


@race_mutant(Rule.DURABLE_CRASH)
class RecordsThenRoot(FilePerThreadStore):
    """A commit writes its records, and then the root, with no journal."""

    def _execute_commit(self, request: JsonObject) -> Any:
        with self._lock:
            old_state, new_state = self._require_state_at_version(request), self._plan_commit(request)
            self._save(replace(new_state, root=old_state.root))
            simulate_round_trip()
            return self._save(new_state)


@race_mutant(Rule.DURABLE_CRASH)
class HalfDeleted(FilePerThreadStore):
    """A delete removes the records, and then the root, with no journal."""

    def _remove(self, key: JsonObject) -> None:
        self._save(replace(self._require_state_at_version(key), families={family: {} for family in FAMILIES}))
        simulate_round_trip()
        super()._remove(key)


@race_mutant(Rule.DURABLE_CRASH)
class HalfCreated(FilePerThreadStore):
    """A create claims its key and then writes the thread; a claim alone blocks the key permanently."""

    def _plan_create(self, request: JsonObject) -> State:
        state = super()._plan_create(request)
        try:
            self._get_thread_path(request).with_suffix(".claim").touch(exist_ok=False)
        except FileExistsError:
            raise StoreError("already_exists", "that key is claimed") from None
        simulate_round_trip()
        return state

    def _remove(self, key: JsonObject) -> None:
        self._get_thread_path(key).with_suffix(".claim").unlink(missing_ok=True)
        super()._remove(key)


class _CommitLogStore(_DurableOnlyStore):
    """A log of commits for each thread, written a block at a time and replayed on first use."""

    def __init__(self, directory: Path) -> None:
        super().__init__(directory)
        self._states: dict[Path, State | None] = {}

    def _execute_commit(self, request: JsonObject) -> Any:
        with self._lock:
            state = self._plan_commit(request)
            entry = json.dumps({**request, "now": state.root["updatedAt"]}, ensure_ascii=False)
            self._append_line(self._get_thread_path(request).with_suffix(".log"), f"{entry}\n".encode())
            self._states[self._get_thread_path(request)] = state
            return json.loads(json.dumps({"thread": state.root}))

    def _append_line(self, log_path: Path, line: bytes) -> None:
        with log_path.open("ab", buffering=0) as file:
            for start in range(0, len(line) - 1, _BLOCK_BYTES):
                file.write(line[start : min(start + _BLOCK_BYTES, len(line) - 1)])
                if start < 8 * _BLOCK_BYTES:  # bounds the delay of a large commit
                    simulate_round_trip()
            file.write(b"\n")

    def _store_state(self, path: Path, state: State | None) -> None:
        super()._store_state(path, state)
        path.with_suffix(".log").unlink(missing_ok=True)
        self._states[path] = state

    def _load_state(self, path: Path) -> State | None:
        if path not in self._states:
            state, log_path = super()._load_state(path), path.with_suffix(".log")
            for entry in self._read_log_entries(log_path) if state and log_path.exists() else []:
                if state and entry["expectedVersion"] == state.root["version"]:
                    state = model.apply_commit(state, entry["changes"], entry["now"])[0]
            self._states[path] = state
        return self._states[path]

    def _read_log_entries(self, log_path: Path) -> list[JsonObject]:
        log_parts = log_path.read_bytes().rpartition(b"\n")
        os.truncate(log_path, len(log_parts[0] + log_parts[1]))
        return [json.loads(line) for line in log_parts[0].splitlines()]


@race_mutant(Rule.DURABLE_CRASH)
class TornTailKept(_CommitLogStore):
    """A partial last line is skipped but not removed, so the next commit is appended to it."""

    def _read_log_entries(self, log_path: Path) -> list[JsonObject]:
        entries = []
        for line in log_path.read_bytes().split(b"\n")[:-1]:
            with suppress(ValueError):
                entries.append(json.loads(line))
        return entries


@race_mutant(Rule.DURABLE_CRASH)
class SplitCharacter(_CommitLogStore):
    """The log is decoded as a whole, so a character that a kill split fails the read."""

    def _read_log_entries(self, log_path: Path) -> list[JsonObject]:
        log_path.read_bytes().decode()
        return super()._read_log_entries(log_path)
