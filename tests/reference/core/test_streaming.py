import pytest

from tests.reference.core.support import expect_core_error, list_texts, make_tool_part, make_usage


def generate_step_chunks(text, input_token_count):
    yield {"type": "start-step"}
    yield {"type": "text-start", "id": "t"}
    yield from ({"type": "text-delta", "id": "t", "delta": character} for character in text)
    yield {"type": "text-end", "id": "t"}
    yield {"type": "finish-step", "usage": make_usage(input_token_count)}


def test_readers_see_the_open_step_grow(thread):
    observed_steps = []

    def generate_chunks():
        for chunk in [
            *generate_step_chunks("ab", 3),
            *generate_step_chunks("c", 4),
            {"type": "error", "errorText": "x"},
            {"type": "finish", "finishReason": "stop"},
        ]:
            yield chunk
            observed_steps.append(
                [
                    (*list_texts([message]), message["metadata"]["pai"]["status"])
                    for message in thread.get_state()["messages"][1:]
                ]
            )

    result = thread.record_stream(thread.send("go"), generate_chunks(), flush_every=1)
    assert (observed_steps[2], observed_steps[8]) == ([("a", "open")], [("ab", "committed"), ("c", "open")])
    assert (result.finish_reason, result.errors, result.was_aborted) == ("stop", ["x"], False)
    state = thread.get_state()
    usages = [message["metadata"]["pai"]["usage"] for message in state["messages"][1:]]
    assert usages == [make_usage(3), make_usage(4)]
    assert state["usage"]["inputTokens"] == 7


def test_iterator_error_keeps_accepted_text(thread):
    def generate_chunks():
        yield from list(generate_step_chunks("abc", 1))[:4]
        raise ConnectionError

    with pytest.raises(ConnectionError):
        thread.record_stream(thread.send("go"), generate_chunks())
    assert list_texts(thread.get_state()["messages"]) == ["go", "ab"]


def test_resumed_stream_ends_calls_of_earlier_stream(thread):
    run = thread.send("go")
    thread.record_step(
        run, {"id": "m", "parts": [make_tool_part(state="approval-requested", approval={"id": "a"})]}
    )
    chunks = [
        {"type": "start", "messageId": "m"},
        {"type": "tool-approval-response", "approvalId": "a", "approved": True},
        {"type": "tool-output-available", "toolCallId": "c1", "output": "7"},
        *generate_step_chunks("ok", 1),
    ]
    thread.record_stream(run, chunks)
    _, first, second = thread.get_state()["messages"]
    assert (first["parts"][0]["output"], list_texts([second])) == (7, ["ok"])


@pytest.mark.parametrize(
    ("chunk", "code", "reason"),
    [
        ({"type": "text-delta", "id": "t", "delta": "a"}, "invalid", "without its text-start"),
        ({"type": "text-start"}, "invalid", "lacks 'id'"),
        ({"type": "data-pai-attachment", "id": "a", "data": {}}, "invalid", "reserved"),
        (
            {"type": "tool-output-available", "toolCallId": "c9", "output": 1},
            "not_found",
            "no tool call 'c9'",
        ),
        ("data: {}", "invalid", "must be an object"),
    ],
)
def test_invalid_chunk_is_rejected(thread, chunk, code, reason):
    with expect_core_error(code, reason):
        thread.record_stream(thread.send("go"), [chunk])
