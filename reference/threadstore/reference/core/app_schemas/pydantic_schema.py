"""An application schema that is given as a Pydantic model or type."""

import json
from collections.abc import Iterator, Mapping
from decimal import Decimal
from functools import cached_property
from typing import Any, get_args

from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic_core import PydanticKnownError, SchemaSerializer, SchemaValidator, core_schema

from threadstore.reference.core.app_schemas.base import REQUIRED_REASON, Parsed, Problem, Schema
from threadstore.reference.core.native_values import (
    align_arrays,
    contains_set,
    find_changed_paths,
    get_json_key,
)
from threadstore.reference.core.values import JSON_DUMP_OPTIONS, convert_whole_floats, map_numbers, to_json
from threadstore.schemas import Json
from threadstore.schemas.equality import ABSENT, find_differences
from threadstore.schemas.faults import Path
from threadstore.schemas.values import JsonObject

_ERROR_TYPES = frozenset(get_args(core_schema.ErrorType))
# The context entries of a Pydantic error that come from the schema. The others may quote the input.
_CONSTRAINT_NAMES = frozenset(
    {"ge", "gt", "le", "lt", "multiple_of", "max_digits", "whole_digits", "decimal_places"}
    | {"min_length", "max_length", "actual_length", "pattern", "field_type", "class", "class_name"}
    | {"expected", "expected_schemes", "expected_version", "discriminator"}
)
_OBJECT_SCHEMA_TYPES = ("model-fields", "dataclass-args", "typed-dict")


class PydanticSchema(Schema):
    """Parses with a Pydantic `TypeAdapter`, which may coerce values and add defaults."""

    def __init__(self, source: Any) -> None:
        self._adapter: TypeAdapter[Any] = source if isinstance(source, TypeAdapter) else TypeAdapter(source)

    def _get_definition(self) -> Any:
        return self._adapter.core_schema

    def _parse(self, value: Json) -> Parsed:
        try:
            native = self.load_native(value)
        except ValidationError as error:
            return Parsed(problems=tuple(_make_problem(value, detail) for detail in error.errors()))
        serialized = to_json(self._serialize(native), lambda path, reason: None)
        if serialized != value and contains_set(native):
            # A set's iteration order depends on the process, so the order of `value` is kept instead.
            aligned = align_arrays(serialized, value)
            if aligned != serialized and self._is_serialization_of(aligned, native):
                serialized = aligned
        return Parsed(serialized, native)

    def load_native(self, value: Json) -> Any:
        """Return the Python object that Pydantic builds from `value`, or raise `ValidationError`."""
        text = json.dumps(value)
        if ".0" in text:
            text = json.dumps(convert_whole_floats(value))
        try:
            return self._validate_json(text)
        except ValidationError:
            if "e+" not in text and ".0" not in text:
                raise
            # An integer beyond 2^53 is stored as a double, which an `int` field may refuse.
            return self._validate_json(json.dumps(map_numbers(value, _convert_to_int)))

    def _validate_json(self, text: str) -> Any:
        """Validate as JSON, so that a strict model takes a date or a tuple in its stored form."""
        return self._adapter.validate_json(text)

    def _serialize(self, native: Any, *, exclude_unset: bool = False) -> Any:
        return self._adapter.dump_python(native, exclude_unset=exclude_unset, **JSON_DUMP_OPTIONS)

    def _is_serialization_of(self, value: Json, native: Any) -> bool:
        try:
            return next(find_changed_paths(native, self.load_native(value)), None) is None
        except ValidationError:
            return False

    def _find_unset_paths(self, native: Any) -> list[Path]:
        explicit = self._serialize(native, exclude_unset=True)
        return [
            path for path, _, value in find_differences(self._serialize(native), explicit) if value is ABSENT
        ]

    def get_explicit_keys(self, bag: JsonObject) -> set[str]:
        """Return the keys of `bag`, and the serialised key of each model field that it sets."""
        model = self.parse(bag).native
        names = model.model_fields_set if isinstance(model, BaseModel) else ()
        return {*bag, *(get_json_key(model, name) for name in names)}

    @cached_property
    def patch_schemas(self) -> list[Schema]:
        """One schema with optional fields for each object type that this schema accepts."""
        root: Any = self._adapter.core_schema
        definitions = root.get("definitions", [])
        return [
            _PatchSchema(core_schema.definitions_schema(definition, definitions))
            for definition in _derive_patch_definitions(
                root, {definition["ref"]: definition for definition in definitions}, None
            )
        ]


