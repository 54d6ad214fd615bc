"""Runs a plan in a supervised process, and cleans up or resumes if that process ends early."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from threadstore.conformance.cli.supervisor import CAN_FORK, ProcessLostError, start_supervised
from threadstore.conformance.execution.ledger import LedgerEntry, ThreadLedger
from threadstore.conformance.execution.leftovers import save_leftovers
from threadstore.conformance.reports.terminal import show_run_progress
from threadstore.conformance.runner.channel import compute_freeze_seconds
from threadstore.conformance.runner.description import ProviderDescription
from threadstore.conformance.runner.job_loop import open_verification
from threadstore.conformance.runner.plan import RunPlan
from threadstore.conformance.runner.run import execute_plan, resume_in_new_processes
from threadstore.conformance.runner.state import RunState
from threadstore.conformance.settings.options import Options
from threadstore.conformance.support.errors import SetupError
from threadstore.conformance.support.redaction import Redactor
from threadstore.conformance.support.streams import print_text
from threadstore.conformance.targets import HostedTarget, Target


def execute_supervised(target: Target, plan: RunPlan) -> tuple[RunState, ThreadLedger]:
    """Return the run's state and a ledger of the remaining threads, even if the child process is lost."""
    options, ledger = plan.options, ThreadLedger()
    state = RunState(ProviderDescription(target.label, []))
    wait_for_state = start_supervised(
        lambda send: execute_plan(target, plan, ThreadLedger(send), send),
        Redactor(target.arguments),
        compute_freeze_seconds(options.timeout),
    )

    def handle_message(message: RunState | LedgerEntry) -> None:
        nonlocal state
        if isinstance(message, LedgerEntry):
            ledger.apply_entry(message)
        else:
            state = message
            update_progress(
                len(state.results.finished_jobs),
                len(state.job_rules or ()),
                state.current_job,
                state.results.call_count,
            )

    try:
        with show_run_progress() as update_progress:
            try:
                state = wait_for_state(handle_message)
            except ProcessLostError as error:
                state.halt_reason = (
                    f"{error}, in the job {state.current_job!r}" if state.current_job else str(error)
                )
                state.was_process_lost = True
                delete_threads_from_new_process(target, options, ledger)
            if state.needs_new_process and CAN_FORK:
                resume_in_new_processes(target, plan, ledger, state, handle_message)
    except BaseException:
        print_leftovers(ledger, options.failures, target.arguments)
        raise
    return state, ledger


def delete_threads_from_new_process(target: Target, options: Options, ledger: ThreadLedger) -> None:
    """Delete the ledger's threads through a provider in a process of its own."""
    if ledger.keys:
        with suppress(SetupError), open_verification(HostedTarget(target), options, ledger):
            pass


def print_leftovers(ledger: ThreadLedger, directory: Path | None, target_arguments: Sequence[str]) -> None:
    """If threads remain, save their keys and print the command that deletes them."""
    if ledger.keys:
        print_text(save_leftovers(ledger.keys, directory, target_arguments), to_stderr=True)
