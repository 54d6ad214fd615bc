"""Runs clients concurrently and records their calls.

A client's script is a coroutine function, so that one script serves every provider. For an async Python
provider, the scripts are tasks on its event loop. Otherwise each runs on its own OS thread, where no
`await` suspends.
"""

import asyncio
import inspect
import sys
import threading
import time
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import Future, wait
from contextlib import nullcontext, suppress
from functools import partial
from itertools import count
from random import Random
from typing import Any

from threadstore.conformance.execution.context import JobContext
from threadstore.conformance.execution.recording import record_error
from threadstore.conformance.oracle.calls import CallRecord
from threadstore.conformance.oracle.concurrent.history import validate_result
from threadstore.conformance.suites.concurrent.preemption import PreemptionInjector
from threadstore.conformance.support.tags import generate_tag, make_scope_key
from threadstore.conformance.support.thread_pool import run_on_pooled_thread
from threadstore.conformance.targets import Connection, ProviderFault, ProviderRefusal
from threadstore.conformance.targets.exceptions import translate_exception
from threadstore.conformance.targets.python import PythonConnection
from threadstore.schemas import OPERATIONS, ReadResult
from threadstore.schemas.strict_json import make_strict_copy
from threadstore.schemas.validation import get_type_adapter
from threadstore.schemas.values import JsonObject

ClientCoroutine = Coroutine[Any, Any, None]
ClientScript = Callable[["RaceClient"], ClientCoroutine]

_SWITCH_INTERVAL_SECONDS = 5e-5
"""A hundredth of Python's default, so that threads interleave within short calls."""
_POLL_INTERVAL_SECONDS = 0.05
"""Trades idle wake-ups against the delay in detecting a stall."""
_MAX_PAUSE_SECONDS = 0.02
"""Keeps one slow write from lengthening the pauses that follow it."""


class RoundAborted(Exception):
    """The round ended early, because of a provider fault or because another client stopped."""


class NoProgressError(Exception):
    """For a whole timeout, no call returned anything but `unavailable`."""

    def __init__(self, stalled_calls: list[CallRecord]) -> None:
        super().__init__()
        self.stalled_calls = stalled_calls

    def record_fault(self, circumstance: str, timeout_seconds: float) -> None:
        """Mark the oldest stalled call as a fault. Call it only after the stall has been reproduced."""
        call = min(self.stalled_calls, key=lambda call: call.start_ms)
        description = "returned only unavailable" if call.outcome == "unavailable" else "did not return"
        call.result, call.outcome, call.message = (
            None,
            "fault",
            f"{description} for {timeout_seconds:g} s {circumstance}",
        )


class RaceRound:
    """One short execution of a race, on its own keys."""

    def __init__(
        self,
        job_context: JobContext,
        instances: Sequence[Connection],
        seed: str,
        index: int,
        *,
        is_serial: bool = False,
        injects_faults: bool = True,
    ) -> None:
        self.job_context = job_context
        self.instances = dict(enumerate(instances))
        """The open instances, by their number in the history."""
        self.seed = seed
        self.index = index
        self.random = Random(f"{seed}/{index}")
        self.is_serial = is_serial
        """Whether a lock serialises the clients' calls."""
        self.injects_faults = injects_faults
        """Whether the workload performs its kills or cancellations."""
        self.is_killing = False
        self.last_write_seconds = 0.0
        """The duration of the latest successful write."""
        self.calls: list[CallRecord] = []
        self.marker_counter = count()
        self._tag = generate_tag()
        get_type_adapter(ReadResult)  # build it now, or every client would do so during the race
        self._start_time = time.perf_counter()

    def get_elapsed_ms(self) -> float:
        """Return the time since the round started."""
        return round((time.perf_counter() - self._start_time) * 1000, 3)

    def make_key(self, name: str, scope: str = "a") -> JsonObject:
        """Return a key, tracked for clean-up. The tag protects real threads if a store ignores scopes."""
        thread_id = f"{name}-{self._tag}"
        self.job_context.track_thread(make_scope_key(self._tag, scope), thread_id)
        return {"scopeKey": make_scope_key(self._tag, scope), "threadId": thread_id}

    def run_clients(self, *scripts: ClientScript) -> None:
        """Run `scripts` concurrently until all end. Raise `RoundAborted` or `NoProgressError` on failure."""
        self.job_context.raise_if_halted()
        _Phase(self, len(scripts)).run_clients(scripts)


