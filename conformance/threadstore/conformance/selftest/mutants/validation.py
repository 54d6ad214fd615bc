"""Malformed requests that are accepted, or are rejected with the wrong error."""

import re
from typing import Any

from threadstore.conformance.rules import Rule
from threadstore.conformance.selftest.base import Store
from threadstore.conformance.selftest.editing import find_fields
from threadstore.conformance.selftest.mutants.patterns import TransformsValues
from threadstore.conformance.selftest.registry import mutant
from threadstore.schemas import CommitRequest, Fault, Part, StoreError, find_faults
from threadstore.schemas.validation import find_shape_faults
from threadstore.schemas.values import JsonObject


@mutant(Rule.JSON_STRICT)
class NanReachesBackend(Store):
    """Values in parts are not checked for being Json, and the backend's own error propagates."""

    def is_fault_ignored(self, operation: str, fault: Fault) -> bool:
        if fault.rule == "json.strict" and "parts" in fault.path:
            raise ValueError("invalid input syntax for type json")
        return False


@mutant(Rule.JSON_STRICT, Rule.VALIDATE_SHAPE)
class ThreadUsageUnchecked(Store):
    """The token counts in an update are not checked, and NaN is stored as null."""

    def is_fault_ignored(self, operation: str, fault: Fault) -> bool:
        return fault.path[2:4] == ("set", "usage") and len(fault.path) == 5


@mutant(Rule.JSON_STRICT)
class RunContextCoercedToJson(Store):
    """What is not Json in an item's run context becomes null."""

    def is_fault_ignored(self, operation: str, fault: Fault) -> bool:
        return fault.rule == "json.strict" and fault.path[2:4] == ("record", "runContext")


@mutant(Rule.JSON_STRICT)
class NonStringKeysSkipped(Store):
    """Keys that are not strings are skipped in a run's metadata."""

    def is_fault_ignored(self, operation: str, fault: Fault) -> bool:
        return fault.path[2:4] == ("record", "metadata") and "keys must be strings" in fault.reason


@mutant(Rule.JSON_EDGE)
class LoneSurrogateReplaced(TransformsValues):
    """A lone surrogate in a part becomes U+FFFD."""

    family, path = "messages", "message.parts"

    def is_fault_ignored(self, operation: str, fault: Fault) -> bool:
        return "surrogate" in fault.reason and fault.path[2:5] == ("record", "message", "parts")

    def transform_text(self, text: str) -> Any:
        return re.sub("[\ud800-\udfff]", "\ufffd", text)


@mutant(Rule.JSON_EDGE)
class BigIntegerCrashesEncoder(Store):
    """Integers are not checked, and the encoder raises beyond 64 bits."""

    def is_fault_ignored(self, operation: str, fault: Fault) -> bool:
        return fault.rule == "json.edge" and "whole number" in fault.reason


@mutant(Rule.JSON_EDGE)
class BigIntegerBecomesDouble(TransformsValues):
    """An integer beyond 2^53 in a run's metadata is rounded to a double."""

    family, path = "runs", "metadata"

    def is_fault_ignored(self, operation: str, fault: Fault) -> bool:
        return fault.path[2:4] == ("record", "metadata") and "2^53" in fault.reason

    def transform_value(self, value: Any) -> Any:
        return float(value) if isinstance(value, int) and abs(value) >= 2**53 else value


@mutant(Rule.JSON_EDGE)
class NulStrippedFromKeys(TransformsValues):
    """U+0000 is stripped from the keys of a thread's metadata."""

    family, path = "root", "metadata"

    def is_fault_ignored(self, operation: str, fault: Fault) -> bool:
        return "U+0000" in fault.reason and "metadata" in fault.path and "record" not in fault.path

    def transform_object(self, fields: JsonObject) -> Any:
        return {key.replace("\0", ""): value for key, value in fields.items()}


@mutant(Rule.VALIDATE_SHAPE)
class LimitZeroMeansAll(Store):
    """A limit of 0 on messages is treated as no limit."""

    def validate_request(self, operation: str, request: Any) -> Any:
        if any(container[key] == 0 for container, key in find_fields(request, "messages.limit")):
            request = {**request, "messages": {**request["messages"], "limit": 1000}}
        return super().validate_request(operation, request)


