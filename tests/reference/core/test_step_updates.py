"""Writing a step again, by a flush or by `record_step`, keeps what is already stored."""

import dataclasses
import uuid

import pytest
from pydantic import BaseModel, ConfigDict, Field

from tests.reference.core.stream_drivers import (
    END_OF_STREAM,
    SyncStreamDriver,
    make_payment_chunk,
    make_text_chunks,
)
from tests.reference.core.support import (
    PAYMENT_AGENT,
    CoreHarness,
    Payment,
    expect_core_error,
    list_texts,
    make_tool_part,
)
from threadstore.reference.core import Agent, Tool
from threadstore.schemas.strict_json import MAX_SAFE_INTEGER

OUTPUT = {"type": "tool-output-available", "toolCallId": "c1", "output": 7}
DELTA = {"type": "text-delta", "id": "t", "delta": "b"}
APPROVAL_REQUEST = {"type": "tool-approval-request", "toolCallId": "c1", "approvalId": "a"}


def start_stream(harness, agent=PAYMENT_AGENT):
    thread = harness.create_thread(agent)
    run = thread.send("go")
    stream = SyncStreamDriver(harness, agent, run, flush_every=1)
    stream.feed_items(*make_text_chunks("a"))
    return thread, run, stream


def get_step(thread):
    return thread.get_state()["messages"][1]


def test_flush_keeps_generated_defaults(harness):
    thread, run, stream = start_stream(harness)
    stream.feed_items(make_payment_chunk(), {"type": "data-receipt", "data": {"amount": 5}})
    executed, before = thread.begin_tool(run, "c1").input, get_step(thread)
    metadata = {"type": "message-metadata", "messageMetadata": {"model": "m"}}
    stream.feed_items(make_payment_chunk(), DELTA, metadata, OUTPUT, END_OF_STREAM)
    after = get_step(thread)
    assert after["parts"][2]["input"] == executed.model_dump()
    assert (after["parts"][2]["output"], after["parts"][3]) == (7, before["parts"][3])
    assert after["metadata"]["trace_id"] == before["metadata"]["trace_id"]
    assert after["metadata"]["model"] == "m"


def test_flush_keeps_merged_and_removed_metadata(harness):
    thread, _, stream = start_stream(harness, Agent("ferry"))
    stream.feed_items({"type": "start", "messageMetadata": {"set": 1, "removed": 1, "nested": {"a": 1}}})
    thread.merge_message_metadata(get_step(thread)["id"], {"set": 2, "nested": {"b": 2}}, remove=["removed"])
    stream.feed_items(DELTA, {"type": "finish", "messageMetadata": {"nested": {"c": 3}}}, END_OF_STREAM)
    metadata = get_step(thread)["metadata"]
    assert metadata == {"set": 2, "nested": {"b": 2, "c": 3}, "pai": metadata["pai"]}


def test_flush_does_not_apply_earlier_metadata_chunk_over_later_merge(harness):
    thread = harness.create_thread(PAYMENT_AGENT)
    stream = SyncStreamDriver(harness, PAYMENT_AGENT, thread.send("go"))
    stream.feed_items(make_payment_chunk(), {"type": "start", "messageMetadata": {"rating": 1, "model": "m"}})
    thread.merge_message_metadata(get_step(thread)["id"], {"rating": 5})
    stream.feed_items(END_OF_STREAM)
    assert (get_step(thread)["metadata"]["rating"], get_step(thread)["metadata"]["model"]) == (5, "m")


def test_flush_keeps_preliminary_output(harness):
    thread, run, stream = start_stream(harness)
    stream.feed_items(make_payment_chunk())
    thread.record_tool_output(run, "c1", 1, preliminary=True)
    stream.feed_items(DELTA, END_OF_STREAM)
    assert (get_step(thread)["parts"][2]["output"], list_texts([get_step(thread)])) == (1, ["ab"])


def test_flush_keeps_approval_recorded_as_a_step(harness):
    thread, run, stream = start_stream(harness)
    stream.feed_items(make_payment_chunk(), APPROVAL_REQUEST)
    step, approval = get_step(thread), {"id": "a", "approved": True}
    step["parts"][2] |= {"state": "approval-responded", "approval": approval}
    thread.record_step(run, {"id": step["id"], "parts": step["parts"]}, is_open=True)
    stream.feed_items(DELTA, OUTPUT, END_OF_STREAM)
    assert (get_step(thread)["parts"][2]["output"], get_step(thread)["parts"][2]["approval"]) == (7, approval)


