"""Insert order, replacing and removing."""

import zlib
from collections.abc import Iterable
from typing import Any

from threadstore.conformance.rules import Rule
from threadstore.conformance.selftest.base import Row, Store, Thread, Transaction, Write
from threadstore.conformance.selftest.base.paging import is_descending
from threadstore.conformance.selftest.editing import get_pai_metadata
from threadstore.conformance.selftest.registry import mutant
from threadstore.schemas import StoreError, record_id
from threadstore.schemas.values import JsonObject


@mutant(Rule.ORDER_INSERT)
class SortedByTimeAndRole(Store):
    """Messages are sorted by creation time, then role."""

    def allocate_position(self, transaction: Transaction, family: str, record: JsonObject) -> Any:
        sequence_number = super().allocate_position(transaction, family, record)
        if family != "messages":
            return sequence_number
        return f"{get_pai_metadata(record)['createdAt']} {record['message']['role']} {sequence_number:012}"


@mutant(Rule.ORDER_INSERT)
class SameSecondReversed(Store):
    """Messages are sorted by their second of creation, and ties come newest first."""

    def allocate_position(self, transaction: Transaction, family: str, record: JsonObject) -> Any:
        sequence_number = super().allocate_position(transaction, family, record)
        if family != "messages":
            return sequence_number
        return f"{get_pai_metadata(record)['createdAt'][:19]} {10**12 - sequence_number}"