class _Phase:
    """The state that the clients of one `run_clients` call share."""

    def __init__(self, race_round: RaceRound, client_count: int) -> None:
        self.race_round = race_round
        first_instance, *_ = instances = race_round.instances.values()
        python_instances = [instance for instance in instances if isinstance(instance, PythonConnection)]
        is_all_async = (
            isinstance(first_instance, PythonConnection)
            and first_instance.is_async
            and len(python_instances) == len(instances)
        )
        self.loop = python_instances[0].loop if is_all_async and not race_round.is_serial else None
        self.call_lock = threading.Lock() if race_round.is_serial else nullcontext()
        self.thread_barrier = threading.Barrier(client_count)
        self.task_barrier = asyncio.Barrier(client_count)
        self.has_concurrent_clients = client_count > 1 and not race_round.is_serial
        self.is_stopping = False
        self.is_abandoned = False
        self.last_reply_time = time.monotonic()

    def run_clients(self, scripts: Sequence[ClientScript]) -> None:
        """Run one client for each script, and watch for a stall."""
        clients = [RaceClient(self, index) for index in range(len(scripts))]
        coroutines = [
            self._run_script(script, client) for script, client in zip(scripts, clients, strict=True)
        ]
        previous_interval = sys.getswitchinterval()
        sys.setswitchinterval(_SWITCH_INTERVAL_SECONDS)
        futures: list[Future[None]] = []
        try:
            futures += map(self._start_coroutine, coroutines)
            while wait(futures, _POLL_INTERVAL_SECONDS).not_done:
                if time.monotonic() - self.last_reply_time > self.race_round.job_context.timeout:
                    self.is_abandoned = True
                    last_calls = (client.last_call for client in clients if client.last_call)
                    raise NoProgressError(
                        [call for call in last_calls if call.outcome in ("unanswered", "unavailable")]
                    )
        except KeyboardInterrupt:
            # Wait for the calls in flight, or the clean-up could miss the threads that they create.
            self.is_stopping = True
            self.thread_barrier.abort()
            wait(futures, self.race_round.job_context.timeout)
            raise
        finally:
            self.is_abandoned = True
            self.thread_barrier.abort()
            sys.setswitchinterval(previous_interval)
            for future in futures:
                future.cancel()  # cancels a stalled task
        for future in futures:
            future.result()
        if self.is_stopping:
            raise RoundAborted

    def _start_coroutine(self, coroutine: ClientCoroutine) -> Future[None]:
        return (
            asyncio.run_coroutine_threadsafe(coroutine, self.loop)
            if self.loop
            else run_on_pooled_thread(partial(_run_without_suspending, coroutine))
        )

    async def _run_script(self, script: ClientScript, client: RaceClient) -> None:
        try:
            await client.wait_at_barrier()
            await script(client)
        except BaseException as error:
            self.is_stopping = True
            self.thread_barrier.abort()
            if self.loop:
                await self.task_barrier.abort()
            if not isinstance(
                error, RoundAborted | threading.BrokenBarrierError | asyncio.BrokenBarrierError
            ):
                raise


