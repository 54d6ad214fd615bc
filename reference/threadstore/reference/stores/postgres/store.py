"""`postgresql://`: a row lock on the root orders a thread's writes, on the server's clock."""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, ClassVar

from threadstore.reference.stores.planning.base import PlannedStore, Snapshot, Transaction
from threadstore.reference.stores.planning.paging import PAGE_BYTES, Listing, Selection
from threadstore.reference.stores.planning.rows import Name, Row, decode_record
from threadstore.reference.stores.postgres import database
from threadstore.reference.stores.postgres.pipeline import PipelinedConnection
from threadstore.reference.stores.sql import statements
from threadstore.reference.stores.sql.transaction import (
    HOLDER_QUERY,
    BodyWrites,
    Columns,
    SqlTransaction,
    decode_rows,
)
from threadstore.schemas import Key

_BODY = "convert_to(body::text, 'UTF8')"

# The outer query runs once the inner one has its lock, so the clock is read after any wait.
_ROOT = """
    SELECT id, {body}, floor(date_part('epoch', {clock}) * 1000)::bigint FROM (SELECT) AS one
    LEFT JOIN (
        SELECT id, body FROM threadstore_threads WHERE scope_key = ? AND thread_id = ? {lock}
    ) AS root ON true"""

# By key, as it is sent before the root's id is known. OFFSET 0 keeps the planner from reordering the join.
_HOLDER_BY_KEY = f"""
    SELECT holder.* FROM threadstore_threads AS root,
        LATERAL ({HOLDER_QUERY.replace("?3", "root.id")} OFFSET 0) AS holder
    WHERE scope_key = ?3 AND thread_id = ?4"""


class PostgresStore(PlannedStore):
    """A store in one schema of a PostgreSQL database."""

    name = "postgresql"
    body_type: ClassVar[str] = "text"
    """`jsonb` would refuse U+0000, normalise numbers and sort keys."""
    clock: ClassVar[str] = "clock_timestamp()"
    """`now()` would be the time from before the wait for the lock."""

    def __init__(self, url: str) -> None:
        self._root_query = _ROOT.format(body=_BODY, clock=self.clock, lock="")
        self._locked_root_query = _ROOT.format(body=_BODY, clock=self.clock, lock="FOR UPDATE")
        self._writes = BodyWrites(self.body_type)
        self._database = database.Database(url, self.body_type)

    reset = staticmethod(database.reset_database)

    def read[T](self, key: Key, work: Callable[[Snapshot], T]) -> T:
        """Call `work` at REPEATABLE READ, so that all its queries see one version without a lock."""
        return self._database.run_transaction(
            "REPEATABLE READ READ ONLY",
            lambda connection: work(_Transaction(connection, self._root_query, self._writes, key, ())),
        )

    def write[T](self, key: Key, names: Collection[Name], work: Callable[[Transaction], T]) -> T:
        """Call `work` with the root locked, at READ COMMITTED to see the previous holder's writes."""
        return self._database.run_transaction(
            "READ COMMITTED",
            lambda connection: work(
                _Transaction(connection, self._locked_root_query, self._writes, key, names)
            ),
        )

    def roots[T](self, listing: Listing, work: Callable[[Iterable[bytes]], T]) -> T:
        """Call `work` with the selected roots, which one query reads."""
        order = "updated_at DESC, instance_id DESC"
        query, parameters = statements.build_list_query(
            listing, f"SELECT * FROM ({{}} ORDER BY {order}) AS ordered"
        )
        page_query = _limit_page_bytes(query, "updated_at", order)
        rows = self._database.run_transaction(
            "READ COMMITTED", lambda connection: connection.fetch_rows(page_query, [parameters])
        )
        return work(body for _, body in rows)

    def close(self) -> None:
        """Close this process's connection pool."""
        self._database.close()


class _Transaction(SqlTransaction):
    """The `Snapshot` and `Transaction` of one key. One round trip reads the root, the time and `names`."""

    def __init__(
        self,
        connection: PipelinedConnection,
        root_query: str,
        writes: BodyWrites,
        key: Key,
        names: Collection[Name],
    ) -> None:
        self._connection, self._writes = connection, writes
        ids = (key["scopeKey"], key["threadId"])
        rows = connection.queue_statement(root_query, [ids])
        self._prefetched_names = set(names)
        self._prefetched = connection.fetch_rows(
            _HOLDER_BY_KEY, [(*name, *ids) for name in self._prefetched_names]
        )
        self._id, body, self.now = rows[0]
        self.thread = None if body is None else decode_record(body)

    def scan(self, selection: Selection) -> Iterable[tuple[int, bytes]]:
        query, parameters = statements.build_scan_query(self._id, selection, "body")
        order = "position DESC" if selection.descending else "position"
        return self._execute_query(_limit_page_bytes(query, "position", order), [parameters])

    def holders(self, names: Collection[Name]) -> Iterable[Row]:
        return (
            decode_rows(self._prefetched) if set(names) == self._prefetched_names else super().holders(names)
        )

    def _execute_query(self, statement: str, parameter_sets: Iterable[Sequence[Any]]) -> list[Columns]:
        return self._connection.fetch_rows(statement, parameter_sets)

    def _execute_write(self, statement: str, parameter_sets: Iterable[Sequence[Any]]) -> None:
        self._connection.queue_statement(statement, parameter_sets)


def _limit_page_bytes(query: str, sort_column: str, order: str) -> str:
    """Wrap `query` so that the bodies after the first `PAGE_BYTES` are NULL and are not transferred."""
    size = "octet_length(body::text)"
    return f"""
        SELECT {sort_column}, CASE WHEN sum({size}) OVER (ORDER BY {order} ROWS UNBOUNDED PRECEDING) - {size}
            < {PAGE_BYTES} THEN {_BODY} END
        FROM ({query}) page ORDER BY {order}"""
