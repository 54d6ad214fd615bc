"""The state.* rules, one operation at a time."""

import json
from types import SimpleNamespace

import jsonschema
import pytest

from tests.paths import ROOT
from tests.reference.core.support import (
    TTL_MS,
    CoreHarness,
    expect_core_error,
    list_texts,
    make_text_message,
    make_tool_part,
    make_usage,
)
from tests.sdk.node import validate_with_sdk
from threadstore.conformance.records import acquire, release, replace, text_part
from threadstore.reference.core import driver, pending_action, turns

SCHEMA = json.loads((ROOT / "schemas/json/thread-state.json").read_bytes())


def list_transcript_texts(thread):
    return list_texts(thread.get_state()["messages"])


def answer_and_complete(thread, run, text):
    thread.record_step(run, text, usage=make_usage(10))
    thread.complete(run)


def test_queued_input_is_admitted_in_order_and_unchanged(harness, thread):
    first = thread.send("one")
    second = thread.send("two", "three", run_metadata={"n": 2}, caller={"user": "ann"})
    assert second.is_queued
    assert thread.admit() is None
    with harness.expect_error_without_write("lease_lost", "was queued"):
        thread.record_step(second, "early")
    queued = harness.read_records()["queuedItems"][0]["messages"]
    thread.complete(first)
    assert thread.send("four").is_queued
    harness.advance_clock(5)
    admitted = thread.admit()
    assert (admitted.run_id, admitted.context["user"]) == (second.run_id, "ann")
    assert harness.read_records()["messages"][1:] == queued
    state = thread.get_state()
    assert (state["runs"][1]["metadata"], state["runs"][1]["queueItemId"]) == ({"n": 2}, second.queue_item_id)
    assert list_texts(state["queue"]["items"][0]["messages"]) == ["four"]


def test_steering_changes_only_the_run_id(harness, thread):
    run = thread.send("one")
    thread.send("queued")
    assert thread.steer(run) == []
    thread.send("steer", mode="steer")
    [expected] = harness.read_records()["queuedItems"][1]["messages"]
    expected["message"]["metadata"]["pai"]["runId"] = run.run_id
    harness.advance_clock(5)
    assert thread.steer(run) == [expected["message"]["id"]]
    records = harness.read_records()
    assert records["messages"][-1] == expected
    assert (len(records["runs"][0]["inputMessageIds"]), len(records["queuedItems"])) == (2, 1)


def test_recall_removes_queued_item(harness, thread):
    thread.send("one")
    queued = thread.send("two")
    with harness.expect_error_without_write("busy", "only text"):
        thread.send({"parts": [{"type": "data-fare", "data": 1}]})
    assert list_texts(thread.recall(queued.queue_item_id)["messages"]) == ["two"]
    with harness.expect_error_without_write("not_found"):
        thread.recall(queued.queue_item_id)


def test_last_answer_resumes_waiting_run(harness, thread):
    run = thread.send("go")
    with harness.expect_error_without_write("not_allowed", "nothing to wait for"):
        thread.wait(run)
    calls = [make_tool_part(), make_tool_part("c2", "locate"), make_tool_part("c3", "locate")]
    thread.record_step(run, {"parts": calls}, is_open=True)
    with harness.expect_error_without_write("not_allowed", "'c1' must end or be suspended"):
        thread.wait(run)
    thread.suspend(run, "c1", "confirm", "Sure?")
    with harness.expect_error_without_write("not_allowed", "is suspended"):
        thread.record_tool_output(run, "c1", 1)
    confirm_action, locate_action, cancelled_action = actions = thread.wait(run)
    state = thread.get_state()
    message = state["messages"][-1]
    assert [pending_action(state, message, part) for part in message["parts"]] == actions
    assert thread.pending_actions() == actions
    assert (state["activeRunId"], state["runs"][0]["status"]) == (None, "waiting")
    assert confirm_action["payload"] == "Sure?"
    assert "lease" not in harness.read_records()["thread"]
    with harness.expect_error_without_write("invalid"):
        thread.submit_action(confirm_action, "perhaps")
    with harness.expect_error_without_write("not_found"):
        thread.submit_action({**confirm_action, "kind": "client-tool"}, 1)
    with harness.expect_error_without_write("not_allowed"):
        thread.resume()
    assert thread.submit_action(confirm_action, True) is thread.cancel_action(cancelled_action) is None
    with harness.expect_error_without_write("not_found"):
        thread.submit_action(confirm_action, False)
    resumed = harness.open_thread().submit_action(locate_action, "Oban")
    assert thread.begin_tool(resumed, "c1").responses == {"confirm": True}
    parts = thread.get_state()["messages"][-1]["parts"]
    assert (parts[1]["output"], parts[2]["errorText"]) == ("Oban", "cancelled")
    with harness.expect_error_without_write("lease_lost"):
        thread.complete(run)


