"""Checks a concurrent history in O(n log n), one key at a time.

It never rejects a linearizable history. It may miss a contradiction that lies only among replies
that name no version.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from threadstore.conformance.oracle.calls import CallRecord, get_version_pair
from threadstore.conformance.oracle.concurrent.history import Observation, describe_call, make_race_violation
from threadstore.conformance.oracle.concurrent.listings import check_walk, group_walks, iterate_observations
from threadstore.conformance.oracle.concurrent.reads import check_reads
from threadstore.conformance.oracle.concurrent.timeline import Timeline
from threadstore.conformance.oracle.concurrent.write_order import build_intervals
from threadstore.conformance.oracle.violations import Violation
from threadstore.conformance.records import HOUR_MS
from threadstore.conformance.results.diffs import collect_mismatches
from threadstore.conformance.rules import Rule
from threadstore.reference import model
from threadstore.schemas import OPERATIONS, format_time, json_equal, parse_time
from threadstore.schemas.equality import find_differences
from threadstore.schemas.operations import CHANGE_CODES

_MAX_TIME_MS = parse_time("9999-12-31T23:59:59.999Z")


def check_history(history: Iterable[CallRecord]) -> Violation | None:
    """Return the first violation in `history`, if any.

    Every key must start empty, and every request and result must be well formed.
    """
    calls = sorted(history, key=lambda call: call.start_ms)
    try:
        _check_calls(calls)
    except Violation as violation:
        if len(violation.calls) > 1:
            return violation
        # A single wrong reply is caused by concurrent or preceding calls, so those are cited too.
        cited_calls = [*_list_nearby_calls(violation.calls[0], calls), *violation.calls]
        return replace(
            violation, calls=make_race_violation(violation.rule, violation.summary, cited_calls).calls
        )
    return None


def _check_calls(calls: Sequence[CallRecord]) -> None:
    calls_by_key: dict[tuple[str, str], list[CallRecord]] = defaultdict(list)
    observations: dict[tuple[str, str], list[Observation]] = defaultdict(list)
    for call in calls:
        _check_reply(call)
        if "threadId" in call.request:
            calls_by_key[call.key].append(call)
            if root := call.root:
                observations[call.key].append(Observation(call, root, call.start_ms))
    walks = group_walks(calls)
    for walk in walks:
        for observation in iterate_observations(walk):
            observations[observation.root["scopeKey"], observation.root["threadId"]].append(observation)

    scopes: dict[str, dict[str, Timeline]] = defaultdict(dict)
    torn_admission = None
    for key in dict.fromkeys([*calls_by_key, *observations]):
        try:
            scopes[key[0]][key[1]] = _check_key(calls_by_key[key], observations[key])
        except Violation as violation:
            if violation.rule != Rule.ADMISSION_ATOMIC:
                raise
            torn_admission = torn_admission or violation  # another key may violate a broader rule
    if torn_admission:
        raise torn_admission
    for walk in walks:
        check_walk(walk, scopes[walk[0].key[0]], calls)


def _check_reply(call: CallRecord) -> None:
    """Raise `Violation` for a reply that is wrong in every state."""
    if not call.succeeded and call.outcome == "fault":
        raise make_race_violation(Rule.CONCURRENT_LINEARIZABLE, f"{call.operation} {call.message}", [call])
    if call.was_refused:
        has_token = any(isinstance(query, dict) and "token" in query for query in call.request.values())
        if call.outcome not in OPERATIONS[call.operation].state_codes or (
            call.operation == "readThread" and not has_token
        ):
            raise make_race_violation(
                Rule.CONCURRENT_LINEARIZABLE,
                f"{describe_call(call)}, which no linearization of the calls allows",
                [call],
            )
    elif call.root and (call.root["scopeKey"], call.root["threadId"]) != call.key:
        raise make_race_violation(
            Rule.CONCURRENT_LINEARIZABLE, f"{call.operation} returned the thread of another key", [call]
        )


def _list_nearby_calls(call: CallRecord, calls: Sequence[CallRecord]) -> list[CallRecord]:
    """Return the few concurrent, interrupted or preceding calls most likely to have affected `call`."""
    earlier_calls = [other for other in calls if other is not call and other.start_ms <= call.end_ms]
    concurrent_calls = [other for other in earlier_calls if other.overlaps(call)]
    concurrent_calls.sort(key=lambda other: (not other.is_write, other.key != call.key, other.was_refused))
    interrupted_writes = [
        other for other in earlier_calls if other.outcome in ("cancelled", "killed") and other.is_write
    ]
    interrupted_writes.sort(key=lambda other: other.key == call.key)
    return interrupted_writes[-1:] + concurrent_calls[:2] or earlier_calls[-1:]


def _check_key(calls: Sequence[CallRecord], observations: Sequence[Observation]) -> Timeline:
    timeline = Timeline(build_intervals(calls, observations))
    for call, root, since_ms in observations:
        index = timeline.index_by_version[get_version_pair(root["version"])]
        timeline.record_observation(index, call, since_ms)
        interval = timeline.intervals[index]
        if call.operation == "listThreads" and interval.state and not json_equal(interval.state.root, root):
            assert call.result
            diff = collect_mismatches(
                find_differences(interval.state.root, root, ("items", call.result["items"].index(root)))
            )
            raise make_race_violation(
                Rule.CONCURRENT_LINEARIZABLE,
                "a listing showed a root that no write produced",
                [interval.writer, call],
                diff,
            )
    _check_refused_changes(calls, observations, timeline)
    timeline.propagate_bounds()
    check_reads(calls, timeline)
    for call in calls:
        if call.succeeded:
            if call.operation == "readThread" and call.root is None:
                timeline.record_existence(False, call)
        elif call.outcome in ("not_found", "already_exists"):
            timeline.record_existence(call.outcome == "already_exists", call)
        elif call.outcome == "version_conflict" and call.expected_version in timeline.index_by_version:
            timeline.record_not_current(timeline.index_by_version[call.expected_version], call)
    timeline.propagate_bounds()
    return timeline


def _check_refused_changes(
    calls: Sequence[CallRecord], observations: Sequence[Observation], timeline: Timeline
) -> None:
    """Check that a commit refused for its changes had the current version, and that the model refuses it."""
    refused_commits = [call for call in calls if call.was_refused and call.outcome in CHANGE_CODES]
    if not refused_commits:
        return
    times = [observation.root["updatedAt"] for observation in observations]
    times += [call.result["observedAt"] for call in calls if call.operation == "readThread" and call.result]
    # A refusal has no timestamp, so any time up to an hour after the latest observed one is accepted.
    latest_time = format_time(min(max(map(parse_time, times), default=0) + HOUR_MS, _MAX_TIME_MS))
    is_history_determinate = not any(call.is_indeterminate for call in calls)
    for commit in refused_commits:
        index = timeline.index_by_version.get(commit.expected_version)
        if index is None:
            if is_history_determinate:
                summary = f"{describe_call(commit)}, not version_conflict, but that version never existed"
                raise make_race_violation(Rule.VERSION_CONFLICT, summary, [commit])
            continue
        timeline.record_observation(index, commit, commit.start_ms)
        interval = timeline.intervals[index]
        if interval.state and not any(
            rejection.code == commit.outcome
            for now in (interval.state.root["updatedAt"], latest_time)
            for rejection in model.apply_commit(interval.state, commit.request["changes"], now)[1]
        ):
            next_writer = (
                timeline.intervals[index + 1].writer if index + 1 < len(timeline.intervals) else None
            )
            summary = f"{describe_call(commit)}, but the state at that revision does not allow that code"
            raise make_race_violation(
                Rule.CONCURRENT_LINEARIZABLE, summary, [interval.writer, next_writer, commit]
            )
