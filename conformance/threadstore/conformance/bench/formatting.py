"""Formats durations, rates, ratios and points for reports."""

from threadstore.conformance.bench.plan import Point
from threadstore.conformance.bench.scenarios import SCENARIOS
from threadstore.conformance.reports.values import format_count


def format_duration(ms: float) -> str:
    """Return `ms` in microseconds, milliseconds or seconds, to three significant digits."""
    # Each bound here and below is the smallest value that rounds up to the next unit or digit count.
    value, unit = (ms * 1000, "µs") if ms < 0.9995 else (ms, "ms") if ms < 999.5 else (ms / 1000, "s")
    return f"{format_number(value)} {unit}"


def format_number(number: float) -> str:
    """Return `number` to three significant digits, or as an integer from 100 upwards."""
    return f"{number:,.0f}" if number >= 99.95 else f"{number:.3g}"


def format_ratio(factor: float) -> str:
    """Return `factor` as a multiplier, such as `2.5×`."""
    return f"{factor:,.0f}×" if factor >= 9.95 else f"{factor:.1f}×"


def format_point(point: Point) -> str:
    """Return a label for `point`, such as `append at 100 messages`."""
    scenario = SCENARIOS[point.scenario]
    if scenario.kind == "clients":
        return f"{point.scenario} with {format_count(point.clients, 'client')}"
    if scenario.size_scaling == "not measured":
        return point.scenario
    return f"{point.scenario} at {point.messages:,} messages"
