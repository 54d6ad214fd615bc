"""Generates message parts from the grammar's JSON Schema, so that every field is covered."""

from collections.abc import Callable
from functools import cache
from random import Random
from typing import Any

from threadstore.schemas import UIMessage, json_schema
from threadstore.schemas.grammar import RESERVED_PREFIX, is_tool_type
from threadstore.schemas.records import QUEUED_PART_TYPES
from threadstore.schemas.values import JsonObject

_TYPE_SUFFIXES = ["search", "get-weather", "", "a.b", "$x", "Caf\u00e9", "pai"]


@cache
def get_grammar_definitions() -> dict[str, JsonObject]:
    """Return the `$defs` of the `UIMessage` schema."""
    definitions: dict[str, JsonObject] = json_schema(UIMessage)["$defs"]
    return definitions


@cache
def list_part_names(*, queued: bool = False) -> list[str]:
    """Return the definition name of each kind of part, with one for each tool state."""

    def list_variant_names(schema: JsonObject) -> list[str]:
        if "$ref" in schema:
            return [schema["$ref"].rpartition("/")[2]]
        return [name for variant in schema["oneOf"] for name in list_variant_names(variant)]

    names = list_variant_names(json_schema(UIMessage)["properties"]["parts"]["items"])
    types = {name: get_grammar_definitions()[name]["properties"]["type"].get("const") for name in names}
    return [name for name in names if not queued or types[name] in QUEUED_PART_TYPES]


class PartGenerator:
    """Generates random message parts that match their schema."""

    def __init__(
        self, random: Random, generate_text: Callable[[], str], generate_value: Callable[[], Any]
    ) -> None:
        self._random = random
        self._generate_text = generate_text
        self._generate_value = generate_value

    def generate_part(self, name: str, optional_probability: float) -> JsonObject:
        """Return a random part of the definition `name`.

        `optional_probability` applies to each optional field, and half of it to an unknown key where
        allowed.
        """
        part: JsonObject = self._generate_from_schema(get_grammar_definitions()[name], optional_probability)
        return part

    def _generate_from_schema(self, schema: JsonObject, optional_probability: float) -> Any:
        random = self._random
        if "$ref" in schema:
            return self._generate_from_schema(
                get_grammar_definitions()[schema["$ref"].rpartition("/")[2]], optional_probability
            )
        if "const" in schema:
            return schema["const"]
        if "enum" in schema:
            return random.choice(schema["enum"])
        if "oneOf" in schema:
            return self._generate_from_schema(random.choice(schema["oneOf"]), optional_probability)
        match schema.get("type"):
            case "object":
                return self._generate_object(schema, optional_probability)
            case "array":
                return [
                    self._generate_from_schema(schema["items"], optional_probability)
                    for _ in range(random.randrange(3))
                ]
            case "string" if "pattern" in schema:
                return schema["pattern"].removeprefix("^") + random.choice(_TYPE_SUFFIXES)
            case "string":
                return self._generate_text()
            case "integer":
                return random.choice([schema["minimum"], 4, schema["maximum"]])
            case "boolean":
                return random.random() < 0.5
        return self._generate_value()

    def _generate_object(self, schema: JsonObject, optional_probability: float) -> JsonObject:
        additional_properties = schema.get("additionalProperties", True)
        if "properties" not in schema:
            keys = self._random.sample(["acme", "openai", "k", "a.b"], self._random.randrange(3))
            return {
                key: self._generate_from_schema(
                    additional_properties if isinstance(additional_properties, dict) else {},
                    optional_probability,
                )
                for key in keys
            }
        required = schema.get("required", ())
        fields = {
            key: self._generate_from_schema(field, optional_probability)
            for key, field in schema["properties"].items()
            if key in required or (field.get("not") != {} and self._random.random() < optional_probability)
        }
        if additional_properties and self._random.random() < optional_probability / 2:
            fields["fromALaterSdk"] = self._generate_value()
        return fields


def link_parts(parts: list[JsonObject]) -> list[JsonObject]:
    """Return `parts` with distinct ids, adding each part that a reserved part refers to."""
    linked_parts = []
    for index, part in enumerate(parts):
        if is_tool_type(part["type"]):
            part = {**part, "toolCallId": f"call-{index}"}
        elif part["type"].startswith(RESERVED_PREFIX):
            part = {**part, "id": f"part-{index}", "data": dict(part["data"])}
            if "toolCallId" in part["data"]:
                tool_call_id = part["data"]["toolCallId"] = f"call-{index}"
                linked_parts.append(
                    {"type": "tool-ask", "toolCallId": tool_call_id, "state": "input-available", "input": {}}
                )
            elif "reasoningId" in part["data"]:
                linked_parts.append({"type": "reasoning", "id": part["data"]["reasoningId"], "text": "hm"})
        linked_parts.append(part)
    return linked_parts
