"""Json values that do not round-trip."""

import re
from collections.abc import Sequence
from contextlib import suppress
from copy import deepcopy
from datetime import datetime
from typing import Any

import orjson

from threadstore.conformance.rules import Rule
from threadstore.conformance.selftest.base import Row, Store, Thread, Transaction, Write
from threadstore.conformance.selftest.editing import find_fields, omit_keys
from threadstore.conformance.selftest.mutants.patterns import TransformsValues
from threadstore.conformance.selftest.registry import mutant
from threadstore.schemas import StoreError, format_time, record_id
from threadstore.schemas.values import JsonObject


@mutant(Rule.JSON_NUL)
class NulStrippedFromParts(TransformsValues):
    """U+0000 is stripped from the strings in a message's parts."""

    family, path = "messages", "message.parts"

    def transform_text(self, text: str) -> Any:
        return text.replace("\0", "")


@mutant(Rule.JSON_NUL)
class NulRefusedInTitle(TransformsValues):
    """The title has a text column of its own, which refuses U+0000."""

    family, path = "root", "title.text"

    def transform_text(self, text: str) -> Any:
        if "\0" in text:
            raise StoreError("invalid", "invalid byte sequence")
        return text


@mutant(Rule.JSON_NUL)
class RunErrorEndsAtNul(TransformsValues):
    """A run's error message passes through a C string."""

    family, path = "runs", "error.message"

    def transform_text(self, text: str) -> Any:
        return text.partition("\0")[0]


@mutant(Rule.JSON_FIXED_POINT)
class SanitiserEatsLiteralEscapes(TransformsValues):
    """A filter for invalid escapes also removes literal text that looks like one."""

    family, path = "messages", "message.parts"

    def transform_text(self, text: str) -> Any:
        return re.sub(r"\\u(0000|[dD][89a-fA-F][0-9a-fA-F]{2})", "", text)


@mutant(Rule.JSON_FIXED_POINT)
class QueueRefusesAstral(TransformsValues):
    """The column for queued messages holds three bytes a character."""

    family, path = "queuedItems", "messages.message.parts"

    def transform_text(self, text: str) -> Any:
        if max(text, default="") > "\uffff":
            raise ValueError("incorrect string value")
        return text


@mutant(Rule.JSON_FIXED_POINT)
class DottedKeysExpanded(TransformsValues):
    """A key with a dot in a run's metadata becomes nested objects."""

    family, path = "runs", "metadata"

    def transform_object(self, fields: JsonObject) -> Any:
        for key in [key for key in fields if "." in key]:
            outer, _, inner = key.partition(".")
            fields[outer] = {inner: fields.pop(key)}
        return fields


@mutant(Rule.JSON_FIXED_POINT)
class DunderKeysRefused(TransformsValues):
    """The backend reserves keys of the form `__x__`."""

    family, path = "root", "privateMetadata"

    def transform_object(self, fields: JsonObject) -> Any:
        if any(re.fullmatch("__.*__", key) for key in fields):
            raise StoreError("invalid", "keys of the form __x__ are reserved")
        return fields


@mutant(Rule.JSON_FIXED_POINT, Rule.TOLERANT_PAYLOADS)
class MarkerObjectsRevived(TransformsValues):
    """An object with the codec's own `__type__` key is decoded as a tagged value."""

    family, path = "messages", "message.parts"

    def transform_object(self, fields: JsonObject) -> Any:
        return fields.get("data") if "__type__" in fields else fields


@mutant(Rule.JSON_FIXED_POINT)
class ExtendedJsonInRunContext(TransformsValues):
    """`{"$date": …}` in an item's run context is read as MongoDB's extended JSON."""

    family, path = "queuedItems", "runContext.clientData"

    def transform_object(self, fields: JsonObject) -> Any:
        return fields["$date"] if list(fields) == ["$date"] else fields


@mutant(Rule.JSON_FIXED_POINT)
class EmptyArrayBecomesObject(TransformsValues):
    """`[]` in a thread's metadata comes back as `{}`, as through Lua."""

    family, path = "root", "metadata"

    def transform_value(self, value: Any) -> Any:
        return {} if value == [] else value


@mutant(Rule.JSON_FIXED_POINT)
class NullClientDataDropped(Store):
    """A null `clientData` in a run's admission is stored as absent."""

    def encode_record(self, op: str, family: str, record: JsonObject) -> bytes:
        for container, key in find_fields(record, "admission.runContext.clientData"):
            if container[key] is None:
                del container[key]
        return super().encode_record(op, family, record)


