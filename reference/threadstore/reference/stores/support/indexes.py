"""In-memory indexes of a thread's rows and of a scope's roots, for the stores that have no database."""

from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator
from heapq import merge
from itertools import islice
from typing import Any

from threadstore.reference.stores.planning.paging import FILTERS, Listing, Selection, Summary
from threadstore.reference.stores.planning.rows import Name, Row
from threadstore.schemas import Family

_View = tuple[Family, str, str | None]


class _SortedLists[T: int | tuple[Any, ...]]:
    """Sorted lists by key. Nearly every change is at the end of a list, where no other item has to move."""

    def __init__(self) -> None:
        self._lists: defaultdict[Hashable, list[T]] = defaultdict(list)

    def __getitem__(self, key: Hashable) -> list[T]:
        return self._lists.get(key, [])

    def add(self, keys: Iterable[Hashable], value: T) -> None:
        for key in keys:
            insort(self._lists[key], value)

    def remove(self, keys: Iterable[Hashable], value: T) -> None:
        for key in keys:
            values = self._lists[key]
            del values[bisect_left(values, value)]
            if not values:
                del self._lists[key]


class RowIndex:
    """The index of one thread's rows, for the planner's look-ups and for scans."""

    def __init__(self) -> None:
        self.rows: dict[int, Row] = {}
        self._holders: dict[Name, Row] = {}
        self._positions = _SortedLists[int]()

    def apply_changes(self, removed: Iterable[int], written: Iterable[Row]) -> None:
        """Remove the rows at the positions `removed`, then add `written`."""
        for position in sorted(removed, reverse=True):
            row = self.rows.pop(position)
            self._positions.remove(_get_row_views(row), position)
            for name in row.names:
                del self._holders[name]
        for row in written:
            self.rows[row.position] = row
            self._positions.add(_get_row_views(row), row.position)
            for name in row.names:
                self._holders[name] = row

    def holders(self, names: Collection[Name]) -> Iterable[Row]:
        """Return the rows that have or reserve any of `names`."""
        return {row.position: row for row in map(self._holders.get, names) if row}.values()

    def tail(self, family: Family, position: int) -> Iterable[Row]:
        """Return the rows of `family` at or after `position`."""
        positions = self._positions[family, "raw", None]
        return [self.rows[row_position] for row_position in positions[bisect_left(positions, position) :]]

    def count_messages(self, run_ids: Collection[str], limit: int) -> int:
        """Return the number of messages of the runs `run_ids`. Counting may stop at `limit`."""
        return min(limit, sum(len(self._positions["messages", "raw", run_id]) for run_id in run_ids))

    def select_positions(self, selection: Selection) -> list[int]:
        """Return the positions of the rows that `selection` selects, in order."""
        family, view, run_id, descending, after, limit = selection
        positions = self._positions[family, view, run_id]
        if descending:
            end = len(positions) if after is None else bisect_left(positions, after)
            return positions[max(end - limit, 0) : end][::-1]
        start = 0 if after is None else bisect_right(positions, after)
        return positions[start : start + limit]


def _get_row_views(row: Row) -> list[_View]:
    views = ["raw", *["transcript"] * row.transcript, *["context"] * row.context]
    run_ids = {None, row.run_id} if row.family == "messages" else {None}
    return [(row.family, view, run_id) for run_id in run_ids for view in views]


class ScopeIndex:
    """The index of one scope's roots, for listings."""

    def __init__(self) -> None:
        self.summaries: dict[str, Summary] = {}
        self._ordered = _SortedLists[Summary]()

    def put_summary(self, summary: Summary) -> None:
        """Add `summary`, replacing any previous one of its thread."""
        if self.summaries.get(summary.thread_id) != summary:
            self.discard_summary(summary.thread_id)
            self.summaries[summary.thread_id] = summary
            self._ordered.add(_get_index_keys(summary), summary)

    def discard_summary(self, thread_id: str) -> None:
        """Remove the summary of `thread_id`, if there is one."""
        if summary := self.summaries.pop(thread_id, None):
            self._ordered.remove(_get_index_keys(summary), summary)

    def select_summaries(self, listing: Listing) -> Iterator[Summary]:
        """Return the summaries that `listing` selects, in descending order."""
        iterators = []
        for hidden in {False, listing.include_hidden}:
            index_keys = [(hidden,), *((hidden, *filter_item) for filter_item in listing.filters.items())]
            iterators.append(
                _iterate_descending(
                    min((self._ordered[index_key] for index_key in index_keys), key=len), listing.before
                )
            )
        return islice(filter(listing.matches, merge(*iterators, reverse=True)), listing.limit)


def _get_index_keys(summary: Summary) -> list[Hashable]:
    filters = [(summary.hidden, field, value) for field in FILTERS if (value := getattr(summary, field))]
    return [(summary.hidden,), *filters]


def _iterate_descending(summaries: list[Summary], before: tuple[str, str] | None) -> Iterator[Summary]:
    end = len(summaries) if before is None else bisect_left(summaries, before)
    return (summaries[index] for index in reversed(range(end)))
