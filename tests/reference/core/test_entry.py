"""core.entry, core.sdk-input, core.no-output and core.authority."""

import json
from datetime import date
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from tests.reference.core.support import (
    SCOPE,
    UNTYPED_AGENT,
    CoreHarness,
    Trip,
    expect_core_error,
    list_texts,
    make_tool_part,
    make_tool_step,
)
from tests.schemas.samples import load_sdk_samples
from tests.sdk.node import validate_with_sdk
from threadstore.reference.core import Agent, Tool


def get_last_part(thread):
    return thread.get_state()["messages"][-1]["parts"][-1]


def test_parsed_value_is_stored(harness, thread):
    thread.record_step(thread.send("go"), make_tool_step(input={"port": "Oban", "seats": "2", "x": 1}))
    assert get_last_part(thread)["input"] == {"port": "Oban", "seats": 2}
    assert harness.warnings == []


def test_models_aliases_and_strict_types_round_trip(harness):
    class Sailing(BaseModel):
        model_config = ConfigDict(strict=True)
        day: date = Field(alias="sailsOn")
        deck: tuple[int, int]

    agent = Agent("ferry", thread_metadata=Sailing)
    harness.create_thread(agent, metadata=Sailing(sailsOn=date(2030, 1, 2), deck=(1, 2)))
    metadata = harness.open_thread(agent).get_state()["thread"]["metadata"]
    assert metadata == {"sailsOn": "2030-01-02", "deck": [1, 2]}
    assert harness.warnings == []


@pytest.mark.parametrize("large_number", [1e23, 1.7976931348623157e308])
def test_large_double_read_as_int_is_not_drift_and_can_be_rewritten(harness, thread, large_number):
    run = thread.send("go")
    thread.record_step(run, make_tool_step())
    thread.record_tool_data(run, "c1", "progress", large_number)
    thread.complete(run)
    assert float(get_last_part(thread)["pai"]["toolData"][0]["value"]) == large_number
    assert harness.warnings == []


def test_non_idempotent_schema_is_rejected(harness):
    thread = harness.create_thread(
        Agent("ferry", data={"n": Annotated[int, AfterValidator(lambda n: n + 1)]})
    )
    with harness.expect_error_without_write("invalid", "does not keep its own output"):
        thread.send({"parts": [{"type": "data-n", "data": 1}]})


def test_json_schema_validates_tool_input(harness):
    schema = {"type": "object", "required": ["port"], "properties": {"port": {"enum": ["Oban"]}}}
    thread = harness.create_thread(Agent("ferry", tools={"book": Tool(input=schema)}))
    run = thread.send("go")
    with harness.expect_error_without_write("invalid", r"parts\[0\].input: port: does not meet enum"):
        thread.record_step(run, make_tool_step(input={"port": "Ayr"}))
    thread.record_step(run, make_tool_step())
    with pytest.raises(ValueError, match="not a JSON Schema"):
        Tool(input={"type": "thing"})


CYCLE = []
CYCLE.append(CYCLE)


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        ({"parts": [], "metadata": {"pai": {}}}, r"metadata.pai: is reserved"),
        ({"parts": [{"type": "data-pai-attachment", "id": "a", "data": {}}]}, "reserved"),
        (make_tool_step(pai={"suspensions": []}), "reserved"),
        (make_tool_step(tool="swim"), "declares no tool 'swim'"),
        ({"parts": [make_tool_part(), make_tool_part()]}, "used by an earlier tool part"),
        (make_tool_step(state="output-available", output="many"), r"parts\[0\].output"),
        ({"parts": [{"type": "data-tip", "data": 1}]}, "declares no data part"),
        ({"parts": [{"type": "data-fare", "data": float("nan")}]}, "nan has no JSON form"),
        ({"parts": [{"type": "data-fare", "data": 2**63 + 1}]}, "a double cannot hold"),
        ({"parts": [{"type": "data-fare", "data": CYCLE}]}, "contains itself"),
        ({"parts": [{"type": "data-fare", "data": {1: 2}}]}, "keys must be strings"),
        ({"parts": [{"type": "text"}]}, "text: is required"),
        ({"parts": [7]}, "must be an object"),
        ({"parts": [], "role": "user"}, "must be assistant"),
        ({}, "must be an array"),
        (7, "text or an object"),
    ],
)
def test_invalid_step_is_rejected_without_write(message, reason):
    harness = CoreHarness()
    thread = harness.create_thread()
    run = thread.send("go")
    with harness.expect_error_without_write("invalid", reason):
        thread.record_step(run, message)


def test_failed_call_keeps_invalid_input(thread):
    thread.record_step(
        thread.send("go"), make_tool_step(state="output-error", input=[], errorText="Bad input")
    )
    assert get_last_part(thread)["input"] == []