def test_approvals_are_returned_as_stored(thread):
    run = thread.send("go")
    approval_request_part = make_tool_part(
        state="approval-requested", approval={"id": "a"}, input={"port": "Oban", "seats": 1}
    )
    thread.record_step(run, {"id": "m", "parts": [approval_request_part]})
    assert thread.wait(run) == []
    assert thread.get_state()["messages"][-1]["parts"] == [approval_request_part]
    run = thread.resume()
    approved_part = {
        **approval_request_part,
        "state": "approval-responded",
        "approval": {"id": "a", "approved": True},
    }
    thread.record_step(run, {"id": "m", "parts": [approved_part]})
    assert thread.begin_tool(run, "c1").name == "book"


def test_step_recorded_again_is_updated_and_counted_once(harness, thread):
    run = thread.send("go")
    first = [{"type": "step-start"}, make_tool_part()]
    thread.record_step(run, {"id": "m", "parts": first}, usage=make_usage(5), is_open=True)
    thread.record_tool_data(run, "c1", "progress", 1)
    thread.record_tool_output(run, "c1", 7)
    thread.record_lifecycle(run, "Mind the tide")
    extended_message = {"id": "m", "parts": [*first, {"type": "step-start"}, text_part("Done")]}
    usages = [make_usage(6), {**make_usage(8), "cacheReadTokens": 2}]
    for _ in range(2):
        assert thread.record_step(run, extended_message, usage=usages) == ["m", "m#2"]
    state = thread.get_state()
    expected_usage = {**make_usage(14), "outputTokens": 2, "totalTokens": 16, "cacheReadTokens": 2}
    assert state["usage"] == state["runs"][0]["usage"] == expected_usage
    booking_part = state["messages"][1]["parts"][1]
    assert (booking_part["output"], booking_part["pai"]["toolData"][0]["value"]) == (7, 1)
    assert list_texts(thread.model_context()) == ["go", "Mind the tide", "Done"]
    with harness.expect_error_without_write("invalid", "needs a new id"):
        thread.record_step(run, make_text_message("m#2", "Something else"))


def test_fail_drops_queue_and_stores_safe_error(harness, thread, caplog):
    run = thread.send("go")
    queued = thread.send("next")
    dropped = [{"queueItemId": queued.queue_item_id, "runId": queued.run_id, "reason": "run-failed"}]
    assert thread.fail(run, RuntimeError("password=hunter2")) == dropped
    assert "hunter2" in caplog.text
    assert "hunter2" not in json.dumps(harness.read_records())
    state = thread.get_state()
    error = {"code": "internal_error", "message": "The run failed.", "runId": run.run_id}
    assert state["error"] == state["runs"][0]["error"] == error
    assert (state["queue"]["items"], state["runs"][0]["dropped"], state["activeRunId"]) == ([], dropped, None)
    thread.complete(thread.regenerate())
    thread.trigger("tick")
    assert thread.get_state()["error"] == error
    assert thread.send("queued, but accepted").is_queued
    assert thread.get_state()["error"] is None