class RaceClient:
    """Makes one call at a time, each on a random instance."""

    def __init__(self, phase: _Phase, index: int) -> None:
        self._phase = phase
        self.race_round = race_round = phase.race_round
        self.index = index
        self.random = Random(race_round.random.random())
        self.last_call: CallRecord | None = None
        injects_preemption = race_round.index % 2 and phase.has_concurrent_clients
        self._preemption_injector = (
            PreemptionInjector(Random(race_round.random.random())) if injects_preemption else None
        )

    def generate_marker(self) -> str:
        """Return a string that is unique within the round, to identify a write."""
        return f"w{next(self.race_round.marker_counter)}"

    async def wait_at_barrier(self) -> None:
        """Wait until every client has reached the barrier."""
        if self._phase.loop:
            await self._phase.task_barrier.wait()
        else:
            self._phase.thread_barrier.wait()

    async def pause(self, seconds: float | None = None) -> None:
        """Sleep for `seconds`, by default a random fraction of the latest write's duration."""
        if seconds is None:
            seconds = min(self.random.random() * self.race_round.last_write_seconds, _MAX_PAUSE_SECONDS)
        if not self._phase.loop:
            time.sleep(seconds)
        elif seconds > 0.001:
            await asyncio.sleep(seconds)
        else:  # below the resolution of the event loop's timers
            for _ in range(self.random.randint(1, 4)):
                await asyncio.sleep(0)

    async def call_with_retry(self, operation: str, request: JsonObject) -> CallRecord:
        """Retry the call with backoff while it returns `unavailable`, or until the round stalls."""
        delay_seconds = 0.002
        while (call := await self.call(operation, request)).outcome == "unavailable":
            await self.pause(delay_seconds)
            delay_seconds = min(2 * delay_seconds, 0.25)
        return call

    async def call(
        self, operation: str, request: JsonObject, wrap_call: Callable[[Any], Any] | None = None
    ) -> CallRecord:
        """Make and record a call. `wrap_call` wraps an async provider's coroutine, and may cancel it."""
        phase, race_round = self._phase, self.race_round
        if phase.loop:
            for _ in range(self.random.choice((0, 0, 1, 2))):
                await asyncio.sleep(0)
        instance_number = self.random.choice(list(race_round.instances))
        connection, request_copy = race_round.instances[instance_number], make_strict_copy(request)[0]
        with phase.call_lock:
            if phase.is_stopping or phase.is_abandoned:
                raise RoundAborted
            self.last_call = call = CallRecord(
                operation, request, instance_number, self.index, race_round.get_elapsed_ms()
            )
            race_round.calls.append(call)
            try:
                reply = await self._send_request(connection, operation, request_copy, wrap_call)
            except (ProviderRefusal, ProviderFault, CallCancelled) as error:
                reply = error
            end_ms = race_round.get_elapsed_ms()
        if phase.is_abandoned:
            raise RoundAborted
        call.end_ms = end_ms
        self._record_reply(call, reply)
        if call.outcome == "fault":
            raise RoundAborted
        if call.outcome != "unavailable":
            phase.last_reply_time = time.monotonic()
        if call.succeeded and call.is_write:
            race_round.last_write_seconds = (end_ms - call.start_ms) / 1000
        return call

    async def _send_request(
        self, connection: Connection, operation: str, request: JsonObject, wrap_call: Any
    ) -> Any:
        if not isinstance(connection, PythonConnection):
            return connection.call(operation, request)
        if not self._phase.loop:
            return (
                self._preemption_injector.call(connection, operation, request)
                if self._preemption_injector
                else connection.call(operation, request)
            )

        async def invoke_provider() -> Any:
            try:
                reply = getattr(connection.store, OPERATIONS[operation].method)(request)
                return (
                    await (wrap_call(reply) if wrap_call else reply) if inspect.isawaitable(reply) else reply
                )
            except CallCancelled, GeneratorExit:
                raise
            except BaseException as error:
                raise translate_exception(error) from None

        # As in `connection.call`, the call has a task of its own and the factory's context variables.
        return await asyncio.create_task(invoke_provider(), context=connection.context.copy())

    def _record_reply(self, call: CallRecord, reply: Any) -> None:
        if isinstance(reply, CallCancelled):
            call.outcome = "cancelled"
        elif isinstance(reply, ProviderRefusal | ProviderFault):
            record_error(call, reply)
            if self.race_round.is_killing and call.is_indeterminate:
                call.outcome, call.message, call.detail = "killed", "", ""
        else:
            result, faults = validate_result(call.operation, reply)
            if faults:
                call.outcome, call.message = "fault", f"returned a malformed result: {faults[0]}"
            else:
                call.result, call.outcome = result, "success"


class CallCancelled(Exception):
    """The kit cancelled the call, and it did not finish."""


def _run_without_suspending(coroutine: ClientCoroutine) -> None:
    """Run a coroutine in which no `await` suspends, as on a client's own thread."""
    with suppress(StopIteration):
        coroutine.send(None)
