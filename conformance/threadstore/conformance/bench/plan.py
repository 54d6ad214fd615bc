"""Benchmark parameters. The CLI help reads its defaults from here, so this module imports little."""

from dataclasses import dataclass
from typing import NamedTuple

from threadstore.conformance.settings.profiles import DEFAULT_TIMEOUT_SECONDS
from threadstore.conformance.support.errors import SetupError

DEFAULT_MAX_SLOWDOWN = 1.4
"""About the geometric mean of no change (1) and a doubling (2)."""

_VALID_RANGES = {"sizes": (100, 1_000_000), "others": (0, 100_000), "clients": (1, 16)}
"""`deep-page` needs two pages of 50. The maxima bound the set-up's writes and the number of OS threads."""


class Point(NamedTuple):
    """One scenario at one thread size, store size and client count."""

    scenario: str
    messages: int
    others: int
    """Other threads in the store."""
    clients: int = 1


@dataclass
class BenchmarkPlan:
    """The sizes, scenarios and time budget of a benchmark run."""

    sizes: tuple[int, ...] = (100, 1_000, 10_000)
    others: tuple[int, ...] = (10, 1_000)
    clients: tuple[int, ...] = (1, 4, 16)
    only: tuple[str, ...] = ()
    seconds: float = 0.3
    """The time budget per point and target, including result checks."""
    seed: int = 0
    timeout: float = DEFAULT_TIMEOUT_SECONDS

    def __post_init__(self) -> None:
        for name, (minimum, maximum) in _VALID_RANGES.items():
            counts = tuple(sorted(set(getattr(self, name))))
            if not counts or counts[0] < minimum or counts[-1] > maximum:
                actual = ", ".join(map(str, counts)) or "none"
                raise SetupError(f"{name} must be from {minimum} to {maximum}, but got {actual}")
            setattr(self, name, counts)
