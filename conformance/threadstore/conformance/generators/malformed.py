"""Requests that are malformed by construction: a valid request with every field, plus one fault.

The optional and free-form fields are listed here again, so that the expected outcome is independent of the
validator that the oracle uses.
"""

from collections.abc import Iterator
from random import Random
from typing import Any

from threadstore.conformance import records
from threadstore.conformance.oracle.steps import InstanceId, Revision
from threadstore.conformance.records import DEFAULT_TIME
from threadstore.conformance.support.json_paths import (
    get_at_path,
    iterate_leaves,
    remove_at_path,
    replace_at_path,
)
from threadstore.schemas.faults import Path
from threadstore.schemas.values import JsonObject

# fmt: off
_OPTIONAL_FIELDS = {
    "parentThreadId", "category", "title", "error", "endedAt", "admission", "regeneratedFromRunId", "diagnostics",
    "reasoningTokens", "cacheReadTokens", "cacheWriteTokens", "clientData", "clientTools", "trace", "set", "unset",
    "order", "view", "includeHidden",
}
_ALL_OPTIONAL_OBJECTS = {"set", "admission"}
_ANY_JSON_FIELDS = {"user", "scope", "clientData"}
_BAG_FIELDS = {"metadata", "privateMetadata", "diagnostics", "trace"}
_OPEN_OBJECTS = {"message", "metadata", "parts"}
_ID_FIELDS = {
    "scopeKey", "threadId", "agent", "category", "parentThreadId", "id", "fromId", "runId", "queueItemId", "leaseId",
    "regeneratedFromRunId", "inputMessageIds", "code", "threadInstanceId",
}
_INVALID_TIMES = [
    "2025-01-01T00:00:00Z", "2025-01-01T00:00:00.000+00:00", "2025-01-01T00:00:00.000000Z", "2025-01-01 00:00:00.000Z",
    "2025-01-01T00:00:00.000", "2025-01-01t00:00:00.000z", "2025-02-29T00:00:00.000Z", "1900-02-29T00:00:00.000Z",
    "2025-04-31T00:00:00.000Z", "2025-13-01T00:00:00.000Z", "2025-01-01T24:00:00.000Z", "2025-01-01T00:00:60.000Z",
    "0000-01-01T00:00:00.000Z", "2025-01-01T00:00:00.000Z\n", "\u0662025-01-01T00:00:00.000Z", "2025-01-01", "",
    1735689600000,
]
_INVALID_NUMBERS: dict[str, list[Any]] = {
    "limit": [0, 1001], "ttlMs": [0, 86_400_001], "ms": [86_400_001], "sdkMajor": [6, 8, 7.5, "7"],
}
# fmt: on


def generate_malformed_values(
    value: Any, path: Path = (), *, optional: frozenset[str] = frozenset()
) -> Iterator[Any]:
    """Yield copies of `value`, each with one fault at or below `path`."""
    node = get_at_path(value, path)
    field_names = [segment for segment in path if isinstance(segment, str)]
    field = field_names[-1] if field_names else ""
    if field in _ANY_JSON_FIELDS or (field == "clientTools" and isinstance(path[-1], int)):
        return
    if path:
        yield from (
            replace_at_path(value, path, invalid_value)
            for invalid_value in (None, *_list_invalid_values(node, field))
        )
    if isinstance(node, list):
        for index in range(len(node)):
            yield from generate_malformed_values(value, (*path, index), optional=optional)
    elif isinstance(node, dict) and (field not in _BAG_FIELDS or "pai" in node):
        if field not in _OPEN_OBJECTS:
            yield replace_at_path(value, (*path, "unknownKey"), 1)
        for key in ["type"] if field == "parts" else node:
            if not _is_optional(key, field, optional):
                yield remove_at_path(value, (*path, key))
            yield from generate_malformed_values(value, (*path, key), optional=optional)


