"""Measures the verifier on stores whose correct verdict is known."""

import statistics
import tempfile
from collections.abc import Collection
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from threadstore.conformance.rules import Rule
from threadstore.conformance.runner.counterexamples import load_counterexample
from threadstore.conformance.runner.plan import Source
from threadstore.conformance.runner.run import replay_counterexample, run_verification
from threadstore.conformance.selftest.registry import StoreVariant, list_conforming_variants, list_mutants
from threadstore.conformance.settings.options import Options
from threadstore.conformance.support.text import escape_unprintable, shorten_text
from threadstore.conformance.targets import Target, resolve_target
from threadstore.reference import open_async_store

# Regression gates, set with a margin from the measured values in docs/measurements.md.
MIN_DETECTION_RATE = 0.98
MIN_HISTORIES_DETECTION_RATE = 0.85
MIN_ATTRIBUTION_RATE = 0.9
MAX_MEDIAN_COUNTEREXAMPLE_CALLS = 5
MAX_COUNTEREXAMPLE_CALLS = 12


class Outcome(NamedTuple):
    """The result of one verification of a mutant or a conforming variant."""

    name: str
    expected: tuple[str, ...]
    """The rules that a correct report may name first. Empty for a conforming variant."""
    is_sequential: bool
    needs_bulk: bool
    verdict: str
    rule: str = ""
    call_count: int = 0
    counterexample_length: int = 0
    is_reproducible: bool = False
    """Whether the saved counterexample fails on the mutant and passes on the reference."""
    note: str = ""

    @property
    def has_expected_verdict(self) -> bool:
        return self.verdict == ("fail" if self.expected else "pass")


@cache
def get_variants() -> dict[str, StoreVariant]:
    """Return all mutants and conforming variants by name."""
    return {variant.name: variant for variant in (*list_mutants(), *list_conforming_variants())}


def evaluate_named_variant(name: str, profile: str, seed: int, sources: Collection[Source]) -> Outcome:
    """Evaluate the variant `name`, so that a worker process needs to receive only a name."""
    return evaluate_variant(get_variants()[name], profile, seed, sources)


