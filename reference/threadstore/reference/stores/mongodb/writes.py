"""Writes a plan or a deletion to MongoDB, in several transactions if it is too large for one.

A transaction must fit in a fraction of the server's cache and end within a minute, and every document and
index entry counts towards both. So a large write stores a list of steps outside its transaction, and commits
only the root, which names those steps. That commit decides the outcome. The root has no `body` until each
step has run, in a transaction of its own, and any operation that finds such a root first runs the rest.
"""

import uuid
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from pymongo import ReplaceOne
from pymongo.client_session import ClientSession
from pymongo.collection import Collection

from threadstore.reference.stores.mongodb import documents
from threadstore.reference.stores.mongodb.documents import PENDING_BODY, Document
from threadstore.reference.stores.planning.planner import Plan
from threadstore.reference.stores.planning.rows import FORMAT_VERSION, MAX_RECORD_BYTES, Row, decode_record

_MAX_STEP_NAMES = 2000
"""Bounds a step's documents and index entries. It is twice the changes that the contract requires."""


class _Step(NamedTuple):
    """The part of a plan that one transaction writes."""

    deleted: list[str]
    """The `_id`s to delete, without the root's `_id` that they start with."""
    deleted_overflows: list[str]
    """The same for prefixes of `_id`s."""
    written: list[Row]


class ThreadWriter:
    """The writes to one thread in one transaction."""

    def __init__(
        self,
        collection: Collection[Document],
        session: ClientSession,
        root_id: str,
        pack: Callable[[bytes], Any],
    ) -> None:
        self._collection, self._session, self._root_id, self._pack = collection, session, root_id, pack
        self.has_pending_steps = False

    def write_plan(self, plan: Plan) -> None:
        """Write `plan` directly if it fits in one step, or else store its steps as pending."""
        root = documents.build_root_document(plan.thread, self._pack(plan.root))
        steps = list(_split_plan(plan))
        if len(steps) == 1:
            self._run_step(steps[0], root)
            return
        write_id = uuid.uuid4().hex
        root[PENDING_BODY] = root.pop("body")
        # The root comes first, so that a conflict with another writer is raised before any step is stored.
        self._upsert_documents([{**root, "writeId": write_id}])
        for index, step in enumerate(steps):
            self._collection.insert_one(self._encode_step(write_id, index, step))
            # Keeps the transaction active, or a blocked writer would abort it as abandoned.
            self._collection.find_one(self._root_id, {"_id": True}, session=self._session)
        self.has_pending_steps = True

    def delete_thread(self) -> None:
        """Delete one step's documents. Delete the root if no more remain, or else make it a tombstone."""
        query = {"_id": documents.get_id_range(self._root_id)}
        cursor = self._collection.find(
            query, {"_id": True}, limit=_MAX_STEP_NAMES, batch_size=_MAX_STEP_NAMES, session=self._session
        )
        ids = [document["_id"] for document in cursor]
        self.has_pending_steps = len(ids) == _MAX_STEP_NAMES
        if self.has_pending_steps:
            self._upsert_documents([{"_id": self._root_id, "schema": FORMAT_VERSION}])
        else:
            ids.insert(0, self._root_id)
        self._collection.delete_many({"_id": {"$in": ids}}, session=self._session)

    def run_pending_step(self) -> bool:
        """Run the next step of an unfinished write, if there is one. Return whether more may remain."""
        root_filter = {"_id": self._root_id}
        root = self._collection.find_one(
            {**root_filter, "body": {"$exists": False}}, {"writeId": True}, session=self._session
        )
        if root is None:
            return False
        if "writeId" not in root:  # a tombstone
            self.delete_thread()
            return self.has_pending_steps
        step = self._collection.find_one_and_delete(
            {"_id": documents.get_id_range(self._get_steps_id())}, sort=[("_id", 1)], session=self._session
        )
        if step is None:
            update = {"$rename": {PENDING_BODY: "body"}, "$unset": {"writeId": True}}
            self._collection.update_one(root_filter, update, session=self._session)
            return False
        if step["writeId"] == root["writeId"]:  # any other step is from a write that never committed
            rows = [
                Row.of(family, decode_record(body), position) for family, position, body in step["written"]
            ]
            self._run_step(_Step(step["deleted"], step["deletedOverflows"], rows))
        return True

    def _get_steps_id(self) -> str:
        return f"{self._root_id}\nsteps"

    def _encode_step(self, write_id: str, index: int, step: _Step) -> Document:
        return {
            "_id": f"{self._get_steps_id()}\n{write_id}\n{index:09}",
            "schema": FORMAT_VERSION,
            "writeId": write_id,
            "deleted": step.deleted,
            "deletedOverflows": step.deleted_overflows,
            "written": [(row.family, row.position, row.body) for row in step.written],
        }

    def _run_step(self, step: _Step, *other_documents: Document) -> None:
        if step.deleted:
            ids = [self._root_id + suffix for suffix in step.deleted]
            self._collection.delete_many({"_id": {"$in": ids}}, session=self._session)
        for suffix in step.deleted_overflows:
            query = {"_id": documents.get_id_range(self._root_id + suffix)}
            self._collection.delete_many(query, session=self._session)
        new_documents = list(other_documents)
        for row in step.written:
            new_documents += documents.build_row_documents(self._root_id, row, self._pack(row.body))
        if new_documents:
            self._upsert_documents(new_documents)

    def _upsert_documents(self, new_documents: list[Document]) -> None:
        writes = [ReplaceOne({"_id": document["_id"]}, document, upsert=True) for document in new_documents]
        self._collection.bulk_write(writes, session=self._session)


def _split_plan(plan: Plan) -> Iterator[_Step]:
    """Yield one or more steps that each fit in a document. All deletions precede all writes."""
    written_positions = {row.position for row in plan.written}
    step, name_count, body_size = _Step([], [], []), 0, 0
    for index, row in enumerate((*plan.removed, *plan.written)):
        is_written = index >= len(plan.removed)
        row_size = len(row.body) if is_written else 0
        if name_count and (
            name_count + len(row.names) > _MAX_STEP_NAMES or body_size + row_size > MAX_RECORD_BYTES
        ):
            yield step
            step, name_count, body_size = _Step([], [], []), 0, 0
        name_count += len(row.names)
        body_size += row_size
        if is_written:
            step.written.append(row)
            continue
        if row.position not in written_positions:
            step.deleted.append(documents.get_row_id("", row.family, row.position))
        if row.family == "queuedItems" and documents.is_overflowing(row):
            step.deleted_overflows.append(documents.get_overflow_id("", row))
    yield step
