"""Converts application values to Json that every provider must preserve."""

import json
import math
import sys
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import PydanticSerializationError

from threadstore.reference.core.errors import CoreError
from threadstore.reference.core.native_values import find_changed_paths, is_secret_masked
from threadstore.schemas.faults import Path, format_path
from threadstore.schemas.strict_json import MAX_DEPTH, MAX_SAFE_INTEGER, SURROGATE_PATTERN, make_strict_copy
from threadstore.schemas.validation import find_shape_faults
from threadstore.schemas.values import JsonObject

RepairCallback = Callable[[Path, str], None]

# Pydantic's serialisation warnings quote the value.
JSON_DUMP_OPTIONS: JsonObject = {"mode": "json", "by_alias": True, "round_trip": True, "warnings": False}
LOSSY_REASON = "cannot be stored, because its JSON form does not parse back to the same value"
REPLACEMENT_CHARACTER = "\ufffd"


def make_invalid_error(path: Path, reason: str) -> CoreError:
    """Return the `invalid` error for the value at `path`."""
    return CoreError("invalid", f"{format_path(path)}: {reason}")


def require_shape(definition: Any, value: object, path: Path = ()) -> None:
    """Raise `invalid` unless `value` matches `definition`."""
    if faults := find_shape_faults(definition, value):
        raise make_invalid_error((*path, *faults[0].path), faults[0].reason)


def to_json(value: object, on_repair: RepairCallback, path: Path = ()) -> Any:
    """Return a deep copy of `value` as plain Json, with nothing that falls under `json.edge`."""
    copy, faults = make_strict_copy(value)
    return _convert_value(value, on_repair, path) if faults else copy


def _convert_value(value: object, on_repair: RepairCallback, path: Path) -> Any:
    if len(path) >= MAX_DEPTH:
        # Only the start of the path is shown, to keep the message short.
        raise make_invalid_error(path[:8], f"contains itself or is nested more than {MAX_DEPTH} deep")
    match value:
        case None | bool():
            return value
        case str():
            return _sanitize_text(str.__str__(value), on_repair, path)
        case int():
            return int(value) if abs(value) <= MAX_SAFE_INTEGER else _convert_to_double(value, path)
        case float() if math.isfinite(value):
            return float(value)
        case list() | tuple():
            return [_convert_value(item, on_repair, (*path, index)) for index, item in enumerate(value)]
        case Mapping():
            return _convert_mapping(value, on_repair, path)
        case BaseModel():
            return _convert_value(dump_model(value, path), on_repair, path)
    kind = value if isinstance(value, float) else f"a value of type {type(value).__name__}"
    raise make_invalid_error(path, f"{kind} has no JSON form")


def dump_model(model: BaseModel, path: Path, *, exclude_unset: bool = False) -> Any:
    """Return the JSON form of `model`, refusing one that masks a secret or truncates a tool's input."""
    try:
        serialized = model.model_dump(exclude_unset=exclude_unset, **JSON_DUMP_OPTIONS)
    except PydanticSerializationError, UnicodeError:
        raise make_invalid_error(path, f"this {type(model).__name__} has no JSON form") from None
    if is_secret_masked(model, serialized):
        raise make_invalid_error(path, f"a secret {LOSSY_REASON}")
    # Elsewhere a model may omit fields on purpose, but a tool's input is parsed back into a model.
    if path[:1] == ("parts",) and path[2:3] == ("input",):
        try:
            reparsed = type(model).model_validate_json(json.dumps(serialized))
        except ValidationError:
            return serialized  # The tool's own schema decides whether this is its input.
        if (changed_path := next(find_changed_paths(model, reparsed, path), None)) is not None:
            raise make_invalid_error(changed_path, LOSSY_REASON)
    return serialized


def _convert_mapping(value: Mapping[Any, Any], on_repair: RepairCallback, path: Path) -> JsonObject:
    converted: JsonObject = {}
    for key, item in value.items():
        if not isinstance(key, str):
            raise make_invalid_error(path, f"has a key of type {type(key).__name__}; keys must be strings")
        name = _sanitize_text(str.__str__(key), on_repair, path)
        if "\0" in name:
            on_repair(path, "U+0000 in a key became U+FFFD")
            name = name.replace("\0", REPLACEMENT_CHARACTER)
        while name != key and (name in value or name in converted):
            name += REPLACEMENT_CHARACTER
        converted[name] = _convert_value(item, on_repair, (*path, name))
    return converted


def join_surrogates(text: str) -> str:
    """Combine surrogate pairs, which a JavaScript stream may split and Python does not rejoin."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")


def _sanitize_text(text: str, on_repair: RepairCallback, path: Path) -> str:
    if not SURROGATE_PATTERN.search(text):
        return text
    text, replaced_count = SURROGATE_PATTERN.subn(REPLACEMENT_CHARACTER, join_surrogates(text))
    if replaced_count:
        on_repair(path, "a lone surrogate became U+FFFD")
    return text


def _convert_to_double(number: int, path: Path) -> float:
    """Return `number` as a double. JavaScript prints one below 1e21 as digits, which parse as int."""
    if abs(number) <= sys.float_info.max and number in (float(number), Decimal(repr(float(number)))):
        return float(number)
    raise make_invalid_error(path, "is a whole number that a double cannot hold")


def map_numbers(value: Any, convert: Callable[[float], float | None]) -> Any:
    """Return a copy of a Json value with `convert` applied to each number."""
    if isinstance(value, list):
        return [map_numbers(item, convert) for item in value]
    if isinstance(value, dict):
        return {key: map_numbers(item, convert) for key, item in value.items()}
    return convert(value) if type(value) in (int, float) else value


def convert_whole_floats(value: Any) -> Any:
    """Convert whole floats to int: a provider may return `1` as `1.0`, which a strict schema rejects."""
    return map_numbers(value, lambda n: int(n) if n.is_integer() and abs(n) <= MAX_SAFE_INTEGER else n)
