"""What remains after a run ends, is removed, or is steered into another run."""

import pytest
from pydantic import BaseModel, model_validator

from tests.reference.core.support import (
    TTL_MS,
    UNTYPED_AGENT,
    list_texts,
    make_text_message,
    make_tool_part,
    make_tool_step,
)
from threadstore.reference.core import Agent, Ticket

ERROR = {"code": "overloaded", "message": "Busy"}


@pytest.mark.parametrize(
    ("operation", "condition", "error_text"),
    [
        ("stop", "running", "run_stopped"),
        ("stop", "waiting", "run_stopped"),
        ("stop", "expired", "run_stopped"),
        ("complete", "running", "run_completed"),
        ("fail", "running", "run_failed"),
    ],
)
def test_ended_run_has_no_pending_approval(harness, thread, operation, condition, error_text):
    run = thread.send("go")
    granted, denied = {"id": "a2", "approved": True}, {"id": "a3", "approved": False}
    thread.record_step(run, make_tool_step("c1", state="approval-requested", approval={"id": "a1"}))
    answered = [
        make_tool_part(approval["id"], state="approval-responded", approval=approval)
        for approval in (granted, denied)
    ]
    thread.record_step(run, {"parts": answered})
    if condition == "waiting":
        thread.wait(run)
    harness.advance_clock(TTL_MS if condition == "expired" else 0)
    getattr(thread, operation)(*{"stop": (), "complete": (run,), "fail": (run, ERROR)}[operation])
    parts = [part for message in thread.model_context()[1:] for part in message["parts"]]
    assert [(part["state"], part.get("errorText"), part.get("approval")) for part in parts] == [
        ("output-error", error_text, None),
        ("output-error", error_text, granted),
        ("output-denied", None, denied),
    ]


@pytest.mark.parametrize(("input_id", "is_error_kept"), [("first", False), ("second", True)])
def test_regenerate_clears_error_only_if_it_removes_the_failed_run(harness, thread, input_id, is_error_kept):
    thread.complete(thread.send(make_text_message("first", "1")))
    failed_run = thread.send(make_text_message("second", "2"))
    thread.fail(failed_run, ERROR)
    thread.regenerate(input_id)
    expected = ERROR | {"runId": failed_run.run_id} if is_error_kept else None
    assert thread.get_state()["error"] == harness.read_records()["thread"].get("error") == expected


@pytest.mark.parametrize("is_steered_before_wait", [True, False])
@pytest.mark.parametrize("ending", ["complete", "fail"])
def test_send_wait_read_finds_the_answer_to_steered_input(harness, thread, is_steered_before_wait, ending):
    run, worker = thread.send("one"), harness.open_thread()
    sent = thread.trigger("two", mode="steer", transcript=False)
    ticket = Ticket(sent.run_id, sent.queue_item_id)
    tickets = {ticket}
    thread.send("dropped on failure")
    actions = [
        lambda: worker.steer(run),
        lambda: worker.record_step(run, "answer"),
        lambda: worker.complete(run) if ending == "complete" else worker.fail(run, ERROR),
    ]
    if is_steered_before_wait:
        actions.pop(0)()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("threadstore.reference.core.driver.time.sleep", lambda seconds: actions.pop(0)())
        state = thread.wait_until_idle(ticket)
    messages = [
        message for message in state["messages"] if message["metadata"]["pai"]["runId"] == ticket.run_id
    ]
    assert (list_texts(messages), state["activeRunId"], actions) == (["one", "answer"], None, [])
    assert ticket in tickets and ticket.is_queued


class RunOptions(BaseModel):
    language: str = "en"
    minimum: int = 0
    maximum: int = 9

    @model_validator(mode="after")
    def check_order(self):
        assert self.minimum <= self.maximum
        return self


@pytest.mark.parametrize("run_metadata", [{"minimum": "2"}, RunOptions(minimum=2)])
def test_steer_merges_only_the_run_metadata_that_the_sender_set(harness, run_metadata):
    thread = harness.create_thread(Agent("ferry", run_metadata=RunOptions))
    run = thread.send("one", run_metadata={"language": "gd"})
    thread.send("two", mode="steer", run_metadata=run_metadata)
    thread.steer(run)
    assert thread.get_state()["runs"][0]["metadata"] == {"language": "gd", "minimum": 2, "maximum": 9}


def test_steer_warns_of_conflicting_run_metadata_and_admits_the_input(harness):
    thread = harness.create_thread(Agent("ferry", run_metadata=RunOptions))
    run = thread.send("one", run_metadata={"maximum": 1})
    thread.send("two", mode="steer", run_metadata={"minimum": 2})
    assert thread.steer(run)
    assert harness.open_thread(UNTYPED_AGENT).get_state()["runs"][0]["metadata"]["minimum"] == 0
    assert ["was not merged" in warning.reason for warning in harness.warnings] == [True]
