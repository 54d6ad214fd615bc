"""Prints benchmark results to the terminal."""

from collections.abc import Iterator

from rich.text import Text

from threadstore.conformance.bench.comparison import Comparison, StoreResults
from threadstore.conformance.bench.formatting import format_duration, format_number
from threadstore.conformance.bench.results import BenchmarkResults, Measurement
from threadstore.conformance.bench.scenarios import SCENARIOS
from threadstore.conformance.reports.console import STATUS_STYLES, print_lines
from threadstore.conformance.reports.failure import format_detail
from threadstore.conformance.reports.values import escape_line, format_count

_KIND_TITLES = {"commit": "Commits", "read": "Reads", "clients": "Concurrency", "transport": "Transport"}


def print_results(results: BenchmarkResults) -> None:
    """Print the latency tables, each store's findings, the summary and the verdict."""
    comparison = Comparison(results)
    lines = [line for kind in _KIND_TITLES for line in _format_table(comparison, kind)]
    lines += [line for store in comparison.stores for line in _format_findings(store)]
    print_lines([*lines, *comparison.summarise(), _format_verdict(results)])


def _format_table(comparison: Comparison, kind: str) -> Iterator[Text]:
    """Yield one row per point and store, for the largest `others` value only."""
    has_several_stores = len(comparison.stores) > 1
    size_field = "clients" if kind == "clients" else "messages"
    rows = [[_KIND_TITLES[kind], size_field, "store", "p50", "p95", "p99", "ops/s", "samples"]]
    previous_scenario = None
    for point in comparison.points:
        if SCENARIOS[point.scenario].kind != kind or point.others != comparison.max_other_count:
            continue
        has_size = SCENARIOS[point.scenario].size_scaling != "not measured"
        leading_cells = [
            point.scenario * (point.scenario != previous_scenario),
            f"{getattr(point, size_field):,}" * has_size,
        ]
        previous_scenario = point.scenario
        for store in comparison.measured_stores:
            if measurement := store.by_point.get(point):
                rows.append([*leading_cells, store.name, *_format_statistics(measurement)])
                leading_cells = ["", ""]
    if len(rows) == 1:
        return
    name_width = max(len(row[2]) for row in rows)
    for row in rows:
        scenario, size, store_name, *statistics = row
        cells = [f"{scenario:<15}", f"{size:>9}", *[store_name.ljust(name_width)] * has_several_stores]
        cells += [f"{cell:>8}" for cell in statistics]
        yield Text("  ".join(cells), "bold" if row is rows[0] else "")
    yield Text()


def _format_statistics(measurement: Measurement) -> list[str]:
    latencies = map(format_duration, (measurement["p50Ms"], measurement["p95Ms"], measurement["p99Ms"]))
    return [*latencies, format_number(measurement["perSecond"]), f"{measurement['samples']:,}"]


def _format_findings(store: StoreResults) -> Iterator[Text]:
    lines = [Text(f"  - {text}", "yellow") for text in store.growth_descriptions]
    lines += [Text(f"  - {escape_line(note)}") for note in store.results["notes"]]
    lines += [Text(f"  - ALARM: {alarm}", "red") for alarm in store.results["alarms"]]
    if fault := store.results.get("fault"):
        lines.append(Text(f"  - {escape_line(fault['message'])}", "red"))
        lines += [Text(f"    | {line}", "dim") for line in format_detail(fault["detail"]).splitlines()]
        if fault["wrong"]:
            advice = "its timings are discarded; `threadstore verify` identifies the violated rule"
            lines.append(Text(f"  - {advice}"))
    if lines:
        yield from (Text(f"{store.name}:", "bold"), *lines, Text())


def _format_verdict(results: BenchmarkResults) -> Text:
    targets = results["targets"]
    counts = {
        "measurement": sum(len(target["measurements"]) for target in targets),
        "alarm": sum(len(target["alarms"]) for target in targets),
        "fault": sum("fault" in target for target in targets),
    }
    summary = ", ".join(format_count(count, noun) for noun, count in counts.items() if count)
    verdict_label = Text(results["verdict"].upper(), f"bold {STATUS_STYLES[results['verdict']]}")
    return Text.assemble(verdict_label, f" {summary} in {results['seconds']:.0f} s; seed {results['seed']}")
