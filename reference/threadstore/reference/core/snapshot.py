"""Reads the records that an operation needs, all of one version, and validates their structure."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from threadstore.reference.core import journal
from threadstore.reference.core.driver import Program, call_provider
from threadstore.reference.core.errors import CoreError
from threadstore.reference.core.parts import get_pai_metadata
from threadstore.schemas import Envelope, Key, Lease, QueuedItem, Run, Thread, record_id
from threadstore.schemas.operations import MAX_PAGE_LIMIT
from threadstore.schemas.validation import find_shape_faults
from threadstore.schemas.values import JsonObject

_DEFINITIONS = {"messages": Envelope, "runs": Run, "queuedItems": QueuedItem}

_DEFAULT_SCAN_LIMIT = 16
"""An estimate of the record count of a scan, which trades unused records against rereads."""
RECENT_MESSAGE_LIMIT = 4
"""The first page size for the latest step, which a few inputs or lifecycle messages may follow."""


class ConcurrentModificationError(Exception):
    """The thread changed between two reads that had to see the same version."""


class ScanSpec(NamedTuple):
    """How much of a family to read: messages and runs newest first, the queue oldest first."""

    should_stop: Callable[[list[Any]], bool]
    """Called after each record, with all records read so far."""
    limit: int = _DEFAULT_SCAN_LIMIT
    """The size of the first page."""
    view: str | None = None


SCAN_ONE = ScanSpec(lambda records: True, 1)
SCAN_ALL = ScanSpec(lambda records: False, MAX_PAGE_LIMIT)


def scan_until(family: str, target_id: str) -> ScanSpec:
    """Return a scan that ends at the record `target_id`."""
    return ScanSpec(lambda records: record_id(family, records[-1]) == target_id)


def scan_last_run(
    should_stop: Callable[[list[Envelope]], bool] = SCAN_ALL.should_stop, limit: int = _DEFAULT_SCAN_LIMIT
) -> ScanSpec:
    """Return a scan of the last run's messages, which ends early if `should_stop` returns true.

    An unfinished run's messages are the last in the thread, so the scan ends where the run id changes.
    """

    def is_outside_run(records: list[Envelope]) -> bool:
        run_id = get_pai_metadata(records[-1]).get("runId")
        return run_id is None or run_id != get_pai_metadata(records[0]).get("runId")

    return ScanSpec(lambda records: is_outside_run(records) or should_stop(records), limit)


@dataclass(frozen=True)
class Snapshot:
    """The root and the scanned records, in insertion order."""

    root: Thread
    now: str
    """The provider's time, as a commit would see it."""
    messages: list[Envelope] = field(default_factory=list)
    runs: list[Run] = field(default_factory=list)
    queue: list[QueuedItem] = field(default_factory=list)

    @property
    def key(self) -> Key:
        """The thread's `scopeKey` and `threadId`."""
        return {"scopeKey": self.root["scopeKey"], "threadId": self.root["threadId"]}

    @property
    def revision(self) -> int:
        """The root's revision, as an int."""
        return journal.get_revision(self.root)

    @property
    def live_lease(self) -> Lease | None:
        """The lease, or None if there is none or it has expired at `now`."""
        lease = self.root.get("lease")
        return lease if lease and self.now < lease["expiresAt"] else None  # Times sort as text

    @property
    def active_run_id(self) -> str | None:
        """The id of the run that holds the live lease."""
        lease = self.live_lease
        return lease["runId"] if lease and lease["kind"] == "run" else None

    def is_lease_live(self, lease_id: str | None) -> bool:
        """Return whether the live lease has this id."""
        lease = self.live_lease
        return lease is not None and lease["leaseId"] == lease_id

    @property
    def unfinished_run(self) -> Run | None:
        """The running or waiting run. Only the last run can be unfinished, as runs never overlap."""
        return self.runs[-1] if self.runs and self.runs[-1]["status"] in ("running", "waiting") else None

    def list_run_messages(self, run: Run) -> list[Envelope]:
        """Return the scanned messages that belong to `run`."""
        return [
            envelope for envelope in self.messages if get_pai_metadata(envelope).get("runId") == run["runId"]
        ]


