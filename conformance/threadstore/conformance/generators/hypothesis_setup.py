"""Configures Hypothesis to generate only, from a seed, without affecting the user's own tests."""

import math
import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from hypothesis import HealthCheck, Phase, Verbosity, settings
from hypothesis.configuration import set_hypothesis_home_dir, storage_directory

# The documented interface for backends, although it is exported from `internal`.
from hypothesis.internal.conjecture.providers import AVAILABLE_PROVIDERS, PrimitiveProvider
from platformdirs import user_cache_path

_MAX_EXTRA_LENGTH = 8
"""Long values have directed checks of their own."""


def make_generation_settings(**overrides: Any) -> settings:
    """Return settings that run only the generation phase.

    Shrinking is disabled because delta debugging finds shorter scripts with a fiftieth of the calls.
    """
    return settings(
        settings.get_profile("default"),
        phases=[Phase.generate],
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
        verbosity=Verbosity.quiet,
        report_multiple_bugs=False,
        **overrides,
    )


def reseed_global_generators() -> None:
    """Reseed the global random generators. Call it at the start of each example that calls a provider.

    Hypothesis gives the global generators the same seed for every example, so a store that draws ids from
    them would repeat its ids. Hypothesis restores the caller's state afterwards.
    """
    random.seed()
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()


@contextmanager
def use_seeded_backend(seed: int) -> Iterator[str]:
    """Yield the name of a backend whose choices depend on `seed` alone, and keep caches out of the project.

    The default backend mixes in constants from every loaded module, so a seed would produce different runs
    in the CLI and under pytest.
    """
    name = f"threadstore-{seed}"
    home_directory = storage_directory(intent_to_write=False).home_directory
    AVAILABLE_PROVIDERS[name] = type("SeededProvider", (_RandomProvider,), {"generator": random.Random(seed)})
    set_hypothesis_home_dir(user_cache_path("threadstore") / "hypothesis")
    try:
        yield name
    finally:
        set_hypothesis_home_dir(home_directory)
        del AVAILABLE_PROVIDERS[name]


class _RandomProvider(PrimitiveProvider):
    """Draws each choice from `generator`. An unbounded number gets a random magnitude."""

    generator: random.Random

    def draw_boolean(self, p: float = 0.5) -> bool:
        return self.generator.random() < p

    def draw_integer(self, min_value: int | None = None, max_value: int | None = None, **hints: Any) -> int:
        span = 2 ** self.generator.choice((3, 8, 32, 53))
        lower_bound = min(-span, (max_value or 0) - span) if min_value is None else min_value
        return self.generator.randint(
            lower_bound, max(span, lower_bound + span) if max_value is None else max_value
        )

    def draw_float(self, *, min_value: float = -math.inf, max_value: float = math.inf, **hints: Any) -> float:
        value = math.ldexp(self.generator.uniform(-1, 1), self.generator.choice((0, 10, -1000, 60, 1000)))
        return min(max(value, min_value), max_value)

    def draw_string(self, intervals: Any, *, min_size: int = 0, max_size: int = sys.maxsize) -> str:
        # The alphabet is in code point order, so a small prefix of it is ASCII.
        alphabet_size = min(len(intervals), self.generator.choice((128, 128, 0x3000, sys.maxunicode)))
        length = self._draw_length(min_size, max_size) if alphabet_size else 0
        return "".join(chr(intervals[self.generator.randrange(alphabet_size)]) for _ in range(length))

    def draw_bytes(self, min_size: int = 0, max_size: int = sys.maxsize) -> bytes:
        return self.generator.randbytes(self._draw_length(min_size, max_size))

    def _draw_length(self, min_size: int, max_size: int) -> int:
        return self.generator.randint(min_size, min(max_size, min_size + _MAX_EXTRA_LENGTH))
