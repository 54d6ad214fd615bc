"""JSON Schemas (2020-12) of the definitions, for providers in other languages."""

import re
from typing import Any, get_args

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from threadstore.schemas.grammar import UIMessage
from threadstore.schemas.operations import OPERATIONS, Unsettable, UpdateThread, WireError
from threadstore.schemas.records import ORIGINS, QUEUED_PART_TYPES, Envelope, Message, QueuedItem, Run, Thread
from threadstore.schemas.validation import get_type_adapter


def _to_kebab_case(name: str) -> str:
    return re.sub("(?=[A-Z])", "-", name).lower()


DEFINITIONS: dict[str, Any] = {
    "thread": Thread,
    "envelope": Envelope,
    "run": Run,
    "queued-item": QueuedItem,
    "ui-message": UIMessage,
    "error": WireError,
    **{f"{_to_kebab_case(name)}-request": operation.request for name, operation in OPERATIONS.items()},
    **{f"{_to_kebab_case(name)}-result": operation.result for name, operation in OPERATIONS.items()},
}
"""The published definitions, by the name of their file."""


def json_schema(definition: Any) -> JsonSchemaValue:
    """Return the self-contained JSON Schema of `definition`."""
    schema = get_type_adapter(definition).json_schema(schema_generator=_SchemaGenerator)
    return {"$schema": _SchemaGenerator.schema_dialect, **schema}


def _make_object_schema(**properties: JsonSchemaValue) -> JsonSchemaValue:
    return {"type": "object", "properties": properties}


def _require_property(key: str, value: JsonSchemaValue | None = None) -> JsonSchemaValue:
    return {**_make_object_schema(**{key: value or {}}), "required": [key]}


def _make_array_schema(**keywords: Any) -> JsonSchemaValue:
    return {"type": "array", **keywords}


def _make_origin_schema() -> JsonSchemaValue:
    alternatives = []
    for (producer, relation), origin in ORIGINS.items():
        pai_schema = _make_object_schema(
            producer={"const": producer}, relation={"const": relation}, status={"enum": list(origin.statuses)}
        )
        pai_schema["allOf"] = [
            _require_property("runId") if origin.has_run else {"not": _require_property("runId")}
        ]
        alternatives.append(
            _make_object_schema(
                role={"enum": list(origin.roles)}, metadata=_make_object_schema(pai=pai_schema)
            )
        )
    return {"anyOf": alternatives}


_HAS_PARTS = {
    "anyOf": [
        _make_object_schema(role={"const": "assistant"}),
        _make_object_schema(parts=_make_array_schema(minItems=1)),
    ]
}
_QUEUED_MESSAGE = _make_object_schema(
    metadata=_make_object_schema(pai=_make_object_schema(relation={"const": "input"})),
    parts=_make_array_schema(items=_make_object_schema(type={"enum": list(QUEUED_PART_TYPES)})),
)

# The cross-field rules that JSON Schema can state.
_CONSTRAINTS: dict[Any, list[JsonSchemaValue]] = {
    UIMessage: [_HAS_PARTS],
    Message: [_HAS_PARTS, _make_origin_schema()],
    Run: [_make_object_schema(inputMessageIds=_make_array_schema(uniqueItems=True))],
    QueuedItem: [
        _make_object_schema(messages=_make_array_schema(items=_make_object_schema(message=_QUEUED_MESSAGE)))
    ],
    UpdateThread: [
        {
            "not": {
                "allOf": [
                    _require_property("set", _require_property(field)),
                    _require_property("unset", _make_array_schema(contains={"const": field})),
                ]
            }
        }
        for field in get_args(Unsettable)
    ],
}


class _SchemaGenerator(GenerateJsonSchema):
    """Pydantic's generator, without field titles and with the cross-field constraints."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def typed_dict_schema(self, schema: core_schema.TypedDictSchema) -> JsonSchemaValue:
        generated_schema = super().typed_dict_schema(schema)
        if constraints := _CONSTRAINTS.get(schema.get("cls")):
            generated_schema["allOf"] = constraints
        return generated_schema
