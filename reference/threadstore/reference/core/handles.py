"""The sync and async APIs of the core. Both run the same operations."""

from collections.abc import AsyncIterable, AsyncIterator, Callable, Coroutine, Iterable, Iterator
from functools import wraps
from typing import Any, Concatenate, Unpack, overload

from threadstore.reference.core import admin, inputs, reading, runs, steps, tools, watching
from threadstore.reference.core import metadata as metadata_operations
from threadstore.reference.core.driver import Program, run_async, run_sync
from threadstore.reference.core.input_validation import BagInput
from threadstore.reference.core.opening import Opener, ThreadOptions
from threadstore.reference.core.session import Session
from threadstore.reference.core.state import ThreadState
from threadstore.reference.core.streaming import recorder
from threadstore.reference.core.streaming.recorder import FLUSH_EVERY, Chunk, StreamResult
from threadstore.reference.core.tickets import Ticket
from threadstore.reference.core.watching import POLL_SECONDS, Watcher
from threadstore.schemas import AsyncThreadStore, ThreadStore


class _Operation[**P, T]:
    """A method that blocks on a `ThreadHandle` and is awaited on an `AsyncThreadHandle`."""

    def __init__(self, program: Callable[Concatenate[Session, P], Program[T]]) -> None:
        @wraps(program)
        def call_sync(handle: ThreadHandle, /, *args: P.args, **kwargs: P.kwargs) -> T:
            return run_sync(handle._store, program(handle._session, *args, **kwargs))

        @wraps(program)
        async def call_async(handle: AsyncThreadHandle, /, *args: P.args, **kwargs: P.kwargs) -> T:
            return await run_async(handle._store, program(handle._session, *args, **kwargs))

        self._sync_method, self._async_method = call_sync, call_async

    @overload
    def __get__(self, handle: ThreadHandle, owner: type) -> Callable[P, T]: ...
    @overload
    def __get__(self, handle: AsyncThreadHandle, owner: type) -> Callable[P, Coroutine[Any, Any, T]]: ...
    @overload
    def __get__(self, handle: None, owner: type) -> Callable[..., Any]: ...
    def __get__(self, handle: Any, owner: type) -> Any:
        method: Any = self._async_method if issubclass(owner, AsyncThreadHandle) else self._sync_method
        return method.__get__(handle, owner)


class _Handle[StoreT]:
    """The operations that the sync and async handles share."""

    def __init__(self, store: StoreT, session: Session) -> None:
        self._store = store
        self._session = session
        self.thread_id: str = session.key["threadId"]

    get_state = _Operation(reading.get_state)
    refresh = _Operation(reading.refresh)
    model_context = _Operation(reading.model_context)
    wait_until_idle = _Operation(watching.wait_until_idle)

    send = _Operation(inputs.send)
    trigger = _Operation(inputs.trigger)
    admit = _Operation(inputs.admit)
    steer = _Operation(inputs.steer)
    recall = _Operation(inputs.recall)
    regenerate = _Operation(inputs.regenerate)

    record_step = _Operation(steps.record_step)
    record_reasoning_summary = _Operation(steps.record_reasoning_summary)
    record_lifecycle = _Operation(steps.record_lifecycle)

    begin_tool = _Operation(tools.begin_tool)
    record_tool_data = _Operation(tools.record_tool_data)
    record_tool_output = _Operation(tools.record_tool_output)
    record_tool_error = _Operation(tools.record_tool_error)
    suspend = _Operation(tools.suspend)

    wait = _Operation(runs.wait)
    pending_actions = _Operation(runs.pending_actions)
    submit_action = _Operation(runs.submit_action)
    cancel_action = _Operation(runs.cancel_action)
    resume = _Operation(runs.resume)
    renew = _Operation(runs.renew)
    keep_alive = _Operation(runs.keep_alive)
    recover = _Operation(runs.recover)
    complete = _Operation(runs.complete)
    fail = _Operation(runs.fail)
    stop = _Operation(runs.stop)

    set_title = _Operation(metadata_operations.set_title)
    merge_metadata = _Operation(metadata_operations.merge_metadata)
    merge_run_metadata = _Operation(metadata_operations.merge_run_metadata)
    merge_message_metadata = _Operation(metadata_operations.merge_message_metadata)
    merge_private_metadata = _Operation(metadata_operations.merge_private_metadata)
    private_metadata = _Operation(metadata_operations.private_metadata)
    lock = _Operation(admin.lock)
    unlock = _Operation(admin.unlock)
    add_admin_messages = _Operation(admin.add_admin_messages)
    delete = _Operation(admin.delete)


