"""Ranks and summarises benchmark results, for both the terminal and the HTML report."""

from collections import Counter
from collections.abc import Iterator
from statistics import geometric_mean
from typing import NamedTuple

from threadstore.conformance.bench.formatting import format_duration, format_point, format_ratio
from threadstore.conformance.bench.plan import Point
from threadstore.conformance.bench.results import BenchmarkResults, Measurement, TargetResults, index_by_point
from threadstore.conformance.bench.scenarios import SCENARIOS
from threadstore.conformance.reports.values import escape_line

TIE_RATIO = 1.15
"""Stores whose latency ratio is below this are tied: another run could reverse their order."""


class StoreResults(NamedTuple):
    """One provider's results, with its measurements indexed by point."""

    name: str
    """Unique among those compared."""
    results: TargetResults
    by_point: dict[Point, Measurement]

    @property
    def is_durable(self) -> bool:
        """Whether the provider claims `durable`."""
        return "durable" in self.results["capabilities"]

    @property
    def growth_descriptions(self) -> list[str]:
        """The descriptions of significant growth, largest factor first."""
        by_factor = sorted(self.results["growth"], key=lambda growth: -growth["factor"])
        return [growth["text"] for growth in by_factor if "text" in growth]


class Comparison:
    """The results of all stores in a run, with their ranking and summary."""

    def __init__(self, results: BenchmarkResults) -> None:
        name_counts = Counter(target["name"] for target in results["targets"])
        self.stores = [
            StoreResults(
                escape_line(target["name"] if name_counts[target["name"]] == 1 else target["target"]),
                target,
                index_by_point(target["measurements"]),
            )
            for target in results["targets"]
        ]
        self.measured_stores = [store for store in self.stores if store.by_point]
        scenario_order = list(SCENARIOS)
        points = {point for store in self.measured_stores for point in store.by_point}
        self.points = sorted(
            points, key=lambda point: (scenario_order.index(point.scenario), point.others, point)
        )
        self.max_other_count = max((point.others for point in points), default=0)
        self.min_message_count = min((point.messages for point in points), default=0)
        self.max_message_count = max((point.messages for point in points), default=0)

    def get_largest_points(self, *kinds: str) -> list[Point]:
        """Return the largest point that all stores ran, for each scenario of these `kinds`."""
        largest_points = {}
        for point in self.points:
            is_common = all(point in store.by_point for store in self.measured_stores)
            if is_common and SCENARIOS[point.scenario].kind in kinds:
                largest_points[point.scenario] = point
        return list(largest_points.values())

    def compute_relative_latencies(self, *kinds: str) -> dict[str, float]:
        """Return, by store name, the geometric mean of the median latencies divided by the fastest store's.

        The result is empty if the stores have no point of these `kinds` in common.
        """
        points = self.get_largest_points(*kinds)
        # A refusal writes nothing, so it says little about a store's commits.
        if not (points := [point for point in points if point.scenario != "conflict"] or points):
            return {}
        means = {
            store.name: geometric_mean(store.by_point[point]["p50Ms"] for point in points)
            for store in self.measured_stores
        }
        return {name: mean / min(means.values()) for name, mean in means.items()}

    def rank_stores(self) -> list[StoreResults]:
        """Return the measured stores, fastest first."""
        factors = self.compute_relative_latencies("commit", "read")
        return sorted(self.measured_stores, key=lambda store: factors.get(store.name, 0))

    def summarise(self) -> list[str]:
        """Return the summary sentences, most important first."""
        if not self.measured_stores:
            return ["No store could be measured."]
        if len(self.measured_stores) > 1:
            sentences = list(self._describe_ranking())
        else:
            sentences = list(self._describe_latencies(self.measured_stores[0]))
        sentences += self._describe_growth()
        sentences += [f"{store.name} could not be measured." for store in self.stores if not store.by_point]
        return sentences or [self._describe_first_measurement(store) for store in self.measured_stores]

    def _describe_first_measurement(self, store: StoreResults) -> str:
        point, measurement = next(iter(store.by_point.items()))
        return f"In {store.name}, {format_point(point)} takes {format_duration(measurement['p50Ms'])}."

    def _describe_growth(self) -> Iterator[str]:
        """Yield each store's worst growth or, if none is significant, the size ranges that were measured."""
        growing_stores = [store for store in self.rank_stores() if store.growth_descriptions]
        for store in growing_stores:
            yield f"{store.name} slows down as its data grows. At worst, {store.growth_descriptions[0]}."
        dimensions = {growth["grows"] for store in self.measured_stores for growth in store.results["growth"]}
        if dimensions and not growing_stores:
            min_other_count = min(point.others for point in self.points)
            ranges = {
                "thread": f"from {self.min_message_count:,} to {self.max_message_count:,} messages",
                "store": f"from {min_other_count:,} to {self.max_other_count:,} other threads",
            }
            measured_ranges = [text for dimension, text in ranges.items() if dimension in dimensions]
            yield f"No cost grows significantly {', or '.join(measured_ranges)}."

    def _describe_latencies(self, store: StoreResults) -> Iterator[str]:
        phrases = {
            "append": "appends a message",
            "last-50": "reads the last 50",
            "turn": "stores a whole turn",
        }
        points = {point.scenario: point for point in self.get_largest_points("commit", "read")}
        clauses = [
            f"{phrase} in {format_duration(store.by_point[points[name]]['p50Ms'])}"
            for name, phrase in phrases.items()
            if name in points
        ]
        if clauses:
            yield f"At {self.max_message_count:,} messages, {store.name} {_join_with_and(clauses)}."

    def _describe_ranking(self) -> Iterator[str]:
        if not (factors := self.compute_relative_latencies("commit", "read")):
            return
        stores = self.rank_stores()
        fastest_names = [store.name for store in stores if factors[store.name] < TIE_RATIO]
        predicate = "is the fastest" if len(fastest_names) == 1 else "are about equally fast"
        sentence = f"At {self.max_message_count:,} messages, {_join_with_and(fastest_names)} {predicate}"
        if slower_names := [store.name for store in stores if store.name not in fastest_names]:
            clauses = [f"{name} takes {format_ratio(factors[name])} as long" for name in slower_names]
            sentence += f"; {_join_with_and(clauses)}"
        yield f"{sentence}."
        durable_names = [store.name for store in stores if store.is_durable]
        if durable_names and not stores[0].is_durable:
            names = [name for name in durable_names if factors[name] < TIE_RATIO * factors[durable_names[0]]]
            rank = "only" if len(durable_names) == 1 else "fastest"
            predicate = (
                f"is the {rank} one that does" if len(names) == 1 else "do, and are about equally fast"
            )
            yield f"{stores[0].name} does not claim to be durable; {_join_with_and(names)} {predicate}."


def _join_with_and(words: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))
