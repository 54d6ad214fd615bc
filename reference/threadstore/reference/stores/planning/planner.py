"""The write planner: computes a plan from a root, a validated request, the time and a few look-ups.

Changes apply in order to a draft, and the topology is checked once, on the result. A refusal raises before
there is a plan, so it changes nothing. The cost is proportional to the records changed and removed.
"""

import uuid
from collections.abc import Sequence
from typing import Any, NamedTuple

from threadstore.reference.stores.planning.draft import Draft
from threadstore.reference.stores.planning.rows import Lookups, Name, Row, encode_record
from threadstore.schemas import (
    CommitRequest,
    CreateRequest,
    StoreError,
    Thread,
    Version,
    format_time,
    parse_time,
    record_id,
)

MAX_COMMIT_BYTES = 64 * 2**20
"""Bounds the memory of one commit, at eight times the size that the contract requires."""
MAX_CHANGES = 100_000
"""A row's position is `revision * MAX_CHANGES + change index`, so no counter has to be stored."""


class Plan(NamedTuple):
    """The writes of one operation. Atomically store the root, delete `removed`, then insert `written`.

    A replaced record is in both, at the same position.
    """

    thread: Thread
    root: bytes
    """`thread` as UTF-8 JSON."""
    removed: Sequence[Row] = ()
    written: Sequence[Row] = ()


def new_thread(request: CreateRequest, now: int) -> Plan:
    """Return the plan that creates the thread of the validated `request` at `now`, in milliseconds."""
    timestamp = format_time(now)
    thread: Any = {
        **request,
        "version": {"threadInstanceId": uuid.uuid4().hex, "revision": 0},
        "status": "idle",
        "usage": {"inputTokens": 0, "outputTokens": 0, "totalTokens": 0},
        "createdAt": timestamp,
        "updatedAt": timestamp,
    }
    return Plan(thread, encode_record(thread))


def require_version(thread: Thread | None, expected: Version) -> Thread:
    """Return `thread` if its version is `expected`, or raise `not_found` or `version_conflict`."""
    if thread is None:
        raise StoreError("not_found", "there is no such thread")
    version = thread["version"]
    if version["threadInstanceId"] != expected["threadInstanceId"]:
        raise StoreError("version_conflict", "the expected version is of another incarnation of the thread")
    if version["revision"] != expected["revision"]:
        raise StoreError(
            "version_conflict", f"the thread is at revision {version['revision']}, not {expected['revision']}"
        )
    return thread


def get_referenced_names(request: CommitRequest) -> list[Name]:
    """Return the names of the planner's first, and usually only, look-up. A store may prefetch them."""
    names: list[Name] = []
    changes: list[Any] = request["changes"]
    for change in changes:
        if "record" in change:
            family, record = change["family"], change["record"]
            names.append((family, record_id(family, record)))
            if family == "runs":
                names += (("messages", message_id) for message_id in record["inputMessageIds"])
            elif family == "queuedItems":
                names.append(("runs", record["runId"]))
                names += (("messages", envelope["message"]["id"]) for envelope in record["messages"])
            elif run_id := record["message"]["metadata"]["pai"].get("runId"):
                names.append(("runs", run_id))
        elif "family" in change:
            names.append((change["family"], change.get("id") or change["fromId"]))
        elif "runId" in change:
            names.append(("runs", change["runId"]))
    return names


def plan_commit(
    thread: Thread | None, request: CommitRequest, now: int, lookups: Lookups, names: list[Name] | None = None
) -> Plan:
    """Return the plan for `request`, which has passed `check_request`, or raise `StoreError`.

    `now` is in milliseconds, read with the thread locked. `names` is `get_referenced_names(request)`, if the
    caller has already computed it.
    """
    changes: list[Any] = request["changes"]
    if len(changes) > MAX_CHANGES:
        raise StoreError("invalid", f"a commit takes at most {MAX_CHANGES:,} changes")
    root: Any = require_version(thread, request["expectedVersion"]).copy()
    revision = root["version"]["revision"] + 1
    root["version"] = {**root["version"], "revision": revision}
    # Times have a fixed width, so they compare as text.
    root["updatedAt"] = max(format_time(now), root["updatedAt"])
    draft = Draft(lookups, names or get_referenced_names(request))
    for index, change in enumerate(changes):
        if "family" in change:
            _change_family(draft, change, revision * MAX_CHANGES + index)
        elif change["op"] == "updateThread":
            root.update(change.get("set", ()))
            for field in change.get("unset", ()):
                root.pop(field, None)
        else:
            _change_lease(root, change)
    draft.finish_commit(root["lease"].get("runId") if "lease" in root else None)
    written = list(draft.written.values())
    if sum(len(row.body) for row in written) > MAX_COMMIT_BYTES:
        raise StoreError("invalid", "a commit takes at most 64 MiB of records")
    return Plan(root, encode_record(root), list(draft.removed.values()), written)


def _change_family(draft: Draft, change: Any, next_position: int) -> None:
    op, family = change["op"], change["family"]
    target_id = (
        record_id(family, change["record"]) if "record" in change else change.get("id") or change["fromId"]
    )
    row = draft.find_row(family, target_id)
    if op == "insert":
        if row:
            raise StoreError("invalid", f"cannot insert {target_id!r}: it is already in {family}")
        draft.put_row(Row.of(family, change["record"], next_position))
    elif not row:
        raise StoreError("invalid", f"cannot {op} {target_id!r}: it is not in {family}")
    elif op == "truncate":
        draft.truncate_from(row)
    else:
        draft.remove_row(row)
        if op == "replace":
            draft.put_row(Row.of(family, change["record"], row.position))


def _change_lease(root: Any, change: Any) -> None:
    op, now, lease = change["op"], root["updatedAt"], root.get("lease")
    is_live = lease is not None and now < lease["expiresAt"]
    if op == "acquireLease":
        if is_live:
            raise StoreError("lease_held", f"a lease is live until {lease['expiresAt']}")
        lease = {field: change[field] for field in ("kind", "leaseId", "runId") if field in change}
        lease["acquiredAt"] = now
    elif not is_live or lease["leaseId"] != change["leaseId"]:
        raise StoreError("lease_lost", f"{change['leaseId']!r} is not the live lease")
    if op == "releaseLease":
        del root["lease"]
    elif "ttlMs" in change:
        root["lease"] = {**lease, "expiresAt": format_time(parse_time(now) + int(change["ttlMs"]))}
