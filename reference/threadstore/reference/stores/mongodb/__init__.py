"""The MongoDB store."""

from threadstore.reference.stores.mongodb.store import MongoStore

__all__ = ["MongoStore"]