@mutant(Rule.JSON_FIXED_POINT)
class ZeroCountsDropped(TransformsValues):
    """Optional token counts of zero are left out of a message's usage."""

    family, path = "messages", "message.metadata.pai.usage"

    def transform_object(self, fields: JsonObject) -> Any:
        optional_names = ("reasoningTokens", "cacheReadTokens", "cacheWriteTokens")
        return omit_keys(fields, *(name for name in optional_names if not fields.get(name)))


@mutant(Rule.JSON_FIXED_POINT)
class RunUsageInThirtyTwoBits(TransformsValues):
    """A run's token counts are 32-bit columns."""

    family, path = "runs", "usage"

    def transform_value(self, value: Any) -> Any:
        return value if isinstance(value, dict) else min(value, 2**31 - 1)


@mutant(Rule.JSON_FIXED_POINT)
class EndedAtLosesMilliseconds(TransformsValues):
    """The column for a run's end holds whole seconds."""

    family, path = "runs", "endedAt"

    def transform_text(self, text: str) -> Any:
        return text[:19] + ".000Z"


@mutant(Rule.JSON_FIXED_POINT)
class EarlyTimesClamped(TransformsValues):
    """An item's creation time is an unsigned count from 1970."""

    family, path = "queuedItems", "createdAt"

    def transform_text(self, text: str) -> Any:
        return max(text, format_time(0))


@mutant(Rule.JSON_FIXED_POINT)
class DatesReformatted(TransformsValues):
    """Strings in a run context that look like dates are parsed and printed again."""

    family, path = "queuedItems", "runContext"

    def transform_text(self, text: str) -> Any:
        with suppress(ValueError):
            if re.match(r"\d{4}-\d\d-\d\dT", text):
                return datetime.fromisoformat(text).isoformat()
        return text


@mutant(Rule.JSON_FIXED_POINT)
class TitleParsedAsJson(TransformsValues):
    """A title that parses as JSON comes back parsed."""

    family, path = "root", "title.text"

    def transform_text(self, text: str) -> Any:
        with suppress(ValueError):
            return orjson.loads(text)
        return text


@mutant(Rule.JSON_FIXED_POINT, Rule.TOLERANT_PAYLOADS)
class ToolOutputParsedAsJson(TitleParsedAsJson):
    """Strings in a tool's output that parse as JSON come back parsed."""

    family, path = "messages", "message.parts.output"


@mutant(Rule.JSON_FIXED_POINT)
class ReplaceNormalisesNewlines(TransformsValues):
    """Replacing a message, but not inserting one, turns CRLF into LF."""

    family, path, ops = "messages", "message.parts", ("replace",)

    def transform_text(self, text: str) -> Any:
        return text.replace("\r\n", "\n")


@mutant(Rule.JSON_FIXED_POINT, Rule.ORDER_REPLACE)
class ReplaceEvaluatesDollarStrings(TransformsValues):
    """Replacing a run is a pipeline update, in which a string such as `$x` reads a missing field."""

    family, path, ops = "runs", "privateMetadata", ("replace",)

    def transform_text(self, text: str) -> Any:
        return None if text.startswith("$") else text


@mutant(Rule.JSON_FIXED_POINT)
class QueuedEmptyKeyDropped(TransformsValues):
    """The empty key is dropped from a queued message's private metadata."""

    family, path = "queuedItems", "messages.privateMetadata"

    def transform_object(self, fields: JsonObject) -> Any:
        return omit_keys(fields, "")


@mutant(Rule.JSON_FIXED_POINT, Rule.ORDER_REPLACE)
class TrueEqualsOneSkipsWrite(Store):
    """A run is not written if it equals the old one in Python, where `True == 1`."""

    def replace_record(self, transaction: Transaction, family: str, record: JsonObject) -> None:
        old = self.decode_record(family, self.require_row(transaction, family, record_id(family, record)))
        super().replace_record(transaction, family, old if family == "runs" and old == record else record)


@mutant(Rule.JSON_FIXED_POINT, Rule.LIST_SELECT)
class ListRoundsNumbers(TransformsValues):
    """A listing prints the numbers in metadata with 15 digits."""

    family, path = "list", "metadata"

    def transform_value(self, value: Any) -> Any:
        return float(f"{value:.15g}") if isinstance(value, float) and abs(value) < 1e308 else value


