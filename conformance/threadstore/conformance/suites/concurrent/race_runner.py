"""Runs the rounds of a race, and attributes a failure to a rule."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple

from threadstore.conformance.execution.context import JobContext
from threadstore.conformance.oracle.calls import CallRecord
from threadstore.conformance.oracle.concurrent.history import count_overlapping
from threadstore.conformance.oracle.violations import Violation
from threadstore.conformance.results.findings import RACE_CALL_COUNT_KEY, Finding
from threadstore.conformance.rules import Rule, Trait
from threadstore.conformance.shrinking.history_evidence import (
    RoundOrigin,
    find_violation,
    make_history_finding,
)
from threadstore.conformance.suites.concurrent.races import Race
from threadstore.conformance.suites.concurrent.rounds import NoProgressError, RaceRound, RoundAborted
from threadstore.conformance.support.errors import SetupError, UnsupportedRuntimeError
from threadstore.conformance.support.thread_pool import run_on_new_thread
from threadstore.conformance.targets import Connection
from threadstore.reference.model import is_admission
from threadstore.schemas import FAMILIES


class RoundResult(NamedTuple):
    """The calls of one round, and its violation or stall, if any."""

    round_index: int
    calls: list[CallRecord]
    violation: Violation | None
    stall: NoProgressError | None

    @property
    def has_failed(self) -> bool:
        return bool(self.violation or self.stall)


class RaceRunner:
    """Runs one race, with control rounds that isolate the cause of a failure."""

    def __init__(self, job_context: JobContext, race: Race, seed: int) -> None:
        self._job_context = job_context
        self._race = race
        self._seed = seed
        self._round_count = 0
        self.halt_reason = ""
        """If not empty, why the provider is unusable for further races."""

    def run_rounds(self, round_indexes: Iterable[int]) -> Finding | None:
        """Run rounds until one fails, and return its finding. Other results go to the job context."""
        try:
            result = self._find_first_failure(round_indexes)
        except UnsupportedRuntimeError:
            raise
        except SetupError as error:
            self._job_context.mark_inconclusive(self._race.rules, f"{self._race.name}: {error.message}")
            return None
        if result is None:
            return None
        if result.violation:
            return self._attribute_violation(result)
        return self._diagnose_stall(result)

    def _find_first_failure(self, round_indexes: Iterable[int]) -> RoundResult | None:
        with self._open_instances() as instances:
            for round_index in round_indexes:
                self._job_context.raise_if_halted()
                self._round_count += 1
                result = self._run_round(instances, round_index)
                self._record_statistics(result.calls)
                if result.has_failed:
                    return result
        return None

    @contextmanager
    def _open_instances(self) -> Iterator[list[Connection]]:
        job_context = self._job_context
        process_futures = [
            run_on_new_thread(job_context.instances.open_process) for _ in range(self._race.process_count)
        ]
        with ExitStack() as exit_stack:
            for future in process_futures:
                if not future.exception():
                    exit_stack.callback(future.result().close, job_context.timeout)
            yield [
                *map(job_context.instances.get_instance, range(self._race.instance_count)),
                *(future.result() for future in process_futures),
            ]

    def _run_round(
        self, instances: Sequence[Connection], round_index: int, **round_options: bool
    ) -> RoundResult:
        race_round = RaceRound(
            self._job_context, instances, f"{self._seed}/{self._race.name}", round_index, **round_options
        )
        stall = None
        try:
            self._race.workload(race_round)
        except RoundAborted:
            pass
        except NoProgressError as error:
            stall = error
        if stall or any(call.outcome == "fault" for call in race_round.calls):
            self._job_context.abandon_instances()
        return RoundResult(round_index, race_round.calls, find_violation(race_round.calls), stall)

    def _run_control_rounds(
        self, round_index: int, attempt_count: int, *, is_serial: bool
    ) -> RoundResult | None:
        """Rerun a round on one instance without kills or cancellations, and return its first failure."""
        for _ in range(attempt_count):
            try:
                result = self._run_round(
                    [self._job_context.instances.get_instance()],
                    round_index,
                    is_serial=is_serial,
                    injects_faults=False,
                )
            except SetupError as error:
                self.halt_reason = error.message
                return None
            if result.has_failed:
                return result
        return None

    def _attribute_violation(self, result: RoundResult) -> Finding | None:
        """Return the finding for a violation, or None if an already broken rule explains it."""
        job_context, specific_rule = self._job_context, self._race.specific_rule
        assert result.violation
        if not specific_rule and result.violation.rule in job_context.broken_rules:
            job_context.mark_blocked(self._race.rules, result.violation.rule)
            return None
        explaining_rules = [
            rule for rule in sorted(job_context.broken_rules) if Trait.SPECIAL_INPUT not in rule.traits
        ]
        # Scheduling is nondeterministic, so a known violation gets more attempts to reproduce.
        serial_failure = self._run_control_rounds(
            result.round_index, 8 if explaining_rules else 1, is_serial=True
        )
        if serial_failure and serial_failure.violation and explaining_rules:
            rule = serial_failure.violation.rule
            job_context.mark_blocked(
                self._race.rules, rule if rule in explaining_rules else explaining_rules[0]
            )
            return None
        if specific_rule and not serial_failure and not self.halt_reason:
            attempt_count = 12 if result.violation.rule in job_context.broken_rules else 3
            control_failure = self._run_control_rounds(result.round_index, attempt_count, is_serial=False)
            if control_failure and control_failure.violation:
                job_context.mark_blocked([specific_rule], control_failure.violation.rule)
                return self._make_finding(control_failure, None)
        finding = self._make_finding(result, specific_rule)
        if serial_failure and serial_failure.violation:
            note = f"Afterwards it also failed with one call at a time: {serial_failure.violation.summary}."
            finding.detail = f"{finding.detail}\n{note}".strip()
        return finding

    def _diagnose_stall(self, result: RoundResult) -> Finding | None:
        """Return a deadlock finding if the stall recurs with overlapping calls, but not with serial ones."""
        job_context, race = self._job_context, self._race
        assert result.stall
        stalled_calls = result.stall.stalled_calls
        operation = stalled_calls[0].operation if stalled_calls else "a call"
        reason = f"{operation} was unanswered or unavailable for {job_context.timeout:g} s"
        repeated_failure = None
        if race.specific_rule != Rule.DURABLE_CRASH:
            with suppress(SetupError):
                repeated_failure = self._find_first_failure([result.round_index] * 2 * race.round_count)
        if repeated_failure and repeated_failure.violation:
            return self._attribute_violation(repeated_failure)
        if repeated_failure and repeated_failure.stall:
            has_enough_stalled_calls = len(repeated_failure.stall.stalled_calls) >= (
                1 if race.specific_rule == Rule.CONCURRENT_CANCEL else 2
            )
            is_deadlock = has_enough_stalled_calls and self._passes_serially(result.round_index)
            self.halt_reason = self.halt_reason or reason
            if is_deadlock:
                cause = (
                    "after a cancellation"
                    if race.specific_rule == Rule.CONCURRENT_CANCEL
                    else "while calls overlapped"
                )
                repeated_failure.stall.record_fault(
                    f"{cause}, in two runs; one call at a time works", job_context.timeout
                )
                return self._make_finding(
                    repeated_failure._replace(violation=find_violation(repeated_failure.calls)),
                    race.specific_rule,
                )
        job_context.mark_inconclusive(race.rules, f"{race.name}: {reason}")
        return None

    def _passes_serially(self, round_index: int) -> bool:
        return (
            not self._run_control_rounds(round_index, 8 * self._round_count, is_serial=True)
            and not self.halt_reason
        )

    def _make_finding(self, result: RoundResult, attributed_rule: Rule | None) -> Finding:
        assert result.violation
        origin: RoundOrigin = {"job": self._race.name, "seed": self._seed, "heat": result.round_index}
        return make_history_finding(result.violation, result.calls, origin, attributed_rule)

    def _record_statistics(self, calls: Sequence[CallRecord]) -> None:
        job_context, results = self._job_context, self._job_context.results
        determinate_calls = [call for call in calls if not call.is_indeterminate]
        results.figures[RACE_CALL_COUNT_KEY] += len(determinate_calls)
        results.figures["overlapping calls"] += count_overlapping(calls)
        results.check_counts[self._race.specific_rule or Rule.CONCURRENT_LINEARIZABLE] += len(
            determinate_calls
        )
        results.check_counts.update(
            rule for call in determinate_calls for rule in _iterate_tested_rules(call)
        )
        if Rule.LEASE_CLOCK in self._race.rules:
            results.check_counts[Rule.LEASE_CLOCK] += sum(
                call.operation == "commit" and bool(call.root) for call in determinate_calls
            )
        for call in calls:
            if call.outcome == "unavailable":
                job_context.mark_inconclusive(
                    self._race.rules, f"{call.operation} answered unavailable: {call.message[:200]}"
                )
            elif call.outcome == "unanswered" or call.end_ms - call.start_ms > 1000 * job_context.timeout:
                job_context.mark_inconclusive(
                    self._race.rules, f"{call.operation} did not answer within {job_context.timeout:g} s"
                )


def _iterate_tested_rules(call: CallRecord) -> Iterator[Rule]:
    if call.outcome == "version_conflict":
        yield Rule.VERSION_CONFLICT
    elif call.root and call.operation == "createThread":
        yield Rule.VERSION_INCARNATION
    elif call.root and call.operation == "readThread":
        if any(family in call.request for family in FAMILIES):
            yield Rule.READ_SNAPSHOT
    elif call.root:
        yield Rule.VERSION_ADVANCE
        if is_admission(call.request.get("changes", [])):
            yield Rule.ADMISSION_ATOMIC
        if any(change["op"] == "acquireLease" for change in call.request["changes"]):
            yield Rule.LEASE_EXCLUSIVE