class _PatchSchema(PydanticSchema):
    """The fields of one object type, each optional, without the validators of the whole object."""

    def __init__(self, definition: core_schema.CoreSchema) -> None:
        self._definition = definition
        self._validator = SchemaValidator(definition)
        self._serializer = SchemaSerializer(definition)

    def _get_definition(self) -> Any:
        return self._definition

    def _validate_json(self, text: str) -> Any:
        return self._validator.validate_json(text)

    def _serialize(self, native: Any, *, exclude_unset: bool = False) -> Any:
        return self._serializer.to_python(native, exclude_unset=exclude_unset, **JSON_DUMP_OPTIONS)


def _derive_patch_definitions(node: Any, definitions: JsonObject, config: Any) -> Iterator[Any]:
    """Yield a core schema with optional fields for each object type that `node` accepts."""
    config = node.get("config", config)
    if node["type"] in _OBJECT_SCHEMA_TYPES:
        fields = node["fields"]
        named_fields = fields.items() if isinstance(fields, dict) else ((f["name"], f) for f in fields)
        yield core_schema.typed_dict_schema(
            {name: _make_optional_field(field) for name, field in named_fields},
            extras_schema=node.get("extras_schema"),
            extra_behavior=node.get("extra_behavior", (config or {}).get("extra_fields_behavior")),
            config=config,
        )
    elif node["type"] == "definition-ref":
        yield from _derive_patch_definitions(definitions[node["schema_ref"]], definitions, config)
    elif choices := node.get("choices"):
        for choice in choices.values() if isinstance(choices, dict) else choices:
            unlabelled = choice[0] if isinstance(choice, tuple) else choice
            yield from _derive_patch_definitions(unlabelled, definitions, config)
    elif "schema" in node:
        yield from _derive_patch_definitions(node["schema"], definitions, config)
    else:
        yield node


def _make_optional_field(field: JsonObject) -> core_schema.TypedDictField:
    definition = field["schema"]
    return core_schema.typed_dict_field(
        definition["schema"] if definition["type"] == "default" else definition,
        required=False,
        validation_alias=field.get("validation_alias"),
        serialization_alias=field.get("serialization_alias"),
        serialization_exclude=field.get("serialization_exclude"),
    )


def _convert_to_int(number: float) -> float:
    """Return a whole number as the integer that JavaScript prints for it."""
    return int(Decimal(repr(number))) if number == int(number) else number


def _make_problem(value: Json, error: Mapping[str, Any]) -> Problem:
    """Convert a Pydantic error. Its location also names union members, which are not in the value."""
    path = []
    for segment in error["loc"]:
        if segment in (
            value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
        ):
            path.append(segment)
            value = value[segment]
    if error["type"] == "missing":
        return Problem((*path, *error["loc"][-1:]), REQUIRED_REASON)
    return Problem(tuple(path), _get_constraint_message(error), error["msg"])


def _get_constraint_message(error: Mapping[str, Any]) -> str:
    """Return Pydantic's own message if it is built from the schema alone, else the error's type."""
    context = error.get("ctx")
    if error["type"] in _ERROR_TYPES and _CONSTRAINT_NAMES.issuperset(context or ()):
        try:
            return PydanticKnownError(error["type"], context).message()
        except TypeError:  # A custom error has reused a built-in type without its context.
            pass
    return f"fails validation ({error['type']})"
