"""Builds minimal valid records and changes. Counterexamples are shrunk towards these values."""

from collections.abc import Iterable, Mapping
from typing import Any

from threadstore.schemas.values import JsonObject

DEFAULT_TIME = "2025-01-01T00:00:00.000Z"
HOUR_MS = 3_600_000
LONG_TTL_MS = 6 * HOUR_MS
"""Longer than any check runs, so that a lease does not expire on a real clock."""

_RELATIONS = {
    "send": "input",
    "trigger": "input",
    "model": "output",
    "lifecycle": "context",
    "admin": "standalone",
}


def key_of(holder: Mapping[str, Any]) -> JsonObject:
    """Return the `scopeKey` and `threadId` of a record or request."""
    return {"scopeKey": holder["scopeKey"], "threadId": holder["threadId"]}


def usage(tokens: int = 0) -> JsonObject:
    """Return a Usage with `tokens` input tokens and as many output tokens."""
    return {"inputTokens": tokens, "outputTokens": tokens, "totalTokens": 2 * tokens}


def text_part(text: str = "hi") -> JsonObject:
    """Return a message part of type `text`."""
    return {"type": "text", "text": text}


def new_thread(key: JsonObject, **fields: Any) -> JsonObject:
    """Return a `createThread` request."""
    return {
        **key,
        "agent": "agent",
        "directExecutionAllowed": True,
        "listVisibility": "visible",
        "metadata": {},
        "privateMetadata": {},
        **fields,
    }


def message(
    key: JsonObject,
    message_id: str,
    run_id: str | None = None,
    *,
    producer: str | None = None,
    parts: list[Any] | None = None,
    transcript: bool = True,
    context: bool = True,
    **pai_fields: Any,
) -> JsonObject:
    """Return an envelope: an admin message by default, or a user input if `run_id` is set."""
    producer = producer or ("admin" if run_id is None else "send")
    pai_metadata = {
        "producer": producer,
        "relation": _RELATIONS[producer],
        **({} if run_id is None else {"runId": run_id}),
        "status": "committed",
        "createdAt": DEFAULT_TIME,
        "updatedAt": DEFAULT_TIME,
        **pai_fields,
    }
    return {
        **key,
        "format": {"kind": "ai-sdk-ui-message", "sdkMajor": 7},
        "visibility": {"transcript": transcript, "context": context},
        "privateMetadata": {},
        "message": {
            "id": message_id,
            "role": "assistant" if pai_metadata["relation"] == "output" else "user",
            "parts": [text_part()] if parts is None else parts,
            "metadata": {"pai": pai_metadata},
        },
    }


def run(key: JsonObject, run_id: str, inputs: Iterable[str] = (), **fields: Any) -> JsonObject:
    """Return a run with status `running` and the input message ids `inputs`."""
    return {
        **key,
        "runId": run_id,
        "initiator": "user",
        "operation": "send",
        "inputMessageIds": list(inputs),
        "status": "running",
        "createdAt": DEFAULT_TIME,
        "updatedAt": DEFAULT_TIME,
        "metadata": {},
        "privateMetadata": {},
        "usage": usage(),
        **fields,
    }


def run_context() -> JsonObject:
    """Return a RunContext for a `send` operation."""
    return {"operation": "send", "user": "user", "scope": "scope"}


def queued_item(
    key: JsonObject, item_id: str, run_id: str | None = None, message_ids: Iterable[str] = (), **fields: Any
) -> JsonObject:
    """Return a queued item. By default its run id and its single message id are derived from `item_id`."""
    run_id = run_id or f"{item_id[:190]}-run"
    return {
        **key,
        "queueItemId": item_id,
        "runId": run_id,
        "messages": [message(key, name, run_id) for name in list(message_ids) or [f"{item_id[:190]}-input"]],
        "mode": "queue",
        "runContext": run_context(),
        "createdAt": DEFAULT_TIME,
        **fields,
    }


def record(family: str, key: JsonObject, record_id: str) -> JsonObject:
    """Return a record of `family` that references no other record."""
    if family == "messages":
        return message(key, record_id)
    return run(key, record_id) if family == "runs" else queued_item(key, record_id)


def family_of(record: Mapping[str, Any]) -> str:
    """Return the family of a record, inferred from its keys."""
    if "message" in record:
        return "messages"
    return "queuedItems" if "queueItemId" in record else "runs"


def insert(record: JsonObject) -> JsonObject:
    """Return a change that inserts `record`."""
    return {"op": "insert", "family": family_of(record), "record": record}


def replace(record: JsonObject) -> JsonObject:
    """Return a change that replaces the record with the id of `record`."""
    return {"op": "replace", "family": family_of(record), "record": record}


def delete(family: str, record_id: str) -> JsonObject:
    """Return a change that deletes a record."""
    return {"op": "delete", "family": family, "id": record_id}


def truncate(family: str, from_id: str) -> JsonObject:
    """Return a change that deletes the record `from_id` and all later records."""
    return {"op": "truncate", "family": family, "fromId": from_id}


def update(*unset: str, **fields: Any) -> JsonObject:
    """Return an `updateThread` change that sets `fields` and removes the fields in `unset`."""
    return {
        "op": "updateThread",
        **({"set": fields} if fields else {}),
        **({"unset": list(unset)} if unset else {}),
    }


def acquire(lease_id: str, ttl_ms: int = LONG_TTL_MS, run_id: str | None = None) -> JsonObject:
    """Return an `acquireLease` change: for a run lease if `run_id` is set, else for an admin lease."""
    kind = {"kind": "admin"} if run_id is None else {"kind": "run", "runId": run_id}
    return {"op": "acquireLease", "leaseId": lease_id, **kind, "ttlMs": ttl_ms}


def renew(lease_id: str, ttl_ms: int = LONG_TTL_MS) -> JsonObject:
    """Return a `renewLease` change."""
    return {"op": "renewLease", "leaseId": lease_id, "ttlMs": ttl_ms}


def release(lease_id: str) -> JsonObject:
    """Return a `releaseLease` change."""
    return {"op": "releaseLease", "leaseId": lease_id}


def require(lease_id: str) -> JsonObject:
    """Return a `requireLease` change."""
    return {"op": "requireLease", "leaseId": lease_id}


def moved_to_run(envelope: JsonObject, run_id: str) -> JsonObject:
    """Return a copy of `envelope` whose PAI metadata has `run_id`."""
    metadata = envelope["message"]["metadata"]
    new_metadata = {**metadata, "pai": {**metadata["pai"], "runId": run_id}}
    return {**envelope, "message": {**envelope["message"], "metadata": new_metadata}}


def admit(item: JsonObject, steering: JsonObject | None = None) -> list[JsonObject]:
    """Return the changes that admit a queued item as a new run, or into the run `steering`."""
    message_ids = [envelope["message"]["id"] for envelope in item["messages"]]
    if steering is None:
        admission = {"queueItemId": item["queueItemId"], "runContext": item["runContext"]}
        run_change = insert(run(key_of(item), item["runId"], message_ids, admission=admission))
    else:
        run_change = replace({**steering, "inputMessageIds": [*steering["inputMessageIds"], *message_ids]})
    return [
        delete("queuedItems", item["queueItemId"]),
        *(insert(moved_to_run(envelope, run_change["record"]["runId"])) for envelope in item["messages"]),
        run_change,
        update(status="running"),
    ]
