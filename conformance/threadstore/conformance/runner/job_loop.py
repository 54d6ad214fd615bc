"""Opens a provider for a run, and runs jobs on it one after another."""

import threading
import time
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from threadstore.conformance.execution.context import JobContext, RunHalted, VerificationContext
from threadstore.conformance.execution.jobs import Job
from threadstore.conformance.execution.ledger import ThreadLedger
from threadstore.conformance.settings.options import Options
from threadstore.conformance.settings.profiles import DEFAULT_PROFILE, PROFILES
from threadstore.conformance.support.errors import SetupError, UnsupportedRuntimeError
from threadstore.conformance.support.thread_pool import run_on_new_thread
from threadstore.conformance.support.timeouts import CallTimeoutError
from threadstore.conformance.targets import ProviderFault, ProviderRefusal, Target

NO_LONGER_OPENS = "the provider no longer opens"

_MONITOR_POLL_SECONDS = 0.05
"""Bounds how late the run halts after `max_time`."""

JobListener = Callable[[Job], None]


@contextmanager
def open_verification(
    target: Target, options: Options, ledger: ThreadLedger
) -> Iterator[VerificationContext]:
    """Load the provider and yield a context for it. Afterwards delete its threads and close it."""
    target.load()
    verification = VerificationContext(target, options, ledger)
    has_ended = threading.Event()
    run_on_new_thread(lambda: _monitor_time(verification, has_ended))
    try:
        yield verification
    finally:
        has_ended.set()
        verification.close()


def run_jobs(
    verification: VerificationContext, jobs: Iterable[Job], on_start: JobListener, *, may_reopen: bool = True
) -> None:
    """Run each job in a context of its own, until the run halts."""
    options = verification.options
    profile, standard_profile = PROFILES[options.profile], PROFILES[DEFAULT_PROFILE]
    for job in jobs:
        if verification.halt_reason:
            return
        on_start(job)
        # A sample of the checks could miss a waived violation, and report the waiver as unnecessary.
        needs_all_checks = (
            all(rule in options.waivers for rule in job.rules)
            and profile.scale_factor < standard_profile.scale_factor
        )
        with verification.open_job(
            standard_profile if needs_all_checks else profile, may_reopen=may_reopen
        ) as job_context:
            _run_job(job, job_context)


def _run_job(job: Job, job_context: JobContext) -> None:
    """Run one job, and record in its results whether it finished, or why not."""
    try:
        job.run(job_context)
        if not job_context.has_skipped_reopen:
            job_context.results.finished_jobs.add(job.name)
    except RunHalted as error:
        job_context.verification.halt(str(error))
    except UnsupportedRuntimeError:
        raise
    except SetupError as error:
        job_context.verification.halt(f"{NO_LONGER_OPENS}: {error}")
    except CallTimeoutError as error:
        job_context.mark_inconclusive(job.rules, str(error))
        job_context.abandon_instances()
    except (ProviderRefusal, ProviderFault) as error:
        job_context.mark_inconclusive(job.rules, f"{job.name} could not start: {error.args[0]}")
    except Exception as error:
        job_context.mark_inconclusive(
            job.rules, f"a bug in the kit ({type(error).__name__}) ended the job {job.name!r}"
        )
        job_context.results.internal_errors.append("".join(traceback.format_exception(error)).rstrip())


def _monitor_time(verification: VerificationContext, has_ended: threading.Event) -> None:
    """Halt the run when `max_time` has passed, or when the process turns out to have been suspended."""
    start_time, max_seconds = time.monotonic(), verification.options.max_time
    while not has_ended.wait(_MONITOR_POLL_SECONDS) and not verification.halt_if_suspended():
        if max_seconds and time.monotonic() - start_time > max_seconds:
            verification.halt(f"--max-time {max_seconds:g} was exceeded")
