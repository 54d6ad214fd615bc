"""An in-memory document store: JSON rows with index columns, published as copy-on-write snapshots."""

import base64
import json
import threading
import time
import uuid
from bisect import bisect_left, bisect_right
from datetime import datetime, timedelta
from itertools import islice
from typing import NamedTuple

from tests.conformance.independent_provider.validation import FILTERS, RECORDS, REQUESTS, is_json


class StoreError(Exception):
    def __init__(self, code):
        super().__init__(code)
        self.code = code


def require_condition(condition, code="invalid"):
    if not condition:
        raise StoreError(code)


def copy_json(value):
    return json.loads(json.dumps(value))


def format_time(time_ms):
    return (datetime(1970, 1, 1) + timedelta(milliseconds=time_ms)).isoformat(timespec="milliseconds") + "Z"


def get_thread_key(request):
    return request["scopeKey"], request["threadId"]


def get_record_id(family, record):
    if family == "messages":
        return record["message"]["id"]
    return record["runId" if family == "runs" else "queueItemId"]


class Row(NamedTuple):
    position: int
    body: str
    run_id: str | None = None
    message_ids: tuple = ()  # a run's inputs, or a queued item's message ids
    is_input: bool = False
    views: tuple = ()


class Snapshot:
    """One version of a thread. It is mutable until it is published, and immutable afterwards."""

    def __init__(self, root, tables, now_ms, last_position=0):
        self.root, self.tables, self.now_ms, self.last_position = root, tables, now_ms, last_position
        self.copied_families, self.changes = set(), []

    def get_writable_table(self, family):
        if family not in self.copied_families:
            self.copied_families.add(family)
            self.tables[family] = self.tables[family].copy()
        return self.tables[family]


