"""Drives `record_stream` one chunk at a time, so that a test can act between any two chunks.

Each method returns when the core asks for the next chunk or has finished. `outcome` is then None, or the
result or exception of `record_stream`.
"""

import asyncio
import queue
import threading

from tests.reference.core.support import SCOPE
from threadstore.reference.core import AsyncCore

END_OF_STREAM = object()
# Only a deadlock reaches it.
TIMEOUT_SECONDS = 60


def make_text_chunks(*deltas):
    deltas = [{"type": "text-delta", "id": "t", "delta": delta} for delta in deltas]
    return [{"type": "start-step"}, {"type": "text-start", "id": "t"}, *deltas]


def make_payment_chunk(call_id="c1", amount=5):
    return {
        "type": "tool-input-available",
        "toolCallId": call_id,
        "toolName": "pay",
        "input": {"amount": amount},
    }


class StreamDriver:
    outcome = None

    def feed_items(self, *items):
        """Pass chunks, `END_OF_STREAM` or an exception for the iterator to raise, until the stream ends."""
        for item in items:
            if self.outcome is None:
                self._feed_item(item)

    def make_interrupt_hook(self, is_call_performed):
        """Return an `InstrumentedStore` hook that interrupts the stream inside a call of the provider."""

        def interrupt_call(perform_call):
            if not is_call_performed:
                raise self.interrupt_type
            result = perform_call()
            self._signal_interrupt()
            return result

        return interrupt_call


class SyncStreamDriver(StreamDriver):
    interrupt_type = KeyboardInterrupt

    def __init__(self, harness, agent, run, **options):
        self._items, self._idle_signals = queue.SimpleQueue(), queue.SimpleQueue()
        thread = harness.open_thread(agent)
        threading.Thread(target=self._record_stream, args=(thread, run, options), daemon=True).start()
        self._idle_signals.get(timeout=TIMEOUT_SECONDS)

    def _record_stream(self, thread, run, options):
        try:
            self.outcome = thread.record_stream(run, iter(self._take_item, END_OF_STREAM), **options)
        except BaseException as error:
            self.outcome = error
        self._idle_signals.put(None)

    def _take_item(self):
        self._idle_signals.put(None)
        if isinstance(item := self._items.get(), BaseException):
            raise item
        return item

    def _feed_item(self, item):
        self._items.put(item)
        self._idle_signals.get(timeout=TIMEOUT_SECONDS)

    def _signal_interrupt(self):
        raise KeyboardInterrupt

    def interrupt_stream(self):
        self.feed_items(KeyboardInterrupt())


class AsyncProvider:
    """Suspends after each call, which is where a pending cancellation is delivered."""

    def __init__(self, store):
        self._store = store

    def __getattr__(self, method):
        async def call_method(request):
            result = getattr(self._store, method)(request)
            await asyncio.sleep(0)
            return result

        return call_method


class AsyncStreamDriver(StreamDriver):
    interrupt_type = asyncio.CancelledError

    def __init__(self, harness, agent, run, **options):
        self._loop = asyncio.new_event_loop()
        self._next_item = None
        core = harness.make_core(agent, AsyncProvider(harness.provider), AsyncCore)
        self._task = self._loop.create_task(self._record_stream(core, run, options))
        self._run_until_idle()

    async def _record_stream(self, core, run, options):
        try:
            thread = await core.open(SCOPE, "t")
            self.outcome = await thread.record_stream(run, self, **options)
        except BaseException as error:
            self.outcome = error

    def __aiter__(self):
        return self

    async def __anext__(self):
        self._next_item = self._loop.create_future()
        item = await self._next_item
        if item is END_OF_STREAM:
            raise StopAsyncIteration
        if isinstance(item, BaseException):
            raise item
        return item

    def _run_until_idle(self):
        while not self._task.done() and (self._next_item is None or self._next_item.done()):
            self._loop.run_until_complete(asyncio.sleep(0))
        if self._task.done():
            self._loop.close()

    def _feed_item(self, item):
        self._next_item.set_result(item)
        self._run_until_idle()

    def _signal_interrupt(self):
        self._task.cancel()

    def interrupt_stream(self):
        """Cancel the task at every `await` until it ends, as a cancel scope of AnyIO does."""

        def cancel_task():
            if self._task.cancel():
                self._loop.call_soon(cancel_task)

        cancel_task()
        self._run_until_idle()


DRIVER_CLASSES = [SyncStreamDriver, AsyncStreamDriver]
