"""Measures the concurrent checks alone: how often each race mutant fails, and each correct store passes."""

import multiprocessing
import shlex
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any

import click

from threadstore.conformance.execution.context import JobContext, RunHalted
from threadstore.conformance.execution.ledger import ThreadLedger
from threadstore.conformance.results.findings import RunResults
from threadstore.conformance.runner.description import describe_provider
from threadstore.conformance.runner.job_loop import open_verification
from threadstore.conformance.selftest.registry import list_mutants
from threadstore.conformance.settings.options import Options
from threadstore.conformance.suites.concurrent.jobs import list_race_jobs
from threadstore.conformance.suites.concurrent.opening import run_opening_race
from threadstore.conformance.support.timeouts import CallTimeoutError, run_with_timeouts
from threadstore.conformance.targets import command_target, resolve_target
from threadstore.reference import open_async_store

_MIN_DETECTION_RATE = 0.95
"""Detection depends on thread scheduling, so one miss in the default 20 runs is allowed."""
_SERVE_COMMAND = [sys.executable, "-c", "from threadstore.conformance.cli import main; main()", "serve"]

CONFORMING_STORES: dict[str, Callable[[Path], Any]] = {
    "memory": lambda directory: "memory://",
    "async-memory": lambda directory: partial(open_async_store, "memory://"),
    "sqlite": lambda directory: f"sqlite:///{directory}/threads.db",
    "wire-memory": lambda directory: command_target(shlex.join([*_SERVE_COMMAND, "memory://"])),
}


@contextmanager
def open_job_context(
    target: Any, seed: int = 0, profile: str = "standard", timeout: float = 10, is_shared: bool = False
) -> Iterator[JobContext]:
    """Yield one context for all races on a provider. With `is_shared`, run the opening race first."""
    options = Options(seed=seed, profile=profile, timeout=timeout)
    with open_verification(resolve_target(target), options, ThreadLedger()) as verification:
        with verification.open_job() as opening_context:
            if is_shared:
                run_opening_race(opening_context)
        describe_provider(verification)
        with verification.open_job() as job_context:
            job_context.results.merge(opening_context.results)
            yield job_context


def run_checks(job_context: JobContext, only: Collection[str] = ()) -> RunResults:
    """Run the jobs that apply, up to the first finding."""
    for job in list_race_jobs(job_context.profile):
        if job_context.results.findings or not set(job.required_capabilities) <= job_context.capabilities:
            continue
        try:
            if not only or job.name in only:
                job.run(job_context)
            if not job_context.results.findings:
                run_with_timeouts(job_context.delete_threads)
        except (CallTimeoutError, RunHalted) as error:
            job_context.mark_inconclusive(job.rules, str(error))
            break
    return job_context.results


def get_verdict(results: RunResults) -> str:
    """Return the first violated rule, or else `inconclusive` or `pass`."""
    if results.findings:
        return results.findings[0].rule
    return "inconclusive" if results.inconclusive_reasons or results.blockers else "pass"


def _run_busy_loop() -> None:
    while True:
        pass


@click.command(help=__doc__)
@click.argument("patterns", nargs=-1)
@click.option("--runs", default=20, show_default=True, help="Runs of each store.")
@click.option("--seed", "first_seed", default=0, show_default=True, help="The seed of the first run.")
@click.option("--load", default=0, show_default=True, help="Processes that keep a core busy meanwhile.")
@click.option("--timeout", default=10.0, show_default=True, help="Seconds for one call.")
@click.option("--job", "jobs", multiple=True, help="Run only the jobs with these names.")
def main(
    patterns: tuple[str, ...], jobs: tuple[str, ...], runs: int, first_seed: int, load: int, timeout: float
) -> None:
    """Print the verdict counts of each store, and exit with 1 if too few are correct."""
    stores = [
        (mutant.name, mutant.make_factory, mutant.rules)
        for mutant in list_mutants()
        if not mutant.is_sequential
    ]
    stores += [(name, factory, ("pass",)) for name, factory in CONFORMING_STORES.items()]
    for _ in range(load):
        multiprocessing.Process(target=_run_busy_loop, daemon=True).start()
    has_missed_target = False
    for name, factory, expected_verdicts in stores:
        if patterns and not any(fnmatchcase(name, pattern) for pattern in patterns):
            continue
        verdicts: Counter[str] = Counter()
        is_shared = name == "sqlite" or "shared.instances" in expected_verdicts
        start_time = time.monotonic()
        for seed in range(first_seed, first_seed + runs):
            with tempfile.TemporaryDirectory() as directory:
                with open_job_context(
                    factory(Path(directory)), seed, timeout=timeout, is_shared=is_shared
                ) as job_context:
                    verdicts[get_verdict(run_checks(job_context, jobs))] += 1
                results = job_context.results
                if name in CONFORMING_STORES and get_verdict(results) != "pass":
                    click.echo(f"seed {seed}: {results.findings or results.inconclusive_reasons}", err=True)
        correct_count = sum(verdicts[rule] for rule in expected_verdicts)
        has_missed_target |= correct_count < (
            runs if name in CONFORMING_STORES else _MIN_DETECTION_RATE * runs
        )
        seconds = (time.monotonic() - start_time) / runs
        counts = ", ".join(f"{count} {rule}" for rule, count in verdicts.most_common())
        click.echo(f"{name:28} {correct_count:3}/{runs}  {seconds:5.1f} s per run  {counts}")
    sys.exit(has_missed_target)


if __name__ == "__main__":
    main()
