"""Stores with unusual behaviour, for testing how the races attribute failures."""

import asyncio
import contextvars
import itertools
import os
import threading
import time
from contextlib import contextmanager, suppress

from threadstore.conformance.selftest.race_mutants.bases import (
    AsyncLockedStore,
    FilePerThreadStore,
    InMemoryStore,
)
from threadstore.schemas import StoreError


class AppliesWritesLate(InMemoryStore):
    """Every 13th write returns unavailable, and takes effect 2 ms later."""

    call_counter = itertools.count()

    def _write_unreliably(self, write, request):
        if next(self.call_counter) % 13:
            return write(request)

        def apply_write():
            with suppress(StoreError):
                write(request)

        threading.Timer(0.002, apply_write).start()
        raise StoreError("unavailable", "the reply was lost")

    def _execute_commit(self, request):
        return self._write_unreliably(super()._execute_commit, request)

    def _execute_create(self, request):
        return self._write_unreliably(super()._execute_create, request)

    def _execute_delete(self, request):
        return self._write_unreliably(super()._execute_delete, request)


class HangsOnce(InMemoryStore):
    def _execute_commit(self, request):
        with self._lock:
            is_first_commit = not (self._directory / "hung").exists()
            (self._directory / "hung").touch()
        if is_first_commit:
            time.sleep(5)
        return super()._execute_commit(request)


class HangsOnTruncate(InMemoryStore):
    def _execute_commit(self, request):
        if request["changes"][0]["op"] == "truncate":
            with self._lock:
                time.sleep(5)
        return super()._execute_commit(request)


class DropsRuns(InMemoryStore):
    """Has a sequential bug: it never saves runs."""

    def _save(self, state):
        state.families["runs"].clear()
        return super()._save(state)


class ConnectionPerThread(InMemoryStore):
    def __init__(self, directory):
        super().__init__(directory)
        self.calling_threads = set()

    def _execute_commit(self, request):
        self.calling_threads.add(threading.current_thread())
        return super()._execute_commit(request)


_TENANT = contextvars.ContextVar("tenant")


class RequiresContextVariable(AsyncLockedStore):
    def __init__(self, directory):
        super().__init__(directory)
        _TENANT.set("tenant")

    async def _execute_commit(self, request):
        _TENANT.get()
        return await super()._execute_commit(request)


class FinishesWhenCancelled(AsyncLockedStore):
    async def _execute_commit(self, request):
        commit_task = asyncio.ensure_future(super()._execute_commit(request))
        commit_task.add_done_callback(asyncio.Task.exception)
        return await asyncio.shield(commit_task)


class ExclusiveLockStore(FilePerThreadStore):
    """Durable but not shared: holds a file lock until garbage collected. A second open fails or blocks."""

    capabilities = ("list", "durable")

    def __init__(self, directory, is_blocking=False):
        import fcntl

        self._lock_file = (directory / "owner").open("a")
        fcntl.flock(self._lock_file, fcntl.LOCK_EX | (0 if is_blocking else fcntl.LOCK_NB))
        super().__init__(directory)


@contextmanager
def open_exclusive_store(directory, is_blocking):
    store = ExclusiveLockStore(directory, is_blocking)
    with store._lock_file:
        yield store


@contextmanager
def open_with_marker_file(directory):
    """Yield a store that cannot be reopened after a kill, which leaves its marker file behind."""
    (directory / "open").touch(exist_ok=False)
    store = FilePerThreadStore(directory)
    store.capabilities = ("list", "durable")
    yield store
    (directory / "open").unlink()


class BlocksOnStaleLock(FilePerThreadStore):
    """A commit creates a lock file for its thread, and waits while another process owns that file."""

    def _execute_commit(self, request):
        marker = self._get_thread_path(request).with_suffix(".busy")
        while marker.exists() and marker.read_text() not in ("", str(os.getpid())):
            time.sleep(0.01)
        marker.write_text(str(os.getpid()))
        try:
            time.sleep(0.001)
            return super()._execute_commit(request)
        finally:
            marker.unlink(missing_ok=True)