@pytest.mark.parametrize("condition", ["running", "expired", "waiting"])
def test_stop_ends_open_parts_and_releases_lease(harness, thread, condition):
    run = thread.send("go")
    parts = [
        {"type": "text", "text": "Par", "state": "streaming"},
        make_tool_part(),
        make_tool_part("c2", state="input-streaming"),
    ]
    thread.record_step(run, {"parts": parts}, is_open=True)
    thread.suspend(run, "c1", "confirm", "Sure?")
    thread.send("next")
    if condition == "waiting":
        thread.wait(run)
    harness.advance_clock(TTL_MS if condition == "expired" else 0)
    assert not thread.stop("another run")
    assert harness.open_thread().stop()
    assert "lease" not in harness.read_records()["thread"]
    text, suspended, interrupted = thread.get_state()["messages"][-1]["parts"]
    assert text["state"] == "done"
    assert (suspended["errorText"], interrupted["errorText"]) == ("run_stopped", "interrupted")
    assert suspended["pai"]["suspensions"][0]["state"] == "cancelled"
    with harness.expect_error_without_write("lease_lost"):
        thread.record_step(run, "late")
    assert thread.admit()


def test_writes_renew_the_lease_and_an_expired_run_is_recovered(harness, thread):
    run = thread.send("go", caller={"user": "ann"})
    for write in (lambda: thread.record_step(run, "Par", is_open=True), lambda: thread.renew(run)):
        harness.advance_clock(TTL_MS - 1)
        assert thread.recover() is None
        write()
    harness.advance_clock(TTL_MS)
    assert thread.get_state()["activeRunId"] is None
    with harness.expect_error_without_write("lease_lost"):
        thread.renew(run)
    recovered = harness.open_thread().recover()
    state = thread.get_state()
    assert (state["activeRunId"], recovered.context["user"]) == (run.run_id, "ann")
    assert state["messages"][-1]["metadata"]["pai"]["status"] == "committed"
    with harness.expect_error_without_write("lease_lost"):
        thread.complete(run)


def test_keep_alive_renews_lease_without_other_writes(harness, thread, monkeypatch):
    run, sleep_durations_seconds = thread.send("go"), []

    def simulate_sleep(seconds):
        harness.advance_clock(int(seconds * 1000))
        sleep_durations_seconds.append(seconds)
        if len(sleep_durations_seconds) == 10:
            thread.complete(run)

    monkeypatch.setattr(driver, "time", SimpleNamespace(sleep=simulate_sleep))
    thread.keep_alive(run)
    assert sum(sleep_durations_seconds) * 1000 > 2 * TTL_MS
    assert thread.get_state()["runs"][0]["status"] == "completed"


def test_regenerate_removes_later_turns_and_keeps_usage(harness, thread):
    with harness.expect_error_without_write("not_found"):
        thread.regenerate()
    first = thread.send(make_text_message("one", "one"))
    thread.send("steer", mode="steer")
    thread.steer(first)
    with harness.expect_error_without_write("busy"):
        thread.regenerate()
    answer_and_complete(thread, first, "a")
    answer_and_complete(thread, regenerated_run := thread.regenerate(), "b")
    answer_and_complete(thread, thread.send("two"), "c")
    assert list_transcript_texts(thread) == ["one", "steer", "b", "two", "c"]
    answer_and_complete(thread, last := thread.regenerate("one"), "d")
    state = thread.get_state()
    assert [
        (run["runId"], run["inputMessageIds"], run.get("regeneratedFromRunId")) for run in state["runs"]
    ] == [
        (first.run_id, ["one"], None),
        (regenerated_run.run_id, [], first.run_id),
        (last.run_id, [], regenerated_run.run_id),
    ]
    assert state["usage"]["inputTokens"] == 40
    assert [(turn["run"]["runId"], list_texts(turn["messages"])) for turn in turns(state)] == [
        (first.run_id, ["one"]),
        (last.run_id, ["d"]),
    ]


def test_admin_lock_blocks_runs_and_allows_admin_messages(harness, thread):
    lock = thread.lock()
    assert thread.send("queued").is_queued
    assert thread.admit() is thread.get_state()["activeRunId"] is None
    for blocked_operation in (thread.lock, lambda: thread.add_admin_messages("no")):
        with harness.expect_error_without_write("busy", "locked"):
            blocked_operation()
    thread.add_admin_messages("Be brief", transcript=False, lock=lock)
    thread.add_admin_messages("Welcome", context=False, lock=lock)
    thread.unlock(lock)
    with harness.expect_error_without_write("lease_lost"):
        thread.add_admin_messages("late", lock=lock)
    thread.admit()
    assert list_transcript_texts(thread) == ["Welcome", "queued"]
    assert list_texts(thread.model_context()) == ["Be brief", "queued"]


