"""Records a stream of `UIMessageChunk` values as it arrives, in the open message of each step."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from threadstore.reference.core.driver import END, Program, Pull, Shield
from threadstore.reference.core.errors import CoreError, deduplicate_warnings
from threadstore.reference.core.input_validation import BagInput, make_step_id
from threadstore.reference.core.parts import get_parts
from threadstore.reference.core.session import Plan, Session
from threadstore.reference.core.steps import select_later_part
from threadstore.reference.core.streaming.fold import (
    CALL_UPDATES,
    MessageFold,
    PartIndex,
    find_call,
    update_call,
)
from threadstore.reference.core.streaming.lease_monitor import LeaseMonitor
from threadstore.reference.core.streaming.metadata import StreamMetadata
from threadstore.reference.core.streaming.writer import StreamedStep, StreamWriter
from threadstore.reference.core.tickets import Ticket
from threadstore.reference.core.tools import edit_call
from threadstore.reference.core.usage import add_usage, parse_usage
from threadstore.schemas import Message, Usage
from threadstore.schemas.grammar import is_tool_type
from threadstore.schemas.values import JsonObject

Chunk = Mapping[str, Any]

# In chunks. Trades the number of commits against how soon watchers see new text.
FLUSH_EVERY = 32
_METADATA_CHUNKS = ("start", "message-metadata", "finish")
# A long pause may follow these chunks, such as a tool's execution, so they are flushed immediately.
_FLUSH_CHUNK_TYPES = ("tool-input-available", "tool-input-error", "finish-step", "reset-step", *CALL_UPDATES)


@dataclass
class StreamResult:
    """How a stream ended. The caller decides from it whether the run continues, waits, completes or fails."""

    message_ids: list[str] = field(default_factory=list)
    finish_reason: str | None = None
    was_aborted: bool = False
    errors: list[str] = field(default_factory=list)
    """The texts of `error` chunks. They are not stored, as they may not be safe to show to clients."""


def record_stream(
    session: Session, run: Ticket, chunks: object, metadata: BagInput | None, flush_every: int
) -> Program[StreamResult]:
    """Record `chunks`. Whatever interrupts the stream, the chunks accepted so far are stored first."""
    recorder = _Recorder(session, run, metadata, flush_every)
    try:
        while (chunk := (yield Pull(chunks))) is not END:
            yield from recorder.record_chunk(chunk)
        return (yield from recorder.finish_stream())
    except GeneratorExit:
        raise  # The program is being discarded, and can perform no more effects.
    except BaseException as error:
        try:
            # After one TTL the lease has expired, so waiting longer for the write is pointless.
            yield Shield(recorder.flush_after_error(), session.lease_ttl_ms / 1000)
        except Exception as flush_error:
            error.add_note(f"The chunks since the last flush may not be stored: {flush_error!r}")
        raise


class _Recorder:
    """Folds the chunks of one stream, and decides when to flush them."""

    def __init__(self, session: Session, run: Ticket, metadata: BagInput | None, flush_every: int) -> None:
        self._session = session
        self._run = run
        self._flush_every = flush_every
        self._result = StreamResult()
        # Each flush converts the open step again, which repeats its warnings.
        self._validator = copy.replace(session.validator, warn=deduplicate_warnings(session.validator.warn))
        # Not the stream's own id: the SDK uses that again when it continues a message.
        self._message_id = session.generate_id()
        self._fold = MessageFold(self._parse_part)
        self._metadata = StreamMetadata(
            self._validator, self._message_id, self._validator.parse_bag(metadata)
        )
        self._usages: dict[int, Usage] = {}
        self._writer = StreamWriter(session, run)
        self._lease_monitor = LeaseMonitor(session.lease_ttl_ms)
        self._unflushed_count = 0

    def record_chunk(self, raw_chunk: Chunk) -> Program[None]:
        """Apply one chunk, and flush if its type, the chunk count or the lease's age requires it."""
        if not isinstance(raw_chunk, Mapping) or not isinstance(kind := raw_chunk.get("type"), str):
            raise CoreError("invalid", "a chunk must be an object with a type")
        chunk = dict(raw_chunk)
        if kind in CALL_UPDATES and not self._fold.find_call_index(chunk):
            yield from self._update_stored_call(chunk)
        else:
            self._apply_chunk(kind, chunk)
        self._unflushed_count += 1
        is_check_due = self._lease_monitor.count_chunk()
        if (
            self._unflushed_count >= self._flush_every
            or kind in _FLUSH_CHUNK_TYPES
            or (is_check_due and (yield from self._needs_renewal()))
        ):
            yield from self._flush_steps(self._list_changed_steps(is_open=True))

    def finish_stream(self) -> Program[StreamResult]:
        """Commit the remaining steps and return the result."""
        if steps := self._list_changed_steps(is_open=False):
            yield from self._flush_steps(steps)
            if self._metadata.incomplete_error:
                raise self._metadata.incomplete_error
        self._result.message_ids = list(self._writer.written_steps)
        return self._result

    def flush_after_error(self) -> Program[None]:
        """Store the accepted chunks, or only their text if the provider rejects the rest."""
        if not self._fold.changed_step_indexes:
            return
        steps = self._list_changed_steps(is_open=True)
        try:
            yield from self._flush_steps(steps)
        except CoreError as error:
            if error.code != "invalid":
                raise
            # Only the commit reveals that a value exceeds the provider's limits of size or depth.
            yield from self._flush_steps([self._writer.reduce_to_text(step) for step in steps])

    def _apply_chunk(self, kind: str, chunk: JsonObject) -> None:
        usage = chunk.get("usage") if kind == "finish-step" else None
        if usage is not None:
            usage = parse_usage(self._validator.convert_to_json(usage, ("usage",), self._message_id))
        self._fold.feed_chunk(chunk)
        if usage is not None:
            # Merged streams can finish several model calls in one step.
            step_index = self._fold.step_count - 1
            self._fold.changed_step_indexes.add(step_index)
            self._usages[step_index] = add_usage(self._usages.get(step_index, {}), usage)
        if kind in _METADATA_CHUNKS and chunk.get("messageMetadata") is not None:
            if self._has_content():
                self._fold.changed_step_indexes.update(range(self._fold.step_count))
            self._metadata.merge_value(chunk["messageMetadata"])
        if kind == "finish":
            self._result.finish_reason = chunk.get("finishReason")
        elif kind == "abort":
            self._result.was_aborted = True
        elif kind == "error":
            self._result.errors.append(chunk.get("errorText", ""))

    def _parse_part(self, part: JsonObject, index: PartIndex, previous: JsonObject | None) -> JsonObject:
        message_id = make_step_id(self._message_id, index.step + 1)
        if is_tool_type(part["type"]):
            part = self._repair_call(part, index.part, message_id)
        return self._validator.parse_part(part, index.part, message_id, previous)

    def _repair_call(self, call: JsonObject, part_index: int, message_id: str) -> JsonObject:
        """Return `call` in the SDK's grammar, which the SDK's own streams break in these cases."""
        call, state = dict(call), call["state"]
        if state not in ("input-streaming", "output-error"):
            call.setdefault("input", None)  # JSON has no `undefined`, to which a schema may transform.
        if "approval" in call and "approved" not in call["approval"]:
            if state == "output-denied":
                call["approval"] = {**call["approval"], "approved": False}
            elif state.startswith("output-"):
                del call["approval"]
                reason = "an unanswered approval was removed from a call that has an outcome"
                self._validator.warn_of_repair(message_id, ("parts", part_index, "approval"), reason)
        return call

    def _has_content(self) -> bool:
        return bool(self._usages or self._writer.written_steps or self._fold.get_parts(0))

    def _list_changed_steps(self, is_open: bool) -> list[StreamedStep]:
        """Return the changed steps and every step from the last written one on, whose status may change."""
        if not self._has_content():
            return []
        last_index = self._fold.step_count - 1
        tail_indexes = range(max(len(self._writer.written_steps) - 1, 0), last_index + 1)
        steps = []
        for index in sorted(self._fold.changed_step_indexes.union(tail_indexes)):
            message_id = make_step_id(self._message_id, index + 1)
            parts = self._validator.convert_to_json(self._fold.get_parts(index), ("parts",), message_id)
            usage = self._usages.get(index)
            steps.append(
                StreamedStep(message_id, parts, self._metadata.parsed, usage, is_open and index == last_index)
            )
        return steps

    def _flush_steps(self, steps: list[StreamedStep]) -> Program[None]:
        self._lease_monitor.observe_lease((yield from self._writer.write_steps(steps)))
        self._fold.changed_step_indexes.clear()
        self._unflushed_count = 0

    def _needs_renewal(self) -> Program[bool]:
        """Read the root to learn the lease's age. A lost lease counts as old, so that the flush raises."""
        snapshot = yield from self._session.transact(Plan)
        lease = snapshot.live_lease
        if lease is None or lease["leaseId"] != self._run.lease_id:
            return True
        return self._lease_monitor.observe_lease(snapshot.now, lease["expiresAt"])

    def _update_stored_call(self, chunk: JsonObject) -> Program[None]:
        """Apply `chunk` to a call of an earlier stream, as a resumed run's first chunks require."""

        def apply_edit(message: Message, call: JsonObject) -> None:
            index = get_parts(message).index(call)
            updated = self._repair_call(update_call(call, chunk), index, message["id"])
            updated = self._validator.parse_part(updated, index, message["id"], call)
            get_parts(message)[index] = select_later_part(updated, get_parts(message))

        call_label = repr(chunk.get("toolCallId", chunk.get("approvalId")))
        return edit_call(
            self._session, self._run, call_label, lambda parts: find_call(parts, chunk), apply_edit
        )
