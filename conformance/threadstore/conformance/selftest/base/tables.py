"""Rows, the tables that hold them, and the writes that change them."""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any, NamedTuple

from threadstore.schemas import FAMILIES
from threadstore.schemas.values import JsonObject

IndexKey = tuple[str, str]
"""The name of a secondary index, and a value in that index."""


class Row(NamedTuple):
    """An encoded record, with its primary key, sort position and secondary index keys."""

    key: str
    position: Any
    """The sort key, which in a correct store is a counter."""
    data: bytes
    index_keys: tuple[IndexKey, ...]
    is_planted: bool = False

    def get_index_values(self, index_name: str) -> list[str]:
        """Return this row's values in the index `index_name`."""
        return [value for name, value in self.index_keys if name == index_name]


class Write(NamedTuple):
    """A change to one row: `old` is None for an insert, and `new` is None for a removal."""

    op: str
    """The `op` of the change that caused it, or `undo`, `plant`, `move` or `replay`."""
    family: str
    old: Row | None
    new: Row | None


@dataclass
class Table:
    """The rows of one family, with their sort order and secondary indexes."""

    rows: dict[str, Row] = field(default_factory=dict)
    order: list[tuple[Any, str]] = field(default_factory=list)
    index: dict[IndexKey, set[str]] = field(default_factory=dict)
    counter: int = 0

    def replace_row(self, old: Row | None, new: Row | None) -> None:
        """Remove `old` and add `new`, without updating the secondary indexes."""
        if old and (removed_row := self.rows.pop(old.key, None)):
            del self.order[bisect_left(self.order, (removed_row.position, removed_row.key))]
        if new:
            if new.key in self.rows:
                self.replace_row(new, None)
            self.rows[new.key] = new
            insort(self.order, (new.position, new.key))

    def lookup_keys(self, index_name: str, value: str) -> set[str]:
        """Return the primary keys of the rows that have `value` in the index `index_name`."""
        return self.index.get((index_name, value), set())

    def scan_rows(self, cursor: Any = None, *, descending: bool = False) -> Iterator[Row]:
        """Return the rows strictly after the position `cursor`, in the given direction."""
        row_count, get_position = len(self.order), itemgetter(0)
        if descending:
            end = row_count if cursor is None else bisect_left(self.order, cursor, key=get_position)
            indexes = range(end - 1, -1, -1)
        else:
            start = 0 if cursor is None else bisect_right(self.order, cursor, key=get_position)
            indexes = range(start, row_count)
        return (self.rows[self.order[index][1]] for index in indexes)


@dataclass(eq=False)
class Thread:
    """A stored thread: its encoded root and one table per family."""

    key: Hashable
    scope: str
    id: str
    root: bytes = b""
    tables: dict[str, Table] = field(default_factory=lambda: {family: Table() for family in FAMILIES})
    cache: dict[Any, Any] = field(default_factory=dict)
    """Per-thread state of subclasses."""


@dataclass
class Transaction:
    """A commit in progress. Rows are written immediately and undone on failure; `root` is saved last."""

    thread: Thread
    root: JsonObject
    now_ms: int
    changes: list[JsonObject]
    writes: list[Write] = field(default_factory=list)

    def has_write(self, op: str, family: str) -> bool:
        """Return whether the transaction has made an `op` write to `family`."""
        return any(write.op == op and write.family == family for write in self.writes)
