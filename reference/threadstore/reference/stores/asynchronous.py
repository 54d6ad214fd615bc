"""An async adapter for any synchronous store."""

import asyncio
import threading
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from typing import Any, cast

from threadstore.reference.stores.memory import MemoryStore
from threadstore.reference.stores.planning.base import PlannedStore
from threadstore.reference.stores.support.process_local import ProcessLocal
from threadstore.reference.stores.urls import open_store
from threadstore.schemas import (
    AdvanceClockRequest,
    CommitRequest,
    CreateRequest,
    DeleteRequest,
    Description,
    Empty,
    ListRequest,
    PlantRequest,
    ReadRequest,
    ReadResult,
    ThreadPage,
    ThreadResult,
    ThreadStore,
)
from threadstore.schemas.strict_json import make_strict_copy

_MAX_THREADS = 32
"""Twice the PostgreSQL pool, so that calls blocked on a backend do not exhaust the threads first."""

type _Reply = asyncio.Future[Any]


class AsyncStore:
    """Runs a sync store's calls in worker threads. A cancelled call that has started runs to completion."""

    def __init__(self, store: ThreadStore) -> None:
        self.store = store
        self._workers = ProcessLocal(_Workers)
        self._is_drained = False

    async def describe(self, request: Empty, /) -> Description:
        """Return the result of the store's `describe`."""
        return cast(Description, await self._call_method("describe", request))

    async def create_thread(self, request: CreateRequest, /) -> ThreadResult:
        """Return the result of the store's `create_thread`."""
        return cast(ThreadResult, await self._call_method("create_thread", request))

    async def read_thread(self, request: ReadRequest, /) -> ReadResult:
        """Return the result of the store's `read_thread`."""
        return cast(ReadResult, await self._call_method("read_thread", request))

    async def commit(self, request: CommitRequest, /) -> ThreadResult:
        """Return the result of the store's `commit`, batched with concurrent ones if the store allows.

        On SQLite, appends from 8 tasks take about 1.6 times as long without the batches.
        """
        if _can_batch_commits(self.store):
            self._require_running()
            reply = self._workers.get_value().enqueue_commit(self.store, _copy_request(request))
            return cast(ThreadResult, await reply)
        return cast(ThreadResult, await self._call_method("commit", request))

    async def delete_thread(self, request: DeleteRequest, /) -> Empty:
        """Return the result of the store's `delete_thread`."""
        return cast(Empty, await self._call_method("delete_thread", request))

    async def list_threads(self, request: ListRequest, /) -> ThreadPage:
        """Return the result of the store's `list_threads`."""
        return cast(ThreadPage, await self._call_method("list_threads", request))

    async def advance_clock(self, request: AdvanceClockRequest, /) -> Empty:
        """Return the result of the store's `advance_clock`."""
        return cast(Empty, await self._call_method("advance_clock", request))

    async def plant(self, request: PlantRequest, /) -> Empty:
        """Return the result of the store's `plant`."""
        return cast(Empty, await self._call_method("plant", request))

    async def drain(self) -> None:
        """Reject new calls and wait for running ones, even if cancelled. The store stays open."""
        self._is_drained = True
        await asyncio.to_thread(self._workers.get_value().executor.shutdown)

    async def _call_method(self, method_name: str, request: object) -> object:
        call = getattr(self.store, method_name)
        self._require_running()
        if type(self.store) is MemoryStore:  # it does no I/O, and a thread would cost more than the call
            try:
                return call(request)
            finally:
                await asyncio.sleep(0)  # a caller that polls must not starve the other tasks
        reply = asyncio.get_running_loop().create_future()
        self._workers.get_value().executor.submit(_run_call, call, _copy_request(request), reply)
        return await reply

    def _require_running(self) -> None:
        if self._is_drained:
            raise RuntimeError("the store has been drained")


def _can_batch_commits(store: ThreadStore) -> bool:
    """Return whether `store.commit_batch` does what `store.commit` does.

    That is unknown for a subclass or proxy, which only inherits `commit_batch`, and for a patched `commit`.
    """
    return (
        "commit_batch" in vars(type(store)) and getattr(store.commit, "__func__", None) is PlannedStore.commit
    )


class _Workers:
    """One process's threads for one store, and its queue of commits to batch."""

    def __init__(self) -> None:
        # Not the loop's default executor, where calls that wait for a database would delay DNS look-ups.
        self.executor = ThreadPoolExecutor(_MAX_THREADS, "threadstore")
        self._lock = threading.Lock()
        self._queued_commits: list[tuple[_Reply, object]] = []
        self._is_committing = False

    def enqueue_commit(self, store: Any, request: object) -> _Reply:
        """Queue `request` for one thread, as a thread per commit would only contend for the GIL."""
        reply = asyncio.get_running_loop().create_future()
        with self._lock:
            if not self._is_committing:
                self.executor.submit(self._commit_batches, store)
                self._is_committing = True
            self._queued_commits.append((reply, request))
        return reply

    def _commit_batches(self, store: Any) -> None:
        while batch := self._take_batch():
            replies, requests = zip(*batch, strict=True)
            try:
                outcomes = store.commit_batch(requests)
            except BaseException as error:
                outcomes = [error] * len(replies)
            _deliver_outcomes(list(zip(replies, outcomes, strict=True)))

    def _take_batch(self) -> list[tuple[_Reply, object]]:
        with self._lock:
            batch = [(reply, request) for reply, request in self._queued_commits if not reply.cancelled()]
            self._queued_commits = []
            self._is_committing = bool(batch)
            return batch


def _run_call(call: Callable[[object], object], request: object, reply: _Reply) -> None:
    """Run `call` unless `reply` is cancelled, which `run_in_executor` would notice a loop iteration late."""
    try:
        outcome = None if reply.cancelled() else call(request)
    except BaseException as error:
        outcome = error
    _deliver_outcomes([(reply, outcome)])


def _deliver_outcomes(outcomes: Sequence[tuple[_Reply, object]]) -> None:
    """Complete each reply with its result or exception, from any thread, with one wake-up per loop."""
    for loop in {reply.get_loop() for reply, _ in outcomes}:
        with suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(
                _set_outcomes, [pair for pair in outcomes if pair[0].get_loop() is loop]
            )


def _set_outcomes(outcomes: Sequence[tuple[_Reply, object]]) -> None:
    for reply, outcome in outcomes:
        if reply.cancelled():
            continue
        if isinstance(outcome, BaseException):
            reply.set_exception(outcome)
        else:
            reply.set_result(outcome)


def _copy_request(request: object) -> object:
    """Copy `request`, because a cancelled caller may mutate it while the worker still reads it."""
    copy, faults = make_strict_copy(request)
    return request if faults else copy


@asynccontextmanager
async def open_async_store(url: str) -> AsyncIterator[AsyncStore]:
    """Open the store at `url` as an `AsyncStore`. On exit, drain and close it."""
    store = await asyncio.to_thread(open_store, url)
    adapter = AsyncStore(store)
    try:
        yield adapter
    finally:
        await adapter.drain()
        await asyncio.to_thread(store.close)
