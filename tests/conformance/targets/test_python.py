"""Tests each kind of Python factory, and the translation of a provider's exceptions."""

import asyncio
import contextlib
import contextvars
import enum
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.conformance.targets.helpers import TIMEOUT_SECONDS
from threadstore.conformance.support.errors import SetupError
from threadstore.conformance.support.thread_pool import run_on_new_thread
from threadstore.conformance.targets import ProviderFault, ProviderRefusal, python, resolve_target

SETTING = contextvars.ContextVar("setting", default="unset")


class Store:
    def describe(self, request):
        return request() if callable(request) else SETTING.get()


class AsyncStore:
    async def describe(self, request):
        await asyncio.sleep(0)
        return Store().describe(request)


class DecoratedStore:
    def describe(self, request):
        return AsyncStore().describe(request)


class LoopBoundStore(AsyncStore):
    def __init__(self):
        self.loop = asyncio.get_running_loop()


async def create_async_store():
    return AsyncStore()


def create_store_with_asyncio_run():
    return asyncio.run(create_async_store())


def open_connection(factory):
    return resolve_target(factory).open(TIMEOUT_SECONDS)


@pytest.mark.parametrize(
    "factory",
    [Store, AsyncStore, DecoratedStore, LoopBoundStore, create_async_store, create_store_with_asyncio_run],
)
def test_store_accepts_calls_from_multiple_threads(register_connection, factory):
    connection = register_connection(open_connection(factory))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda n: connection.call("describe", lambda: n), range(50))) == list(range(50))


@pytest.mark.parametrize("decorate", [contextlib.contextmanager, lambda function: function])
def test_context_manager_enters_and_exits_in_same_thread_and_context(decorate):
    closed = []

    def open_store():
        token = SETTING.set("set")
        with contextlib.closing(sqlite3.connect(":memory:")):
            yield Store()
        SETTING.reset(token)
        closed.append(True)

    connection = open_connection(decorate(open_store))
    assert (connection.call("describe", {}), closed) == ("set", [])
    connection.close(TIMEOUT_SECONDS)
    assert closed


@pytest.mark.parametrize("decorate", [contextlib.asynccontextmanager, lambda function: function])
def test_async_context_manager_enters_and_exits_in_same_task(decorate):
    tasks = []

    async def open_store():
        SETTING.set("set")
        tasks.append(asyncio.current_task())
        async with asyncio.TaskGroup():
            yield AsyncStore()
        tasks.append(asyncio.current_task())

    connection = open_connection(decorate(open_store))
    assert connection.call("describe", {}) == "set"
    connection.close(TIMEOUT_SECONDS)
    assert tasks == [tasks[0]] * 2


def make_raising_callback(error):
    def raise_error():
        raise error

    return raise_error


def make_error(**attributes):
    return type("CustomError", (Exception,), attributes)("why")


@pytest.mark.parametrize("factory", [Store, AsyncStore])
def test_exception_is_translated_to_refusal_or_fault(register_connection, factory):
    connection = register_connection(open_connection(factory))
    for code in ("invalid", enum.StrEnum("Code", ["invalid"]).invalid):
        with pytest.raises(ProviderRefusal) as refusal:
            connection.call("describe", make_raising_callback(make_error(code=code)))
        assert type(refusal.value.code) is str
        assert (refusal.value.code, refusal.value.message) == ("invalid", "why")
    unrecognized_errors = [
        make_error(code=code) for code in ("conflict", 11000, [], property(lambda _: 1 / 0))
    ]
    for error in [*unrecognized_errors, make_error(__str__=None), SystemExit(1), asyncio.CancelledError()]:
        with pytest.raises(ProviderFault, match=f"raised {type(error).__name__}") as exception_info:
            connection.call("describe", make_raising_callback(error))
        frames = [line for line in exception_info.value.detail.splitlines() if line.startswith("  File")]
        assert frames
        assert all(__file__ in frame for frame in frames)
    with pytest.raises(ProviderFault, match="has no list_threads method"):
        connection.call("listThreads", {})


@pytest.mark.parametrize(
    ("factory", "expected_message"),
    [
        (lambda: None, "the factory returned None"),
        (lambda: Store, "the class Store and not an instance"),
        (lambda: contextlib.nullcontext([]), "a list, which has no describe method"),
        (lambda store: store, "needs store; a factory takes no arguments"),
        (Store(), "is a Store, not a factory"),
        (make_raising_callback(OSError("no database")), "the factory raised OSError: no database"),
        (make_raising_callback(make_error(code="unavailable")), "cannot open .*: why$"),
    ],
)
def test_invalid_factory_raises_setup_error(factory, expected_message):
    with pytest.raises(SetupError, match=expected_message) as exception_info:
        open_connection(factory)
    assert "\n" not in exception_info.value.message
    assert "threadstore/conformance" not in exception_info.value.detail


def test_store_opened_after_timeout_is_closed(monkeypatch):
    monkeypatch.setattr(python, "MIN_STARTUP_TIMEOUT_SECONDS", 0)
    resume_event, closed = threading.Event(), threading.Event()

    def open_store():
        resume_event.wait()
        yield Store()
        closed.set()

    with pytest.raises(SetupError, match="the factory took more than"):
        resolve_target(open_store).open(0.01)
    resume_event.set()
    assert closed.wait(TIMEOUT_SECONDS)


def test_blocked_event_loop_does_not_block_next_instance(register_connection):
    blocked_event, resume_event = threading.Event(), threading.Event()
    first = open_connection(AsyncStore)
    run_on_new_thread(lambda: first.call("describe", lambda: (blocked_event.set(), resume_event.wait())))
    blocked_event.wait()
    first.abandon()
    assert register_connection(open_connection(AsyncStore)).call("describe", {}) == "unset"
    resume_event.set()
