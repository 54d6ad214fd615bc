"""A SQLite file's identity and format: checking them, setting up an empty file, and deleting a store."""

import sqlite3
import time
from contextlib import closing
from pathlib import Path

from threadstore.reference.stores.planning.rows import FORMAT_VERSION, make_format_error, make_refusal_error
from threadstore.reference.stores.sql import statements
from threadstore.reference.stores.sqlite.connections import make_unavailable_error, open_connection
from threadstore.reference.stores.support.locks import LOCK_TIMEOUT_SECONDS

APPLICATION_ID = int.from_bytes(b"ThSt")
_PAGE_BYTES = 2048
"""Trades appends, which flush a page of each index, against reads of records that overflow a page."""

_IDENTITY = """
    SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)
    FROM pragma_application_id, pragma_user_version"""
_TABLE_NAMES = "SELECT DISTINCT tbl_name FROM sqlite_master WHERE tbl_name NOT GLOB 'sqlite_*'"


def prepare_file(path: Path) -> None:
    """Check that the resolved `path` is a store of this format, and set it up if it is missing or empty."""
    try:
        _require_database_file(path)
        with closing(open_connection(path, "rwc")) as connection:
            version = _read_format_version(connection, path)
            if version is None:
                connection.execute(f"PRAGMA page_size = {_PAGE_BYTES}")
                _enable_wal(connection)
                version = _create_tables(connection, path)
            if version != FORMAT_VERSION:
                raise make_format_error(str(path), version)
            _enable_wal(connection)  # a copy made by VACUUM INTO has lost the mode
    except (sqlite3.Error, OSError) as error:
        raise make_unavailable_error(path, error) from error


def reset_file(path: Path) -> None:
    """Delete the file that `path` resolves to, if it holds a store and nothing else."""
    path = path.resolve()
    if not path.exists():
        return
    try:
        _require_database_file(path)
        with closing(open_connection(path, "rw")) as connection:
            if _read_format_version(connection, path) is None:
                return
            if (link_count := path.stat().st_nlink) > 1:
                raise make_refusal_error(f"{path} has {link_count} hard links, so its data would remain")
            for (table_name,) in connection.execute(_TABLE_NAMES).fetchall():
                if table_name not in statements.TABLES:
                    raise make_refusal_error(f"{path} also holds {table_name}, which is not a store's table")
            _remove_wal(connection, path)
        path.unlink()
    except (sqlite3.Error, OSError) as error:
        raise make_unavailable_error(path, error) from error


def _remove_wal(connection: sqlite3.Connection, path: Path) -> None:
    """Leave WAL mode, which fails while another connection could still commit to the file."""
    try:
        connection.execute("PRAGMA journal_mode = DELETE").fetchone()
    except sqlite3.OperationalError as error:
        if _is_busy(error):
            raise make_refusal_error(f"{path} is open in another instance") from None
        raise


def _require_database_file(path: Path) -> None:
    """Refuse what SQLite would treat as an empty database: a device, or a file of one byte."""
    if path.exists() and (not path.is_file() or path.stat().st_size == 1):
        raise make_refusal_error(f"{path} is not a database file")


def _read_format_version(connection: sqlite3.Connection, path: Path) -> int | None:
    """Return the store's format version, or None for an empty database."""
    application_id, version, object_count = connection.execute(_IDENTITY).fetchone()
    if application_id == APPLICATION_ID:
        return int(version)
    if application_id or version or object_count:
        raise make_refusal_error(f"{path} is another application's database")
    return None


def _is_busy(error: sqlite3.Error) -> bool:
    return error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_BUSY


def _enable_wal(connection: sqlite3.Connection) -> None:
    # This pragma does not wait for other connections, as every other statement does.
    deadline = time.monotonic() + LOCK_TIMEOUT_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL").fetchone()
            return
        except sqlite3.OperationalError as error:
            if not _is_busy(error) or time.monotonic() > deadline:
                raise
            time.sleep(0.005)  # short, as the usual blocker is another instance's brief set-up


def _create_tables(connection: sqlite3.Connection, path: Path) -> int:
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        if (version := _read_format_version(connection, path)) is not None:
            return version  # another instance has created the tables
        for statement in statements.SCHEMA.format(serial="INTEGER", text="TEXT", json="TEXT").split(";"):
            connection.execute(statement)
        connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
        connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
    return FORMAT_VERSION
