"""Stores the steps of a stream. A flush writes what the stream changed and keeps what others wrote."""

from functools import partial
from typing import NamedTuple

from threadstore.reference.core.driver import Program
from threadstore.reference.core.errors import CoreError
from threadstore.reference.core.parts import find_tool_part, get_parts, has_ended, select_keys
from threadstore.reference.core.session import Plan, Session
from threadstore.reference.core.snapshot import SCAN_ONE, Snapshot
from threadstore.reference.core.steps import (
    StepWrite,
    is_model_step,
    plan_step_writes,
    scan_steps,
    select_later_part,
)
from threadstore.reference.core.streaming.metadata import apply_metadata_changes
from threadstore.reference.core.tickets import Ticket, fence_and_renew, require_leased_run
from threadstore.schemas import Envelope, Message, Usage, json_equal
from threadstore.schemas.grammar import is_tool_type
from threadstore.schemas.values import JsonObject


class StreamedStep(NamedTuple):
    """One step as the stream alone has produced it, with every value parsed."""

    message_id: str
    parts: list[JsonObject]
    metadata: JsonObject
    usage: Usage | None
    is_open: bool


class StreamWriter:
    """Commits streamed steps, merged with concurrent changes to the stored messages."""

    def __init__(self, session: Session, run: Ticket) -> None:
        self.written_steps: dict[str, StreamedStep] = {}
        self._session = session
        self._run = run
        # An interrupted commit may have stored these without `written_steps` showing it.
        self._attempted_ids: set[str] = set()
        self._conflict: CoreError | None = None

    def write_steps(self, steps: list[StreamedStep]) -> Program[str]:
        """Commit `steps` and renew the lease. Return the provider's time."""
        writes = [
            StepWrite(step.message_id, step.usage, step.is_open, partial(self._build_message, step))
            for step in steps
        ]
        first_id = steps[0].message_id if steps else None
        may_be_stored = first_id in self._attempted_ids
        self._attempted_ids.update(step.message_id for step in steps)

        def should_stop(envelopes: list[Envelope]) -> bool:
            """Scan to the first step if it may be stored, as other steps may have been recorded since."""
            return (
                envelopes[-1]["message"]["id"] == first_id if may_be_stored else is_model_step(envelopes[-1])
            )

        def build_plan(snapshot: Snapshot) -> Plan[str]:
            self._conflict = None
            changes = plan_step_writes(snapshot, require_leased_run(snapshot, self._run), writes)
            return Plan(snapshot.now, fence_and_renew(self._run, self._session.lease_ttl_ms, changes))

        message_scan = scan_steps(should_stop, len(steps))
        now = yield from self._session.transact(build_plan, runs=SCAN_ONE, messages=message_scan)
        self.written_steps |= {step.message_id: step for step in steps}
        if self._conflict:
            raise self._conflict
        return now

    def reduce_to_text(self, step: StreamedStep) -> StreamedStep:
        """Return `step` with its new text and usage, and everything else as it was last written."""
        written = self.written_steps.get(step.message_id)
        written_parts = written.parts if written else []
        parts = []
        for index, part in enumerate(step.parts):
            is_written = index < len(written_parts) and written_parts[index]["type"] == part["type"]
            written_part = written_parts[index] if is_written else {}
            if part["type"] in ("text", "reasoning", "step-start"):
                parts.append(written_part | select_keys(part, "type", "id", "text", "state"))
            elif written_part:
                parts.append(written_part)
        return step._replace(parts=parts, metadata=written.metadata if written else {})

    def _build_message(self, step: StreamedStep, stored: Message | None) -> JsonObject:
        parts, metadata = step.parts, step.metadata
        if stored:
            written = self.written_steps.get(step.message_id)
            parts = [
                self._merge_part(part, written.parts if written else [], get_parts(stored)) for part in parts
            ]
            metadata = apply_metadata_changes(
                dict(stored["metadata"]), written.metadata if written else {}, metadata
            )
        return {"id": step.message_id, "role": "assistant", "parts": parts, "metadata": metadata}

    def _merge_part(
        self, part: JsonObject, written_parts: list[JsonObject], stored_parts: list[JsonObject]
    ) -> JsonObject:
        """Return the version of `part` to store. Only tool parts can be changed outside the stream."""
        if not is_tool_type(part["type"]) or not (stored := find_tool_part(stored_parts, part["toolCallId"])):
            return part
        written = find_tool_part(written_parts, part["toolCallId"])
        if json_equal(part, written):
            return stored
        if "approval" not in part and has_ended(part) and stored.get("approval", {}).get("approved"):
            part = {**part, "approval": stored["approval"]}
        try:
            later_part = select_later_part(part, stored_parts)
        except CoreError as error:
            self._conflict = error  # Raised after the commit, which stores the chunks before this one.
            return stored
        # If nothing else changed the call, the stream may also restart it, as when a model reuses its id.
        return part if json_equal(written, stored) else later_part
