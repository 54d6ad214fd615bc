"""The results of a job: findings, reasons for being inconclusive, counts and provider observations."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from threadstore.conformance.results.report import Call, DiffLine
from threadstore.conformance.rules import Rule

RACE_CALL_COUNT_KEY = "more calls in races"
"""The `figures` key for calls in races. They are counted separately, as their number is nondeterministic."""


@dataclass
class Finding:
    """A rule violation, with the calls that reproduce it."""

    rule: Rule
    summary: str
    calls: list[Call]
    evidence: dict[str, Any]
    """The Json that `threadstore replay` needs; its `kind` names the replayer."""
    diff: list[DiffLine] = field(default_factory=list)
    detail: str = ""
    calls_before: int = 0
    """The run's call count when the failure occurred."""
    file: str = ""
    """The saved counterexample that led to it, if one did."""


@dataclass
class RunResults:
    """The results of one job, or of several after `merge`."""

    call_count: int = 0
    """Calls whose reply was checked, except those of races."""
    check_counts: Counter[Rule] = field(default_factory=Counter)
    coverage: Counter[str] = field(default_factory=Counter)
    figures: Counter[str] = field(default_factory=Counter)
    advice: set[str] = field(default_factory=set)
    findings: list[Finding] = field(default_factory=list)
    inconclusive_reasons: dict[Rule, str] = field(default_factory=dict)
    """Why a rule's checks could not be finished."""
    blockers: dict[Rule, set[Rule]] = field(default_factory=dict)
    """For each rule, the other rules whose failure aborted one of its checks."""
    inapplicable_reasons: dict[Rule, str] = field(default_factory=dict)
    """Why a rule does not apply to this provider."""
    finished_jobs: set[str] = field(default_factory=set)
    """The names of the jobs that completed."""
    notes: list[str] = field(default_factory=list)
    """Descriptions of omitted work that does not affect the verdict."""
    internal_errors: list[str] = field(default_factory=list)
    """The tracebacks of the kit's own bugs."""

    def merge(self, other: RunResults) -> None:
        """Add the results of a later job. For each rule, the earliest reason for being inconclusive stays."""
        self.call_count += other.call_count
        self.check_counts.update(other.check_counts)
        self.coverage.update(other.coverage)
        self.figures.update(other.figures)
        self.advice |= other.advice
        self.finished_jobs |= other.finished_jobs
        self.findings += other.findings
        self.notes += other.notes
        self.internal_errors += other.internal_errors
        self.inconclusive_reasons |= {
            rule: reason
            for rule, reason in other.inconclusive_reasons.items()
            if rule not in self.inconclusive_reasons
        }
        self.inapplicable_reasons |= other.inapplicable_reasons
        for rule, blockers in other.blockers.items():
            self.blockers.setdefault(rule, set()).update(blockers)


ViolationKind = tuple[str, Rule, str]
"""The rule of the check that detected a violation (or ""), the violation's own rule, and its symptom."""


@dataclass
class ProviderObservations:
    """What jobs have learned about the provider, which later jobs use to avoid repeating costly work.

    Each job works on its own copy, and the copy is merged when the job ends.
    """

    broken_rules: set[Rule] = field(default_factory=set)
    """The rules with a finding. Generators avoid their features, so that other rules still get checked."""
    attributions: dict[ViolationKind, list[Rule]] = field(default_factory=dict)
    """The rule that shrinking found for each kind of violation, each time that it shrank one."""
    unconfirmed_counts: Counter[ViolationKind] = field(default_factory=Counter)
    """How often each kind of clock violation did not recur, although no backward step explains it."""
    has_fine_clock: bool | None = None
    """Whether the provider's clock ticks often enough for histories to wait on it. None until measured."""
    has_watched_clock: bool = False
    """Whether the clock has been read for a whole second, in search of a backward step."""
    clock_stalled: bool = False
    clock_stepped_back: bool = False
    hang_count: int = 0
    crash_count: int = 0
    outage_count: int = 0
    consecutive_unavailable_count: int = 0
    """How many consecutive scripts had no successful call because the provider was unavailable."""

    def merge(self, other: ProviderObservations) -> None:
        """Add what a job observed. `other` began as a copy, so its counts include the earlier ones."""
        self.broken_rules |= other.broken_rules
        self.attributions |= other.attributions
        self.unconfirmed_counts |= other.unconfirmed_counts
        self.has_fine_clock = other.has_fine_clock if self.has_fine_clock is None else self.has_fine_clock
        self.has_watched_clock |= other.has_watched_clock
        self.clock_stalled |= other.clock_stalled
        self.clock_stepped_back |= other.clock_stepped_back
        self.hang_count = max(self.hang_count, other.hang_count)
        self.crash_count = max(self.crash_count, other.crash_count)
        self.outage_count = max(self.outage_count, other.outage_count)
        self.consecutive_unavailable_count = other.consecutive_unavailable_count
