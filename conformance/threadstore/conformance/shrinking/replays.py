"""Runs a script again, under new keys."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from threadstore.conformance.execution.context import JobContext
from threadstore.conformance.execution.outages import InconclusiveError
from threadstore.conformance.execution.session import Session
from threadstore.conformance.oracle.calls import ScriptCall
from threadstore.conformance.oracle.sequential import get_default_rule
from threadstore.conformance.oracle.steps import Step, retag_step
from threadstore.conformance.oracle.violations import Violation
from threadstore.conformance.rules import Rule
from threadstore.conformance.support.errors import SetupError
from threadstore.conformance.support.timeouts import CallTimeoutError, run_with_timeouts

HANG = "hang"
"""The symptom of a call that missed its timeout."""

_MAX_AUDITED_KEYS = 8
"""Bounds the reads after each write. A script that needs more keys than this is rare."""


@dataclass
class Failure:
    """A violation in a script, with what a replay needs."""

    violation: Violation
    calls: list[ScriptCall]
    """Every call up to the one that showed the violation."""
    tag: str
    subject: Rule | None = None
    """The rule that the script was written to check, if it has one."""

    @classmethod
    def from_session(cls, session: Session, violation: Violation) -> Failure:
        """Return the failure for one of the session's violations."""
        return cls(violation, session.calls[: len(violation.calls)], session.tag, session.subject)

    @property
    def script(self) -> list[Step]:
        return [call.step for call in self.calls]


def make_hang_violation(session: Session, error: CallTimeoutError) -> Violation:
    """Return the violation for the session's last call, and abandon the instance that hangs."""
    detail = session.job_context.instances.get_log_tail()
    session.job_context.abandon_instances()
    rule = get_default_rule(session.calls[-1].operation if session.calls else "createThread")
    return Violation(
        rule, HANG, str(error), [], detail, list(session.calls), calls_before=session.results.call_count
    )


def replay_script(
    job_context: JobContext,
    script: list[Step],
    tag: str,
    *,
    subject: Rule | None = None,
    is_audited: bool = False,
    timeout_factor: float = 1,
) -> tuple[Session, InconclusiveError | None]:
    """Run `script` with a new tag in place of `tag`, delete its threads, and return its session.

    With `is_audited`, every thread is read after every write, so that a wrong state is seen at its cause.
    """
    session = Session(
        job_context, subject, is_replay=True, last_label=max((step.label for step in script), default=0)
    )
    session.timeout_factor = timeout_factor

    def run_steps() -> None:
        for step in script:
            call = session.run_step(retag_step(step, tag, session.tag))
            if is_audited and call and call.is_write:
                session.choose_instance = partial(int, step.instance)
                for key in session.model.list_keys()[-_MAX_AUDITED_KEYS:]:
                    session.read_full_thread(key)

    inconclusive_error = None
    try:
        run_with_timeouts(run_steps)
    except Violation:
        pass  # the session has recorded it
    except InconclusiveError as error:
        inconclusive_error = error
    except CallTimeoutError as error:
        session.violations.append(make_hang_violation(session, error))
    delete_session_threads(session)
    return session, inconclusive_error


def delete_session_threads(session: Session) -> None:
    """Delete a finished script's threads. If that hangs, try once more on a new instance."""
    session.timeout_factor = max(1, session.timeout_factor)
    try:
        run_with_timeouts(session.delete_threads)
    except SetupError:
        pass  # the provider no longer opens, which the next call will report
    except CallTimeoutError:
        session.job_context.observations.hang_count += 1
        session.job_context.abandon_instances()
        with suppress(CallTimeoutError, SetupError):
            run_with_timeouts(session.job_context.delete_threads)


def find_failure(session: Session, matches: Callable[[Violation], bool]) -> Failure | None:
    """Return the failure for the session's first violation that `matches`."""
    violation = next(filter(matches, session.violations), None)
    return Failure.from_session(session, violation) if violation else None
