"""Streams that the real AI SDK produces from a mock model."""

import pytest

from tests.reference.core.support import UNTYPED_AGENT, CoreHarness, list_texts, make_tool_part
from tests.sdk.node import run_script, validate_with_sdk
from threadstore.reference.core.streaming.fold import MessageFold
from threadstore.schemas import json_equal

pytestmark = pytest.mark.node


@pytest.fixture(scope="module")
def streams():
    return run_script("streams.js")


def record_chunks(chunks, **options):
    thread = CoreHarness().create_thread(UNTYPED_AGENT)
    result = thread.record_stream(thread.send("go"), chunks, **options)
    state = thread.get_state()
    assert [step["id"] for step in state["messages"][1:]] == result.message_ids
    return state


def test_fold_matches_sdk_after_every_chunk(streams):
    for name, stream in streams["regular"].items():
        fold = MessageFold(lambda part, index, previous: part)
        for chunk, expected in zip(stream["chunks"], stream["messages"], strict=True):
            fold.feed_chunk(chunk)
            parts = [part for index in range(fold.step_count) for part in fold.get_parts(index)]
            assert json_equal(parts, expected["parts"]), (name, expected["parts"], parts)
    assert len({chunk["type"] for stream in streams["regular"].values() for chunk in stream["chunks"]}) >= 30


@pytest.mark.parametrize("flush_every", [1, 7, 1000])
def test_recorded_stream_equals_sdk_message_split_into_steps(streams, flush_every):
    recorded_steps = []
    for name, stream in streams["regular"].items():
        state = record_chunks(stream["chunks"], flush_every=flush_every)
        steps, expected = state["messages"][1:], stream["messages"][-1]
        assert json_equal([part for step in steps for part in step["parts"]], expected["parts"]), name
        for step in steps:
            pai_metadata = step["metadata"]["pai"]
            assert pai_metadata["status"] == "committed"
            assert step["metadata"] == {**expected.get("metadata", {}), "pai": pai_metadata}
        token_counts = [
            chunk["usage"].get("inputTokens", 0) for chunk in stream["chunks"] if "usage" in chunk
        ]
        assert state["usage"]["inputTokens"] == sum(token_counts), name
        recorded_steps += steps
    assert len(recorded_steps) > len(streams["regular"])
    assert all(verdict["valid"] for verdict in validate_with_sdk(recorded_steps))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (
            "detailed usage",
            {"inputTokens": 30, "outputTokens": 20, "totalTokens": 50}
            | {"cacheReadTokens": 16, "cacheWriteTokens": 5, "reasoningTokens": 7},
        ),
        ("unreported usage", {"inputTokens": 0, "outputTokens": 0, "totalTokens": 0}),
    ],
)
def test_sdk_usage_object_is_converted(streams, name, expected):
    chunks = streams["regular"][name]["chunks"]
    assert record_chunks(chunks)["usage"] == expected
    thread = CoreHarness().create_thread()
    thread.record_step(thread.send("go"), "Ok", usage=next(c["usage"] for c in chunks if "usage" in c))
    assert thread.get_state()["usage"] == expected


@pytest.mark.parametrize("flush_every", [1, 1000])
def test_irregular_sdk_streams_are_repaired(streams, flush_every):
    steps = {
        name: record_chunks(chunks, flush_every=flush_every)["messages"][-1]
        for name, chunks in streams["irregular"].items()
    }
    parts = {name: step["parts"][-1] for name, step in steps.items()}
    assert parts["undefined input"]["input"] is parts["undefined data"]["data"] is None
    assert parts["edge characters"]["input"] == {"port": "a\0", "k\ufffd": "🌊 \ufffd"}
    assert parts["delta after input"]["input"] == {"port": "Oban"}
    assert steps["scalar metadata"]["metadata"]["value"] == 7
    assert parts["result without approval"]["output"] == 7
    assert "approval" not in parts["result without approval"]
    assert all(verdict["valid"] for verdict in validate_with_sdk(list(steps.values())))


@pytest.mark.parametrize("is_answer_recorded", [True, False])
@pytest.mark.parametrize(("answer", "state"), [("approved", "output-available"), ("denied", "output-denied")])
def test_stream_after_approval_ends_the_call(streams, answer, state, is_answer_recorded):
    first_chunks, second_chunks = streams[answer]
    thread = CoreHarness().create_thread(UNTYPED_AGENT)
    run = thread.send("go")
    thread.record_stream(run, first_chunks)
    thread.wait(run)
    if is_answer_recorded:
        approval_id = next(chunk["approvalId"] for chunk in first_chunks if "approvalId" in chunk)
        response = {
            "type": "tool-approval-response",
            "approvalId": approval_id,
            "approved": answer == "approved",
        }
        second_chunks = [response, *second_chunks]
    thread.record_stream(thread.resume(), second_chunks)
    _, first_step, second_step = thread.get_state()["messages"]
    assert (first_step["parts"][1]["state"], list_texts([second_step])) == (state, ["Ok"])


def test_sdk_continues_a_thread_stopped_after_any_chunk(streams):
    histories = []
    for name in ("approval", "denial", "preliminary", "broken input"):
        chunks = streams["regular"][name]["chunks"]
        for chunk_count in range(len(chunks) + 1):
            thread = CoreHarness().create_thread(UNTYPED_AGENT)
            thread.record_stream(thread.send("go"), chunks[:chunk_count])
            thread.stop()
            thread.send("never mind")
            histories.append(thread.model_context())
    pending_step = {"id": "m", "role": "assistant", "parts": [make_tool_part()]}
    *errors, control_error = run_script(
        "continue.js", [*histories, [histories[0][0], pending_step, histories[0][1]]]
    )
    assert errors == [None] * len(histories)
    assert control_error == "AI_MissingToolResultsError"
