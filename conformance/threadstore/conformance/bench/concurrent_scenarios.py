"""Scenarios with several clients at once. A sample is a burst of a few operations from each."""

import threading
from collections.abc import Callable, Generator, Sequence
from functools import partial
from time import perf_counter
from typing import Any, NamedTuple

from threadstore.conformance.bench.fixture import BenchmarkFixture
from threadstore.conformance.bench.plan import Point
from threadstore.conformance.bench.reads import check_last_page
from threadstore.conformance.bench.scenario import Sample
from threadstore.conformance.bench.thread import PAGE_SIZE, Thread, WrongResultError, check_equal
from threadstore.conformance.records import insert
from threadstore.conformance.support.thread_pool import run_on_new_thread
from threadstore.conformance.support.timeouts import run_with_timeouts
from threadstore.conformance.targets import ProviderRefusal
from threadstore.schemas.values import JsonObject

BURST_SIZE = 8
"""Operations per client in one sample. It also bounds how far a thread grows before it is truncated."""

Operation = Callable[[], Any]


class TimedCall(NamedTuple):
    """One completed operation, with its `perf_counter` start and end."""

    start: float
    end: float
    result: Any


class Burst(NamedTuple):
    """The completed operations of one sample, by client."""

    clients: list[list[TimedCall]]

    @property
    def latencies(self) -> list[float]:
        """The duration of each operation, in seconds."""
        return [call.end - call.start for client in self.clients for call in client]

    @property
    def seconds(self) -> float:
        """The time from the first operation's start to the last one's end."""
        start = min(client[0].start for client in self.clients)
        return max(client[-1].end for client in self.clients) - start


def sample_append_apart(fixture: BenchmarkFixture, point: Point) -> Sample:
    """Time concurrent appends, each client to its own thread."""
    threads = _get_client_threads(fixture, point)
    batches = [[thread.conversation.make_answer() for _ in range(BURST_SIZE)] for thread in threads]
    pairs = list(zip(threads, batches, strict=True))
    clients = [[partial(thread.commit, insert(message)) for message in batch] for thread, batch in pairs]
    yield from _run_burst(fixture, clients)
    for thread, batch in pairs:
        thread.check_last_messages(*batch)
        thread.truncate_from(batch[0])


def sample_append_together(fixture: BenchmarkFixture, point: Point) -> Sample:
    """Time concurrent appends to one thread, including retries."""
    thread = fixture.get_thread(point.messages)
    writers = [_Writer(fixture, thread, point.clients * BURST_SIZE) for _ in range(point.clients)]
    make_answer = thread.conversation.make_answer
    clients = [[partial(writer.append, make_answer()) for _ in range(BURST_SIZE)] for writer in writers]
    burst = yield from _run_burst(fixture, clients)
    commit_results = [call.result for client in burst.clients for call in client]
    commit_results.sort(key=lambda outcome: outcome[0]["version"]["revision"])
    revisions = [thread.revision + offset + 1 for offset in range(len(commit_results))]
    actual_revisions = [root["version"]["revision"] for root, _ in commit_results]
    check_equal("the revisions of the commits", revisions, actual_revisions)
    thread.root, thread.revision = commit_results[-1][0], revisions[-1]
    thread.check_last_messages(*(message for _, message in commit_results))
    thread.truncate_from(commit_results[0][1])


class _Writer:
    """Appends as an application would: after a conflict it rereads the version and retries."""

    def __init__(self, fixture: BenchmarkFixture, thread: Thread, total_commit_count: int) -> None:
        self._fixture = fixture
        self._thread = thread
        self._version = thread.root["version"]
        self._total_commit_count = total_commit_count

    def append(self, message: JsonObject) -> tuple[JsonObject, JsonObject]:
        # Each conflict means that another commit succeeded, so the total commit count bounds the retries.
        """Append `message`, and return the new root and `message`."""
        for _ in range(self._total_commit_count):
            try:
                root = self._thread.commit_at_version(self._version, insert(message))
            except ProviderRefusal as refusal:
                if refusal.code != "version_conflict" or self._fixture.is_closing:
                    raise
                self._version = self._thread.read()["thread"]["version"]
            else:
                if (revision := root["version"]["revision"]) != self._version["revision"] + 1:
                    raise WrongResultError(
                        f"a commit on revision {self._version['revision']} produced revision {revision}"
                    )
                self._version = root["version"]
                return root, message
        raise WrongResultError(
            f"a commit got {self._total_commit_count} version conflicts, more than there were other commits"
        )


def sample_read_apart(fixture: BenchmarkFixture, point: Point) -> Sample:
    """Time concurrent reads of the last page, each client from its own thread."""
    return _sample_reads(fixture, _get_client_threads(fixture, point))


def sample_read_together(fixture: BenchmarkFixture, point: Point) -> Sample:
    """Time concurrent reads of one thread's last page."""
    return _sample_reads(fixture, [fixture.get_thread(point.messages)] * point.clients)


def _sample_reads(fixture: BenchmarkFixture, threads: list[Thread]) -> Sample:
    """Time concurrent reads. A client retains all ids but only one page, to exclude GC time."""

    def read_last_page(thread: Thread, is_retained: bool) -> tuple[list[str], list[JsonObject] | None]:
        page = thread.read_records(PAGE_SIZE, order="desc")
        return [envelope["message"]["id"] for envelope in page], page if is_retained else None

    retained_index = fixture.random.randrange(BURST_SIZE)
    clients = [
        [partial(read_last_page, thread, index == retained_index) for index in range(BURST_SIZE)]
        for thread in threads
    ]
    burst = yield from _run_burst(fixture, clients)
    for thread, calls in zip(threads, burst.clients, strict=True):
        ids, page = calls[retained_index].result
        check_last_page(thread, page)
        for call in calls:
            check_equal("the ids of a repeated read", ids, call.result[0])


def _get_client_threads(fixture: BenchmarkFixture, point: Point) -> list[Thread]:
    return [fixture.get_thread(point.messages, f"client{index}") for index in range(point.clients)]


def _run_burst(
    fixture: BenchmarkFixture, clients: Sequence[Sequence[Operation]]
) -> Generator[Operation, Any, Burst]:
    """Start one OS thread per client, then yield the timed operation that releases and joins them."""
    start_barrier = threading.Barrier(len(clients) + 1)

    def run_client(operations: Sequence[Operation]) -> list[TimedCall]:
        start_barrier.wait()
        calls = []
        for operation in operations:
            if fixture.is_closing:
                break
            start = perf_counter()
            result = operation()
            calls.append(TimedCall(start, perf_counter(), result))
        return calls

    def release_clients() -> Burst:
        start_barrier.wait()
        return Burst([future.result() for future in futures])

    futures = fixture.client_futures = [
        run_on_new_thread(partial(run_with_timeouts, partial(run_client, operations)))
        for operations in clients
    ]
    try:
        burst: Burst = yield release_clients
    finally:
        start_barrier.abort()
    return burst