def test_stream_continues_after_another_step_is_recorded(harness):
    thread, run, stream = start_stream(harness)
    thread.record_step(run, "other")
    stream.feed_items(DELTA, END_OF_STREAM)
    assert list_texts(thread.get_state()["messages"]) == ["go", "ab", "other"]


@pytest.mark.parametrize("is_same_stream", [True, False])
def test_stream_cannot_end_a_suspended_call(harness, is_same_stream):
    thread, run, stream = start_stream(harness)
    stream.feed_items(make_payment_chunk())
    thread.suspend(run, "c1", "confirm")
    if not is_same_stream:
        stream.feed_items(END_OF_STREAM)
        stream = SyncStreamDriver(harness, PAYMENT_AGENT, run)
    stream.feed_items(*make_text_chunks("c"), OUTPUT)
    assert (stream.outcome.code, get_step(thread)["parts"][2]["state"]) == ("not_allowed", "input-available")
    assert list_texts(thread.get_state()["messages"]) == ["go", "a", "c"]


@dataclasses.dataclass
class PaymentDataclass:
    amount: int
    idempotency_key: str = dataclasses.field(default_factory=lambda: uuid.uuid4().hex)


class AliasedPayment(Payment):
    model_config = ConfigDict(validate_by_name=True)
    amount: int = Field(alias="amountInPence")


@pytest.mark.parametrize("schema", [Payment, PaymentDataclass, AliasedPayment])
def test_recording_a_step_again_keeps_its_input_unless_the_caller_changed_it(schema):
    thread = CoreHarness().create_thread(Agent("ferry", tools={"pay": Tool(input=schema)}))
    run, inputs = thread.send("go"), []
    for amount in (5, 5, 6):
        thread.record_step(run, {"id": "m", "parts": [make_tool_part(tool="pay", input={"amount": amount})]})
        inputs.append(thread.begin_tool(run, "c1").input)
    assert (inputs[1], inputs[2].amount) == (inputs[0], 6)


def test_recording_a_step_again_keeps_merged_metadata(harness):
    thread = harness.create_thread(PAYMENT_AGENT)
    run, step = thread.send("go"), {"id": "m", "parts": []}
    thread.record_step(run, step)
    merged = thread.merge_message_metadata("m", {"rating": 5})
    thread.record_step(run, {**step, "metadata": {"model": "m"}})
    assert get_step(thread)["metadata"].items() > (merged | {"model": "m"}).items()


def test_stale_copy_of_a_step_does_not_bypass_approval(thread):
    run = thread.send("go")
    thread.record_step(
        run, {"id": "m", "parts": [make_tool_part(state="approval-requested", approval={"id": "a"})]}
    )
    thread.record_step(run, {"id": "m", "parts": [make_tool_part()]})
    with expect_core_error("not_allowed", "approval-requested"):
        thread.begin_tool(run, "c1")


def test_usage_sum_is_limited_to_the_largest_count(thread):
    usage = {"inputTokens": MAX_SAFE_INTEGER, "outputTokens": 1, "totalTokens": MAX_SAFE_INTEGER}
    thread.record_stream(
        thread.send("go"), [{"type": "start-step"}, {"type": "finish-step", "usage": usage}] * 2
    )
    assert thread.get_state()["usage"] == usage | {"outputTokens": 2}


def test_nested_metadata_default_survives_a_chunk_that_sets_another_key(harness):
    class Metadata(BaseModel):
        payment: Payment | None = None
        model: str = ""

    thread, _, stream = start_stream(harness, Agent("ferry", message_metadata=Metadata))
    stream.feed_items({"type": "start", "messageMetadata": {"payment": {"amount": 1}}})
    payment = get_step(thread)["metadata"]["payment"]
    stream.feed_items({"type": "finish", "messageMetadata": {"model": "m"}}, END_OF_STREAM)
    assert get_step(thread)["metadata"]["payment"] == payment
