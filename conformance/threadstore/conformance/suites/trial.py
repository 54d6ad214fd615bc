"""Runs one directed case or generated history, cleans up, and reports its findings."""

from collections.abc import Callable

from threadstore.conformance.execution.context import JobContext, RunHalted
from threadstore.conformance.execution.outages import InconclusiveError
from threadstore.conformance.execution.session import Session
from threadstore.conformance.oracle.sequential import get_default_rule
from threadstore.conformance.oracle.steps import CURRENT_VERSION, Step
from threadstore.conformance.oracle.violations import Violation
from threadstore.conformance.records import insert, message, new_thread
from threadstore.conformance.rules import Rule
from threadstore.conformance.shrinking.replays import (
    HANG,
    Failure,
    delete_session_threads,
    find_failure,
    make_hang_violation,
    replay_script,
)
from threadstore.conformance.shrinking.shrinker import shrink_and_report
from threadstore.conformance.support.errors import SetupError
from threadstore.conformance.support.tags import make_scope_key
from threadstore.conformance.support.timeouts import CallTimeoutError, run_with_timeouts

# The run halts at these counts: each tolerates an isolated incident, but bounds the time lost to many.
_MAX_HANGS = 3
_MAX_CRASHES = 4
_MAX_CONSECUTIVE_OUTAGES = 10


class ScriptTrial:
    """One execution of a script, which ends at its first violation, timeout or inconclusive call."""

    def __init__(self, job_context: JobContext, subject: Rule | None = None) -> None:
        self.session = Session(job_context, subject=subject)
        self.has_ended = False
        self.was_interrupted = False
        self._job_context = job_context
        self._subject = subject
        self._inconclusive_reason = ""
        self._hang: Failure | None = None

    def run_callback(self, callback: Callable[[], object]) -> None:
        """Run `callback` with a timeout on each provider call, unless the trial has ended."""
        if self.has_ended:
            return
        self.has_ended = True
        try:
            run_with_timeouts(callback)
            self.has_ended = False
        except Violation:
            pass  # recorded in session.violations
        except KeyboardInterrupt, RunHalted, SetupError:
            self.was_interrupted = True
            raise
        except InconclusiveError as error:
            self._inconclusive_reason = str(error)
            self._mark_inconclusive(str(error))
        except CallTimeoutError as timeout_error:
            self._job_context.observations.hang_count += 1
            if (
                timeout_error.wait_for_call(min(self._job_context.timeout, 5))
                or self.session.has_bulk_timeout
            ):
                self._mark_inconclusive(f"{timeout_error}; a longer --timeout may help")
            else:
                self._hang = Failure.from_session(
                    self.session, make_hang_violation(self.session, timeout_error)
                )

    def report_failures(self, expected_symptom: str | None = None) -> list[Rule]:
        """Delete the trial's threads, shrink and report its failures, and return the broken rules.

        `expected_symptom` is the symptom of a script that is already minimal, and known to break the subject.
        """
        job_context, session = self._job_context, self.session
        if self._hang and not self._is_deadlock(self._hang):
            self._mark_inconclusive(
                "\n".join(filter(None, (self._hang.violation.summary, self._hang.violation.detail)))
            )
            job_context.observations.hang_count, self._hang = _MAX_HANGS, None
        delete_session_threads(session)
        first_violations = {violation.symptom: violation for violation in reversed(session.violations)}
        failures = [
            Failure.from_session(session, violation) for violation in reversed(first_violations.values())
        ]
        failures.sort(key=lambda failure: len(failure.calls))
        broken_rules = [
            shrink_and_report(
                job_context,
                failure,
                self._subject,
                is_attributed=failure.violation.symptom == expected_symptom,
            )
            for failure in filter(None, [*failures, self._hang])
        ]
        is_unavailable = self._inconclusive_reason and not any(call.succeeded for call in session.calls)
        session.release_memory()
        job_context.observations.consecutive_unavailable_count = (
            job_context.observations.consecutive_unavailable_count + 1 if is_unavailable else 0
        )
        if job_context.observations.consecutive_unavailable_count >= _MAX_CONSECUTIVE_OUTAGES:
            raise RunHalted(self._inconclusive_reason)
        if job_context.observations.hang_count >= _MAX_HANGS:
            raise RunHalted(f"provider calls keep timing out (timeout={job_context.timeout:g} s)")
        if job_context.observations.crash_count >= _MAX_CRASHES:
            raise RunHalted(f"the provider crashed or violated the protocol at least {_MAX_CRASHES} times")
        return [rule for rule in broken_rules if rule]

    def _mark_inconclusive(self, reason: str) -> None:
        calls = self.session.calls
        rule = self._subject or (get_default_rule(calls[-1].operation if calls else "createThread"))
        self._job_context.mark_inconclusive([rule], reason)

    def _is_deadlock(self, hang: Failure) -> bool:
        """Return whether the replayed script hangs at the same call, while a plain script completes."""
        key = {"scopeKey": make_scope_key(hang.tag), "threadId": f"t-{hang.tag}"}
        versioned_key = {**key, "expectedVersion": CURRENT_VERSION}
        control_steps = [
            Step("createThread", new_thread(key)),
            Step("commit", {**versioned_key, "changes": [insert(message(key, "m"))]}),
            Step("readThread", {**key, "messages": {"limit": 1}}),
            Step("listThreads", {"scopeKey": key["scopeKey"], "limit": 1}),
            Step("deleteThread", versioned_key),
        ]
        session, inconclusive_reason = replay_script(self._job_context, control_steps, hang.tag)
        if inconclusive_reason or any(violation.symptom == HANG for violation in session.violations):
            return False
        replayed_failure = find_failure(
            replay_script(self._job_context, hang.script, hang.tag)[0],
            lambda violation: violation.symptom == HANG,
        )
        return replayed_failure is not None and len(replayed_failure.calls) == len(hang.calls)
