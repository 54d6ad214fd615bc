"""Folds the AI SDK's `UIMessageChunk` values into parts, as its `readUIMessageStream` does."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from threadstore.reference.core.errors import CoreError
from threadstore.reference.core.parts import find_tool_part, select_keys, set_call_state
from threadstore.reference.core.streaming.partial_json import parse_partial_json
from threadstore.reference.core.values import join_surrogates
from threadstore.schemas.grammar import is_tool_type
from threadstore.schemas.values import JsonObject

_COMPLETE_PART_FIELDS = {
    "custom": ("kind", "providerMetadata"),
    "file": ("mediaType", "url", "filename", "providerMetadata"),
    "reasoning-file": ("mediaType", "url", "providerMetadata"),
    "source-url": ("sourceId", "url", "title", "providerMetadata"),
    "source-document": ("sourceId", "mediaType", "title", "filename", "providerMetadata"),
    "steering-message": ("id", "parts"),
}
CALL_UPDATES = (
    "tool-approval-request",
    "tool-approval-response",
    "tool-output-available",
    "tool-output-error",
    "tool-output-denied",
)
"""Chunk types that update an existing call, which may be from an earlier step or an earlier stream."""


class PartIndex(NamedTuple):
    """The index of a step, and of a part within it."""

    step: int
    part: int


type PartParser = Callable[[JsonObject, PartIndex, JsonObject | None], JsonObject]
"""Given a new part, its index and the part that it replaces, returns the part to keep or raises."""


@dataclass
class _Step:
    """The parts of one step, with an index for the chunks that update them."""

    parts: list[JsonObject] = field(default_factory=list)
    content_start: int = 0
    """The index after the `step-start` part, or 0 if there is none yet."""
    indexes_by_key: dict[tuple[str, str], int] = field(default_factory=dict)
    """The tool parts by `("tool", toolCallId)`, and the data parts by `(type, id)`."""


class MessageFold:
    """The parts of a streamed message, step by step.

    A part is replaced and never modified, and only after `parse_part` has accepted the replacement.
    So a chunk that is refused or interrupted leaves the parts as they were.
    """

    def __init__(self, parse_part: PartParser) -> None:
        self.changed_step_indexes: set[int] = set()
        self._parse_part = parse_part
        self._steps = [_Step()]
        self._streaming_indexes: dict[tuple[str, str], PartIndex] = {}
        self._unparsed_inputs: set[PartIndex] = set()

    @property
    def step_count(self) -> int:
        """The number of steps so far, which is at least 1."""
        return len(self._steps)

    def get_parts(self, step_index: int) -> list[JsonObject]:
        """Return a step's parts. Text that is still streaming may hold a lone surrogate."""
        self._parse_partial_inputs()
        return self._steps[step_index].parts

    def find_call_index(self, chunk: JsonObject) -> PartIndex | None:
        """Return the index of the latest call that `chunk` updates, if this stream created it."""
        if chunk["type"] != "tool-approval-response":
            return self._find_index("tool", chunk.get("toolCallId"))
        for step_index, step in reversed(list(enumerate(self._steps))):
            if call := find_call(step.parts, chunk):
                return PartIndex(step_index, step.parts.index(call))
        return None

    def feed_chunk(self, chunk: JsonObject) -> None:
        """Apply `chunk` to the parts. Raise `invalid` if it is malformed."""
        try:
            self._apply_chunk(chunk["type"], chunk)
        except (KeyError, TypeError, AttributeError) as error:
            problem = f"lacks {error}" if isinstance(error, KeyError) else "has a field of the wrong type"
            raise CoreError("invalid", f"a {chunk['type']!r} chunk {problem}") from None

    def _apply_chunk(self, kind: str, chunk: JsonObject) -> None:
        family, _, phase = kind.rpartition("-")
        if family in ("text", "reasoning") and phase in ("start", "delta", "end"):
            self._apply_text(family, phase, chunk)
        elif kind == "tool-input-delta":
            self._apply_input_delta(chunk)
        elif family == "tool-input" and phase in ("start", "available", "error"):
            self._apply_tool_input(phase, chunk)
        elif kind in CALL_UPDATES:
            self._parse_partial_inputs()
            if (index := self.find_call_index(chunk)) is None:
                raise CoreError("invalid", f"a {kind!r} chunk refers to an unknown tool call")
            self._put_part(update_call(self._get_part(index), chunk), index)
        elif kind in _COMPLETE_PART_FIELDS:
            self._put_part({"type": kind, **select_keys(chunk, *_COMPLETE_PART_FIELDS[kind])})
        elif kind.startswith("data-"):
            self._apply_data(chunk)
        elif kind == "start-step":
            self._start_step()
        elif kind == "reset-step":
            self._reset_step()
        elif kind == "finish-step":
            self._finish_step(chunk)

    def _get_part(self, index: PartIndex) -> JsonObject:
        return self._steps[index.step].parts[index.part]

    def _get_end_index(self) -> PartIndex:
        return PartIndex(len(self._steps) - 1, len(self._steps[-1].parts))

    def _find_index(self, family: str, part_id: object) -> PartIndex | None:
        for step_index in reversed(range(len(self._steps)) if isinstance(part_id, str) else ()):
            if (index := self._steps[step_index].indexes_by_key.get((family, str(part_id)))) is not None:
                return PartIndex(step_index, index)
        return None

    def _set_part(self, part: JsonObject, index: PartIndex) -> None:
        self.changed_step_indexes.add(index.step)
        self._steps[index.step].parts[index.part : index.part + 1] = [part]

    def _put_part(self, part: JsonObject, index: PartIndex | None = None) -> PartIndex:
        """Parse `part`, and replace the part at `index` with it or else append it."""
        previous = self._get_part(index) if index else None
        index = index or self._get_end_index()
        self._set_part(self._parse_part(part, index, previous), index)
        return index

    def _get_streaming_index(self, family: str, part_id: str) -> PartIndex:
        if (family, part_id) not in self._streaming_indexes:
            raise CoreError("invalid", f"a {family} chunk for {part_id!r} comes without its {family}-start")
        return self._streaming_indexes[family, part_id]

    def _apply_text(self, family: str, phase: str, chunk: JsonObject) -> None:
        if phase == "start":
            if not isinstance(chunk["id"], str):
                raise TypeError
            part = {"type": family, **(select_keys(chunk, "id") if family == "reasoning" else {})}
            part |= {"text": "", "state": "streaming", **select_keys(chunk, "providerMetadata")}
            self._streaming_indexes[family, chunk["id"]] = self._put_part(part)
            return
        index = self._get_streaming_index(family, chunk["id"])
        part = self._get_part(index)
        text = _append_delta(part["text"], chunk["delta"]) if phase == "delta" else part["text"]
        if fields := select_keys(chunk, "providerMetadata", "citations"):
            # Omits the text, to keep the cost constant and a split surrogate pair intact.
            part = self._parse_part({**part, **fields, "text": ""}, index, None)
        self._set_part({**part, "text": text, "state": "streaming" if phase == "delta" else "done"}, index)
        if phase == "end":
            del self._streaming_indexes[family, chunk["id"]]

    def _apply_input_delta(self, chunk: JsonObject) -> None:
        index = self._get_streaming_index("tool-input", chunk["toolCallId"])
        call = self._get_part(index)
        # A delta that arrives after the complete input must not reopen a call that may be executing.
        if call["state"] == "input-streaming":
            self._unparsed_inputs.add(index)
            raw_input = _append_delta(call.get("rawInput", ""), chunk["inputTextDelta"])
            self._set_part({**call, "rawInput": raw_input}, index)

    def _apply_tool_input(self, phase: str, chunk: JsonObject) -> None:
        call_id, step = chunk["toolCallId"], self._steps[-1]
        part_index = step.indexes_by_key.get(("tool", call_id))
        if part_index is None:
            index = None
            call = {"type": "dynamic-tool" if chunk.get("dynamic") else "", "toolCallId": call_id}
        else:
            index, call = PartIndex(len(self._steps) - 1, part_index), dict(step.parts[part_index])
        if call["type"] == "dynamic-tool":
            call["toolName"] = chunk["toolName"]
        else:
            call["type"] = "tool-" + chunk["toolName"]
        for key in ("input", "approval"):
            call.pop(key, None)
        if phase == "start":
            set_call_state(call, "input-streaming", **select_keys(chunk, "inputEncoding", "title"))
        elif phase == "available":
            set_call_state(call, "input-available", **select_keys(chunk, "input", "title"))
        else:
            set_call_state(call, "output-error", errorText=chunk["errorText"], **select_keys(chunk, "input"))
        _copy_provider_fields(call, chunk)
        index = self._put_part(call, index)
        step.indexes_by_key["tool", call_id] = index.part
        if phase == "start":
            self._streaming_indexes["tool-input", call_id] = index

    def _parse_partial_inputs(self) -> None:
        """Parse the streamed tool inputs on demand, as parsing at every delta takes quadratic time."""
        while self._unparsed_inputs:
            index = self._unparsed_inputs.pop()
            call = dict(self._get_part(index))
            if call["state"] != "input-streaming" or "rawInput" not in call:
                continue
            try:
                is_text = call.get("inputEncoding") == "text"
                call["input"] = call["rawInput"] if is_text else parse_partial_json(call["rawInput"])
            except ValueError, TypeError:
                call.pop("input", None)
            self._set_part(call, index)

    def _apply_data(self, chunk: JsonObject) -> None:
        if chunk.get("transient"):
            return
        if index := self._find_index(chunk["type"], chunk.get("id")):
            self._put_part({**self._get_part(index), "data": chunk.get("data")}, index)
            return
        index = self._put_part({**chunk, "data": chunk.get("data")})
        if "id" in chunk:
            self._steps[-1].indexes_by_key[chunk["type"], chunk["id"]] = index.part

    def _start_step(self) -> None:
        """Start a step. Parts that precede the first `start-step` belong to the first step."""
        if self._steps[-1].content_start:
            self._steps.append(_Step([{"type": "step-start"}], content_start=1))
            self.changed_step_indexes.add(len(self._steps) - 1)
        else:
            index = self._get_end_index()
            self._set_part({"type": "step-start"}, index)
            self._steps[-1].content_start = index.part + 1

    def _reset_step(self) -> None:
        self._parse_partial_inputs()
        step = self._steps[-1]
        self.changed_step_indexes.add(len(self._steps) - 1)
        del step.parts[step.content_start :]
        step.indexes_by_key = {key: i for key, i in step.indexes_by_key.items() if i < step.content_start}
        self._streaming_indexes.clear()

    def _finish_step(self, chunk: JsonObject) -> None:
        additions = [(len(self._steps) - 1, "lateToolCallIds", chunk.get("lateToolCallIds"))]
        for result in chunk.get("runningToolResults", ()):
            index = self._find_index("tool", result["toolCallId"])
            if index and index.part >= self._steps[index.step].content_start:
                additions.append((index.step, "runningToolResults", [result]))
        for step_index, key, items in additions:
            if items is not None and (content_start := self._steps[step_index].content_start):
                index = PartIndex(step_index, content_start - 1)
                part = self._get_part(index)
                self._put_part({**part, key: part.get(key, []) + items}, index)


