"""The file store."""

from threadstore.reference.stores.file.store import FileStore

__all__ = ["FileStore"]
