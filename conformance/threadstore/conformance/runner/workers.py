"""Shares a run's jobs with other processes. Each takes the next job when it is free."""

import multiprocessing
import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.sharedctypes import Synchronized

import cloudpickle

from threadstore.conformance.execution.context import VerificationContext
from threadstore.conformance.execution.jobs import Job
from threadstore.conformance.execution.ledger import LedgerEntry, ThreadLedger
from threadstore.conformance.results.findings import RunResults
from threadstore.conformance.runner.channel import (
    Channel,
    ProcessFrozenError,
    compute_freeze_seconds,
    describe_exit,
    receive_messages,
)
from threadstore.conformance.runner.job_loop import open_verification, run_jobs
from threadstore.conformance.runner.plan import RunPlan
from threadstore.conformance.support.errors import SetupError
from threadstore.conformance.support.signals import TERMINATION_SIGNALS, install_handler
from threadstore.conformance.support.thread_pool import run_on_new_thread

_POLL_SECONDS = 0.02
"""Bounds how late the parent notices that the workers have finished."""
_EXIT_TIMEOUT_SECONDS = 2.0
"""How long a finished worker gets to exit. A provider's own threads may keep it alive for ever."""


def run_with_workers(
    verification: VerificationContext, plan: RunPlan, jobs: list[Job], on_start: Callable[[Job], None]
) -> None:
    """Run `jobs` in this process and `options.workers - 1` others, and merge their results."""
    try:
        arguments = cloudpickle.dumps((verification.target, plan, verification.capabilities))
    except Exception as error:
        raise SetupError(f"--workers needs a factory that can be sent to another process: {error}") from None
    next_index = multiprocessing.get_context("spawn").Value("i", 0)
    workers: list[_Worker] = []
    try:
        for _ in range(plan.options.workers - 1):
            workers.append(_Worker(verification, arguments, next_index))
        run_jobs(verification, _take_jobs(jobs, next_index), on_start)
        while not verification.halt_reason and not all(worker.results.done() for worker in workers):
            time.sleep(_POLL_SECONDS)
    finally:
        for worker in workers:
            worker.halt(verification.halt_reason or "the run was interrupted")
        for worker in workers:
            verification.results.merge(worker.join())


class _Worker:
    """The parent's handle on one worker process."""

    def __init__(
        self, verification: VerificationContext, arguments: bytes, next_index: Synchronized[int]
    ) -> None:
        context = multiprocessing.get_context("spawn")
        self._verification = verification
        self._connection, child_connection = context.Pipe()
        self._process = context.Process(
            target=_run_worker,
            args=(verification.target.working_directory, arguments, next_index, child_connection),
        )
        self._process.start()
        child_connection.close()
        self.results = run_on_new_thread(self._receive_results)

    def halt(self, reason: str) -> None:
        """Tell the worker to halt, unless it has exited."""
        with suppress(OSError):
            self._connection.send(reason)

    def join(self) -> RunResults:
        """Wait until the worker has deleted its threads, and return its results."""
        results = self.results.result()
        self._process.join(_EXIT_TIMEOUT_SECONDS)
        self._process.kill()
        return results

    def _receive_results(self) -> RunResults:
        """Return the worker's results. If it dies or freezes, the jobs that it took count as unfinished."""
        verification, freeze_seconds = (
            self._verification,
            compute_freeze_seconds(self._verification.options.timeout),
        )
        try:
            for message in receive_messages(self._connection, freeze_seconds, self._process.is_alive):
                if isinstance(message, LedgerEntry):
                    verification.ledger.apply_entry(message)
                else:
                    results: RunResults = message[0]
                    verification.halt(message[1])
                    return results
            self._process.join(_EXIT_TIMEOUT_SECONDS)
            verification.halt(describe_exit(self._process.exitcode or 0))
        except ProcessFrozenError as error:
            verification.halt(str(error))
        return RunResults()


def _take_jobs(jobs: list[Job], next_index: Synchronized[int]) -> Iterator[Job]:
    while True:
        with next_index.get_lock():
            index = next_index.value
            next_index.value += 1
        if index >= len(jobs):
            return
        yield jobs[index]


def _run_worker(
    working_directory: os.PathLike[str],
    arguments: bytes,
    next_index: Synchronized[int],
    connection: Connection,
) -> None:
    # A signal to the process group must not end a worker before it has deleted its threads.
    install_handler([signal.SIGINT, *TERMINATION_SIGNALS], lambda signal_number, frame: None)
    channel = Channel(connection)
    os.chdir(working_directory)
    target, plan, capabilities = cloudpickle.loads(arguments)
    with open_verification(target, plan.options, ThreadLedger(channel.send)) as verification:
        verification.set_capabilities(capabilities)
        run_on_new_thread(lambda: _wait_for_halt(connection, verification))
        # A worker that cannot connect, as at a server's connection limit, leaves the jobs to the others.
        with suppress(SetupError):
            verification.instances.get_instance()
            run_jobs(
                verification,
                _take_jobs(plan.list_jobs(capabilities), next_index),
                lambda job: None,
            )
    channel.send((verification.results, verification.halt_reason))


def _wait_for_halt(connection: Connection, verification: VerificationContext) -> None:
    try:
        verification.halt(connection.recv())
    except EOFError, OSError:
        verification.halt("the run has ended")
