"""Conflicts, `unavailable` errors, and reads that are concurrent with writes."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.reference.core.providers import drop_reply, drop_request
from tests.reference.core.support import (
    FERRY_AGENT,
    SCOPE,
    TTL_MS,
    CoreHarness,
    expect_core_error,
    list_texts,
    make_usage,
)
from threadstore.conformance.records import delete, update
from threadstore.reference import open_async_store, open_store
from threadstore.reference.core import AsyncCore, Core, Retry
from threadstore.schemas import StoreError


@pytest.mark.parametrize("fault", [drop_request, drop_reply])
def test_retried_write_is_applied_once(harness, fault):
    harness.store.intercept_next_call("create_thread", fault)
    thread = harness.create_thread()
    harness.store.intercept_next_call("commit", fault)
    run = thread.send("go")
    harness.store.intercept_next_call("commit", fault)
    harness.store.intercept_next_call("read_thread", drop_request)
    thread.record_step(run, "a", usage=make_usage(3))
    state = thread.get_state()
    assert list_texts(state["messages"]) == ["go", "a"]
    assert (state["usage"], state["queue"]["items"]) == (make_usage(3), [])
    harness.store.intercept_next_call("delete_thread", fault)
    thread.delete()
    assert (harness.read_records(), harness.store.hooks) == ({}, [])


def test_lost_create_does_not_adopt_concurrently_created_thread(harness):
    harness.store.intercept_next_call(
        "create_thread", lambda perform_call: (harness.create_thread(), drop_request(perform_call))
    )
    with expect_core_error("already_exists"):
        harness.create_thread()


def test_applied_commit_is_recognised_after_its_records_are_removed(harness, thread):
    other_handle = harness.open_thread()
    thread.send("go")

    def commit_then_recall(perform_call):
        perform_call()
        other_handle.recall(harness.read_records()["queuedItems"][0]["queueItemId"])
        drop_request(perform_call)

    harness.store.intercept_next_call("commit", commit_then_recall)
    assert thread.send("recalled at once").is_queued
    assert harness.read_records()["queuedItems"] == []


@pytest.mark.parametrize("uses_core", [True, False])
def test_concurrent_commit_is_not_mistaken_for_lost_commit(harness, thread, uses_core):
    commit_concurrently = (
        harness.open_thread().lock if uses_core else lambda: harness.commit_changes(update())
    )
    harness.store.intercept_next_call(
        "commit", lambda perform_call: (commit_concurrently(), drop_request(perform_call))
    )
    thread.merge_metadata({"a": 1})
    assert harness.read_records()["thread"]["metadata"] == {"a": 1}


def test_write_reported_as_failed_cannot_be_applied_later(harness, thread):
    run, delayed_calls = thread.send("go"), []

    def delay_until_lease_expires(perform_call):
        delayed_calls.append(perform_call)
        harness.advance_clock(TTL_MS)
        drop_request(perform_call)

    harness.store.intercept_next_call("commit", delay_until_lease_expires)
    with expect_core_error("lease_lost"):
        thread.record_step(run, "a")
    with pytest.raises(StoreError, match="version_conflict"):
        delayed_calls[0]()


def test_commit_applied_during_fencing_is_not_repeated(harness, thread):
    delayed_calls = []
    harness.store.intercept_next_call(
        "commit", lambda perform_call: (delayed_calls.append(perform_call), drop_request(perform_call))
    )
    harness.store.run_before_next_call("commit", lambda: delayed_calls[0]())
    assert not thread.send("go").is_queued
    assert (len(harness.read_records()["messages"]), harness.read_records()["queuedItems"]) == (1, [])


def test_unresolvable_commit_raises_outcome_unknown(harness, thread):
    other_handle = harness.open_thread()

    def commit_then_overflow_journal(perform_call):
        perform_call()
        for _ in range(40):  # more than the journal's MAX_COMMIT_IDS
            other_handle.set_title("x")
        drop_request(perform_call)

    harness.store.intercept_next_call("commit", commit_then_overflow_journal)
    with expect_core_error("outcome_unknown"):
        thread.send("go")
    harness.store.hooks = [("commit", drop_request)] * 6
    with expect_core_error("outcome_unknown"):
        thread.send("again")


def test_retries_are_bounded(harness, thread):
    for _ in range(7):
        harness.store.run_before_next_call("commit", lambda: harness.commit_changes(update()))
    with expect_core_error("contended"):
        thread.send("go")
    assert len(harness.store.hooks) == 1
    harness.store.hooks = [("read_thread", drop_request)] * 6
    with expect_core_error("unavailable"):
        thread.get_state()
    delays = list(Retry().generate_delays())
    assert delays[0] <= 0.005 < 0.5 <= max(delays) <= 1


def test_unexpected_provider_exception_is_not_retried(harness, thread):
    harness.store.intercept_next_call("commit", lambda perform_call: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        thread.send("go")


def test_lease_expiry_between_read_and_commit_raises_lease_lost(harness, thread):
    run = thread.send("go")
    harness.store.run_before_next_call("commit", lambda: harness.advance_clock(TTL_MS))
    with harness.expect_error_without_write("lease_lost"):
        thread.record_step(run, "a")


@pytest.mark.parametrize("change", ["grows", "is truncated"])
def test_multi_page_state_has_one_version(change):
    harness = CoreHarness()
    thread = harness.create_thread()
    thread.complete(thread.send("first"))
    for _ in range(3):
        thread.add_admin_messages(*["filler"] * 400)
    state_before, reader = thread.get_state(), harness.open_thread()
    write = thread.regenerate if change == "is truncated" else lambda: thread.send("more")
    harness.store.run_after_next_call("read_thread", write)
    # A thread that only grows does not restart the read.
    assert reader.get_state() == (state_before if change == "grows" else thread.refresh())


def test_get_state_detects_external_writes_and_returns_copies(harness, thread):
    thread.add_admin_messages("a", "b", "c")
    thread.get_state()["messages"][0]["parts"].clear()
    harness.commit_changes(delete("messages", harness.read_records()["messages"][1]["message"]["id"]))
    thread.set_title("so that the core wrote last")
    assert list_texts(thread.get_state()["messages"]) == ["a", "c"]


def test_get_state_detects_edit_of_earlier_record(thread):
    thread.complete(first := thread.send("one"))
    thread.send("two")
    thread.merge_message_metadata(thread.get_state()["messages"][0]["id"], {"liked": True})
    assert thread.get_state()["messages"][0]["metadata"]["liked"]
    thread.merge_run_metadata(first.run_id, {"cost": 2})
    assert thread.get_state()["runs"][0]["metadata"] == {"cost": 2}


def test_multi_page_queue_has_one_version():
    harness = CoreHarness()
    thread = harness.create_thread()
    thread.send("go")
    *_, last = (thread.send("queued") for _ in range(3))

    class ShortPageStore:
        def read_thread(self, request):
            return harness.store.read_thread(
                {**request, "queuedItems": {**request.get("queuedItems", {}), "limit": 1}}
            )

    reader = harness.make_core(provider=ShortPageStore()).open(SCOPE, "t")
    harness.store.run_after_next_call("read_thread", lambda: thread.recall(last.queue_item_id))
    assert reader.get_state() == thread.get_state()


def test_regenerate_reads_one_version(harness, thread):
    thread.complete(thread.send("one"))
    other_handle = harness.open_thread()
    harness.store.run_after_next_call("read_thread", lambda: other_handle.complete(other_handle.send("two")))
    thread.regenerate()
    assert list_texts(thread.get_state()["messages"]) == ["one", "two"]


def test_watch_is_monotonic_when_provider_clock_steps_back(harness, thread):
    states = thread.watch(interval=0)
    run = thread.send("go")
    assert next(states)["activeRunId"] == run.run_id
    harness.advance_clock(TTL_MS)
    assert next(states)["activeRunId"] is None

    def read_with_earlier_clock(perform_call):
        return {**perform_call(), "observedAt": "2000-01-01T00:00:00.000Z"}

    # The lease appears live again, but `watch` must not yield an earlier state.
    harness.store.hooks = [("read_thread", read_with_earlier_clock)] * 2
    harness.store.run_before_next_call("read_thread", lambda: harness.commit_changes(update()))
    assert next(states)["activeRunId"] is None
    harness.store.intercept_next_call("read_thread", read_with_earlier_clock)
    assert thread.recover()


def test_racing_sends_start_one_run_and_queue_the_rest(tmp_path):
    with open_store(f"sqlite:///{tmp_path}/t.db") as store, ThreadPoolExecutor(6) as pool:
        thread = Core(store, FERRY_AGENT).create(SCOPE)
        tickets = list(pool.map(thread.send, "abcdef"))
        assert sorted(ticket.is_queued for ticket in tickets) == [False] + [True] * 5
        assert len(thread.get_state()["queue"]["items"]) == 5


@pytest.mark.asyncio
async def test_async_handle_supports_thread_lifecycle():
    async def generate_chunks():
        yield {"type": "text-start", "id": "t"}
        yield {"type": "text-delta", "id": "t", "delta": "hello"}

    async with open_async_store("memory://") as store:
        core = AsyncCore(store, FERRY_AGENT)
        await core.create(SCOPE, "t")
        thread = await core.open(SCOPE, "t")
        states = thread.watch(interval=0)
        assert (await anext(states))["messages"] == []
        tickets = await asyncio.gather(*(thread.send("hi") for _ in range(4)))
        [run] = [ticket for ticket in tickets if not ticket.is_queued]
        await thread.record_stream(run, generate_chunks())
        await thread.complete(run)
        assert list_texts((await anext(states))["messages"]) == ["hi", "hello"]
        with expect_core_error("lease_lost"):
            await thread.renew(run)
        await thread.delete()
        assert [state async for state in states] == []
