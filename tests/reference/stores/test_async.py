import asyncio
import gc
import queue
import subprocess
import sys
import threading
from types import SimpleNamespace

import pytest

from tests.polling import wait_until
from tests.reference.stores.conftest import hold_write_lock, parametrize_backends
from tests.reference.stores.records import KEY, make_commit_request, make_message, read_message_ids
from threadstore.conformance.records import insert, new_thread
from threadstore.reference import AsyncStore, open_async_store, open_store
from threadstore.reference.stores.sqlite.store import SQLiteStore
from threadstore.schemas import StoreError


async def prepare_append(store, key, message_id="m"):
    root = (await store.create_thread(new_thread(key)))["thread"]
    return make_commit_request(root, insert(make_message(message_id, key=key)))


@parametrize_backends("memory", "sqlite")
@pytest.mark.asyncio
async def test_concurrent_commits_get_separate_outcomes(url):
    async with open_async_store(url) as store:
        requests = [await prepare_append(store, {**KEY, "threadId": str(number)}) for number in range(5)]
        malformed = {**requests[0], "changes": [float("nan")]}
        commits = map(store.commit, [malformed, *requests, *requests])
        refusal, *outcomes = await asyncio.gather(*commits, return_exceptions=True)
    assert refusal.code == "invalid"
    for number, competing_outcomes in enumerate(zip(outcomes[:5], outcomes[5:], strict=True)):
        result, error = sorted(competing_outcomes, key=lambda outcome: isinstance(outcome, StoreError))
        assert (result["thread"]["threadId"], error.code) == (str(number), "version_conflict")


@parametrize_backends("sqlite", "file")
@pytest.mark.asyncio
async def test_cancelled_commit_is_atomic_and_ignores_later_request_mutation(url):
    async with open_async_store(url) as store:
        request = await prepare_append(store, KEY)
        commit = asyncio.create_task(store.commit(request))
        await asyncio.sleep(0)
        commit.cancel()
        request["changes"][0]["record"]["message"]["id"] = "changed"
        with pytest.raises(asyncio.CancelledError):
            await commit
    with open_store(url) as store:
        assert read_message_ids(store) == ["m"] * store.read_thread(KEY)["thread"]["version"]["revision"]


@parametrize_backends("sqlite")
@pytest.mark.asyncio
async def test_failed_flush_fails_every_commit_that_shared_it(url):
    async with open_async_store(url) as store:
        requests = [await prepare_append(store, {**KEY, "threadId": name}, name) for name in ("good", "bad")]
        store.store._state.get_value().pool._idle[-1].execute(
            "CREATE TRIGGER fault BEFORE INSERT ON threadstore_records WHEN new.id = 'bad' "
            "BEGIN SELECT raise(ABORT, 'disk fault'); END"
        )
        with pytest.raises(StoreError, match="disk fault"):
            store.store.commit_batch(requests)
        with pytest.raises(StoreError, match="unavailable"):
            await store.commit(requests[1])
        assert (await store.commit(requests[0]))["thread"]["version"]["revision"] == 1


class BlockingStore:
    """A store whose calls block until `unblocked` is set."""

    def __init__(self):
        self.unblocked, self.started = threading.Event(), queue.SimpleQueue()

    def read_thread(self, request):
        self.started.put(request)
        self.unblocked.wait()
        return request


@pytest.mark.asyncio
async def test_excess_calls_are_queued_and_cancelled_call_never_starts():
    store = BlockingStore()
    adapter = AsyncStore(store)
    calls = [asyncio.create_task(adapter.read_thread({"n": index})) for index in range(100)]
    await asyncio.sleep(0)
    calls.pop().cancel()
    store.unblocked.set()
    assert await asyncio.gather(*calls) == [{"n": index} for index in range(99)]
    await adapter.drain()
    assert store.started.qsize() == 99


