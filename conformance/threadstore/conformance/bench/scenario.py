"""The types that define a benchmark scenario."""

from collections.abc import Callable, Generator
from contextlib import suppress
from typing import Any, Literal, NamedTuple

from threadstore.conformance.bench.fixture import BenchmarkFixture
from threadstore.conformance.bench.plan import Point

Sample = Generator[Callable[[], Any], Any]
"""A generator that sets up, yields the operation to time, checks its result and restores the thread."""

ScenarioKind = Literal["commit", "read", "clients", "transport"]


class Scenario(NamedTuple):
    """A named operation to benchmark."""

    name: str
    kind: ScenarioKind
    description: str
    sample: Callable[[BenchmarkFixture, Point], Sample]
    size_scaling: Literal["no", "in proportion", "not measured"] = "no"
    """Whether the cost is expected to grow with the thread size."""
    required_capability: str | None = None

    @property
    def is_read_only(self) -> bool:
        """Whether the timed operation only reads, so that a stale cache could serve it."""
        return self.kind == "read" or self.name.startswith("read-")

    @property
    def is_gated(self) -> bool:
        """Whether the scenario is checked for growth and against a baseline."""
        return self.kind in ("commit", "read")

    def applies_to(self, fixture: BenchmarkFixture) -> bool:
        """Return whether the scenario can run on the fixture's provider."""
        if self.kind == "transport":
            return not fixture.target.takes_python_values or (self.name == "round-trip" and fixture.is_async)
        return self.required_capability is None or self.required_capability in fixture.capabilities


def finish_sample(sample: Sample, result: Any) -> None:
    """Resume `sample` with the timed operation's `result`, to check it and restore the thread."""
    with suppress(StopIteration):
        sample.send(result)
