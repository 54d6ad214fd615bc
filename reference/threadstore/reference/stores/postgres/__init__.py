"""The PostgreSQL store."""

from threadstore.reference.stores.postgres.store import PostgresStore

__all__ = ["PostgresStore"]
