"""The Hypothesis state machine.

It draws only small choices: an intent, a key and a sub-seed. Large draws would slow it tenfold and silently
truncate histories. Hypothesis disables a random subset of the rules in each example, so that some histories
consist only of leases and some only of paging.
"""

from collections.abc import Callable
from functools import partial
from random import Random
from typing import Any

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from threadstore.conformance.execution.context import JobContext
from threadstore.conformance.execution.jobs import Job
from threadstore.conformance.generators.hypothesis_setup import (
    make_generation_settings,
    reseed_global_generators,
    use_seeded_backend,
)
from threadstore.conformance.rules import Rule, Trait
from threadstore.conformance.settings.profiles import Profile
from threadstore.conformance.shrinking.clock_steps import detect_fine_clock
from threadstore.conformance.suites.stateful.intents import IntentInterpreter
from threadstore.conformance.suites.trial import ScriptTrial
from threadstore.schemas.values import JsonObject

STEP_COUNT = 20
"""Intents per history. More reach deeper states, but make a failure slower to shrink."""
_HISTORIES_PER_JOB = 20
"""Trades the overhead of a job against an even distribution over workers."""

_RULES = tuple(member for member in Rule if Trait.OUTSIDE_HISTORIES not in member.traits)

_CHOICE = st.integers(0, 99)


def _make_rule(intent: Callable[[IntentInterpreter, JsonObject], None], name: str = "") -> Any:
    def run_rule(self: HistoryMachine, choice: int) -> None:
        sub_seed, key_choice = divmod(choice, 10)
        self.schedule_intent(intent, key_choice, sub_seed)

    run_rule.__name__ = name or intent.__name__
    return rule(choice=_CHOICE)(run_rule)


class HistoryMachine(RuleBasedStateMachine):
    """Runs one history against an open provider, and shrinks and reports its violations."""

    runs_steps_immediately = False
    """If False, the whole history is drawn before it runs: faster, and no built-in rule reads results."""

    def __init__(self, job_context: JobContext, name: str = "") -> None:
        super().__init__()
        reseed_global_generators()
        detect_fine_clock(job_context)
        self.has_started = False
        """Whether the first step of the history completed."""
        self.broken_rules: list[Rule] = []
        self.trial = ScriptTrial(job_context)
        self._name = name
        self._random = Random()
        self._interpreter: IntentInterpreter | None = None
        self._pending_steps: list[Callable[[], None]] = []

    @initialize(seed_choices=st.tuples(_CHOICE, _CHOICE, _CHOICE))
    def initialize_history(self, seed_choices: tuple[int, int, int]) -> None:
        """Seed the history and schedule its first step."""
        self._random.seed(f"{self._name}/{seed_choices}")
        self._interpreter = IntentInterpreter(self.trial.session, self._random)
        self._schedule_step(partial(self._start_history, self._interpreter))

    def _start_history(self, interpreter: IntentInterpreter) -> None:
        interpreter.start_history()
        self.has_started = True

    def schedule_intent(
        self, intent: Callable[[IntentInterpreter, JsonObject], None], key_choice: int, sub_seed: int
    ) -> None:
        """Schedule `intent` on the key for `key_choice`. `sub_seed` advances the random generator."""

        def run_step(interpreter: IntentInterpreter) -> None:
            self._random.getrandbits(32 * sub_seed)
            intent(interpreter, interpreter.get_key(key_choice))

        if self._interpreter:
            self._schedule_step(partial(run_step, self._interpreter))

    def _schedule_step(self, run_step: Callable[[], None]) -> None:
        self._pending_steps.append(run_step)
        if self.runs_steps_immediately:
            self._run_pending_steps()

    def _run_pending_steps(self) -> None:
        steps, self._pending_steps = self._pending_steps, []
        self.trial.run_callback(lambda: [run_step() for run_step in steps])

    # Page walks and rejected commits have the most cases to cover, so each has two rules.
    append_records = _make_rule(IntentInterpreter.append_records)
    replace_records = _make_rule(IntentInterpreter.replace_records)
    remove_records = _make_rule(IntentInterpreter.remove_records)
    commit_batch = _make_rule(IntentInterpreter.commit_batch)
    try_dependent_changes = _make_rule(IntentInterpreter.try_dependent_changes)
    update_root = _make_rule(IntentInterpreter.update_root)
    use_lease = _make_rule(IntentInterpreter.use_lease)
    pass_time = _make_rule(IntentInterpreter.pass_time)
    queue_and_admit = _make_rule(IntentInterpreter.queue_and_admit)
    stream_message = _make_rule(IntentInterpreter.stream_message)
    make_rejected_commits = _make_rule(IntentInterpreter.make_rejected_commits)
    make_rejected_commits_again = _make_rule(
        IntentInterpreter.make_rejected_commits, "make_rejected_commits_again"
    )
    send_stale_write = _make_rule(IntentInterpreter.send_stale_write)
    make_malformed_write = _make_rule(IntentInterpreter.make_malformed_write)
    recreate_thread = _make_rule(IntentInterpreter.recreate_thread)
    read_pages = _make_rule(IntentInterpreter.read_pages)
    walk_pages = _make_rule(IntentInterpreter.walk_pages)
    walk_pages_again = _make_rule(IntentInterpreter.walk_pages, "walk_pages_again")
    list_threads = _make_rule(IntentInterpreter.list_threads)
    inject_edge_cases = _make_rule(IntentInterpreter.inject_edge_cases)
    reopen_provider = _make_rule(IntentInterpreter.reopen_provider)

    def teardown(self) -> None:
        """Run the pending steps and the final reads, then report the violations."""
        if self._interpreter and not self.trial.was_interrupted:
            self._pending_steps.append(self._interpreter.finish_history)
            self._run_pending_steps()
            self.trial.session.results.figures["histories"] += self.has_started
            self.broken_rules = self.trial.report_failures()


def list_history_jobs(profile: Profile) -> list[Job]:
    """Return jobs that together run `profile.histories` histories."""
    history_numbers = range(1, profile.history_count + 1)
    batches = [
        history_numbers[start : start + _HISTORIES_PER_JOB]
        for start in range(0, len(history_numbers), _HISTORIES_PER_JOB)
    ]
    names = [f"histories {batch[0]}-{batch[-1]}" for batch in batches]
    return [
        Job(name, _RULES, partial(_run_histories, name, len(batch)))
        for name, batch in zip(names, batches, strict=True)
    ]


def make_reopening_job(profile: Profile) -> Job:
    """Return histories that reopen a store that is not `shared`, whose other histories do not."""
    name = "histories with reopening"
    return Job(
        name,
        (Rule.DURABLE_CRASH,),
        partial(_run_histories, name, max(4, profile.history_count // 5)),
        ("durable",),
    )


def _run_histories(name: str, history_count: int, job_context: JobContext) -> None:
    random = job_context.make_random(name)
    machines: list[HistoryMachine] = []

    def make_machine() -> HistoryMachine:
        machines.append(HistoryMachine(job_context, str(random.getrandbits(64))))
        return machines[-1]

    with use_seeded_backend(random.getrandbits(64)) as backend:
        settings = make_generation_settings(
            max_examples=history_count, stateful_step_count=STEP_COUNT, backend=backend
        )
        run_state_machine_as_test(make_machine, settings=settings)  # type: ignore[arg-type]
    if not any(machine.has_started for machine in machines):
        for rule_id in {rule_id for machine in machines for rule_id in machine.broken_rules}:
            job_context.mark_blocked(_RULES, rule_id)
        job_context.mark_inconclusive(_RULES, "no generated history completed its first step")
