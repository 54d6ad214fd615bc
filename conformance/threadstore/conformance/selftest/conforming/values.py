"""Permitted variation in which values are accepted, and in how equal values are represented."""

import json
from collections import OrderedDict
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from threadstore.conformance.selftest.base import Store
from threadstore.conformance.selftest.editing import find_fields, measure_depth, transform_json
from threadstore.conformance.selftest.registry import conforming_variant
from threadstore.schemas import Fault, StoreError
from threadstore.schemas.strict_json import MAX_SAFE_INTEGER
from threadstore.schemas.values import JsonObject


class _KeepsEdgeValues(Store):
    """Accepts the `json.edge` values whose fault reason contains one of `accepted_reasons`."""

    accepted_reasons: tuple[str, ...]

    def is_fault_ignored(self, operation: str, fault: Fault) -> bool:
        if fault.rule == "json.edge" and any(reason in fault.reason for reason in self.accepted_reasons):
            return True
        return super().is_fault_ignored(operation, fault)

    def encode_json(self, value: Any) -> bytes:
        try:
            # With ensure_ascii, two adjacent lone surrogates would decode as one pair.
            return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="surrogatepass")
        except ValueError:
            raise StoreError("invalid", "an integer exceeds Python's int-to-str digit limit") from None

    def decode_json(self, data: bytes) -> Any:
        return json.loads(data.decode(errors="surrogatepass"))


@conforming_variant()
class KeepsLoneSurrogates(_KeepsEdgeValues):
    """Lone surrogates are kept."""

    accepted_reasons = ("surrogate",)


@conforming_variant(clock=False)
class KeepsNulInKeys(_KeepsEdgeValues):
    """U+0000 in a key is kept."""

    accepted_reasons = ("U+0000",)


@conforming_variant()
class KeepsBigIntegers(_KeepsEdgeValues):
    """Integers beyond 2^53 are kept."""

    accepted_reasons: tuple[str, ...] = ("2^53",)


@conforming_variant(clock=False)
class KeepsTuplesAndSubclasses(_KeepsEdgeValues):
    """Tuples and subclasses of Json types are kept as plain values."""

    accepted_reasons = ("plain Json type",)


@conforming_variant()
class KeepsEveryEdge(_KeepsEdgeValues):
    """Lone surrogates, U+0000 in keys, big integers, tuples and subclasses are all kept."""

    accepted_reasons = ("surrogate", "U+0000", "2^53", "plain Json type")


@conforming_variant()
class KnowsNoGrammar(Store):
    """Messages that break the grammar are kept."""

    def is_fault_ignored(self, operation: str, fault: Fault) -> bool:
        return fault.rule == "validate.parts" or super().is_fault_ignored(operation, fault)


@conforming_variant()
class EnforcesLimitsExactly(Store):
    """One byte, change or level past a limit is refused."""

    def validate_request(self, operation: str, request: Any) -> Any:
        request = super().validate_request(operation, request)
        if operation != "commit":
            return request
        if len(request["changes"]) > 1000:
            raise StoreError("invalid", "request has more than 1,000 changes")
        if len(self.encode_json(request)) > 8 * 2**20:
            raise StoreError("invalid", "request exceeds 8 MiB")
        for change, _ in find_fields(request, "changes.record"):
            if len(self.encode_json(change["record"])) > 4 * 2**20:
                raise StoreError("invalid", "record exceeds 4 MiB")
        if any(measure_depth(value) > 64 for value in self.iterate_free_form_values(request)):
            raise StoreError("invalid", "value depth exceeds 64")
        return request

    def iterate_free_form_values(self, request: JsonObject) -> Iterator[Any]:
        """Yield the free-form values of a commit whose depth this store limits."""
        for path in ("set.metadata", "set.privateMetadata", "record.metadata", "record.privateMetadata"):
            for container, key in find_fields(request["changes"], path):
                yield from container[key].values()
        for path in ("record.message.parts.input", "record.message.parts.output", "record.runContext.user"):
            yield from (container[key] for container, key in find_fields(request["changes"], path))


class _RewritesResults(Store):
    """Applies `rewrite_result_value` to every value in a response."""

    def make_response(self, result: JsonObject) -> Any:
        return transform_json(super().make_response(result), self.rewrite_result_value)

    def rewrite_result_value(self, value: Any) -> Any:
        """Return an equal value in this store's representation."""
        return value


@conforming_variant()
class ReordersKeys(_RewritesResults):
    """Keys come back shortest first, as from jsonb."""

    def rewrite_result_value(self, value: Any) -> Any:
        if isinstance(value, dict):
            value = dict(sorted(value.items(), key=lambda item: (len(item[0]), item[0])))
        return super().rewrite_result_value(value)


@conforming_variant()
class WholeNumbersAsFloats(_RewritesResults):
    """Every number comes back as a float, revisions and counts too."""

    def rewrite_result_value(self, value: Any) -> Any:
        is_safe_integer = type(value) is int and abs(value) <= MAX_SAFE_INTEGER
        return super().rewrite_result_value(float(value) if is_safe_integer else value)


@conforming_variant(clock=False)
class WholeFloatsAsIntegers(_RewritesResults):
    """`1.0` comes back as `1`, as from JavaScript."""

    def rewrite_result_value(self, value: Any) -> Any:
        is_safe_integer = isinstance(value, float) and value.is_integer() and abs(value) <= MAX_SAFE_INTEGER
        return super().rewrite_result_value(int(value) if is_safe_integer else value)


@conforming_variant()
class HugeFloatsAsIntegers(_RewritesResults, KeepsBigIntegers):
    """`1e23` is returned as a 1 and 23 zeros, as by jsonb, and is accepted in that form."""

    def rewrite_result_value(self, value: Any) -> Any:
        is_unsafe_integer = isinstance(value, float) and abs(value) > MAX_SAFE_INTEGER
        return super().rewrite_result_value(int(Decimal(repr(value))) if is_unsafe_integer else value)


@conforming_variant()
class NegativeZeroLosesSign(_RewritesResults):
    """`-0.0` comes back as `0.0`."""

    def rewrite_result_value(self, value: Any) -> Any:
        return super().rewrite_result_value(value + 0.0 if isinstance(value, float) else value)


@conforming_variant(clock=False)
class ResultsAreOrderedDicts(_RewritesResults):
    """Every object in a result is a subclass of dict, and requests may contain such objects."""

    def rewrite_result_value(self, value: Any) -> Any:
        value = super().rewrite_result_value(value)
        return OrderedDict(value) if isinstance(value, dict) else value

    def is_fault_ignored(self, operation: str, fault: Fault) -> bool:
        return "plain Json type" in fault.reason or super().is_fault_ignored(operation, fault)