class ThreadHandle(_Handle[ThreadStore]):
    """A handle on one incarnation of one thread. Several OS threads may share it."""

    def record_stream(
        self,
        run: Ticket,
        chunks: Iterable[Chunk],
        *,
        metadata: BagInput | None = None,
        flush_every: int = FLUSH_EVERY,
    ) -> StreamResult:
        """Store `chunks` as one message per step. Accepted chunks are stored however the stream ends."""
        program = recorder.record_stream(self._session, run, iter(chunks), metadata, flush_every)
        return run_sync(self._store, program)

    def watch(self, *, interval: float = POLL_SECONDS) -> Iterator[ThreadState]:
        """Yield the current state, then each newer one that a poll finds, until the thread is deleted."""
        watcher = Watcher(self._session, interval)
        while state := run_sync(self._store, watcher.wait_for_next_state()):
            yield state


class AsyncThreadHandle(_Handle[AsyncThreadStore]):
    """The async equivalent of `ThreadHandle`."""

    async def record_stream(
        self,
        run: Ticket,
        chunks: AsyncIterable[Chunk],
        *,
        metadata: BagInput | None = None,
        flush_every: int = FLUSH_EVERY,
    ) -> StreamResult:
        """Store `chunks` as one message per step. Accepted chunks are stored however the stream ends."""
        program = recorder.record_stream(self._session, run, aiter(chunks), metadata, flush_every)
        return await run_async(self._store, program)

    async def watch(self, *, interval: float = POLL_SECONDS) -> AsyncIterator[ThreadState]:
        """Yield the current state, then each newer one that a poll finds, until the thread is deleted."""
        watcher = Watcher(self._session, interval)
        while state := await run_async(self._store, watcher.wait_for_next_state()):
            yield state


class Core(Opener[ThreadStore]):
    """One agent's threads on a sync provider. The scope must come from the server's own authorisation."""

    def create(
        self, scope_key: str, thread_id: str | None = None, **options: Unpack[ThreadOptions]
    ) -> ThreadHandle:
        """Create a thread and return its handle. Generate an id if `thread_id` is None."""
        return ThreadHandle(
            self._store, run_sync(self._store, self._create_session(scope_key, thread_id, options))
        )

    def open(self, scope_key: str, thread_id: str) -> ThreadHandle:
        """Return a handle on the current incarnation of an existing thread."""
        return ThreadHandle(self._store, run_sync(self._store, self._open_session(scope_key, thread_id)))


class AsyncCore(Opener[AsyncThreadStore]):
    """The equivalent of `Core` for an async provider."""

    async def create(
        self, scope_key: str, thread_id: str | None = None, **options: Unpack[ThreadOptions]
    ) -> AsyncThreadHandle:
        """Create a thread and return its handle. Generate an id if `thread_id` is None."""
        session = await run_async(self._store, self._create_session(scope_key, thread_id, options))
        return AsyncThreadHandle(self._store, session)

    async def open(self, scope_key: str, thread_id: str) -> AsyncThreadHandle:
        """Return a handle on the current incarnation of an existing thread."""
        return AsyncThreadHandle(
            self._store, await run_async(self._store, self._open_session(scope_key, thread_id))
        )
