"""What a run's jobs share, and what each job has to itself."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy
from random import Random
from typing import Any

from threadstore.conformance.execution.instances import InstancePool
from threadstore.conformance.execution.ledger import ThreadKey, ThreadLedger
from threadstore.conformance.execution.suspension import SuspensionDetector
from threadstore.conformance.results.findings import (
    RACE_CALL_COUNT_KEY,
    Finding,
    ProviderObservations,
    RunResults,
)
from threadstore.conformance.rules import Rule
from threadstore.conformance.settings.options import Options
from threadstore.conformance.settings.profiles import PROFILES, Profile
from threadstore.conformance.support.errors import SetupError
from threadstore.conformance.support.timeouts import (
    BULK_TIMEOUT_FACTOR,
    CallTimeoutError,
    get_current_deadline,
    run_with_timeouts,
)
from threadstore.conformance.targets import Target

FAILED_FAST = "--fail-fast stopped the run at the first failure"

# How the operating system, SQLite and Node.js report a full disk. Other drivers pass these texts on.
_FULL_DISK = re.compile(
    "No space left on device|Disk quota exceeded|File too large|database or disk is full|ENOSPC|EDQUOT|EFBIG"
)


class RunHalted(BaseException):
    """The run is not to go on; the message says why. Hypothesis would retry an `Exception`."""


class VerificationContext:
    """One process's share of a run: the provider's instances, the signal to halt, and the merged results.

    A job reads `results` and `observations` only when it starts, and they change only when a job ends.
    """

    def __init__(self, target: Target, options: Options, ledger: ThreadLedger) -> None:
        self.target = target
        self.options = options
        self.ledger = ledger
        self.instances = InstancePool(target, options.timeout)
        self.capabilities: frozenset[str] = frozenset()
        self.results = RunResults()
        self.observations = ProviderObservations()
        self.halt_reason = ""
        """Why the run is to end, once it is."""
        self._suspension = SuspensionDetector(options.timeout)

    def set_capabilities(self, capabilities: Iterable[str]) -> None:
        """Record what `describe` claimed."""
        self.capabilities = frozenset(capabilities)
        self.instances.is_shared = "shared" in self.capabilities

    def halt(self, reason: str) -> None:
        """Make every job end at its next step. Any thread may call this, and the first reason stays."""
        self.halt_reason = self.halt_reason or reason

    def halt_if_suspended(self) -> bool:
        """Halt the run if the process has been suspended, and return whether it has."""
        if seconds := self._suspension.poll():
            self.halt(f"the run was suspended for {seconds:.0f} s")
        return bool(seconds)

    @contextmanager
    def open_job(self, profile: Profile | None = None, *, may_reopen: bool = True) -> Iterator[JobContext]:
        """Yield the context for one job. Afterwards merge its results, and delete its threads."""
        job_context = JobContext(self, profile or PROFILES[self.options.profile], may_reopen)
        try:
            yield job_context
        finally:
            self.results.merge(job_context.results)
            self.observations.merge(job_context.observations)
        self._delete_threads(job_context.ledger, is_final=False)

    def call_provider(
        self, operation: str, request: Any, instance: int = 0, timeout_factor: float = 1
    ) -> Any:
        """Make one call with a timeout. Many calls are cheaper inside one `run_with_timeouts`."""
        connection = self.instances.get_instance(instance)
        if (deadline := get_current_deadline()) is None:
            return run_with_timeouts(lambda: self.call_provider(operation, request, instance, timeout_factor))
        deadline.start_call(operation, self.options.timeout * timeout_factor)
        try:
            return connection.call(operation, request)
        finally:
            deadline.end_call()

    def call_for_cleanup(self, operation: str, request: Any) -> Any:
        """Make a call to delete a thread, which may be a large one."""
        factor = BULK_TIMEOUT_FACTOR if operation == "deleteThread" else 1
        return self.call_provider(operation, request, timeout_factor=factor)

    def close(self) -> None:
        """Delete every remaining thread, again if that is interrupted once, and close the provider."""
        try:
            self._delete_threads(self.ledger, is_final=True)
        except KeyboardInterrupt:
            self._delete_threads(self.ledger, is_final=True)
            raise
        finally:
            self.instances.close_all()

    def _delete_threads(self, ledger: ThreadLedger, *, is_final: bool) -> None:
        """Threads that cannot be deleted stay in the ledger."""
        delete = ledger.delete_all_threads if is_final else ledger.delete_pending_threads
        if ledger.keys:
            with suppress(SetupError):
                try:
                    run_with_timeouts(lambda: delete(self.call_for_cleanup))
                except CallTimeoutError:
                    self.instances.abandon_all()


class JobContext:
    """What one job works with. Its results, observations and ledger are its own, so jobs do not interfere."""

    def __init__(self, verification: VerificationContext, profile: Profile, may_reopen: bool) -> None:
        self.verification = verification
        self.profile = profile
        self.target = verification.target
        self.seed = verification.options.seed
        self.timeout = verification.options.timeout
        self.capabilities = verification.capabilities
        self.instances = verification.instances
        self.call_provider = verification.call_provider
        self.results = RunResults()
        self.observations = deepcopy(verification.observations)
        self.broken_rules = self.observations.broken_rules
        self.ledger = ThreadLedger(verification.ledger.apply_entry)
        self.may_reopen = may_reopen
        """False while `reopen` steps are postponed. `has_skipped_reopen` then records a skipped one."""
        self.has_skipped_reopen = False
        self._earlier_call_count = verification.results.call_count
        self._earlier_racing_call_count = verification.results.figures[RACE_CALL_COUNT_KEY]

    def make_random(self, name: str) -> Random:
        """Return a generator that depends only on the run's seed and on `name`."""
        return Random(f"{self.seed}/{name}")

    def raise_if_halted(self) -> None:
        """Raise `RunHalted` if the run is to end."""
        if self.verification.halt_reason:
            raise RunHalted(self.verification.halt_reason)

    def abandon_instances(self) -> None:
        """After a timeout or a crash, make the next call open a new instance."""
        self.ledger.recheck_pending_keys()
        self.instances.abandon_all()

    def track_thread(self, scope_key: str, thread_id: str) -> None:
        """Call before creating a thread, so that it is deleted however the job ends."""
        self.ledger.add_key(ThreadKey(scope_key, thread_id))

    def delete_threads(self) -> None:
        """Delete the threads that the job has created so far."""
        self.ledger.delete_pending_threads(self.verification.call_for_cleanup)

    def report_finding(self, finding: Finding) -> None:
        """Keep a rule's first finding, unless a suspension or a full disk explains it."""
        verification = self.verification
        messages = [call["error"]["message"] for call in finding.calls if "error" in call]
        if full_disk := find_full_disk_error("\n".join([finding.summary, finding.detail, *messages])):
            verification.halt(f"the store's disk is full ({full_disk})")
        if verification.halt_if_suspended() or full_disk:
            self.mark_inconclusive([finding.rule], verification.halt_reason)
        elif finding.rule not in self.broken_rules:
            self.broken_rules.add(finding.rule)
            racing_call_count = self._earlier_racing_call_count + self.results.figures[RACE_CALL_COUNT_KEY]
            own_call_count = finding.calls_before or self.results.call_count + racing_call_count
            finding.calls_before = self._earlier_call_count + own_call_count
            self.results.findings.append(finding)
            if verification.options.fail_fast and verification.options.is_enforced(finding.rule):
                verification.halt(FAILED_FAST)

    def mark_inconclusive(self, rules: Iterable[Rule], reason: str) -> None:
        """Record that `rules` cannot pass, because something such as a timeout prevented their checks."""
        self.ledger.recheck_pending_keys()
        for rule in rules:
            self.results.inconclusive_reasons.setdefault(rule, reason)

    def mark_blocked(self, rules: Iterable[Rule], blocker: Rule) -> None:
        """Record that a check of `rules` was cut short because the rule `blocker` is broken."""
        for rule in rules:
            if rule != blocker:
                self.results.blockers.setdefault(rule, set()).add(blocker)


def find_full_disk_error(text: str) -> str | None:
    """Return the words in a provider's error text that report a full disk, which breaks no rule."""
    match = _FULL_DISK.search(text)
    return match[0] if match else None