def test_thread_without_direct_execution_accepts_only_triggers(harness):
    thread = harness.create_thread(direct_execution_allowed=False)
    thread.complete(thread.trigger("tick"))
    for direct_operation in (lambda: thread.send("hi"), thread.regenerate):
        with harness.expect_error_without_write("not_allowed"):
            direct_operation()
    state = thread.get_state()
    assert (state["runs"][0]["initiator"], any(state["capabilities"].values())) == ("system", False)


def test_generated_title_never_replaces_user_title(thread):
    for text, source in [("a", "generated"), ("b", "user"), ("c", "generated")]:
        thread.set_title(text, source)
    assert thread.get_state()["thread"]["title"] == {"text": "b", "source": "user"}


def build_state_with_secrets(harness):
    thread = harness.create_thread(private_metadata={"a": "SECRET"})
    caller = {
        "user": "SECRET",
        "scope": "SECRET",
        "clientData": "SECRET",
        "clientTools": ["SECRET"],
        "trace": {"SECRET": 1},
    }
    attachments = [{"attachmentId": "a/1", "mediaType": "image/png"}]
    run = thread.send({"parts": []}, attachments=attachments, caller=caller)
    thread.record_step(run, {"parts": [{"type": "reasoning", "id": "r", "text": "Hmm"}, make_tool_part()]})
    thread.record_reasoning_summary(run, "r", "Thought")
    thread.record_tool_data(run, "c1", "progress", 0.5)
    thread.suspend(run, "c1", "confirm", "Sure?")
    thread.send("later", attachments=attachments, caller=caller)
    merged = thread.merge_private_metadata({"b": "SECRET"})
    assert merged == thread.private_metadata() == {"a": "SECRET", "b": "SECRET"}
    records, private_fields = harness.read_records(), {"privateMetadata": {"SECRET": 1}}
    item = records["queuedItems"][0]
    harness.commit_changes(
        *(replace(record | private_fields) for record in records["messages"] + records["runs"]),
        replace(item | {"messages": [item["messages"][0] | private_fields]}),
        release(run.lease_id),
        acquire("SECRET", 9, run.run_id),
    )
    return thread.get_state()


def test_state_contains_no_private_data(harness):
    assert "SECRET" not in json.dumps(build_state_with_secrets(harness))
    assert json.dumps(harness.read_records()).count("SECRET") > 20


def test_reserved_parts_are_folded_and_state_matches_published_schema(harness):
    state = build_state_with_secrets(harness)
    jsonschema.validate(state, SCHEMA)
    [attachment], [reasoning, tool] = (message["parts"] for message in state["messages"])
    assert (attachment["type"], attachment["url"]) == ("file", "attachment:a%2F1")
    assert reasoning["pai"]["summaries"][0]["text"] == "Thought"
    assert tool["pai"]["toolData"][0]["channel"] == "progress"
    assert tool["pai"]["suspensions"][0]["name"] == "confirm"
    tool["pai"]["toolData"][0].pop("channel")
    assert not jsonschema.Draft202012Validator(SCHEMA).is_valid(state)


@pytest.mark.node
def test_sdk_accepts_folded_messages():
    state = build_state_with_secrets(CoreHarness())
    verdicts = validate_with_sdk([*state["messages"], *state["queue"]["items"][0]["messages"]])
    assert [verdict["valid"] for verdict in verdicts] == [True] * 3


def test_watch_follows_commits_and_expiry_and_ends_with_the_thread(harness, thread):
    states, other_handle = thread.watch(interval=0), harness.open_thread()
    assert next(states) == thread.get_state()
    run = other_handle.send("go")
    other_handle.record_step(run, "a")
    assert next(states) == other_handle.refresh()
    harness.advance_clock(TTL_MS)
    assert next(states)["activeRunId"] is None
    other_handle.delete()
    assert list(states) == []
    with expect_core_error("gone"):
        thread.wait_until_idle(run)


def test_wait_until_idle_returns_after_run_completes(harness, thread):
    run, other_handle = thread.send("go"), harness.open_thread()
    harness.store.run_after_next_call("read_thread", lambda: other_handle.complete(run))
    assert thread.wait_until_idle(run, interval=0)["runs"][0]["status"] == "completed"
