"""core.drift, core.structure, core.merge and core.reentry."""

import pytest
from pydantic import BaseModel, ConfigDict, model_validator

from tests.reference.core.support import (
    KEY,
    SCOPE,
    UNTYPED_AGENT,
    CoreHarness,
    Trip,
    expect_core_error,
    make_text_message,
    make_tool_part,
)
from threadstore.reference.core import Agent, Core, Suspension, Tool, ToolCall


class Renamed(BaseModel):
    harbour: str
    seats: int = 1


class Defaulted(BaseModel):
    added: bool = False


def write_every_value_kind(thread):
    run = thread.send("go")
    thread.record_step(run, {"id": "m", "parts": [make_tool_part(), {"type": "data-fare", "data": 12}]})
    thread.record_tool_data(run, "c1", "progress", 0.5)
    thread.suspend(run, "c1", "confirm", "Sure?")
    run = thread.submit_action(thread.wait(run)[0], True)
    thread.record_tool_output(run, "c1", 4711)
    thread.send(make_text_message("q", "later"))
    return run


def test_drifted_value_is_returned_as_stored_with_its_location_in_warning(harness, thread):
    run = write_every_value_kind(thread)
    state_before = thread.get_state()
    assert harness.warnings == []
    book = Tool(
        input=Renamed,
        output=str,
        channels={"progress": int},
        suspensions={"confirm": Suspension(payload=int, response=str)},
    )
    bags = dict.fromkeys(["message_metadata", "run_metadata", "thread_metadata"], Defaulted)
    changed_handle = harness.open_thread(
        Agent("ferry", tools={"book": book}, data={"fare": {"maximum": 9}}, **bags)
    )
    expected = [
        ("thread-metadata", "t", "$.metadata"),
        ("message-metadata", state_before["messages"][0]["id"], "$.metadata"),
        ("message-metadata", "m", "$.metadata"),
        ("tool-input", "m", "$.parts[0].input"),
        ("tool-output", "m", "$.parts[0].output"),
        ("data-part", "m", "$.parts[1].data"),
        ("tool-data", "m", "$.parts[2].data.value"),
        ("suspension-payload", "m", "$.parts[3].data.payload"),
        ("suspension-response", "m", "$.parts[3].data.response"),
        ("run-metadata", run.run_id, "$.metadata"),
        ("message-metadata", "q", "$.metadata"),
    ]
    for read in (
        changed_handle.get_state,
        changed_handle.get_state,
        changed_handle.refresh,
        lambda: next(changed_handle.watch()),
    ):
        harness.warnings.clear()
        assert read() == state_before
        assert [(warning.place, warning.record_id, warning.path) for warning in harness.warnings] == expected
    assert harness.warnings[0].reason == "added: would be added"
    harness.warnings.clear()
    assert changed_handle.model_context() == state_before["messages"]
    assert len(harness.warnings) == 8


def test_validator_exception_is_reported_as_drift(harness, thread):
    class CrashingModel(BaseModel):
        @model_validator(mode="before")
        @classmethod
        def upgrade(cls, value):
            return value["missing"]

    harness.open_thread(Agent("ferry", thread_metadata=CrashingModel)).get_state()
    assert [warning.reason for warning in harness.warnings] == ["the schema raised KeyError"]


def test_warnings_go_to_logging_without_the_value(caplog):
    harness = CoreHarness()
    harness.create_thread(metadata={"port": "SECRET"})
    agent = Agent("ferry", thread_metadata={"properties": {"port": {"type": "integer"}}})
    Core(harness.store, agent).open(SCOPE, "t").get_state()
    assert "thread-metadata of 't' at $.metadata: port: does not meet type" in caplog.text
    assert "SECRET" not in caplog.text


@pytest.mark.parametrize(
    "corrupt_envelope",
    [
        lambda envelope: envelope["format"].update(sdkMajor=8),
        lambda envelope: envelope["message"]["parts"].append({"type": "text"}),
        lambda envelope: envelope["message"]["parts"].append(make_tool_part()),
        lambda envelope: envelope["message"]["parts"].pop(0),
        lambda envelope: envelope["message"].update(id="q"),
        lambda envelope: envelope["message"]["metadata"]["pai"].update(runId="nobody"),
        lambda envelope: envelope.update(scopeKey="other"),
    ],
    ids=["sdk major", "grammar", "duplicate call", "dangling call", "duplicate id", "dangling run", "key"],
)
def test_invalid_structure_raises_corrupt(harness, thread, corrupt_envelope):
    write_every_value_kind(thread)
    envelope = harness.read_records()["messages"][-1]
    corrupt_envelope(envelope)
    harness.inner.plant({**KEY, "messageId": "m", "envelope": envelope})
    with expect_core_error("corrupt"):
        thread.refresh()
    thread.delete()


