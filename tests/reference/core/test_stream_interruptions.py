"""A stream keeps its accepted chunks and its lease under any interruption or chunk rate."""

import asyncio
import gc
import itertools
import sys
from pathlib import Path

import pytest
from pydantic import BaseModel

from tests.reference.core.providers import InstrumentedStore, ProviderError
from tests.reference.core.stream_drivers import (
    DRIVER_CLASSES,
    END_OF_STREAM,
    AsyncProvider,
    make_payment_chunk,
    make_text_chunks,
)
from tests.reference.core.support import (
    FERRY_AGENT,
    PAYMENT_AGENT,
    SCOPE,
    TTL_MS,
    UNTYPED_AGENT,
    CoreHarness,
    expect_core_error,
    list_texts,
    make_usage,
)
from threadstore.reference import core
from threadstore.reference.core import Agent, AsyncCore, CoreError

with_each_driver = pytest.mark.parametrize("driver_class", DRIVER_CLASSES)
RECEIPT = {"type": "data-receipt", "data": {"amount": 1, "idempotency_key": "k"}}


def start_stream(driver_class, agent=PAYMENT_AGENT):
    harness = CoreHarness()
    thread = harness.create_thread(agent)
    return harness, thread, driver_class(harness, agent, thread.send("go"))


def get_reply(thread):
    return "".join(list_texts(thread.get_state()["messages"][1:]))


@with_each_driver
@pytest.mark.parametrize(
    "chunk",
    [
        make_payment_chunk(amount="many"),
        {"type": "data-receipt", "data": {}},
        {"type": "data-receipt", "data": float("nan")},
        {"type": "data-pai-attachment", "id": "a", "data": {}},
        {"type": "source-url", "url": "https://tides.example"},
        {"type": "text-delta", "id": "t", "delta": 7},
        {"type": "text-delta", "id": "t", "delta": "x", "providerMetadata": []},
        {"type": "text-end", "id": "t", "citations": [7]},
        {"type": "finish-step", "usage": {"input_tokens": 1}},
        {"type": "finish-step", "lateToolCallIds": [7]},
        {"type": "finish", "messageMetadata": {"rating": "high"}},
        {"type": "finish", "messageMetadata": {"pai": {}}},
    ],
    ids=lambda chunk: chunk["type"],
)
def test_invalid_chunk_raises_immediately_and_keeps_earlier_chunks(driver_class, chunk):
    _, thread, stream = start_stream(driver_class)
    stream.feed_items(*make_text_chunks("Hel", "lo"), RECEIPT, chunk)
    assert stream.outcome.code == "invalid"
    text_part = {"type": "text", "text": "Hello", "state": "streaming"}
    assert thread.get_state()["messages"][-1]["parts"] == [{"type": "step-start"}, text_part, RECEIPT]


def test_part_that_only_the_provider_rejects_does_not_discard_text():
    class SmallRecordStore(InstrumentedStore):
        def commit(self, request):
            if len(str(request)) > 50_000:
                raise ProviderError("invalid")
            return self.inner.commit(request)

    thread = CoreHarness(wrap_store=SmallRecordStore).create_thread(PAYMENT_AGENT)
    start_step, text_start, *deltas = make_text_chunks("a", "b", "c")
    large_file = {"type": "file", "mediaType": "text/plain", "url": "x" * 50_000}
    chunks = [start_step, text_start, deltas[0], make_payment_chunk(), deltas[1], large_file, deltas[2]]
    with expect_core_error("invalid"):
        thread.record_stream(thread.send("go"), [*chunks, {"type": "finish-step", "usage": make_usage(3)}])
    state = thread.get_state()
    assert [part["type"] for part in state["messages"][-1]["parts"]] == ["step-start", "text", "tool-pay"]
    assert (get_reply(thread), state["usage"]) == ("abc", make_usage(3))


@with_each_driver
def test_interrupt_between_chunks_keeps_text(driver_class):
    _, thread, stream = start_stream(driver_class)
    stream.feed_items(*make_text_chunks(*"abcdefghijklmnopqrst"))
    stream.interrupt_stream()
    assert (type(stream.outcome), get_reply(thread)) == (stream.interrupt_type, "abcdefghijklmnopqrst")


