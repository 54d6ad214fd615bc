"""Checks that a Python value is strictly Json. Encoders do not, as they convert some types silently."""

import marshal
import math
import re
from typing import Any

import orjson

from threadstore.schemas.faults import Fault, Path

MAX_SAFE_INTEGER = 2**53 - 1
"""Beyond it, two integers can have the same double."""
MAX_DEPTH = 254
"""The nesting limit of orjson's encoder, counted from the outermost container."""

EXACT_TYPES = (
    orjson.OPT_STRICT_INTEGER
    | orjson.OPT_PASSTHROUGH_SUBCLASS
    | orjson.OPT_PASSTHROUGH_DATETIME
    | orjson.OPT_PASSTHROUGH_DATACLASS
)
"""The orjson options that turn most conversions into errors."""

TUPLE_REASON = "a tuple is not a plain Json type"
DEPTH_REASON = f"is nested more than {MAX_DEPTH} deep"

SURROGATE_PATTERN = re.compile("[\ud800-\udfff]")
_BACKSLASH = ord("\\")
# Version 6, the default from Python 3.15, also serialises `frozendict`.
_MARSHAL_VERSION = 5


def has_nul(encoded: bytes) -> bool:
    """Return whether JSON text has an escaped U+0000, and not just a backslash before `u0000`."""
    # A one-byte search is much faster than a six-byte one, and most texts have no escape.
    return _BACKSLASH in encoded and b"\\u0000" in encoded and b"\\u0000" in encoded.replace(b"\\\\", b"")


def try_fast_copy(value: object) -> Any:
    """Return a deep copy in which an enum equal to its value becomes it, or None if there may be a fault."""
    copy = _copy_through_encoder(value)
    if copy is None or _has_only_builtin_types(value):
        return copy
    return None if any(fault.must_refuse for fault in _copy_with_faults(value)[1]) else copy


def _copy_through_encoder(value: object) -> Any:
    try:
        encoded = orjson.dumps(value, option=EXACT_TYPES)
        copy = orjson.loads(encoded)
        # NaN, tuples and UUIDs encode without an error, but decode to unequal values.
        return copy if copy == value and not has_nul(encoded) else None
    except Exception:
        return None


def make_strict_copy(value: Any) -> tuple[Any, list[Fault]]:
    """Return a deep copy of `value` in built-in types, and its `json.strict` and `json.edge` faults."""
    if (copy := _copy_through_encoder(value)) is not None and _has_only_builtin_types(value):
        return copy, []
    return _copy_with_faults(value)


def _has_only_builtin_types(value: Any) -> bool:
    """Return False for an enum or a `frozendict`, which the encoder converts to an equal value."""
    try:
        marshal.dumps(value, _MARSHAL_VERSION)
    except ValueError:
        return False
    return True


def _copy_with_faults(value: Any) -> tuple[Any, list[Fault]]:
    copier = _StrictCopier()
    return copier.copy_value(value, ()), copier.faults


class _StrictCopier:
    """Copies a value and collects its faults, using only built-in methods, which bypass any overrides."""

    def __init__(self) -> None:
        self.faults: list[Fault] = []
        self._ancestor_ids: set[int] = set()

    def copy_value(self, value: Any, path: Path) -> Any:
        """Return a copy of `value`, and record its faults under `path`."""
        value_type = type(value)
        if (value_type is str and value.isascii()) or value is None or value_type is bool:
            return value
        if value_type not in (dict, list, str, int, float):
            if not issubclass(value_type, str | int | float | dict | list | tuple):
                return self._add_strict_fault(path, f"a {value_type.__name__} is not Json")
            is_tuple = issubclass(value_type, tuple)
            self._add_edge_fault(
                path, TUPLE_REASON if is_tuple else f"a {value_type.__name__} is not a plain Json type"
            )
        if not issubclass(value_type, (dict, list, tuple)):
            return self._copy_scalar(value, path)
        if id(value) in self._ancestor_ids:
            return self._add_strict_fault(path, "contains itself")
        if len(path) >= MAX_DEPTH:
            self._add_edge_fault(path[:8], DEPTH_REASON)  # the start of the path keeps the message short
            return value
        # Plain loops, so that a level of nesting takes one frame of the caller's stack.
        self._ancestor_ids.add(id(value))
        copy: Any
        if issubclass(value_type, dict):
            copy = {}
            for key, item in dict.items(value):
                if (name := self._copy_key(key, path)) is not None:
                    copy[name] = self.copy_value(item, (*path, name))
        else:
            copy = []
            items = list.__iter__(value) if issubclass(value_type, list) else tuple.__iter__(value)
            for index, item in enumerate(items):
                copy.append(self.copy_value(item, (*path, index)))
        self._ancestor_ids.remove(id(value))
        return copy

    def _copy_scalar(self, value: Any, path: Path) -> Any:
        if issubclass(type(value), str):
            text = str.__str__(value)
            if not text.isascii() and SURROGATE_PATTERN.search(text):
                self._add_edge_fault(path, "has a lone surrogate")
            return text
        if issubclass(type(value), int):
            integer = int.__int__(value)
            if abs(integer) > MAX_SAFE_INTEGER:
                self._add_edge_fault(path, "is a whole number beyond 2^53-1")
            return integer
        number = float.__float__(value)
        return number if math.isfinite(number) else self._add_strict_fault(path, f"{number} is not Json")

    def _copy_key(self, key: Any, path: Path) -> str | None:
        if type(key) is str and key.isascii() and "\0" not in key:
            return key
        if not issubclass(type(key), str):
            self._add_strict_fault(path, f"has a key of type {type(key).__name__}; keys must be strings")
            return None
        name = str.__str__(key)
        if "\0" in name:
            self._add_edge_fault((*path, name), "has U+0000 in its key")
        self.copy_value(key, (*path, name))
        return name

    def _add_strict_fault(self, path: Path, reason: str) -> None:
        self.faults.append(Fault(path, reason, "json.strict"))

    def _add_edge_fault(self, path: Path, reason: str) -> None:
        self.faults.append(Fault(path, reason, "json.edge"))
