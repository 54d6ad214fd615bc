"""Decides whether a wrong time is a broken rule, or comes from a clock that stepped back."""

from collections.abc import Iterable

from threadstore.conformance.execution.context import JobContext
from threadstore.conformance.oracle.steps import Step
from threadstore.conformance.rules import Rule
from threadstore.conformance.shrinking.replays import Failure, replay_script
from threadstore.conformance.support.tags import generate_tag, make_scope_key

_RAPID_READ_COUNT = 200
"""Consecutive reads show a clock that jitters."""
_SPACED_READ_COUNT = 100
_READ_SPACING_MS = 10
"""Reads over a whole second show a clock that is corrected periodically."""
_REPLAY_COUNT = 24
"""On a clock that steps back, a violation must recur in all of these."""
_STEADY_CLOCK_RECURRENCE_COUNT = 5
"""On a clock that has never been seen to step back, this many recurrences confirm a violation."""
_MAX_UNCONFIRMED_COUNT = 3
"""The rule is inconclusive by then, and each further attempt costs `_REPLAY_COUNT` replays."""


def confirm_clock_violation(job_context: JobContext, failure: Failure) -> bool:
    """Return whether the violation recurs. If not, it is advice or makes its rule inconclusive."""
    violation, unconfirmed_counts = failure.violation, job_context.observations.unconfirmed_counts
    violation_key = (failure.subject or "", violation.rule, violation.symptom)
    if unconfirmed_counts[violation_key] < _MAX_UNCONFIRMED_COUNT and _is_reproducible(job_context, failure):
        return True
    rules = filter(None, [violation.rule, failure.subject])
    unconfirmed_counts[violation_key] += not record_unconfirmed_violation(
        job_context, rules, violation.summary
    )
    return False


def record_unconfirmed_violation(job_context: JobContext, rules: Iterable[Rule], summary: str) -> bool:
    """Record a violation that did not recur, and return whether an observed backward step excuses it."""
    observations = job_context.observations
    if not observations.clock_stepped_back and not observations.has_watched_clock:
        observations.has_watched_clock = True
        _read_clock(job_context, _SPACED_READ_COUNT, _READ_SPACING_MS)
    if observations.clock_stepped_back:
        job_context.results.advice.add("advice.clock-steps")
    else:
        job_context.mark_inconclusive(
            rules, f"{summary}; it did not recur reliably, but the clock was never seen to step back"
        )
    return observations.clock_stepped_back


def detect_backward_step(job_context: JobContext) -> bool:
    """Return whether the clock has been seen to step back, after reading it rapidly if it has not."""
    if not job_context.observations.clock_stepped_back:
        _read_clock(job_context, _RAPID_READ_COUNT)
    return job_context.observations.clock_stepped_back


def detect_fine_clock(job_context: JobContext) -> bool:
    """Return whether the clock ticks more often than every 100 ms, so that waiting for a tick is cheap."""
    if job_context.observations.has_fine_clock is None:
        times = _read_clock(job_context, 4, spacing_ms=3)
        job_context.observations.has_fine_clock = not all(time.endswith("00Z") for time in times)
    return job_context.observations.has_fine_clock


def _read_clock(job_context: JobContext, read_count: int, spacing_ms: int = 0) -> list[str]:
    """Return the `observedAt` of several reads. The oracle notes a backward step among them."""
    tag = generate_tag()
    read = Step("readThread", {"scopeKey": make_scope_key(tag), "threadId": f"t-{tag}"})
    steps = [read, Step("sleep", {"ms": spacing_ms})] if spacing_ms else [read]
    results = [call.result for call in replay_script(job_context, steps * read_count, tag)[0].calls]
    return [str(result.get("observedAt")) for result in results if isinstance(result, dict)]


def _is_reproducible(job_context: JobContext, failure: Failure) -> bool:
    script, symptom = failure.script, failure.violation.symptom
    detect_backward_step(job_context)
    recurrence_count = 0
    for attempt in range(1, _REPLAY_COUNT + 1):
        # A clock that jumps on every nth reading must not stay in phase with the replays.
        _read_clock(job_context, attempt * attempt % 7)
        session, _ = replay_script(job_context, script, failure.tag)
        recurrence_count += any(
            violation.symptom == symptom
            and session.calls[len(violation.calls) - 1].step.label == script[-1].label
            for violation in session.violations
        )
        if job_context.observations.clock_stepped_back:
            if recurrence_count < attempt:
                return False
        elif recurrence_count == _STEADY_CLOCK_RECURRENCE_COUNT:
            return True
    return recurrence_count == _REPLAY_COUNT