@with_each_driver
@pytest.mark.parametrize("is_call_performed", [True, False])
@pytest.mark.parametrize("method", ["read_thread", "commit"])
def test_interrupt_in_provider_call_stores_step_once(driver_class, method, is_call_performed):
    harness, thread, stream = start_stream(driver_class)
    stream.feed_items(*make_text_chunks("a", "b"))
    harness.store.intercept_next_call(method, stream.make_interrupt_hook(is_call_performed))
    stream.feed_items({"type": "finish-step", "usage": make_usage(3)})
    assert type(stream.outcome) is stream.interrupt_type
    assert (get_reply(thread), thread.get_state()["usage"]) == ("ab", make_usage(3))


def test_keyboard_interrupt_at_every_function_call_keeps_accepted_text():
    core_directory, deltas = str(Path(core.__file__).parent), "abc"
    chunks = [*make_text_chunks(deltas[0]), {"type": "finish-step"}, *make_text_chunks(*deltas[1:])]

    def record_until_interrupt(call_index):
        thread, accepted, call_counter = CoreHarness().create_thread(UNTYPED_AGENT), [], itertools.count()
        run = thread.send("go")

        def trace_call(frame, event, argument):
            # An exception in the finaliser of a generator expression would be ignored.
            is_core_call = (
                frame.f_code.co_filename.startswith(core_directory) and frame.f_code.co_name != "<genexpr>"
            )
            if is_core_call and next(call_counter) == call_index:
                raise KeyboardInterrupt

        def generate_chunks():
            sys.settrace(trace_call)
            for chunk in chunks:
                yield chunk
                accepted.append(chunk.get("delta", ""))

        previous_trace = sys.gettrace()
        try:
            thread.record_stream(run, generate_chunks())
        except KeyboardInterrupt:
            assert get_reply(thread).startswith("".join(accepted)) and deltas.startswith(get_reply(thread))
            return True
        finally:
            sys.settrace(previous_trace)
        return False

    assert len(list(itertools.takewhile(record_until_interrupt, itertools.count()))) > 200


@with_each_driver
def test_failed_final_flush_does_not_replace_interrupt(driver_class):
    _, thread, stream = start_stream(driver_class)
    stream.feed_items(*make_text_chunks("a"))
    thread.stop()
    stream.interrupt_stream()
    assert type(stream.outcome) is stream.interrupt_type


def test_failed_final_flush_is_noted_on_original_error():
    _, thread, stream = start_stream(DRIVER_CLASSES[0])
    stream.feed_items(*make_text_chunks("a"))
    thread.stop()
    stream.feed_items(ConnectionError())
    assert type(stream.outcome) is ConnectionError
    assert "lease_lost" in stream.outcome.__notes__[0]


def test_cancellation_during_final_flush_is_raised_after_it():
    harness, thread, stream = start_stream(DRIVER_CLASSES[1])
    stream.feed_items(*make_text_chunks("a"))
    harness.store.intercept_next_call("commit", stream.make_interrupt_hook(is_call_performed=True))
    stream.feed_items(ConnectionError())
    assert (type(stream.outcome), get_reply(thread)) == (asyncio.CancelledError, "a")


def test_unresponsive_provider_delays_cancellation_for_one_ttl_at_most():
    class HangingProvider(AsyncProvider):
        async def commit(self, request):
            await asyncio.Event().wait()

    async def generate_chunks():
        for chunk in make_text_chunks("a"):
            yield chunk
        asyncio.current_task().cancel()
        await asyncio.sleep(0)

    async def record_stream(harness, run):
        thread = await AsyncCore(HangingProvider(harness.store), UNTYPED_AGENT, lease_ttl_ms=10).open(
            SCOPE, "t"
        )
        await thread.record_stream(run, generate_chunks())

    harness = CoreHarness()
    with pytest.raises(asyncio.CancelledError) as exception_info:
        asyncio.run(record_stream(harness, harness.create_thread(UNTYPED_AGENT).send("go")))
    assert "TimeoutError" in exception_info.value.__notes__[0]


