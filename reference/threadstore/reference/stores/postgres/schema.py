"""A store's PostgreSQL tables: which schema they are in, and checking, creating and dropping them."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from psycopg import errors

from threadstore.reference.stores.planning.rows import FORMAT_VERSION, make_format_error, make_refusal_error
from threadstore.reference.stores.sql import statements
from threadstore.schemas import StoreError

Connection = psycopg.Connection[tuple[Any, ...]]

_SET_UP_LOCK = int.from_bytes(b"ThreadSt")
_FORMAT_TABLE = "threadstore_format"
_ALL_TABLES = (*statements.TABLES, _FORMAT_TABLE)
_SEARCH_PATH_ENTRY = re.compile(r'"(?:[^"]|"")*"|[^,\s]+')

_MIGRATION_LOCK_TIMEOUT = "1s"
"""Short, because every other client of the table queues behind a waiting ALTER TABLE."""

_RELATIONS = """
    SELECT relname, relkind IN ('r', 'p'), ARRAY(
        SELECT attname || ' ' || format_type(atttypid, NULL) FROM pg_attribute
        WHERE attrelid = pg_class.oid AND attnum > 0 AND NOT attisdropped
    )
    FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
    WHERE nspname = current_schema() AND relname = ANY(%s) ORDER BY relname"""
_LACKS_REPLICA_IDENTITY = """
    SELECT FROM pg_class WHERE oid = 'threadstore_records'::regclass AND relreplident = 'd'
    AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = pg_class.oid AND indisprimary)"""
# A published table needs a replica identity for DELETE. A partial index cannot be one, and a primary key
# would give the planner an index that scans a whole thread.
_SET_REPLICA_IDENTITY = "ALTER TABLE threadstore_records REPLICA IDENTITY FULL"


def prepare_tables(connection: Connection, body_type: str) -> str:
    """Check the store's tables, create them if there are none, and return the quoted name of their schema."""
    encoding = connection.info.parameter_status("server_encoding")
    if encoding != "UTF8":
        raise StoreError("unavailable", f"the database's encoding is {encoding}; create one with UTF8")
    quoted_schema = _select_schema(connection)
    version = _read_format_version(connection)
    if version is None:
        with _lock_set_up(connection):
            version = _read_format_version(connection) or _create_tables(connection, body_type)
    if version != FORMAT_VERSION:
        raise make_format_error(
            f"the schema {quoted_schema} of the database {connection.info.dbname}", version
        )
    _add_replica_identity(connection)
    return quoted_schema


def drop_tables(connection: Connection) -> None:
    """Drop the store's tables. The server refuses if another object depends on them."""
    _select_schema(connection)
    with _lock_set_up(connection):
        if _read_format_version(connection) is not None:
            connection.execute(f"DROP TABLE IF EXISTS {', '.join(_ALL_TABLES)}")


def _select_schema(connection: Connection) -> str:
    """Reduce the session's search path to its first schema, and return that schema's quoted name.

    The server skips a schema that does not exist, which would select another store. Only `$user` may be
    skipped, as it is in the default path.
    """
    ((search_path,),) = connection.execute("SHOW search_path")
    for entry in _SEARCH_PATH_ENTRY.findall(search_path):
        connection.execute("SELECT set_config('search_path', %s, false)", [entry])
        ((quoted_schema,),) = connection.execute("SELECT quote_ident(current_schema())")
        if quoted_schema is not None:
            return str(quoted_schema)
        if entry.strip('"') != "$user":
            break
    raise StoreError(
        "unavailable", f"the first schema of search_path ({search_path}) does not exist or lacks USAGE"
    )


@contextmanager
def _lock_set_up(connection: Connection) -> Iterator[None]:
    """Run a transaction that overlaps no other set-up or reset, and sees the tables of the previous one."""
    connection.isolation_level = psycopg.IsolationLevel.READ_COMMITTED
    with connection.transaction():
        connection.execute("SELECT pg_advisory_xact_lock(%s)", [_SET_UP_LOCK])
        yield


def _read_format_version(connection: Connection) -> int | None:
    """Return the store's format version, or None if the schema has none of its tables."""
    columns_by_table = {}
    for name, is_table, columns in connection.execute(_RELATIONS, [list(_ALL_TABLES)]):
        if not is_table:
            raise make_refusal_error(f"{name} is not a store's table")
        columns_by_table[name] = columns
    if not columns_by_table:
        return None
    if columns_by_table.get(_FORMAT_TABLE) == ["version integer"]:
        match connection.execute(f"SELECT version FROM {_FORMAT_TABLE}").fetchall():
            case [(int(version),)]:
                return version
    raise make_refusal_error(f"the table {next(iter(columns_by_table))} is not a store's")


def _create_tables(connection: Connection, body_type: str) -> int:
    serial = "BIGINT GENERATED ALWAYS AS IDENTITY"
    connection.execute(statements.SCHEMA.format(serial=serial, text='TEXT COLLATE "C"', json=body_type))
    connection.execute(_SET_REPLICA_IDENTITY)
    connection.execute(f"CREATE TABLE {_FORMAT_TABLE} AS SELECT {FORMAT_VERSION} AS version")
    return FORMAT_VERSION


def _add_replica_identity(connection: Connection) -> None:
    """Migrate a table that has no replica identity. If this session cannot, a later one does.

    The store works without one until the table is published, so a failure must not prevent opening.
    """
    if connection.execute(_LACKS_REPLICA_IDENTITY).rowcount:
        with (
            suppress(errors.InsufficientPrivilege, errors.LockNotAvailable, errors.ReadOnlySqlTransaction),
            connection.transaction(),
        ):
            connection.execute("SELECT set_config('lock_timeout', %s, true)", [_MIGRATION_LOCK_TIMEOUT])
            connection.execute(_SET_REPLICA_IDENTITY)
