"""Collects the latency samples of one provider at one point, in short rounds."""

import math
from statistics import median
from time import perf_counter

from threadstore.conformance.bench.calibration import measure_cpu_workload, measure_disk_write
from threadstore.conformance.bench.concurrent_scenarios import Burst
from threadstore.conformance.bench.fixture import BenchmarkFixture
from threadstore.conformance.bench.noise import FASTEST_ROUND_COUNT
from threadstore.conformance.bench.plan import Point
from threadstore.conformance.bench.results import Measurement
from threadstore.conformance.bench.scenario import finish_sample
from threadstore.conformance.bench.scenarios import SCENARIOS

ROUND_COUNT = 7
"""Rounds per point. They are spread over the run, so that one burst of noise cannot affect them all."""
_MAX_BUDGET_FACTOR = 10
"""A round takes at least one sample, so without this limit a very slow point would dominate the run."""


class Sampler:
    """Accumulates the latencies and calibration times of one point."""

    def __init__(self, fixture: BenchmarkFixture, point: Point, budget_seconds: float) -> None:
        self.fixture = fixture
        self.point = point
        self._budget_seconds = budget_seconds
        self._elapsed_seconds = 0.0
        self._timed_seconds = 0.0
        self._latencies: list[float] = []
        self._round_medians: list[float] = []
        self._cpu_calibrations: list[float] = []
        self._disk_calibrations: list[float] = []

    @property
    def is_over_budget(self) -> bool:
        """Whether to skip further rounds. The noise estimate always gets the rounds that it needs."""
        return (
            len(self._round_medians) >= FASTEST_ROUND_COUNT
            and self._elapsed_seconds > _MAX_BUDGET_FACTOR * self._budget_seconds
        )

    def run_round(self) -> None:
        """Take samples for one round's share of the time budget, then calibrate."""
        if not self._round_medians:
            self._take_sample()  # builds the threads, and warms whatever the provider caches
        start = perf_counter()
        latencies: list[float] = []
        while not latencies or perf_counter() - start < self._budget_seconds / ROUND_COUNT:
            sample_latencies, timed_seconds = self._take_sample()
            latencies += sample_latencies
            self._timed_seconds += timed_seconds
        self._elapsed_seconds += perf_counter() - start
        self._latencies += latencies
        self._round_medians.append(median(latencies))
        self._cpu_calibrations.append(measure_cpu_workload(self._round_medians[-1]))
        if SCENARIOS[self.point.scenario].kind == "commit" and "durable" in self.fixture.capabilities:
            self._disk_calibrations.append(measure_disk_write())

    def _take_sample(self) -> tuple[list[float], float]:
        sample = SCENARIOS[self.point.scenario].sample(self.fixture, self.point)
        operation = next(sample)
        start = perf_counter()
        result = operation()
        seconds = perf_counter() - start
        finish_sample(sample, result)
        return (result.latencies, result.seconds) if isinstance(result, Burst) else ([seconds], seconds)

    def build_measurement(self) -> Measurement:
        """Return the statistics of all rounds so far."""
        sorted_values = sorted(self._latencies)
        return {
            "scenario": self.point.scenario,
            "messages": self.point.messages,
            "others": self.point.others,
            "clients": self.point.clients,
            "samples": len(sorted_values),
            "p50Ms": _convert_to_ms(compute_percentile(sorted_values, 50)),
            "p95Ms": _convert_to_ms(compute_percentile(sorted_values, 95)),
            "p99Ms": _convert_to_ms(compute_percentile(sorted_values, 99)),
            "perSecond": _round_significant(len(sorted_values) / self._timed_seconds),
            "roundsMs": list(map(_convert_to_ms, self._round_medians)),
            "pacesMs": list(map(_convert_to_ms, self._cpu_calibrations)),
            "diskPacesMs": list(map(_convert_to_ms, self._disk_calibrations)),
        }


def compute_percentile(sorted_values: list[float], percent: int) -> float:
    """Return the nearest-rank percentile, which is always one of `sorted_values`."""
    return sorted_values[math.ceil(len(sorted_values) * percent / 100) - 1]


def _convert_to_ms(seconds: float) -> float:
    return _round_significant(max(seconds, 1e-9) * 1000)  # a coarse clock may give 0, which has no logarithm


def _round_significant(number: float) -> float:
    return float(f"{number:.4g}")
