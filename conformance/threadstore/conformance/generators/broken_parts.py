"""Invalid messages: parts that violate the grammar, and corruptions to inject with `plant`."""

from collections.abc import Callable

from threadstore.conformance.records import text_part
from threadstore.conformance.support.json_paths import remove_at_path, replace_at_path
from threadstore.schemas.values import JsonObject

_TOOL_PART = {"type": "tool-search", "toolCallId": "c", "state": "input-available", "input": {}}
_ATTACHMENT_PART = {
    "type": "data-pai-attachment",
    "id": "p",
    "data": {"attachmentId": "a", "mediaType": "text/plain"},
}

BROKEN_PARTS: list[list[JsonObject]] = [
    [],
    [text_part(), {"type": "hologram", "frames": [1, 2]}],
    [{"type": "TEXT", "text": "hi"}],
    [{"type": "text"}],
    [{"type": "text", "text": 7}],
    [{"type": "text", "text": "hi", "state": None}],
    [{"type": "text", "text": "hi", "state": "paused"}],
    [{"type": "file", "url": "a"}],
    [{"type": "data-chart"}],
    [{**_TOOL_PART, "state": "paused"}],
    [{**_TOOL_PART, "output": 1}],
    [{**_TOOL_PART, "state": "output-available"}],
    [{**_TOOL_PART, "type": "dynamic-tool"}],
    [_TOOL_PART, _TOOL_PART],
    [_ATTACHMENT_PART, _ATTACHMENT_PART],
    [{**_ATTACHMENT_PART, "id": ""}],
    [{**_ATTACHMENT_PART, "data": {"attachmentId": "a", "mediaType": "text/plain", "unknownKey": 1}}],
    [{**_ATTACHMENT_PART, "type": "data-pai-unknown"}],
    [
        {
            "type": "data-pai-tool-data",
            "id": "p",
            "data": {"toolCallId": "missing", "channel": "c", "value": 1},
        }
    ],
    [{"type": "data-pai-reasoning-summary", "id": "p", "data": {"reasoningId": "missing", "text": "hm"}}],
]

CORRUPTIONS: list[Callable[[JsonObject], JsonObject]] = [
    lambda envelope: replace_at_path(envelope, ("message", "parts"), "not an array"),
    lambda envelope: remove_at_path(envelope, ("message", "parts")),
    lambda envelope: replace_at_path(
        envelope, ("message", "parts"), [text_part(), None, {"text": "no type"}]
    ),
    lambda envelope: replace_at_path(
        envelope, ("message", "parts"), [{"type": "text"}, {"type": "hologram"}]
    ),
    lambda envelope: replace_at_path(envelope, ("message", "role"), "robot"),
    lambda envelope: remove_at_path(envelope, ("message", "role")),
    lambda envelope: replace_at_path(envelope, ("format", "sdkMajor"), 8),
    lambda envelope: remove_at_path(envelope, ("format",)),
    lambda envelope: remove_at_path(envelope, ("privateMetadata",)),
    lambda envelope: replace_at_path(envelope, ("privateMetadata",), None),
    lambda envelope: {**envelope, "unknownKey": 1},
]
"""Each function preserves the message's id, visibility and PAI metadata, as `plant` requires."""
