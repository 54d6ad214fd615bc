"""Opens several instances concurrently, before any other access to the backend.

This precedes `describe`, and can destroy the data of a store that is not shared, so it runs only under
`--require shared`.
"""

import gc
import threading
import time
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue

from threadstore.conformance.execution.context import JobContext, RunHalted
from threadstore.conformance.oracle.calls import CallRecord
from threadstore.conformance.oracle.concurrent.checker import check_history
from threadstore.conformance.results.findings import RACE_CALL_COUNT_KEY, Finding
from threadstore.conformance.rules import Rule
from threadstore.conformance.shrinking.history_evidence import (
    RoundOrigin,
    find_violation,
    make_history_finding,
)
from threadstore.conformance.suites.concurrent import client_operations
from threadstore.conformance.suites.concurrent.rounds import (
    NoProgressError,
    RaceClient,
    RaceRound,
    RoundAborted,
)
from threadstore.conformance.support.errors import SetupError
from threadstore.conformance.support.thread_pool import run_on_new_thread
from threadstore.conformance.targets import Connection, ProviderFault, ProviderRefusal

OPENING_JOB_NAME = "opening together"

_INSTANCE_COUNT = 4
"""Enough for opens to overlap, and few enough for the connection limit of a small server."""
_MIN_OPEN_WAIT_SECONDS = 0.5
"""The minimum wait for a pending open, before closing continues on a background thread."""


def run_opening_race(job_context: JobContext) -> None:
    """Report an instance that fails to open or sees other data. Raise `SetupError` if none opens alone."""
    if finding := check_concurrent_opens(job_context):
        job_context.report_finding(finding)


def check_concurrent_opens(job_context: JobContext) -> Finding | None:
    """Open instances concurrently, and return a finding if one fails to open or sees different data."""
    opener = _ConcurrentOpener(job_context)
    while opener.pending_count and not opener.instances:
        opener.wait_for_open()
    if not opener.instances:
        return (
            _make_finding(job_context, opener.calls)
            if _claims_shared(job_context, job_context.instances.get_instance())
            else None
        )
    if not _claims_shared(job_context, opener.instances[0]):
        opener.close_all()
        job_context.instances.get_instance()
        return None
    while opener.pending_count:
        opener.wait_for_open()
    job_context.results.check_counts[Rule.SHARED_INSTANCES] += _INSTANCE_COUNT
    try:
        finding = _make_finding(job_context, opener.calls) or _compare_instances(
            job_context, opener.instances
        )
    finally:
        opener.close_all()
    return finding


class _ConcurrentOpener:
    """Opens `_INSTANCE_COUNT` instances on separate threads, and collects the results."""

    def __init__(self, job_context: JobContext) -> None:
        self._job_context = job_context
        self._start_time = time.monotonic()
        self._barrier = threading.Barrier(_INSTANCE_COUNT)
        # Futures would keep a store referenced, and one without `close` may hold a lock until collected.
        self._open_results: SimpleQueue[Connection | None] = SimpleQueue()
        self.pending_count = _INSTANCE_COUNT
        self.instances: list[Connection] = []
        self.calls: list[CallRecord] = []
        for index in range(_INSTANCE_COUNT):
            run_on_new_thread(partial(self._open_instance, index))

    def wait_for_open(self, timeout_seconds: float | None = None) -> None:
        """Wait for the next open to succeed or fail. Raise `Empty` after `timeout_seconds`."""
        connection = self._open_results.get(timeout=timeout_seconds)
        self.pending_count -= 1
        self.instances += [connection] if connection else []

    def close_all(self) -> None:
        """Close every instance. A pending open may block until another instance closes, or indefinitely."""
        timeout_seconds = max(_MIN_OPEN_WAIT_SECONDS, time.monotonic() - self._start_time)
        try:
            self._close_instances(timeout_seconds)
        except Empty:
            run_on_new_thread(partial(self._close_instances, None))
        if any(not call.succeeded for call in self.calls):
            gc.collect()

    def _close_instances(self, timeout_seconds: float | None) -> None:
        while self.instances or self.pending_count:
            if self.instances:
                self.instances.pop().close(self._job_context.timeout)
                continue
            try:
                self.wait_for_open(0.05)
            except Empty:
                gc.collect()
                self.wait_for_open(timeout_seconds)

    def _open_instance(self, index: int) -> None:
        self._barrier.wait()
        call = CallRecord("open", {}, index, index, self._get_elapsed_ms())
        self.calls.append(call)
        connection = None
        try:
            connection = self._job_context.target.open(self._job_context.timeout)
            call.result, call.outcome = {}, "success"
        except SetupError as error:
            call.outcome, call.detail = "fault", error.detail
            call.message = f"failed during concurrent opens, although a single open succeeds: {error.message}"
        finally:
            call.end_ms = self._get_elapsed_ms()
            self._open_results.put(connection)

    def _get_elapsed_ms(self) -> float:
        return round((time.monotonic() - self._start_time) * 1000, 3)


def _claims_shared(job_context: JobContext, connection: Connection) -> bool:
    """Return whether `describe` lists `shared`. Other checks report an invalid description."""
    describe_future = run_on_new_thread(partial(connection.call, "describe", {}))
    with suppress(ProviderRefusal, ProviderFault, TimeoutError, TypeError, KeyError):
        capabilities = describe_future.result(job_context.timeout)["capabilities"]
        return isinstance(capabilities, list) and "shared" in capabilities
    return False


def _compare_instances(job_context: JobContext, instances: list[Connection]) -> Finding | None:
    """Create and read a thread on each instance, then read it from the next. Return any finding."""
    race_round = RaceRound(
        job_context, instances, f"{job_context.seed}/{OPENING_JOB_NAME}", 0, is_serial=True
    )
    keys = [race_round.make_key(f"t{index}") for index in range(_INSTANCE_COUNT)]

    async def create_threads(client: RaceClient) -> None:
        for index, key in enumerate(keys):
            race_round.instances = {index: instances[index]}
            await client.call_with_retry("createThread", client_operations.make_create_request(client, key))
            await client_operations.read_full_thread(client, key)

    async def read_from_next_instance(client: RaceClient) -> None:
        for index, key in enumerate(keys):
            next_index = (index + 1) % _INSTANCE_COUNT
            race_round.instances = {next_index: instances[next_index]}
            await client_operations.read_full_thread(client, key)

    finding = None
    with suppress(RoundAborted, NoProgressError, RunHalted):
        race_round.run_clients(create_threads)
        if not check_history(race_round.calls):  # other checks report single-instance violations
            with suppress(RoundAborted):
                race_round.run_clients(read_from_next_instance)
            finding = _make_finding(job_context, race_round.calls)
    job_context.results.figures[RACE_CALL_COUNT_KEY] += sum(
        not call.is_indeterminate for call in race_round.calls
    )
    if any(call.outcome in ("unavailable", "unanswered") for call in race_round.calls):
        job_context.mark_inconclusive(
            [Rule.SHARED_INSTANCES], "concurrently opened instances timed out or returned unavailable"
        )
    return finding


def _make_finding(job_context: JobContext, calls: list[CallRecord]) -> Finding | None:
    origin: RoundOrigin = {"job": OPENING_JOB_NAME, "seed": job_context.seed, "heat": 0}
    return (
        make_history_finding(violation, calls, origin, Rule.SHARED_INSTANCES)
        if (violation := find_violation(calls))
        else None
    )
