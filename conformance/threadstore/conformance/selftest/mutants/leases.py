"""Leases and clocks."""

import itertools
import time

from threadstore.conformance.rules import Rule
from threadstore.conformance.selftest.base import Store, Transaction
from threadstore.conformance.selftest.editing import omit_keys
from threadstore.conformance.selftest.registry import mutant
from threadstore.schemas import StoreError, format_time, now_ms, parse_time
from threadstore.schemas.values import JsonObject


@mutant(Rule.LEASE_EXCLUSIVE)
class AcquireIsReentrant(Store):
    """The holder may acquire its own live lease again."""

    def check_no_live_lease(self, transaction: Transaction, change: JsonObject) -> None:
        if transaction.root.get("lease", {}).get("leaseId") != change["leaseId"]:
            super().check_no_live_lease(transaction, change)


@mutant(Rule.LEASE_EXCLUSIVE)
class AdminPreemptsRun(Store):
    """An admin lease may be acquired over a run's live one."""

    def check_no_live_lease(self, transaction: Transaction, change: JsonObject) -> None:
        if (transaction.root.get("lease", {}).get("kind"), change["kind"]) != ("run", "admin"):
            super().check_no_live_lease(transaction, change)


@mutant(Rule.LEASE_EXCLUSIVE)
class TakeoverKeepsRunId(Store):
    """Taking over an expired run lease for another run leaves the old run id."""

    def acquire_lease(self, transaction: Transaction, change: JsonObject) -> None:
        previous_run_id = transaction.root.get("lease", {}).get("runId")
        if previous_run_id and "runId" in change:
            change = {**change, "runId": previous_run_id}
        super().acquire_lease(transaction, change)


@mutant(Rule.LEASE_EXCLUSIVE, Rule.LEASE_HOLDER)
class TtlCappedAtHour(Store):
    """A lease lasts an hour at most."""

    def compute_expiry_ms(self, transaction: Transaction, change: JsonObject) -> int:
        return min(super().compute_expiry_ms(transaction, change), transaction.now_ms + 3_600_000)


@mutant(Rule.LEASE_EXPIRY, clock=True)
class LiveAtExpiry(Store):
    """A lease is still live in the millisecond of its expiry."""

    def is_lease_live(self, transaction: Transaction, op: str, lease: JsonObject) -> bool:
        return transaction.now_ms <= parse_time(lease["expiresAt"])


@mutant(Rule.LEASE_EXPIRY, Rule.LEASE_FENCE, clock=False)
class FenceIgnoresExpiry(Store):
    """The fence checks the lease's id but not its expiry."""

    def is_lease_live(self, transaction: Transaction, op: str, lease: JsonObject) -> bool:
        return op == "requireLease" or super().is_lease_live(transaction, op, lease)


@mutant(Rule.LEASE_EXPIRY, clock=False)
class CommitSweepsExpiredLease(Store):
    """Any commit clears an expired lease."""

    def advance_version(self, transaction: Transaction) -> None:
        super().advance_version(transaction)
        if not self.get_live_lease(transaction, "commit"):
            transaction.root.pop("lease", None)


@mutant(Rule.LEASE_EXPIRY, Rule.LIST_SELECT)
class ListHidesExpiredLease(Store):
    """A listing leaves out a lease that has expired."""

    def load_listed_root(self, entry: JsonObject) -> JsonObject:
        transaction = self.begin_transaction(entry["thread"], [])
        if self.get_live_lease(transaction, "listThreads"):
            return transaction.root
        return omit_keys(transaction.root, "lease")


@mutant(Rule.LEASE_HOLDER)
class AnyoneMayRelease(Store):
    """Releasing does not compare the lease's id."""

    def is_lease_holder(self, change: JsonObject, lease: JsonObject) -> bool:
        return change["op"] == "releaseLease" or super().is_lease_holder(change, lease)


@mutant(Rule.LEASE_HOLDER)
class RenewNeverShortens(Store):
    """Renewing keeps the later of the two expiries."""

    def compute_expiry_ms(self, transaction: Transaction, change: JsonObject) -> int:
        expiry_ms = super().compute_expiry_ms(transaction, change)
        if change["op"] == "renewLease":
            return max(expiry_ms, parse_time(transaction.root["lease"]["expiresAt"]))
        return expiry_ms


