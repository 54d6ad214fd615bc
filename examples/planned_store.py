"""A provider that implements only storage: `PlannedStore` adds validation, leases, topology and tokens.

    threadstore verify examples/planned_store.py:DictStore

Every lookup here scans a list. Index each one in your database, so that no cost grows with the thread.
"""

import json
import threading
from collections.abc import Callable, Collection, Iterable

from threadstore.reference import Listing, Name, Plan, PlannedStore, Row, Selection, Summary
from threadstore.schemas import Family, Key, now_ms

Threads = dict[tuple[str, str], tuple[Summary, bytes, list[Row]]]


class ThreadTransaction:
    """The `Snapshot` and `Transaction` of one key. The caller holds the store's lock."""

    rows: list[Row]

    def __init__(self, threads: Threads, key: Key) -> None:
        self.threads, self.key = threads, (key["scopeKey"], key["threadId"])
        _, root, self.rows = threads.get(self.key, (None, b"null", []))
        self.thread = json.loads(root)
        self.now = now_ms()

    def scan(self, selection: Selection) -> Iterable[tuple[int, bytes]]:
        """Return the position and body of each selected row, in order."""
        matching_rows = [(row.position, row.body) for row in self.rows if selection.matches(row)]
        return sorted(matching_rows, reverse=selection.descending)[: selection.limit]

    def holders(self, names: Collection[Name]) -> Iterable[Row]:
        """Return the rows that have or reserve any of `names`."""
        return [row for row in self.rows if any(name in names for name in row.names)]

    def tail(self, family: Family, position: int) -> Iterable[Row]:
        """Return the rows of `family` at or after `position`."""
        return [row for row in self.rows if row.family == family and row.position >= position]

    def count_messages(self, run_ids: Collection[str], limit: int) -> int:
        """Return the number of messages of the runs `run_ids`. Counting may stop at `limit`."""
        return sum(row.family == "messages" and row.run_id in run_ids for row in self.rows)

    def apply(self, plan: Plan) -> None:
        """Store the plan's root and rows in one assignment, which makes the write atomic."""
        removed_positions = {row.position for row in plan.removed}
        remaining_rows = [row for row in self.rows if row.position not in removed_positions]
        self.threads[self.key] = (Summary.of(plan.thread), plan.root, [*remaining_rows, *plan.written])

    def erase(self) -> None:
        """Delete the root and every row."""
        del self.threads[self.key]


class DictStore(PlannedStore):
    """A store in one dict, behind one lock."""

    name = "dict"
    capabilities = ("list", "plant")

    def __init__(self) -> None:
        self.threads: Threads = {}
        self.lock = threading.Lock()

    def read[T](self, key: Key, work: Callable[[ThreadTransaction], T]) -> T:
        """Call `work` with a snapshot, which here is a transaction."""
        return self.write(key, (), work)

    def write[T](self, key: Key, names: Collection[Name], work: Callable[[ThreadTransaction], T]) -> T:
        """Call `work` with exclusive access to `key`."""
        with self.lock:
            return work(ThreadTransaction(self.threads, key))

    def roots[T](self, listing: Listing, work: Callable[[Iterable[bytes]], T]) -> T:
        """Call `work` with the roots that `listing` selects, newest first."""
        with self.lock:
            matching_roots = [
                (summary, root)
                for (scope_key, _), (summary, root, _) in self.threads.items()
                if scope_key == listing.scope_key and listing.matches(summary)
            ]
        return work(root for _, root in sorted(matching_roots, reverse=True))

    def close(self) -> None:
        """Do nothing, as there is no resource to release."""
