"""Defines the profiles. Each fixes an amount of work, not a duration, so that a seed reproduces a run."""

from typing import NamedTuple


class Profile(NamedTuple):
    """The amount of work in a run."""

    name: str
    history_count: int
    """How many histories the state machine generates."""
    scale_factor: float
    """The scale factor for all other iteration counts; it is 1 for `standard`."""

    def scale_count(self, standard_count: int) -> int:
        """Return `standard_count` multiplied by this profile's scale factor, and at least 1."""
        return max(1, round(standard_count * self.scale_factor))


PROFILES = {
    profile.name: profile
    for profile in (Profile("quick", 8, 0.1), Profile("standard", 200, 1), Profile("deep", 2000, 10))
}
DEFAULT_PROFILE = "standard"
DEFAULT_TIMEOUT_SECONDS = 10.0
MAX_SECONDS = 10**6
"""The largest timeout or time limit. Far larger ones overflow the platform's timers."""
MAX_WORKERS = 64
"""Each worker is a process with its own connections, and a run has too few long jobs to use more."""
