"""Accessors for messages and their parts, and the state transitions of a tool part."""

from collections.abc import Iterable, Mapping
from typing import Any, cast

from threadstore.schemas import Envelope, Facts, Message, Run, Thread
from threadstore.schemas.grammar import is_tool_type
from threadstore.schemas.values import JsonObject

TOOL_DATA = "data-pai-tool-data"
SUSPENSION = "data-pai-suspension"
REASONING_SUMMARY = "data-pai-reasoning-summary"
ATTACHMENT = "data-pai-attachment"

_STATES_BEFORE_OUTPUT = ("input-streaming", "input-available", "approval-requested", "approval-responded")
_STATE_SPECIFIC_KEYS = ("output", "errorText", "rawInput", "inputEncoding", "preliminary")


def get_pai_metadata(envelope: Envelope) -> Facts:
    """Return the PAI metadata of a stored message."""
    return envelope["message"]["metadata"]["pai"]


def get_parts(message: Message) -> list[JsonObject]:
    """Return the message's own list of parts, untyped, as an edit may change a part's union member."""
    return cast(list[JsonObject], message["parts"])


def get_core_metadata(record: Thread | Run | Envelope) -> JsonObject:
    """Return the core's fields, which are under `pai` in a record's private metadata."""
    core_metadata = record["privateMetadata"].get("pai")
    return core_metadata if isinstance(core_metadata, dict) else {}


def get_app_metadata(metadata: Mapping[str, Any]) -> JsonObject:
    """Return `metadata` without the reserved key `pai`."""
    return omit_keys(metadata, "pai")


def omit_keys(source: Mapping[str, Any], *keys: object) -> JsonObject:
    """Return the entries of `source` other than `keys`."""
    omitted_keys = set(keys)
    return {key: value for key, value in source.items() if key not in omitted_keys}


def select_keys(source: Mapping[str, Any], *keys: str) -> JsonObject:
    """Return the entries of `source` for those `keys` that it has."""
    return {key: source[key] for key in keys if key in source}


def find_tool_part(parts: Iterable[JsonObject], call_id: str) -> JsonObject | None:
    """Return the first tool part with `call_id`, or None."""
    return next(
        (part for part in parts if is_tool_type(part["type"]) and part["toolCallId"] == call_id), None
    )


def get_tool_name(call: JsonObject) -> str:
    """Return the tool name of a static or dynamic call."""
    name: str = call["toolName"] if call["type"] == "dynamic-tool" else call["type"].removeprefix("tool-")
    return name


def list_suspensions(parts: Iterable[JsonObject], call_id: str) -> list[JsonObject]:
    """Return the `data` of each suspension of the call `call_id`, oldest first."""
    return [
        part["data"] for part in parts if part["type"] == SUSPENSION and part["data"]["toolCallId"] == call_id
    ]


def is_suspended(parts: Iterable[JsonObject], call: JsonObject) -> bool:
    """Return whether `call` has a pending suspension."""
    return any(suspension["state"] == "pending" for suspension in list_suspensions(parts, call["toolCallId"]))


def has_ended(call: JsonObject) -> bool:
    """Return whether `call` has a final outcome."""
    return call["state"].startswith("output-") and not call.get("preliminary")


def is_executable(call: JsonObject) -> bool:
    """Return whether the state of `call` lets its tool run."""
    if call["state"] == "approval-responded":
        return bool(call["approval"]["approved"])
    return call["state"] == "input-available" or bool(call.get("preliminary"))


def set_call_state(call: JsonObject, state: str, **fields: object) -> None:
    """Set the state of `call` in place, and remove the fields of its previous state."""
    for key in _STATE_SPECIFIC_KEYS:
        call.pop(key, None)
    call.update(state=state, **fields)


def get_call_progress(call: JsonObject) -> int:
    """Return a number that increases as a call moves towards its outcome."""
    if call["state"] in _STATES_BEFORE_OUTPUT:
        return _STATES_BEFORE_OUTPUT.index(call["state"])
    return len(_STATES_BEFORE_OUTPUT) + has_ended(call)


def end_with_error(parts: list[JsonObject], call: JsonObject, error_text: str) -> None:
    """End `call` with `error_text`, and cancel its pending suspensions."""
    if call["state"] == "input-streaming":
        call.pop("input", None)  # A partial input is not valid.
    elif call["state"] == "approval-requested":
        del call["approval"]  # The SDK's grammar allows only a granted approval on a failed call.
    set_call_state(call, "output-error", errorText=error_text, **select_keys(call, "rawInput"))
    _cancel_suspensions(parts, call)


def close_call(parts: list[JsonObject], call: JsonObject, error_text: str) -> None:
    """Give a call an outcome if it has none: its denial, or else `error_text`."""
    if call["state"] == "approval-responded" and not call["approval"]["approved"]:
        set_call_state(call, "output-denied")
    elif not has_ended(call):
        end_with_error(parts, call, error_text)
    _cancel_suspensions(parts, call)


def _cancel_suspensions(parts: list[JsonObject], call: JsonObject) -> None:
    for suspension in list_suspensions(parts, call["toolCallId"]):
        if suspension["state"] == "pending":
            suspension["state"] = "cancelled"
