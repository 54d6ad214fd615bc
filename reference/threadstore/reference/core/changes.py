"""Builds the records and changes of a commit. Nothing here reads a clock or generates an id."""

import copy
from collections.abc import Callable
from typing import Literal, NotRequired, TypedDict, Unpack, cast

from threadstore.reference.core.parts import get_core_metadata, get_pai_metadata
from threadstore.reference.core.snapshot import Snapshot
from threadstore.reference.core.usage import NO_USAGE
from threadstore.schemas import Bag, Change, Envelope, Family, Message, QueuedItem, Run, Usage, json_equal
from threadstore.schemas.operations import ThreadFields
from threadstore.schemas.records import Admission, Producer, Relation, RunOperation
from threadstore.schemas.values import JsonObject


class MessageOrigin(TypedDict):
    """The PAI metadata that the producer of a new message sets."""

    producer: Producer
    relation: Relation
    runId: NotRequired[str]
    status: NotRequired[Literal["open", "committed"]]
    usage: NotRequired[Usage]


def insert_message(envelope: Envelope) -> Change:
    """Return the change that appends a message."""
    return {"op": "insert", "family": "messages", "record": envelope}


def insert_run(run: Run) -> Change:
    """Return the change that appends a run."""
    return {"op": "insert", "family": "runs", "record": run}


def enqueue_item(item: QueuedItem) -> Change:
    """Return the change that appends `item` to the queue."""
    return {"op": "insert", "family": "queuedItems", "record": item}


def dequeue_item(item: QueuedItem) -> Change:
    """Return the change that removes `item` from the queue."""
    return {"op": "delete", "family": "queuedItems", "id": item["queueItemId"]}


def truncate_family(family: Family, from_id: str) -> Change:
    """Return the change that deletes the record `from_id` and all later records of `family`."""
    return {"op": "truncate", "family": family, "fromId": from_id}


def update_root(**fields: Unpack[ThreadFields]) -> Change:
    """Return the change that sets `fields` on the thread's root."""
    return {"op": "updateThread", "set": fields}


def clear_thread_error() -> Change:
    """Return the change that unsets the thread's `error`."""
    return {"op": "updateThread", "unset": ["error"]}


def add_core_metadata(run: Run, **fields: object) -> Run:
    """Return `run` with `fields` added under `pai` in its private metadata."""
    return {**run, "privateMetadata": {**run["privateMetadata"], "pai": get_core_metadata(run) | fields}}


def replace_run(snapshot: Snapshot, run: Run) -> Change:
    """Return the change that stores `run`, with the snapshot's time as its `updatedAt`."""
    return {"op": "replace", "family": "runs", "record": {**run, "updatedAt": snapshot.now}}


def build_envelope(
    snapshot: Snapshot,
    message: JsonObject,
    origin: MessageOrigin,
    *,
    transcript: bool = True,
    context: bool = True,
) -> Envelope:
    """Return the record for `message`, which `InputValidator` has validated."""
    pai_metadata = {"status": "committed", **origin, "createdAt": snapshot.now, "updatedAt": snapshot.now}
    return {
        **snapshot.key,
        "format": {"kind": "ai-sdk-ui-message", "sdkMajor": 7},
        "visibility": {"transcript": transcript, "context": context},
        "privateMetadata": {},
        "message": cast(Message, {**message, "metadata": {**message["metadata"], "pai": pai_metadata}}),
    }


def edit_message(snapshot: Snapshot, envelope: Envelope, edit: Callable[[Message], object]) -> list[Change]:
    """Apply `edit` to a copy of the message. Return the `replace` change, or none if nothing changed."""
    edited = copy.deepcopy(envelope)
    edit(edited["message"])
    if json_equal(envelope, edited):
        return []
    get_pai_metadata(edited)["updatedAt"] = snapshot.now
    return [{"op": "replace", "family": "messages", "record": edited}]


def build_run(
    snapshot: Snapshot,
    run_id: str,
    operation: RunOperation,
    input_ids: list[str],
    metadata: Bag,
    admission: Admission,
) -> Run:
    """Return the record of a run that starts at the snapshot's time."""
    return {
        "scopeKey": snapshot.root["scopeKey"],
        "threadId": snapshot.root["threadId"],
        "runId": run_id,
        "initiator": "system" if operation == "trigger" else "user",
        "operation": operation,
        "inputMessageIds": input_ids,
        "status": "running",
        "createdAt": snapshot.now,
        "updatedAt": snapshot.now,
        "metadata": metadata,
        "privateMetadata": {},
        "usage": NO_USAGE,
        "admission": admission,
    }


def acquire_run_lease(run: Run, lease_id: str, ttl_ms: int) -> list[Change]:
    """Return the changes that acquire the lease for `run` and set the thread's status to `running`."""
    return [
        {"op": "acquireLease", "kind": "run", "runId": run["runId"], "leaseId": lease_id, "ttlMs": ttl_ms},
        update_root(status="running"),
    ]


def acquire_admin_lease(lease_id: str, ttl_ms: int) -> Change:
    """Return the change that acquires a lease that belongs to no run."""
    return {"op": "acquireLease", "kind": "admin", "leaseId": lease_id, "ttlMs": ttl_ms}


def release_lease(lease_id: str) -> Change:
    """Return the change that releases the lease `lease_id`."""
    return {"op": "releaseLease", "leaseId": lease_id}


def require_lease(lease_id: str) -> Change:
    """Return the change that fails its commit unless `lease_id` is the live lease."""
    return {"op": "requireLease", "leaseId": lease_id}


def renew_lease(lease_id: str, ttl_ms: int) -> Change:
    """Return the change that renews the lease `lease_id` for `ttl_ms`."""
    return {"op": "renewLease", "leaseId": lease_id, "ttlMs": ttl_ms}