@mutant(Rule.ORDER_INSERT)
class RunsSortedByClockSecond(Store):
    """Runs are sorted by the second of their commit, with ties in hash order."""

    def allocate_position(self, transaction: Transaction, family: str, record: JsonObject) -> Any:
        if family != "runs":
            return super().allocate_position(transaction, family, record)
        return (transaction.now_ms // 1000 << 16) + zlib.crc32(record["runId"].encode()) % 2**16


@mutant(Rule.ORDER_INSERT, bulk=True)
class PositionsSortAsText(Store):
    """The positions of queued items are unpadded decimal strings."""

    def allocate_position(self, transaction: Transaction, family: str, record: JsonObject) -> Any:
        sequence_number = super().allocate_position(transaction, family, record)
        return str(sequence_number - 1) if family == "queuedItems" else sequence_number


@mutant(Rule.ORDER_INSERT)
class MessagesSortedById(Store):
    """Messages are read in the order of their ids."""

    def allocate_position(self, transaction: Transaction, family: str, record: JsonObject) -> Any:
        if family == "messages":
            return record["message"]["id"]
        return super().allocate_position(transaction, family, record)


@mutant(Rule.ORDER_INSERT)
class SteerJumpsQueue(Store):
    """Steering items are read ahead of the others."""

    def allocate_position(self, transaction: Transaction, family: str, record: JsonObject) -> Any:
        position = super().allocate_position(transaction, family, record)
        return position - 10**9 if record.get("mode") == "steer" else position


@mutant(Rule.ORDER_INSERT, Rule.PAGE_COMPLETE)
class LimitBeforeSort(Store):
    """The limit cuts an unordered scan of the runs, and only the page is sorted."""

    def select_rows(self, thread: Thread, family: str, query: JsonObject, cursor: Any) -> Iterable[Row]:
        rows = super().select_rows(thread, family, query, cursor)
        if family != "runs":
            return rows
        fetched_rows = sorted(rows)[: int(query["limit"]) + 1]
        return sorted(fetched_rows, key=lambda row: row.position, reverse=is_descending(query))


@mutant(Rule.ORDER_INSERT, Rule.PAGE_MOVING)
class PositionIsRowCount(Store):
    """A new run's position is the number of runs."""

    def allocate_position(self, transaction: Transaction, family: str, record: JsonObject) -> Any:
        if family == "runs":
            return len(transaction.thread.tables[family].rows)
        return super().allocate_position(transaction, family, record)


@mutant(Rule.ORDER_INSERT)
class ReinsertedRunKeepsPlace(Store):
    """Runs are soft-deleted, and reinserting one restores its old position."""

    def run_post_commit_hook(self, transaction: Transaction) -> None:
        for op, family, old, _ in transaction.writes:
            if old and (op, family) == ("delete", "runs"):
                transaction.thread.cache[old.key] = old.position

    def allocate_position(self, transaction: Transaction, family: str, record: JsonObject) -> Any:
        previous_position = transaction.thread.cache.pop(record["runId"], None) if family == "runs" else None
        return previous_position or super().allocate_position(transaction, family, record)


@mutant(Rule.ORDER_INSERT, Rule.ATOMIC_SEQUENCE)
class DeleteThenInsertIsReplace(Store):
    """Deleting an item and inserting it again in one commit is folded into a replace."""

    def allocate_position(self, transaction: Transaction, family: str, record: JsonObject) -> Any:
        for op, written_family, old, _ in transaction.writes if family == "queuedItems" else ():
            if old and (op, written_family, old.key) == ("delete", family, record["queueItemId"]):
                return old.position
        return super().allocate_position(transaction, family, record)


@mutant(Rule.ORDER_INSERT, bulk=True)
class PositionWrapsAtByte(Store):
    """A message's index within its commit is stored in one byte."""

    def allocate_position(self, transaction: Transaction, family: str, record: JsonObject) -> Any:
        if family != "messages":
            return super().allocate_position(transaction, family, record)
        return transaction.root["version"]["revision"] * 256 + len(transaction.writes) % 256


@mutant(Rule.ORDER_REPLACE)
class ReplacedMessageGoesLast(Store):
    """Replacing a message gives it a new position."""

    def get_replacement_position(
        self, transaction: Transaction, family: str, old: Row, record: JsonObject
    ) -> Any:
        return self.allocate_position(transaction, family, record) if family == "messages" else old.position


@mutant(Rule.ORDER_REPLACE)
class UnchangedItemGoesLast(Store):
    """Replacing an item with itself is a touch, which renews its position."""

    def get_replacement_position(
        self, transaction: Transaction, family: str, old: Row, record: JsonObject
    ) -> Any:
        is_unchanged = family == "queuedItems" and self.decode_record(family, old) == record
        return self.allocate_position(transaction, family, record) if is_unchanged else old.position


class _MergesOnReplace(Store):
    """Merges the old record into its replacement, in `family`."""

    family: str

    def replace_record(self, transaction: Transaction, family: str, record: JsonObject) -> None:
        if family == self.family:
            old = self.require_row(transaction, family, record_id(family, record))
            self.merge_old_record(self.decode_record(family, old), record)
        super().replace_record(transaction, family, record)

    def merge_old_record(self, old: JsonObject, new: JsonObject) -> None:
        """Copy fields of `old` into `new`."""
        new.update({**old, **new})


@mutant(Rule.ORDER_REPLACE)
class RunKeepsOptionalFields(_MergesOnReplace):
    """Replacing a run sets its fields, so an end time or error that it lacks stays."""

    family = "runs"


@mutant(Rule.ORDER_REPLACE)
class RunKeepsCreatedAt(_MergesOnReplace):
    """Replacing a run leaves its creation time."""

    family = "runs"

    def merge_old_record(self, old: JsonObject, new: JsonObject) -> None:
        new["createdAt"] = old["createdAt"]


@mutant(Rule.ORDER_REPLACE)
class ItemKeepsMode(_MergesOnReplace):
    """The column for an item's mode is not in the update."""

    family = "queuedItems"

    def merge_old_record(self, old: JsonObject, new: JsonObject) -> None:
        new["mode"] = old["mode"]


@mutant(Rule.ORDER_REPLACE)
class ItemKeepsRunContextKeys(_MergesOnReplace):
    """Replacing an item merges its run context into the old one."""

    family = "queuedItems"

    def merge_old_record(self, old: JsonObject, new: JsonObject) -> None:
        super().merge_old_record(old["runContext"], new["runContext"])


@mutant(Rule.ORDER_REPLACE)
class ShorterMessageKeepsTail(Store):
    """Parts are upserted by index, so a replacement with fewer leaves the rest."""

    def replace_record(self, transaction: Transaction, family: str, record: JsonObject) -> None:
        old = self.require_row(transaction, family, record_id(family, record))
        if family == "messages" and not old.is_planted:
            parts = record["message"]["parts"]
            parts += self.decode_record(family, old)["message"]["parts"][len(parts) :]
        super().replace_record(transaction, family, record)


@mutant(Rule.ORDER_REPLACE)
class FinishedRunCannotReopen(_MergesOnReplace):
    """A run that has ended cannot be replaced by one that is running."""

    family = "runs"

    def merge_old_record(self, old: JsonObject, new: JsonObject) -> None:
        if old["status"] not in ("running", "waiting") and new["status"] == "running":
            raise StoreError("invalid", "an ended run cannot return to status running")


@mutant(Rule.ORDER_REPLACE)
class ItemReplaceUpserts(Store):
    """Replacing an item that is not there inserts it."""

    def replace_record(self, transaction: Transaction, family: str, record: JsonObject) -> None:
        if family == "queuedItems" and not self.find_row(transaction.thread, family, record["queueItemId"]):
            self.insert_record(transaction, family, record)
        else:
            super().replace_record(transaction, family, record)


@mutant(Rule.ORDER_REMOVE)
class DeleteReversesRest(Store):
    """Deleting a message rebuilds the others in reverse."""

    def run_post_commit_hook(self, transaction: Transaction) -> None:
        if transaction.has_write("delete", "messages"):
            for row in list(transaction.thread.tables["messages"].scan_rows(descending=True)):
                position = self.allocate_position(transaction, "messages", {})
                self.move_row(transaction.thread, "messages", row, position)


@mutant(Rule.ORDER_REMOVE)
class DeleteSwapsInLastItem(Store):
    """Deleting an item moves the last one into its slot."""

    def delete_record(self, transaction: Transaction, family: str, target_id: str) -> None:
        vacated_position = self.require_row(transaction, family, target_id).position
        super().delete_record(transaction, family, target_id)
        last = next(transaction.thread.tables[family].scan_rows(descending=True), None)
        if family == "queuedItems" and last and last.position > vacated_position:
            moved_row = last._replace(position=vacated_position)
            self.apply_undoable_write(transaction, Write("move", family, last, moved_row))


@mutant(Rule.ORDER_REMOVE)
class TruncateSparesHidden(Store):
    """Truncating skips later messages that are in neither view."""

    def list_truncated_rows(self, transaction: Transaction, family: str, first: Row) -> list[Row]:
        rows = super().list_truncated_rows(transaction, family, first)
        return [row for row in rows if family != "messages" or row is first or row.get_index_values("view")]


@mutant(Rule.ORDER_REMOVE)
class RunsTruncatedByTime(Store):
    """Truncating runs skips later ones with an earlier creation time."""

    def list_truncated_rows(self, transaction: Transaction, family: str, first: Row) -> list[Row]:
        rows = super().list_truncated_rows(transaction, family, first)
        if family != "runs":
            return rows
        min_created_at = self.decode_record(family, first)["createdAt"]
        return [row for row in rows if self.decode_record(family, row)["createdAt"] >= min_created_at]


@mutant(Rule.ORDER_REMOVE)
class TruncateOfMissingRunIgnored(Store):
    """Truncating from a run that is not there does nothing."""

    def truncate_family(self, transaction: Transaction, family: str, target_id: str) -> None:
        if family != "runs" or self.find_row(transaction.thread, family, target_id):
            super().truncate_family(transaction, family, target_id)


@mutant(Rule.ORDER_REMOVE, Rule.IDENTITY_CHILDREN)
class DeleteIgnoresFamily(Store):
    """Deleting a run also deletes the queued item with the same id."""

    def delete_record(self, transaction: Transaction, family: str, target_id: str) -> None:
        super().delete_record(transaction, family, target_id)
        if family == "runs" and self.find_row(transaction.thread, "queuedItems", target_id):
            super().delete_record(transaction, "queuedItems", target_id)


@mutant(Rule.ORDER_REPLACE, Rule.ORDER_INSERT, bulk=True)
class CompactionSortsByLastWrite(Store):
    """Every 32nd commit compacts the runs, in the order in which they were last written."""

    def run_post_commit_hook(self, transaction: Transaction) -> None:
        if transaction.root["version"]["revision"] % 32 == 0:
            for row in list(transaction.thread.tables["runs"].rows.values()):
                position = self.allocate_position(transaction, "runs", {})
                self.move_row(transaction.thread, "runs", row, position)
