"""Lays out overlapping calls on a timeline."""

import math
from typing import NamedTuple

from threadstore.conformance.results.report import Call

_BAR_WIDTH = 56


class Span(NamedTuple):
    """The extent of one call on the timeline."""

    number: int
    client: int
    start: float
    """Like `end`, a fraction of the timeline's width."""
    end: float
    has_reply: bool
    time_range: str


def compute_spans(calls: list[Call]) -> list[Span]:
    """Return a span for each timed call. Events are evenly spaced, because only their order matters."""
    timed_calls = [
        (number, call, call["startMs"], call.get("endMs", math.inf))
        for number, call in enumerate(calls, 1)
        if math.isfinite(call.get("startMs", math.nan))
    ]
    # At equal times a start sorts before an end, because such calls count as overlapping.
    events = sorted({event for *_, start, end in timed_calls for event in ((start, 0), (end, 1))})
    positions = {event: rank / (len(events) - 1) for rank, event in enumerate(events)}
    return [
        Span(
            number,
            call.get("client", 0),
            positions[start, 0],
            max(positions[start, 0], positions[end, 1]),
            math.isfinite(end),
            f"{start:.3f} to {end:.3f} ms" if math.isfinite(end) else f"from {start:.3f} ms",
        )
        for number, call, start, end in timed_calls
    ]


def format_timeline_lines(timeline: list[Span]) -> list[str]:
    """Return one line per span, with a label, an ASCII bar and the time range."""
    labels = [f"{span.number}. client {span.client}" for span in timeline]
    width = max(map(len, labels), default=0)
    lines = []
    for label, span in zip(labels, timeline, strict=True):
        start_column, end_column = round(span.start * _BAR_WIDTH), round(span.end * _BAR_WIDTH)
        bar = (
            " " * start_column
            + "|"
            + "=" * (end_column - start_column - 1)
            + ("|" if span.has_reply else ">")
        )
        lines.append(f"{label:<{width}}  {bar:<{_BAR_WIDTH + 2}} {span.time_range}")
    return lines
