"""Fits and describes the growth of latency with thread size or store size."""

import math
from collections.abc import Iterator
from statistics import linear_regression
from typing import Literal, NamedTuple

from threadstore.conformance.bench.formatting import format_ratio
from threadstore.conformance.bench.noise import compute_cost_ratio, get_cost_ms
from threadstore.conformance.bench.results import Growth, Measurement, index_by_point
from threadstore.conformance.bench.scenarios import SCENARIOS
from threadstore.schemas.operations import MAX_PAGE_LIMIT

SIGNIFICANT_GROWTH = 3.0
"""Growth below this is within what caches and deeper indexes explain."""


class Curve(NamedTuple):
    """The measurements of one scenario along one size dimension."""

    dimension: Literal["thread", "store"]
    measurements: list[Measurement]
    """In ascending order of size."""
    max_message_count: int = 0
    """The message count of the longest thread in the full store."""

    @property
    def scenario(self) -> str:
        """The scenario's name."""
        return self.measurements[0]["scenario"]

    @property
    def sizes(self) -> list[int]:
        """The message count or other-thread count of each measurement."""
        size_key: Literal["messages", "others"] = "messages" if self.dimension == "thread" else "others"
        return [measurement[size_key] for measurement in self.measurements]

    @property
    def _is_per_message(self) -> bool:
        return self.dimension == "thread" and SCENARIOS[self.scenario].size_scaling == "in proportion"

    @property
    def factor(self) -> float:
        """The cost at the largest size divided by that at the smallest; per message for a linear scenario."""
        expected_factor = self.sizes[-1] / self.sizes[0] if self._is_per_message else 1
        return compute_cost_ratio(self.measurements[-1], self.measurements[0]) / expected_factor

    def fit_exponent(self, start: int = 0) -> float:
        """Return the least-squares slope of log cost against log size, from index `start`."""
        sizes = [math.log(size + 1) for size in self.sizes[start:]]
        costs = [math.log(get_cost_ms(measurement)) for measurement in self.measurements[start:]]
        return linear_regression(sizes, costs).slope

    @property
    def text(self) -> str:
        """A description of the growth, for reports."""
        smallest, *_, largest = self.sizes
        prefix = f"{self.scenario} costs {format_ratio(self.factor)} more"
        if self.dimension == "store":
            contents = f"{largest:,} other threads"
            if self.max_message_count > self.measurements[0]["messages"]:
                contents += f", and one of {self.max_message_count:,} messages,"
            return f"{prefix} in a store with {contents} than in one with {smallest:,}"
        if self._is_per_message:
            return f"{prefix} for each message at {largest:,} messages than at {smallest:,}"
        # Fixed overhead flattens the curve at small sizes, so use the two largest.
        # It also keeps linear growth below exponent 1, hence 0.7; 1.5 is midway to quadratic.
        final_exponent = self.fit_exponent(-2)
        shape = "in proportion to" if final_exponent > 0.7 else "more slowly than"
        if min(final_exponent, self.fit_exponent()) > 1.5:
            shape = "faster than"
        return f"{prefix} at {largest:,} messages than at {smallest:,}: it grows {shape} the thread"

    def to_growth(self) -> Growth:
        """Return the curve's entry in the results document."""
        factor, exponent = round(self.factor, 2), round(self.fit_exponent(), 2)
        growth = Growth(scenario=self.scenario, grows=self.dimension, factor=factor, exponent=exponent)
        if self.factor >= SIGNIFICANT_GROWTH:
            growth["text"] = self.text
        return growth


def fit_curves(measurements: list[Measurement]) -> Iterator[Curve]:
    """Yield the thread-size and store-size curves of each commit and read scenario."""
    max_message_count = max((measurement["messages"] for measurement in measurements), default=0)
    by_point = index_by_point(measurements)
    for name, scenario in SCENARIOS.items():
        points = [point for point in by_point if point.scenario == name]
        points.sort(key=lambda point: (point.others, point.messages))
        if not points or not scenario.is_gated:
            continue
        by_thread = [point for point in points if point.others == points[-1].others]
        by_store = [point for point in points if point.messages == points[0].messages]
        # Within one page, a full read still benefits from the CPU caches.
        multi_page = [point for point in by_thread if point.messages >= MAX_PAGE_LIMIT]
        if scenario.size_scaling == "in proportion" and len(multi_page) > 1:
            by_thread = multi_page
        if len(by_thread) > 1:
            yield Curve("thread", [by_point[point] for point in by_thread])
        if len(by_store) > 1:
            yield Curve("store", [by_point[point] for point in by_store], max_message_count)
