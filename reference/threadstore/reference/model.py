"""The semantics of each operation, as pure functions from one state of a thread to the next.

`apply_operation` is the whole specification and the verifier's oracle. It is deliberately naive: a commit
copies the thread, applies each change in order and rescans the whole topology. Requests must be well formed.
Nothing is mutated in place, so states may share records.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple
from zlib import crc32

import orjson

from threadstore.schemas import FAMILIES, ErrorCode, format_time, json_equal, parse_time, record_id
from threadstore.schemas.values import JsonObject


class Row(NamedTuple):
    """A record in a family."""

    position: int
    """Its index in insert order. No position is used twice."""
    record: JsonObject


@dataclass(slots=True)
class State:
    """One version of a thread."""

    root: JsonObject
    families: dict[str, dict[str, Row]]
    """Each family's rows by id, in insert order."""
    inserted: int = 0
    """The number of rows ever inserted, which is the next position."""

    def get_records(self, family: str) -> list[JsonObject]:
        """Return the records of `family` in insert order."""
        return [row.record for row in self.families[family].values()]


class Rejection(NamedTuple):
    """One reason to refuse a request. If several apply, the code of any is valid."""

    code: ErrorCode
    rule: str
    reason: str


class Transition(NamedTuple):
    """The effect of one operation. If there are rejections, `state` is unchanged and `result` is empty."""

    state: State | None
    """The state of the request's key after the operation."""
    result: JsonObject
    rejections: Sequence[Rejection] = ()
    advanced_time: str | None = None
    """For `advanceClock`, the new time of the scope's clock."""


def apply_operation(
    threads: Mapping[str, State],
    operation: str,
    request: JsonObject,
    now: str,
    new_version: JsonObject | None = None,
) -> Transition:
    """Return the effect of `operation` at time `now` on a scope whose threads, by id, are `threads`.

    A provider chooses the first version of a thread, so `createThread` needs `new_version`. Only
    `listThreads` reads other threads.
    """
    state = threads.get(request.get("threadId", ""))
    if rejections := check_preconditions(state, operation, request):
        return Transition(state, {}, rejections)
    match operation, state:
        case "describe", _:
            return Transition(
                None, {"name": "model", "contract": 1, "capabilities": ["list", "clock", "plant"]}
            )
        case "createThread", _ if new_version:
            state = create_state(request, new_version, now)
            return Transition(state, {"thread": state.root})
        case "readThread", _:
            return _read_thread(state, request, now)
        case "commit", State():
            new_state, rejections = apply_commit(state, request["changes"], now)
            return (
                Transition(state, {}, rejections)
                if rejections
                else Transition(new_state, {"thread": new_state.root})
            )
        case "deleteThread", _:
            return Transition(None, {})
        case "listThreads", _:
            return _list_threads(threads.values(), request)
        case "advanceClock", _:
            return Transition(None, {}, advanced_time=format_time(parse_time(now) + int(request["ms"])))
        case "plant", State():
            rows, message_id = dict(state.families["messages"]), request["messageId"]
            rows[message_id] = Row(rows[message_id].position, request["envelope"])
            return Transition(State(state.root, {**state.families, "messages": rows}, state.inserted), {})
    raise ValueError(f"cannot apply {operation!r} with new_version={new_version}")


def check_preconditions(state: State | None, operation: str, request: JsonObject) -> list[Rejection]:
    """Return the rejections that follow from whether the key holds a thread, and at which version.

    Unlike the other functions here, this also takes a malformed request.
    """
    if operation == "createThread" and state:
        return [Rejection("already_exists", "thread.create", "the key holds a thread")]
    if operation == "plant" and not (state and request.get("messageId") in state.families["messages"]):
        return [Rejection("not_found", "tolerant.structure", "there is no such message")]
    if operation not in ("commit", "deleteThread"):
        return []
    if state is None:
        codes: tuple[ErrorCode, ...] = ("not_found", "version_conflict")
        return [Rejection(code, "version.conflict", "the key holds no thread") for code in codes]
    version, expected_version = state.root["version"], request.get("expectedVersion")
    if json_equal(version, expected_version):
        return []
    reason = "the instance id is not the thread's"
    if (
        isinstance(expected_version, dict)
        and expected_version.get("threadInstanceId") == version["threadInstanceId"]
    ):
        reason = f"the thread is at revision {version['revision']}"
    return [Rejection("version_conflict", "version.conflict", reason)]


def create_state(request: JsonObject, version: JsonObject, now: str) -> State:
    """Return the state of a thread that `request` has just created."""
    usage = {"inputTokens": 0, "outputTokens": 0, "totalTokens": 0}
    root = {
        **request,
        "version": version,
        "status": "idle",
        "usage": usage,
        "createdAt": now,
        "updatedAt": now,
    }
    return State(root, {family: {} for family in FAMILIES})


def apply_commit(before: State, changes: Iterable[JsonObject], clock: str) -> tuple[State, list[Rejection]]:
    """Return the state after a commit, which is valid only if the list of rejections is empty."""
    state, rejections = apply_changes(before, changes, clock)
    return state, [*rejections, *check_topology(state)]


