"""The CI gate: detects a slowdown against a baseline, or growth above a limit."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from threadstore.conformance.bench.formatting import format_duration, format_point, format_ratio
from threadstore.conformance.bench.growth import SIGNIFICANT_GROWTH, fit_curves
from threadstore.conformance.bench.noise import compute_cost_ratio, estimate_noise_factor, get_cost_ms
from threadstore.conformance.bench.plan import DEFAULT_MAX_SLOWDOWN, BenchmarkPlan, Point
from threadstore.conformance.bench.results import BenchmarkResults, Measurement, get_point, index_by_point
from threadstore.conformance.bench.scenarios import SCENARIOS, list_phases
from threadstore.conformance.support.errors import SetupError

RegressionKind = Literal["alarm", "undecided", "excused", "borderline"]
"""How a suspected regression is classified.

`alarm`: over the limit by more than noise explains. `excused`: slightly over, and within noise.
`undecided`: far over, but within noise. `borderline`: growth that is only just significant.
"""

_MAX_EXCUSED_RATIO = 1.4
"""Above this multiple of a limit, noise can make a result inconclusive but cannot make it pass."""
_MAX_BORDERLINE_GROWTH = 2 * SIGNIFICANT_GROWTH
"""Below this, a sample that noise has doubled could explain the significance, so it is measured again."""


class SuspectedRegression(NamedTuple):
    """A measurement that exceeds a limit, or whose growth is borderline."""

    point: Point
    """The point to measure again for confirmation."""
    kind: RegressionKind
    text: str


def list_gated_points(plan: BenchmarkPlan) -> list[Point]:
    """Return the points that the gate checks: the commits and reads of the last phase."""
    return [point for point in list_phases(plan)[-1] if SCENARIOS[point.scenario].is_gated]


@dataclass(frozen=True)
class Gate:
    """The limits on slowdown and growth, and the baseline to compare with."""

    baseline: BenchmarkResults | None = None
    max_slowdown: float = DEFAULT_MAX_SLOWDOWN
    max_growth: float | None = None

    def match_baseline(self, plan: BenchmarkPlan, labels: Sequence[str]) -> list[dict[Point, Measurement]]:
        """Return the baseline measurements of each label. Raise `SetupError` if nothing would be checked."""
        points = list_gated_points(plan)
        can_grow = len(plan.others) > 1 or len(points) > len({point.scenario for point in points})
        if self.max_growth is not None and not (points and can_grow):
            raise SetupError(
                "--max-growth needs a commit or read scenario at two or more --sizes or --others"
            )
        if self.baseline is None:
            return [{} for _ in labels]
        by_label = {target["target"]: target["measurements"] for target in self.baseline["targets"]}
        if len(by_label) == len(labels) == 1:  # its URL or path may differ between CI jobs
            by_label = dict(zip(labels, by_label.values(), strict=True))
        baselines = []
        for label in labels:
            if label not in by_label:
                known_labels = ", ".join(by_label) or "none"
                raise SetupError(f"the baseline has no target {label}; it has {known_labels}")
            if not by_label[label]:
                raise SetupError(
                    f"the baseline is of a run in which {label} could not be measured; make a new one"
                )
            by_point = index_by_point(by_label[label])
            baselines.append({point: by_point[point] for point in points if point in by_point})
            if not baselines[-1]:
                raise SetupError(
                    f"the baseline has no commit or read of {label} that this run measures; "
                    "use the --sizes, --others and --only that it was made with"
                )
        return baselines

    def find_regressions(
        self, measurements: list[Measurement], baseline: dict[Point, Measurement]
    ) -> Iterator[SuspectedRegression]:
        """Yield the suspected slowdowns against `baseline`, then the suspected growth."""
        for point, current in index_by_point(measurements).items():
            if point not in baseline:
                continue
            current_ms, previous_ms = get_cost_ms(current), get_cost_ms(baseline[point])
            if current_ms > self.max_slowdown * previous_ms:
                corrected_ratio = compute_cost_ratio(current, baseline[point])
                kind = _classify_regression(corrected_ratio / self.max_slowdown, current, baseline[point])
                ratio = format_ratio(corrected_ratio if kind == "alarm" else current_ms / previous_ms)
                change = f"was {format_duration(previous_ms)}, now {format_duration(current_ms)}"
                text = f"{format_point(point)} is {ratio} slower than the baseline ({change})"
                yield SuspectedRegression(point, kind, text)
        for curve in fit_curves(measurements):
            smallest, *_, largest = curve.measurements
            point = get_point(largest)
            if self.max_growth is not None and curve.factor > self.max_growth:
                kind = _classify_regression(curve.factor / self.max_growth, largest, smallest)
                yield SuspectedRegression(point, kind, f"{curve.text} (the limit is {self.max_growth:g}×)")
            elif SIGNIFICANT_GROWTH <= curve.factor < _MAX_BORDERLINE_GROWTH:
                yield SuspectedRegression(point, "borderline", curve.text)


def _classify_regression(
    ratio_to_limit: float, current: Measurement, reference: Measurement
) -> RegressionKind:
    if ratio_to_limit > estimate_noise_factor(current, reference):
        return "alarm"
    return "undecided" if ratio_to_limit > _MAX_EXCUSED_RATIO else "excused"
