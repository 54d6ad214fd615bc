"""Turns a run's raw results into what is shown and saved. This is the one place where they are redacted."""

import shlex
from collections.abc import Sequence

from threadstore.conformance.execution.ledger import ThreadKey
from threadstore.conformance.execution.leftovers import save_leftovers
from threadstore.conformance.results.findings import Finding
from threadstore.conformance.results.report import Counterexample, Report
from threadstore.conformance.runner.counterexamples import save_counterexample
from threadstore.conformance.runner.state import RunState
from threadstore.conformance.runner.verdicts import build_report
from threadstore.conformance.settings.options import Options
from threadstore.conformance.support.redaction import Redactor, redact_document
from threadstore.conformance.targets import Target


def publish_report(
    state: RunState, target: Target, options: Options, leftover_keys: Sequence[ThreadKey], seconds: float
) -> Report:
    """Return the redacted report, after saving its counterexamples and the keys of any leftover threads."""
    redact = Redactor(target.arguments, state.environment)
    arguments = list(map(redact, target.arguments))
    report, findings = build_report(state, target.label, options, seconds)
    rules = {rule["id"]: rule for rule in report["rules"]}
    for finding in findings:
        rules[finding.rule]["counterexample"] = make_counterexample(finding)
    report = redact_document(report, redact)
    report["repeat"] = options.model_copy(update={"waivers": report["waivers"]}).format_command(arguments)

    origin = {"kit": report["kit"], "provider": state.description.name, "seed": options.seed}
    for finding in findings:
        counterexample = next(rule for rule in report["rules"] if rule["id"] == finding.rule)[
            "counterexample"
        ]
        document = {
            "rule": finding.rule.id,
            "summary": finding.summary,
            **origin,
            "evidence": finding.evidence,
        }
        try:
            path = finding.file or (
                options.failures and save_counterexample(redact_document(document, redact), options.failures)
            )
        except OSError as error:
            report["notes"].append(f"{finding.rule} was not saved in {options.failures}: {error.strerror}")
            continue
        if path:
            counterexample["file"] = str(path)
            counterexample["replay"] = shlex.join(["threadstore", "replay", str(path), *arguments])
    if leftover_keys:
        report["leftovers"] = save_leftovers(leftover_keys, options.failures, arguments)
    return report


def make_counterexample(finding: Finding) -> Counterexample:
    """Return a finding in the form that a report has. It still has to be redacted."""
    counterexample: Counterexample = {
        "summary": finding.summary,
        "calls": finding.calls,
        "diff": finding.diff,
        "callsBefore": finding.calls_before,
    }
    if finding.detail:
        counterexample["detail"] = finding.detail
    return counterexample