class Store:
    capabilities = ("list", "clock", "plant")

    def __init__(self):
        self.scopes, self.stopped_clocks, self.locks = {}, {}, {}
        self.clock_lock = threading.Lock()

    # Storage

    def get_lock(self, key):
        return self.locks.setdefault(key, threading.RLock())

    def load_snapshot(self, key):
        return self.scopes.get(key[0], {}).get(key[1])

    def publish_snapshot(self, key, snapshot):
        snapshot.changes = []
        self.scopes.setdefault(key[0], {})[key[1]] = snapshot

    def drop_thread(self, key):
        self.scopes.get(key[0], {}).pop(key[1], None)

    def get_time_ms(self, scope):
        return self.stopped_clocks.get(scope) or time.time_ns() // 1_000_000

    def encode_record(self, family, record):
        return json.dumps(record)

    def make_row(self, family, record, position):
        body = self.encode_record(family, record)
        if family == "runs":
            return Row(position, body, record["runId"], tuple(record["inputMessageIds"]))
        if family == "queuedItems":
            message_ids = tuple(envelope["message"]["id"] for envelope in record["messages"])
            return Row(position, body, record["runId"], message_ids)
        pai_metadata = record["message"]["metadata"]["pai"]
        views = tuple(name for name, is_enabled in record["visibility"].items() if is_enabled)
        is_input = pai_metadata["relation"] == "input"
        return Row(position, body, pai_metadata.get("runId"), is_input=is_input, views=views)

    # Validation

    def validate_request(self, op, request):
        require_condition(is_json(request) and REQUESTS[op](request))
        for change in request.get("changes", ()):
            if "record" in change:
                self.check_keys(get_thread_key(request), change)

    def check_keys(self, key, change):
        record = change["record"]
        require_condition(
            all(get_thread_key(keyed_record) == key for keyed_record in (record, *record.get("messages", ())))
        )

    def require_expected_version(self, request):
        snapshot = self.load_snapshot(get_thread_key(request))
        require_condition(snapshot, "not_found")
        require_condition(snapshot.root["version"] == request["expectedVersion"], "version_conflict")
        return snapshot

    # Lifecycle

    def describe(self, request):
        self.validate_request("describe", request)
        return {"name": "snapshot-documents", "contract": 1, "capabilities": list(self.capabilities)}

    def create_thread(self, request):
        self.validate_request("create", request)
        key = get_thread_key(request)
        with self.get_lock(key):
            require_condition(self.load_snapshot(key) is None, "already_exists")
            snapshot = self.make_initial_snapshot(request)
            self.publish_snapshot(key, snapshot)
            return {"thread": copy_json(snapshot.root)}

    def make_initial_snapshot(self, request):
        now_ms = self.get_time_ms(request["scopeKey"])
        root = copy_json(request) | {
            "version": {"threadInstanceId": uuid.uuid4().hex, "revision": 0},
            "status": "idle",
            "usage": {"inputTokens": 0, "outputTokens": 0, "totalTokens": 0},
            "createdAt": format_time(now_ms),
            "updatedAt": format_time(now_ms),
        }
        return Snapshot(root, {family: {} for family in RECORDS}, now_ms)

    def delete_thread(self, request):
        self.validate_request("delete", request)
        with self.get_lock(get_thread_key(request)):
            self.require_expected_version(request)
            self.drop_thread(get_thread_key(request))
        return {}

    def advance_clock(self, request):
        self.validate_request("clock", request)
        scope = request["scopeKey"]
        with self.clock_lock:
            self.stopped_clocks[scope] = self.get_time_ms(scope) + int(request["ms"])
        return {}

    def plant(self, request):
        self.validate_request("plant", request)
        key, message_id = get_thread_key(request), request["messageId"]
        with self.get_lock(key):
            old = self.load_snapshot(key)
            require_condition(old, "not_found")
            snapshot = Snapshot(old.root, dict(old.tables), old.now_ms, old.last_position)
            table = snapshot.get_writable_table("messages")
            require_condition(message_id in table)
            table[message_id] = table[message_id]._replace(body=json.dumps(request["envelope"]))
            self.publish_snapshot(key, snapshot)
        return {}

    # Commits

    def commit(self, request):
        self.validate_request("commit", request)
        key = get_thread_key(request)
        with self.get_lock(key):
            draft = self.begin_transaction(self.require_expected_version(request), request["changes"])
            self.apply_changes(draft)
            self.advance_version(draft)
            self.check_topology(draft)
            self.publish_snapshot(key, draft)
            return {"thread": copy_json(draft.root)}

    def begin_transaction(self, base, changes):
        now_ms = max(base.now_ms, self.get_time_ms(base.root["scopeKey"]))
        draft = Snapshot(dict(base.root), dict(base.tables), now_ms, base.last_position)
        draft.changes = changes
        return draft

    def apply_changes(self, draft):
        for change in draft.changes:
            self.apply_change(draft, change)

    def apply_change(self, draft, change):
        getattr(self, "apply_" + change["op"].removesuffix("Lease").removesuffix("Thread"))(draft, change)

    def advance_version(self, draft):
        version = draft.root["version"]
        draft.root["version"] = version | {"revision": version["revision"] + 1}
        draft.root["updatedAt"] = format_time(draft.now_ms)

    def apply_update(self, draft, change):
        draft.root.update(copy_json(change.get("set", {})))
        for name in change.get("unset", ()):
            draft.root.pop(name, None)

    def apply_insert(self, draft, change):
        family, record = change["family"], change["record"]
        table, record_id = draft.get_writable_table(family), get_record_id(family, record)
        require_condition(record_id not in table)
        draft.last_position += 1
        table[record_id] = self.make_row(family, record, draft.last_position)

    def apply_replace(self, draft, change):
        family, record = change["family"], change["record"]
        table, record_id = draft.get_writable_table(family), get_record_id(family, record)
        require_condition(record_id in table)
        table[record_id] = self.make_row(family, record, table[record_id].position)

    def apply_delete(self, draft, change):
        require_condition(draft.get_writable_table(change["family"]).pop(change["id"], None))

    def apply_truncate(self, draft, change):
        table = draft.get_writable_table(change["family"])
        require_condition(change["fromId"] in table)
        while table.popitem()[0] != change["fromId"]:
            pass

    def get_live_lease(self, draft):
        lease = draft.root.get("lease")
        return lease if lease and format_time(draft.now_ms) < lease["expiresAt"] else None

    def require_held_lease(self, draft, change):
        lease = self.get_live_lease(draft)
        require_condition(lease and lease["leaseId"] == change["leaseId"], "lease_lost")
        return lease

    def apply_acquire(self, draft, change):
        require_condition(not self.get_live_lease(draft), "lease_held")
        lease = {name: change[name] for name in ("kind", "leaseId", "runId") if name in change}
        times = {
            "acquiredAt": format_time(draft.now_ms),
            "expiresAt": format_time(draft.now_ms + change["ttlMs"]),
        }
        draft.root["lease"] = lease | times

    def apply_renew(self, draft, change):
        draft.root["lease"] = self.require_held_lease(draft, change) | {
            "expiresAt": format_time(draft.now_ms + change["ttlMs"])
        }

    def apply_release(self, draft, change):
        self.require_held_lease(draft, change)
        del draft.root["lease"]

    def apply_require(self, draft, change):
        self.require_held_lease(draft, change)

    # Topology

    def check_topology(self, draft):
        self.check_lease_run(draft)
        if draft.copied_families & {"messages", "runs"}:
            self.check_message_runs(draft)
            self.check_inputs(draft)
        if draft.copied_families:
            self.check_queued_ids(draft)
            self.check_queued_runs(draft)

    def check_lease_run(self, draft):
        run_id = draft.root.get("lease", {}).get("runId")
        require_condition(run_id is None or run_id in draft.tables["runs"])

    def check_message_runs(self, draft):
        referenced_run_ids = {row.run_id for row in draft.tables["messages"].values()} - {None}
        require_condition(referenced_run_ids <= draft.tables["runs"].keys())

    def check_inputs(self, draft):
        for run_row in draft.tables["runs"].values():
            for message_id in run_row.message_ids:
                row = draft.tables["messages"].get(message_id)
                require_condition(row and row.is_input and row.run_id == run_row.run_id)

    def check_queued_ids(self, draft):
        message_ids = [
            message_id for row in draft.tables["queuedItems"].values() for message_id in row.message_ids
        ]
        require_condition(
            len(set(message_ids)) == len(message_ids)
            and draft.tables["messages"].keys().isdisjoint(message_ids)
        )

    def check_queued_runs(self, draft):
        run_ids = [row.run_id for row in draft.tables["queuedItems"].values()]
        require_condition(
            len(set(run_ids)) == len(run_ids) and draft.tables["runs"].keys().isdisjoint(run_ids)
        )

    # Reads

    def read_thread(self, request):
        self.validate_request("read", request)
        snapshot = self.load_snapshot(get_thread_key(request))
        result = {
            "observedAt": format_time(self.get_time_ms(request["scopeKey"])),
            "thread": snapshot and copy_json(snapshot.root),
        }
        for family in RECORDS:
            if snapshot and family in request:
                result[family] = self.read_page(snapshot, family, request[family])
        return result

    def make_token_binding(self, snapshot, family, query):
        return {
            "key": list(get_thread_key(snapshot.root)),
            "instanceId": snapshot.root["version"]["threadInstanceId"],
            "family": family,
            "view": query.get("view", "raw"),
            "run": query.get("runId"),
            "order": query.get("order", "asc"),
        }

    def encode_token(self, binding, cursor):
        return base64.urlsafe_b64encode(json.dumps([binding, cursor]).encode()).decode()

    def decode_token(self, binding, token):
        try:
            token_binding, cursor = json.loads(base64.urlsafe_b64decode(token))
        except ValueError, TypeError:
            raise StoreError("invalid_token") from None
        require_condition(token_binding == binding, "invalid_token")
        return cursor

    def scan_rows(self, rows, cursor, descending):
        if cursor is None:
            return rows[::-1] if descending else rows
        if descending:
            return rows[: bisect_left(rows, cursor, key=lambda row: row.position)][::-1]
        return rows[bisect_right(rows, cursor, key=lambda row: row.position) :]

    def filter_rows(self, rows, query):
        view, run_id = query.get("view", "raw"), query.get("runId")
        return (row for row in rows if (view == "raw" or view in row.views) and run_id in (None, row.run_id))

    def read_page(self, snapshot, family, query):
        binding, limit = self.make_token_binding(snapshot, family, query), int(query["limit"])
        cursor = self.decode_token(binding, query["token"]) if "token" in query else None
        rows = self.scan_rows(list(snapshot.tables[family].values()), cursor, query.get("order") == "desc")
        rows = list(islice(self.filter_rows(rows, query), limit + 1))
        page = {"items": [json.loads(row.body) for row in rows[:limit]]}
        if self.has_next_page(rows, limit):
            page["nextToken"] = self.encode_token(binding, rows[limit - 1].position)
        return page

    def has_next_page(self, fetched_rows, limit):
        return len(fetched_rows) > limit

    # Listings

    def make_listing_binding(self, request):
        hidden = {"includeHidden": request.get("includeHidden", False)}
        return {name: request.get(name) for name in ("scopeKey", *FILTERS)} | hidden

    def is_listed(self, root, request):
        is_visible = request.get("includeHidden") or root["listVisibility"] == "visible"
        return is_visible and all(root.get(name) == request[name] for name in FILTERS if name in request)

    def get_sort_key(self, root):
        return [root["updatedAt"], root["threadId"]]

    def filter_after_cursor(self, roots, cursor):
        return [root for root in roots if self.get_sort_key(root) < cursor]

    def list_threads(self, request):
        self.validate_request("list", request)
        binding, limit = self.make_listing_binding(request), int(request["limit"])
        snapshots = self.scopes.get(request["scopeKey"], {}).copy().values()
        roots = sorted(
            (snapshot.root for snapshot in snapshots if self.is_listed(snapshot.root, request)),
            key=self.get_sort_key,
            reverse=True,
        )
        if "token" in request:
            roots = self.filter_after_cursor(roots, self.decode_token(binding, request["token"]))
        page = {"items": copy_json(roots[:limit])}
        if self.has_next_page(roots, limit):
            page["nextToken"] = self.encode_token(binding, self.get_sort_key(roots[limit - 1]))
        return page
