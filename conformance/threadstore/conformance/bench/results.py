"""The results of a benchmark. `--json` writes exactly this, and `--baseline` reads it."""

from typing import Annotated, Literal, NotRequired

from pydantic import Field

from threadstore.conformance.bench.plan import Point
from threadstore.conformance.results.report import Verdict
from threadstore.schemas.annotations import Open

RESULTS_KIND = "threadstore-bench"
RESULTS_FORMAT = 1

PositiveFloat = Annotated[float, Field(ge=1e-9, le=1e12)]
"""Bounded, so that a ratio or logarithm of a baseline's values is finite."""
NonEmptySeries = Annotated[list[PositiveFloat], Field(min_length=1)]


class Measurement(Open):
    """The latency statistics of one point."""

    scenario: str
    messages: int
    others: int
    clients: int
    samples: int
    p50Ms: PositiveFloat
    p95Ms: PositiveFloat
    p99Ms: PositiveFloat
    perSecond: PositiveFloat
    roundsMs: NonEmptySeries
    """The median of each round."""
    pacesMs: NonEmptySeries
    """The duration of the calibration workload directly after each round."""
    diskPacesMs: list[PositiveFloat]
    """The same for a write to disk, after each round of a durable provider's commits."""


class Growth(Open):
    """The growth of one scenario's cost with thread size or store size."""

    scenario: str
    grows: Literal["thread", "store"]
    factor: float
    """The cost at the largest size divided by that at the smallest; for `whole`, per message."""
    exponent: float
    """The fitted power of the size: 0 is flat, and 1 is in proportion."""
    text: NotRequired[str]
    """Present if the growth is significant."""


class Fault(Open):
    """The error that ended a provider's measurement."""

    message: str
    detail: str
    wrong: bool
    """Whether the provider violated the contract, as opposed to timing out or being unavailable."""


class TargetResults(Open):
    """The results of one provider."""

    target: str
    name: str
    capabilities: list[str]
    measurements: list[Measurement]
    """Empty after a fault, so that an incorrect store is never ranked."""
    growth: list[Growth]
    alarms: list[str]
    """The regressions that fail the gate."""
    notes: list[str]
    fault: NotRequired[Fault]


class BenchmarkResults(Open):
    """The top-level results document."""

    kind: str
    format: int
    verdict: Verdict
    kit: str
    machine: str
    seed: int
    seconds: float
    targets: list[TargetResults]


def get_point(measurement: Measurement) -> Point:
    """Return the point at which `measurement` was taken."""
    return Point(
        measurement["scenario"], measurement["messages"], measurement["others"], measurement["clients"]
    )


def index_by_point(measurements: list[Measurement]) -> dict[Point, Measurement]:
    """Return `measurements` by their points."""
    return {get_point(measurement): measurement for measurement in measurements}
