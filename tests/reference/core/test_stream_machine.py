"""A stream, with any other operation, interruption or clock advance between any two of its chunks."""

import itertools
import re
from collections import Counter
from unittest import mock

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from tests.reference.core.machines import run_machine
from tests.reference.core.providers import ConformingVariantStore, drop_reply, drop_request
from tests.reference.core.stream_drivers import (
    DRIVER_CLASSES,
    END_OF_STREAM,
    make_payment_chunk,
    make_text_chunks,
)
from tests.reference.core.support import (
    PAYMENT_AGENT,
    TTL_MS,
    CoreHarness,
    expect_core_error,
    list_texts,
    make_text_message,
)
from threadstore.reference.core import CoreError, StreamResult, ThreadState
from threadstore.schemas.validation import find_shape_faults

EVENT_COUNTS = Counter()
# Two such pauses fit in one TTL with the margin that a stream needs, and three do not.
PAUSE_MS = TTL_MS * 45 // 100
SDK_USAGE = {"inputTokens": 1, "inputTokenDetails": {"noCacheTokens": 1}, "outputTokenDetails": {}}
INVALID_CHUNKS = [
    make_payment_chunk("invalid", amount="many"),
    {"type": "data-receipt", "data": {}},
    {"type": "data-undeclared", "data": 1},
    {"type": "file", "url": 7},
    {"type": "finish-step", "usage": {"tokens": 1}},
    {"type": "message-metadata", "messageMetadata": {"rating": "high"}},
    {"type": "text-delta", "id": "t", "delta": "x", "providerMetadata": 7},
    {"type": "text-delta", "id": "unknown", "delta": "x"},
]
CHUNK_KINDS = ["text", "step", "reset", "data", "metadata"]
CHUNK_KINDS += ["call", "streamed call", "complete input", "approval", "answer", "output"]
indexes = st.integers(0, 5)
stream_options = {"driver_class": st.sampled_from(DRIVER_CLASSES), "flush_every": st.sampled_from([32, 3, 1])}


class StillWaitingError(Exception):
    pass


def raise_still_waiting(perform_call):
    raise StillWaitingError


def list_words(state):
    return re.findall(r"<\d+>", "".join(list_texts(state["messages"])))


def list_calls(state, run_id=None):
    messages = [
        message for message in state["messages"] if run_id in (None, message["metadata"]["pai"]["runId"])
    ]
    return [part for message in messages for part in message["parts"] if "toolCallId" in part]


class StreamMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.stream = self.run = self.clock_patch = None
        self.serials = itertools.count()
        self.idle_ms = 0
        self.tickets = {}
        # What must be stored from now on, until a regeneration removes its message.
        self.words, self.inputs, self.outputs, self.ratings, self.receipts = set(), {}, {}, {}, {}

    @initialize(uses_variant=st.booleans(), **stream_options)
    def create_thread(self, uses_variant, **options):
        self.harness = CoreHarness(wrap_store=ConformingVariantStore) if uses_variant else CoreHarness()
        self.clock_patch = mock.patch(
            "threadstore.reference.core.streaming.lease_monitor.monotonic",
            lambda: self.harness.elapsed_ms / 1000,
        )
        self.clock_patch.start()
        self.thread = self.harness.create_thread(PAYMENT_AGENT)
        self.start_stream(**options)

    def teardown(self):
        if self.stream:
            self.stream.feed_items(END_OF_STREAM)
        if self.clock_patch:
            self.clock_patch.stop()

    def get_state(self):
        return self.thread.get_state()

    def is_lease_held(self, run):
        lease = self.harness.read_records()["thread"].get("lease", {})
        return bool(run and lease.get("leaseId") == run.lease_id and self.get_state()["activeRunId"])

    def track_run(self, ticket):
        if ticket and not ticket.is_queued:
            self.run, self.idle_ms = ticket, 0

    def acquire_lease(self):
        """Acquire a live lease with the operation that the thread's status requires."""
        status = self.get_state()["thread"]["status"]
        if status == "idle":
            self.track_run(self.thread.admit() or self.send_message("queue"))
        elif status == "running":
            self.track_run(self.thread.recover())
        else:
            actions = self.thread.pending_actions()
            tickets = [self.thread.submit_action(action, True) for action in actions]
            self.track_run(tickets[-1] if tickets else self.thread.resume())

    def send_message(self, mode):
        message = make_text_message(f"input{next(self.serials)}", "hi")
        ticket = self.tickets[message["id"]] = self.thread.send(message, mode=mode)
        return ticket

    def make_word(self):
        return f"<{next(self.serials)}>"

    def ensure_stream(self):
        """Start a stream if there is none, so that few steps of a sequence are without one."""
        if not self.stream:
            self.start_stream(**self.stream_options)

    @rule(**stream_options)
    def start_stream(self, driver_class, flush_every):
        if self.stream:
            self.end_stream("end")
        self.stream_options = {"driver_class": driver_class, "flush_every": flush_every}
        self.acquire_lease()
        self.stream = driver_class(self.harness, PAYMENT_AGENT, self.run, flush_every=flush_every)
        self.stream_run, self.accepted_words, self.accepted_tokens = self.run, [], 0
        self.initial_tokens = self.get_state()["usage"]["inputTokens"]
        self.feed_chunks(make_text_chunks(self.make_word()))

    def feed_chunks(self, chunks, expected_code=None):
        for chunk in chunks:
            if not self.stream:
                return
            was_held = self.is_lease_held(self.stream_run)
            self.stream.feed_items(chunk)
            self.accepted_tokens += chunk.get("usage") is SDK_USAGE
            if self.stream.outcome is None:
                if chunk["type"] in ("start-step", "reset-step"):
                    self.step_words, self.streaming_call_ids = [], []
                elif "delta" in chunk:
                    self.accepted_words.append(chunk["delta"])
                    self.step_words.append(chunk["delta"])
                self.idle_ms = 0 if was_held else self.idle_ms
            elif isinstance(self.stream.outcome, self.stream.interrupt_type):
                EVENT_COUNTS["interrupted in a call"] += 1
                self.check_ended_stream(was_held)
            else:
                allowed_codes = [expected_code] if was_held else [expected_code, "lease_lost"]
                error = self.stream.outcome
                assert isinstance(error, CoreError) and error.code in allowed_codes, (
                    f"valid chunk rejected: {error!r}"
                )
                EVENT_COUNTS[error.code] += 1
                self.check_ended_stream(was_held)

    def check_ended_stream(self, was_held):
        self.stream = None
        self.harness.store.hooks.clear()
        if was_held:
            state, accepted = self.get_state(), self.accepted_words
            assert [word for word in list_words(state) if word in accepted] == accepted, "accepted text lost"
            assert state["usage"]["inputTokens"] == self.initial_tokens + self.accepted_tokens, (
                "usage is wrong"
            )

    def feed_kind(self, kind):
        serial, calls = next(self.serials), list_calls(self.get_state(), self.stream_run.run_id)
        call_id = f"call{serial}"
        executable_calls = [
            call
            for call in calls
            if call["state"] == "input-available"
            or (call.get("approval", {}).get("approved") and not call["state"].startswith("output-"))
        ]
        approval_requests = [call for call in calls if call["state"] == "approval-requested"]
        expected_code = None
        match kind:
            case "step":
                ending = [{"type": "text-end", "id": "t"}, {"type": "finish-step", "usage": SDK_USAGE}]
                chunks = [*ending, *make_text_chunks(self.make_word())]
            case "reset":
                self.accepted_words = [word for word in self.accepted_words if word not in self.step_words]
                self.words -= set(self.step_words)
                chunks = [{"type": "reset-step"}, {"type": "text-start", "id": "t"}]
            case "complete input" if self.streaming_call_ids:
                chunks = [make_payment_chunk(self.streaming_call_ids.pop())]
            case "call":
                chunks = [make_payment_chunk(call_id)]
            case "streamed call":
                self.streaming_call_ids.append(call_id)
                partial_input = '{"amount":' + "9" * 19
                chunks = [
                    {"type": "tool-input-start", "toolCallId": call_id, "toolName": "pay"},
                    {"type": "tool-input-delta", "toolCallId": call_id, "inputTextDelta": partial_input},
                    {"type": "text-delta", "id": "t", "delta": self.make_word()},
                ]
            case "approval":
                request = {"type": "tool-approval-request", "toolCallId": call_id, "approvalId": call_id}
                chunks = [make_payment_chunk(call_id), request]
            case "answer" if approval_requests:
                approval_id = approval_requests[0]["approval"]["id"]
                chunks = [
                    {"type": "tool-approval-response", "approvalId": approval_id, "approved": serial % 2 == 0}
                ]
            case "output" if executable_calls:
                call = executable_calls[0]
                chunks = [
                    {"type": "tool-output-available", "toolCallId": call["toolCallId"], "output": serial}
                ]
                expected_code = "not_allowed" if self.is_suspended(call) else None
            case "data":
                chunks = [{"type": "data-receipt", "id": call_id, "data": {"amount": serial}}]
            case "metadata":
                chunks = [
                    {"type": "message-metadata", "messageMetadata": {"model": call_id, "rating": -serial}}
                ]
            case _:
                chunks = [{"type": "text-delta", "id": "t", "delta": self.make_word()}]
        self.feed_chunks(chunks, expected_code)

    @staticmethod
    def is_suspended(call):
        return any(
            suspension["state"] == "pending" for suspension in call.get("pai", {}).get("suspensions", ())
        )

    @rule(
        kinds=st.lists(st.sampled_from(CHUNK_KINDS), min_size=1, max_size=4),
        pause_ms=st.sampled_from([PAUSE_MS, 0]),
        store_fault=st.sampled_from([None, None, drop_request, drop_reply]),
    )
    def feed_valid_chunks(self, kinds, pause_ms, store_fault):
        self.ensure_stream()
        if store_fault:
            self.harness.store.intercept_next_call("commit", store_fault)
        for kind in kinds:
            if self.stream:
                self.advance_clock(pause_ms)
                self.feed_kind(kind)
                self.check_lease()
        self.harness.store.hooks.clear()

    @rule(chunk=st.sampled_from(INVALID_CHUNKS))
    def feed_invalid_chunk(self, chunk):
        self.ensure_stream()
        self.feed_chunks([chunk], "invalid")
        if self.stream:
            self.end_stream("rejection")

    @rule(
        cause=st.sampled_from(["interrupt", "end", "iterator error"]), last_kind=st.sampled_from(CHUNK_KINDS)
    )
    def feed_and_end_stream(self, cause, last_kind):
        self.ensure_stream()
        self.feed_kind(last_kind)
        if self.stream:
            self.end_stream(cause)

    def end_stream(self, cause):
        was_held, stream = self.is_lease_held(self.stream_run), self.stream
        if cause == "interrupt":
            stream.interrupt_stream()
            expected_type = stream.interrupt_type
        elif cause == "iterator error":
            stream.feed_items(ConnectionError())
            expected_type = ConnectionError
        else:
            stream.feed_items(END_OF_STREAM)
            expected_type = StreamResult if was_held and cause == "end" else CoreError
        EVENT_COUNTS[cause] += 1
        self.check_ended_stream(was_held)
        assert isinstance(stream.outcome, expected_type), f"wrong outcome: {stream.outcome!r}"

    @rule(kind=st.sampled_from(["step", "call"]), is_call_performed=st.booleans())
    def interrupt_commit(self, kind, is_call_performed):
        self.ensure_stream()
        self.harness.store.intercept_next_call("commit", self.stream.make_interrupt_hook(is_call_performed))
        self.feed_kind(kind)

    @rule(ms=st.sampled_from([PAUSE_MS, PAUSE_MS, TTL_MS]))
    def advance_clock(self, ms):
        self.harness.advance_clock(ms)
        self.idle_ms += ms

    def list_executable_calls(self):
        calls = list_calls(self.get_state(), self.run.run_id) if self.is_lease_held(self.run) else []
        return [call for call in calls if call["state"] == "input-available" and not self.is_suspended(call)]

    def execute_call(self, call, should_suspend=False):
        call_id = call["toolCallId"]
        assert self.thread.begin_tool(self.run, call_id).input.model_dump() == call["input"]
        EVENT_COUNTS["suspend" if should_suspend else "output"] += 1
        if should_suspend:
            self.thread.suspend(self.run, call_id, "confirm")
        else:
            self.outputs[call_id] = next(self.serials)
            self.thread.record_tool_output(self.run, call_id, self.outputs[call_id])

    @rule(should_suspend=st.booleans(), next_kind=st.sampled_from(["text", "output", "approval"]))
    def execute_tool(self, should_suspend, next_kind):
        self.ensure_stream()
        if not self.list_executable_calls():
            self.feed_kind("call")
        for call in self.list_executable_calls()[-1:]:
            self.execute_call(call, should_suspend)
            self.feed_kind(next_kind)

    @rule(index=indexes, next_kind=st.sampled_from(["call", "metadata", "text"]))
    def merge_rating(self, index, next_kind):
        self.ensure_stream()
        messages = self.get_state()["messages"]
        message_id = messages[-1 - index % len(messages)]["id"]
        merged = self.thread.merge_message_metadata(message_id, {"rating": index + 1})
        self.ratings[message_id] = merged["rating"]
        self.feed_kind(next_kind)

    @rule(operation=st.sampled_from(["record_step", "record_lifecycle"]))
    def record_other_message(self, operation):
        if self.is_lease_held(self.run):
            getattr(self.thread, operation)(self.run, self.make_word())

    @rule(mode=st.sampled_from(["queue", "steer"]), should_steer=st.booleans())
    def send_and_steer(self, mode, should_steer):
        self.track_run(self.send_message(mode))
        if should_steer and self.is_lease_held(self.run):
            EVENT_COUNTS["steer"] += len(self.thread.steer(self.run))

    @rule(should_end_stream=st.booleans())
    def wait_for_answers(self, should_end_stream):
        self.feed_kind("approval")
        if self.stream and should_end_stream:
            self.end_stream("end")
        for call in self.list_executable_calls():
            self.execute_call(call)
        calls = list_calls(self.get_state(), self.run.run_id)
        has_pending_request = any(
            call["state"] == "approval-requested" or self.is_suspended(call) for call in calls
        )
        if has_pending_request and self.is_lease_held(self.run):
            self.thread.wait(self.run)
            EVENT_COUNTS["wait"] += 1

    @rule(operation=st.sampled_from(["stop", "complete", "fail", "fail"]), should_restart=st.booleans())
    def end_run(self, operation, should_restart):
        if operation == "stop":
            self.thread.stop()
        elif self.is_lease_held(self.run):
            arguments = [{"code": "overloaded", "message": "Busy"}] if operation == "fail" else []
            getattr(self.thread, operation)(self.run, *arguments)
        if should_restart:
            self.acquire_lease()

    @rule(index=indexes, endings=st.lists(st.sampled_from(["fail", "stop", "complete"]), max_size=2))
    def regenerate(self, index, endings):
        """End the current run and perhaps one more, so that there are later turns to remove."""
        for count, operation in enumerate(endings, 1):
            self.end_run(operation, should_restart=count < len(endings))
        state = self.get_state()
        input_ids = [message["id"] for message in state["messages"] if message["role"] == "user"]
        input_id = input_ids[index % len(input_ids)]
        if state["thread"]["status"] != "idle":
            with expect_core_error("busy"):
                self.thread.regenerate(input_id)
            return
        self.track_run(self.thread.regenerate(input_id))
        EVENT_COUNTS["regenerate"] += 1
        state = self.get_state()
        assert state["messages"][-1]["id"] == input_id
        self.words = set(list_words(state))

    @invariant()
    def check_lease(self):
        state = self.get_state()
        if state["thread"]["status"] == "running" and self.idle_ms <= 2 * PAUSE_MS:
            assert state["activeRunId"] == self.run.run_id, "lease lost while producing"

    @invariant()
    def check_stored_values_are_stable(self):
        state = self.get_state()
        assert state == self.harness.open_thread(PAYMENT_AGENT).refresh()
        assert (find_shape_faults(ThreadState, state), self.harness.warnings) == ([], [])
        words = list_words(state)
        assert len(set(words)) == len(words) and self.words <= set(words), "stored text lost or repeated"
        self.words = set(words)
        for call in list_calls(state):
            call_id = call["toolCallId"]
            if call["state"] != "input-streaming" and "input" in call:
                assert self.inputs.setdefault(call_id, call["input"]) == call["input"], "tool input changed"
            assert call_id not in self.outputs or call.get("output") == self.outputs[call_id], "output undone"
        for message in state["messages"]:
            rating = message["metadata"]["rating"]
            assert rating == self.ratings.get(message["id"], rating), "merge undone"
            for part in message["parts"]:
                if part["type"] == "data-receipt":
                    assert self.receipts.setdefault(part["id"], part["data"]) == part["data"], "data changed"

    @invariant()
    def check_ended_runs(self):
        state = self.get_state()
        run_ids = [run["runId"] for run in state["runs"]]
        for error in (state["error"], self.harness.read_records()["thread"].get("error")):
            assert not error or error["runId"] in run_ids, "error names a missing run"
        for run in state["runs"]:
            for call in list_calls(state, run["runId"]) if "endedAt" in run else ():
                assert call["state"].startswith("output-") and not self.is_suspended(call), (
                    "call left pending"
                )

    @invariant()
    def check_send_wait_read(self):
        state = self.get_state()
        run_ids = {message["id"]: message["metadata"]["pai"]["runId"] for message in state["messages"]}
        # The latest two inputs suffice, as each is the latest at some time.
        for message_id in [input_id for input_id in self.tickets if input_id in run_ids][-2:]:
            # More reads than one poll of this thread needs, even in pages of two records.
            read_limit = len(state["messages"]) + len(state["runs"]) + len(state["queue"]["items"]) + 4
            hooks = [lambda perform_call: perform_call()] * read_limit + [raise_still_waiting]
            self.harness.store.hooks = [("read_thread", hook) for hook in hooks]
            try:
                self.thread.wait_until_idle(self.tickets[message_id], interval=0)
                assert run_ids[message_id] != state["activeRunId"], "wait returned early"
                assert self.tickets[message_id].run_id == run_ids[message_id], "ticket names another run"
            except StillWaitingError:
                assert run_ids[message_id] == state["activeRunId"], "wait did not return"
            self.harness.store.hooks.clear()


@pytest.mark.parametrize("example_count", [40, pytest.param(400, marks=pytest.mark.exhaustive)])
def test_stream_interleaved_with_other_operations(example_count):
    EVENT_COUNTS.clear()
    run_machine(StreamMachine, example_count, step_count=25)
    expected_events = {"end", "interrupt", "interrupted in a call", "invalid", "lease_lost", "regenerate"}
    if example_count > 100:
        expected_events |= {"iterator error", "not_allowed", "output", "suspend", "steer", "wait"}
    assert expected_events <= set(+EVENT_COUNTS)
