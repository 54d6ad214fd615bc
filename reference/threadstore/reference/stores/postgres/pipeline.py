"""A PostgreSQL connection that sends statements in batches, through libpq's pipeline mode.

A commit is then two round trips: begin, lock and look up; write and commit. psycopg's own pipeline has more
overhead per statement: on loopback, appends and reads through it take 1.3 to 1.5 times as long.
"""

import itertools
import re
import selectors
from collections.abc import Iterable, Sequence
from typing import Any

import psycopg
from psycopg import pq
from psycopg.adapt import Transformer

from threadstore.reference.stores.sql.statements import TABLES
from threadstore.reference.stores.sql.transaction import Columns

_MAX_BATCH_SIZE = 1000
"""The most statements sent before their results are read. It trades round trips against buffer memory."""
_RESPONSE_TIMEOUT_SECONDS = 60
"""Longer than the default `lock_timeout`, so that a lock wait is reported by the server."""
_TABLE_NAME = re.compile("|".join(TABLES))


class PipelinedConnection(psycopg.Connection[Columns]):
    """After `start_pipeline`, use only `queue_statement` and `fetch_rows`. Close it after any exception."""

    def start_pipeline(self, quoted_schema: str) -> None:
        """Enter pipeline mode. Statements then name the store's tables in `quoted_schema` alone."""
        self._quoted_schema = quoted_schema
        self._statement_names: dict[str, bytes] = {}
        self._pending_results: list[list[Columns]] = []
        self._loader = Transformer(self)
        self._selector = selectors.DefaultSelector()
        self._selector.register(self.pgconn.socket, selectors.EVENT_READ)
        self.pgconn.enter_pipeline_mode()

    def queue_statement(
        self, statement: str, parameter_sets: Iterable[Sequence[Any]] = ((),)
    ) -> list[Columns]:
        """Queue `statement` once per parameter set. The next `fetch_rows` fills the returned list."""
        name = self._statement_names.get(statement) or self._prepare_statement(statement)
        rows: list[Columns] = []
        for parameters in parameter_sets:
            encoded_parameters = [
                value if value is None or type(value) is bytes else str(value).encode()
                for value in parameters
            ]
            self.pgconn.send_query_prepared(name, encoded_parameters, None, pq.Format.BINARY)
            self._pending_results.append(rows)
            if len(self._pending_results) >= _MAX_BATCH_SIZE:
                self._receive_results()
        return rows

    def fetch_rows(self, statement: str, parameter_sets: Iterable[Sequence[Any]] = ((),)) -> list[Columns]:
        """Run `statement` once per parameter set, after all queued statements, and return its rows."""
        rows = self.queue_statement(statement, parameter_sets)
        self._receive_results()
        return rows

    def _receive_results(self) -> None:
        self.pgconn.pipeline_sync()
        while self.pgconn.flush():
            self._selector.modify(self.pgconn.socket, selectors.EVENT_READ | selectors.EVENT_WRITE)
            self._await_socket()
            self._selector.modify(self.pgconn.socket, selectors.EVENT_READ)
            self.pgconn.consume_input()
        for rows in self._pending_results:
            result = self._read_result()
            if result.ntuples:
                self._loader.set_pgresult(result)
                rows += self._loader.load_rows(0, result.ntuples, tuple)
        self._read_result()  # the end of the batch
        self._pending_results.clear()
        self._loader.set_pgresult(None)

    def _await_socket(self) -> None:
        if not self._selector.select(_RESPONSE_TIMEOUT_SECONDS):
            raise psycopg.OperationalError(f"the server did not answer within {_RESPONSE_TIMEOUT_SECONDS} s")

    def _prepare_statement(self, statement: str) -> bytes:
        numbers = itertools.count(1)
        numbered = re.sub(r"\?(\d*)", lambda placeholder: f"${placeholder[1] or next(numbers)}", statement)
        qualified = _TABLE_NAME.sub(lambda table: f"{self._quoted_schema}.{table[0]}", numbered)
        name = self._statement_names[statement] = b"threadstore_%d" % len(self._statement_names)
        self.pgconn.send_prepare(name, qualified.encode())
        self._pending_results.append([])
        return name

    def _read_result(self) -> pq.abc.PGresult:
        pgconn = self.pgconn
        # libpq returns None between the results of two statements.
        for _ in range(2):
            while pgconn.is_busy():
                self._await_socket()
                pgconn.consume_input()
            if (result := pgconn.get_result()) is not None:
                if result.status == pq.ExecStatus.FATAL_ERROR:
                    raise psycopg.errors.error_from_result(result)
                return result
        raise psycopg.OperationalError("the connection was lost")
