"""Checks that each write has a linearization point that agrees with every reply.

Each reply bounds the start of a version interval. The history is consistent with real time if no
lower bound exceeds its upper bound.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import accumulate

from threadstore.conformance.oracle.calls import CallRecord
from threadstore.conformance.oracle.concurrent.history import describe_call, make_race_violation
from threadstore.conformance.oracle.concurrent.write_order import VersionInterval
from threadstore.conformance.rules import Rule

Bound = tuple[float, CallRecord | None]
"""A time in milliseconds, and the call that implies it."""


def _get_time_ms(bound: Bound) -> float:
    return bound[0]


def _select_later_bound(inherited: Bound, own: Bound) -> Bound:
    return inherited if inherited[0] > own[0] else own


def _select_earlier_bound(inherited: Bound, own: Bound) -> Bound:
    return inherited if inherited[0] < own[0] else own


class Timeline:
    """The version intervals of one key, with a lower and an upper bound on the start of each."""

    def __init__(self, intervals: Sequence[VersionInterval]) -> None:
        self.intervals = intervals
        self.index_by_version = {
            interval.version: index for index, interval in enumerate(intervals) if interval.version
        }
        self._indexes_by_existence = {
            has_thread: [
                index for index, interval in enumerate(intervals) if interval.has_thread == has_thread
            ]
            for has_thread in (False, True)
        }
        # The earliest and latest start of each interval, followed by a sentinel that never starts.
        writers = [interval.writer for interval in intervals if interval.writer]
        initial_bound: Bound = (-math.inf, None)
        sentinel_bound: Bound = (math.inf, None)
        self._earliest_starts = [
            initial_bound,
            *((writer.start_ms, writer) for writer in writers),
            sentinel_bound,
        ]
        self._latest_starts = [
            initial_bound,
            *((writer.latest_effect_ms, writer) for writer in writers),
            sentinel_bound,
        ]
        self._deferred_ranges: list[tuple[int, int, CallRecord]] = []
        """Replies that fit a range of intervals. They are deferred, so that the bounds stay sorted."""

    def record_observation(self, index: int, call: CallRecord, since_ms: float) -> None:
        """Record that interval `index` was current at some time from `since_ms` to the end of `call`."""
        self._limit_latest_start(index, call)
        self._limit_earliest_end(index, call, since_ms)

    def record_existence(self, has_thread: bool, call: CallRecord) -> None:
        """Record a reply that shows only whether a thread exists. Call `propagate_bounds` first."""
        candidate_indexes = self._indexes_by_existence[has_thread]
        first_index = bisect_left(
            candidate_indexes, call.start_ms, key=lambda index: self._latest_starts[index + 1][0]
        )
        last_index = (
            bisect_right(candidate_indexes, call.end_ms, key=lambda index: self._earliest_starts[index][0])
            - 1
        )
        if first_index > last_index:
            cited_calls = (
                [self._latest_starts[candidate_indexes[last_index] + 1][1]] if last_index >= 0 else []
            )
            cited_calls += (
                [self._earliest_starts[candidate_indexes[first_index]][1]]
                if first_index < len(candidate_indexes)
                else []
            )
            content = "no thread" if has_thread else "a thread"
            summary = f"{describe_call(call)}, but the key held {content} throughout that call"
            raise make_race_violation(Rule.CONCURRENT_LINEARIZABLE, summary, [*cited_calls, call])
        self._deferred_ranges.append((candidate_indexes[first_index], candidate_indexes[last_index], call))

    def record_not_current(self, index: int, call: CallRecord) -> None:
        """Record a reply that shows interval `index` was not current. Call `propagate_bounds` first."""
        latest_start_ms, cited_call = self._latest_starts[index]
        if latest_start_ms >= call.start_ms:
            return
        if self._earliest_starts[index + 1][0] > call.end_ms:
            rule = (
                Rule.VERSION_CONFLICT if call.outcome == "version_conflict" else Rule.CONCURRENT_LINEARIZABLE
            )
            summary = f"{describe_call(call)}, but the thread kept that version throughout the call"
            next_interval_calls = self._earliest_starts[index + 1][1], self._latest_starts[index + 1][1]
            raise make_race_violation(rule, summary, [cited_call, *next_interval_calls, call])
        self._deferred_ranges.append((index + 1, len(self.intervals) - 1, call))

    def propagate_bounds(self) -> None:
        """Propagate each bound along the intervals, and raise `Violation` if two bounds cross."""
        for first_index, last_index, call in self._deferred_ranges:
            self._limit_latest_start(first_index, call)
            self._limit_earliest_end(last_index, call, call.start_ms)
        self._deferred_ranges.clear()
        self._earliest_starts = list(accumulate(self._earliest_starts, _select_later_bound))
        self._latest_starts = list(accumulate(reversed(self._latest_starts), _select_earlier_bound))[::-1]
        for interval, earliest, latest in zip(
            self.intervals, self._earliest_starts, self._latest_starts, strict=False
        ):
            if earliest[0] > latest[0]:
                first_call, second_call = latest[1], earliest[1]
                assert first_call and second_call
                summary = (
                    f"{describe_call(first_call)}; only afterwards "
                    f"{describe_call(second_call)}, which must come before it"
                )
                raise make_race_violation(
                    Rule.CONCURRENT_LINEARIZABLE, summary, [interval.writer, first_call, second_call]
                )

    def find_stable_interval(self, start_ms: float, end_ms: float) -> VersionInterval | None:
        """Return the interval that lasted from `start_ms` to `end_ms` with no write in progress, if any."""
        index = bisect_left(self._latest_starts, start_ms, key=_get_time_ms) - 1
        interval = self.intervals[index]
        if interval.writer and not interval.writer.is_indeterminate and interval.writer.end_ms >= start_ms:
            return None
        next_writer = self.intervals[index + 1].writer if index + 1 < len(self.intervals) else None
        if (
            next_writer
            and (
                self._earliest_starts[index + 1][0] if next_writer.is_indeterminate else next_writer.start_ms
            )
            <= end_ms
        ):
            return None
        return interval

    def _limit_latest_start(self, index: int, call: CallRecord) -> None:
        if call.end_ms < self._latest_starts[index][0]:
            self._latest_starts[index] = call.end_ms, call

    def _limit_earliest_end(self, index: int, call: CallRecord, time_ms: float) -> None:
        if time_ms > self._earliest_starts[index + 1][0]:
            self._earliest_starts[index + 1] = time_ms, call
