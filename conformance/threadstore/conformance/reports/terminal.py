"""Prints a run to the terminal: in colour, or as plain text when piped."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.text import Text

from threadstore.conformance.reports import summary
from threadstore.conformance.reports.console import STATUS_STYLES, print_lines, show_progress_bar
from threadstore.conformance.reports.failure import LineRole, format_detail, format_failure_lines
from threadstore.conformance.reports.values import escape_line, format_count
from threadstore.conformance.results.report import Counterexample, Report

_ROLE_STYLES: dict[LineRole, str] = {
    "rule": "bold red",
    "secondary": "dim",
    "plain": "",
    "expected": "green",
    "actual": "red",
    "command": "cyan",
}


def print_report(report: Report) -> None:
    """Print the failures, the rules by area, the notes and the verdict."""
    print_lines(
        [
            *_format_failures(report),
            *_format_internal_errors(report),
            *_format_areas(report),
            *_format_note_sections(report),
            *_format_verdict(report),
        ]
    )


def print_counterexample(rule_id: str, counterexample: Counterexample) -> None:
    """Print one rule's counterexample."""
    print_lines(_format_counterexample(rule_id, counterexample))


@contextmanager
def show_run_progress() -> Iterator[Callable[[int, int, str, int], None]]:
    """Yield a callback that takes the completed job count, total job count, job name and call count."""
    with show_progress_bar() as update_progress:
        yield lambda completed_count, total, job_name, call_count: update_progress(
            completed_count, total, f"{call_count:,} calls  {job_name}"
        )


def _format_counterexample(rule_id: str, counterexample: Counterexample) -> list[Text]:
    return [Text(text, _ROLE_STYLES[role]) for text, role in format_failure_lines(rule_id, counterexample)]


def _format_failures(report: Report) -> Iterator[Text]:
    failures = summary.list_failures(report)
    for number, failure in enumerate(failures, 1):
        if len(failures) > 1:
            title = f"Failure {number} of {len(failures)}{': fix this first' if number == 1 else ''}"
            yield Text(f"--- {title} ".ljust(60, "-"), "bold")
        yield from _format_counterexample(*failure)
        yield Text()


def _format_internal_errors(report: Report) -> Iterator[Text]:
    for traceback in report.get("internalErrors", ()):
        yield Text("A bug in threadstore, not in the store:", "yellow")
        yield from (Text(f"  | {line}") for line in format_detail(traceback).split("\n"))
        yield Text()


def _format_areas(report: Report) -> Iterator[Text]:
    # A partial run omits the skipped areas, which would dominate the table.
    areas = [
        area for area in summary.group_by_area(report) if area.status != "skipped" or not report["partial"]
    ]
    name_width = max((len(area.name) for area in areas), default=0)
    status_width = max((len(area.status) for area in areas), default=0)
    for area in areas:
        yield Text.assemble(
            f"{area.name:<{name_width}}  ",
            (f"{area.status:<{status_width}}", STATUS_STYLES[area.status]),
            (f"  {area.check_count:>9,} {'check ' if area.check_count == 1 else 'checks'}  ", "dim"),
            area.status_counts,
        )
    yield Text()


def _format_note_sections(report: Report) -> Iterator[Text]:
    for title, status, lines in summary.list_note_sections(report):
        yield Text(f"{title}:", STATUS_STYLES[status])
        yield from (Text(f"  - {line}") for line in lines)
        yield Text()


def _format_verdict(report: Report) -> Iterator[Text]:
    yield Text(summary.format_statistics(report), "dim")
    if report["verdict"] != "pass":
        yield Text(f"Repeat: {escape_line(report['repeat'])}", "dim")
    if len(failed_rule_ids := report["failures"]) > 1:
        yield Text(
            escape_line(
                f"{format_count(len(failed_rule_ids), 'rule')} are broken; start with {failed_rule_ids[0]}"
            )
        )
    style = f"bold {STATUS_STYLES[report['verdict']]}"
    yield Text.assemble((report["verdict"].upper(), style), f" {summary.format_verdict_line(report)}")
