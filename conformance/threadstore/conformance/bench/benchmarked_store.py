"""The state and measurements of one provider during a benchmark run."""

from collections.abc import Callable, Iterator

from threadstore.conformance.bench.fixture import BenchmarkFixture, MeasurementError
from threadstore.conformance.bench.formatting import format_point
from threadstore.conformance.bench.gate import Gate, SuspectedRegression, list_gated_points
from threadstore.conformance.bench.growth import fit_curves
from threadstore.conformance.bench.plan import BenchmarkPlan, Point
from threadstore.conformance.bench.results import Measurement, TargetResults
from threadstore.conformance.bench.sampling import Sampler
from threadstore.conformance.execution.ledger import ThreadLedger
from threadstore.conformance.reports.values import abbreviate_items, format_count
from threadstore.conformance.targets import Target

_NOTE_SUFFIXES = {
    "excused": "which this machine's speed or noise explains",
    "undecided": "but the measurements are too noisy to be sure; measure again on a quieter machine",
}


class BenchmarkedStore:
    """One provider's fixture, samplers and first measurement error."""

    def __init__(
        self,
        target: Target,
        plan: BenchmarkPlan,
        gate: Gate,
        baseline: dict[Point, Measurement],
        ledger: ThreadLedger,
    ) -> None:
        self.fixture = BenchmarkFixture(target, plan.seed, plan.timeout, ledger)
        self.fault: MeasurementError | None = None
        self._budget_seconds = plan.seconds
        self._gate = gate
        self._baseline = baseline
        self._gated_points = list_gated_points(plan)
        self._samplers: dict[Point, Sampler] = {}

    def run_step(self, activity: str, callback: Callable[[], object]) -> None:
        """Run `callback` unless the provider has already failed, and record any error in `fault`."""
        if self.fault is None:
            try:
                self.fixture.run_step(activity, callback)
            except MeasurementError as fault:
                self.fault = fault

    def get_sampler(self, point: Point) -> Sampler:
        """Return the sampler of `point`, creating it on first use."""
        if point not in self._samplers:
            self._samplers[point] = Sampler(self.fixture, point, self._budget_seconds)
        return self._samplers[point]

    def find_regressions(self) -> list[SuspectedRegression]:
        """Return the suspected regressions in the measurements so far."""
        return list(self._gate.find_regressions(self._collect_measurements(), self._baseline))

    @property
    def is_undecided(self) -> bool:
        """Whether noise leaves a suspected regression neither confirmed nor excused."""
        return any(regression.kind == "undecided" for regression in self.find_regressions())

    def build_results(self) -> TargetResults:
        """Return this provider's section of the results document."""
        measurements, regressions = self._collect_measurements(), self.find_regressions()
        results = TargetResults(
            target=self.fixture.target.label,
            name=self.fixture.name,
            capabilities=self.fixture.capabilities,
            measurements=measurements,
            growth=[curve.to_growth() for curve in fit_curves(measurements)],
            alarms=[regression.text for regression in regressions if regression.kind == "alarm"],
            notes=list(self._iter_notes(regressions)),
        )
        if fault := self.fault:
            results["fault"] = {"message": fault.message, "detail": fault.detail, "wrong": fault.is_wrong}
        return results

    def _collect_measurements(self) -> list[Measurement]:
        if self.fault:
            return []
        return [self._samplers[point].build_measurement() for point in sorted(self._samplers)]

    def _iter_notes(self, regressions: list[SuspectedRegression]) -> Iterator[str]:
        if self._baseline and not self.fault:
            compared_count = len(self._baseline.keys() & self._samplers.keys())
            yield f"{format_count(compared_count, 'measurement')} compared with the baseline"
            new_points = self._samplers.keys() - self._baseline.keys()
            if labels := [format_point(point) for point in self._gated_points if point in new_points]:
                yield f"not in the baseline, and so not compared: {', '.join(abbreviate_items(labels))}"
        for regression in regressions:
            if regression.kind in _NOTE_SUFFIXES:
                yield f"{regression.text}, {_NOTE_SUFFIXES[regression.kind]}"
