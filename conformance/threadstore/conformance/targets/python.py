"""Sync and async Python providers, called in this process."""

import _thread
import asyncio
import gc
import inspect
import threading
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from contextvars import copy_context
from functools import partial
from pathlib import Path
from typing import Any

from threadstore.conformance.support.errors import OpenTimeoutError, SetupError, UnsupportedRuntimeError
from threadstore.conformance.support.thread_pool import run_on_new_thread
from threadstore.conformance.targets.base import (
    MIN_STARTUP_TIMEOUT_SECONDS,
    Connection,
    ProviderFault,
    ProviderRefusal,
    Target,
)
from threadstore.conformance.targets.event_loop import get_shared_loop, retire_loop
from threadstore.conformance.targets.exceptions import translate_exception
from threadstore.conformance.targets.fork_server import start_host
from threadstore.conformance.targets.pickling import deserialize_value, serialize_value
from threadstore.conformance.targets.rpc import connect_to_process
from threadstore.schemas import OPERATIONS

Factory = Callable[[], Any]

_METHOD_NAMES = {name: operation.method for name, operation in OPERATIONS.items()}


class PythonTarget(Target):
    """A target whose instances are created by a Python factory."""

    takes_python_values = True

    def __init__(self, factory: Factory, arguments: Sequence[str], paths: Sequence[Path] = ()) -> None:
        super().__init__(arguments, paths)
        self.factory = factory

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "factory": serialize_value(self.factory)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, factory=deserialize_value(state["factory"]))

    def open(self, timeout: float) -> PythonConnection:
        _require_native_threads()
        seconds = max(timeout, MIN_STARTUP_TIMEOUT_SECONDS)
        connection = PythonConnection(self.factory)
        try:
            if not wait([connection.opened], seconds).done:
                raise OpenTimeoutError(f"cannot open {self.label}: the factory took more than {seconds:g} s")
            if (error := connection.opened.exception()) is not None:
                raise self._make_setup_error(error)
        except BaseException:
            connection.close(0)
            raise
        return connection

    def open_process(self, timeout: float) -> Connection:
        return connect_to_process(self, start_host(self, timeout), timeout)

    def _make_setup_error(self, error: BaseException) -> SetupError:
        if isinstance(error, SetupError):
            return error
        translated = translate_exception(error)
        if isinstance(translated, ProviderRefusal):  # only a fault needs a traceback
            return SetupError(f"cannot open {self.label}: {translated.message or translated.code}")
        return SetupError(f"cannot open {self.label}: the factory {translated.summary}", translated.detail)


