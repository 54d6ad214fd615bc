"""The core's only I/O. An operation is a generator of effects, which a sync or async driver executes."""

import asyncio
import inspect
import time
from collections.abc import Generator, Mapping
from typing import Any, NamedTuple, cast

from threadstore.schemas import ERROR_CODES, AsyncThreadStore, ErrorCode, StoreError, ThreadStore


class Call(NamedTuple):
    """An effect that calls `method` of the provider."""

    method: str
    request: Mapping[str, Any]


class Sleep(NamedTuple):
    """An effect that pauses the program."""

    seconds: float


class Pull(NamedTuple):
    """An effect that returns the next item of `iterator`, or `END`."""

    iterator: Any


class Shield(NamedTuple):
    """An effect that runs a cleanup program. It delays a cancellation by at most `timeout_seconds`."""

    program: Program[None]
    timeout_seconds: float


END = object()

type Effect = Call | Sleep | Pull | Shield
type Program[T] = Generator[Effect, Any, T]


def call_provider(method: str, request: Mapping[str, Any]) -> Program[Any]:
    """Call `method` of the provider. Convert any exception with a contract error code to `StoreError`."""
    try:
        return (yield Call(method, request))
    except Exception as error:
        code: ErrorCode | None = getattr(error, "code", None)
        if isinstance(error, StoreError) or code is None or code not in ERROR_CODES:
            raise
        raise StoreError(code, str(error)) from error


def run_sync[T](store: ThreadStore, program: Program[T]) -> T:
    """Run `program`. It receives every exception, `KeyboardInterrupt` included, so that it can clean up."""
    resume: Any = program.send
    effect_result: Any = None
    while True:
        try:
            while True:
                resume, effect_result = program.send, _perform_effect(store, resume(effect_result))
        except BaseException as error:
            if _has_finished(program):
                return cast(T, _get_result(error))
            resume, effect_result = program.throw, error


async def run_async[T](store: AsyncThreadStore, program: Program[T]) -> T:
    """Run `program` like `run_sync`. It also receives the task's `CancelledError`."""
    resume: Any = program.send
    effect_result: Any = None
    while True:
        try:
            while True:
                resume, effect_result = program.send, await _start_effect(store, resume(effect_result))
        except BaseException as error:
            if _has_finished(program):
                return cast(T, _get_result(error))
            resume, effect_result = program.throw, error


def _has_finished(program: Program[Any]) -> bool:
    return inspect.getgeneratorstate(program) == inspect.GEN_CLOSED


def _get_result(error: BaseException) -> Any:
    """Return the value of a program that ended with `error`, or raise its exception."""
    if isinstance(error, StopIteration):
        return error.value
    raise error


def _perform_effect(store: ThreadStore, effect: Effect) -> Any:
    if isinstance(effect, Call):
        return getattr(store, effect.method)(effect.request)
    if isinstance(effect, Pull):
        return next(effect.iterator, END)
    return time.sleep(effect.seconds) if isinstance(effect, Sleep) else run_sync(store, effect.program)


def _start_effect(store: AsyncThreadStore, effect: Effect) -> Any:
    if isinstance(effect, Call):
        return getattr(store, effect.method)(effect.request)
    if isinstance(effect, Pull):
        return anext(effect.iterator, END)
    return asyncio.sleep(effect.seconds) if isinstance(effect, Sleep) else _run_shielded(store, effect)


async def _run_shielded(store: AsyncThreadStore, effect: Shield) -> None:
    """Run the cleanup in its own task, then raise any cancellation that arrived in the meantime.

    It waits in a loop, because a cancel scope of AnyIO cancels its task again at every `await`.
    """
    task = asyncio.create_task(asyncio.wait_for(run_async(store, effect.program), effect.timeout_seconds))
    cancellation = None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            cancellation = error
    try:
        task.result()
    finally:
        if cancellation:
            raise cancellation
