"""`mongodb://`: snapshot transactions with majority writes, on the server's clock.

There is no lock to wait for. Every write changes the root, so of two that overlap one fails immediately and
is retried with a new snapshot and a new time.
"""

from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import batched
from typing import Any

from pymongo.client_session import ClientSession
from pymongo.collection import Collection as MongoCollection

from threadstore.reference.stores.mongodb import database, documents
from threadstore.reference.stores.mongodb.documents import (
    IDS_PER_BATCH,
    PENDING_BODY,
    ROW_PROJECTION,
    RUN_ID,
    Document,
)
from threadstore.reference.stores.mongodb.writes import ThreadWriter
from threadstore.reference.stores.planning.base import PlannedStore, Snapshot, Transaction
from threadstore.reference.stores.planning.paging import Listing, Selection
from threadstore.reference.stores.planning.planner import Plan
from threadstore.reference.stores.planning.rows import Name, Row, decode_record
from threadstore.schemas import Family, Key, StoreError, Thread

_NOW = {"$toLong": "$$NOW"}
_CURSOR_BATCH_SIZE = 2**20
"""Larger than any page, so that a cursor needs no further round trip for its document count."""


class _PendingStepsError(Exception):
    """The thread has an unfinished large write, whose steps must run before any other access."""


class MongoStore(PlannedStore):
    """A store in one collection of a MongoDB replica set."""

    name = "mongodb"

    def __init__(self, url: str) -> None:
        self._database = database.Database(url)

    reset = staticmethod(database.reset_collection)

    @property
    def collection(self) -> MongoCollection[Document]:
        """The store's collection, on this process's client."""
        return self._database.collection

    def pack(self, body: bytes) -> Any:
        """Convert JSON to a string to store. Nested BSON would alter some keys, numbers and depths."""
        return body.decode()

    def unpack(self, stored: Any) -> bytes:
        """Convert the result of `pack` back to JSON."""
        return str(stored).encode()

    def read[T](self, key: Key, work: Callable[[Snapshot], T]) -> T:
        """Call `work` in a snapshot session, after finishing any large write that is pending."""
        while True:
            try:
                with self._database.open_snapshot() as session:
                    return work(_Transaction(self, session, key, ()))
            except _PendingStepsError:
                self._run_pending_steps(key)

    def write[T](self, key: Key, names: Collection[Name], work: Callable[[Transaction], T]) -> T:
        """Call `work` in a transaction, and run the steps of any large write before returning."""

        def run_in_session(session: ClientSession) -> tuple[T, bool]:
            transaction = _Transaction(self, session, key, names)
            return work(transaction), transaction.writer.has_pending_steps

        while True:
            try:
                result, has_pending_steps = self._database.run_transaction(run_in_session)
            except _PendingStepsError:
                self._run_pending_steps(key)
                continue
            if has_pending_steps:
                self._run_pending_steps(key)
            return result

    def roots[T](self, listing: Listing, work: Callable[[Iterable[bytes]], T]) -> T:
        """Call `work` with the selected roots, from the index of the most selective filter."""
        hidden = {"$in": [False, True]} if listing.include_hidden else False
        query: Document = {"scopeKey": listing.scope_key, "hidden": hidden, **listing.filters}
        if listing.before:
            query["place"] = {"$lt": " ".join(listing.before)}
        with (
            self._database.open_snapshot() as session,
            self.collection.find(
                query,
                {"body": {"$ifNull": ["$body", f"${PENDING_BODY}"]}},
                sort=[("place", -1)],
                hint=next(iter(listing.filters), "recent"),
                limit=listing.limit,
                batch_size=_CURSOR_BATCH_SIZE,
                session=session,
            ) as cursor,
        ):
            return work(self.unpack(document["body"]) for document in cursor)

    def close(self) -> None:
        """Close this process's client."""
        self._database.close()

    def _run_pending_steps(self, key: Key) -> None:
        def run_step(session: ClientSession) -> bool:
            writer = ThreadWriter(self.collection, session, documents.get_root_id(key), self.pack)
            return writer.run_pending_step()

        while self._database.run_transaction(run_step):
            pass