@parametrize_backends("memory", "sqlite")
@pytest.mark.asyncio
async def test_drained_store_rejects_calls(url):
    async with open_async_store(url) as store:
        request = await prepare_append(store, KEY)
    for call in (store.commit(request), store.read_thread(KEY)):
        with pytest.raises(RuntimeError, match="drained"):
            await call


@pytest.mark.asyncio
async def test_polling_memory_store_yields_to_other_tasks():
    async with open_async_store("memory://") as store:
        create_task = asyncio.create_task(store.create_thread(new_thread(KEY)))
        thread_exists = [(await store.read_thread(KEY))["thread"] is not None for _ in range(3)]
        await create_task
    assert thread_exists == [False, True, True]


def test_garbage_collected_adapter_stops_its_threads():
    store = SimpleNamespace(describe=lambda _: threading.current_thread())
    thread = asyncio.run(AsyncStore(store).describe({}))
    gc.collect()
    thread.join(60)
    assert not thread.is_alive()


def test_cancelled_call_completes_before_interpreter_exit():
    program = """
import asyncio, threading, time, types
from threadstore.reference import AsyncStore
started = threading.Event()
store = types.SimpleNamespace(commit=lambda _: (started.set(), time.sleep(0.3), print("whole")))
async def main():
    call = asyncio.create_task(AsyncStore(store).commit({}))
    await asyncio.to_thread(started.wait)
    call.cancel()
asyncio.run(main())
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True, timeout=120) == "whole\n"


@parametrize_backends("sqlite")
@pytest.mark.asyncio
async def test_queued_commits_share_one_batch_without_the_cancelled_ones(store, monkeypatch):
    def record_batch(self, requests):
        batches.append([request["threadId"] for request in requests])
        return commit_batch(self, requests)

    batches, commit_batch = [], SQLiteStore.commit_batch
    monkeypatch.setattr(SQLiteStore, "commit_batch", record_batch)
    adapter = AsyncStore(store)
    requests = [await prepare_append(adapter, {**KEY, "threadId": thread_id}) for thread_id in "abcd"]
    with hold_write_lock(store):
        commits = [asyncio.create_task(adapter.commit(requests[0]))]
        await asyncio.to_thread(wait_until, lambda: batches)
        commits += [asyncio.create_task(adapter.commit(request)) for request in requests[1:]]
        await asyncio.sleep(0)
        commits.pop(2).cancel()
    await asyncio.gather(*commits)
    assert batches == [["a"], ["b", "d"]]
    assert read_message_ids(store, {**KEY, "threadId": "c"}) == []


def refuse_write(*arguments):
    raise StoreError("invalid", "refused by the override")


class RefusingProxy:
    commit = refuse_write

    def __init__(self, store):
        self._store = store

    def __getattr__(self, name):
        return getattr(self._store, name)


@parametrize_backends("sqlite")
@pytest.mark.parametrize("override", ["subclass commit", "subclass write", "proxy", "instance", "class"])
@pytest.mark.asyncio
async def test_adapter_calls_an_overridden_commit(store, override, tmp_path, monkeypatch):
    request = await prepare_append(AsyncStore(store), KEY)
    if override.startswith("subclass"):
        subclass = type("Subclass", (SQLiteStore,), {override.split()[1]: refuse_write})
        adapter = AsyncStore(subclass(tmp_path / "threads.db"))
    elif override == "proxy":
        adapter = AsyncStore(RefusingProxy(store))
    else:
        adapter = AsyncStore(store)
        monkeypatch.setattr(store if override == "instance" else SQLiteStore, "commit", refuse_write)
    with pytest.raises(StoreError, match="refused by the override"):
        await adapter.commit(request)
    assert read_message_ids(store) == []


def test_stop_iteration_from_a_store_reaches_the_caller():
    adapter = AsyncStore(SimpleNamespace(describe=lambda _: next(iter(()))))
    with pytest.raises(RuntimeError, match="StopIteration"):
        asyncio.run(adapter.describe({}))