def apply_changes(before: State, changes: Iterable[JsonObject], clock: str) -> tuple[State, list[Rejection]]:
    """Apply `changes` as `apply_commit` does, but without checking the topology."""
    now = max(clock, before.root["updatedAt"])  # Times sort as text
    version = {**before.root["version"], "revision": before.root["version"]["revision"] + 1}
    root = {**before.root, "version": version, "updatedAt": now}
    state = State(root, {family: dict(rows) for family, rows in before.families.items()}, before.inserted)
    return state, [rejection for change in changes if (rejection := _apply_change(state, change, now))]


def _apply_change(state: State, change: JsonObject, now: str) -> Rejection | None:
    if change["op"] == "updateThread":
        state.root.update(change.get("set", {}))
        for field in change.get("unset", []):
            state.root.pop(field, None)
        return None
    if "family" in change:
        return _change_family(state, change)
    return _change_lease(state.root, change, now)


def _change_family(state: State, change: JsonObject) -> Rejection | None:
    op, family = change["op"], change["family"]
    rows = state.families[family]
    target_id = get_changed_id(change)
    if op == "insert":
        if target_id in rows:
            return Rejection("invalid", "identity.children", f"{target_id!r} is already in {family}")
        rows[target_id] = Row(state.inserted, change["record"])
        state.inserted += 1
    elif target_id not in rows:
        rule = "order.replace" if op == "replace" else "order.remove"
        return Rejection("invalid", rule, f"{target_id!r} is not in {family}")
    elif op == "replace":
        rows[target_id] = Row(rows[target_id].position, change["record"])
    elif op == "delete":
        del rows[target_id]
    else:
        ids = list(rows)
        for removed_id in ids[ids.index(target_id) :]:
            del rows[removed_id]
    return None


def get_changed_id(change: JsonObject) -> str:
    """Return the id that an insert, replace, delete or truncate names."""
    if "record" in change:
        return record_id(change["family"], change["record"])
    changed_id: str = change["id" if change["op"] == "delete" else "fromId"]
    return changed_id


def get_live_lease(root: JsonObject, now: str) -> JsonObject | None:
    """Return the thread's lease, unless it has none or the lease has expired at `now`."""
    lease: JsonObject | None = root.get("lease")
    return lease if lease and now < lease["expiresAt"] else None


def _change_lease(root: JsonObject, change: JsonObject, now: str) -> Rejection | None:
    op, lease_id = change["op"], change["leaseId"]
    live_lease = get_live_lease(root, now)
    if op == "acquireLease":
        if live_lease:
            return Rejection("lease_held", "lease.exclusive", f"lease {live_lease['leaseId']!r} is live")
        lease_fields = {field: change[field] for field in ("kind", "leaseId", "runId") if field in change}
        root["lease"] = {**lease_fields, "acquiredAt": now, "expiresAt": _compute_expiry(change, now)}
    elif not live_lease or live_lease["leaseId"] != lease_id:
        if root.get("lease", {}).get("leaseId") == lease_id:
            return Rejection("lease_lost", "lease.expiry", f"lease {lease_id!r} has expired")
        rule = "lease.fence" if op == "requireLease" else "lease.holder"
        return Rejection("lease_lost", rule, f"{lease_id!r} is not the thread's lease")
    elif op == "renewLease":
        root["lease"] = {**live_lease, "expiresAt": _compute_expiry(change, now)}
    elif op == "releaseLease":
        del root["lease"]
    return None


def _compute_expiry(change: JsonObject, now: str) -> str:
    return format_time(parse_time(now) + int(change["ttlMs"]))


def get_pai_metadata(envelope: JsonObject) -> JsonObject:
    """Return a message's `metadata.pai`."""
    pai_metadata: JsonObject = envelope["message"]["metadata"]["pai"]
    return pai_metadata


def check_topology(state: State) -> Iterator[Rejection]:
    """Yield a rejection for each duplicate id and each dangling reference in `state`."""
    messages, runs = state.families["messages"], state.families["runs"]
    queue = state.get_records("queuedItems")

    queued_ids = [envelope["message"]["id"] for item in queue for envelope in item["messages"]]
    for message_id in _find_duplicate_ids(queued_ids, messages):
        yield Rejection("invalid", "topology.messages", f"message {message_id!r} would be a duplicate")
    referenced_run_ids = {row.record["message"]["metadata"]["pai"].get("runId") for row in messages.values()}
    for run_id in sorted(referenced_run_ids - runs.keys() - {None}):
        yield Rejection("invalid", "topology.messages", f"a message would name the missing run {run_id!r}")

    for run_id, row in runs.items():
        for message_id in row.record["inputMessageIds"]:
            input_metadata = get_pai_metadata(messages[message_id].record) if message_id in messages else {}
            if input_metadata.get("relation") != "input" or input_metadata.get("runId") != run_id:
                reason = f"run {run_id!r} would list {message_id!r}, which is not a stored input of that run"
                yield Rejection("invalid", "topology.runs", reason)
    leased_run_id = state.root.get("lease", {}).get("runId")
    if leased_run_id is not None and leased_run_id not in runs:
        yield Rejection("invalid", "topology.runs", f"the lease would name the missing run {leased_run_id!r}")

    for run_id in _find_duplicate_ids([item["runId"] for item in queue], runs):
        yield Rejection(
            "invalid", "topology.queue", f"a queued item's run id {run_id!r} would be a duplicate"
        )