class _Transaction:
    """The `Snapshot` and `Transaction` of one key. One query reads the root, the time and `names`."""

    def __init__(self, store: MongoStore, session: ClientSession, key: Key, names: Collection[Name]) -> None:
        self._store, self._collection, self._session = store, store.collection, session
        self._id = documents.get_root_id(key)
        self.writer = ThreadWriter(self._collection, session, self._id, store.pack)
        self._prefetched_names = set(names) if len(names) <= IDS_PER_BATCH else set()
        # The format marker always exists, so the query returns the time even if the thread is missing.
        clauses = [
            {"_id": {"$in": [self._id, "format"]}},
            *self._build_holder_clauses(self._prefetched_names),
        ]
        fields = {**ROW_PROJECTION, "now": _NOW, "body": {"$cond": ["$scopeKey", "$body", "$$REMOVE"]}}
        documents_by_id = {
            document["_id"]: document for document in self._find_documents({"$or": clauses}, fields)
        }
        if not (marker := documents_by_id.pop("format", None)):
            raise StoreError("unavailable", "the store was reset while it was open")
        root = documents_by_id.pop(self._id, None)
        if root and "body" not in root:
            raise _PendingStepsError
        self._prefetched = list(documents_by_id.values())
        self.thread: Thread | None = decode_record(store.unpack(root["body"])) if root else None
        self.now = int(marker["now"])

    def scan(self, selection: Selection) -> Iterator[tuple[int, bytes]]:
        family, view, run_id, descending, after, limit = selection
        comparison = "$lt" if descending else "$gt"
        query: Document
        if view == "raw" and run_id is None:
            index, field = "_id_", "_id"
            query = {"_id": documents.get_id_range(f"{self._id}\n{family}")}
            if after is not None:
                query["_id"][comparison] = documents.get_row_id(self._id, family, after)
        else:
            index, field = "run" if run_id else view, "order"
            query = {"thread": self._id}
            if view != "raw":
                query[f"visibility.{view}"] = True
            if run_id:
                query[RUN_ID] = run_id
            if after is not None:
                query["order"] = {comparison: after}
        fields = {"_id": False, "order": True, "body": True}
        for document in self._find_documents(
            query, fields, sort=[(field, -1 if descending else 1)], hint=index, limit=limit
        ):
            yield int(document["order"]), self._store.unpack(document["body"])

    def holders(self, names: Collection[Name]) -> Iterable[Row]:
        if set(names) == self._prefetched_names:
            return self._load_rows(self._prefetched)
        return self._load_rows(
            document
            for batch in batched(names, IDS_PER_BATCH, strict=False)
            for document in self._find_documents({"$or": self._build_holder_clauses(batch)}, ROW_PROJECTION)
        )

    def tail(self, family: Family, position: int) -> Iterable[Row]:
        ids = {
            **documents.get_id_range(f"{self._id}\n{family}"),
            "$gt": documents.get_row_id(self._id, family, position - 1),
        }
        return self._load_rows(self._find_documents({"_id": ids}, ROW_PROJECTION))

    def count_messages(self, run_ids: Collection[str], limit: int) -> int:
        return sum(
            self._collection.count_documents(
                {"thread": self._id, RUN_ID: {"$in": batch}}, self._session, hint="run", limit=limit
            )
            for batch in batched(run_ids, IDS_PER_BATCH, strict=False)
        )

    def apply(self, plan: Plan) -> None:
        self.writer.write_plan(plan)

    def erase(self) -> None:
        self.writer.delete_thread()

    def _load_rows(self, matching_documents: Iterable[Document]) -> list[Row]:
        """Return the row of each document once, reading the body of each record that overflows."""
        by_position = {int(document["order"]): document for document in matching_documents}
        return [
            documents.decode_row(document) or self._read_row(document["family"], position)
            for position, document in by_position.items()
        ]

    def _read_row(self, family: Family, position: int) -> Row:
        (document,) = self._find_documents(
            {"_id": documents.get_row_id(self._id, family, position)}, {"body": True}
        )
        return Row.of(family, decode_record(self._store.unpack(document["body"])), position)

    def _build_holder_clauses(self, names: Collection[Name]) -> list[Document]:
        if not names:
            return []
        clauses = [{"thread": self._id, "holds": {"$in": [documents.encode_name(name) for name in names]}}]
        if message_ids := [record_id for family, record_id in names if family == "messages"]:
            clauses.append({"thread": self._id, "message.id": {"$in": message_ids}})
        return clauses

    def _find_documents(self, query: Document, fields: Document, **options: Any) -> Iterator[Document]:
        with self._collection.find(
            query, fields, batch_size=_CURSOR_BATCH_SIZE, session=self._session, **options
        ) as cursor:
            yield from cursor
