"""Runs a plan on several providers in interleaved rounds, so that noise affects them equally."""

import gc
import os
import platform
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from importlib.metadata import version
from random import Random

from threadstore.conformance.bench.benchmarked_store import BenchmarkedStore
from threadstore.conformance.bench.formatting import format_point
from threadstore.conformance.bench.gate import Gate
from threadstore.conformance.bench.noise import FASTEST_ROUND_COUNT
from threadstore.conformance.bench.plan import BenchmarkPlan, Point
from threadstore.conformance.bench.results import (
    RESULTS_FORMAT,
    RESULTS_KIND,
    BenchmarkResults,
    TargetResults,
)
from threadstore.conformance.bench.sampling import ROUND_COUNT
from threadstore.conformance.bench.scenarios import SCENARIOS, list_phases
from threadstore.conformance.execution.ledger import ThreadLedger
from threadstore.conformance.reports.values import format_count
from threadstore.conformance.results.report import Verdict
from threadstore.conformance.support.errors import SetupError
from threadstore.conformance.support.redaction import Redactor, redact_document
from threadstore.conformance.targets import Target

ProgressCallback = Callable[[int, int, str], None]

_BACKOFF_SECONDS = (0, 1, 2, 4, 8)
"""The backoff before each remeasurement of suspected regressions, so that transient load can end."""


def run_bench(
    targets: Sequence[Target],
    plan: BenchmarkPlan,
    gate: Gate | None = None,
    on_progress: ProgressCallback = lambda *_: None,
    ledgers: Sequence[ThreadLedger] = (),
) -> BenchmarkResults:
    """Return the redacted results. `ledgers` has one for each target, and keeps the threads that remain."""
    start_time, gate = time.monotonic(), gate or Gate()
    arguments = [argument for target in targets for argument in target.arguments]
    labels = [Redactor(target.arguments)(target.label) for target in targets]  # as stored in a baseline
    ledgers = ledgers or [ThreadLedger() for _ in targets]
    for label in labels:
        if labels.count(label) > 1:
            raise SetupError(f"{label} is named twice")
    stores = [
        BenchmarkedStore(target, plan, gate, baseline, ledger)
        for target, baseline, ledger in zip(targets, gate.match_baseline(plan, labels), ledgers, strict=True)
    ]
    with ExitStack() as stack:
        for store in stores:
            store.fixture.open()
            stack.callback(store.fixture.close)
            store.run_step("describe", store.fixture.load_description)
        stack.callback(gc.unfreeze)
        stack.callback(on_progress, 1, 1, "cleaning up")
        _BenchmarkRun(stores, plan, on_progress).measure_all()
    results = [store.build_results() for store in stores]
    if gate.baseline and gate.baseline["machine"] != _describe_machine():
        # The text comes from a file, so it is cut to keep the note short.
        note = f"the baseline is from another kind of machine: {gate.baseline['machine']:.200}"
        for target in results:
            target["notes"].append(note)
    document: BenchmarkResults = {
        "kind": RESULTS_KIND,
        "format": RESULTS_FORMAT,
        "verdict": _compute_verdict(results, any(store.is_undecided for store in stores)),
        "kit": version("threadstore-conformance"),
        "machine": _describe_machine(),
        "seed": plan.seed,
        "seconds": round(time.monotonic() - start_time, 1),
        "targets": results,
    }
    return redact_document(document, Redactor(arguments))


class _BenchmarkRun:
    """Schedules the rounds of all stores, and reports progress."""

    def __init__(
        self, stores: list[BenchmarkedStore], plan: BenchmarkPlan, on_progress: ProgressCallback
    ) -> None:
        self._stores = stores
        self._plan = plan
        self._on_progress = on_progress
        self._random = Random(plan.seed)
        self._completed_rounds = self._total_rounds = 0

    def measure_all(self) -> None:
        """Set up and measure each phase, then remeasure the suspected regressions."""
        pairs_by_phase = [self._list_applicable_pairs(points) for points in list_phases(self._plan)]
        for store in self._stores:
            if not store.fault and not any(store is candidate for candidate, _ in pairs_by_phase[-1]):
                raise SetupError(f"none of the chosen scenarios applies to {store.fixture.target.label}")
        self._total_rounds = ROUND_COUNT * sum(map(len, pairs_by_phase))
        for pairs in pairs_by_phase:
            for store, point in pairs:
                self._report_progress(f"setting up {store.fixture.name}")
                store.run_step("set-up", partial(store.fixture.set_up, point))
            # Otherwise the provider that triggers a collection would pay for the data of all the others.
            gc.collect()
            gc.freeze()
            self._run_rounds(pairs, ROUND_COUNT)
        self._remeasure_regressions(set(pairs_by_phase[-1]))

    def _list_applicable_pairs(self, points: list[Point]) -> list[tuple[BenchmarkedStore, Point]]:
        return [
            (store, point)
            for point in points
            for store in self._stores
            if SCENARIOS[point.scenario].applies_to(store.fixture)
        ]

    def _remeasure_regressions(self, measurable: set[tuple[BenchmarkedStore, Point]]) -> None:
        """Give each suspected regression enough new rounds to replace those that estimate its noise."""
        for backoff_seconds in _BACKOFF_SECONDS:
            suspected_pairs = [
                (store, regression.point)
                for store in self._stores
                for regression in store.find_regressions()
                if (store, regression.point) in measurable
                and (regression.kind != "borderline" or not backoff_seconds)
            ]
            if not suspected_pairs:
                return
            suspected_pairs = list(dict.fromkeys(suspected_pairs))
            self._total_rounds += FASTEST_ROUND_COUNT * len(suspected_pairs)
            subject = format_count(len(suspected_pairs), "suspected regression")
            self._report_progress(f"measuring {subject} again")
            # Scale the backoff down for a short time budget.
            time.sleep(backoff_seconds * min(1, self._plan.seconds / BenchmarkPlan.seconds))
            self._run_rounds(suspected_pairs, FASTEST_ROUND_COUNT, is_remeasurement=True)

    def _run_rounds(
        self, pairs: list[tuple[BenchmarkedStore, Point]], round_count: int, *, is_remeasurement: bool = False
    ) -> None:
        for _ in range(round_count):
            # Shuffled, so that no point always pays for another point's deferred work.
            for store, point in self._random.sample(pairs, len(pairs)):
                sampler = store.get_sampler(point)
                if is_remeasurement or not sampler.is_over_budget:
                    suffix = ", again" if is_remeasurement else ""
                    self._report_progress(f"{store.fixture.name}: {format_point(point)}{suffix}")
                    store.run_step(format_point(point), sampler.run_round)
                self._completed_rounds += 1

    def _report_progress(self, activity: str) -> None:
        self._on_progress(self._completed_rounds, self._total_rounds, activity)


def _compute_verdict(results: list[TargetResults], is_undecided: bool) -> Verdict:
    faults = [target["fault"] for target in results if "fault" in target]
    if any(fault["wrong"] for fault in faults) or any(target["alarms"] for target in results):
        return "fail"
    return "inconclusive" if faults or is_undecided else "pass"


def _describe_machine() -> str:
    cores = format_count(os.cpu_count() or 1, "core")
    return f"{platform.system()} {platform.machine()}, {cores}, Python {platform.python_version()}"
