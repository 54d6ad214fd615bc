"""Confirms, localises and minimises one violation, and reports it under the right rule."""

from contextlib import suppress
from dataclasses import replace

from threadstore.conformance.execution.context import JobContext, RunHalted
from threadstore.conformance.execution.session import Session
from threadstore.conformance.oracle.calls import ScriptCall
from threadstore.conformance.oracle.steps import (
    WAIT_STEPS,
    LastReadValue,
    Step,
    count_changes,
    find_references,
)
from threadstore.conformance.rules import Rule
from threadstore.conformance.shrinking.attribution import (
    ADDED_STEP_LABEL,
    ReplayOutcome,
    attribute_failure,
    attribute_without_replay,
)
from threadstore.conformance.shrinking.clock_steps import confirm_clock_violation
from threadstore.conformance.shrinking.minimiser import merge_commits, minimise_script
from threadstore.conformance.shrinking.replays import HANG, Failure, find_failure, replay_script
from threadstore.conformance.shrinking.script_evidence import make_script_finding
from threadstore.conformance.support.errors import SetupError
from threadstore.conformance.support.json_paths import get_at_path, replace_at_path

_MINIMISING_BUDGET = 12_000
"""Work for one failure, in calls. It is not a time, so that the rule named does not depend on the machine."""
_ATTRIBUTION_BUDGET = 3_000
"""Added after minimising, so that attribution can replay even if that used up the budget."""
# What other work costs, relative to one call on an in-memory store.
_CHANGES_PER_CALL = 16
_BYTES_PER_CALL = 80_000
_CALLS_PER_WAIT = 10
_CALLS_PER_RESTART = 100
_CALLS_PER_HANG = 400

_ATTEMPT_COUNTS = (1, 4, 40)
"""Escalating numbers of replays, so that only an intermittent failure costs many."""
_STRICT_RECURRENCE_COUNT = 10
"""Consecutive failing replays that show a minimised script does not depend on timing."""
_MIN_SAVED_ATTEMPT_COUNT = 5
"""A cheap counterexample is replayed at least this often, in case it is intermittent."""
_MAX_ATTRIBUTIONS_PER_SYMPTOM = 3
"""One symptom may have several causes. Further occurrences reuse the last attribution, to save time."""
_HANG_TIMEOUT_SECONDS = 0.25
"""The timeout while minimising a hang, because every failing replay waits this long."""
_MAX_AUDITED_CHANGE_COUNT = 10_000
"""Reading every thread after every write takes quadratic time and memory."""


_MAX_AUDITED_CALL_COUNT = 500
"""A longer script is neither audited nor paused, because each adds a read or a wait to every write."""
_MAX_CHEAP_SCRIPT_SIZE = 100
"""A script with fewer steps and changes takes milliseconds, so it can be replayed many times."""
_MAX_RECHECKED_CALL_COUNT = 30
"""Rechecking for flakiness multiplies the replays by ten, which the budget allows only for a short script."""


class _BudgetExhaustedError(Exception):
    """The replays for one failure have used up their budget."""


def shrink_and_report(
    job_context: JobContext, failure: Failure, subject: Rule | None, *, is_attributed: bool = False
) -> Rule | None:
    """Shrink and report `failure`. Return the broken rule, or None if that is inconclusive.

    `subject` is the rule of a directed check. `is_attributed` skips shrinking, for a saved counterexample.
    """
    violation = failure.violation
    attributed_rules = job_context.observations.attributions.setdefault(
        (subject or "", violation.rule, violation.symptom), []
    )
    if len(attributed_rules) >= (1 if subject else _MAX_ATTRIBUTIONS_PER_SYMPTOM):
        return attributed_rules[-1]
    if violation.assumes_steady_clock and not confirm_clock_violation(job_context, failure):
        return None

    if is_attributed and subject:
        job_context.report_finding(
            make_script_finding(subject, failure, attempt_count=_MIN_SAVED_ATTEMPT_COUNT)
        )
        return subject

    shrinker = _Shrinker(job_context, failure)
    rule, minimised, remark = shrinker.shrink_failure(subject)
    options = job_context.verification.options
    # With a waiver or --only, the verdict depends on which rule it is, so a provisional rule is not enough.
    if shrinker.was_interrupted and (options.waivers or options.only):
        job_context.mark_inconclusive(
            [rule], f"{violation.summary}, but the run ended before it found which rule that breaks"
        )
        return None
    attributed_rules.append(rule)
    minimised.violation.calls_before = violation.calls_before
    is_cheap = (
        violation.symptom != HANG
        and len(minimised.script) + count_changes(minimised.script) < _MAX_CHEAP_SCRIPT_SIZE
    )
    job_context.report_finding(
        make_script_finding(
            rule, minimised, remark, max(shrinker.attempt_count, _MIN_SAVED_ATTEMPT_COUNT if is_cheap else 1)
        )
    )
    return rule


