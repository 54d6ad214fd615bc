"""Renders benchmark results as one self-contained HTML page, with the summary first."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from threadstore.conformance.bench import plots
from threadstore.conformance.bench.comparison import TIE_RATIO, Comparison, StoreResults
from threadstore.conformance.bench.formatting import (
    format_duration,
    format_number,
    format_point,
    format_ratio,
)
from threadstore.conformance.bench.plan import Point
from threadstore.conformance.bench.results import BenchmarkResults
from threadstore.conformance.bench.scenarios import SCENARIOS
from threadstore.conformance.reports.pages import render_page

_HEADLINE_SCENARIOS = ("append", "turn", "last-50", "context", "whole", "append-apart", "round-trip")


class Cell(NamedTuple):
    """A cell of the overview table."""

    text: str
    is_best: bool = False


def render_bench_html(results: BenchmarkResults) -> str:
    """Return the HTML report of `results`."""
    comparison = Comparison(results)
    return render_page(
        "bench.html",
        results=results,
        comparison=comparison,
        store_indexes={store.name: index for index, store in enumerate(comparison.stores)},
        overview=dict(_build_overview(comparison)),
        sections={
            "Commit latency by thread size": _build_plots(comparison, "messages", "commit"),
            "Read latency by thread size": _build_plots(comparison, "messages", "read"),
            "Throughput by client count": _build_plots(comparison, "clients", "clients"),
        },
        by_store_size=_build_plots(comparison, "others", "commit", "read"),
        frame=plots,
        format_duration=format_duration,
        format_number=format_number,
    )


def _build_overview(comparison: Comparison) -> Iterator[tuple[str, list[Cell]]]:
    """Yield the title and cells of each overview row, with one cell per store in rank order."""
    stores = comparison.rank_stores()
    for title, kind in (("All commits", "commit"), ("All reads", "read")):
        if len(stores) > 1 and (factors := comparison.compute_relative_latencies(kind)):
            yield title, [_build_ratio_cell(factors[store.name]) for store in stores]
    largest = {point.scenario: point for point in comparison.points}
    for point in (largest[name] for name in _HEADLINE_SCENARIOS if name in largest):
        yield format_point(point), _build_point_cells(stores, point)
    if any(store.results["growth"] for store in stores):
        yield "Growth", [_build_growth_cell(store) for store in stores]
    yield "Claims to be durable", [Cell("yes" if store.is_durable else "no") for store in stores]


def _build_ratio_cell(factor: float) -> Cell:
    return Cell("fastest", True) if factor < TIE_RATIO else Cell(f"{format_ratio(factor)} as long")


def _build_point_cells(stores: list[StoreResults], point: Point) -> list[Cell]:
    is_rate = SCENARIOS[point.scenario].kind == "clients"
    measurements = {store.name: store.by_point[point] for store in stores if point in store.by_point}
    values = {name: entry["perSecond" if is_rate else "p50Ms"] for name, entry in measurements.items()}
    best = max(values.values()) if is_rate else min(values.values())
    cells = {}
    for name, value in values.items():
        text = f"{format_number(value)} per second" if is_rate else format_duration(value)
        cells[name] = Cell(text, len(values) > 1 and best / TIE_RATIO < value < best * TIE_RATIO)
    return [cells.get(store.name, Cell("")) for store in stores]


def _build_growth_cell(store: StoreResults) -> Cell:
    if not store.growth_descriptions:
        return Cell("flat")
    return Cell(f"up to {format_ratio(max(growth['factor'] for growth in store.results['growth']))}")


def _build_plots(
    comparison: Comparison, axis: Literal["messages", "others", "clients"], *kinds: str
) -> list[plots.Plot]:
    """Return a plot against `axis` for each scenario of these `kinds`, with one line per store."""
    if axis == "others":
        points = [point for point in comparison.points if point.messages == comparison.min_message_count]
    else:
        points = [point for point in comparison.points if point.others == comparison.max_other_count]
    axis_label = "other threads" if axis == "others" else axis
    format_value = (lambda rate: f"{format_number(rate)}/s") if axis == "clients" else format_duration
    built_plots = []
    for name, scenario in SCENARIOS.items():
        if scenario.kind not in kinds or (axis == "messages" and scenario.size_scaling == "not measured"):
            continue
        series: dict[int, dict[int, float]] = {}
        for index, store in enumerate(comparison.stores):
            for point in points:
                if point.scenario == name and point in store.by_point:
                    value = store.by_point[point]["perSecond" if axis == "clients" else "p50Ms"]
                    series.setdefault(index, {})[getattr(point, axis)] = value
        if any(len(line) > 1 or axis != "others" for line in series.values()):
            built_plots.append(plots.build_plot(name, scenario.description, axis_label, series, format_value))
    return built_plots
