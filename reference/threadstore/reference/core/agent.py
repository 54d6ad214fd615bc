"""An agent's schemas, and the values in a message to which each schema applies."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from threadstore.reference.core.app_schemas.base import ANY_SCHEMA, Schema, Undeclared
from threadstore.reference.core.app_schemas.json_schema import JsonSchema
from threadstore.reference.core.app_schemas.pydantic_schema import PydanticSchema
from threadstore.reference.core.errors import ValueKind
from threadstore.reference.core.parts import SUSPENSION, TOOL_DATA, find_tool_part, select_keys
from threadstore.schemas.faults import Path
from threadstore.schemas.grammar import RESERVED_PREFIX
from threadstore.schemas.values import JsonObject

SchemaSource = Any
"""A Pydantic model, any type that Pydantic knows, a `TypeAdapter`, or a JSON Schema as a dict."""


_VALUE_KINDS_BY_KEY: dict[str, ValueKind] = {
    "input": "tool-input",
    "output": "tool-output",
    "value": "tool-data",
    "payload": "suspension-payload",
    "response": "suspension-response",
}


def compile_schema(source: SchemaSource) -> Schema:
    """Return the `Schema` for a JSON Schema, a Pydantic type or `Any`."""
    if source is Any:
        return ANY_SCHEMA
    return JsonSchema(source) if isinstance(source, dict | bool) else PydanticSchema(source)


class Suspension:
    """The schemas of a request for input with which a tool call can be suspended."""

    def __init__(self, *, payload: SchemaSource = Any, response: SchemaSource = Any) -> None:
        self.payload = compile_schema(payload)
        self.response = compile_schema(response)


class Tool:
    """A static tool. With `on_client`, a client supplies its output while the run waits."""

    def __init__(
        self,
        *,
        input: SchemaSource = Any,
        output: SchemaSource = Any,
        channels: Mapping[str, SchemaSource] | None = None,
        suspensions: Mapping[str, Suspension] | None = None,
        on_client: bool = False,
    ) -> None:
        self.on_client = on_client
        self.input = compile_schema(input)
        self.output = compile_schema(output)
        self.channels = {name: compile_schema(source) for name, source in (channels or {}).items()}
        self.suspensions = dict(suspensions or {})


class Slot(NamedTuple):
    """One value in a message, `container[key]`, and the schema that applies to it."""

    value_kind: ValueKind
    path: Path
    container: JsonObject
    key: str
    schema: Schema


class Agent:
    """The schemas of one agent. An omitted schema is not checked; `tools={}` declares no tools."""

    def __init__(
        self,
        name: str,
        *,
        tools: Mapping[str, Tool] | None = None,
        data: Mapping[str, SchemaSource] | None = None,
        message_metadata: SchemaSource = Any,
        run_metadata: SchemaSource = Any,
        thread_metadata: SchemaSource = Any,
    ) -> None:
        self.name = name
        self.message_metadata = compile_schema(message_metadata)
        self.run_metadata = compile_schema(run_metadata)
        self.thread_metadata = compile_schema(thread_metadata)
        self._tools = None if tools is None else dict(tools)
        self._data = None if data is None else {name: compile_schema(source) for name, source in data.items()}

    def iterate_slots(self, parts: list[JsonObject], first_index: int = 0) -> Iterator[Slot]:
        """Yield each value in the well-formed `parts` that has a schema.

        `first_index` is the index of `parts[0]` in its message.
        """
        for index, part in enumerate(parts, first_index):
            part_type: str = part["type"]
            part_path = ("parts", index)
            if part_type.startswith("tool-") and part["state"] != "input-streaming":
                for key in select_keys(part, "input", "output"):
                    schema = self.get_tool_schema(part, key)
                    yield Slot(_VALUE_KINDS_BY_KEY[key], (*part_path, key), part, key, schema)
            elif part_type in (TOOL_DATA, SUSPENSION):
                data = part["data"]
                call = find_tool_part(parts, data["toolCallId"]) or {}
                name = data["channel" if part_type == TOOL_DATA else "name"]
                for key in select_keys(data, "value", "payload", "response"):
                    schema = self.get_tool_schema(call, key, name)
                    yield Slot(_VALUE_KINDS_BY_KEY[key], (*part_path, "data", key), data, key, schema)
            elif (
                self._data is not None
                and part_type.startswith("data-")
                and not part_type.startswith(RESERVED_PREFIX)
            ):
                name = part_type.removeprefix("data-")
                schema = self._data.get(name) or Undeclared(f"data part {name!r}")
                yield Slot("data-part", (*part_path, "data"), part, "data", schema)

    def is_server_tool(self, part_type: str) -> bool:
        """Return whether `part_type` names a declared tool that does not have `on_client` set."""
        tool = (self._tools or {}).get(part_type.removeprefix("tool-"))
        return part_type.startswith("tool-") and tool is not None and not tool.on_client

    def get_tool_schema(self, call: JsonObject, field: str, name: str = "") -> Schema:
        """Return the schema of a call's `field`: `input`, `output`, `value`, `payload` or `response`.

        `name` selects the channel for `value`, and the suspension for `payload` and `response`.
        """
        if self._tools is None or call["type"] == "dynamic-tool":
            return ANY_SCHEMA
        tool_name = call["type"].removeprefix("tool-")
        if (tool := self._tools.get(tool_name)) is None:
            return Undeclared(f"tool {tool_name!r}")
        if field in ("input", "output"):
            return tool.input if field == "input" else tool.output
        if field == "value":
            return tool.channels.get(name) or Undeclared(f"channel {name!r} for tool {tool_name!r}")
        if (suspension := tool.suspensions.get(name)) is None:
            return Undeclared(f"suspension {name!r} for tool {tool_name!r}")
        return suspension.payload if field == "payload" else suspension.response
