"""The canonical forms of ids and records, towards which the minimiser simplifies a script."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from threadstore.conformance import records
from threadstore.conformance.oracle.steps import Step, map_step_strings
from threadstore.conformance.records import key_of
from threadstore.conformance.support.json_paths import iterate_leaves
from threadstore.conformance.support.tags import make_scope_key
from threadstore.schemas.operations import MAX_PAGE_LIMIT
from threadstore.schemas.values import JsonObject

_ID_KINDS = {
    "scopeKey": "scope",
    **dict.fromkeys(("threadId", "parentThreadId"), "thread"),
    **dict.fromkeys(("id", "fromId", "messageId", "inputMessageIds", "queueItemId"), "child"),
    **dict.fromkeys(("runId", "regeneratedFromRunId", "leaseId", "agent", "category", "code"), "child"),
}
_CANONICAL_ID = re.compile(r"(?!null|true|false|none|undefined|nan|con$|constructor)[a-z][a-z0-9-]{0,30}")

TypedId = tuple[str, str]
"""An id's kind and its text."""


def is_id_field(field: object) -> bool:
    """Return whether `field` holds an id."""
    return field in _ID_KINDS


def list_ids(script: list[Step]) -> list[TypedId]:
    """Return the distinct ids in `script`, in order of first use. Ids inside message parts are excluded."""
    typed_ids: dict[TypedId, None] = {}
    for step in script:
        for path, leaf in iterate_leaves(step.request):
            field = next((segment for segment in reversed(path) if isinstance(segment, str)), "")
            if isinstance(leaf, str) and field in _ID_KINDS and "parts" not in path:
                typed_ids[_ID_KINDS[field], leaf] = None
    return list(typed_ids)


def list_noncanonical_ids(script: list[Step]) -> list[TypedId]:
    """Return the ids in `script` that are not short lower-case ASCII, or that resemble a reserved word."""
    return [typed_id for typed_id in list_ids(script) if not _CANONICAL_ID.fullmatch(typed_id[1])]


def make_canonical_id(kind: str, base_name: str, tag: str) -> str:
    """Return the canonical id of `kind` for `base_name`. Scope keys and thread ids include `tag`."""
    return {"scope": make_scope_key(tag, base_name), "thread": f"{base_name}-{tag}", "child": base_name}[kind]


def replace_ids(script: list[Step], replacements: dict[TypedId, str]) -> list[Step]:
    """Return `script` with each id in `replacements` replaced."""
    return [
        map_step_strings(step, lambda text, field: replacements.get((_ID_KINDS.get(field, ""), text), text))
        for step in script
    ]


_CANONICAL_QUERY = {"limit": MAX_PAGE_LIMIT}
_CANONICAL_THREAD_FIELDS = {
    "title": {"text": "hi", "source": "user"},
    "error": {"code": "failed", "message": "hi"},
    "usage": records.usage(1),
}


def list_canonical_forms(value: Any, field: object) -> list[Any]:
    """Return the canonical forms for a part of a request, the most similar one last."""
    with suppress(LookupError, TypeError, AttributeError):  # it may be malformed
        return list(_iterate_canonical_forms(value, field))
    return []


def _iterate_canonical_forms(value: JsonObject, field: object) -> Iterator[Any]:
    if not isinstance(value, dict):
        return
    if "agent" in value and "scopeKey" in value and "limit" not in value:
        yield records.new_thread(key_of(value))
    elif "limit" in value:
        yield {**_CANONICAL_QUERY, "scopeKey": value["scopeKey"]} if "scopeKey" in value else _CANONICAL_QUERY
    elif "ttlMs" in value:
        yield {**value, "ttlMs": records.LONG_TTL_MS}
    elif field in _CANONICAL_THREAD_FIELDS:
        yield _CANONICAL_THREAD_FIELDS[str(field)]
    elif field == "runContext":
        yield records.run_context()
    elif "format" in value:
        key, message_id, pai_metadata = (
            key_of(value),
            value["message"]["id"],
            value["message"]["metadata"]["pai"],
        )
        yield records.message(key, message_id)
        if "runId" in pai_metadata:
            yield records.message(key, message_id, pai_metadata["runId"])
            yield records.message(
                key,
                message_id,
                pai_metadata["runId"],
                producer=pai_metadata["producer"],
                relation=pai_metadata["relation"],
            )
    elif "initiator" in value:
        yield records.run(key_of(value), value["runId"])
        yield records.run(key_of(value), value["runId"], value["inputMessageIds"])
    elif "mode" in value:
        ids = [envelope["message"]["id"] for envelope in value["messages"]]
        yield records.queued_item(key_of(value), value["queueItemId"])
        yield records.queued_item(key_of(value), value["queueItemId"], value["runId"], ids)