def _find_duplicate_ids(queued_ids: list[str], stored_rows: dict[str, Row]) -> list[str]:
    """Return the queued ids that are queued twice, or stored as well."""
    # Most commits have none, and this test is cheaper than building a `Counter`.
    if len(set(queued_ids)) == len(queued_ids) and stored_rows.keys().isdisjoint(queued_ids):
        return []
    return [
        queued_id for queued_id, count in Counter(queued_ids).items() if count > 1 or queued_id in stored_rows
    ]


def select_rows(state: State, family: str, query: JsonObject, after: int | None = None) -> list[Row]:
    """Return the rows that a query selects, in its order, beyond the position `after`."""
    rows = list(state.families[family].values())
    if (view := query.get("view", "raw")) != "raw":
        rows = [row for row in rows if row.record["visibility"][view]]
    if "runId" in query:
        rows = [row for row in rows if get_pai_metadata(row.record).get("runId") == query["runId"]]
    if query.get("order", "asc") == "desc":
        return [row for row in reversed(rows) if after is None or row.position < after]
    return rows if after is None else [row for row in rows if row.position > after]


def get_page_binding(state: State, family: str, query: JsonObject) -> tuple[str, ...]:
    """Return the values that a page's token is bound to."""
    root = state.root
    selection = query.get("view", "raw"), query.get("runId", ""), query.get("order", "asc")
    return root["scopeKey"], root["threadId"], root["version"]["threadInstanceId"], family, *selection


LIST_FILTERS = ("scopeKey", "agent", "category", "parentThreadId")


def is_listed(root: JsonObject, request: JsonObject) -> bool:
    """Return whether a `listThreads` request selects the thread."""
    if root["listVisibility"] == "hidden" and not request.get("includeHidden", False):
        return False
    return all(root.get(field) == request[field] for field in LIST_FILTERS if field in request)


def get_list_binding(request: JsonObject) -> tuple[str, ...]:
    """Return the values that a listing's token is bound to."""
    visibility = "all" if request.get("includeHidden", False) else "visible"
    return visibility, *(request.get(field, "") for field in LIST_FILTERS)


def _read_thread(state: State | None, request: JsonObject, now: str) -> Transition:
    result: JsonObject = {"observedAt": now, "thread": state and state.root}
    for family in FAMILIES:
        if state and family in request:
            query = request[family]
            binding = get_page_binding(state, family, query)
            if (after := _parse_token(query, binding)) is None:
                return Transition(state, {}, [_INVALID_TOKEN])
            rows = select_rows(state, family, query, int(after) if after else None)
            result[family] = _make_page([(str(row.position), row.record) for row in rows], query, binding)
    return Transition(state, result)


def _list_threads(states: Iterable[State], request: JsonObject) -> Transition:
    binding = get_list_binding(request)
    if (after := _parse_token(request, binding)) is None:
        return Transition(None, {}, [_INVALID_TOKEN])
    roots = {
        f"{state.root['updatedAt']} {state.root['threadId']}": state.root
        for state in states
        if is_listed(state.root, request)
    }
    sort_keys = sorted((sort_key for sort_key in roots if not after or sort_key < after), reverse=True)
    return Transition(
        None, _make_page([(sort_key, roots[sort_key]) for sort_key in sort_keys], request, binding)
    )


_INVALID_TOKEN = Rejection("invalid_token", "page.bound", "the token is not from this query")


def _make_page(
    remaining: list[tuple[str, JsonObject]], query: JsonObject, binding: tuple[str, ...]
) -> JsonObject:
    """Return the first page of `remaining`, which has the sort key of each record."""
    limit = int(query["limit"])
    page: JsonObject = {"items": [record for _, record in remaining[:limit]]}
    if len(remaining) > limit:
        page["nextToken"] = _make_token(binding, remaining[limit - 1][0])
    return page


def _parse_token(query: JsonObject, binding: tuple[str, ...]) -> str | None:
    """Return the sort key at which the previous page ended: "" with no token, and None for an invalid one."""
    if "token" not in query:
        return ""
    sort_key: str = query["token"].removeprefix(orjson.dumps(binding).decode()).rpartition(" ")[0]
    return sort_key if query["token"] == _make_token(binding, sort_key) else None


def _make_token(binding: tuple[str, ...], sort_key: str) -> str:
    """Return a token whose checksum detects an altered `sort_key`."""
    return f"{orjson.dumps(binding).decode()}{sort_key} {crc32(sort_key.encode())}"


def is_admission(changes: list[JsonObject]) -> bool:
    """Return whether a commit with these changes moves queued input into the messages."""
    kinds = {(change["op"], change.get("family")) for change in changes}
    return {("delete", "queuedItems"), ("insert", "messages")} <= kinds
