"""Checks that each read returns exactly the state of the version that it names."""

from collections.abc import Sequence
from typing import NamedTuple

from threadstore.conformance.oracle.calls import CallRecord, get_version_pair
from threadstore.conformance.oracle.concurrent.history import describe_call, make_race_violation
from threadstore.conformance.oracle.concurrent.timeline import Timeline
from threadstore.conformance.oracle.pages import find_items_violation, find_paging_violation
from threadstore.conformance.oracle.violations import Violation
from threadstore.conformance.results.diffs import Mismatch, collect_mismatches
from threadstore.conformance.rules import Rule
from threadstore.reference import model
from threadstore.reference.model import State
from threadstore.schemas import FAMILIES, json_equal, record_id
from threadstore.schemas.equality import ABSENT, find_differences
from threadstore.schemas.values import JsonObject

_MAX_ATTRIBUTED_MISMATCHES = 30
"""Attributing one mismatch scans the whole history, so only the first ones are attributed."""


class _TokenCursor(NamedTuple):
    """The read that issued a token, and the position at which the token resumes."""

    issuer: CallRecord
    interval_index: int
    position: int


class _ReadMismatch(NamedTuple):
    """A read that differs from the state of its version."""

    read: CallRecord
    interval_index: int
    diff: list[Mismatch]
    issuers: list[CallRecord]
    ids: set[str]
    """Of the records that differ."""


def check_reads(calls: Sequence[CallRecord], timeline: Timeline) -> None:
    """Raise `Violation` if a read of one key differs from the state of its version."""
    issued_cursors: dict[tuple[str, ...], _TokenCursor] = {}
    mismatches: list[_ReadMismatch] = []
    for read in calls:
        if read.operation != "readThread" or read.is_indeterminate:
            continue
        request_cursors: dict[str, _TokenCursor | None] = {
            family: issued_cursors.get(_make_token_key(family, query, query["token"]))
            for family in FAMILIES
            if "token" in (query := read.request.get(family, {}))
        }
        if read.root:
            interval_index = timeline.index_by_version[get_version_pair(read.root["version"])]
            _check_binding(read, request_cursors)
            if mismatch := _compare_read(
                read,
                interval_index,
                timeline.intervals[interval_index].state,
                request_cursors,
                issued_cursors,
            ):
                mismatches.append(mismatch)
        elif read.result and any(family in read.result for family in FAMILIES):
            summary = "a read returned pages together with thread: null"
            raise make_race_violation(
                Rule.READ_SNAPSHOT, summary, [*_list_overlapping_writes(read, calls), read]
            )
        elif read.outcome == "invalid_token" and len(request_cursors) == 1:
            [cursor] = request_cursors.values()
            # Only a provider that is `shared` promises that a token outlives its instance.
            if cursor and cursor.issuer.instance == read.instance:
                timeline.record_not_current(cursor.interval_index, read)
    if mismatches:
        violations = [
            _attribute_mismatch(mismatch, calls, timeline)
            for mismatch in mismatches[:_MAX_ATTRIBUTED_MISMATCHES]
        ]
        # Corrupted state explains torn reads, and a read torn by any commit explains a torn admission.
        rule_priority = [
            Rule.CONCURRENT_LINEARIZABLE,
            Rule.PAGE_MOVING,
            Rule.READ_SNAPSHOT,
            Rule.ADMISSION_ATOMIC,
        ]
        raise min(violations, key=lambda violation: rule_priority.index(violation.rule))


def _make_token_key(family: str, query: JsonObject, token: str) -> tuple[str, ...]:
    return family, query.get("view", "raw"), query.get("runId", ""), query.get("order", "asc"), token


def _check_binding(read: CallRecord, request_cursors: dict[str, _TokenCursor | None]) -> None:
    for cursor in filter(None, request_cursors.values()):
        assert read.root and cursor.issuer.root
        if read.root["version"]["threadInstanceId"] != cursor.issuer.root["version"]["threadInstanceId"]:
            raise make_race_violation(
                Rule.PAGE_BOUND, "a token worked on another incarnation", [cursor.issuer, read]
            )