def make_malformed_change(change: JsonObject, random: Random) -> Any:
    """Return `change` with one random field altered, which usually makes it malformed."""
    paths = [path[: random.randint(1, 8)] for path, _ in iterate_leaves(change)]
    path = random.choice([path for path in paths if "parts" not in path[:-1]])
    field = next(segment for segment in reversed(path) if isinstance(segment, str))
    node = get_at_path(change, path)
    invalid_values = _list_invalid_values(node, field) if isinstance(node, str | int | dict | list) else []
    # Inside a Bag, these strings would fall under json.nul and json.edge.
    invalid_values = [
        value
        for value in invalid_values
        if not (isinstance(value, str) and ("\0" in value or "\ud800" in value))
    ]
    if isinstance(node, dict):
        invalid_values.append({**node, "unknownKey": 1})
    return random.choice(
        [
            remove_at_path(change, path),
            *(replace_at_path(change, path, value) for value in (None, *invalid_values)),
        ]
    )


def _is_optional(key: str, parent_field: str, extra_optional_fields: frozenset[str]) -> bool:
    return (
        key in _OPTIONAL_FIELDS | extra_optional_fields
        or parent_field in _ALL_OPTIONAL_OBJECTS
        or (parent_field, key) in (("error", "runId"), ("pai", "usage"))
    )


def _list_invalid_values(value: Any, field: str) -> list[Any]:
    if isinstance(value, Revision):
        return [-1, True, Revision(spelling="text"), Revision(spelling="fraction"), 2.0**53]
    if isinstance(value, InstanceId):
        return ["", 7]
    if isinstance(value, bool):
        return [int(value), "true"]
    if isinstance(value, int):
        return [-1, 1.5, True, "1", 2.0**53, *_INVALID_NUMBERS.get(field, ())]
    if isinstance(value, dict):
        return [[], "{}"]
    if isinstance(value, list):
        return [{}, "ab", *([[]] if field in ("changes", "messages") else [])]
    if value == DEFAULT_TIME:
        return _INVALID_TIMES
    if field in _ID_FIELDS:
        return [
            "",
            7,
            value.ljust(201, "x"),
            *(value + suffix for suffix in ("\n", "\0", "\x1f", "\x7f", "\ud800")),
        ]
    if field in ("text", "message", "type"):
        return [7, [value]]
    return ["", "unknown", value.upper(), [value]]


_USAGE = {**records.usage(1), "reasoningTokens": 1, "cacheReadTokens": 1, "cacheWriteTokens": 1}
_ERROR = {"code": "failed", "message": "no", "runId": "r"}
_TITLE = {"text": "Hi", "source": "user"}
_RUN_CONTEXT = {**records.run_context(), "clientData": {}, "clientTools": [{}], "trace": {}}


def make_full_thread(key: JsonObject) -> JsonObject:
    """Return a `createThread` request with every optional field."""
    return records.new_thread(key, parentThreadId="parent", category="support", title=_TITLE)


def make_full_update() -> JsonObject:
    """Return an `updateThread` change that sets every field but `category`, which it unsets."""
    fields = {
        field: make_full_thread({})[field]
        for field in ("listVisibility", "directExecutionAllowed", "metadata")
    }
    return records.update(
        "category", **fields, privateMetadata={}, status="idle", title=_TITLE, error=_ERROR, usage=_USAGE
    )


def make_full_record(family: str, key: JsonObject, record_id: str) -> JsonObject:
    """Return a record with every optional field. Its only reference is to the run "r"."""
    if family == "messages":
        return records.message(key, record_id, "r", producer="model", usage=_USAGE, diagnostics={})
    if family == "queuedItems":
        return records.queued_item(key, record_id, runContext=_RUN_CONTEXT)
    admission = {"queueItemId": "q", "regeneratedFromRunId": "r", "runContext": _RUN_CONTEXT}
    return records.run(key, record_id, endedAt=DEFAULT_TIME, usage=_USAGE, error=_ERROR, admission=admission)