@mutant(Rule.LEASE_HOLDER, clock=False)
class RenewResetsAcquiredAt(Store):
    """Renewing also sets `acquiredAt`."""

    def renew_lease(self, transaction: Transaction, change: JsonObject) -> None:
        super().renew_lease(transaction, change)
        transaction.root["lease"]["acquiredAt"] = format_time(transaction.now_ms)


@mutant(Rule.LEASE_HOLDER, Rule.IDENTITY_EXACT)
class LeaseIdsIgnoreCase(Store):
    """Lease ids are compared without regard to case."""

    def is_lease_holder(self, change: JsonObject, lease: JsonObject) -> bool:
        return bool(change["leaseId"].lower() == lease["leaseId"].lower())


@mutant(Rule.LEASE_FENCE)
class FencePassesWithoutLease(Store):
    """The fence passes on a thread that has no lease."""

    def check_lease_holder(self, transaction: Transaction, change: JsonObject) -> None:
        if change["op"] != "requireLease" or "lease" in transaction.root:
            super().check_lease_holder(transaction, change)


@mutant(Rule.LEASE_FENCE)
class TruncateNeedsLease(Store):
    """While a lease is live, truncating messages needs a lease change in the commit."""

    def truncate_family(self, transaction: Transaction, family: str, target_id: str) -> None:
        has_lease_change = any("leaseId" in change for change in transaction.changes)
        if family == "messages" and not has_lease_change and self.get_live_lease(transaction, "truncate"):
            raise StoreError("lease_held")
        super().truncate_family(transaction, family, target_id)


@mutant(Rule.LEASE_CLOCK, Rule.LEASE_EXPIRY, Rule.LEASE_EXCLUSIVE)
class ExpiryByCallersClock(Store):
    """Acquiring checks expiry by the caller's clock, which is 30 seconds ahead of the store's."""

    def is_lease_live(self, transaction: Transaction, op: str, lease: JsonObject) -> bool:
        return transaction.now_ms + (30_000 if op == "acquireLease" else 0) < parse_time(lease["expiresAt"])


@mutant(Rule.LEASE_CLOCK, Rule.THREAD_CREATE)
class ObservedAtInLocalTime(Store):
    """`observedAt` is local time, eight hours west, marked as UTC."""

    def get_observed_at_ms(self, scope: str) -> int:
        return super().get_observed_at_ms(scope) - 8 * 3_600_000


@mutant(Rule.LEASE_CLOCK, Rule.LEASE_EXCLUSIVE, clock=False)
class ClockReadTwice(Store):
    """The expiry comes from a second reading of the clock, a round trip later."""

    def compute_expiry_ms(self, transaction: Transaction, change: JsonObject) -> int:
        time.sleep(0.001)
        return self.get_commit_time_ms(transaction.root) + int(change["ttlMs"])


@mutant(Rule.LEASE_CLOCK, Rule.VERSION_ADVANCE, clock=False)
class UpdatedAtFollowsClockBack(Store):
    """The clock periodically steps back, and `updatedAt` decreases with it."""

    def get_real_time_ms(self) -> int:
        reading_index: int = next(self.cache.setdefault("readings", itertools.count()))
        return now_ms() - 50 * (reading_index // 5 % 2)

    def get_commit_time_ms(self, root: JsonObject) -> int:
        return self.get_scope_time_ms(root["scopeKey"])


@mutant(Rule.LEASE_CLOCK, Rule.VERSION_ADVANCE, clock=True)
class UpdatedAtForcedForward(Store):
    """A commit's time is at least 1 ms after the previous one, even if the clock is stopped."""

    def get_commit_time_ms(self, root: JsonObject) -> int:
        return max(super().get_commit_time_ms(root), parse_time(root["updatedAt"]) + 1)


@mutant(Rule.LEASE_EXCLUSIVE, Rule.LEASE_EXPIRY)
class ReacquireKeepsAcquiredAt(Store):
    """Acquiring an expired lease again, with the same id, keeps its `acquiredAt`."""

    def acquire_lease(self, transaction: Transaction, change: JsonObject) -> None:
        previous_lease = transaction.root.get("lease")
        super().acquire_lease(transaction, change)
        if previous_lease and previous_lease["leaseId"] == change["leaseId"]:
            transaction.root["lease"]["acquiredAt"] = previous_lease["acquiredAt"]
