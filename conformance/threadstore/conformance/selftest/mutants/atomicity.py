"""Incomplete rollbacks, changes that do not see earlier changes, and admission."""

from dataclasses import replace
from typing import Any

from threadstore.conformance.rules import Rule
from threadstore.conformance.selftest.base import Row, Store, Thread, Transaction, Write
from threadstore.conformance.selftest.editing import omit_keys, transform_json
from threadstore.conformance.selftest.mutants.patterns import StaleIndex
from threadstore.conformance.selftest.registry import mutant
from threadstore.reference.model import is_admission
from threadstore.schemas import StoreError, record_id
from threadstore.schemas.values import JsonObject


@mutant(Rule.ATOMIC_REJECTED)
class NoRollback(Store):
    """The changes before a failing change are not undone."""

    def roll_back(self, transaction: Transaction) -> None:
        pass


@mutant(Rule.ATOMIC_REJECTED, Rule.ADMISSION_ATOMIC)
class FailedAdmissionLosesItem(Store):
    """A failed admission does not restore the queued item."""

    def undo_write(self, transaction: Transaction, write: Write) -> None:
        if (write.op, write.family) != ("delete", "queuedItems") or not is_admission(transaction.changes):
            super().undo_write(transaction, write)


@mutant(Rule.ATOMIC_REJECTED)
class RunTruncateNotUndone(Store):
    """A rollback does not restore truncated runs."""

    def undo_write(self, transaction: Transaction, write: Write) -> None:
        if (write.op, write.family) != ("truncate", "runs"):
            super().undo_write(transaction, write)


@mutant(Rule.ATOMIC_REJECTED)
class UndoneDeleteGoesLast(Store):
    """A rollback restores a deleted item by appending it."""

    def undo_write(self, transaction: Transaction, write: Write) -> None:
        if write.old and (write.op, write.family) == ("delete", "queuedItems"):
            position = self.allocate_position(transaction, write.family, {})
            write = write._replace(old=write.old._replace(position=position))
        super().undo_write(transaction, write)


@mutant(Rule.ATOMIC_REJECTED)
class RunsUndoneForwards(Store):
    """Writes to runs are undone oldest first, which shows when one run was written twice."""

    def roll_back(self, transaction: Transaction) -> None:
        runs = [write for write in reversed(transaction.writes) if write.family == "runs"]
        transaction.writes = [write for write in transaction.writes if write.family != "runs"] + runs
        super().roll_back(transaction)


@mutant(Rule.ATOMIC_REJECTED, Rule.TOPOLOGY_QUEUE)
class RefusedItemKeepsReservation(StaleIndex):
    """The run id of an item whose commit failed stays reserved."""

    op, index = "undo", "reserved_run_id"


@mutant(Rule.ATOMIC_REJECTED, Rule.VISIBILITY_VIEWS)
class RestoredMessageNotReindexed(Store):
    """A message whose removal was rolled back is missing from the views."""

    def should_add_index_key(self, write: Write, index_name: str) -> bool:
        is_restored = write.op == "undo" and write.old is None
        return not (is_restored and index_name == "view")


@mutant(Rule.ATOMIC_REJECTED)
class ReleaseSurvivesRollback(Store):
    """Releasing the lease happens outside the transaction."""

    def release_lease(self, transaction: Transaction, change: JsonObject) -> None:
        super().release_lease(transaction, change)
        transaction.thread.root = self.encode_root(omit_keys(self.load_root(transaction.thread), "lease"))


@mutant(Rule.ATOMIC_REJECTED)
class TopologyFailureKeepsRunReplace(Store):
    """A replaced run stays replaced if the commit fails only at the final check."""

    def check_topology(self, transaction: Transaction) -> None:
        try:
            super().check_topology(transaction)
        except StoreError:
            transaction.writes = [
                write for write in transaction.writes if (write.op, write.family) != ("replace", "runs")
            ]
            raise


