"""One run, from opening the provider to the report."""

import os
import time
import warnings
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress

from threadstore.conformance.execution.context import VerificationContext
from threadstore.conformance.execution.jobs import Job
from threadstore.conformance.execution.ledger import ThreadLedger
from threadstore.conformance.execution.leftovers import save_leftovers
from threadstore.conformance.results.findings import Finding
from threadstore.conformance.results.report import Report
from threadstore.conformance.rules import Rule
from threadstore.conformance.runner.counterexamples import SavedCounterexample
from threadstore.conformance.runner.description import describe_provider
from threadstore.conformance.runner.job_loop import NO_LONGER_OPENS, JobListener, open_verification, run_jobs
from threadstore.conformance.runner.plan import ALL_SOURCES, RunPlan, Source, make_plan
from threadstore.conformance.runner.publishing import publish_report
from threadstore.conformance.runner.state import RunState
from threadstore.conformance.runner.workers import run_with_workers
from threadstore.conformance.settings.options import Options
from threadstore.conformance.suites.concurrent.opening import run_opening_race
from threadstore.conformance.support.errors import SetupError, UnsendableTargetError
from threadstore.conformance.support.host_state import preserve_host_state
from threadstore.conformance.support.redaction import redact_setup_errors
from threadstore.conformance.targets import HostedTarget, Target

StateListener = Callable[[RunState], None]

_LOCK_HINT = (
    "if it holds a lock until its process exits, use the threadstore command, which starts new processes"
)


def run_verification(target: Target, options: Options, sources: Collection[Source] = ALL_SOURCES) -> Report:
    """Verify `target` in this process, and return the report."""
    start_time = time.monotonic()
    with preserve_caller_state(target, options) as ledger:
        state = execute_plan(target, make_plan(options, sources), ledger)
    if state.needs_new_process:
        state.halt_reason = f"{_LOCK_HINT}: {state.halt_reason}"
    return publish_report(state, target, options, ledger.keys, time.monotonic() - start_time)


def replay_counterexample(
    target: Target, options: Options, saved: SavedCounterexample
) -> tuple[list[Finding], str]:
    """Replay `saved`. Return its findings, and the reason why it is inconclusive, or an empty string."""
    with preserve_caller_state(target, options) as ledger:
        state = execute_plan(target, RunPlan(options, [saved], sources=()), ledger)
    return state.results.findings, next(iter(state.results.inconclusive_reasons.values()), state.halt_reason)


@contextmanager
def preserve_caller_state(target: Target, options: Options) -> Iterator[ThreadLedger]:
    """Yield a ledger. Restore the process afterwards, and add what was left in the store to any exception."""
    ledger = ThreadLedger()
    try:
        with redact_setup_errors(target.arguments), preserve_host_state():
            yield ledger
    except BaseException as error:
        if ledger.keys:
            error.add_note(save_leftovers(ledger.keys, options.failures, target.arguments))
        raise


def warn_of_leftovers(ledger: ThreadLedger, target: Target) -> None:
    """Issue a warning with the command that deletes the remaining threads, for a test that has no report."""
    if ledger.keys:
        warnings.warn(save_leftovers(ledger.keys, Options().failures, target.arguments), stacklevel=2)


def execute_plan(
    target: Target, plan: RunPlan, ledger: ThreadLedger, on_progress: StateListener = lambda state: None
) -> RunState:
    """Run every job that applies. `on_progress` gets the state before each job and before the clean-up."""
    with open_verification(target, plan.options, ledger) as verification:
        if plan.has_opening_race:
            with verification.open_job() as job_context:
                run_opening_race(job_context)
        state = RunState(describe_provider(verification), verification.results)
        jobs = plan.list_jobs(verification.capabilities)
        state.job_rules = {job.name: job.rules for job in jobs}
        state.results.notes += plan.list_omissions(verification.capabilities)
        _execute_jobs(verification, plan, jobs, state, on_progress)
    return state


def resume_in_new_processes(
    target: Target, plan: RunPlan, ledger: ThreadLedger, state: RunState, on_progress: StateListener
) -> None:
    """Finish a run whose own process has ended and released its locks, with a process for each instance."""
    with open_verification(HostedTarget(target), plan.options, ledger) as verification:
        verification.results = results = state.results
        verification.observations.broken_rules = {finding.rule for finding in results.findings}
        verification.set_capabilities(state.description.capabilities)
        inapplicable_before = set(results.inapplicable_reasons)
        try:
            verification.instances.get_instance()
        except SetupError as error:
            if "durable" in verification.capabilities:
                summary = f"a new instance does not open on the data, even in a new process: {error.message}"
                evidence = {"kind": "check", "name": "durable.crash: reopening"}
                with verification.open_job() as job_context:
                    job_context.report_finding(
                        Finding(Rule.DURABLE_CRASH, summary, [], evidence, detail=error.detail)
                    )
            return
        jobs = [job for job in plan.list_jobs(verification.capabilities) if job.name in state.unfinished_jobs]
        _execute_jobs(verification, plan, jobs, state, on_progress)
        for rule in results.inapplicable_reasons.keys() - inapplicable_before:
            results.inconclusive_reasons.setdefault(rule, f"{NO_LONGER_OPENS} in the kit's process")


def _execute_jobs(
    verification: VerificationContext,
    plan: RunPlan,
    jobs: list[Job],
    state: RunState,
    on_progress: StateListener,
) -> None:
    def publish_state(job: Job | None) -> None:
        state.current_job, state.halt_reason = job.name if job else "", verification.halt_reason
        state.environment = dict(os.environ)
        on_progress(state)

    capabilities = verification.capabilities
    is_exclusive = verification.target.takes_python_values and "shared" not in capabilities
    if is_exclusive and "durable" in capabilities:
        _run_reopening_jobs_last(verification, jobs, publish_state)
    elif plan.options.workers > 1 and "shared" in capabilities and not verification.halt_reason:
        run_with_workers(verification, plan, jobs, publish_state)
    else:
        run_jobs(verification, jobs, publish_state)
    state.needs_new_process = is_exclusive and verification.halt_reason.startswith(NO_LONGER_OPENS)
    publish_state(None)


def _run_reopening_jobs_last(
    verification: VerificationContext, jobs: list[Job], on_start: JobListener
) -> None:
    """Postpone reopening, because a store that holds a lock until its process exits opens only once."""
    run_jobs(
        verification,
        [job for job in jobs if "durable" not in job.required_capabilities],
        on_start,
        may_reopen=False,
    )
    remaining_jobs = [job for job in jobs if job.name not in verification.results.finished_jobs]
    if remaining_jobs and not verification.halt_reason:
        verification.instances.close_all()
        try:
            # A POSIX record lock lets its own process reopen the store, but not the processes to be killed.
            if any(Rule.DURABLE_CRASH in job.rules for job in remaining_jobs):
                with suppress(UnsendableTargetError):
                    verification.instances.open_process().close(verification.options.timeout)
            verification.instances.get_instance()
        except SetupError as error:
            verification.halt(f"{NO_LONGER_OPENS}: {error}")
    run_jobs(verification, remaining_jobs, on_start)
