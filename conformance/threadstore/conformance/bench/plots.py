"""The geometry of a plot with two logarithmic axes. The page's template draws it."""

import math
from collections.abc import Callable
from typing import NamedTuple

WIDTH, HEIGHT = 320, 190
LEFT, RIGHT, TOP, BOTTOM = 62, 296, 10, 152
"""The edges of the plot area. The margins hold the tick labels."""
INSET = 12
"""Keeps the first marker clear of the y axis's labels."""


class Mark(NamedTuple):
    """A labelled data point or axis tick, in SVG coordinates."""

    x: float
    y: float
    label: str


class Plot(NamedTuple):
    """The labels, ticks and lines of one plot."""

    title: str
    caption: str
    axis: str
    x_ticks: list[Mark]
    y_ticks: list[Mark]
    lines: dict[int, list[Mark]]
    """By store index, which determines the colour and the symbol."""


def build_plot(
    title: str,
    caption: str,
    axis: str,
    series: dict[int, dict[int, float]],
    format_value: Callable[[float], str],
) -> Plot:
    """Return the geometry of `series`. The y axis spans whole decades, so that noise looks flat."""
    xs = sorted({x for line in series.values() for x in line})
    ys = [y for line in series.values() for y in line.values()]
    min_power = math.floor(math.log10(min(ys)))
    max_power = max(math.ceil(math.log10(max(ys))), min_power + 1)

    def scale_x(x: int) -> float:
        # A count of 0 has no logarithm, so it is drawn at 0.5.
        first, last, current = (math.log(max(count, 0.5)) for count in (xs[0], xs[-1], x))
        fraction = (current - first) / (last - first) if last > first else 0.5
        return round(LEFT + INSET + (RIGHT - LEFT - INSET) * fraction, 1)

    def scale_y(y: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * (math.log10(y) - min_power) / (max_power - min_power), 1)

    x_ticks = [Mark(scale_x(x), BOTTOM, f"{x:,}") for x in xs]
    decades = [10**power for power in range(min_power, max_power + 1)]
    y_ticks = [Mark(LEFT, scale_y(y), format_value(y)) for y in decades]
    lines = {
        store_index: [Mark(scale_x(x), scale_y(y), format_value(y)) for x, y in sorted(line.items())]
        for store_index, line in series.items()
    }
    return Plot(title, caption, axis, x_ticks, y_ticks, lines)
