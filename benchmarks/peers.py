"""Compares the reference stores with peer libraries, interleaved in one run: python -m benchmarks.peers

Prints each ratio against its target, and exits with 1 if one is missed. A ratio is the median of several
runs on new stores, as a peer's speed depends on which core its thread gets. The peers are in
requirements.txt. PostgreSQL and MongoDB are started from PATH; their rows are left out, with a note, if
they are not there.
"""

import asyncio
import os
import statistics
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import click
from benchmarks.subjects import (
    MAX_APPEND_COUNT,
    AsyncStoreSubject,
    BareMongo,
    BarePostgres,
    BenchmarkSubject,
    ConcurrentSubject,
    LangGraphSubject,
    SessionSubject,
    StoreSubject,
    check_equal,
)

from tests.reference.stores.servers import Mongo, Postgres, ServerNotInstalledError
from threadstore.reference import AsyncStore, PlannedStore, open_store

THREAD_SIZE = 1000
"""The contract's largest page, so that a store reads the whole thread in one call."""
CLIENT_COUNT = 16
"""The most that `threadstore bench` runs."""
BACKENDS = ("memory", "sqlite", "file", "postgresql", "mongodb")


class TimedOperation(NamedTuple):
    """One timed operation of a comparison."""

    call: Callable[[], Awaitable[object]]
    subject: BenchmarkSubject
    calls_per_round: int = MAX_APPEND_COUNT


class BenchmarkComparison(NamedTuple):
    """Two operations, and the bounds on the median time of `second` divided by that of `first`.

    The bounds are the project's speed goals. A comparison without one is only reported.
    """

    title: str
    first: TimedOperation
    second: TimedOperation
    min_ratio: float | None = None
    max_ratio: float | None = None


def compare_appends(title: str, *subjects: BenchmarkSubject, **bounds: float) -> BenchmarkComparison:
    """Return the comparison of the appends of two `subjects`."""
    first, second = (TimedOperation(subject.append, subject) for subject in subjects)
    return BenchmarkComparison(title, first, second, **bounds)


async def make_last_50_operation(subject: BenchmarkSubject) -> TimedOperation:
    """Check the subject's read of the last 50 messages, and return it as an operation."""
    check_equal(await subject.read_last(50), subject.make_history()[-50:])
    return TimedOperation(lambda: subject.read_last(50), subject)


async def make_read_all_operation(subject: BenchmarkSubject) -> TimedOperation:
    """Check the subject's read of the whole thread, and return it as an operation."""
    check_equal(await subject.read_all(), subject.make_history())
    return TimedOperation(subject.read_all, subject, 5)


async def iter_sqlite_comparisons(
    store: PlannedStore, directory: Path, exit_stack: ExitStack
) -> AsyncIterator[BenchmarkComparison]:
    """Yield the comparisons of the SQLite store with SQLiteSession and LangGraph."""
    adapter, session_path = AsyncStore(store), directory / "session.db"
    sync_subject, async_subject = StoreSubject(store, THREAD_SIZE), AsyncStoreSubject(adapter, THREAD_SIZE)
    session = await SessionSubject.create(exit_stack, session_path, THREAD_SIZE)
    for title, make_operation, subject, min_ratio in (
        ("last 50, against SQLiteSession", make_last_50_operation, sync_subject, 2.5),
        ("last 50 through AsyncStore, the same", make_last_50_operation, async_subject, None),
        ("whole thread, against SQLiteSession", make_read_all_operation, sync_subject, 1.8),
        ("whole through AsyncStore, the same", make_read_all_operation, async_subject, None),
    ):
        operations = await make_operation(subject), await make_operation(session)
        yield BenchmarkComparison(title, *operations, min_ratio)
    yield compare_appends("append, against SQLiteSession", sync_subject, session, min_ratio=1.3)
    yield compare_appends("append through AsyncStore, the same", async_subject, session)
    store_clients = ConcurrentSubject([AsyncStoreSubject(adapter, THREAD_SIZE) for _ in range(CLIENT_COUNT)])
    session_clients = ConcurrentSubject(
        [await SessionSubject.create(exit_stack, session_path, THREAD_SIZE) for _ in range(CLIENT_COUNT)]
    )
    appends = [TimedOperation(clients.append, clients, 1) for clients in (store_clients, session_clients)]
    yield BenchmarkComparison("160 appends by 16 tasks, the same", *appends, min_ratio=2)
    reads = [TimedOperation(clients.read_last_50, clients, 1) for clients in (store_clients, session_clients)]
    yield BenchmarkComparison("160 last 50s by 16 tasks, the same", *reads)
    graph = LangGraphSubject(exit_stack, directory / "graph.db", THREAD_SIZE)
    appends = [TimedOperation(sync_subject.append, sync_subject), TimedOperation(graph.append, graph, 2)]
    yield BenchmarkComparison("append, against LangGraph", *appends, min_ratio=30)


