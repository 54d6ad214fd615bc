"""The look-ups and writes that are the same in SQLite and PostgreSQL."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from threadstore.reference.stores.planning.base import make_already_exists_error
from threadstore.reference.stores.planning.paging import Summary
from threadstore.reference.stores.planning.planner import Plan
from threadstore.reference.stores.planning.rows import Name, Row
from threadstore.schemas import Family, Thread

Columns = tuple[Any, ...]

INDEX_COLUMNS = "family, id, position, run_id, is_input, transcript, context, message_ids"
_BY_ID = "threadstore_records WHERE id <> ''"

HOLDER_QUERY = f"""
    SELECT {INDEX_COLUMNS} FROM {_BY_ID} AND thread = ?3 AND family = ?1 AND id = ?2
    UNION ALL
    SELECT {INDEX_COLUMNS} FROM {_BY_ID} AND thread = ?3 AND family = 'queuedItems' AND id =
        (SELECT item_id FROM threadstore_reservations WHERE thread = ?3 AND family = ?1 AND id = ?2)
    LIMIT 1"""
_TAIL = f"""
    SELECT {INDEX_COLUMNS} FROM threadstore_records
    WHERE position <> 0 AND thread = ? AND family = ? AND position >= ? ORDER BY position"""
_COUNT = """
    SELECT count(*) FROM (
        SELECT 1 FROM threadstore_records WHERE thread = ? AND family = 'messages' AND run_id = ? LIMIT ?
    ) AS counted"""
_DELETE = f"DELETE FROM {_BY_ID} AND thread = ? AND family = ? AND id = ?"
_RESERVE = "INSERT INTO threadstore_reservations VALUES (?, ?, ?, ?)"
_RELEASE = "DELETE FROM threadstore_reservations WHERE thread = ? AND family = ? AND id = ?"
_ERASE = (
    "DELETE FROM threadstore_reservations WHERE thread = ?",
    f"DELETE FROM {_BY_ID} AND thread = ?",
    "DELETE FROM threadstore_threads WHERE id = ?",
)


class BodyWrites:
    """The statements that store JSON, for a column of the given type."""

    def __init__(self, body_type: str) -> None:
        body = f"CAST(? AS {body_type})"
        self.create = f"""
            INSERT INTO threadstore_threads
                (scope_key, updated_at, instance_id, thread_id, hidden, agent, category, parent_id, body)
            VALUES (?, ?, ?, ?, ?, ?, ?, ?, {body})
            ON CONFLICT (scope_key, thread_id) DO NOTHING RETURNING id"""
        self.update = f"""
            UPDATE threadstore_threads SET updated_at = ?, hidden = ?, category = ?, body = {body}
            WHERE id = ?"""
        self.update_body = f"UPDATE threadstore_threads SET body = {body} WHERE id = ?"
        self.insert = f"""
            INSERT INTO threadstore_records (thread, {INDEX_COLUMNS}, body)
            VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, {body})"""


class SqlTransaction(ABC):
    """A transaction on one thread. Subclasses execute the statements."""

    thread: Thread | None
    now: int
    _id: int
    _writes: BodyWrites

    @abstractmethod
    def _execute_query(self, statement: str, parameter_sets: Iterable[Sequence[Any]]) -> list[Columns]:
        """Execute `statement` once per parameter set, and return all rows."""

    @abstractmethod
    def _execute_write(self, statement: str, parameter_sets: Iterable[Sequence[Any]]) -> None:
        """Execute a write once per parameter set. Execution may be deferred until the commit."""

    def holders(self, names: Collection[Name]) -> Iterable[Row]:
        """Return the rows that have or reserve any of `names`."""
        return decode_rows(self._execute_query(HOLDER_QUERY, [(*name, self._id) for name in names]))

    def tail(self, family: Family, position: int) -> Iterable[Row]:
        """Return the rows of `family` at or after `position`."""
        return decode_rows(self._execute_query(_TAIL, [(self._id, family, position)]))

    def count_messages(self, run_ids: Collection[str], limit: int) -> int:
        """Return the number of messages of the runs `run_ids`. Counting may stop at `limit`."""
        return sum(
            count
            for (count,) in self._execute_query(_COUNT, [(self._id, run_id, limit) for run_id in run_ids])
        )

    def apply(self, plan: Plan) -> None:
        """Write `plan`. Raise `already_exists` if a concurrent transaction has created the thread."""
        root, root_body, removed, written = plan
        thread = self._id
        if self.thread is None:
            # No root row exists to lock, so a concurrent transaction may have inserted this key.
            if not self._execute_query(
                self._writes.create, [(root["scopeKey"], *Summary.of(root), root_body)]
            ):
                raise make_already_exists_error()
            return
        # An UPDATE that names a column rewrites its indexes.
        if (listing_columns := _get_listing_columns(root)) == _get_listing_columns(self.thread):
            self._execute_write(self._writes.update_body, [(root_body, thread)])
        else:
            self._execute_write(self._writes.update, [(*listing_columns, root_body, thread)])
        if removed:
            self._execute_write(_DELETE, [(thread, row.family, row.id) for row in removed])
            self._execute_write(_RELEASE, [(thread, *name) for row in removed for name in row.reserved])
        # No id has a line feed.
        self._execute_write(
            self._writes.insert, [(thread, *row[:7], "\n".join(row.message_ids), row.body) for row in written]
        )
        if reserved := [(thread, *name, row.id) for row in written for name in row.reserved]:
            self._execute_write(_RESERVE, reserved)

    def erase(self) -> None:
        """Delete the root, its records and its reservations."""
        for statement in _ERASE:
            self._execute_write(statement, [(self._id,)])


def _get_listing_columns(root: Thread) -> tuple[str, bool, str | None]:
    return root["updatedAt"], root["listVisibility"] == "hidden", root.get("category")


def decode_rows(results: list[Columns]) -> list[Row]:
    """Convert results with `INDEX_COLUMNS` to rows without bodies, dropping duplicates."""
    return [
        Row(
            family,
            record_id,
            position,
            run_id,
            bool(is_input),
            bool(transcript),
            bool(context),
            tuple(ids.split("\n")) if ids else (),
        )
        for family, record_id, position, run_id, is_input, transcript, context, ids in set(results)
    ]
