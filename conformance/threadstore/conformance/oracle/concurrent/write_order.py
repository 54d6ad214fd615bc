"""Derives the only possible order of the writes to one key, and replays them on the model.

No search is needed. Within an incarnation the revisions give the order. Incarnations are in the
order in which their deletes were sent, because no client can name an incarnation before it exists.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from threadstore.conformance.oracle.calls import CallRecord, get_version_pair
from threadstore.conformance.oracle.concurrent.history import Observation, describe_call, make_race_violation
from threadstore.conformance.oracle.violations import Violation
from threadstore.conformance.results.diffs import collect_mismatches
from threadstore.conformance.rules import RULES, Rule
from threadstore.reference import model
from threadstore.reference.model import State
from threadstore.schemas import json_equal
from threadstore.schemas.equality import find_differences


@dataclass(slots=True, eq=False)
class VersionInterval:
    """The state of a key from one write to the next."""

    writer: CallRecord | None
    has_thread: bool
    version: tuple[str, int] | None = None
    """None if there is no thread, or if an indeterminate write may have made one that no reply shows."""
    state: State | None = None
    """None if the history does not determine it."""


def build_intervals(
    calls: Sequence[CallRecord], observations: Sequence[Observation]
) -> list[VersionInterval]:
    """Return a key's intervals from its empty start. Raise `Violation` if the calls fit no order."""
    return _IntervalBuilder(calls, observations).build_intervals()