@mutant(Rule.VALIDATE_SHAPE)
class ListLimitClamped(Store):
    """A listing clamps a limit above 1,000."""

    def list_threads(self, request: Any) -> Any:
        exceeds_max_limit = isinstance(request.get("limit"), int) and request["limit"] > 1000
        return super().list_threads({**request, "limit": 1000} if exceeds_max_limit else request)


@mutant(Rule.VALIDATE_SHAPE)
class ListIgnoresUnknownKeys(Store):
    """A listing ignores filters that it does not know."""

    def is_fault_ignored(self, operation: str, fault: Fault) -> bool:
        return operation == "listThreads" and fault.reason == "is not a known key"


@mutant(Rule.VALIDATE_SHAPE)
class IncludeHiddenIsTruthy(Store):
    """`includeHidden` may be of any type."""

    def is_fault_ignored(self, operation: str, fault: Fault) -> bool:
        return operation == "listThreads" and fault.path == ("includeHidden",)


@mutant(Rule.VALIDATE_SHAPE, Rule.LIST_ORDER)
class ListRefusesWholeFloatLimit(Store):
    """A listing refuses a limit written as `2.0`."""

    def handle_list(self, request: JsonObject) -> JsonObject:
        if not isinstance(request["limit"], int):
            raise StoreError("invalid", "the limit must be an integer")
        return super().handle_list(request)


@mutant(Rule.VALIDATE_SHAPE)
class QueuedMessageKeyUnchecked(Store):
    """A queued message may carry another scope's key."""

    def is_fault_ignored(self, operation: str, fault: Fault) -> bool:
        return fault.path[3:4] + fault.path[5:] == ("messages", "scopeKey") and "holds it" in fault.reason


@mutant(Rule.VALIDATE_SHAPE)
class RunInputsMayRepeat(Store):
    """A run may list one input twice."""

    def is_fault_ignored(self, operation: str, fault: Fault) -> bool:
        return fault.reason == "must be distinct"


@mutant(Rule.VALIDATE_SHAPE)
class RunEndedAtUnchecked(Store):
    """A run's `endedAt` may be anything."""

    def is_fault_ignored(self, operation: str, fault: Fault) -> bool:
        return fault.path[2:] == ("record", "endedAt")


@mutant(Rule.VALIDATE_SHAPE)
class AnyProducerMayBeOpen(Store):
    """A message from any producer may have the status `open`."""

    def is_fault_ignored(self, operation: str, fault: Fault) -> bool:
        return fault.path[-2:] == ("pai", "status") and fault.reason.startswith("cannot be open")


@mutant(Rule.VALIDATE_SHAPE)
class FieldMayBeSetAndUnset(Store):
    """An update may name a field in both `set` and `unset`."""

    def is_fault_ignored(self, operation: str, fault: Fault) -> bool:
        return fault.reason == "is also in unset"


@mutant(Rule.VALIDATE_QUEUED)
class QueueTakesAnyPart(Store):
    """A queued message may have any kind of part."""

    def is_fault_ignored(self, operation: str, fault: Fault) -> bool:
        return fault.rule == "validate.queued" and "parts" in fault.path


@mutant(Rule.VALIDATE_QUEUED)
class OnlyFirstQueuedMessageValidated(Store):
    """The rules for queued messages are applied to an item's first one only."""

    def is_fault_ignored(self, operation: str, fault: Fault) -> bool:
        return fault.rule == "validate.queued" and fault.path[4] != 0


@mutant(Rule.VALIDATE_QUEUED)
class ReplacedItemNotValidated(Store):
    """The rules for queued messages are applied on insert only."""

    def validate_request(self, operation: str, request: Any) -> Any:
        try:
            return super().validate_request(operation, request)
        except StoreError:
            faults = find_faults(CommitRequest, request) if operation == "commit" else []
            if faults and all(
                fault.rule == "validate.queued" and request["changes"][fault.path[1]]["op"] == "replace"
                for fault in faults
            ):
                return self.decode_json(self.encode_json(request))
            raise


@mutant(Rule.VALIDATE_PARTS)
class BrokenPartsDropped(Store):
    """Parts that break the grammar are dropped, and the rest of the message is stored."""

    def validate_request(self, operation: str, request: Any) -> Any:
        request = super().validate_request(operation, request)
        for container, key in find_fields(request, "changes.record.message.parts"):
            container[key] = [part for part in container[key] if not find_shape_faults(Part, part)]
        return request

    def is_fault_ignored(self, operation: str, fault: Fault) -> bool:
        return fault.rule == "validate.parts"
