"""The MongoDB documents for roots and records, and their indexes.

They share one collection, so that a commit is one `find` and one `update`. A root's `_id` is its key, and a
record's is the key, the family and the position, so `_id` alone gives a family in order. No id has a
line feed. Every other index is partial, which leaves each query one index to choose.

A run or queued item whose message ids would not fit beside its body is an overflow document: it has no
`messageIds`, and the names that it reserves are in documents of their own, under `get_overflow_id`.
"""

from itertools import batched
from typing import Any

from pymongo import IndexModel

from threadstore.reference.stores.planning.paging import FILTERS, Summary
from threadstore.reference.stores.planning.rows import FORMAT_VERSION, MAX_RECORD_BYTES, Name, Row
from threadstore.schemas import Family, Key, Thread

Document = dict[str, Any]

RUN_ID = "message.metadata.pai.runId"
PENDING_BODY = "pendingBody"
"""Replaces a root's `body` while a large commit has steps left."""

IDS_PER_BATCH = 5000
"""Keeps a command or document under 16 MiB, at up to 1.7 KB for an `_id` or for two copies of an id."""

FOREIGN_DOCUMENTS = {
    "_id": {"$ne": "format"},
    "$nor": [{"_id": {"$regex": "\n"}, "schema": {"$type": "int"}}],
}

_MAX_DOCUMENT_BYTES = 16 * 2**20 - 16 * 1024
"""MongoDB's limit, less the other fields of a record's document, which hold nine ids at most."""
_ID_OVERHEAD_BYTES = 24
"""The most that a BSON array element adds to an id, including the `messages/` prefix of a name."""


def _make_partial_index(
    name: str, fields: list[str], partial_filter: Document, unique: bool = False
) -> IndexModel:
    return IndexModel(fields, name=name, partialFilterExpression=partial_filter, unique=unique)


_EXISTS = {"$exists": True}

INDEXES = [
    _make_partial_index("message_id", ["thread", "message.id"], {"message.id": _EXISTS}, unique=True),
    _make_partial_index("holds", ["thread", "holds"], {"holds": _EXISTS}),
    _make_partial_index("run", ["thread", RUN_ID, "order"], {RUN_ID: _EXISTS}),
    _make_partial_index(
        "transcript", ["thread", "visibility.transcript", "order"], {"visibility.transcript": True}
    ),
    _make_partial_index("context", ["thread", "visibility.context", "order"], {"visibility.context": True}),
    _make_partial_index("recent", ["scopeKey", "hidden", "place"], {"scopeKey": _EXISTS}),
    *(
        _make_partial_index(field, ["scopeKey", field, "hidden", "place"], {field: _EXISTS})
        for field in FILTERS
    ),
]


def get_root_id(key: Key) -> str:
    """Return the `_id` of the root document for `key`."""
    return f"{key['scopeKey']}\n{key['threadId']}"


def get_row_id(thread: str, family: Family, position: int) -> str:
    """Return the `_id` of a record's document. `thread` is the root's `_id`."""
    return f"{thread}\n{family}\n{position:018}"


def get_id_range(prefix: str) -> Document:
    """Return the range of `_id`s that start with `prefix` and a line feed."""
    return {"$gt": f"{prefix}\n", "$lt": f"{prefix}\v"}


def encode_name(name: Name) -> str:
    """Return `name` as an element of the `holds` field."""
    return "/".join(name)


def build_root_document(thread: Thread, body: object) -> Document:
    """Return the root document for `thread`, with its listing fields."""
    summary = Summary.of(thread)
    return {
        "_id": get_root_id(thread),
        "schema": FORMAT_VERSION,
        "scopeKey": thread["scopeKey"],
        "hidden": summary.hidden,
        "place": " ".join(summary[:2]),
        **{field: value for field in FILTERS if (value := getattr(summary, field))},
        "body": body,
    }


def get_overflow_id(thread: str, row: Row) -> str:
    """Return the `_id` prefix of the documents for the names that overflow `row`."""
    return f"{thread}\noverflow\n{row.position:018}"


def is_overflowing(row: Row, body_size: int = MAX_RECORD_BYTES) -> bool:
    """Return whether the message ids of `row` do not fit in one document with a body of `body_size` bytes."""
    ids_size = sum(len(message_id.encode()) + _ID_OVERHEAD_BYTES for message_id in row.message_ids)
    return body_size + ids_size * (2 if row.family == "queuedItems" else 1) > _MAX_DOCUMENT_BYTES


def build_row_documents(thread: str, row: Row, body: object) -> list[Document]:
    """Return the record's document, followed by those for the names that overflow it."""
    document = _build_row_document(thread, row, body)
    if not is_overflowing(row, len(row.body)):
        return [document]
    del document["messageIds"]
    shared_fields = {field: document[field] for field in ("schema", "thread", "family", "order")}
    holds, document["holds"] = document["holds"][1:], document["holds"][:1]
    return [
        document,
        *(
            {"_id": f"{get_overflow_id(thread, row)}\n{index}", **shared_fields, "holds": names}
            for index, names in enumerate(batched(holds, IDS_PER_BATCH, strict=False))
        ),
    ]


def _build_row_document(thread: str, row: Row, body: object) -> Document:
    document = {
        "_id": get_row_id(thread, row.family, row.position),
        "schema": FORMAT_VERSION,
        "thread": thread,
        "family": row.family,
        "order": row.position,
    }
    index_fields: Document
    if row.family == "messages":
        pai = {"isInput": row.is_input, **({"runId": row.run_id} if row.run_id else {})}
        index_fields = {
            "message": {"id": row.id, "metadata": {"pai": pai}},
            "visibility": {"transcript": row.transcript, "context": row.context},
        }
    else:
        holds = [encode_name(name) for name in row.names]
        index_fields = {"id": row.id, "runId": row.run_id, "messageIds": row.message_ids, "holds": holds}
    return {**document, **index_fields, "body": body}


ROW_PROJECTION = dict.fromkeys(
    ("family", "order", "message", "visibility", "id", "runId", "messageIds"), True
)


def decode_row(document: Document) -> Row | None:
    """Return the document's row, or None for an overflow document, whose row must be read from its body."""
    family, position = document["family"], int(document["order"])
    if family != "messages":
        if "messageIds" not in document:
            return None
        return Row(
            family, document["id"], position, document["runId"], message_ids=tuple(document["messageIds"])
        )
    message, visibility = document["message"], document["visibility"]
    pai = message["metadata"]["pai"]
    return Row(
        family,
        message["id"],
        position,
        pai.get("runId"),
        pai["isInput"],
        visibility["transcript"],
        visibility["context"],
    )
