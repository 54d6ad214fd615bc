"""Runs async providers on a background event loop that synchronous threads can call."""

import asyncio
import os
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from concurrent.futures import Future, wait
from contextlib import AbstractAsyncContextManager, contextmanager, suppress
from contextvars import Context
from queue import SimpleQueue
from typing import Any

from threadstore.conformance.support.thread_pool import run_on_new_thread


class BackgroundLoop:
    """An asyncio event loop on a daemon thread."""

    def __init__(self) -> None:
        self.loop = asyncio.new_event_loop()
        self._tasks: set[asyncio.Task[None]] = set()  # the loop itself keeps only weak references
        run_on_new_thread(self._run_until_closed)

    def run_in_task(self, callback: Callable[[], Awaitable[Any]], context: Context) -> Any:
        """Await `callback()` in a new task, and block until it returns or raises."""
        outcome_queue: SimpleQueue[tuple[Any, BaseException | None]] = SimpleQueue()

        async def capture_outcome() -> None:
            try:
                outcome_queue.put((await callback(), None))
            except BaseException as error:
                outcome_queue.put((None, error))

        self.loop.call_soon_threadsafe(self._start_task, capture_outcome(), context)
        result, error = outcome_queue.get()
        if error is not None:
            raise error
        return result

    @contextmanager
    def enter_async_context(
        self, manager: AbstractAsyncContextManager[Any], context: Context
    ) -> Iterator[Any]:
        """Enter and exit `manager` in a single task, as task groups and cancel scopes require."""
        entered_value: Future[Any] = Future()
        exited: Future[None] = Future()
        exit_requested = asyncio.Event()

        async def keep_context_open() -> None:
            try:
                async with manager as yielded:
                    entered_value.set_result(yielded)
                    await exit_requested.wait()
            except BaseException as error:
                if not entered_value.done():
                    entered_value.set_exception(error)
            exited.set_result(None)

        self.loop.call_soon_threadsafe(self._start_task, keep_context_open(), context)
        try:
            yield entered_value.result()
        finally:
            self.loop.call_soon_threadsafe(exit_requested.set)
            exited.result()

    def is_blocked(self) -> bool:
        """Return whether the loop fails to run a trivial coroutine within one second."""
        return not wait([asyncio.run_coroutine_threadsafe(asyncio.sleep(0), self.loop)], 1).done

    def _start_task(self, coroutine: Coroutine[Any, Any, None], context: Context) -> None:
        task = self.loop.create_task(coroutine, context=context)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def _run_until_closed(self) -> None:
        while not self.loop.is_closed():
            with suppress(SystemExit, KeyboardInterrupt):  # from a task that the provider started
                self.loop.run_forever()


_loops: dict[int, BackgroundLoop] = {}
"""By process id, as a forked worker has its parent's loop but not the thread that runs it."""
_loops_lock = threading.Lock()


def get_shared_loop() -> BackgroundLoop:
    """Return this process's loop. All instances use it, because they may share loop-bound locks or pools."""
    with _loops_lock:
        if os.getpid() not in _loops:
            _loops[os.getpid()] = BackgroundLoop()
        return _loops[os.getpid()]


def retire_loop(loop: BackgroundLoop) -> None:
    """Stop sharing `loop`, so that later instances get a new one."""
    with _loops_lock:
        if _loops.get(os.getpid()) is loop:
            del _loops[os.getpid()]
