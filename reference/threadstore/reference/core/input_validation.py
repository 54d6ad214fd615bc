"""Validates and parses application input: `core.entry`, `core.sdk-input` and `core.no-output`."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Enum
from typing import Any

from pydantic import BaseModel

from threadstore.reference.core.agent import Agent
from threadstore.reference.core.app_schemas.base import ANY_SCHEMA, Schema
from threadstore.reference.core.errors import CoreWarning, WarningHandler
from threadstore.reference.core.parts import find_tool_part, get_parts, has_ended, select_keys
from threadstore.reference.core.values import dump_model, make_invalid_error, require_shape, to_json
from threadstore.schemas import Id, Json, Message, UIMessage, find_faults
from threadstore.schemas.faults import Path, format_path
from threadstore.schemas.grammar import RESERVED_PREFIX, Part, is_tool_type
from threadstore.schemas.values import MAX_ID_LENGTH, JsonObject

MessageInput = str | Mapping[str, Any]
"""A `UIMessage`, whose `id` and `role` may be omitted, or only its text."""

BagInput = Mapping[str, Any] | BaseModel


class NoValue(Enum):
    """JavaScript's `undefined`. Python's `None` is JSON's null, which is a value."""

    NO_VALUE = "no value"


NO_VALUE = NoValue.NO_VALUE


@dataclass(frozen=True)
class InputValidator:
    """Validates and parses every value that the application writes to one thread."""

    agent: Agent
    thread_id: str
    new_id: Callable[[], str]
    warn: WarningHandler

    def convert_to_json(self, value: object, path: Path = (), record_id: str | None = None) -> Json:
        """Return a Json copy of `value`, with a warning for each repair."""
        return to_json(
            value, lambda repaired_path, reason: self.warn_of_repair(record_id, repaired_path, reason), path
        )

    def parse_bag(self, value: object, schema: Schema = ANY_SCHEMA, name: str = "metadata") -> JsonObject:
        """Return `value` as an object parsed by `schema`. `name` is the argument that errors name."""
        bag = {} if value is None else self.convert_to_json(value, (name,))
        return _require_application_bag(
            schema.canonicalize(_require_application_bag(bag, name), (name,)), name
        )

    def list_explicit_keys(self, bag: BagInput | None, schema: Schema) -> list[str]:
        """Return the keys that the caller set in a valid `bag`, without those that take a default."""
        value = dump_model(bag, (), exclude_unset=True) if isinstance(bag, BaseModel) else bag or {}
        return sorted(schema.get_explicit_keys(to_json(value, lambda path, reason: None)))

    def convert_output(self, call: JsonObject, value: object) -> Json:
        """Return a tool's output as Json, not yet parsed by its schema."""
        if value is not NO_VALUE:
            return self.convert_to_json(value, ("output",))
        if call["type"] == "dynamic-tool" or call.get("providerExecuted"):
            raise make_invalid_error(("output",), "a dynamic or provider-executed tool must return a value")
        return None

    def parse_message(
        self, message_input: MessageInput, role: str, extra_parts: list[JsonObject] | None = None
    ) -> JsonObject:
        """Return the parsed message, without PAI metadata, and with the core's `extra_parts` appended."""
        return self.parse_draft(self.build_draft(message_input, role), extra_parts)

    def build_draft(self, message_input: MessageInput, role: str) -> JsonObject:
        """Return the message as Json, with an id, a role, a metadata object and a list of typed parts."""
        if isinstance(message_input, str):
            message_input = {"parts": [{"type": "text", "text": message_input}]}
        if not isinstance(message_input, Mapping):
            raise make_invalid_error((), "a message must be text or an object")
        message_id = message_input.get("id", "")
        if not isinstance(message_id, str):
            raise make_invalid_error(("id",), "must be a string")
        if find_faults(Id, message_id):
            invalid_id, message_id = message_id, self.new_id()
            if invalid_id:
                self.warn_of_repair(message_id, ("id",), "the id is not a valid Id and was replaced")
        message: JsonObject = self.convert_to_json(
            {"id": "", "role": role, **message_input} | {"id": message_id}, (), message_id
        )
        message["metadata"] = self.wrap_metadata(message.get("metadata"), message_id)
        if not isinstance(message.get("parts"), list):
            raise make_invalid_error(("parts",), "must be an array")
        for index, part in enumerate(message["parts"]):
            _require_application_part(part, index)
        return message

    def wrap_metadata(self, metadata: Json, message_id: str) -> JsonObject:
        """Return a message's metadata as an object. The SDK allows any Json there."""
        if metadata is None or isinstance(metadata, dict):
            return metadata or {}
        self.warn_of_repair(message_id, ("metadata",), "non-object metadata was stored under the key `value`")
        return {"value": metadata}

    def parse_draft(
        self, draft: JsonObject, extra_parts: list[JsonObject] | None = None, stored: Message | None = None
    ) -> JsonObject:
        """Return `draft` with each value parsed. It keeps the defaults of `stored`, its earlier version."""
        parts = [self._add_missing_output(part) for part in (*draft["parts"], *(extra_parts or ()))]
        message = {**draft, "parts": parts}
        require_shape(UIMessage, message)
        self._parse_slots(parts, get_parts(stored) if stored else [], 0)
        metadata = self.parse_message_metadata(draft["metadata"], dict(stored["metadata"]) if stored else {})
        return {**message, "metadata": metadata}

    def parse_part(
        self, raw_part: JsonObject, index: int, message_id: str, previous: JsonObject | None
    ) -> JsonObject:
        """Return one part of a message, checked and parsed. `previous` is the part that it replaces."""
        part = self.convert_to_json(raw_part, ("parts", index), message_id)
        _require_application_part(part, index)
        part = self._add_missing_output(part)
        require_shape(Part, part, ("parts", index))
        self._parse_slots([part], [previous] if previous else [], index)
        return part

    def parse_message_metadata(self, raw_metadata: JsonObject, previous: JsonObject) -> JsonObject:
        """Return the parse of `raw_metadata`. A key that it omits keeps its `previous` value."""
        schema = self.agent.message_metadata
        metadata = self.parse_bag(raw_metadata, schema)
        if previous:
            metadata |= select_keys(previous, *metadata.keys() - schema.get_explicit_keys(raw_metadata))
        return metadata

    def _add_missing_output(self, part: JsonObject) -> JsonObject:
        """Return a shallow copy of `part`, in which a finished static call has an output."""
        if is_tool_type(part["type"]) and part.get("state") == "output-available" and "output" not in part:
            return {**part, "output": self.convert_output(part, NO_VALUE)}
        return dict(part)

    def _parse_slots(
        self, parts: list[JsonObject], previous_parts: list[JsonObject], first_index: int
    ) -> None:
        """Parse the values in `parts` in place. A repeated call keeps its generated defaults."""
        for slot in self.agent.iterate_slots(parts, first_index):
            if slot.schema is ANY_SCHEMA:
                continue
            part, value = slot.container, slot.container[slot.key]
            previous = _find_comparable_call(previous_parts, part, slot.key)
            # A failed call keeps an invalid input, which may have caused the failure.
            may_be_invalid = slot.value_kind == "tool-input" and part["state"] == "output-error"
            if previous and slot.schema.is_parse_of(previous[slot.key], value):
                part[slot.key] = previous[slot.key]
            elif not (may_be_invalid and slot.schema.parse(value).problems):
                part[slot.key] = slot.schema.canonicalize(value, slot.path)

    def warn_of_repair(self, record_id: str | None, path: Path, reason: str) -> None:
        """Warn that an input was repaired. The path ends at the field, as deeper keys are data."""
        field_path = format_path(path[:3] if path[:1] == ("parts",) else path[:1])
        self.warn(CoreWarning("input", self.thread_id, record_id or self.thread_id, field_path, reason))


