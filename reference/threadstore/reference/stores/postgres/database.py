"""Access to a PostgreSQL database: connection settings, the pool, and transactions."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg_pool import ConnectionPool

from threadstore.reference.stores.postgres import schema
from threadstore.reference.stores.postgres.pipeline import PipelinedConnection
from threadstore.reference.stores.postgres.schema import Connection
from threadstore.reference.stores.support.locks import LOCK_TIMEOUT_SECONDS
from threadstore.reference.stores.support.process_local import ProcessLocal
from threadstore.reference.stores.support.server_errors import make_server_error
from threadstore.schemas import StoreError

# Each failure reaches the caller, so the pool need not print it too where no logging is set up.
logging.getLogger("psycopg.pool").addHandler(logging.NullHandler())

_POOL_SIZE = 16
"""Trades concurrent transactions per process against the server's connection limit."""
_POOL_TIMEOUT_SECONDS = 8
"""Twice `connect_timeout`, so that a caller can outlast one failed connection attempt."""
_SHUTDOWN_ERRORS = (
    psycopg.errors.AdminShutdown,
    psycopg.errors.CrashShutdown,
    psycopg.errors.IdleSessionTimeout,
)

_URL_DEFAULTS = {
    "application_name": "threadstore",
    # A server that is down fails a call quickly.
    "connect_timeout": 4,
    # TCP detects a lost server before the pipeline's response timeout ends the call.
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "tcp_user_timeout": 30_000,
}

_TIMEOUT_DEFAULTS = {
    "lock_timeout": f"{LOCK_TIMEOUT_SECONDS}s",
    # Shorter than `lock_timeout`, so that a waiter outlasts a stalled client.
    "idle_in_transaction_session_timeout": "20s",
}
# Every query needs an index scan, even if its plan was cached while the tables were small.
_PLANNER_DEFAULTS = {
    "enable_seqscan": "off",
    "enable_bitmapscan": "off",
    "enable_sort": "off",
    "jit": "off",
    "plan_cache_mode": "force_generic_plan",
}

# The source of a setting from the URL's `options` is 'client'. `synchronous_commit` is set even if its value
# stays, because a reload of the server's configuration changes every setting that the session has not set.
_CONFIGURE_SESSION = """
    SELECT set_config(name, value, false)
    FROM unnest(%s::text[], %s::text[]) AS defaults (name, value) JOIN pg_settings USING (name)
    WHERE source <> 'client'
    UNION ALL
    SELECT set_config(
        'synchronous_commit', coalesce(nullif(current_setting('synchronous_commit'), 'off'), 'on'), false
    )"""


class Database:
    """A per-process connection pool for a database whose tables have been checked."""

    def __init__(self, url: str, body_type: str) -> None:
        self._url = url
        # Not through the pool, which would retry a wrong password until it timed out.
        with _connect_unpooled(url) as connection:
            quoted_schema = schema.prepare_tables(connection, body_type)
        self._pool = ProcessLocal(partial(_create_pool, url, quoted_schema))

    def run_transaction[T](self, isolation: str, callback: Callable[[PipelinedConnection], T]) -> T:
        """Run `callback` in a transaction at `isolation`, and convert driver errors to `StoreError`."""
        try:
            result = _run_transaction(self._pool.get_value(), isolation, callback)
        except psycopg.DataError as error:
            raise StoreError("invalid", make_server_error("PostgreSQL", self._url, error).message) from error
        except psycopg.Error as error:
            raise make_server_error("PostgreSQL", self._url, error) from error
        if isinstance(result, StoreError):
            raise result
        return result

    def close(self) -> None:
        """Close this process's pool."""
        self._pool.close_value(ConnectionPool.close)


def reset_database(url: str) -> None:
    """Drop the store's tables in the database at `url`."""
    with _connect_unpooled(url) as connection:
        schema.drop_tables(connection)


def _run_transaction[T](
    pool: ConnectionPool[PipelinedConnection], isolation: str, callback: Callable[[PipelinedConnection], T]
) -> T | StoreError:
    """Run `callback` and commit. Retry if the connection is lost first, as idle ones are in a restart."""
    retries_left = _POOL_SIZE  # every connection in the pool may have been lost
    while True:
        is_commit_sent = is_idle = False
        connection = pool.getconn()
        try:
            connection.queue_statement(f"BEGIN ISOLATION LEVEL {isolation}")
            result: T | StoreError
            try:
                result = callback(connection)
            except StoreError as refusal:
                result = refusal  # a refusal has written nothing, so COMMIT is safe
            is_commit_sent = True
            connection.fetch_rows("COMMIT")
            is_idle = True
            return result
        except psycopg.Error as error:
            is_connection_lost = connection.broken or isinstance(error, _SHUTDOWN_ERRORS)
            if is_commit_sent or not retries_left or not is_connection_lost:
                raise
            retries_left -= 1
        finally:
            if not is_idle:
                connection.close()  # or the next COMMIT on it would apply this transaction's statements
            pool.putconn(connection)


def _create_pool(url: str, quoted_schema: str) -> ConnectionPool[PipelinedConnection]:
    def configure_connection(connection: PipelinedConnection) -> None:
        _configure_session(connection, _TIMEOUT_DEFAULTS | _PLANNER_DEFAULTS)
        connection.start_pipeline(quoted_schema)

    return ConnectionPool(
        connection_class=PipelinedConnection,
        kwargs=_get_connection_settings(url),
        min_size=1,
        max_size=_POOL_SIZE,
        timeout=_POOL_TIMEOUT_SECONDS,
        # A short timeout keeps the pool's back-off short. The next call starts a new attempt.
        reconnect_timeout=1,
        configure=configure_connection,
        open=True,
    )


def _get_connection_settings(url: str) -> dict[str, Any]:
    return {**_URL_DEFAULTS, **conninfo_to_dict(url), "client_encoding": "UTF8", "autocommit": True}


def _configure_session(connection: Connection, defaults: dict[str, str]) -> None:
    connection.execute(_CONFIGURE_SESSION, [list(defaults), list(defaults.values())])


@contextmanager
def _connect_unpooled(url: str) -> Iterator[Connection]:
    try:
        with psycopg.connect(**_get_connection_settings(url)) as connection:
            _configure_session(connection, _TIMEOUT_DEFAULTS)
            yield connection
    except (psycopg.Error, UnicodeError) as error:
        raise make_server_error("PostgreSQL", url, error) from None
