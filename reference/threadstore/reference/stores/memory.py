"""`memory://`: a store whose data has the lifetime of the store object."""

import threading
from collections.abc import Callable, Collection, Iterable

from threadstore.reference.stores.planning.base import PlannedStore, Snapshot
from threadstore.reference.stores.planning.paging import Listing, Selection, Summary
from threadstore.reference.stores.planning.planner import Plan
from threadstore.reference.stores.planning.rows import Name, Row, decode_record
from threadstore.reference.stores.support.indexes import RowIndex, ScopeIndex
from threadstore.reference.stores.support.locks import call_with_lock
from threadstore.reference.stores.support.process_local import ProcessLocal
from threadstore.schemas import AdvanceClockRequest, Empty, Family, Key, Thread, check_request, now_ms


class _Thread(RowIndex):
    """A thread's rows and encoded root. The root is empty if the thread does not exist."""

    root = b""


class _Scope(ScopeIndex):
    """A scope's threads by id, and the index for listing them."""

    def __init__(self) -> None:
        super().__init__()
        self.threads: dict[str, _Thread] = {}


class _Database:
    """Every scope's threads. A write takes effect when it is assigned to `_unfinished_write`.

    A signal or a fork can stop the update of the indexes after that, so each read first completes it.
    """

    def __init__(self) -> None:
        self._scopes: dict[str, _Scope] = {}
        self._unfinished_write: tuple[str, str, Plan | None] | None = None

    def get_thread(self, scope_key: str, thread_id: str) -> _Thread:
        """Return the thread, or an empty one with no root."""
        self._finish_write()
        return (self._scopes.get(scope_key) or _Scope()).threads.get(thread_id) or _Thread()

    def list_roots(self, listing: Listing) -> Iterable[bytes]:
        self._finish_write()
        scope = self._scopes.get(listing.scope_key) or _Scope()
        return (scope.threads[summary.thread_id].root for summary in scope.select_summaries(listing))

    def write_thread(self, scope_key: str, thread_id: str, plan: Plan | None) -> None:
        """Apply `plan`, or delete the thread if it is None."""
        self._unfinished_write = (scope_key, thread_id, plan)
        scope = self._scopes[scope_key] = self._scopes.get(scope_key) or _Scope()
        if plan is None:
            scope.threads.pop(thread_id, None)
            scope.discard_summary(thread_id)
            if not scope.threads:
                del self._scopes[scope_key]
        else:
            thread = scope.threads[thread_id] = scope.threads.get(thread_id) or _Thread()
            thread.root = plan.root
            thread.apply_changes([row.position for row in plan.removed], plan.written)
            scope.put_summary(Summary.of(plan.thread))
        self._unfinished_write = None

    def _finish_write(self) -> None:
        """Rebuild the indexes that an interrupted write left inconsistent, and complete that write."""
        if self._unfinished_write is None:
            return
        scope_key, thread_id, plan = self._unfinished_write
        threads = self._scopes.get(scope_key, _Scope()).threads
        rebuilt_scope = _Scope()
        for other_id, thread in threads.items():
            if other_id != thread_id:
                rebuilt_scope.threads[other_id] = thread
                rebuilt_scope.put_summary(Summary.of(decode_record(thread.root)))
        if plan is not None:
            changed_positions = {row.position for row in (*plan.removed, *plan.written)}
            rows = threads.get(thread_id, _Thread()).rows.values()
            rebuilt_thread = rebuilt_scope.threads[thread_id] = _Thread()
            rebuilt_thread.apply_changes((), (row for row in rows if row.position not in changed_positions))
            plan = plan._replace(removed=())
        self._scopes[scope_key] = rebuilt_scope
        self.write_thread(scope_key, thread_id, plan)


class MemoryStore(PlannedStore):
    """An in-process store with one lock and a test clock."""

    name = "memory"
    capabilities = ("list", "clock", "plant")

    def __init__(self) -> None:
        self._lock = ProcessLocal(threading.Lock)
        self._database = _Database()
        self._stopped_clocks: dict[str, int] = {}

    def read[T](self, key: Key, work: Callable[[Snapshot], T]) -> T:
        """Call `work` under the store's lock, as a write changes the indexes in place."""
        return self.write(key, (), work)

    def write[T](self, key: Key, names: Collection[Name], work: Callable[[_Transaction], T]) -> T:
        """Call `work` under the store's lock."""
        return self._run_locked(
            lambda: work(_Transaction(self._database, key, self._get_time_ms(key["scopeKey"])))
        )

    def roots[T](self, listing: Listing, work: Callable[[Iterable[bytes]], T]) -> T:
        """Call `work` with the selected roots, under the store's lock."""
        return self._run_locked(lambda: work(self._database.list_roots(listing)))

    def advance_clock(self, request: AdvanceClockRequest, /) -> Empty:
        """Stop the scope's clock and advance it by `ms`, so that a test can expire a lease."""
        request = check_request("advanceClock", request)

        def advance_scope_clock() -> Empty:
            scope_key = request["scopeKey"]
            self._stopped_clocks[scope_key] = self._get_time_ms(scope_key) + int(request["ms"])
            return {}

        return self._run_locked(advance_scope_clock)

    def close(self) -> None:
        """Do nothing, as there is no resource to release."""

    def _run_locked[T](self, callback: Callable[[], T]) -> T:
        return call_with_lock(self._lock.get_value(), callback)

    def _get_time_ms(self, scope_key: str) -> int:
        return self._stopped_clocks.get(scope_key) or now_ms()


class _Transaction:
    """The `Snapshot` and `Transaction` of one key. The caller holds the store's lock."""

    def __init__(self, database: _Database, key: Key, now: int) -> None:
        self._database = database
        self._scope_key, self._thread_id = key["scopeKey"], key["threadId"]
        self._stored = database.get_thread(self._scope_key, self._thread_id)
        self.thread: Thread | None = decode_record(self._stored.root) if self._stored.root else None
        self.now = now

    def scan(self, selection: Selection) -> Iterable[tuple[int, bytes]]:
        rows = self._stored.rows
        return [(position, rows[position].body) for position in self._stored.select_positions(selection)]

    def holders(self, names: Collection[Name]) -> Iterable[Row]:
        return self._stored.holders(names)

    def tail(self, family: Family, position: int) -> Iterable[Row]:
        return self._stored.tail(family, position)

    def count_messages(self, run_ids: Collection[str], limit: int) -> int:
        return self._stored.count_messages(run_ids, limit)

    def apply(self, plan: Plan) -> None:
        self._database.write_thread(self._scope_key, self._thread_id, plan)

    def erase(self) -> None:
        self._database.write_thread(self._scope_key, self._thread_id, None)