def evaluate_variant(variant: StoreVariant, profile: str, seed: int, sources: Collection[Source]) -> Outcome:
    """Verify `variant` until its first failure, and replay the counterexample."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary_path:
        directory = Path(temporary_path)
        (directory / "saved").mkdir()
        options = Options().override(
            profile=profile,
            seed=seed,
            fail_fast=True,
            # Short, so that a deadlocked mutant fails quickly.
            timeout=3,
            counterexamples=directory / "saved",
            failures=directory / "failures",
            require=["shared"] if Rule.SHARED_INSTANCES in variant.rules else [],
        )
        report = run_verification(
            _make_variant_target(variant, directory / "first"), options, sources=sources
        )
        outcome = Outcome(
            variant.name, variant.rules, variant.is_sequential, variant.needs_bulk, report["verdict"]
        )
        if not report["failures"]:
            notes = [
                *report["problems"],
                *(rule["note"] for rule in report["rules"] if rule["status"] == "inconclusive"),
            ]
            return outcome._replace(call_count=report["calls"], note=notes[0] if notes else "")
        rule_id = report["failures"][0]
        reported_counterexample = next(
            rule["counterexample"] for rule in report["rules"] if rule["id"] == rule_id
        )
        counterexample = load_counterexample(Path(reported_counterexample["file"]))
        mutant_replay = replay_counterexample(
            _make_variant_target(variant, directory / "second"), options, counterexample
        )
        is_reproducible = bool(mutant_replay[0]) and replay_counterexample(
            _make_reference_target(counterexample.evidence, directory), options, counterexample
        ) == ([], "")
        return outcome._replace(
            rule=rule_id,
            call_count=reported_counterexample["callsBefore"],
            counterexample_length=len(reported_counterexample["calls"]),
            is_reproducible=is_reproducible,
            note=reported_counterexample["summary"],
        )


def format_row(outcome: Outcome, width: int) -> str:
    """Return the table row for `outcome`, with a name column of `width` characters."""
    labels = (
        {"fail": "caught", "pass": "SURVIVED"} if outcome.expected else {"fail": "REJECTED", "pass": "passed"}
    )
    label = labels.get(outcome.verdict, "SURVIVED" if outcome.expected else "INCONCLUSIVE")
    remarks = [] if outcome.has_expected_verdict else [shorten_text(outcome.note, 150)]
    if outcome.expected and outcome.rule:
        remarks += [] if outcome.rule in outcome.expected else [f"expected {' or '.join(outcome.expected)}"]
        remarks += [] if outcome.is_reproducible else ["did not replay"]
    cells = f"{outcome.name:<{width}}  {label:<12}  {outcome.rule:<23}  {outcome.call_count:>7,}"
    return escape_unprintable(
        f"{cells}  {outcome.counterexample_length or '':>6}  {'; '.join(remarks)}".rstrip()
    )


def format_heading(width: int) -> str:
    """Return the table header, with a name column of `width` characters."""
    return f"{'store':<{width}}  {'outcome':<12}  {'first rule':<23}  {'calls':>7}  length"


def _make_variant_target(variant: StoreVariant, directory: Path) -> Target:
    directory.mkdir()
    return resolve_target(variant.make_factory(directory))


def _make_reference_target(evidence: dict[str, object], directory: Path) -> Target:
    """Return a correct store that can replay `evidence`.

    A script may need the memory store's `clock`. A race may need SQLite's instances and async cancellation.
    """
    if evidence["kind"] != "concurrent":
        return resolve_target("memory://")
    return resolve_target(partial(open_async_store, f"sqlite:///{directory / 'reference.db'}"))


def compute_metrics(outcomes: list[Outcome], *, histories_only: bool) -> list[tuple[str, bool]]:
    """Return the text of each metric, and whether it meets its target."""
    mutants = [outcome for outcome in outcomes if outcome.expected]
    conforming_variants = [outcome for outcome in outcomes if not outcome.expected]
    detected = [outcome for outcome in mutants if outcome.has_expected_verdict]
    metrics = []
    if mutants:
        min_rate = MIN_HISTORIES_DETECTION_RATE if histories_only else MIN_DETECTION_RATE
        metrics.append(_make_rate_metric("mutants caught", len(detected), len(mutants), min_rate))
    if detected and not histories_only:
        attributed_count = sum(outcome.rule in outcome.expected for outcome in detected)
        metrics.append(
            _make_rate_metric(
                "first rule is an expected rule", attributed_count, len(detected), MIN_ATTRIBUTION_RATE
            )
        )
        sequential = [outcome for outcome in detected if outcome.is_sequential]
        if sequential:
            metrics.append(
                _make_rate_metric(
                    "sequential counterexamples replay",
                    sum(outcome.is_reproducible for outcome in sequential),
                    len(sequential),
                    1,
                )
            )
        if lengths := [outcome.counterexample_length for outcome in sequential if not outcome.needs_bulk]:
            median_length, max_length = statistics.median(lengths), max(lengths)
            text = f"calls in a counterexample that needs no bulk: median {median_length:g}, max {max_length}"
            metrics.append(
                (
                    f"{text} (at most {MAX_MEDIAN_COUNTEREXAMPLE_CALLS} and {MAX_COUNTEREXAMPLE_CALLS})",
                    median_length <= MAX_MEDIAN_COUNTEREXAMPLE_CALLS
                    and max_length <= MAX_COUNTEREXAMPLE_CALLS,
                )
            )
    if conforming_variants:
        metrics.append(
            _make_rate_metric(
                "conforming variants passed",
                sum(outcome.has_expected_verdict for outcome in conforming_variants),
                len(conforming_variants),
                1,
            )
        )
    return metrics


def _make_rate_metric(label: str, count: int, total: int, min_rate: float) -> tuple[str, bool]:
    return (
        f"{label}: {count} of {total}, {count / total:.1%} (at least {min_rate:.0%})",
        count >= min_rate * total,
    )
