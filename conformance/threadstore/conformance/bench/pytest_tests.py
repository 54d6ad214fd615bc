"""Exposes the benchmark scenarios as pytest-benchmark tests."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any, cast

import pytest

from threadstore.conformance.bench.fixture import BenchmarkFixture, MeasurementError
from threadstore.conformance.bench.formatting import format_point
from threadstore.conformance.bench.plan import BenchmarkPlan, Point
from threadstore.conformance.bench.scenario import Sample, finish_sample
from threadstore.conformance.bench.scenarios import SCENARIOS, list_phases
from threadstore.conformance.runner.run import preserve_caller_state, warn_of_leftovers
from threadstore.conformance.settings.options import Options
from threadstore.conformance.support.errors import SetupError
from threadstore.conformance.support.redaction import Redactor, redact_document
from threadstore.conformance.support.text import format_terminal_text
from threadstore.conformance.targets import Target, resolve_target


def make_test(
    target: str | Callable[[], Any] | Target, plan: BenchmarkPlan, rounds: int
) -> Callable[..., None]:
    """Return a test function that is parametrised by the last phase of `plan`."""
    fixtures: list[BenchmarkFixture] = []
    exit_stack = ExitStack()

    def open_fixture(request: pytest.FixtureRequest) -> BenchmarkFixture:
        """Return the fixture that the tests of a module share, opening it on first use."""
        if not fixtures:
            request.node.getparent(pytest.Module).addfinalizer(exit_stack.close)
            resolved_target = resolve_target(target)
            ledger = exit_stack.enter_context(preserve_caller_state(resolved_target, Options()))
            exit_stack.callback(warn_of_leftovers, ledger, resolved_target)
            fixture = BenchmarkFixture(resolved_target, plan.seed, plan.timeout, ledger)
            fixtures.append(fixture)
            exit_stack.callback(lambda: fixtures.pop().close())
            fixture.open()
            fixture.run_step("describe", fixture.load_description)
        return fixtures[0]

    @pytest.mark.parametrize("point", list_phases(plan)[-1], ids=_format_test_id)
    def test(benchmark: Any, request: pytest.FixtureRequest, point: Point) -> None:
        try:
            fixture = open_fixture(request)
            if not SCENARIOS[point.scenario].applies_to(fixture):
                pytest.skip(f"{point.scenario} does not apply to this provider")
            benchmark.group = point.scenario
            measure = partial(_measure_point, benchmark, fixture, point, rounds)
            return fixture.run_step(format_point(point), measure)
        except (MeasurementError, SetupError) as fault:
            arguments = fixtures[0].target.arguments if fixtures else []
            exit_stack.close()  # its threads are in an unknown state
            reason = format_terminal_text(redact_document(str(fault), Redactor(arguments)))
        pytest.fail(reason, pytrace=False)

    return cast(Callable[..., None], test)


def _format_test_id(point: Point) -> str:
    return format_point(point).replace(" at ", "-").replace(" with ", "-").replace(",", "").replace(" ", "-")


def _measure_point(benchmark: Any, fixture: BenchmarkFixture, point: Point, rounds: int) -> None:
    fixture.set_up(point)
    unchecked_samples: list[tuple[Sample, Any]] = []

    def check_samples() -> None:
        while unchecked_samples:
            finish_sample(*unchecked_samples.pop())

    def prepare_sample() -> tuple[tuple[Any, ...], dict[str, Any]]:
        check_samples()
        sample = SCENARIOS[point.scenario].sample(fixture, point)
        return (sample, next(sample)), {}

    def run_sample(sample: Sample, operation: Callable[[], Any]) -> None:
        unchecked_samples.append((sample, operation()))

    # Not `teardown`, which --benchmark-disable skips: the checks must run in that mode too.
    benchmark.pedantic(run_sample, setup=prepare_sample, rounds=rounds, warmup_rounds=1)
    check_samples()
