"""Wraps the races as jobs, and replays saved races."""

from functools import partial
from typing import Any

from threadstore.conformance.execution.context import JobContext, RunHalted
from threadstore.conformance.execution.jobs import Job
from threadstore.conformance.results.findings import Finding
from threadstore.conformance.rules import Rule
from threadstore.conformance.settings.profiles import Profile
from threadstore.conformance.shrinking.history_evidence import validate_evidence
from threadstore.conformance.suites.concurrent.opening import OPENING_JOB_NAME, check_concurrent_opens
from threadstore.conformance.suites.concurrent.race_runner import RaceRunner
from threadstore.conformance.suites.concurrent.races import RACES, Race
from threadstore.conformance.targets.python import PythonConnection

_REPLAY_COUNT = 4
"""A race fails only with some probability, so repeats trade time for a likelier reproduction."""
_NOT_ASYNC_REASON = "the provider is not async Python"


def list_race_jobs(profile: Profile) -> list[Job]:
    """Return one job for each race, with its round count scaled by `profile`."""
    return [
        Job(
            race.name,
            race.rules,
            partial(_run_race, race, profile.scale_count(race.round_count)),
            race.required_capabilities,
        )
        for race in RACES.values()
    ]


def find_replay_obstacle(job_context: JobContext, evidence: dict[str, Any]) -> str | None:
    """Return why a saved race cannot be replayed on a provider that has its capabilities, if it cannot."""
    race = RACES.get(evidence["job"])
    return (
        f"it cancels commits, and {_NOT_ASYNC_REASON}"
        if race and race.specific_rule == Rule.CONCURRENT_CANCEL and not _is_async(job_context)
        else None
    )


def replay_race(job_context: JobContext, evidence: object) -> Finding | None:
    """Rerun the failed round and all rounds of its race. The provider must have the race's capabilities."""
    saved_evidence = validate_evidence(evidence)
    if saved_evidence["job"] == OPENING_JOB_NAME:
        job_context.instances.close_all()
        return check_concurrent_opens(job_context)
    race = RACES[saved_evidence["job"]]
    round_indexes = [int(saved_evidence["heat"]), *range(race.round_count)] * (
        1 if race.specific_rule == Rule.DURABLE_CRASH else _REPLAY_COUNT
    )
    return RaceRunner(job_context, race, saved_evidence["seed"]).run_rounds(round_indexes)


def _run_race(race: Race, round_count: int, job_context: JobContext) -> None:
    if race.specific_rule == Rule.CONCURRENT_CANCEL and not _is_async(job_context):
        job_context.results.inapplicable_reasons[Rule.CONCURRENT_CANCEL] = _NOT_ASYNC_REASON
        return
    runner = RaceRunner(job_context, race, job_context.seed)
    # If the profile runs only some of the rounds, the seed selects which.
    first_index = (
        job_context.make_random(race.name).randrange(race.round_count)
        if round_count < race.round_count
        else 0
    )
    if finding := runner.run_rounds(range(first_index, first_index + round_count)):
        job_context.mark_blocked(race.rules, finding.rule)
        job_context.report_finding(finding)
    if runner.halt_reason:
        raise RunHalted(runner.halt_reason)


def _is_async(job_context: JobContext) -> bool:
    # A plain function that returns a coroutine is detected only when it is called.
    job_context.call_provider("describe", {})
    instance = job_context.instances.get_instance()
    return isinstance(instance, PythonConnection) and instance.is_async
