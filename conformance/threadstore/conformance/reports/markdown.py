"""Renders a report as GitHub-flavoured Markdown, for a CI job summary."""

import re
from collections.abc import Iterable, Iterator

from threadstore.conformance.reports import summary
from threadstore.conformance.reports.failure import format_detail, format_failure
from threadstore.conformance.reports.values import escape_line
from threadstore.conformance.results.report import Report, Status

_STATUS_ICONS: dict[Status, str] = {
    "pass": "✅",
    "fail": "❌",
    "inconclusive": "❓",
    "waived": "⚠️",
    "skipped": "➖",
}
_MAX_EXPANDED_FAILURES = 3
"""Later counterexamples are collapsed, to keep the job summary short."""
# Inline markup, what starts a list, and what GitHub turns into a link, an emoji or a formula.
_MARKUP = re.compile(r"[\\`*_\[\]<>|~&$#@+]|:(?! )|^-|(?<=www)\.|(?<=\d)[.)](?= |$)", re.IGNORECASE)


def render_markdown(report: Report) -> str:
    """Return the report as a Markdown document."""
    return "\n\n".join(_format_blocks(report)) + "\n"


def _format_blocks(report: Report) -> Iterator[str]:
    verdict = report["verdict"]
    yield f"## {_STATUS_ICONS[verdict]} ThreadStore conformance: {verdict.upper()}"
    yield _escape_markdown(summary.format_verdict_line(report))

    for number, (rule_id, counterexample) in enumerate(summary.list_failures(report)):
        yield f"### {_STATUS_ICONS['fail']} {_escape_markdown(rule_id)}"
        block = _format_code_block(format_failure(rule_id, counterexample))
        yield block if number < _MAX_EXPANDED_FAILURES else _format_collapsed_block("Counterexample", block)
    for traceback in report.get("internalErrors", ()):
        yield "### A bug in threadstore, not in the store"
        yield _format_code_block(format_detail(traceback))
    for title, _, lines in summary.list_note_sections(report):
        yield f"### {title}"
        yield "\n".join(f"- {_escape_markdown(line)}" for line in lines)

    rows = [
        (area.name, f"{_STATUS_ICONS[area.status]} {area.status_counts}", f"{area.check_count:,}")
        for area in summary.group_by_area(report)
    ]
    yield "### Rules by area"
    yield _format_table("| Area | Rules | Checks |\n|---|---|--:|", rows)
    yield "### This run"
    yield _format_table(
        "| | |\n|---|---|",
        [*summary.get_run_metadata(report).items(), ("Work", summary.format_statistics(report))],
    )
    yield _format_code_block(escape_line(report["repeat"]))


def _escape_markdown(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", escape_line(text).strip())


def _format_code_block(text: str) -> str:
    fence = "`" * max([3, *(len(backticks) + 1 for backticks in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}"


def _format_collapsed_block(title: str, block: str) -> str:
    return f"<details><summary>{title}</summary>\n\n{block}\n\n</details>"


def _format_table(header: str, rows: Iterable[Iterable[str]]) -> str:
    return "\n".join([header, *(f"| {' | '.join(map(_escape_markdown, row))} |" for row in rows)])
