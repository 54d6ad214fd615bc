"""Seeded conversations: streams, tools, waits, queued and steering input, failures and regeneration."""

from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple

from threadstore.conformance.generators.random_records import RecordGenerator
from threadstore.conformance.records import text_part, usage
from threadstore.conformance.rules import Rule
from threadstore.conformance.suites.directed.clients import StoreClient
from threadstore.conformance.suites.directed.core_fixture import CoreFixture, open_core_fixture
from threadstore.conformance.suites.directed.registry import check
from threadstore.reference.core import Agent, Caller, Ticket
from threadstore.schemas.values import JsonObject

_AGENT = Agent("assistant")
_CONVERSATION_COUNT = 12
_TURNS_PER_CONVERSATION = 6
"""With `_CONVERSATION_COUNT`, trades run time for more combinations of actions."""


@check(
    Rule.ADMISSION_ATOMIC,
    lambda job_context: range(job_context.profile.scale_count(_CONVERSATION_COUNT)),
    uses_core=True,
)
def core_conversations_match_expected_state(client: StoreClient, conversation_index: int) -> None:
    with open_core_fixture(client) as fixture:
        conversation = _Conversation(client, fixture)
        for _ in range(_TURNS_PER_CONVERSATION):
            conversation.run_turn()
        conversation.check_state(should_refresh=True)
        client.bind_thread(client.make_key()).check_full_thread()


class _QueueEntry(NamedTuple):
    """A queued item that the conversation expects the thread to hold."""

    item_id: str
    message_id: str
    mode: str


