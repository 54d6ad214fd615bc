"""The table of races: the workload, round count, rules and instances of each."""

from collections.abc import Callable
from typing import NamedTuple

from threadstore.conformance.rules import Rule
from threadstore.conformance.suites.concurrent import barrier_races, stress_workloads
from threadstore.conformance.suites.concurrent.cancellations import run_cancellations
from threadstore.conformance.suites.concurrent.crashes import run_crashes
from threadstore.conformance.suites.concurrent.rounds import RaceRound


class Race(NamedTuple):
    """The definition of one concurrent job."""

    name: str
    workload: Callable[[RaceRound], None]
    round_count: int
    """The number of rounds in the standard profile."""
    rules: tuple[Rule, ...] = (Rule.CONCURRENT_LINEARIZABLE,)
    required_capabilities: tuple[str, ...] = ()
    instance_count: int = 1
    """The number of instances in the verifier's own process."""
    process_count: int = 0

    @property
    def specific_rule(self) -> Rule | None:
        """The rule for what this race adds to concurrency on one instance: cancellation, sharing or kills."""
        return (
            self.rules[0]
            if self.rules[0] in (Rule.CONCURRENT_CANCEL, Rule.SHARED_INSTANCES, Rule.DURABLE_CRASH)
            else None
        )


_MIXED_WORKLOADS = (
    stress_workloads.stress_commits,
    barrier_races.race_write_pairs,
    barrier_races.race_creates,
    stress_workloads.stress_lifecycles,
    stress_workloads.stress_listings,
    stress_workloads.stress_independent_threads,
    stress_workloads.stress_leases,
    stress_workloads.stress_paging,
    barrier_races.race_first_and_last_threads,
)


def _run_mixed_workload(race_round: RaceRound) -> None:
    _MIXED_WORKLOADS[race_round.index % len(_MIXED_WORKLOADS)](race_round)


# Single-instance races come first, so that a bug is attributed to the simplest race that exposes it.
RACES = {
    race.name: race
    for race in (
        Race(
            "racing admissions",
            stress_workloads.stress_admissions,
            4,
            (Rule.CONCURRENT_LINEARIZABLE, Rule.ADMISSION_ATOMIC),
        ),
        Race(
            "racing commits",
            stress_workloads.stress_commits,
            4,
            (Rule.CONCURRENT_LINEARIZABLE, Rule.READ_SNAPSHOT, Rule.VERSION_ADVANCE),
        ),
        Race(
            "racing pairs of writes",
            barrier_races.race_write_pairs,
            18,
            (Rule.CONCURRENT_LINEARIZABLE, Rule.VERSION_CONFLICT),
        ),
        Race("racing creates", barrier_races.race_creates, 4),
        Race("racing first and last threads", barrier_races.race_first_and_last_threads, 6),
        Race(
            "racing deletes",
            stress_workloads.stress_lifecycles,
            6,
            (Rule.CONCURRENT_LINEARIZABLE, Rule.VERSION_INCARNATION),
        ),
        Race(
            "racing leases",
            stress_workloads.stress_leases,
            4,
            (Rule.CONCURRENT_LINEARIZABLE, Rule.LEASE_EXCLUSIVE),
        ),
        Race(
            "racing the clock",
            stress_workloads.stress_clock_order,
            4,
            (Rule.CONCURRENT_LINEARIZABLE, Rule.LEASE_CLOCK),
        ),
        Race(
            "racing pages",
            stress_workloads.stress_paging,
            4,
            (Rule.CONCURRENT_LINEARIZABLE, Rule.READ_SNAPSHOT),
        ),
        Race("racing listings", stress_workloads.stress_listings, 4, required_capabilities=("list",)),
        Race(
            "racing a listing and one write",
            barrier_races.race_listing_and_write,
            6,
            required_capabilities=("list",),
        ),
        Race("racing neighbours", stress_workloads.stress_independent_threads, 4),
        Race("racing in a crowd", stress_workloads.stress_connection_pool, 2),
        Race("cancelled commits", run_cancellations, 6, (Rule.CONCURRENT_CANCEL,)),
        Race(
            "racing instances",
            _run_mixed_workload,
            18,
            (Rule.SHARED_INSTANCES,),
            ("shared",),
            instance_count=3,
        ),
        Race(
            "racing processes",
            _run_mixed_workload,
            9,
            (Rule.SHARED_INSTANCES,),
            ("shared",),
            instance_count=0,
            process_count=2,
        ),
        Race("kills", run_crashes, 6, (Rule.DURABLE_CRASH,), ("durable",), instance_count=0),
    )
}
