"""`threadstore replay`: runs a saved counterexample."""

from pathlib import Path

import click

from threadstore.conformance.cli.options import FILE, add_target_options, load_options, timeout_option
from threadstore.conformance.support.errors import SetupError
from threadstore.conformance.support.streams import print_text


@click.command(short_help="Replay a saved counterexample.")
@click.argument("file", type=FILE)
@add_target_options
@timeout_option
@click.option("--offline", is_flag=True, help="Recheck the saved history of a race without a provider.")
def replay(file: Path, config_file: Path | None, offline: bool, **flags: object) -> int:
    """Replay the counterexample in FILE against TARGET.

    Exits 1 if a rule is still broken, 0 if none is, and 3 if the provider was unavailable, hung, or could not
    be sent every step.
    """
    from threadstore.conformance.cli.supervised_run import execute_supervised, print_leftovers
    from threadstore.conformance.reports.terminal import print_counterexample
    from threadstore.conformance.runner.counterexamples import load_counterexample
    from threadstore.conformance.runner.plan import RunPlan
    from threadstore.conformance.runner.publishing import make_counterexample
    from threadstore.conformance.shrinking.history_evidence import recheck_history
    from threadstore.conformance.support.redaction import Redactor, redact_document, redact_setup_errors
    from threadstore.conformance.targets.resolve import get_configured_target

    counterexample, options = load_counterexample(file), load_options(config_file, flags)
    is_race = counterexample.evidence["kind"] == "concurrent"
    if offline and not is_race:
        raise SetupError(f"{file} holds a sequential script, but --offline needs the history of a race")
    if offline or (is_race and options.target is None and options.command is None):
        findings, inconclusive_reasons, redact = (
            list(filter(None, [recheck_history(counterexample.evidence)])),
            [],
            Redactor(),
        )
    else:
        target = get_configured_target(options)
        plan = RunPlan(options.override(only=[], require=[], workers=1), [counterexample], sources=())
        with redact_setup_errors(target.arguments):
            state, ledger = execute_supervised(target, plan)
            print_leftovers(ledger, options.failures, target.arguments)
            if state.job_rules == {} and not (state.halt_reason or state.description.problem):
                raise SetupError(state.results.notes[0])
        findings, redact = state.results.findings, Redactor(target.arguments, state.environment)
        inconclusive_reasons = [
            *state.results.internal_errors,
            *state.results.inconclusive_reasons.values(),
            state.halt_reason,
        ]
        inconclusive_reasons = list(
            filter(None, [*inconclusive_reasons, state.description.problem, *state.results.notes])
        )
    for finding in findings:
        print_counterexample(finding.rule, redact_document(make_counterexample(finding), redact))
    if findings:
        return 1
    if inconclusive_reasons:
        print_text(f"INCONCLUSIVE {redact_document(inconclusive_reasons[0], redact)}")
        return 3
    print_text(f"PASS {file} no longer breaks {counterexample.rule}")
    return 0