def test_missing_output_is_null_only_for_static_tool(harness, thread):
    run = thread.send("go")
    dynamic_call = make_tool_part("c2", type="dynamic-tool", toolName="mcp")
    thread.record_step(
        run, {"parts": [make_tool_part(), dynamic_call, make_tool_part("c3", providerExecuted=True)]}
    )
    untyped_thread = harness.open_thread(UNTYPED_AGENT)
    for call_id, output in [("c2", ()), ("c3", ()), ("c3", (b"bytes",))]:
        with harness.expect_error_without_write("invalid", "must return a value|no JSON form"):
            untyped_thread.record_tool_output(run, call_id, *output)
    untyped_thread.record_tool_output(run, "c1")
    untyped_thread.record_step(run, make_tool_step("c4", state="output-available"))
    first, second = untyped_thread.get_state()["messages"][1:]
    assert first["parts"][0]["output"] is second["parts"][0]["output"] is None


def test_unstorable_values_are_repaired_with_warning(harness):
    thread = harness.create_thread(UNTYPED_AGENT)
    data = {"k\0": 1, "k\ufffd": 2, "big": 10**20, "pair": "\ud83c\udf0a"}
    parts = [{"type": "text", "text": "a\ud83c"}, {"type": "data-x", "data": data}]
    thread.record_step(thread.send("go"), {"id": "x" * 201, "parts": parts, "metadata": 7})
    message = thread.get_state()["messages"][-1]
    assert list_texts([message]) == ["a\ufffd"]
    assert message["parts"][1]["data"] == {"k\ufffd\ufffd": 1, "k\ufffd": 2, "big": 1e20, "pair": "🌊"}
    assert message["metadata"]["value"] == 7
    assert [(warning.place, warning.record_id, warning.path) for warning in harness.warnings] == [
        ("input", message["id"], path)
        for path in ("$.id", "$.parts[0].text", "$.parts[1].data", "$.metadata")
    ]


def test_message_with_max_length_id_is_split_into_steps(thread):
    step = [{"type": "step-start"}, make_tool_part()]
    ids = thread.record_step(
        thread.send("go"), {"id": "m" * 200, "parts": [{"type": "data-fare", "data": 1}, *step * 3]}
    )
    messages = thread.get_state()["messages"][1:]
    assert [message["id"] for message in messages] == ids
    assert [len(message["parts"]) for message in messages] == [3, 2, 2]


def store_sdk_messages():
    for row in load_sdk_samples("real.jsonl"):
        message = row["message"]
        if (
            row["sdkValid"]
            and "pai" not in message.get("metadata", {})
            and "data-pai-" not in json.dumps(message)
        ):
            harness = CoreHarness()
            thread = harness.create_thread(UNTYPED_AGENT)
            if message["role"] == "user":
                thread.send(message)
            else:
                thread.record_step(thread.trigger("go", transcript=False), message)
            yield message, thread.get_state()["messages"], harness.warnings


def test_valid_sdk_messages_are_accepted():
    outcomes = list(store_sdk_messages())
    assert len(outcomes) > 170
    for message, stored, warnings in outcomes:
        assert len(stored) == max(1, sum(part["type"] == "step-start" for part in message["parts"]))
        assert ([part for step in stored for part in step["parts"]] != message["parts"]) == bool(warnings)


@pytest.mark.node
def test_stored_sdk_messages_pass_sdk_validation():
    verdicts = validate_with_sdk([step for _, stored, _ in store_sdk_messages() for step in stored])
    assert [verdict for verdict in verdicts if not verdict["valid"]] == []


def test_scope_is_set_only_by_create_or_open(harness, thread):
    other_thread = harness.make_core().create("other", "t")
    forged = {"scopeKey": "other", "threadId": "t"}
    thread.send(
        {"parts": [{"type": "text", "text": "hi"}], "metadata": forged, **forged}, caller={"scope": "other"}
    )
    assert other_thread.get_state()["messages"] == []
    with expect_core_error("not_found"):
        harness.make_core().open("a third", "t")
    with expect_core_error("not_allowed", "belongs to the agent 'ferry'"):
        harness.open_thread(Agent("train"))


def test_handle_is_bound_to_one_incarnation(harness, thread):
    run = thread.send("go")
    harness.open_thread().delete()
    with expect_core_error("gone"):
        thread.get_state()
    harness.create_thread()
    for write in (lambda: thread.send("again"), lambda: thread.record_step(run, "late"), thread.lock):
        with harness.expect_error_without_write("gone"):
            write()
    thread.delete()
    assert harness.open_thread().get_state()["messages"] == []


def test_create_validates_and_stores_options(harness):
    core = harness.make_core(Agent("ferry", thread_metadata=Trip))
    with expect_core_error("invalid", "port: is required"):
        core.create(SCOPE)
    with expect_core_error("invalid", "threadId"):
        core.create(SCOPE, "")
    with pytest.raises(TypeError, match="tilte"):
        core.create(SCOPE, tilte="Trip")
    options = {"metadata": {"port": "Oban"}, "title": "Trip", "category": "travel", "parent_thread_id": "p"}
    thread = core.create(SCOPE, **options)
    thread_head = thread.get_state()["thread"]
    assert thread_head["title"]["text"] == "Trip"
    assert (thread_head["category"], thread_head["parentThreadId"]) == ("travel", "p")
    with expect_core_error("already_exists"):
        core.create(SCOPE, thread.thread_id, **options)
