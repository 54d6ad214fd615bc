"""Stores that validate application payloads, mishandle malformed records, or have low limits."""

import json
import sqlite3
from typing import Any

from threadstore.conformance.rules import Rule
from threadstore.conformance.selftest.base import Row, Store, Thread, Transaction, Write
from threadstore.conformance.selftest.editing import find_fields, measure_depth
from threadstore.conformance.selftest.mutants.patterns import TransformsValues
from threadstore.conformance.selftest.registry import mutant
from threadstore.schemas import StoreError
from threadstore.schemas.values import JsonObject


class _ChecksToolInputOnRead(Store):
    """Fails a read with `corrupt` if it rejects a tool's input."""

    def decode_record(self, family: str, row: Row) -> JsonObject:
        record = super().decode_record(family, row)
        for part, _ in find_fields(record, "message.parts.input"):
            if not row.is_planted and self.is_input_rejected(part):
                raise StoreError("corrupt", "the tool input does not fit its schema")
        return record

    def is_input_rejected(self, part: JsonObject) -> bool:
        """Return whether the tool part's input fails this store's schema."""
        raise NotImplementedError


@mutant(Rule.TOLERANT_PAYLOADS)
class FailedToolInputMustBeObject(_ChecksToolInputOnRead):
    """A read fails on a failed tool call whose input is not an object."""

    def is_input_rejected(self, part: JsonObject) -> bool:
        return part.get("state") == "output-error" and not isinstance(part["input"], dict)


@mutant(Rule.TOLERANT_PAYLOADS, Rule.JSON_FIXED_POINT)
class FinishedToolInputMustBeFilled(_ChecksToolInputOnRead):
    """A read fails on a finished tool call whose input is `{}`."""

    def is_input_rejected(self, part: JsonObject) -> bool:
        return part.get("state") == "output-available" and part["input"] == {}


@mutant(Rule.TOLERANT_EVOLUTION, Rule.TOLERANT_PAYLOADS)
class ToolInputTypesLearned(_ChecksToolInputOnRead):
    """The first input of a tool in a thread fixes the types of its fields, as a search index does."""

    def read_page(self, thread: Thread, family: str, query: JsonObject) -> JsonObject:
        self.cache = thread.cache
        return super().read_page(thread, family, query)

    def is_input_rejected(self, part: JsonObject) -> bool:
        fields = part["input"] if isinstance(part["input"], dict) else {"": part["input"]}
        types = {(part["type"], name): type(value) for name, value in fields.items()}
        return any(self.cache.setdefault(field, kind) is not kind for field, kind in types.items())


@mutant(Rule.TOLERANT_PAYLOADS, Rule.JSON_FIXED_POINT)
class RunContextUserMustBeObject(Store):
    """The user in an item's run context must be an object."""

    def encode_record(self, op: str, family: str, record: JsonObject) -> bytes:
        if family == "queuedItems" and not isinstance(record["runContext"]["user"], dict):
            raise StoreError("invalid", "runContext.user must be an object")
        return super().encode_record(op, family, record)


@mutant(Rule.TOLERANT_STRUCTURE)
class BrokenMessageSkipped(Store):
    """A read skips a malformed message."""

    def is_in_view(self, thread: Thread, row: Row, query: JsonObject) -> bool:
        return not self.is_corrupt(row) and super().is_in_view(thread, row, query)


@mutant(Rule.TOLERANT_STRUCTURE)
class BrokenMessageMended(Store):
    """A read fills in the missing fields of a malformed message, and drops parts that have no type."""

    def decode_record(self, family: str, row: Row) -> JsonObject:
        record = super().decode_record(family, row)
        if self.is_corrupt(row):
            parts = record["message"].get("parts")
            typed_parts = (
                [container for container, _ in find_fields(parts, "type")] if isinstance(parts, list) else []
            )
            record["message"] = {"role": "assistant", **record["message"], "parts": typed_parts}
            record.update(format={"kind": "ai-sdk-ui-message", "sdkMajor": 7})
        return record


@mutant(Rule.TOLERANT_STRUCTURE)
class BrokenMessageBlocksRuns(Store):
    """Reading the runs loads the messages too, and fails on a malformed one."""

    def read_page(self, thread: Thread, family: str, query: JsonObject) -> JsonObject:
        if family == "runs" and self.list_corrupt_rows(thread):
            raise StoreError("corrupt")
        return super().read_page(thread, family, query)


@mutant(Rule.TOLERANT_STRUCTURE)
class BrokenMessageBlocksDelete(Store):
    """A thread with a malformed message cannot be deleted."""

    def drop_thread(self, thread: Thread) -> None:
        if self.list_corrupt_rows(thread):
            raise StoreError("corrupt")
        super().drop_thread(thread)


@mutant(Rule.TOLERANT_STRUCTURE)
class BrokenMessageBlocksList(Store):
    """One malformed message fails the listing of its scope."""

    def load_listed_root(self, entry: JsonObject) -> JsonObject:
        if self.list_corrupt_rows(entry["thread"]):
            raise StoreError("corrupt")
        return super().load_listed_root(entry)