async def iter_comparisons(
    backend: str, directory: Path, exit_stack: ExitStack, large: int
) -> AsyncIterator[BenchmarkComparison]:
    """Yield the comparisons for `backend`, including a short thread against one of `large` messages."""
    if backend in ("postgresql", "mongodb"):
        server_class, bare_class = (Postgres, BarePostgres) if backend == "postgresql" else (Mongo, BareMongo)
        server = exit_stack.enter_context(server_class())
        store = exit_stack.enter_context(open_store(server.new_url()))
        bare = bare_class(exit_stack.enter_context(server.connect(server.new_url())), THREAD_SIZE)
        subject = StoreSubject(store, THREAD_SIZE)
        yield compare_appends("bare write, against append", bare, subject, max_ratio=1.5)
    elif backend == "sqlite":
        store = exit_stack.enter_context(open_store(f"sqlite:///{directory / 'threads.db'}"))
        async for comparison in iter_sqlite_comparisons(store, directory, exit_stack):
            yield comparison
    elif backend == "memory":
        store = open_store("memory://")
        session = await SessionSubject.create(exit_stack, ":memory:", THREAD_SIZE)
        subject = StoreSubject(store, THREAD_SIZE)
        yield compare_appends("append, against SQLiteSession", subject, session, min_ratio=3)
        subject = AsyncStoreSubject(AsyncStore(store), THREAD_SIZE)
        yield compare_appends("append through AsyncStore, the same", subject, session)
    else:
        store = open_store((directory / "threads").as_uri())
    subjects = StoreSubject(store, 100), StoreSubject(store, large)
    yield compare_appends(f"append at 100, against {large:,}", *subjects, max_ratio=1.5)
    reads = [await make_last_50_operation(subject) for subject in subjects]
    yield BenchmarkComparison(f"last 50 at 100, against {large:,}", *reads, max_ratio=1.5)


async def measure_medians(comparison: BenchmarkComparison, rounds: int) -> tuple[float, float]:
    """Return the median seconds of both operations. Their order alternates, and round 0 is a warm-up."""
    samples: tuple[list[float], list[float]] = ([], [])
    execution_order = list(zip((comparison.first, comparison.second), samples, strict=True))
    for round_number in range(rounds + 1):
        for operation, durations in execution_order:
            for _ in range(operation.calls_per_round):
                start_time = time.perf_counter()
                await operation.call()
                if round_number:
                    durations.append(time.perf_counter() - start_time)
            await operation.subject.undo_appends()
        execution_order.reverse()
    return statistics.median(samples[0]), statistics.median(samples[1])


def print_row(backend: str, comparison: BenchmarkComparison, runs: list[tuple[float, float]]) -> bool:
    """Print one table row, and return whether the median ratio meets its target."""
    ratios = [second / first for first, second in runs]
    ratio, (first, second) = statistics.median(ratios), map(statistics.median, zip(*runs, strict=True))
    is_met = (comparison.min_ratio or 0) <= ratio <= (comparison.max_ratio or ratio)
    bounds = {">=": comparison.min_ratio, "<=": comparison.max_ratio}
    target = " ".join(f"{operator} {bound}" for operator, bound in bounds.items() if bound)
    verdict = ("met" if is_met else "MISSED") if target else ""
    click.echo(
        f"| {backend:10} | {comparison.title:37} | {first * 1e3:8.3f} | {second * 1e3:9.3f} | {ratio:6.2f} "
        f"| {min(ratios):6.2f} | {max(ratios):7.2f} | {target:6} | {verdict:6} |"
    )
    return is_met


async def run_comparisons(
    backends: tuple[str, ...], runs: int, rounds: int, large: int, directory: str | None
) -> bool:
    """Run and print all comparisons, and return whether every target is met."""
    click.echo(
        f"| {'Store':10} | {'Comparison':37} "
        "| First ms | Second ms | Ratio  | Lowest | Highest | Target |        |"
    )
    click.echo("|" + "|".join("-" * width for width in (12, 39, 10, 11, 8, 8, 9, 8, 8)) + "|")
    all_met = True
    for backend in backends:
        results: dict[BenchmarkComparison, list[tuple[float, float]]] = {}
        try:
            for _ in range(runs):
                with tempfile.TemporaryDirectory(dir=directory) as run_directory, ExitStack() as exit_stack:
                    async for comparison in iter_comparisons(backend, Path(run_directory), exit_stack, large):
                        # Without its operations, which would keep this run's stores on the heap of the next.
                        heading = comparison._replace(first=None, second=None)
                        results.setdefault(heading, []).append(await measure_medians(comparison, rounds))
        except ServerNotInstalledError as reason:
            click.echo(f"{backend} was not measured: {reason}", err=True)
        for comparison, durations in results.items():
            all_met &= print_row(backend, comparison, durations)
    return all_met


@click.command(help=__doc__)
@click.argument("backends", nargs=-1, type=click.Choice(BACKENDS))
@click.option("--runs", default=5, show_default=True, type=click.IntRange(1))
@click.option("--rounds", default=25, show_default=True, type=click.IntRange(1))
@click.option(
    "--large",
    default=100_000,
    show_default=True,
    type=click.IntRange(50),
    help="Messages in the long thread.",
)
@click.option(
    "--directory",
    type=click.Path(exists=True, file_okay=False),
    help="Parent directory of the embedded stores' files.",
)
def main(backends: tuple[str, ...], runs: int, rounds: int, large: int, directory: str | None) -> None:
    """Run the comparisons with tracing off, so that the peers send nothing."""
    os.environ.update(
        OPENAI_AGENTS_DISABLE_TRACING="1", LANGSMITH_TRACING="false", LANGCHAIN_TRACING_V2="false"
    )
    all_met = asyncio.run(run_comparisons(backends or BACKENDS, runs, rounds, large, directory))
    raise SystemExit(0 if all_met else 1)


if __name__ == "__main__":
    main()