@pytest.mark.filterwarnings("error")
def test_closing_the_coroutine_performs_no_write():
    async def generate_chunks():
        for chunk in make_text_chunks("a"):
            yield chunk
        await asyncio.Event().wait()

    async def close_in_mid_stream(harness, run):
        thread = await harness.make_core(UNTYPED_AGENT, AsyncProvider(harness.store), AsyncCore).open(
            SCOPE, "t"
        )
        coroutine = thread.record_stream(run, generate_chunks())
        while coroutine.send(None) is None:
            pass
        coroutine.close()

    harness = CoreHarness()
    asyncio.run(close_in_mid_stream(harness, harness.create_thread(UNTYPED_AGENT).send("go")))
    gc.collect()
    assert len(harness.read_records()["messages"]) == 1


class Summary(BaseModel):
    model: str
    token_count: int


@pytest.mark.parametrize("is_completed", [True, False])
def test_required_metadata_may_arrive_in_the_last_chunk(is_completed):
    harness = CoreHarness()
    run = harness.create_thread(UNTYPED_AGENT).send("go")
    thread = harness.open_thread(Agent("ferry", message_metadata=Summary))
    chunks = [{"type": "start", "messageMetadata": {"model": "m"}}, *make_text_chunks("a", "b")]
    if is_completed:
        thread.record_stream(
            run, [*chunks, {"type": "finish", "messageMetadata": {"token_count": "2"}}], flush_every=1
        )
    else:
        with expect_core_error("invalid", "token_count: is required"):
            thread.record_stream(run, chunks, flush_every=1)
    metadata = thread.get_state()["messages"][-1]["metadata"]
    expected = {"model": "m", "token_count": 2} if is_completed else {}
    assert (get_reply(thread), metadata) == ("ab", {**expected, "pai": metadata["pai"]})


def record_stream_with_pauses(harness, chunks, pauses_ms):
    thread = harness.create_thread(FERRY_AGENT)
    run = thread.send("go")

    def generate_chunks():
        for chunk, pause_ms in zip(chunks, pauses_ms, strict=False):
            harness.advance_clock(pause_ms)
            yield chunk

    thread.record_stream(run, generate_chunks(), flush_every=1000)
    thread.complete(run)
    return get_reply(thread)


@pytest.mark.parametrize("fast_chunk_count", [0, 1, 40, 70])
@pytest.mark.parametrize("pause_ms", [2_100, TTL_MS * 98 // 100])
def test_producing_stream_keeps_its_lease(monkeypatch, fast_chunk_count, pause_ms):
    harness = CoreHarness()
    monkeypatch.setattr(
        "threadstore.reference.core.streaming.lease_monitor.monotonic", lambda: harness.elapsed_ms / 1000
    )
    pauses_ms = itertools.chain([10] * fast_chunk_count, itertools.repeat(pause_ms))
    assert record_stream_with_pauses(harness, make_text_chunks(*"x" * 120), pauses_ms) == "x" * 120


@pytest.mark.parametrize("chunk", [{"type": "data-fare", "data": 1, "transient": True}, {"type": "start"}])
def test_chunks_that_store_nothing_keep_the_lease_on_the_provider_clock(chunk):
    chunks = [*[chunk] * 80, *make_text_chunks("a")]
    assert record_stream_with_pauses(CoreHarness(), chunks, itertools.repeat(2_100)) == "a"


@with_each_driver
def test_stream_that_is_idle_for_one_ttl_loses_its_lease(driver_class):
    harness, thread, stream = start_stream(driver_class)
    stream.feed_items(*make_text_chunks("a"))
    harness.advance_clock(TTL_MS)
    stream.feed_items(END_OF_STREAM)
    assert (type(stream.outcome), stream.outcome.code, get_reply(thread)) == (CoreError, "lease_lost", "")


def test_fast_stream_commits_once_per_flush(monkeypatch):
    monkeypatch.setattr("threadstore.reference.core.streaming.lease_monitor.monotonic", lambda: 0)
    harness = CoreHarness()
    thread = harness.create_thread()
    run = thread.send("go")
    harness.store.counts.clear()
    thread.record_stream(run, make_text_chunks(*"x" * 3198))
    # One read for each commit, and five checks of the lease before the first.
    assert (harness.store.counts["commit"], harness.store.counts["read_thread"]) == (101, 106)
