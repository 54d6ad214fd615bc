"""Runs a benchmark in a supervised process."""

import sys
from collections.abc import Sequence
from functools import partial
from typing import Any

from threadstore.conformance.bench.gate import Gate
from threadstore.conformance.bench.plan import BenchmarkPlan
from threadstore.conformance.bench.results import BenchmarkResults
from threadstore.conformance.bench.runner import run_bench
from threadstore.conformance.cli.supervised_run import delete_threads_from_new_process, print_leftovers
from threadstore.conformance.cli.supervisor import MessageCallback, ProcessLostError, start_supervised
from threadstore.conformance.execution.ledger import LedgerEntry, ThreadLedger
from threadstore.conformance.reports.console import show_progress_bar, show_progress_lines
from threadstore.conformance.runner.channel import compute_freeze_seconds
from threadstore.conformance.settings.options import Options
from threadstore.conformance.support.redaction import Redactor, redact_setup_errors
from threadstore.conformance.support.streams import print_text
from threadstore.conformance.targets import Target


def run_supervised_bench(
    targets: Sequence[Target], plan: BenchmarkPlan, gate: Gate, options: Options
) -> BenchmarkResults | None:
    """Return the results, or print why the providers' process was lost and return None."""
    arguments = [argument for target in targets for argument in target.arguments]
    redact, ledgers = Redactor(arguments), [ThreadLedger() for _ in targets]

    def run_measurements(send: MessageCallback) -> BenchmarkResults:
        def send_fields(*fields: object) -> None:
            send(fields)

        child_ledgers = [ThreadLedger(partial(send_fields, index)) for index in range(len(targets))]
        return run_bench(targets, plan, gate, send_fields, child_ledgers)

    def handle_message(message: Any) -> None:
        match message:
            case (int(target_index), LedgerEntry() as entry):
                ledgers[target_index].apply_entry(entry)
            case (completed_count, total_count, activity):
                update_progress(completed_count, total_count, redact(activity))

    with redact_setup_errors(arguments):
        wait_for_results = start_supervised(run_measurements, redact, compute_freeze_seconds(plan.timeout))
        try:
            # Not animated: redrawing would compete with the provider for a core.
            with (
                show_progress_bar(animated=False)
                if sys.stderr.isatty()
                else show_progress_lines() as update_progress
            ):
                return wait_for_results(handle_message)
        except ProcessLostError as error:
            print_text(f"INCONCLUSIVE {error}")
            for target, ledger in zip(targets, ledgers, strict=True):
                delete_threads_from_new_process(target, options, ledger)
            return None
        finally:
            for target, ledger in zip(targets, ledgers, strict=True):
                print_leftovers(ledger, options.failures, target.arguments)