class PythonConnection(Connection):
    """A connection to a store in this process."""

    store: Any
    """Set once `opened` is done, and None after the instance is closed."""

    def __init__(self, factory: Factory) -> None:
        self._background_loop = get_shared_loop()
        self.loop = self._background_loop.loop
        self.is_async = False
        self.opened: Future[None] = Future()
        self._close_requested = threading.Event()
        self._may_need_collection: Callable[[], object] = lambda: True
        # Calls see the context variables that the factory set, as they would inside a `with`.
        self.context = copy_context()
        self._closed = run_on_new_thread(lambda: self._manage_store(factory))

    def call(self, operation: str, request: Any) -> Any:
        try:
            method = getattr(self.store, _METHOD_NAMES[operation], None)
            if method is not None:
                context = self.context.copy()
                if self.is_async:
                    return self._background_loop.run_in_task(
                        partial(_call_and_await, method, request), context
                    )
                result = context.run(method, request)
                if type(result) is dict or not inspect.isawaitable(result):
                    return result
                self.is_async = True  # a decorator may wrap a coroutine function in a sync function
                return self._background_loop.run_in_task(lambda: result, context)
        except BaseException as error:
            if isinstance(error, KeyboardInterrupt) and threading.current_thread() is threading.main_thread():
                raise
            translated = translate_exception(error)
        else:
            translated = ProviderFault(f"has no {_METHOD_NAMES[operation]} method")
        # Raise outside the handler: the exception context would keep the store and its locks alive.
        method = None
        raise translated

    def close(self, timeout: float) -> None:
        self._close_requested.set()
        wait([self._closed], timeout)

    def abandon(self) -> None:
        if self.is_async and self._background_loop.is_blocked():
            retire_loop(self._background_loop)
        self.close(1)

    def wait_until_closed(self, timeout: float) -> bool:
        if not wait([self._closed], timeout).done:
            return False
        if self._may_need_collection():
            gc.collect()  # a store with no context manager releases its files when it is collected
        return True

    def _manage_store(self, factory: Factory) -> None:
        """Open and later close the store on one thread, as a lock or an SQLite connection may require."""
        with ExitStack() as exit_stack:
            try:
                self.store = _require_store(self._enter_store(self._call_factory(factory), exit_stack))
                _require_native_threads()
                self.is_async = _has_async_methods(self.store)
            except BaseException as error:
                try:
                    exit_stack.close()
                finally:
                    self.opened.set_exception(error)
            else:
                self.opened.set_result(None)
                self._close_requested.wait()
                self.store = None

    def _call_factory(self, factory: Factory) -> Any:
        asyncio.set_event_loop(self.loop)
        try:
            factory_result = self.context.run(factory)
        except RuntimeError as error:
            # The first attempt runs outside the loop, so that a factory can call asyncio.run.
            if error.args != ("no running event loop",):
                raise
            factory_result = _call_and_await(factory)
        if inspect.isawaitable(factory_result) and not hasattr(type(factory_result), "__aenter__"):
            return self._background_loop.run_in_task(lambda: factory_result, self.context)
        return factory_result

    def _enter_store(self, factory_result: Any, exit_stack: ExitStack) -> Any:
        # A bare generator, written like a pytest fixture, is treated as a context manager.
        manager = factory_result
        if inspect.isgenerator(factory_result):
            manager = contextmanager(lambda: factory_result)()
        elif inspect.isasyncgen(factory_result):
            manager = asynccontextmanager(lambda: factory_result)()
        is_sync = hasattr(type(manager), "__enter__")
        if is_sync or hasattr(type(manager), "__aenter__"):
            self._may_need_collection = lambda: False
        if hasattr(type(manager), "__aenter__") and (not is_sync or _has_async_methods(manager)):
            sync_manager = self._background_loop.enter_async_context(manager, self.context)
            return exit_stack.enter_context(sync_manager)
        if not is_sync:
            with suppress(TypeError):
                self._may_need_collection = weakref.ref(factory_result)
            return factory_result
        inner_stack = exit_stack.enter_context(ExitStack())
        exit_stack.callback(self.context.run, inner_stack.close)
        return self.context.run(inner_stack.enter_context, manager)


def _require_native_threads() -> None:
    """Raise if gevent or eventlet has replaced threads, because no timeout would then expire."""
    if not inspect.isbuiltin(_thread.start_new_thread):
        raise UnsupportedRuntimeError(
            "gevent or eventlet has monkey-patched threading, and the kit needs native threads; "
            "use monkey.patch_all(thread=False, queue=False), or run the provider with --command"
        )


async def _call_and_await(function: Callable[..., Any], *arguments: Any) -> Any:
    result = function(*arguments)
    return await result if inspect.isawaitable(result) else result


def _has_async_methods(store: object) -> bool:
    return any(inspect.iscoroutinefunction(getattr(store, name, None)) for name in _METHOD_NAMES.values())


def _require_store(store: Any) -> Any:
    if isinstance(store, type):
        description = f"the class {store.__name__} and not an instance"
    elif store is None:
        description = "None"
    elif not callable(getattr(store, "describe", None)):
        description = f"a {type(store).__name__}, which has no describe method"
    else:
        return store
    raise SetupError(
        f"the factory returned {description}; it must return a store, or a context manager that yields one"
    )