def _compare_read(
    read: CallRecord,
    interval_index: int,
    state: State | None,
    request_cursors: dict[str, _TokenCursor | None],
    issued_cursors: dict[tuple[str, ...], _TokenCursor],
) -> _ReadMismatch | None:
    """Return how `read` differs from `state`, if it does, and add its tokens to `issued_cursors`."""
    if state is None:
        return None
    assert read.result
    diff = (
        []
        if json_equal(state.root, read.root)
        else collect_mismatches(find_differences(state.root, read.root, ("thread",)))
    )
    ids: set[str] = set()
    for family in FAMILIES:
        query, page, cursor = read.request.get(family), read.result.get(family), request_cursors.get(family)
        if (query is None) != (page is None):
            diff.append(Mismatch((family,), *(("a page", ABSENT) if query else (ABSENT, page))))
        if query is None or page is None or (family in request_cursors and cursor is None):
            continue
        rows = model.select_rows(state, family, query, cursor.position if cursor else None)
        limit, has_more = int(query["limit"]), len(page["items"]) < len(rows)
        if violation := find_items_violation(
            family, page, limit, rows, Rule.READ_SNAPSHOT
        ) or find_paging_violation(page, (family,), limit, has_more, Rule.READ_SNAPSHOT):
            diff += violation.diff
            ids |= _find_differing_ids(family, [row.record for row in rows[:limit]], page["items"])
        elif "nextToken" in page:
            position = rows[len(page["items"]) - 1].position
            issued_cursors[_make_token_key(family, query, page["nextToken"])] = _TokenCursor(
                read, interval_index, position
            )
    issuers = [cursor.issuer for cursor in request_cursors.values() if cursor]
    return _ReadMismatch(read, interval_index, diff, issuers, ids) if diff else None


def _find_differing_ids(family: str, expected_items: list[JsonObject], items: list[JsonObject]) -> set[str]:
    expected_by_id, actual_by_id = (
        {record_id(family, record): record for record in records} for records in (expected_items, items)
    )
    return {
        item_id
        for item_id in expected_by_id | actual_by_id
        if not json_equal(expected_by_id.get(item_id), actual_by_id.get(item_id))
    }


def _list_overlapping_writes(read: CallRecord, calls: Sequence[CallRecord]) -> list[CallRecord]:
    return [call for call in calls if call.is_write and call.overlaps(read)]


def _attribute_mismatch(
    mismatch: _ReadMismatch, calls: Sequence[CallRecord], timeline: Timeline
) -> Violation:
    read, interval_index, diff, issuers, ids = mismatch
    writer = timeline.intervals[interval_index].writer
    overlapping_writes = sorted(_list_overlapping_writes(read, calls), key=lambda write: write.was_refused)
    record_writers = [
        call
        for call in reversed(calls)
        if call.operation == "commit" and call.start_ms <= read.end_ms and ids & _get_changed_ids(call)
    ]
    candidate_writes = [
        write for write in overlapping_writes if write in record_writers
    ] or overlapping_writes
    if admission := next((write for write in overlapping_writes if _is_torn_admission(write, read)), None):
        summary = f"{describe_call(read)}, with a message both queued and stored, or neither"
        return make_race_violation(Rule.ADMISSION_ATOMIC, summary, [writer, admission, read], diff)
    if overlapping_writes:
        summary = f"{describe_call(read)}, mixed with data of another revision"
        return make_race_violation(
            Rule.READ_SNAPSHOT, summary, [writer, *issuers, *candidate_writes[:2], read], diff
        )
    if issuers:
        summary = "a token did not continue from the last record of its page"
        return make_race_violation(
            Rule.PAGE_MOVING, summary, [*issuers, writer, *record_writers[:2], read], diff
        )
    concurrent_writes = _list_overlapping_writes(writer, calls) if writer else []
    indeterminate_writes = [
        call for call in calls if call.is_indeterminate and call.is_write and call.start_ms <= read.end_ms
    ]
    summary = f"{describe_call(read)}, but not the state that the writes up to that revision produced"
    return make_race_violation(
        Rule.CONCURRENT_LINEARIZABLE,
        summary,
        [writer, *(record_writers[:2] or indeterminate_writes[-1:] + concurrent_writes[:2]), read],
        diff,
    )


def _get_changed_ids(commit: CallRecord) -> set[str]:
    return {model.get_changed_id(change) for change in commit.request["changes"] if "family" in change}


def _is_torn_admission(write: CallRecord, read: CallRecord) -> bool:
    assert read.result
    message_page, queue_page = read.result.get("messages"), read.result.get("queuedItems")
    if (
        write.was_refused
        or not model.is_admission(write.request.get("changes", []))
        or message_page is None
        or queue_page is None
    ):
        return False
    queued_messages = [envelope for item in queue_page["items"] for envelope in item["messages"]]
    ids = [record_id("messages", envelope) for envelope in message_page["items"] + queued_messages]
    admitted_ids = [
        model.get_changed_id(change)
        for change in write.request["changes"]
        if change.get("family") == "messages"
    ]
    is_complete = (
        read.request["messages"].keys() <= {"limit", "order"} and "nextToken" not in message_page | queue_page
    )
    return is_complete and any(ids.count(message_id) != 1 for message_id in admitted_ids)
