"""Bugs that need two instances."""

import os
import threading
from pathlib import Path
from typing import Any

from threadstore.conformance.rules import Rule
from threadstore.conformance.selftest.race_mutants.bases import (
    FilePerThreadStore,
    replace_atomically,
    simulate_round_trip,
)
from threadstore.conformance.selftest.registry import race_mutant
from threadstore.reference.model import State
from threadstore.schemas.values import JsonObject

_PROCESS_LOCK = threading.Lock()


@race_mutant(Rule.SHARED_INSTANCES)
class LockPerInstance(FilePerThreadStore):
    """Writes are serialised only by a lock inside each instance."""

    def __init__(self, directory: Path) -> None:
        super().__init__(directory)
        self._lock = threading.Lock()

    def _save(self, state: State) -> Any:
        simulate_round_trip()
        return super()._save(state)


@race_mutant(Rule.SHARED_INSTANCES)
class LockPerProcess(LockPerInstance):
    """Writes are serialised only by a lock inside each process."""

    def __init__(self, directory: Path) -> None:
        super().__init__(directory)
        self._lock = _PROCESS_LOCK


@race_mutant(Rule.SHARED_INSTANCES)
class CachePerInstance(FilePerThreadStore):
    """Each instance caches threads, and only its own writes update the cache."""

    def __init__(self, directory: Path) -> None:
        super().__init__(directory)
        self._cache: dict[Path, State | None] = {}

    def _load_state(self, path: Path) -> State | None:
        self._cache[path] = self._cache.get(path) or super()._load_state(path)
        return self._cache[path]

    def _store_state(self, path: Path, state: State | None) -> None:
        self._cache[path] = state
        super()._store_state(path, state)


@race_mutant(Rule.SHARED_INSTANCES)
class VersionCheckedInCache(CachePerInstance):
    """Reads go to the files, but a commit checks the version that its instance last saw."""

    def _find_state(self, key: JsonObject) -> State | None:
        if "changes" not in key:
            self._cache.pop(self._get_thread_path(key), None)
        return super()._find_state(key)

    def list_threads(self, request: Any) -> Any:
        return FilePerThreadStore(self._directory).list_threads(request)


@race_mutant(Rule.SHARED_INSTANCES)
class SetUpRace(FilePerThreadStore):
    """Each instance checks for the schema and then creates it, with no lock."""

    def __init__(self, directory: Path) -> None:
        super().__init__(directory)
        if not (directory / "schema").exists():
            simulate_round_trip()
            (directory / "schema").mkdir()


@race_mutant(Rule.SHARED_INSTANCES)
class SplitBrain(FilePerThreadStore):
    """Instances that open an empty backend concurrently each create their own data directory."""

    def __init__(self, directory: Path) -> None:
        pointer_path = directory / "home"
        if pointer_path.exists():
            name = pointer_path.read_text()
        else:
            (directory / (name := os.urandom(8).hex())).mkdir()
            simulate_round_trip()
            with replace_atomically(pointer_path) as temporary_path:
                temporary_path.write_text(name)
        super().__init__(directory / name)
