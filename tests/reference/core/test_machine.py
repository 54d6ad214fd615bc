"""Two competing handles, compared with a model of the thread's expected state.

One handle uses a conforming variant of the store. Either may reopen under other schemas, lose a request or a
reply, or meet a concurrent commit between its read and its commit. Any ticket may be used again.
"""

import json
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule
from pydantic import create_model

from tests.reference.core.machines import run_machine
from tests.reference.core.providers import ConformingVariantStore, drop_reply, drop_request
from tests.reference.core.support import (
    SCOPE,
    TTL_MS,
    CoreHarness,
    expect_core_error,
    make_text_message,
    make_tool_part,
    make_usage,
)
from threadstore.reference.core import Agent, Suspension, ThreadState, Tool, pending_action, turns
from threadstore.schemas import find_faults

FIELDS = ["port", "harbour"]
CALLER = {"user": "SECRET", "scope": "SECRET", "trace": {"id": "SECRET"}}
handle_indexes = st.sampled_from([0, 1])
# Biased to the newest ticket, because writes with older tickets fail and runs would rarely progress.
ticket_ages = st.sampled_from([0, 0, 0, 0, 1, 2])


class Client(NamedTuple):
    """The handle that makes a rule's calls, and the fault that each of its commits meets."""

    handle_index: int
    injected_fault: str | None


clients = st.builds(Client, handle_indexes, st.sampled_from([None, None, "request", "reply", "conflict"]))


def make_agent(name):
    trip = create_model("Trip", **{name: (str, ...)})
    notes = create_model("Notes", **{name: (int, 0)})
    return Agent(
        "ferry", tools={"book": Tool(input=trip, suspensions={"ask": Suspension()})}, thread_metadata=notes
    )


EVENT_COUNTS = Counter()
AGENTS = {name: make_agent(name) for name in FIELDS}


@dataclass
class ExpectedRun:
    id: str
    inputs: list
    status: str = "running"
    token_count: int = 0
    previous_run_id: str | None = None
    calls: dict = field(default_factory=dict)
    """The state of each call without an outcome, "ready" or "suspended", by id."""


@dataclass
class ExpectedQueueItem:
    ticket: object
    message_id: str
    mode: str


class CompetingHandlesMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.harness = CoreHarness()
        self.fields, self.id_count = ["port", "port"], 0
        self.reset_thread()

    def reset_thread(self):
        self.harness.create_thread(AGENTS["port"], private_metadata={"key": "SECRET"})
        self.handles = [self.open_handle(0), self.open_handle(1)]
        self.watcher, self.watched_position = self.open_handle(0).watch(interval=0), None
        self.transcript, self.runs, self.queue, self.tickets = [], [], [], []
        self.lease_holder, self.lease_remaining_ms, self.error, self.token_count = None, 0, None, 0
        self.input_field_by_call, self.metadata = {}, {"port": 0}

    def open_handle(self, handle_index):
        store = ConformingVariantStore(self.harness.store) if handle_index else self.harness.store
        return self.harness.make_core(AGENTS[self.fields[handle_index]], store).open(SCOPE, "t")

    def make_id(self):
        self.id_count += 1
        return f"n{self.id_count}"

    @property
    def run(self):
        return self.runs[-1] if self.runs and self.runs[-1].status in ("running", "waiting") else None

    @property
    def can_start_run(self):
        return not self.run and not self.lease_holder

    def call_operation(self, client, operation, *arguments, expected_code=None, **options):
        """Call an operation. Assert that it commits at most once, and writes nothing if it fails."""
        method, harness = getattr(self.handles[client.handle_index], operation), self.harness
        if expected_code:
            EVENT_COUNTS[f"{operation} rejected"] += 1
            with harness.expect_error_without_write(expected_code):
                method(*arguments, **options)
            return None

        if client.injected_fault == "conflict":
            other_handle = self.handles[1 - client.handle_index]
            harness.store.run_before_next_call("commit", lambda: other_handle.set_title("conflict"))
        elif client.injected_fault:
            hook = drop_request if client.injected_fault == "request" else drop_reply
            harness.store.intercept_next_call("commit", hook)
        revision_before = harness.read_records()["thread"]["version"]["revision"]
        try:
            return method(*arguments, **options)
        finally:
            harness.store.hooks.clear()
            commit_count = harness.read_records()["thread"]["version"]["revision"] - revision_before
            assert commit_count in (0, 2 if client.injected_fault in ("request", "conflict") else 1)
            EVENT_COUNTS[operation] += bool(commit_count)

    def write_with_ticket(self, client, ticket_age, operation, *arguments, **options):
        """Write with the ticket at `ticket_age`. Return whether it held the lease, and the result."""
        ticket = self.tickets[-1 - ticket_age % len(self.tickets)]
        holds_lease = ticket == self.lease_holder
        expected_code = None if holds_lease else "lease_lost"
        result = self.call_operation(
            client, operation, ticket, *arguments, expected_code=expected_code, **options
        )
        self.lease_remaining_ms = TTL_MS if holds_lease else self.lease_remaining_ms
        return holds_lease, result

    def record_lease_grant(self, ticket, run=None):
        self.runs += [run] if run else []
        assert (ticket.run_id, ticket.context["user"]) == (self.runs[-1].id, "SECRET")
        self.runs[-1].status, self.lease_holder, self.lease_remaining_ms = "running", ticket, TTL_MS
        self.tickets.append(ticket)

    def record_run_end(self, status):
        self.run.status = status
        self.lease_holder = self.lease_holder if self.lease_holder not in self.tickets else None

    @rule(
        client=clients,
        operation=st.sampled_from(["send", "trigger"]),
        mode=st.sampled_from(["queue", "steer"]),
    )
    def send_message(self, client, operation, mode):
        message = make_text_message(self.make_id(), "hi")
        ticket = self.call_operation(client, operation, message, mode=mode, caller=CALLER)
        assert ticket.is_queued == (not self.can_start_run or bool(self.queue))
        self.error = None if operation == "send" else self.error
        if ticket.is_queued:
            self.queue.append(ExpectedQueueItem(ticket, message["id"], mode))
        else:
            self.transcript.append(message["id"])
            self.record_lease_grant(ticket, ExpectedRun(ticket.run_id, [message["id"]]))

    @precondition(lambda self: self.queue)
    @rule(client=clients)
    def admit_item(self, client):
        ticket = self.call_operation(client, "admit")
        assert bool(ticket) == self.can_start_run
        if ticket:
            item = self.queue.pop(0)
            self.transcript.append(item.message_id)
            self.record_lease_grant(ticket, ExpectedRun(item.ticket.run_id, [item.message_id]))

    @precondition(lambda self: self.queue and self.tickets)
    @rule(client=clients, ticket_age=ticket_ages)
    def steer_run(self, client, ticket_age):
        lease_remaining_ms = self.lease_remaining_ms
        steering = [item for item in self.queue if item.mode == "steer"][:1]
        holds_lease, ids = self.write_with_ticket(client, ticket_age, "steer")
        if holds_lease:
            assert ids == [item.message_id for item in steering]
            self.queue = [item for item in self.queue if item not in steering]
            self.transcript += ids
            self.run.inputs += ids
            self.lease_remaining_ms = TTL_MS if ids else lease_remaining_ms

    @precondition(lambda self: self.queue)
    @rule(client=clients, index=st.integers(0, 3))
    def recall_item(self, client, index):
        item = self.queue.pop(index % len(self.queue))
        self.call_operation(client, "recall", item.ticket.queue_item_id)

    @precondition(lambda self: self.tickets)
    @rule(
        client=clients,
        ticket_age=ticket_ages,
        token_count=st.integers(1, 9),
        is_open=st.booleans(),
        should_suspend=st.booleans(),
    )
    def record_step(self, client, ticket_age, token_count, is_open, should_suspend):
        name = self.make_id()
        tool_input = {self.fields[client.handle_index]: "Oban", "unknown": 1}
        step = {"id": name, "parts": [make_tool_part(name, input=tool_input)]}
        holds_lease, _ = self.write_with_ticket(
            client, ticket_age, "record_step", step, usage=make_usage(token_count), is_open=is_open
        )
        if holds_lease:
            self.transcript.append(name)
            self.input_field_by_call[name] = self.fields[client.handle_index]
            self.run.token_count += token_count
            self.token_count += token_count
            self.run.calls[name] = "suspended" if should_suspend else "ready"
            if should_suspend:
                self.write_with_ticket(
                    client._replace(injected_fault=None), ticket_age, "suspend", name, "ask"
                )

    @precondition(lambda self: self.lease_holder in self.tickets and self.run.calls)
    @rule(client=clients)
    def run_tools_and_wait(self, client):
        for name in [name for name, state in self.run.calls.items() if state == "ready"]:
            del self.run.calls[name]
            if self.input_field_by_call[name] == self.fields[client.handle_index]:
                _, call = self.write_with_ticket(client, 0, "begin_tool", name)
                assert call.input.model_dump() == {self.fields[client.handle_index]: "Oban"}
                self.write_with_ticket(client, 0, "record_tool_output", name)
            else:
                EVENT_COUNTS["tool_input_invalid"] += 1
                with expect_core_error("tool_input_invalid"):
                    self.call_operation(client, "begin_tool", self.lease_holder, name)
                self.lease_remaining_ms = TTL_MS
        if self.run.calls:
            self.write_with_ticket(client, 0, "wait")
            self.run.status, self.lease_holder = "waiting", None

    @precondition(lambda self: self.run and self.run.status == "waiting")
    @rule(client=clients, operation=st.sampled_from(["submit_action", "cancel_action"]))
    def answer_action(self, client, operation):
        action = self.handles[client.handle_index].pending_actions()[-1]
        expected_code = "busy" if self.lease_holder else None
        ticket = self.call_operation(client, operation, action, expected_code=expected_code)
        if not self.lease_holder:
            del self.run.calls[action["toolCallId"]]
            if operation == "submit_action":
                self.run.calls[action["toolCallId"]] = "ready"
            assert bool(ticket) == ("suspended" not in self.run.calls.values())
            if ticket:
                self.record_lease_grant(ticket)

    @precondition(lambda self: self.tickets)
    @rule(client=clients, ticket_age=ticket_ages, operation=st.sampled_from(["complete", "fail", "stop"]))
    def end_run(self, client, ticket_age, operation):
        if operation == "stop":
            assert self.call_operation(client, "stop") == bool(self.run)
            if self.run:
                self.record_run_end("stopped")
        elif operation == "complete":
            if self.write_with_ticket(client, ticket_age, "complete")[0]:
                self.record_run_end("completed")
        else:
            holds_lease, dropped = self.write_with_ticket(client, ticket_age, "fail", RuntimeError("SECRET"))
            if holds_lease:
                assert [item["runId"] for item in dropped] == [item.ticket.run_id for item in self.queue]
                self.queue, self.error = [], self.run.id
                self.record_run_end("failed")

    @precondition(lambda self: self.runs)
    @rule(client=clients, index=st.integers(0, 3))
    def regenerate_answer(self, client, index):
        inputs = [(run_index, name) for run_index, run in enumerate(self.runs) for name in run.inputs]
        run_index, target = inputs[-1 - index % len(inputs)]
        expected_code = None if self.can_start_run else "busy"
        ticket = self.call_operation(client, "regenerate", target, caller=CALLER, expected_code=expected_code)
        if ticket:
            del self.transcript[self.transcript.index(target) + 1 :]
            later_turns = [
                later_index
                for later_index, run in enumerate(self.runs)
                if later_index > run_index and not run.previous_run_id
            ]
            del self.runs[min(later_turns, default=len(self.runs)) :]
            self.error = self.error if self.error in [run.id for run in self.runs] else None
            for run in self.runs:
                run.inputs = [name for name in run.inputs if name in self.transcript]
            self.record_lease_grant(ticket, ExpectedRun(ticket.run_id, [], previous_run_id=self.runs[-1].id))

    @precondition(lambda self: self.run)
    @rule(client=clients)
    def recover_run(self, client):
        ticket = self.call_operation(client, "recover")
        assert bool(ticket) == (self.run.status == "running" and not self.lease_holder)
        if ticket:
            self.record_lease_grant(ticket)

    @precondition(lambda self: self.lease_holder)
    @rule(ms=st.sampled_from([1, TTL_MS - 1, TTL_MS]))
    def advance_clock(self, ms):
        self.harness.advance_clock(ms)
        self.lease_remaining_ms -= ms
        self.lease_holder = self.lease_holder if self.lease_remaining_ms > 0 else None

    @rule(client=clients)
    def toggle_admin_lock(self, client):
        if self.lease_holder and self.lease_holder not in self.tickets:
            expected_code = "busy" if self.run else None
            message_ids = self.call_operation(
                client, "add_admin_messages", "note", lock=self.lease_holder, expected_code=expected_code
            )
            self.transcript += message_ids or []
            self.lease_holder = self.call_operation(client, "unlock", self.lease_holder)
        elif lock := self.call_operation(client, "lock", expected_code="busy" if self.lease_holder else None):
            self.lease_holder, self.lease_remaining_ms = lock, TTL_MS

    @rule(client=clients, name=st.sampled_from(FIELDS), value=st.sampled_from([1, "2", "bad"]))
    def change_schemas_and_merge(self, client, name, value):
        self.fields[client.handle_index] = name
        self.handles[client.handle_index] = self.open_handle(client.handle_index)
        expected_code = "invalid" if value == "bad" else None
        if self.call_operation(client, "merge_metadata", {name: value}, expected_code=expected_code):
            self.metadata[name] = int(value)

    @precondition(lambda self: len(self.runs) > 2)
    @rule(handle_index=handle_indexes)
    def recreate_thread(self, handle_index):
        stale_handle = self.handles[1 - handle_index]
        self.handles[handle_index].delete()
        self.reset_thread()
        with self.harness.expect_error_without_write("gone"):
            stale_handle.send("late")

    @invariant()
    def check_readers_match_model(self):
        state, other_state = self.get_checked_state(0), self.get_checked_state(1)
        assert state == self.handles[0].refresh()
        assert other_state == {
            **state,
            "thread": {**state["thread"], "version": other_state["thread"]["version"]},
        }
        assert [message["id"] for message in state["messages"]] == self.transcript
        assert [item["messages"][0]["id"] for item in state["queue"]["items"]] == [
            item.message_id for item in self.queue
        ]
        assert [
            (
                run["runId"],
                run["inputMessageIds"],
                run["status"],
                run["usage"]["inputTokens"],
                run.get("regeneratedFromRunId"),
            )
            for run in state["runs"]
        ] == [(run.id, run.inputs, run.status, run.token_count, run.previous_run_id) for run in self.runs]
        assert state["thread"]["status"] == (self.run.status if self.run else "idle")
        assert state["activeRunId"] == getattr(self.lease_holder, "run_id", None)
        assert state["usage"]["inputTokens"] == self.token_count
        assert state["thread"]["metadata"] == self.metadata
        assert (state["error"] and state["error"]["runId"]) == self.error
        assert state["capabilities"]["canRegenerate"] == (self.can_start_run and bool(self.runs))
        self.check_views(state)

    def get_checked_state(self, handle_index):
        self.harness.warnings.clear()
        state, name = self.handles[handle_index].get_state(), self.fields[handle_index]
        drifted = [
            message_id
            for message_id in self.transcript
            if self.input_field_by_call.get(message_id, name) != name
        ]
        if set(self.metadata) != {name}:
            drifted.insert(0, "t")
        assert [warning.record_id for warning in self.harness.warnings] == drifted
        text = json.dumps(state)
        assert "SECRET" not in text
        assert not any(f'"{ticket.lease_id}"' in text for ticket in self.tickets)
        assert find_faults(ThreadState, state) == []
        return state

    def check_views(self, state):
        messages = state["messages"]
        assert [message for turn in turns(state) for message in turn["messages"]] == messages
        pending_message_ids = [
            message["id"]
            for message in messages
            for part in message["parts"]
            if pending_action(state, message, part)
        ]
        waiting = self.run.calls if self.run and self.run.status == "waiting" else {}
        assert pending_message_ids == [name for name in self.transcript if waiting.get(name) == "suspended"]
        unanswered_ids = {
            message["id"] for message in messages if message["parts"][0].get("state") == "input-available"
        }
        assert unanswered_ids == set(self.run.calls if self.run else ())
        open_messages = [message for message in messages if message["metadata"]["pai"]["status"] == "open"]
        assert len(open_messages) <= (state["thread"]["status"] == "running")
        state_position = (state["thread"]["version"], state["activeRunId"])
        if state_position != self.watched_position:
            assert next(self.watcher) == state
            self.watched_position = state_position


@pytest.mark.parametrize("example_count", [30, pytest.param(400, marks=pytest.mark.exhaustive)])
def test_competing_handles_match_model(example_count):
    EVENT_COUNTS.clear()
    run_machine(CompetingHandlesMachine, example_count, step_count=60)
    expected_events = {"send", "recall", "record_step", "record_step rejected"}
    if example_count > 100:
        expected_events |= {"admit", "stop", "regenerate", "steer", "wait", "fail", "recover"}
        expected_events |= {"submit_action", "cancel_action", "tool_input_invalid"}
    assert expected_events <= set(+EVENT_COUNTS)