def test_run_with_missing_input_raises_corrupt(harness, thread):
    thread.send("go")
    envelope = harness.read_records()["messages"][0]
    corrupted_envelope = {**envelope, "message": {**envelope["message"], "id": "another"}}
    harness.inner.plant({**KEY, "messageId": envelope["message"]["id"], "envelope": corrupted_envelope})
    with expect_core_error("corrupt", "is not an input of that run"):
        thread.refresh()


class Closed(Renamed):
    model_config = ConfigDict(extra="forbid")


CLOSED_JSON = {
    "required": ["harbour"],
    "properties": {"harbour": {}, "seats": {"type": "integer"}},
    "additionalProperties": False,
}


@pytest.mark.parametrize("schema", [Renamed, Closed, CLOSED_JSON, Closed | None])
@pytest.mark.parametrize("record_kind", ["thread", "run", "message"])
def test_merge_raises_only_for_patched_keys(harness, schema, record_kind):
    old_metadata = {"port": "Oban", "pier": 2}
    message = {"id": "m", "parts": [{"type": "text", "text": "go"}], "metadata": old_metadata}
    run = harness.create_thread(UNTYPED_AGENT, metadata=old_metadata).send(message, run_metadata=old_metadata)
    thread = harness.open_thread(Agent("ferry", **{f"{record_kind}_metadata": schema}))

    def merge_patch(patch, **options):
        if record_kind == "thread":
            return thread.merge_metadata(patch, **options)
        if record_kind == "run":
            return thread.merge_run_metadata(run.run_id, patch, **options)
        return thread.merge_message_metadata("m", patch, **options)

    for invalid_patch in ({"seats": "many"}, {"pai": {}}):
        with harness.expect_error_without_write("invalid"):
            merge_patch(invalid_patch)
    assert harness.warnings == []
    assert merge_patch({"seats": 3}, remove=["pier"]) == {"port": "Oban", "seats": 3}
    assert [warning.place for warning in harness.warnings] == [f"{record_kind}-metadata"]
    assert merge_patch({"harbour": "Oban"}, remove=["port"]) == {"harbour": "Oban", "seats": 3}
    for invalid_merge in (lambda: merge_patch({}, remove=["harbour"]), lambda: merge_patch({"typo": 1})):
        with harness.expect_error_without_write("invalid"):
            invalid_merge()
    thread.get_state()
    assert len(harness.warnings) == 1


def test_merge_parses_only_patched_keys(harness):
    class Counts(BaseModel):
        a: int = 0
        b: int = 0
        c: int = 0
        d: int = 0

    harness.create_thread(UNTYPED_AGENT, metadata={"a": "1", "b": "drifted", "gone": 1})
    thread = harness.open_thread(Agent("ferry", thread_metadata=Counts))
    assert thread.merge_metadata({"c": "3"}) == {"a": "1", "b": "drifted", "gone": 1, "c": 3}
    assert thread.merge_metadata(Counts(b=2)) == {"a": "1", "b": 2, "gone": 1, "c": 3}


def test_reentry_parses_the_input_again(harness, thread):
    run = thread.send("go")
    thread.record_step(run, {"parts": [make_tool_part("c1"), make_tool_part("c2")]})
    assert thread.begin_tool(run, "c1") == ToolCall("book", Trip(port="Oban"), {})
    for call_id, tools in [("c1", {"book": Tool(input=Renamed)}), ("c2", {})]:
        with expect_core_error("tool_input_invalid"):
            harness.open_thread(Agent("ferry", tools=tools)).begin_tool(run, call_id)
    parts = thread.get_state()["messages"][-1]["parts"]
    assert [part["errorText"] for part in parts] == ["tool_input_invalid"] * 2
    with harness.expect_error_without_write("not_allowed"):
        thread.begin_tool(run, "c1")
