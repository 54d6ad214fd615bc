"""The dict store with one plausible bug: it returns rows in storage order, like a query with no ORDER BY.

That equals insertion order until a row is replaced.

    threadstore verify examples/buggy_store.py:BuggyStore
"""

from collections.abc import Callable, Collection, Iterable

from planned_store import DictStore, ThreadTransaction

from threadstore.reference import Name, Selection
from threadstore.schemas import Key


class UnsortedTransaction(ThreadTransaction):
    """A transaction whose scan has the bug."""

    def scan(self, selection: Selection) -> Iterable[tuple[int, bytes]]:
        """Return the selected rows without sorting them by position."""
        matching_rows = [(row.position, row.body) for row in self.rows if selection.matches(row)]
        return (matching_rows[::-1] if selection.descending else matching_rows)[: selection.limit]


class BuggyStore(DictStore):
    """The dict store with `UnsortedTransaction`."""

    name = "buggy"

    def write[T](self, key: Key, names: Collection[Name], work: Callable[[ThreadTransaction], T]) -> T:
        """Call `work` with the faulty transaction. `DictStore.read` calls this too."""
        with self.lock:
            return work(UnsortedTransaction(self.threads, key))