@mutant(Rule.LIMITS_RECORD, Rule.LIST_SELECT, bulk=True)
class LargeRootBlocksList(Store):
    """A listing fails on a root of more than 64 KiB, which a write accepts."""

    def load_listed_root(self, entry: JsonObject) -> JsonObject:
        if len(entry["thread"].root) > 65_536:
            raise StoreError("corrupt", "root exceeds 65,536 bytes")
        return super().load_listed_root(entry)


@mutant(Rule.LIMITS_RECORD, bulk=True)
class TextCutAtColumnSize(TransformsValues):
    """Text in a message is silently cut at 65,535 characters."""

    family, path = "messages", "message.parts"

    def transform_text(self, text: str) -> Any:
        return text[:65_535]


@mutant(Rule.LIMITS_RECORD, Rule.JSON_FIXED_POINT)
class RunErrorColumnIsShort(TransformsValues):
    """A run's error message may have 255 characters."""

    family, path = "runs", "error.message"

    def transform_text(self, text: str) -> Any:
        if len(text) > 255:
            raise StoreError("invalid", "error.message exceeds 255 characters")
        return text


@mutant(Rule.LIMITS_RECORD, bulk=True)
class ItemLimitInDecimalMegabytes(Store):
    """A queued item may take 4,000,000 bytes, not 4 MiB."""

    def encode_record(self, op: str, family: str, record: JsonObject) -> bytes:
        data = super().encode_record(op, family, record)
        if family == "queuedItems" and len(data) > 4_000_000:
            raise StoreError("invalid", "queued item exceeds 4,000,000 bytes")
        return data


@mutant(Rule.LIMITS_RECORD, bulk=True)
class SizeMeasuredEscaped(Store):
    """The limit of 4 MiB is applied to JSON with every non-ASCII character escaped."""

    def encode_record(self, op: str, family: str, record: JsonObject) -> bytes:
        data = super().encode_record(op, family, record)
        if len(data) > 2**20 and len(json.dumps(record, separators=(",", ":"))) > 4 * 2**20:
            raise StoreError("invalid", "record exceeds 4 MiB")
        return data


@mutant(Rule.LIMITS_RECORD)
class RunDepthCountedFromRecord(Store):
    """The limit of 64 levels is counted from the run, not from the free-form value."""

    def encode_record(self, op: str, family: str, record: JsonObject) -> bytes:
        if family == "runs" and measure_depth(record) > 64:
            raise StoreError("invalid", "run depth exceeds 64")
        return super().encode_record(op, family, record)


@mutant(Rule.LIMITS_RECORD, Rule.LIMITS_COMMIT, bulk=True)
class MessagesShareOneValue(Store):
    """All of a thread's messages are kept in one value of at most 2 MB."""

    def apply_write(self, thread: Thread, write: Write) -> None:
        super().apply_write(thread, write)
        if write.family == "messages":
            old_size, new_size = (len(row.data) if row else 0 for row in (write.old, write.new))
            thread.cache["size"] = thread.cache.get("size", 0) + new_size - old_size

    def advance_version(self, transaction: Transaction) -> None:
        if transaction.thread.cache.get("size", 0) > 2_000_000:
            raise StoreError("invalid", "messages exceed 2,000,000 bytes")
        super().advance_version(transaction)


@mutant(Rule.LIMITS_COMMIT, bulk=True)
class TruncateBindsEveryId(Store):
    """A truncate binds each id as a variable, of which there may be 32,766."""

    def list_truncated_rows(self, transaction: Transaction, family: str, first: Row) -> list[Row]:
        rows = super().list_truncated_rows(transaction, family, first)
        if len(rows) > 32_766:
            raise sqlite3.OperationalError("too many SQL variables")
        return rows


@mutant(Rule.LIMITS_COMMIT, bulk=True)
class DeleteBindsEveryId(Store):
    """Deleting a thread binds each child's id as a variable, of which there may be 32,766."""

    def drop_thread(self, thread: Thread) -> None:
        if sum(len(table.rows) for table in thread.tables.values()) > 32_766:
            raise sqlite3.OperationalError("too many SQL variables")
        super().drop_thread(thread)


@mutant(Rule.LIMITS_COMMIT, bulk=True)
class RootWriteCountsAsChange(Store):
    """A transaction holds 1,000 writes, and the root takes one of them."""

    def apply_changes(self, transaction: Transaction) -> None:
        if len(transaction.changes) + 1 > 1000:
            raise StoreError("invalid", "transaction exceeds 1,000 writes")
        super().apply_changes(transaction)


@mutant(Rule.LIMITS_COMMIT, Rule.ORDER_REMOVE, bulk=True)
class QueueTruncateTakesOneBatch(Store):
    """Truncating the queue removes one batch of 25 items."""

    def list_truncated_rows(self, transaction: Transaction, family: str, first: Row) -> list[Row]:
        rows = super().list_truncated_rows(transaction, family, first)
        return rows[:25] if family == "queuedItems" else rows
