"""Validation across fields. Each validator assumes that field types are valid, except inside parts."""

from collections.abc import Callable, Iterator
from typing import Any

from threadstore.schemas.faults import Fault, Path
from threadstore.schemas.grammar import RESERVED_PREFIX, UIMessage, is_tool_type
from threadstore.schemas.operations import CommitRequest, ReadResult
from threadstore.schemas.records import FAMILIES, ORIGINS, QUEUED_PART_TYPES, Envelope, QueuedItem, Run

CrossFieldValidator = Callable[[Any, Path], Iterator[Fault]]

OTHER_THREAD_REASON = "of the thread that holds it"


def _validate_parts(message: Any, path: Path) -> Iterator[Fault]:
    parts = message["parts"]
    if not parts and message["role"] != "assistant":
        yield Fault((*path, "parts"), "may be empty only for an assistant", "validate.parts")
    tool_call_ids = set()
    reasoning_ids = set()
    reserved_parts = []
    for index, part in enumerate(parts):
        part_type = part["type"]
        if part_type == "reasoning":
            reasoning_ids.add(_get_string_field(part, "id"))
        elif part_type.startswith(RESERVED_PREFIX):
            reserved_parts.append((index, part))
        elif is_tool_type(part_type) and (tool_call_id := _get_string_field(part, "toolCallId")) is not None:
            if tool_call_id in tool_call_ids:
                fault_path = (*path, "parts", index, "toolCallId")
                yield Fault(fault_path, "is used by an earlier tool part", "validate.parts")
            tool_call_ids.add(tool_call_id)
    reserved_ids = set()
    for index, part in reserved_parts:
        part_path = (*path, "parts", index)
        if (part_id := _get_string_field(part, "id")) in reserved_ids:
            yield Fault((*part_path, "id"), "is used by an earlier reserved part", "validate.parts")
        reserved_ids.add(part_id)
        tool_call_id = _get_string_field(part.get("data"), "toolCallId")
        if tool_call_id is not None and tool_call_id not in tool_call_ids:
            fault_path = (*part_path, "data", "toolCallId")
            yield Fault(fault_path, "names no tool part of this message", "validate.parts")
        reasoning_id = _get_string_field(part.get("data"), "reasoningId")
        if reasoning_id is not None and reasoning_id not in reasoning_ids:
            fault_path = (*part_path, "data", "reasoningId")
            yield Fault(fault_path, "names no reasoning part of this message", "validate.parts")


def _get_string_field(container: object, key: str) -> str | None:
    """Return `container[key]` if it is a string, or else None, as a part may violate the grammar."""
    value = container.get(key) if isinstance(container, dict) else None
    return value if isinstance(value, str) else None


def _validate_envelope(envelope: Any, path: Path) -> Iterator[Fault]:
    message = envelope["message"]
    pai_metadata = message["metadata"]["pai"]
    origin = ORIGINS.get((pai_metadata["producer"], pai_metadata["relation"]))
    field, reason = None, ""
    if origin is None:
        field, reason = "relation", f"cannot be {pai_metadata['relation']}"
    elif origin.has_run != ("runId" in pai_metadata):
        field, reason = "runId", "is required" if origin.has_run else "must be absent"
    elif pai_metadata["status"] not in origin.statuses:
        field, reason = "status", f"cannot be {pai_metadata['status']}"
    elif message["role"] not in origin.roles:
        reason = f"must be {origin.roles[0]}"
    if reason:
        fault_path = ("metadata", "pai", field) if field else ("role",)
        reason = f"{reason} when the producer is {pai_metadata['producer']}"
        yield Fault((*path, "message", *fault_path), reason, "validate.shape")
    yield from _validate_parts(message, (*path, "message"))


def _validate_run(run: Any, path: Path) -> Iterator[Fault]:
    if len(set(run["inputMessageIds"])) != len(run["inputMessageIds"]):
        yield Fault((*path, "inputMessageIds"), "must be distinct", "validate.shape")


def _validate_queued_item(item: Any, path: Path) -> Iterator[Fault]:
    for index, envelope in enumerate(item["messages"]):
        envelope_path = (*path, "messages", index)
        yield from _validate_key(envelope, item, envelope_path)
        yield from _validate_envelope(envelope, envelope_path)
        message = envelope["message"]
        pai_metadata, pai_path = message["metadata"]["pai"], (*envelope_path, "message", "metadata", "pai")
        if pai_metadata["relation"] != "input":
            yield Fault((*pai_path, "producer"), "must be send or trigger in the queue", "validate.queued")
        elif pai_metadata.get("runId") != item["runId"]:
            yield Fault((*pai_path, "runId"), "must be the queued item's runId", "validate.queued")
        for part_index, part in enumerate(message["parts"]):
            if part["type"] not in QUEUED_PART_TYPES:
                reason = f"must be one of {', '.join(QUEUED_PART_TYPES)} in the queue"
                yield Fault(
                    (*envelope_path, "message", "parts", part_index, "type"), reason, "validate.queued"
                )


def _validate_key(record: Any, owner: Any, path: Path) -> Iterator[Fault]:
    for field in ("scopeKey", "threadId"):
        if record[field] != owner[field]:
            yield Fault((*path, field), f"must be the {field} {OTHER_THREAD_REASON}", "validate.shape")


_FAMILY_RULES: dict[str, CrossFieldValidator] = {
    "messages": _validate_envelope,
    "runs": _validate_run,
    "queuedItems": _validate_queued_item,
}


def _validate_commit(request: Any, path: Path) -> Iterator[Fault]:
    for index, change in enumerate(request["changes"]):
        if "record" in change:
            record, record_path = change["record"], (*path, "changes", index, "record")
            yield from _validate_key(record, request, record_path)
            yield from _FAMILY_RULES[change["family"]](record, record_path)
        elif "unset" in change:
            for field in change["unset"]:
                if field in change.get("set", ()):
                    yield Fault((*path, "changes", index, "set", field), "is also in unset", "validate.shape")


def _validate_read_result(result: Any, path: Path) -> Iterator[Fault]:
    for family in FAMILIES:
        for index, record in enumerate(result[family]["items"] if family in result else ()):
            record_path = (*path, family, "items", index)
            if result["thread"] is not None:
                yield from _validate_key(record, result["thread"], record_path)
            yield from _FAMILY_RULES[family](record, record_path)


CROSS_FIELD_RULES: dict[Any, CrossFieldValidator] = {
    UIMessage: _validate_parts,
    Envelope: _validate_envelope,
    Run: _validate_run,
    QueuedItem: _validate_queued_item,
    CommitRequest: _validate_commit,
    ReadResult: _validate_read_result,
}