class _Conversation:
    """Simulates the user and the model, and tracks the state that a client must see."""

    def __init__(self, client: StoreClient, fixture: CoreFixture) -> None:
        self._client, self._fixture, self._random = client, fixture, client.random
        self._generator = RecordGenerator(client.random, edge_case_probability=0.15)
        self._thread = fixture.create(
            _AGENT, metadata=self._generator.generate_bag(), private_metadata=self._generator.generate_bag()
        )
        self._transcript_ids: list[str] = []
        self._input_ids: list[str] = []
        self._queue: list[_QueueEntry] = []
        self._input_token_count = 0
        self._message_count = 0

    def run_turn(self) -> None:
        """Start a run, apply one to three random actions, and end the run."""
        run = self._start_run()
        actions: list[Callable[[Ticket], Ticket | None]] = [
            self._stream_response,
            self._call_tool,
            self._send_during_run,
        ]
        for action in self._random.choices(actions, k=self._random.randint(1, 3)):
            run = action(run) or run
        if self._random.random() < 0.3:
            self.check_state()
        self._end_run(run)
        if self._random.random() < 0.4:
            self._apply_admin_operation()

    def check_state(self, should_refresh: bool = False) -> None:
        """Compare the thread's transcript, queue and usage with the tracked values."""
        state = self._thread.refresh() if should_refresh else self._thread.get_state()
        actual = {
            "transcript": [message["id"] for message in state["messages"]],
            "queue": [message["id"] for item in state["queue"]["items"] for message in item["messages"]],
            "tokens": state["usage"]["inputTokens"],
        }
        queue = [item.message_id for item in self._queue]
        expected = {"transcript": self._transcript_ids, "queue": queue, "tokens": self._input_token_count}
        self._client.expect_equal(actual, expected, "the conversation's state")

    def _start_run(self) -> Ticket:
        if self._input_ids and self._random.random() < 0.25:
            input_id = self._random.choice(self._input_ids[-2:])
            del self._transcript_ids[self._transcript_ids.index(input_id) + 1 :]
            del self._input_ids[self._input_ids.index(input_id) + 1 :]
            return self._thread.regenerate(input_id, caller=self._make_caller())
        if self._queue and (run := self._thread.admit()):
            self._record_admission(self._queue.pop(0).message_id)
            return run
        message = self._make_message()
        self._record_admission(message["id"])
        if self._random.random() < 0.2:
            return self._thread.trigger(message, caller=self._make_caller())
        attachments: Any = [{"attachmentId": "a", "mediaType": "image/png"}] * self._random.randrange(2)
        return self._thread.send(
            message,
            attachments=attachments,
            run_metadata=self._generator.generate_bag(),
            caller=self._make_caller(),
        )

    def _stream_response(self, run: Ticket) -> None:
        self._thread.model_context()
        self._transcript_ids += self._thread.record_stream(
            run, self._generate_chunks(), flush_every=5
        ).message_ids

    def _generate_chunks(self) -> Iterator[JsonObject]:
        for _ in range(self._random.randint(1, 2)):
            yield {"type": "start-step"}
            for kind in self._random.sample(("reasoning", "text"), self._random.randint(1, 2)):
                yield {"type": f"{kind}-start", "id": "0"}
                yield from (
                    {"type": f"{kind}-delta", "id": "0", "delta": self._generator.generate_text()}
                    for _ in range(2)
                )
                yield {
                    "type": f"{kind}-end",
                    "id": "0",
                    "providerMetadata": {"acme": self._generator.generate_bag()},
                }
            yield {"type": "finish-step", "usage": self._generate_usage()}

    def _call_tool(self, run: Ticket) -> Ticket:
        thread, generator = self._thread, self._generator
        call = {
            "type": "tool-search",
            "toolCallId": "call",
            "state": "input-available",
            "input": generator.generate_value(),
        }
        self._transcript_ids += thread.record_step(
            run, {"parts": [{"type": "step-start"}, call]}, usage=self._generate_usage()
        )
        if self._random.random() < 0.4:
            thread.record_tool_data(run, "call", "progress", generator.generate_value())
        if self._random.random() < 0.5:
            thread.suspend(run, "call", "confirm", generator.generate_value())
            [action] = thread.wait(run)
            self._thread = thread = self._fixture.open(_AGENT)  # A response arrives on a new handle.
            if self._random.random() < 0.25:
                return thread.cancel_action(action) or run
            run = thread.submit_action(action, generator.generate_value()) or run
        thread.record_tool_output(run, "call", generator.generate_value())
        return run

    def _send_during_run(self, run: Ticket) -> None:
        modes: tuple[Literal["queue", "steer"], ...] = ("queue", "steer")
        for mode in self._random.choices(modes, k=self._random.randint(1, 2)):
            message = self._make_message()
            ticket = self._thread.send(message, mode=mode, caller=self._make_caller())
            self._queue.append(_QueueEntry(str(ticket.queue_item_id), message["id"], mode))
        if self._random.random() < 0.25:
            self._thread.recall(self._queue.pop(self._random.randrange(len(self._queue))).item_id)
        if steer_entry := next((item for item in self._queue if item.mode == "steer"), None):
            self._thread.steer(run)
            self._queue.remove(steer_entry)
            self._record_admission(steer_entry.message_id)

    def _end_run(self, run: Ticket) -> None:
        random_fraction = self._random.random()
        if random_fraction < 0.15:
            self._thread.fail(run, {"code": "overloaded", "message": self._generator.generate_text()})
            self._queue.clear()
        elif random_fraction < 0.3:
            partial_step = {"parts": [{**text_part(self._generator.generate_text()), "state": "streaming"}]}
            self._transcript_ids += self._thread.record_step(run, partial_step, is_open=True)
            self._thread.stop()
        else:
            if random_fraction < 0.45:
                self._thread.record_lifecycle(run, self._generator.generate_text())
            self._thread.complete(run)

    def _apply_admin_operation(self) -> None:
        thread, operation_index = self._thread, self._random.randrange(4)
        if operation_index == 0:
            thread.set_title(self._generator.generate_text(), "generated")
        elif operation_index == 1:
            thread.merge_metadata(self._generator.generate_bag())
        elif operation_index == 2:
            thread.merge_message_metadata(
                self._random.choice(self._transcript_ids), {"rating": self._generator.generate_value()}
            )
        else:
            lock = thread.lock()
            self._transcript_ids += thread.add_admin_messages(self._make_message(), context=False, lock=lock)
            thread.unlock(lock)

    def _record_admission(self, message_id: str) -> None:
        self._transcript_ids.append(message_id)
        self._input_ids.append(message_id)

    def _make_message(self) -> JsonObject:
        self._message_count += 1
        return {
            "id": f"m{self._message_count}",
            "parts": [text_part(self._generator.generate_text())],
            "metadata": self._generator.generate_bag(),
        }

    def _make_caller(self) -> Caller:
        return {
            "user": self._generator.generate_value(),
            "scope": self._generator.generate_value(),
            "trace": self._generator.generate_bag(),
        }

    def _generate_usage(self) -> Any:
        step_usage = usage(self._random.randrange(5000))
        self._input_token_count += step_usage["inputTokens"]
        return step_usage