@mutant(Rule.ATOMIC_REJECTED, Rule.LIST_SELECT)
class RefusedHideStaysInList(Store):
    """The listing takes a change of visibility at once and keeps it after a rollback."""

    def set_fields(self, transaction: Transaction, fields: JsonObject) -> None:
        super().set_fields(transaction, fields)
        self.get_listing_entry(transaction.thread)["listVisibility"] = transaction.root["listVisibility"]


@mutant(Rule.ATOMIC_SEQUENCE, Rule.TOPOLOGY_MESSAGES)
class RunMustPrecedeOutput(Store):
    """An output's foreign key to its run is checked at once, not on the outcome."""

    def apply_undoable_write(self, transaction: Transaction, write: Write) -> None:
        super().apply_undoable_write(transaction, write)
        if write.new and write.family == "messages" and not write.new.get_index_values("input_of_run_id"):
            self.check_message_run(transaction.thread, write.new)


@mutant(Rule.ATOMIC_SEQUENCE, Rule.ADMISSION_ATOMIC)
class ItemMustLeaveBeforeMessage(Store):
    """A message's id is checked against the queue at once, not on the outcome."""

    def apply_undoable_write(self, transaction: Transaction, write: Write) -> None:
        super().apply_undoable_write(transaction, write)
        if write.new and write.family == "messages":
            self.check_message_not_queued(transaction.thread, write.new)


@mutant(Rule.ATOMIC_SEQUENCE)
class QueueDeletesRunFirst(Store):
    """Deletes of queued items are batched ahead of the other changes."""

    def apply_changes(self, transaction: Transaction) -> None:
        transaction.changes.sort(
            key=lambda change: (change["op"], change.get("family")) != ("delete", "queuedItems")
        )
        super().apply_changes(transaction)


@mutant(Rule.ATOMIC_SEQUENCE, Rule.ORDER_REPLACE)
class FirstRunReplaceWins(Store):
    """Of two replaces of one run in a commit, the first stays."""

    def replace_record(self, transaction: Transaction, family: str, record: JsonObject) -> None:
        old = self.require_row(transaction, family, record_id(family, record))
        if family != "runs" or not any(
            write.op == "replace" and write.new is old for write in transaction.writes
        ):
            super().replace_record(transaction, family, record)


@mutant(Rule.ATOMIC_SEQUENCE, Rule.ORDER_REMOVE)
class TruncateMissesPendingInserts(Store):
    """Truncating messages skips those that the same commit inserted after the first."""

    def list_truncated_rows(self, transaction: Transaction, family: str, first: Row) -> list[Row]:
        inserted_rows = {
            write.new for write in transaction.writes if (write.op, write.family) == ("insert", "messages")
        }
        rows = super().list_truncated_rows(transaction, family, first)
        return [row for row in rows if row is first or row not in inserted_rows]


@mutant(Rule.ATOMIC_SEQUENCE, Rule.THREAD_UPDATE)
class UnsetsAppliedLast(Store):
    """A commit's updates are merged into one, so an unset overrides a later set."""

    def apply_changes(self, transaction: Transaction) -> None:
        super().apply_changes(transaction)
        for change in transaction.changes:
            self.unset_fields(transaction, change.get("unset", []))


@mutant(Rule.ATOMIC_SEQUENCE, Rule.LEASE_FENCE)
class FenceSeesOldRoot(Store):
    """The fence checks the lease as it was before the commit."""

    def check_lease_holder(self, transaction: Transaction, change: JsonObject) -> None:
        if change["op"] == "requireLease":
            transaction = replace(transaction, root=self.load_root(transaction.thread))
        super().check_lease_holder(transaction, change)