def find_call(parts: list[JsonObject], chunk: JsonObject) -> JsonObject | None:
    """Return the latest call that `chunk`, one of `CALL_UPDATES`, updates."""
    if chunk["type"] != "tool-approval-response":
        return find_tool_part(reversed(parts), chunk.get("toolCallId", ""))
    calls = (part for part in reversed(parts) if is_tool_type(part["type"]) and "approval" in part)
    return next((call for call in calls if call["approval"]["id"] == chunk.get("approvalId")), None)


def update_call(call: JsonObject, chunk: JsonObject) -> JsonObject:
    """Return a copy of `call` with one of `CALL_UPDATES` applied."""
    call = dict(call)
    match chunk["type"]:
        case "tool-approval-request":
            names = {"approvalId": "id", "approvalDescriptor": "descriptor", "reason": "requestReason"}
            approval = {name: chunk[key] for key, name in names.items() if chunk.get(key) is not None}
            approval |= select_keys(chunk, "inputSchemaInput", "signature")
            approval |= {"isAutomatic": True} if chunk.get("isAutomatic") else {}
            call.update(state="approval-requested", approval=approval)
        case "tool-approval-response":
            call.update(
                state="approval-responded",
                approval=call["approval"] | select_keys(chunk, "approved", "reason"),
            )
        case "tool-output-denied":
            call["state"] = "output-denied"
        case "tool-output-available":
            set_call_state(call, "output-available", **select_keys(chunk, "output", "preliminary"))
        case _:
            raw = {} if call["type"] == "dynamic-tool" else select_keys(call, "rawInput")
            set_call_state(call, "output-error", **select_keys(chunk, "errorText"), **raw)
    _copy_provider_fields(call, chunk)
    return call


def _copy_provider_fields(call: JsonObject, chunk: JsonObject) -> None:
    call.update(select_keys(chunk, "providerExecuted", "toolMetadata"))
    if "providerMetadata" in chunk:
        is_result = call["state"].startswith("output-")
        call["resultProviderMetadata" if is_result else "callProviderMetadata"] = chunk["providerMetadata"]


def _append_delta(text: str, delta: str) -> str:
    if "\udc00" <= delta[:1] <= "\udfff":
        return text[:-1] + join_surrogates(text[-1:] + delta)
    return text + delta
