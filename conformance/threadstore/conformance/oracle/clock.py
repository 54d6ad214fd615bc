"""Infers bounds on the provider's clock from the times in its replies.

A stopped clock is known exactly. A real one is known only to lie between the `observedAt` of two
reads, and only if it did not step back meanwhile, which it may.
"""

from typing import Any, NamedTuple

from threadstore.conformance.oracle.violations import Violation, ViolationHandler, describe_mismatch
from threadstore.conformance.records import HOUR_MS
from threadstore.conformance.results.findings import ProviderObservations
from threadstore.conformance.rules import Rule
from threadstore.schemas import Time, parse_time
from threadstore.schemas.faults import Path
from threadstore.schemas.validation import get_type_adapter


class _TimedWrite(NamedTuple):
    """A write whose `updatedAt` the next read has yet to check."""

    operation: str
    updated_at: str
    previous_updated_at: str | None


class LeaseRefusal(NamedTuple):
    """A refusal that was right only if the lease had, or had not, expired."""

    rule: Rule
    code: str
    expires_at: str
    requires_expiry: bool


def require_time(container: dict[str, Any], path: Path, rule: Rule) -> str:
    """Return the Time in the field of `container` at which `path` ends, or raise `Violation`."""
    value = container.get(str(path[-1]))
    if not get_type_adapter(Time).validator.isinstance_python(value):
        diff = describe_mismatch(path, "a Time, such as 2025-01-01T00:00:00.000Z", value)
        raise Violation(rule, "no time", f"{path[-1]} is not a Time", diff)
    return str(value)


class ClockModel:
    """Checks each write's time, and each refusal that depends on time, against the reads around it."""

    def __init__(self, observations: ProviderObservations, record_violation: ViolationHandler) -> None:
        self.latest_time = ""
        """The latest reading of the real clock."""
        self._observations = observations
        self._record_violation = record_violation
        self._stopped_times: dict[str, str | None] = {}
        """By scope key; None until a reply shows the stopped time."""
        self._last_observed_at = ""
        self._unchecked_writes: list[_TimedWrite] = []
        self._unchecked_refusals: list[LeaseRefusal] = []

    def is_stopped(self, scope_key: str) -> bool:
        """Return whether `advanceClock` has stopped the scope's clock."""
        return scope_key in self._stopped_times

    def get_exact_time(self, scope_key: str) -> str | None:
        """Return the time of a stopped clock, if a reply has shown it."""
        return self._stopped_times.get(scope_key)

    def stop_clock(self, scope_key: str, time: str | None) -> None:
        """Record that the scope's clock is stopped at `time`, or at an unknown time."""
        self._stopped_times[scope_key] = time

    def record_write(
        self, operation: str, scope_key: str, updated_at: str, previous_updated_at: str | None
    ) -> None:
        """Record the time of a write, which the next read checks."""
        if scope_key not in self._stopped_times:
            self.latest_time = updated_at
            self._unchecked_writes.append(_TimedWrite(operation, updated_at, previous_updated_at))
        elif self._stopped_times[scope_key] is None and updated_at != previous_updated_at:
            self._stopped_times[scope_key] = updated_at

    def record_refusal(self, scope_key: str, refusal: LeaseRefusal) -> None:
        """Record a refusal that depends on the time, which the next read checks."""
        if scope_key not in self._stopped_times:
            self._unchecked_refusals.append(refusal)

    def check_observed_at(self, scope_key: str, observed_at: str) -> None:
        """Check a read's time, and the writes and refusals since the previous read."""
        if scope_key in self._stopped_times:
            expected = self._stopped_times[scope_key] = self._stopped_times[scope_key] or observed_at
            if observed_at != expected:
                summary = "observedAt differs from the time that advanceClock set for this scope"
                diff = describe_mismatch(("observedAt",), f'"{expected}"', observed_at)
                self._record_violation(Violation(Rule.LEASE_CLOCK, "stopped clock", summary, diff))
            return
        earlier_time, self._last_observed_at, self.latest_time = (
            self._last_observed_at,
            observed_at,
            observed_at,
        )
        if observed_at < earlier_time:
            self._observations.clock_stepped_back = True
        else:
            for write in self._unchecked_writes:
                self._check_write(write, earlier_time, observed_at)
            for refusal in self._unchecked_refusals:
                self._check_refusal(refusal, earlier_time, observed_at)
        self._unchecked_writes.clear()
        self._unchecked_refusals.clear()

    def _check_write(self, write: _TimedWrite, earlier_time: str, later_time: str) -> None:
        is_unchanged = write.updated_at == write.previous_updated_at
        if write.updated_at < earlier_time:
            rule = Rule.VERSION_ADVANCE if is_unchanged else Rule.LEASE_CLOCK
            symptom, reason = "lagging write", f"before the observedAt of an earlier read, {earlier_time}"
        elif write.updated_at > later_time and not is_unchanged:
            rule = Rule.LEASE_CLOCK
            symptom, reason = "leading write", f"after the observedAt of a later read, {later_time}"
        else:
            return
        summary = f"{write.operation} set updatedAt to {write.updated_at}, which is {reason}"
        self._record_violation(Violation(rule, symptom, summary, assumes_steady_clock=True))

    def _check_refusal(self, refusal: LeaseRefusal, earlier_time: str, later_time: str) -> None:
        if refusal.requires_expiry and later_time < refusal.expires_at:
            lease_state = f"is live until {refusal.expires_at} and a later read observed {later_time}"
            # No clock steps back by an hour between two calls.
            is_certain = parse_time(refusal.expires_at) - parse_time(later_time) > HOUR_MS
        elif not refusal.requires_expiry and earlier_time >= refusal.expires_at:
            lease_state = f"expired at {refusal.expires_at} and an earlier read observed {earlier_time}"
            is_certain = False
        else:
            return
        summary = f"commit was refused with {refusal.code}, though the lease {lease_state}"
        symptom = f"untimely {refusal.code}"
        self._record_violation(Violation(refusal.rule, symptom, summary, assumes_steady_clock=not is_certain))
