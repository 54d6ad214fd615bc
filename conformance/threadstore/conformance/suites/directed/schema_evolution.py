"""`tolerant.evolution`: a thread stays readable after the application's schemas change."""

from typing import Any, NamedTuple

from pydantic import BaseModel

from threadstore.conformance.records import text_part
from threadstore.conformance.rules import Rule
from threadstore.conformance.suites.directed.clients import StoreClient
from threadstore.conformance.suites.directed.core_fixture import CoreFixture, open_core_fixture
from threadstore.conformance.suites.directed.registry import check
from threadstore.reference.core import Agent, Suspension, ThreadHandle, Tool
from threadstore.schemas.values import JsonObject


class _Original(BaseModel):
    """The schema under which the thread is written."""

    port: str
    seats: int | str


class _Renamed(BaseModel):
    """A later schema with a renamed field."""

    harbour: str
    seats: int | str


class _Defaulted(_Original):
    """A later schema with a new field that has a default."""

    deck: str = "upper"


class _Narrowed(_Original):
    """A later schema with a narrower type."""

    seats: int


_OLD_VALUE = {"port": "Oban", "seats": "two"}

_TOOL_LOCATIONS = [
    ["tool-input", "step-old", "$.parts[0].input"],
    ["tool-output", "step-old", "$.parts[0].output"],
    ["tool-data", "step-old", "$.parts[2].data.value"],
    ["suspension-payload", "step-old", "$.parts[3].data.payload"],
    ["suspension-response", "step-old", "$.parts[3].data.response"],
]
_ALL_LOCATIONS = [
    *_TOOL_LOCATIONS,
    ["data-part", "step-old", "$.parts[1].data"],
    ["message-metadata", "input-old", "$.metadata"],
    ["message-metadata", "step-old", "$.metadata"],
    ["message-metadata", "queued-old", "$.metadata"],
    ["run-metadata", "", "$.metadata"],
    ["thread-metadata", "", "$.metadata"],
]


class _SchemaChange(NamedTuple):
    """A later schema, a value that fits it, and the warnings that old values must cause."""

    schema: type[BaseModel]
    tool: str
    new_value: JsonObject
    locations: list[list[str]]
    reason: str
    """A substring of each warning's reason."""


_SCHEMA_CHANGES = [
    _SchemaChange(
        _Renamed, "book", {"harbour": "Ayr", "seats": "one"}, _ALL_LOCATIONS, "harbour: is required"
    ),
    _SchemaChange(
        _Defaulted, "book", {**_OLD_VALUE, "deck": "lower"}, _ALL_LOCATIONS, "deck: would be added"
    ),
    _SchemaChange(_Narrowed, "book", {"port": "Ayr", "seats": 1}, _ALL_LOCATIONS, "seats: "),
    _SchemaChange(_Original, "reserve", _OLD_VALUE, _TOOL_LOCATIONS, "the agent declares no tool 'book'"),
]


@check(Rule.TOLERANT_EVOLUTION, _SCHEMA_CHANGES, uses_core=True)
def drifted_values_are_returned_unchanged_with_warnings(client: StoreClient, change: _SchemaChange) -> None:
    with open_core_fixture(client) as fixture:
        old_agent, new_agent = _make_agent(_Original, "book"), _make_agent(change.schema, change.tool)
        writer = fixture.create(old_agent, metadata=_OLD_VALUE)
        _write_all_locations(writer, "old", "book", _OLD_VALUE)
        original_state = writer.get_state()
        client.expect_equal(_drain_warnings(fixture), [], "the list of warnings under the original schemas")

        reader = fixture.open(new_agent)
        state = reader.get_state()
        client.expect_equal(state, original_state, "the state under changed schemas")
        client.expect_equal(_extract_values(state, 0), [_OLD_VALUE] * 9, "the list of stored values")
        client.expect_equal(state["thread"]["metadata"], _OLD_VALUE, "the thread's metadata")
        client.expect_equal(
            [warning.reason for warning in fixture.warnings if change.reason not in warning.reason],
            [],
            "the list of unexpected warning reasons",
        )
        client.expect_equal(_drain_warnings(fixture), sorted(change.locations), "the list of warnings")

        # Values of the new schema must coexist with the old ones under the same names.
        reader.recall(state["queue"]["items"][0]["queueItemId"])
        _write_all_locations(reader, "new", change.tool, change.new_value)
        fixture.warnings.clear()
        state = reader.refresh()
        client.expect_equal(_extract_values(state, 0), [_OLD_VALUE] * 9, "the list of old values")
        client.expect_equal(_extract_values(state, 1), [change.new_value] * 9, "the list of new values")
        remaining_locations = [location for location in change.locations if location[1] != "queued-old"]
        client.expect_equal(_drain_warnings(fixture), sorted(remaining_locations), "the list of warnings")


def _make_agent(schema: type[BaseModel], tool_name: str) -> Agent:
    confirm = Suspension(payload=schema, response=schema)
    tool = Tool(input=schema, output=schema, channels={"progress": schema}, suspensions={"confirm": confirm})
    return Agent(
        "ferry",
        tools={tool_name: tool},
        data={"fare": schema},
        message_metadata=schema,
        run_metadata=schema,
        thread_metadata=schema,
    )


def _write_all_locations(thread: ThreadHandle, id_suffix: str, tool: str, value: JsonObject) -> None:
    """Write one run with `value` in every location that has a schema, and queue one more message."""
    run = thread.send(
        {"id": f"input-{id_suffix}", "parts": [text_part()], "metadata": value}, run_metadata=value
    )
    call = {"type": f"tool-{tool}", "toolCallId": "c", "state": "input-available", "input": value}
    parts = [call, {"type": "data-fare", "data": value}]
    thread.record_step(run, {"id": f"step-{id_suffix}", "parts": parts, "metadata": value})
    thread.record_tool_data(run, "c", "progress", value)
    thread.suspend(run, "c", "confirm", value)
    run = thread.submit_action(thread.wait(run)[0], value) or run
    thread.record_tool_output(run, "c", value)
    thread.send({"id": f"queued-{id_suffix}", "parts": [text_part()], "metadata": value}, run_metadata=value)
    thread.complete(run)


def _extract_values(state: Any, turn_index: int) -> list[Any]:
    """Return the nine values that `_write_all_locations` wrote in turn `turn_index` of `state`."""
    input_message, step = state["messages"][2 * turn_index : 2 * turn_index + 2]
    call, data_part = step["parts"]
    [tool_data], [suspension] = call["pai"]["toolData"], call["pai"]["suspensions"]
    bags = [{k: v for k, v in message["metadata"].items() if k != "pai"} for message in (input_message, step)]
    tool_values = [
        call["input"],
        call["output"],
        tool_data["value"],
        suspension["payload"],
        suspension["response"],
    ]
    return [*tool_values, data_part["data"], *bags, state["runs"][turn_index]["metadata"]]


def _drain_warnings(fixture: CoreFixture) -> list[list[str]]:
    """Return and clear the warnings' locations. Run and thread warnings omit their generated ids."""
    locations = [
        [
            warning.place,
            "" if warning.place in ("run-metadata", "thread-metadata") else warning.record_id,
            warning.path,
        ]
        for warning in fixture.warnings
    ]
    fixture.warnings.clear()
    return sorted(locations)