def _require_application_part(part: Json, index: int) -> None:
    if not isinstance(part, dict) or not isinstance(part.get("type"), str):
        raise make_invalid_error(("parts", index), "must be an object with a type")
    if part["type"].startswith(RESERVED_PREFIX) or "pai" in part:
        raise make_invalid_error(("parts", index), f"{RESERVED_PREFIX}* parts and the key `pai` are reserved")


def _find_comparable_call(previous_parts: list[JsonObject], part: JsonObject, key: str) -> JsonObject | None:
    """Return the earlier version of a tool part, if it holds a final value under `key`."""
    call = find_tool_part(previous_parts, part["toolCallId"]) if key in ("input", "output") else None
    if not call or call["type"] != part["type"] or key not in call:
        return None
    is_final = has_ended(call) if key == "output" else call["state"] != "input-streaming"
    return call if is_final else None


def _require_application_bag(value: Json, name: str) -> JsonObject:
    if not isinstance(value, dict):
        raise make_invalid_error((name,), "must be an object")
    if "pai" in value:
        raise make_invalid_error((name, "pai"), "is reserved")
    return value


def split_steps(message: JsonObject) -> list[JsonObject]:
    """Split `message` into one message per step.

    The step ids derive from the message id, so recording a longer version updates the same steps.
    """
    steps: list[list[JsonObject]] = [[]]
    has_started = False
    for part in message["parts"]:
        if part["type"] == "step-start":
            if has_started:
                steps.append([])
            has_started = True
        steps[-1].append(part)
    return [
        {**message, "id": make_step_id(message["id"], step_number), "parts": parts}
        for step_number, parts in enumerate(steps, 1)
    ]


def make_step_id(message_id: str, step_number: int) -> str:
    """Return the message id of step `step_number`, counted from 1. Hash an id that would be too long."""
    if step_number == 1:
        return message_id
    if len(f"{message_id}#{step_number}") > MAX_ID_LENGTH:
        message_id = hashlib.sha256(message_id.encode()).hexdigest()
    return f"{message_id}#{step_number}"