class _IntervalBuilder:
    """Indexes the writes and observations of one key by version, and orders them."""

    def __init__(self, calls: Sequence[CallRecord], observations: Sequence[Observation]) -> None:
        self._writes = [call for call in calls if call.is_write]
        self._successful_writes: dict[tuple[str, int], CallRecord] = {}
        self._creators: dict[str, CallRecord] = {}
        self._indeterminate_creates: list[CallRecord] = []
        self._indeterminate_commits: dict[tuple[str, int], list[CallRecord]] = defaultdict(list)
        self._indeterminate_deletes: dict[str, list[CallRecord]] = defaultdict(list)
        self._observations: dict[str, dict[int, Observation]] = defaultdict(dict)
        self._deleted_revisions: dict[str, int] = {}
        for write in self._writes:
            if write.is_indeterminate:
                self._add_indeterminate_write(write)
            elif write.operation == "createThread" and write.root:
                self._add_successful_create(write, write.root["version"]["threadInstanceId"])
            elif not write.was_refused:
                self._add_successful_write(write)
        for write in self._successful_writes.values():
            self._check_advance(write)
        for observation in observations:
            instance_id, revision = get_version_pair(observation.root["version"])
            self._observations[instance_id].setdefault(revision, observation)

    def build_intervals(self) -> list[VersionInterval]:
        incarnations = sorted(map(self._build_incarnation, self._observations), key=_get_delete_start_ms)
        for unordered_write in self._successful_writes.values():
            summary = f"{describe_call(unordered_write)}, but the thread never had that version"
            raise make_race_violation(
                Rule.VERSION_CONFLICT,
                summary,
                [incarnations[-1][0].writer if incarnations else None, unordered_write],
            )
        intervals = [VersionInterval(None, has_thread=False)]
        creator = None
        for incarnation_intervals in incarnations:
            if intervals[-1].has_thread:
                summary = "two creates of one key both took effect, with no delete between them"
                raise make_race_violation(
                    Rule.CONCURRENT_LINEARIZABLE, summary, [creator, incarnation_intervals[0].writer]
                )
            creator = incarnation_intervals[0].writer
            intervals += incarnation_intervals
        ordered_writes = {interval.writer for interval in intervals}
        unordered_creates = [create for create in self._indeterminate_creates if create not in ordered_writes]
        if unordered_creates and not intervals[-1].has_thread:
            intervals.append(VersionInterval(unordered_creates[0], has_thread=True))
        return intervals

    def _add_indeterminate_write(self, write: CallRecord) -> None:
        if write.operation == "createThread":
            self._indeterminate_creates.append(write)
        elif write.operation == "commit":
            self._indeterminate_commits[write.expected_version].append(write)
        else:
            self._indeterminate_deletes[write.expected_version[0]].append(write)

    def _add_successful_create(self, create: CallRecord, instance_id: str) -> None:
        first_create = self._creators.setdefault(instance_id, create)
        if first_create is create:
            return
        for delete in self._writes:
            if (
                delete.operation == "deleteThread"
                and not delete.was_refused
                and delete.start_ms < create.end_ms
            ):
                summary = "a recreated thread has a threadInstanceId that its key had before"
                raise make_race_violation(Rule.VERSION_INCARNATION, summary, [first_create, delete, create])
        raise make_race_violation(
            Rule.CONCURRENT_LINEARIZABLE, "two creates of one key both succeeded", [first_create, create]
        )

    def _add_successful_write(self, write: CallRecord) -> None:
        first_write = self._successful_writes.setdefault(write.expected_version, write)
        if first_write is not write:
            summary = f"two writes that expected revision {write.expected_version[1]} both succeeded"
            raise make_race_violation(Rule.CONCURRENT_LINEARIZABLE, summary, [first_write, write])
        if write.operation == "deleteThread":
            self._deleted_revisions[write.expected_version[0]] = write.expected_version[1]

    def _check_advance(self, write: CallRecord) -> None:
        instance_id, revision = write.expected_version
        if write.root and get_version_pair(write.root["version"]) != (instance_id, revision + 1):
            expected_version = {"threadInstanceId": instance_id, "revision": revision + 1}
            raise make_race_violation(
                Rule.VERSION_ADVANCE,
                f"{describe_call(write)}, but its result is not the version that it made",
                [self._successful_writes.get((instance_id, revision + 1)), write],
                collect_mismatches(
                    find_differences(expected_version, write.root["version"], ("thread", "version"))
                ),
            )

    def _build_incarnation(self, instance_id: str) -> list[VersionInterval]:
        observations_by_revision = self._observations[instance_id]
        incarnation_intervals = [self._build_create_interval(instance_id)]
        assert incarnation_intervals[0].version
        revision = incarnation_intervals[0].version[1]
        if min(observations_by_revision) < revision:
            raise self._make_unreached_revision_violation(
                incarnation_intervals[0], observations_by_revision[min(observations_by_revision)]
            )
        last_revision = max(*observations_by_revision, self._deleted_revisions.get(instance_id, 0))
        while revision < last_revision and (
            interval := self._build_commit_interval(incarnation_intervals[-1], (instance_id, revision))
        ):
            incarnation_intervals.append(interval)
            revision += 1
        if unreached_revisions := [
            later_revision for later_revision in observations_by_revision if later_revision > revision
        ]:
            raise self._make_unreached_revision_violation(
                incarnation_intervals[-1], observations_by_revision[min(unreached_revisions)]
            )
        if delete := self._successful_writes.pop((instance_id, revision), None):
            return [*incarnation_intervals, VersionInterval(delete, has_thread=False)]
        commits = self._indeterminate_commits.get((instance_id, revision), [])
        deletes = [
            call for call in self._indeterminate_deletes[instance_id] if call.expected_version[1] >= revision
        ]
        if commits:
            incarnation_intervals.append(
                VersionInterval(min(commits + deletes, key=lambda call: call.start_ms), has_thread=True)
            )
        if deletes:
            incarnation_intervals.append(VersionInterval(deletes[0], has_thread=False))
        return incarnation_intervals

    def _build_create_interval(self, instance_id: str) -> VersionInterval:
        observations_by_revision = self._observations[instance_id]
        first_observation = observations_by_revision[min(observations_by_revision)]
        creator = self._creators.get(instance_id)
        root = creator.root if creator and creator.root else first_observation.root
        candidates = [
            (create, model.create_state(create.request, root["version"], root["createdAt"]))
            for create in ([creator] if creator else self._indeterminate_creates)
        ]
        if not candidates:
            summary = (
                f"{describe_call(first_observation.call)}, of an incarnation that no successful create made"
            )
            creates = [write for write in self._writes if write.operation == "createThread"]
            creates.sort(key=lambda create: abs(create.start_ms - first_observation.call.start_ms))
            raise make_race_violation(
                Rule.CONCURRENT_LINEARIZABLE, summary, [*creates[:3], first_observation.call]
            )
        writer, state = next((pair for pair in candidates if json_equal(pair[1].root, root)), candidates[0])
        if creator and not json_equal(state.root, root):
            raise self._make_result_violation(Rule.CONCURRENT_LINEARIZABLE, creator, state, None)
        return VersionInterval(writer, True, get_version_pair(root["version"]), state)

    def _build_commit_interval(
        self, previous_interval: VersionInterval, version: tuple[str, int]
    ) -> VersionInterval | None:
        """Return the interval that a commit on `version` started, if any commit can have succeeded."""
        next_version = version[0], version[1] + 1
        if successful_write := self._successful_writes.get(version):
            if successful_write.operation != "commit":
                return None
            del self._successful_writes[version]
            return VersionInterval(
                successful_write, True, next_version, self._replay_commit(previous_interval, successful_write)
            )
        commits = self._indeterminate_commits.get(version)
        if not commits:
            return None
        observation = self._observations[next_version[0]].get(next_version[1])
        if previous_interval.state is None or observation is None:
            return VersionInterval(commits[0], True, next_version)
        now = observation.root["updatedAt"]
        outcomes = [
            (call, *model.apply_commit(previous_interval.state, call.request["changes"], now))
            for call in commits
        ]
        valid_outcomes = [(call, state) for call, state, rejections in outcomes if not rejections]
        if not valid_outcomes:
            return None
        (writer, state), *other_outcomes = [
            pair for pair in valid_outcomes if json_equal(pair[1].root, observation.root)
        ] or valid_outcomes[:1]
        return VersionInterval(
            writer, True, next_version, state if all(state == other for _, other in other_outcomes) else None
        )

    def _replay_commit(self, previous_interval: VersionInterval, commit: CallRecord) -> State | None:
        if previous_interval.state is None:
            return None
        assert commit.root
        state, rejections = model.apply_commit(
            previous_interval.state, commit.request["changes"], commit.root["updatedAt"]
        )
        if state.root["updatedAt"] != commit.root["updatedAt"]:
            raise self._make_result_violation(Rule.LEASE_CLOCK, commit, state, previous_interval.writer)
        if rejections:
            summary = f"{describe_call(commit)}, although {rejections[0].reason}"
            raise make_race_violation(RULES[rejections[0].rule], summary, [previous_interval.writer, commit])
        if not json_equal(state.root, commit.root):
            paths = [difference.path for difference in find_differences(state.root, commit.root)]
            has_only_time_differences = all(path[-1] in ("acquiredAt", "expiresAt") for path in paths)
            raise self._make_result_violation(
                Rule.LEASE_CLOCK if has_only_time_differences else Rule.CONCURRENT_LINEARIZABLE,
                commit,
                state,
                previous_interval.writer,
            )
        return state

    def _make_result_violation(
        self, rule: Rule, write: CallRecord, state: State, previous_writer: CallRecord | None
    ) -> Violation:
        description = (
            "a time from before it had sole access"
            if rule == Rule.LEASE_CLOCK
            else "a root that it did not write"
        )
        concurrent_writes = [other for other in self._writes if other is not write and other.overlaps(write)]
        diff = collect_mismatches(find_differences(state.root, write.root, ("thread",)))
        return make_race_violation(
            rule,
            f"{describe_call(write)}, but returned {description}",
            [previous_writer, *concurrent_writes[:2], write],
            diff,
        )

    def _make_unreached_revision_violation(
        self, last_interval: VersionInterval, observation: Observation
    ) -> Violation:
        call, revision = observation.call, observation.root["version"]["revision"]
        attempted_writes = [
            write
            for write in self._writes
            if write.operation != "createThread" and write.expected_version == last_interval.version
        ]
        attempted_writes.sort(key=lambda write: (write.was_refused, not write.overlaps(call)))
        summary = f"{describe_call(call)}, but no successful commit leads to revision {revision}"
        return make_race_violation(
            Rule.CONCURRENT_LINEARIZABLE, summary, [last_interval.writer, *attempted_writes[:3], call]
        )


def _get_delete_start_ms(incarnation_intervals: list[VersionInterval]) -> float:
    last_interval = incarnation_intervals[-1]
    return (
        last_interval.writer.start_ms if last_interval.writer and not last_interval.has_thread else math.inf
    )