def read_snapshot(key: Key, instance_id: str | None, scans: dict[str, ScanSpec]) -> Program[Snapshot]:
    """Return the thread as of the first read. Later pages may come from a version that only appended."""
    queries = {family: _build_first_query(family, scan) for family, scan in scans.items()}
    records_by_family: dict[str, list[Any]] = {family: [] for family in _DEFINITIONS}
    first_result = result = yield from call_provider("read_thread", {**key, **queries})
    root = _require_root(result, key, instance_id)
    while queries := _collect_pages(result, queries, scans, records_by_family, key):
        if full_page_families := [
            family
            for family, query in queries.items()
            if query["limit"] == len(records_by_family[family]) < MAX_PAGE_LIMIT
        ]:
            # A token need not work with another limit, so a larger page restarts the read.
            # The factor 8 trades unused records against the number of restarts.
            larger_scans = {
                family: scans[family]._replace(limit=scans[family].limit * 8) for family in full_page_families
            }
            return (yield from read_snapshot(key, instance_id, scans | larger_scans))
        result = yield from call_provider("read_thread", {**key, **queries})
        later_root = _require_root(result, key, root["version"]["threadInstanceId"])
        if later_root["version"] != root["version"] and (
            "queuedItems" in queries
            or not journal.is_append_only_since(later_root, journal.get_revision(root))
        ):
            raise ConcurrentModificationError
    now = max(first_result["observedAt"], root["updatedAt"])
    messages, runs = records_by_family["messages"][::-1], records_by_family["runs"][::-1]
    return Snapshot(root, now, messages, runs, records_by_family["queuedItems"])


def _build_first_query(family: str, scan: ScanSpec) -> JsonObject:
    query = {"limit": min(scan.limit, MAX_PAGE_LIMIT), "order": "asc" if family == "queuedItems" else "desc"}
    return {**query, "view": scan.view} if scan.view else query


def _collect_pages(
    result: JsonObject,
    queries: JsonObject,
    scans: dict[str, ScanSpec],
    records_by_family: dict[str, list[Any]],
    key: Key,
) -> JsonObject:
    """Add the records of `result` to `records_by_family`, and return the queries for the next pages."""
    next_queries = {}
    for family, query in queries.items():
        records, page = records_by_family[family], result[family]
        for record in page["items"]:
            _validate_record(_DEFINITIONS[family], record, key)
            records.append(record)
            if scans[family].should_stop(records):
                break
        else:
            if "nextToken" in page:
                next_queries[family] = {**query, "token": page["nextToken"]}
    return next_queries


def _require_root(result: JsonObject, key: Key, instance_id: str | None) -> Thread:
    root: Thread | None = result["thread"]
    if root is None and instance_id is None:
        raise CoreError("not_found", f"there is no thread {key['threadId']!r} in this scope")
    if root is not None:
        _validate_record(Thread, root, key)
    if root is None or instance_id not in (None, root["version"]["threadInstanceId"]):
        raise CoreError("gone", f"thread {key['threadId']!r} was deleted after this handle was opened")
    return root


def _validate_record(definition: Any, record: Key, key: Key) -> None:
    if faults := find_shape_faults(definition, record):
        raise make_corrupt_error(key, f"a stored {definition.__name__} is invalid: {faults[0]}")
    if record["scopeKey"] != key["scopeKey"] or record["threadId"] != key["threadId"]:
        raise make_corrupt_error(key, f"a stored {definition.__name__} belongs to another thread")


def make_corrupt_error(key: Key, reason: str) -> CoreError:
    """Return the `corrupt` error for the thread `key`."""
    return CoreError("corrupt", f"thread {key['threadId']!r}: {reason}")
