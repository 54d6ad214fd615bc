"""Renders a report as a self-contained HTML page."""

import json

from threadstore.conformance.reports import summary
from threadstore.conformance.reports.calls import format_calls
from threadstore.conformance.reports.failure import escape_diff, format_detail
from threadstore.conformance.reports.pages import render_page
from threadstore.conformance.reports.timeline import compute_spans
from threadstore.conformance.reports.values import format_count
from threadstore.conformance.results.report import Counterexample, Report
from threadstore.conformance.rules import BASES, RULES


def render_html(report: Report) -> str:
    """Return the report as an HTML document."""
    failures = summary.list_failures(report)
    waived = [
        (rule["id"], rule["counterexample"])
        for rule in report["rules"]
        if rule["status"] == "waived" and "counterexample" in rule
    ]
    return render_page(
        "report.html",
        report=report,
        headline=_format_headline(report),
        status_counts=summary.format_status_counts(report["rules"]),
        run_metadata=summary.get_run_metadata(report),
        statistics=summary.format_statistics(report),
        note_sections=summary.list_note_sections(report),
        areas=summary.group_by_area(report),
        failures={rule_id: _make_template_context(counterexample) for rule_id, counterexample in failures},
        waived={rule_id: _make_template_context(counterexample) for rule_id, counterexample in waived},
        rule_texts={rule.id: rule.text for rule in RULES.values()},
        bases=BASES,
    )


def _format_headline(report: Report) -> str:
    """Return the headline text after the provider's name. It states a partial run or any waivers."""
    contract = f"ThreadStore contract {report['contract']}"
    if report["verdict"] == "fail":
        return f"breaks {contract}" if report["failures"] else f"fails the gate for {contract}"
    if report["verdict"] == "inconclusive":
        return f"could not be fully checked against {contract}"
    waived_count = sum(rule["status"] == "waived" for rule in report["rules"])
    claim = f"passes a partial check of {contract}" if report["partial"] else f"conforms to {contract}"
    return f"{claim}, except for {format_count(waived_count, 'waived rule')}" if waived_count else claim


def _make_template_context(counterexample: Counterexample) -> dict[str, object]:
    return {
        **counterexample,
        "calls": format_calls(counterexample["calls"]),
        "timeline": compute_spans(counterexample["calls"]),
        "diff": escape_diff(counterexample),
        "detail": format_detail(counterexample.get("detail", "")),
        "json": json.dumps(counterexample["calls"], indent=2),
    }
