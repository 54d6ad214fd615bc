"""Formats a rule violation as plain text, for the terminal, pytest and JUnit."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Literal, NamedTuple

from threadstore.conformance.reports.calls import FormattedCall, format_calls
from threadstore.conformance.reports.timeline import compute_spans, format_timeline_lines
from threadstore.conformance.reports.values import escape_line, escape_non_ascii, split_head_and_tail
from threadstore.conformance.results.report import Counterexample, DiffLine
from threadstore.conformance.rules import RULES
from threadstore.conformance.support.text import escape_unprintable

_LINE_WIDTH = 100
_MAX_CALL_COUNT = 60
"""Trades the completeness of a printed counterexample against its length."""
_MAX_UNCOLLAPSED_CHANGES = 6
"""Commits with at most this many changes are short enough never to be collapsed."""
_FIELD = re.compile(r'(?>"(?:[^"\\]|\\.)*"|.)+?(?:, |$)')

LineRole = Literal["rule", "secondary", "plain", "expected", "actual", "command"]


class Line(NamedTuple):
    """A line of output, with the role that selects its colour."""

    text: str
    role: LineRole = "plain"


def format_failure(rule_id: str, counterexample: Counterexample) -> str:
    """Return a rule's counterexample as plain text."""
    return "\n".join(line.text for line in format_failure_lines(rule_id, counterexample))


def format_failure_lines(rule_id: str, counterexample: Counterexample) -> list[Line]:
    """Return the lines of `format_failure`, each with its role."""
    lines = [Line(f"{escape_line(rule_id)} is broken: {escape_line(counterexample['summary'])}", "rule")]
    if rule := RULES.get(rule_id):
        lines += [
            Line(f"  {text}", "secondary") for text in textwrap.wrap(f"Rule: {rule.text}", _LINE_WIDTH - 2)
        ]
    for format_section in (
        _format_call_list,
        _format_timeline,
        _format_diff,
        _format_provider_detail,
        _format_replay_hint,
    ):
        if body := [Line(f"  {text}", role) for text, role in format_section(counterexample)]:
            lines += [Line(""), *body]
    return lines


def _format_call_list(counterexample: Counterexample) -> Iterator[Line]:
    calls = format_calls(counterexample["calls"])
    digit_count = len(str(len(calls)))
    head, omitted_count, tail = split_head_and_tail(calls, _MAX_CALL_COUNT)
    yield from _collapse_similar_calls(head, digit_count)
    if omitted_count:
        yield Line(f"... {omitted_count:,} more calls", "secondary")
    yield from _collapse_similar_calls(tail, digit_count)


def _collapse_similar_calls(calls: Sequence[FormattedCall], digit_count: int) -> Iterator[Line]:
    """Yield the calls, keeping only the ends of a series of large commits that differ only in digits."""
    for _, group in groupby(
        calls, lambda call: re.sub(r"\d", "", f"{call.request} {call.reply} {call.note}")
    ):
        first, *rest = group
        yield from _format_call(first, digit_count)
        if len(rest) > 2 and len(first.clauses) > _MAX_UNCOLLAPSED_CHANGES:
            yield Line(f"... {len(rest) - 1} more similar commits", "secondary")
            del rest[:-1]
        for call in rest:
            yield from _format_call(call, digit_count)


def _format_call(call: FormattedCall, digit_count: int) -> Iterator[Line]:
    number, indent = f"{call.number:>{digit_count}}. ", " " * (digit_count + 4)
    single_line = f"{number}{call.request} -> {call.reply}"
    if len(single_line) <= _LINE_WIDTH:
        yield Line(single_line)
    else:
        if len(call.clauses) > 1 and len(number + call.request) > _LINE_WIDTH:
            yield Line(f"{number}{call.head}")
            yield from (
                line for clause in call.clauses for line in _wrap_fields(indent, clause, indent + "    ")
            )
        else:
            yield from _wrap_fields(number, call.request, indent + "  ")
        yield from _wrap_fields(f"{indent}-> ", call.reply, indent + "   ")
    if call.note:
        yield Line(f"{indent}({call.note})", "secondary")


def _wrap_fields(prefix: str, text: str, indent: str) -> Iterator[Line]:
    """Wrap `text` only between fields, because a line break inside a string would hide its whitespace."""
    line = prefix
    for field in _FIELD.findall(text):
        if len(line + field.rstrip()) > _LINE_WIDTH and line not in (prefix, indent):
            yield Line(line.rstrip())
            line = indent
        line += field
    yield Line(line)


def _format_timeline(counterexample: Counterexample) -> Iterator[Line]:
    if timeline := compute_spans(counterexample["calls"])[-_MAX_CALL_COUNT:]:
        yield Line("Order in time (not to scale):", "secondary")
        yield from (Line(f"  {text}") for text in format_timeline_lines(timeline))


def escape_diff(counterexample: Counterexample) -> list[DiffLine]:
    """Return the counterexample's diff with non-ASCII characters escaped."""
    return [
        DiffLine(
            path=escape_non_ascii(line["path"]),
            expected=escape_non_ascii(line["expected"]),
            actual=escape_non_ascii(line["actual"]),
        )
        for line in counterexample["diff"]
    ]


def _format_diff(counterexample: Counterexample) -> Iterator[Line]:
    for line in escape_diff(counterexample):
        yield Line(f"At {line['path']}" if line["path"].startswith("$") else f"The {line['path']}")
        yield Line(f"  expected  {line['expected']}", "expected")
        yield Line(f"  actual    {line['actual']}", "actual")


def _format_provider_detail(counterexample: Counterexample) -> Iterator[Line]:
    if detail := counterexample.get("detail"):
        yield Line("From the provider:", "secondary")
        # The prefix prevents a line from being read as the kit's output or as a CI runner command.
        yield from (Line(f"| {text}", "secondary") for text in format_detail(detail).split("\n"))


def format_detail(detail: str) -> str:
    """Return a traceback or log with newlines normalised and control characters escaped."""
    return escape_unprintable(detail.replace("\r\n", "\n").rstrip("\n"))


def _format_replay_hint(counterexample: Counterexample) -> Iterator[Line]:
    if command := counterexample.get("replay"):
        yield Line(f"Replay: {escape_line(command)}", "command")
    elif file := counterexample.get("file"):
        yield Line(f"Saved in {escape_line(file)}", "command")
