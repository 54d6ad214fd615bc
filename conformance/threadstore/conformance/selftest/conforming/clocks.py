"""Clocks that differ from the system clock."""

import random

from threadstore.conformance.selftest.base import Store
from threadstore.conformance.selftest.registry import conforming_variant

YEAR_MS = 365 * 86_400_000


@conforming_variant()
class ClockYearsAhead(Store):
    """The clock is 300 years ahead."""

    def get_real_time_ms(self) -> int:
        return super().get_real_time_ms() + 300 * YEAR_MS


@conforming_variant(clock=False)
class ClockYearsBehind(Store):
    """The clock is 90 years behind, before 1970."""

    def get_real_time_ms(self) -> int:
        return super().get_real_time_ms() - 90 * YEAR_MS


@conforming_variant(clock=False)
class ClockTicksInTenths(Store):
    """The clock moves in steps of 100 ms."""

    def get_real_time_ms(self) -> int:
        return super().get_real_time_ms() // 100 * 100


@conforming_variant(clock=False)
class ClockTicksInSeconds(Store):
    """The clock moves in steps of a second."""

    def get_real_time_ms(self) -> int:
        return super().get_real_time_ms() // 1000 * 1000


@conforming_variant(clock=False)
class ClockJitters(Store):
    """Each reading of the clock is up to 3 ms off, either way."""

    def get_real_time_ms(self) -> int:
        jitter_ms: int = self.cache.setdefault("jitter", random.Random(0)).randint(-3, 3)
        return super().get_real_time_ms() + jitter_ms


@conforming_variant(clock=False)
class ClockStepsBack(Store):
    """The clock runs at double speed for 100 ms, then steps back to the correct time."""

    def get_real_time_ms(self) -> int:
        time_ms = super().get_real_time_ms()
        return time_ms + time_ms % 100


@conforming_variant(clock=False)
class ClockRunsFast(Store):
    """The clock runs at five times the speed of the system clock."""

    def get_real_time_ms(self) -> int:
        time_ms = super().get_real_time_ms()
        start_ms: int = self.cache.setdefault("start", time_ms)
        return start_ms + 5 * (time_ms - start_ms)
