"""The `@check` decorator, and the job that runs each case of a check as a separate trial."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from random import Random
from typing import Any

from threadstore.conformance.execution.context import JobContext
from threadstore.conformance.execution.jobs import Job
from threadstore.conformance.oracle.steps import WAIT_STEPS, Step, get_changes
from threadstore.conformance.oracle.violations import Violation
from threadstore.conformance.rules import Rule
from threadstore.conformance.shrinking.clock_steps import detect_backward_step, record_unconfirmed_violation
from threadstore.conformance.shrinking.replays import Failure
from threadstore.conformance.shrinking.script_evidence import make_script_finding
from threadstore.conformance.suites.directed.clients import ExpectationError, StepNotSentError, StoreClient
from threadstore.conformance.suites.trial import ScriptTrial

Cases = Sequence[Any] | Callable[[JobContext], Sequence[Any]]

_MAX_ATTEMPTS = 12
"""More attempts cost time, and make it less likely that a backward clock step causes a false failure."""
_MAX_KEYS_READ_AFTER_FAILURE = 8
"""Bounds the cost of a failure in a check that creates many threads."""
_NO_CASE = object()


@dataclass(frozen=True)
class Check:
    """A directed check: a function, its cases, and the conditions under which it runs."""

    rule: Rule
    function: Callable[..., None]
    cases: Cases
    needs: tuple[str, ...]
    is_sampled: bool
    is_expensive: bool
    is_python_only: bool
    uses_core: bool = False

    @property
    def name(self) -> str:
        return f"{self.rule}: {self.function.__name__.replace('_', ' ')}"

    def make_job(self) -> Job:
        """Return the job that runs this check."""
        return Job(self.name, (self.rule,), self.run, self.needs)

    def get_cases(self, job_context: JobContext) -> Sequence[Any]:
        """Return the cases, which may depend on the profile and the provider."""
        return self.cases(job_context) if callable(self.cases) else self.cases

    def call_function(self, client: StoreClient, case: Any) -> None:
        """Call the check's function, with `case` if the check has cases."""
        self.function(client, *([] if case is _NO_CASE else [case]))

    def run(self, job_context: JobContext) -> None:
        """Run the cases that the profile selects, and stop once the rule is broken."""
        if self.is_python_only and not job_context.target.takes_python_values:
            job_context.results.inapplicable_reasons[self.rule] = (
                "it concerns Python values, and this provider is a command"
            )
            return
        if self.rule == Rule.IDENTITY_EXACT and Rule.IDENTITY_SCOPE in job_context.broken_rules:
            # These thread ids have no tag, so without scope isolation they could match real threads.
            job_context.mark_blocked([self.rule], Rule.IDENTITY_SCOPE)
            return
        cases = list(enumerate(self.get_cases(job_context)))
        if self.is_sampled and job_context.profile.scale_factor < 1:
            cases = job_context.make_random(self.name).sample(
                cases, min(len(cases), job_context.profile.scale_count(len(cases)))
            )
        for index, case in cases:
            if self.rule in job_context.broken_rules:
                return
            self._run_case(job_context, case, f"{self.name}/{index}")

    def _run_case(self, job_context: JobContext, case: Any, name: str) -> None:
        """Run one case. A clock-dependent expectation must fail every attempt, as clocks may step back."""
        failure = None
        for _ in range(_MAX_ATTEMPTS):
            trial = ScriptTrial(job_context, self.rule)
            expectation_failure = self._run_attempt(trial, case, job_context.make_random(name))
            broken_rules = trial.report_failures()
            if trial.has_ended or expectation_failure:
                for rule in broken_rules:
                    job_context.mark_blocked([self.rule], rule)
            failure = expectation_failure or failure
            if broken_rules or not failure:
                return
            has_waits = any(step.op in WAIT_STEPS for step in failure.script)
            if not expectation_failure or (has_waits and detect_backward_step(job_context)):
                record_unconfirmed_violation(job_context, [self.rule], failure.violation.summary)
                return
            if not any(map(_is_clock_dependent, failure.script)):
                break
        assert failure is not None
        finding = make_script_finding(self.rule, failure)
        finding.evidence = {"kind": "check", "name": self.name}
        job_context.report_finding(finding)

    def _run_attempt(self, trial: ScriptTrial, case: Any, random: Random) -> Failure | None:
        session, failures = trial.session, []

        def run_function() -> None:
            client = StoreClient(session, random)
            try:
                with suppress(StepNotSentError):
                    self.call_function(client, case)
                session.results.check_counts[self.rule] += client.passed_expectation_count
            except ExpectationError as error:
                violation = Violation(self.rule, "literal", error.summary, error.diff)
                failures.append(Failure(violation, list(session.calls), session.tag))
                # A violation that the oracle finds in these reads can be minimised.
                for key in session.model.list_keys()[:_MAX_KEYS_READ_AFTER_FAILURE]:
                    session.read_full_thread(key)

        trial.run_callback(run_function)
        return failures[0] if failures else None


def _is_clock_dependent(step: Step) -> bool:
    has_lease = any(isinstance(change, dict) and "leaseId" in change for change in get_changes(step))
    return has_lease or step.op in (*WAIT_STEPS, "listThreads")


CHECKS: list[Check] = []


def check(
    rule: Rule,
    cases: Cases = (_NO_CASE,),
    *,
    needs: tuple[str, ...] = (),
    is_sampled: bool = False,
    is_expensive: bool = False,
    is_python_only: bool = False,
    uses_core: bool = False,
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Return a decorator that registers `function(client)`, or with `cases`, `function(client, case)`.

    With `is_sampled`, a profile below `standard` runs a random sample of the cases. `is_expensive` checks run
    last. The function's name is the job's name, and seeds its random generator.
    """
    capability = rule.capability

    def register_check(function: Callable[..., None]) -> Callable[..., None]:
        CHECKS.append(
            Check(
                rule,
                function,
                cases,
                (*needs, *filter(None, [capability])),
                is_sampled,
                is_expensive,
                is_python_only,
                uses_core,
            )
        )
        return function

    return register_check
