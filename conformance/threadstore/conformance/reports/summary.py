"""Summarises a run for all report formats. Every returned string is one printable line."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from threadstore.conformance.reports.values import escape_line, format_count
from threadstore.conformance.results.report import Counterexample, Report, RuleResult, Status

# Worst first. An area with a waiver is never shown as passed.
_STATUS_LABELS: dict[Status, str] = {
    "fail": "failed",
    "inconclusive": "inconclusive",
    "waived": "waived",
    "pass": "passed",
    "skipped": "skipped",
}


class Area(NamedTuple):
    """The results of the rules whose ids share a prefix, such as `lease`."""

    name: str
    rules: list[RuleResult]

    @property
    def status(self) -> Status:
        statuses = {rule["status"] for rule in self.rules}
        return next(status for status in _STATUS_LABELS if status in statuses)

    @property
    def check_count(self) -> int:
        return sum(rule["checks"] for rule in self.rules)

    @property
    def status_counts(self) -> str:
        return format_status_counts(self.rules)


class NoteSection(NamedTuple):
    """A titled list of notes in a report."""

    title: str
    status: Status
    """The status that selects the section's colour."""
    lines: list[str]


def group_by_area(report: Report) -> list[Area]:
    """Return the report's rules grouped by area."""
    grouped: dict[str, list[RuleResult]] = {}
    for rule in report["rules"]:
        grouped.setdefault(rule["id"].partition(".")[0], []).append(rule)
    return [Area(escape_line(name), rules) for name, rules in grouped.items()]


def format_status_counts(rules: Iterable[RuleResult]) -> str:
    """Return the number of rules with each status, such as `2 failed, 38 passed`."""
    counts = Counter(rule["status"] for rule in rules)
    return ", ".join(
        f"{counts[status]} {label}" for status, label in _STATUS_LABELS.items() if counts[status]
    )


def list_failures(report: Report) -> list[tuple[str, Counterexample]]:
    """Return the id and counterexample of each failed rule, in the recommended order of fixing."""
    counterexamples = {
        rule["id"]: rule["counterexample"] for rule in report["rules"] if "counterexample" in rule
    }
    return [
        (rule_id, counterexamples[rule_id]) for rule_id in report["failures"] if rule_id in counterexamples
    ]


def list_note_sections(report: Report) -> list[NoteSection]:
    """Return the non-empty sections of notes: problems, waivers, skipped rules, advice and so on."""
    rules_without_counterexample = [rule for rule in report["rules"] if "counterexample" not in rule]
    advice = [f"{advice['id']}: {advice['text']}" for advice in report["advice"]]
    sections = [
        NoteSection("Problems", "fail", report["problems"]),
        NoteSection("Failed", "fail", _group_by_note(rules_without_counterexample, "fail")),
        NoteSection("Inconclusive", "inconclusive", _group_by_note(report["rules"], "inconclusive")),
        NoteSection("Incomplete", "inconclusive", report["undone"]),
        NoteSection("Undeleted test data", "inconclusive", list(filter(None, [report.get("leftovers")]))),
        NoteSection("Waivers", "waived", [f"{rule}: {reason}" for rule, reason in report["waivers"].items()]),
        NoteSection("Skipped", "skipped", _group_by_note(report["rules"], "skipped")),
        NoteSection("Notes", "skipped", report.get("notes", [])),
        NoteSection("Advice", "skipped", advice),
    ]
    return [
        section._replace(lines=list(map(escape_line, section.lines))) for section in sections if section.lines
    ]


def _group_by_note(rules: list[RuleResult], status: Status) -> list[str]:
    """Return one line per distinct note, with the rules of `status` that have it."""
    grouped: dict[str, list[str]] = {}
    for rule in rules:
        if rule["status"] == status:
            grouped.setdefault(rule.get("note", "no reason given"), []).append(rule["id"])
    return [f"{note} ({_format_rule_ids(rule_ids)})" for note, rule_ids in grouped.items()]


def _format_rule_ids(rule_ids: list[str]) -> str:
    return (
        ", ".join(rule_ids)
        if len(rule_ids) <= 5
        else f"{', '.join(rule_ids[:4])} and {len(rule_ids) - 4} more rules"
    )


def format_statistics(report: Report) -> str:
    """Return the run's call count, duration, other counts and coverage in one line."""
    parts = [f"{format_count(report['calls'], 'checked call')} in {report['seconds']:.1f} s"]
    parts += [f"{count:,} {name}" for name, count in report["figures"].items() if count]
    if covered_count := sum(map(bool, report["coverage"].values())):
        parts.append(f"{format_count(covered_count, 'situation')} reached")
    return escape_line(", ".join(parts))


def format_verdict_line(report: Report) -> str:
    """Return the text that follows PASS, FAIL or INCONCLUSIVE."""
    provider = report["provider"]
    parts = [f"{provider['name']}: {format_status_counts(report['rules']) or 'no rules'}"]
    if report["problems"]:
        parts.append(format_count(len(report["problems"]), "problem"))
    if provider["unclaimed"]:
        parts.append(f"not claimed: {', '.join(provider['unclaimed'])}")
    parts.append(f"profile {report['profile']}, seed {report['seed']}")
    if report["partial"]:
        parts.append(f"partial run (only {', '.join(report['only'])})" if report["only"] else "partial run")
    return escape_line("; ".join(parts))


def get_run_metadata(report: Report) -> dict[str, str]:
    """Return the labelled values that identify the run and are needed to reproduce it."""
    provider = report["provider"]
    partial_label = f"partial: only {', '.join(report['only'])}" if report["only"] else "partial"
    run_metadata = {
        "Provider": provider["name"],
        "Target": provider["target"],
        "Capabilities": ", ".join(provider["capabilities"]) or "none",
        "Not claimed": ", ".join(provider["unclaimed"]),
        "Required": ", ".join(report["required"]),
        "Profile": f"{report['profile']} ({partial_label})" if report["partial"] else report["profile"],
        "Seed": str(report["seed"]),
        "Date": report["date"][:10],
        "Kills": "of the provider's process, not of its database server or machine"
        * ("kills" in report["figures"]),
        "Kit version": report["kit"],
        "Contract version": str(report["contract"]),
    }
    return {name: escape_line(value) for name, value in run_metadata.items() if value}