@mutant(Rule.ADMISSION_ATOMIC, Rule.ORDER_INSERT)
class PositionGivenAtEnqueue(Store):
    """A queued message gets its transcript position when it is queued."""

    def allocate_position(self, transaction: Transaction, family: str, record: JsonObject) -> Any:
        reserved_positions = transaction.thread.cache
        if family == "queuedItems":
            for envelope in record["messages"]:
                position = super().allocate_position(transaction, "messages", envelope)
                reserved_positions[envelope["message"]["id"]] = position
        if family == "messages" and record["message"]["id"] in reserved_positions:
            return reserved_positions.pop(record["message"]["id"])
        return super().allocate_position(transaction, family, record)


@mutant(Rule.ORDER_REMOVE, Rule.ADMISSION_ATOMIC)
class AdmissionOfMissingItem(Store):
    """An admission succeeds although its item is gone."""

    def delete_record(self, transaction: Transaction, family: str, target_id: str) -> None:
        is_missing_item = family == "queuedItems" and not self.find_row(transaction.thread, family, target_id)
        if not (is_missing_item and is_admission(transaction.changes)):
            super().delete_record(transaction, family, target_id)


class _AdmissionMovesRows(Store):
    """Builds each admitted message from its queued copy."""

    def insert_record(self, transaction: Transaction, family: str, record: JsonObject) -> None:
        if family == "messages":
            record = self.make_admitted_record(record, transaction.thread.cache.get(record["message"]["id"]))
        super().insert_record(transaction, family, record)

    def begin_transaction(self, thread: Thread, changes: list[JsonObject]) -> Transaction:
        thread.cache.clear()
        for change in changes:
            if (change["op"], change.get("family")) == ("delete", "queuedItems"):
                item = self.find_row(thread, "queuedItems", change["id"])
                queued = self.decode_json(item.data)["messages"] if item else []
                thread.cache.update({envelope["message"]["id"]: envelope for envelope in queued})
        return super().begin_transaction(thread, changes)

    def make_admitted_record(self, record: JsonObject, queued: JsonObject | None) -> JsonObject:
        """Return the message to insert. `queued` is its copy in an item that this commit deletes."""
        raise NotImplementedError


@mutant(Rule.ADMISSION_ATOMIC, Rule.JSON_FIXED_POINT)
class AdmissionRoundsNumbers(_AdmissionMovesRows):
    """Admission re-encodes a message's numbers with 14 digits."""

    def make_admitted_record(self, record: JsonObject, queued: JsonObject | None) -> JsonObject:
        return transform_json(record, self.round_number) if queued else record

    def round_number(self, value: Any) -> Any:
        """Return `value` rounded to 14 significant digits if it is a number."""
        return float(f"{value:.14g}") if type(value) in (int, float) else value


@mutant(Rule.ADMISSION_ATOMIC)
class SteerKeepsQueuedRunId(_AdmissionMovesRows):
    """Admission moves the queued bytes, so a steered message reads back with the item's run id."""

    def make_admitted_record(self, record: JsonObject, queued: JsonObject | None) -> JsonObject:
        self.cache["queued"] = queued
        return record

    def encode_record(self, op: str, family: str, record: JsonObject) -> bytes:
        return super().encode_record(op, family, self.cache.pop("queued", None) or record)


@mutant(Rule.ADMISSION_ATOMIC, Rule.ORDER_REMOVE)
class AdmissionPopsHead(Store):
    """An admission also drops the items ahead of the one that it names."""

    def delete_record(self, transaction: Transaction, family: str, target_id: str) -> None:
        if family == "queuedItems" and is_admission(transaction.changes):
            named_row = self.require_row(transaction, family, target_id)
            for row in list(transaction.thread.tables[family].scan_rows(named_row.position, descending=True)):
                super().delete_record(transaction, family, row.key)
        super().delete_record(transaction, family, target_id)


@mutant(Rule.ATOMIC_REJECTED, Rule.LIMITS_COMMIT, bulk=True)
class LargeCommitFlushesEarly(Store):
    """A commit flushes after every 500 writes, and a rollback undoes only those since the last flush."""

    def roll_back(self, transaction: Transaction) -> None:
        del transaction.writes[: len(transaction.writes) // 500 * 500]
        super().roll_back(transaction)
