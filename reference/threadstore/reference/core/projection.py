"""Projects stored records to the client's view. Fields are allow-listed, so no private field leaks."""

import hashlib
from collections.abc import Iterable
from typing import cast
from urllib.parse import quote

from threadstore.reference.core.agent import Agent
from threadstore.reference.core.drift import find_message_drift
from threadstore.reference.core.errors import CoreWarning
from threadstore.reference.core.parts import (
    ATTACHMENT,
    REASONING_SUMMARY,
    TOOL_DATA,
    find_tool_part,
    get_core_metadata,
    get_parts,
    omit_keys,
    select_keys,
)
from threadstore.reference.core.snapshot import Snapshot
from threadstore.reference.core.state import QueueItemState, StateMessage
from threadstore.reference.core.values import convert_whole_floats
from threadstore.schemas import Message, QueuedItem, Run, Thread
from threadstore.schemas.grammar import RESERVED_PREFIX
from threadstore.schemas.values import JsonObject


def fold_message(message: Message) -> StateMessage:
    """Return `message` with its reserved parts merged into their targets. Values are not copied."""
    stored_parts = get_parts(message)
    if any(part["type"].startswith(RESERVED_PREFIX) or "pai" in part for part in stored_parts):
        return cast(StateMessage, {**message, "parts": _fold_parts(stored_parts)})
    return cast(StateMessage, message)


def _fold_parts(stored_parts: list[JsonObject]) -> list[JsonObject]:
    parts = [
        _convert_attachment_to_file(part) if part["type"] == ATTACHMENT else omit_keys(part, "pai")
        for part in stored_parts
        if part["type"] == ATTACHMENT or not part["type"].startswith(RESERVED_PREFIX)
    ]
    for part in stored_parts:
        if part["type"] == ATTACHMENT or not part["type"].startswith(RESERVED_PREFIX):
            continue
        data = part["data"]
        if part["type"] == REASONING_SUMMARY:
            reference_key, field = "reasoningId", "summaries"
            target = next(p for p in parts if p["type"] == "reasoning" and p.get("id") == data[reference_key])
        else:
            reference_key, field = "toolCallId", "toolData" if part["type"] == TOOL_DATA else "suspensions"
            target = find_tool_part(parts, data[reference_key]) or {}
        target.setdefault("pai", {}).setdefault(field, []).append(
            {"id": part["id"], **omit_keys(data, reference_key)}
        )
    return parts


def _convert_attachment_to_file(part: JsonObject) -> JsonObject:
    """Convert an attachment to a `file` part. It has no target, and a user message needs a part."""
    data = part["data"]
    url = f"attachment:{quote(data['attachmentId'], safe='', errors='replace')}"
    extras = {"id": part["id"], "attachmentId": data["attachmentId"]}
    return {"type": "file", "url": url, **select_keys(data, "mediaType", "filename"), "pai": extras}


def project_run(run: Run) -> JsonObject:
    """Return the `RunState` of `run`."""
    public_fields = ("runId", "initiator", "operation", "inputMessageIds", "status", "metadata", "error")
    view = select_keys(run, *public_fields, "createdAt", "updatedAt", "endedAt")
    view |= select_keys(run.get("admission", {}), "queueItemId", "regeneratedFromRunId")
    return (
        view | {"usage": convert_whole_floats(run["usage"])} | select_keys(get_core_metadata(run), "dropped")
    )


def project_queued_item(agent: Agent, item: QueuedItem) -> tuple[QueueItemState, list[CoreWarning]]:
    """Return the client's view of `item`, and the drift warnings for its visible messages."""
    visible_envelopes = [envelope for envelope in item["messages"] if envelope["visibility"]["transcript"]]
    view = select_keys(item, "queueItemId", "runId", "mode", "createdAt")
    view["messages"] = [fold_message(envelope["message"]) for envelope in visible_envelopes]
    return cast(QueueItemState, view), [
        warning for envelope in visible_envelopes for warning in find_message_drift(agent, envelope)
    ]


def _is_error_of_missing_run(root: Thread, run_ids: Iterable[str]) -> bool:
    """Return whether the thread's error names a run outside `run_ids`. No provider checks that reference."""
    run_id = root["error"].get("runId") if "error" in root else None
    return run_id is not None and run_id not in run_ids


def project_root(snapshot: Snapshot, has_input: bool, run_ids: Iterable[str]) -> JsonObject:
    """Return the fields of `ThreadState` that derive from the root."""
    root, lease = snapshot.root, snapshot.live_lease
    public_fields = (
        "threadId",
        "agent",
        "status",
        "listVisibility",
        "parentThreadId",
        "category",
        "title",
        "metadata",
    )
    # A provider may build its instance ids from the scope key. 128 bits make a collision negligible.
    instance_digest = hashlib.sha256(root["version"]["threadInstanceId"].encode()).hexdigest()[:32]
    version = {"threadInstanceId": instance_digest, "revision": snapshot.revision}
    is_direct, status = root["directExecutionAllowed"], root["status"]
    return {
        "thread": {**select_keys(root, *public_fields, "createdAt", "updatedAt"), "version": version},
        "activeRunId": snapshot.active_run_id,
        "usage": convert_whole_floats(root["usage"]),
        "capabilities": {
            "canSend": is_direct,
            "canStop": status != "idle",
            "canRegenerate": is_direct and has_input and status == "idle" and not lease,
            "canAnswer": status == "waiting" and not lease,
        },
        "error": None if _is_error_of_missing_run(root, run_ids) else root.get("error"),
    }
