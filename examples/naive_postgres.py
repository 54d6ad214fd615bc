"""A naive PostgreSQL store: `jsonb` for JSON and `now()` for the time.

DATABASE_URL=postgresql://localhost/scratch threadstore verify examples/naive_postgres.py:store
"""

import os

from threadstore.reference.stores.postgres import PostgresStore


class NaivePostgres(PostgresStore):
    """The PostgreSQL store with the obvious column type and clock."""

    name = "naive-postgresql"
    body_type = "jsonb"
    clock = "now()"


def store() -> NaivePostgres:
    """Open the store at `DATABASE_URL`."""
    return NaivePostgres(os.environ["DATABASE_URL"])
