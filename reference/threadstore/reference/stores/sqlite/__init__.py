"""The SQLite store."""

from threadstore.reference.stores.sqlite.store import SQLiteStore

__all__ = ["SQLiteStore"]