def _compute_replay_cost(session: Session) -> float:
    """Return the work that a replay took, in calls."""
    script = session.script
    restart_count = sum(call.step.op == "reopen" or call.lost_connection for call in session.calls)
    return (
        len(script)
        + count_changes(script) / _CHANGES_PER_CALL
        + session.sent_bytes / _BYTES_PER_CALL
        + _CALLS_PER_WAIT * sum(step.op in WAIT_STEPS for step in script)
        + _CALLS_PER_RESTART * restart_count * (not session.job_context.target.takes_python_values)
        + _CALLS_PER_HANG * any(violation.symptom == HANG for violation in session.violations)
    )


def _inline_last_read_values(call: ScriptCall) -> Step:
    """Return the step with each `LastReadValue` replaced by the value that the oracle expected."""
    request = call.step.request
    for path, leaf in find_references(request):
        if isinstance(leaf, LastReadValue):
            request = replace_at_path(request, path, get_at_path(call.request, path))
    return replace(call.step, request=request)


class _Shrinker:
    """Shrinks and attributes one failure, within a budget of replays."""

    def __init__(self, job_context: JobContext, failure: Failure) -> None:
        self._job_context = job_context
        self._original = self._best = failure
        self._subject = failure.subject
        self._budget: float = _MINIMISING_BUDGET
        self.was_interrupted = False
        """Whether the run halted, or the provider stopped opening, before the rule was found."""
        self.attempt_count = 1
        self._recurrence_count = 1
        self._needs_new_instance = False
        self._timeout_factor = (
            min(1, _HANG_TIMEOUT_SECONDS / job_context.timeout) if failure.violation.symptom == HANG else 1
        )

    def shrink_failure(self, subject: Rule | None) -> tuple[Rule, Failure, str]:
        """Return the rule, the shortest failure, and a remark for its summary."""
        rule, remark = None, ""
        try:
            self._localise_failure()
            self._add_write_pauses()
            if not self._confirm_recurrence():
                remark = " It did not recur when these calls were replayed, so they are not minimised."
            else:
                remark = " It shows only in some replays." if self.attempt_count > 1 else ""
                self._minimise_and_confirm()
                self._budget = max(self._budget, 0) + _ATTRIBUTION_BUDGET
                rule = attribute_failure(self._best, self._replay_variant)
                # After attribution, or a bug that needs two commits would seem to need one of two changes.
                tag, self._recurrence_count = self._best.tag, 3 if self.attempt_count == 1 else 1
                merge_commits(self._best.script, tag, lambda script: self._try_script(script, tag))
        except _BudgetExhaustedError:
            pass
        except RunHalted, SetupError:
            self.was_interrupted = rule is None
        best = self._best
        return rule or attribute_without_replay(best) or subject or best.violation.rule, best, remark

    def _minimise_and_confirm(self) -> None:
        """Minimise the failure, and again under stricter conditions if the result is flaky."""
        unminimised = self._best
        with suppress(_BudgetExhaustedError):
            self._minimise_failure()
        if self._timeout_factor < 1:
            # On a slow backend an ordinary call also misses the short timeout that minimising a hang uses.
            self._timeout_factor, short_factor, self._budget = 1, self._timeout_factor, 1
            if not self._reproduce_failure(self._best.script, self._best.tag):
                self._best = self._original
                raise _BudgetExhaustedError
            self._timeout_factor = short_factor
        elif self.attempt_count == 1 and len(self._best.calls) < _MAX_RECHECKED_CALL_COUNT:
            # A script whose failure depends on a millisecond boundary would not replay reliably.
            self._minimise_again_if_flaky(unminimised, recurrence_count=_STRICT_RECURRENCE_COUNT)
            if not self._job_context.capabilities & {"shared", "durable"}:
                # The failure may depend on state left by earlier scripts, which a later replay lacks.
                self._minimise_again_if_flaky(unminimised, needs_new_instance=True)

    def _minimise_again_if_flaky(
        self, unminimised: Failure, *, recurrence_count: int = 1, needs_new_instance: bool = False
    ) -> None:
        """Minimise again under stricter conditions, if only the unminimised script fails under them."""
        minimised = self._best
        if count_changes(minimised.script) > _MAX_CHEAP_SCRIPT_SIZE:
            return
        self._recurrence_count, self._needs_new_instance = recurrence_count, needs_new_instance
        with suppress(_BudgetExhaustedError):
            if not self._try_script(minimised.script, minimised.tag):
                self._best = unminimised
                if self._try_script(unminimised.script, unminimised.tag):
                    self._minimise_failure()
                else:
                    self._best = minimised
        self._recurrence_count, self._needs_new_instance = 1, False

    def _localise_failure(self) -> None:
        """Replay with a full read after each write, to find the first write that left a wrong state."""
        failure = self._best
        is_long = (
            len(failure.calls) > _MAX_AUDITED_CALL_COUNT
            or count_changes(failure.script) > _MAX_AUDITED_CHANGE_COUNT
        )
        if failure.violation.symptom == HANG or is_long:
            return
        session, _ = replay_script(
            self._job_context, failure.script, failure.tag, subject=self._subject, is_audited=True
        )
        divergence = find_failure(
            session, lambda violation: violation.symptom.startswith(("items", "content", "root", "phantom"))
        )
        if (
            divergence
            and divergence.violation is session.violations[-1]
            and divergence.calls[-1].step.label > failure.script[-1].label
        ):
            self._best = divergence

    def _add_write_pauses(self) -> None:
        """Pause after each write if times are compared, so that no two writes share a millisecond."""
        failure = self._best
        is_time_dependent = failure.violation.assumes_steady_clock or failure.violation.symptom.startswith(
            "listing"
        )
        if is_time_dependent and len(failure.calls) < _MAX_AUDITED_CALL_COUNT:
            self._try_script(
                [replace(step, spaced=step.op in ("createThread", "commit")) for step in failure.script],
                failure.tag,
            )

    def _confirm_recurrence(self) -> bool:
        """Return whether the failure recurs, and set how many attempts each later candidate gets."""
        for attempt_count in _ATTEMPT_COUNTS:
            self.attempt_count = attempt_count
            if self._try_script(self._best.script, self._best.tag):
                # The margin keeps an intermittent failure from making a valid reduction seem to pass.
                self.attempt_count = 1 if attempt_count == 1 else 3 * attempt_count
                return True
        return False

    def _minimise_failure(self) -> None:
        if (
            inlined_script := [_inline_last_read_values(call) for call in self._best.calls]
        ) != self._best.script:
            self._try_script(inlined_script, self._best.tag)
        tag = self._best.tag
        minimise_script(self._best.script, tag, lambda script: self._try_script(script, tag))

    def _try_script(self, script: list[Step], tag: str) -> bool:
        """Return whether `script` fails with the same symptom, and keep it as the best failure if so."""
        # A simpler script must not become one that a provider is free to refuse.
        known_faults = {(call.step.label, fault.rule) for call in self._best.calls for fault in call.faults}
        for _ in range(self.attempt_count):
            failure = self._reproduce_failure(script, tag)
            if failure and all(
                (call.step.label, fault.rule) in known_faults
                for call in failure.calls
                for fault in call.faults
            ):
                if not all(self._reproduce_failure(script, tag) for _ in range(self._recurrence_count - 1)):
                    return False
                self._best = failure
                return True
        return False

    def _run_script(self, script: list[Step], tag: str) -> Session:
        self._job_context.raise_if_halted()
        if self._budget <= 0:
            raise _BudgetExhaustedError
        if self._best.violation.symptom == HANG:
            self._job_context.abandon_instances()  # the last script may have left a lock held
        elif self._needs_new_instance:
            self._job_context.instances.close_all()
        session = replay_script(
            self._job_context, script, tag, subject=self._subject, timeout_factor=self._timeout_factor
        )[0]
        self._budget -= _compute_replay_cost(session)
        return session

    def _reproduce_failure(self, script: list[Step], tag: str) -> Failure | None:
        session = self._run_script(script, tag)
        failure = find_failure(session, lambda violation: violation.symptom == self._best.violation.symptom)
        session.release_memory()
        return failure

    def _replay_variant(self, script: list[Step]) -> ReplayOutcome:
        if script == self._best.script:
            return "fails"
        for _ in range(self.attempt_count):
            session = self._run_script(script, self._best.tag)
            if session.violations:
                return "fails"
        is_refused = any(call.step.label == ADDED_STEP_LABEL and not call.succeeded for call in session.calls)
        return "refused" if is_refused else "passes"
