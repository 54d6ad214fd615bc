"""A naive MongoDB store: each record is a nested document.

DATABASE_URL=mongodb://localhost/scratch threadstore verify examples/naive_mongodb.py:store
"""

import json
import os
from typing import Any

from threadstore.reference.stores.mongodb import MongoStore


class NaiveMongo(MongoStore):
    """The MongoDB store with nested BSON instead of JSON text."""

    name = "naive-mongodb"

    def pack(self, body: bytes) -> Any:
        """Return `body` as a document."""
        return json.loads(body)

    def unpack(self, stored: Any) -> bytes:
        """Return the document `stored` as JSON."""
        return json.dumps(stored).encode()


def store() -> NaiveMongo:
    """Open the store at `DATABASE_URL`."""
    return NaiveMongo(os.environ["DATABASE_URL"])
