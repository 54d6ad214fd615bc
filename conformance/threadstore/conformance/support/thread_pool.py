"""Runs callbacks on daemon threads, so that a hung thread does not prevent the process from exiting."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any

_TaskQueue = SimpleQueue[tuple[Callable[[], Any], Future[Any]]]

_idle_queues: list[_TaskQueue] = []


def run_on_new_thread[T](callback: Callable[[], T]) -> Future[T]:
    """Run `callback` on a new thread, which exits when it returns."""
    future = _make_running_future()
    _start_thread(lambda: _run_task(callback, future, lambda: None))
    return future


def run_on_pooled_thread[T](callback: Callable[[], T]) -> Future[T]:
    """Run `callback` on the most recently idle thread, as a provider may keep a connection per thread."""
    try:
        task_queue = _idle_queues.pop()
    except IndexError:
        task_queue = _TaskQueue()
        _start_thread(lambda: _run_worker_loop(task_queue))
    future = _make_running_future()
    task_queue.put((callback, future))
    return future


def _make_running_future() -> Future[Any]:
    future: Future[Any] = Future()
    future.set_running_or_notify_cancel()
    return future


def _start_thread(target: Callable[[], None]) -> None:
    threading.Thread(target=target, name="threadstore", daemon=True).start()


def _run_worker_loop(task_queue: _TaskQueue) -> None:
    while True:
        # No local variable holds the callback, so that an idle thread keeps no store alive.
        _run_task(*task_queue.get(), lambda: _idle_queues.append(task_queue))


def _run_task(callback: Callable[[], Any], future: Future[Any], on_done: Callable[[], None]) -> None:
    """Run `callback`. `on_done` precedes the result, so that the next task can reuse this thread."""
    try:
        result = callback()
    except BaseException as error:
        on_done()
        future.set_exception(error)
    else:
        on_done()
        future.set_result(result)


# A forked child inherits `_idle_queues`, but none of its threads.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle_queues.clear)