@mutant(Rule.JSON_FIXED_POINT, Rule.LIST_SELECT)
class ListStripsNulls(TransformsValues):
    """A listing drops the null fields of private metadata."""

    family, path = "list", "privateMetadata"

    def transform_object(self, fields: JsonObject) -> Any:
        return {key: value for key, value in fields.items() if value is not None}


@mutant(Rule.JSON_FIXED_POINT, Rule.LIST_SELECT)
class ListShortensTitle(TransformsValues):
    """A listing takes the title from a column of 255 characters."""

    family, path = "list", "title.text"

    def transform_text(self, text: str) -> Any:
        return text[:255]


@mutant(Rule.JSON_NUL)
class ListReplacesNul(TransformsValues):
    """A listing is served from a copy of the metadata in which U+0000 became U+FFFD."""

    family, path = "list", "metadata"

    def transform_text(self, text: str) -> Any:
        return text.replace("\0", "\ufffd")


@mutant(Rule.JSON_FIXED_POINT, Rule.TOLERANT_PAYLOADS)
class UnknownMessageKeysDropped(Store):
    """A message is stored as its four known fields."""

    def encode_record(self, op: str, family: str, record: JsonObject) -> bytes:
        if family == "messages":
            record["message"] = {
                name: record["message"][name] for name in ("id", "role", "parts", "metadata")
            }
        return super().encode_record(op, family, record)


@mutant(Rule.JSON_DETACHED)
class CreateKeepsCallersMetadata(Store):
    """A new thread's metadata is the caller's own object until the first commit."""

    def create_thread(self, request: Any) -> Any:
        result = super().create_thread(request)
        self.threads[request["scopeKey"], request["threadId"]].cache["metadata"] = request["metadata"]
        return result

    def load_root(self, thread: Thread) -> JsonObject:
        return {**super().load_root(thread), **self.decode_json(self.encode_json(thread.cache))}

    def run_post_commit_hook(self, transaction: Transaction) -> None:
        transaction.thread.cache.clear()


@mutant(Rule.JSON_DETACHED)
class QueueKeepsCallersRecord(Store):
    """A queued item is kept as the caller's own object."""

    def commit(self, request: Any) -> Any:
        result = super().commit(request)
        for change in request["changes"]:
            if change.get("family") == "queuedItems" and "record" in change:
                self.cache[self.encode_json(change["record"])] = change["record"]
        return result

    def decode_record(self, family: str, row: Row) -> JsonObject:
        if row.data in self.cache:
            row = row._replace(data=self.encode_json(self.cache[row.data]))
        return super().decode_record(family, row)


@mutant(Rule.JSON_DETACHED)
class ReadsShareNestedObjects(Store):
    """Decoded messages are cached, and a read returns a shallow copy."""

    def decode_record(self, family: str, row: Row) -> JsonObject:
        record = super().decode_record(family, row)
        return dict(self.cache.setdefault(row, record)) if family == "messages" else record


@mutant(Rule.JSON_DETACHED)
class ListReturnsItsOwnEntries(Store):
    """A listing returns the objects that its index holds."""

    def load_listed_root(self, entry: JsonObject) -> JsonObject:
        root: JsonObject = entry.setdefault("root", super().load_listed_root(entry))
        return root


@mutant(Rule.JSON_DETACHED)
class ReadFillsInCallersQuery(Store):
    """A read writes the default order into the caller's query for runs."""

    def read_thread(self, request: Any) -> Any:
        result = super().read_thread(request)
        request.get("runs", {}).setdefault("order", "asc")
        return result


@mutant(Rule.JSON_DETACHED)
class CommitResultSharesLease(Store):
    """A commit's result holds the same lease object as the store."""

    def make_commit_result(self, transaction: Transaction) -> JsonObject:
        root = super().make_commit_result(transaction)
        transaction.thread.cache["lease"] = root.get("lease")
        return root

    def save_thread(self, thread: Thread, root: JsonObject, writes: Sequence[Write]) -> None:
        thread.cache.pop("lease", None)
        super().save_thread(thread, root, writes)

    def load_root(self, thread: Thread) -> JsonObject:
        root, lease = super().load_root(thread), thread.cache.get("lease")
        return root if lease is None else {**root, "lease": deepcopy(lease)}
