import json
import time
from pathlib import Path

import pytest

from tests.examples.typescript.project import ProviderProcess, encode_request
from tests.paths import ROOT

pytestmark = pytest.mark.node


@pytest.fixture
def adapter(node):
    """`describe` echoes, `deleteThread` echoes after a delay, and `readThread` waits for a `createThread`."""
    with ProviderProcess(Path(__file__).parent, "stub_store.ts") as process:
        yield process


def test_only_line_feed_terminates_a_line(adapter):
    params = {"text": "a\u2028b\u2029c\u0085d"}
    replies, _ = adapter.close_and_read_replies(encode_request("describe", params).replace(b", ", b",\r"))
    assert replies == [{"jsonrpc": "2.0", "id": 1, "result": params}]


def test_character_split_between_chunks_is_decoded(adapter):
    adapter.call_method("describe", {})
    line = encode_request("describe", {"text": "\U0001f9f5"})
    start_index = line.index(b"\xf0")
    for chunk in (line[: start_index + 1], line[start_index + 1 : start_index + 3], line[start_index + 3 :]):
        adapter.send_bytes(chunk)
        time.sleep(0.05)
    assert adapter.read_reply()["result"] == {"text": "\U0001f9f5"}


def test_large_reply_is_flushed_before_exit(adapter):
    params = {"text": "\u20ac" * 10_000_000}
    [reply], _ = adapter.close_and_read_replies(encode_request("deleteThread", params))
    assert reply["result"] == params


def test_pending_request_does_not_block_the_next(adapter):
    replies, _ = adapter.close_and_read_replies(
        encode_request("readThread", {}, "first") + encode_request("createThread", {}, 2)
    )
    assert {reply["id"]: reply["result"] for reply in replies} == {"first": {"waited": True}, 2: {}}


def test_outstanding_requests_are_answered_and_the_store_is_closed(adapter):
    replies, stderr = adapter.close_and_read_replies(
        b"".join(encode_request("deleteThread", {}, index) for index in range(50))
    )
    assert sorted(reply["id"] for reply in replies) == list(range(50))
    assert stderr.count("closed") == 1


def test_store_output_is_redirected_to_stderr(adapter):
    replies, stderr = adapter.close_and_read_replies(encode_request("describe", {}))
    assert len(replies) == 1
    for line in ("printed on import", "printed by console.log", "printed by write"):
        assert line in stderr


def test_input_with_bom_crlf_and_blank_lines_is_accepted(adapter):
    first_line, second_line = (encode_request("describe", {}, index).rstrip() for index in (1, 2))
    replies, _ = adapter.close_and_read_replies(b"\xef\xbb\xbf" + first_line + b"\r\n\r\n" + second_line)
    assert [(reply["id"], reply["result"]) for reply in replies] == [(1, {}), (2, {})]


def test_published_error_codes_are_returned_as_refusals(adapter):
    schema = json.loads((ROOT / "schemas" / "json" / "error.json").read_text("utf-8"))
    for code in schema["$defs"]["ErrorData"]["properties"]["code"]["enum"]:
        error = adapter.call_method("commit", {"code": code})["error"]
        assert error == {"code": -32000, "message": "injected error", "data": {"code": code}}


def test_unexpected_exception_is_an_internal_error(adapter):
    error = adapter.call_method("commit", {"code": "ECONNRESET"})["error"]
    assert error == {"code": -32603, "message": "injected error"}
    assert "BigInt" in adapter.call_method("plant", {})["error"]["message"]
    _, stderr = adapter.close_and_read_replies()
    assert "stub_store.ts" in stderr


def test_invalid_requests_get_errors_and_next_request_succeeds(adapter):
    unknown_requests = b"".join(
        encode_request(method, {}) for method in ("listThreads", "close", "constructor")
    )
    replies, _ = adapter.close_and_read_replies(
        b"{oops\nnull\n" + unknown_requests + encode_request("describe", {}, 2)
    )
    assert [reply["error"]["code"] for reply in replies[:-1]] == [-32700, -32700, -32601, -32601, -32601]
    assert replies[-1] == {"jsonrpc": "2.0", "id": 2, "result": {}}
