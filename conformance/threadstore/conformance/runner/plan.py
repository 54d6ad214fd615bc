"""Which jobs a run has, and in what order."""

from collections.abc import Collection
from typing import Literal, NamedTuple

from threadstore.conformance.execution.jobs import Job
from threadstore.conformance.rules import Rule
from threadstore.conformance.runner.counterexamples import (
    SavedCounterexample,
    load_counterexamples,
    make_replay_job,
)
from threadstore.conformance.settings.options import Options
from threadstore.conformance.settings.profiles import PROFILES
from threadstore.conformance.suites.concurrent.jobs import list_race_jobs
from threadstore.conformance.suites.directed import CHECKS
from threadstore.conformance.suites.stateful import machine

Source = Literal["directed", "histories", "races"]
ALL_SOURCES: tuple[Source, ...] = ("directed", "histories", "races")

_HISTORY_JOBS_BEFORE_RACES = 2
"""Some history jobs run first, so that a sequential bug is found by a script, which can be shrunk."""


class RunPlan(NamedTuple):
    """What a run is asked to do, before it knows the provider's capabilities."""

    options: Options
    saved: list[SavedCounterexample]
    sources: Collection[Source] = ALL_SOURCES
    notes: Collection[str] = ()
    """The files in the counterexamples directory that are not replayed."""

    def list_jobs(self, capabilities: Collection[str]) -> list[Job]:
        """Return the jobs that apply, cheap and simple ones first, so that a failure comes early."""
        profile = PROFILES[self.options.profile]
        checks = CHECKS if "directed" in self.sources else []
        history_jobs = machine.list_history_jobs(profile) if "histories" in self.sources else []
        if history_jobs and "shared" not in capabilities:
            history_jobs.append(machine.make_reopening_job(profile))
        jobs = [
            *map(make_replay_job, self.saved),
            *(check.make_job() for check in checks if not check.is_expensive),
            *history_jobs[:_HISTORY_JOBS_BEFORE_RACES],
            *(list_race_jobs(profile) if "races" in self.sources else ()),
            *history_jobs[_HISTORY_JOBS_BEFORE_RACES:],
            *(check.make_job() for check in checks if check.is_expensive),
        ]
        return [
            job
            for job in jobs
            if self.options.selected_rules.intersection(job.rules)
            and set(job.required_capabilities).issubset(capabilities)
        ]

    def list_omissions(self, capabilities: Collection[str]) -> list[str]:
        """Return a note for each thing that the user might expect the run to do, and that it does not."""
        options, notes = self.options, list(self.notes)
        for saved in self.saved:
            if saved.rule not in options.selected_rules:
                notes.append(f"{saved.path} was not replayed, because --only leaves out {saved.rule}")
            elif missing := [
                capability
                for capability in make_replay_job(saved).required_capabilities
                if capability not in capabilities
            ]:
                notes.append(
                    f"{saved.path} was not replayed, because the provider does not claim {missing[0]}"
                )
        if "shared" in capabilities and self._has_shared_instance_races and not self.has_opening_race:
            notes.append(
                "shared.instances: the race to open an empty backend did not run; it needs --require shared"
            )
        if options.workers > 1 and "shared" not in capabilities:
            notes.append(
                f"workers = {options.workers} was not used, because the provider does not claim shared"
            )
        return notes

    @property
    def has_opening_race(self) -> bool:
        """Whether several instances are opened at once before `describe`, as `--require shared` allows."""
        return self._has_shared_instance_races and "shared" in self.options.require

    @property
    def _has_shared_instance_races(self) -> bool:
        return "races" in self.sources and Rule.SHARED_INSTANCES in self.options.selected_rules


def make_plan(options: Options, sources: Collection[Source] = ALL_SOURCES) -> RunPlan:
    """Load the saved counterexamples. Call it before the provider can change the working directory."""
    saved, notes = load_counterexamples(options.counterexamples)
    return RunPlan(options, saved, sources, notes)
