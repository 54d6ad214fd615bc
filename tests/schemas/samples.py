"""Valid samples of every definition, and their single-edit mutations."""

import json
from pathlib import Path

from threadstore.conformance import records

DATA_DIRECTORY = Path(__file__).parent / "data"
KEY = {"scopeKey": "s", "threadId": "t"}
TIME = records.DEFAULT_TIME
VERSION = {"threadInstanceId": "i", "revision": 3}
USAGE = {**records.usage(2), "reasoningTokens": 1, "cacheReadTokens": 0, "cacheWriteTokens": 0}
ERROR = {"code": "failed", "message": "", "runId": "r"}
TITLE = {"text": "", "source": "user"}
CONTEXT = {**records.run_context(), "clientData": None, "clientTools": [1], "trace": {}}
LEASE_FIELDS = {"leaseId": "l", "acquiredAt": TIME, "expiresAt": TIME}

NEW_THREAD = records.new_thread(KEY, parentThreadId="p", category="c", title=TITLE)
THREAD = {
    **NEW_THREAD,
    "version": VERSION,
    "status": "running",
    "lease": {**LEASE_FIELDS, "kind": "run", "runId": "r"},
    "error": ERROR,
    "usage": USAGE,
    "createdAt": TIME,
    "updatedAt": TIME,
}
ENVELOPE = records.message(KEY, "m", "r")
RUN = records.run(
    KEY,
    "r",
    ["m", "n"],
    endedAt=TIME,
    error=ERROR,
    admission={"queueItemId": "q", "regeneratedFromRunId": "o", "runContext": CONTEXT},
)
ITEM = records.queued_item(KEY, "q")

TOOL = {"type": "tool-a", "toolCallId": "c", "state": "input-available", "input": 1}
RESERVED_PARTS = [
    TOOL,
    {"type": "reasoning", "text": "", "id": "why"},
    {"type": "data-pai-tool-data", "id": "1", "data": {"toolCallId": "c", "channel": "x", "value": None}},
    {
        "type": "data-pai-suspension",
        "id": "2",
        "data": {"toolCallId": "c", "name": "n", "state": "resolved", "payload": 1, "response": 2},
    },
    {"type": "data-pai-reasoning-summary", "id": "3", "data": {"reasoningId": "why", "text": ""}},
    {"type": "data-pai-attachment", "id": "4", "data": {"attachmentId": "a", "mediaType": "a/b"}},
]


def make_commit_request(*changes):
    return {**KEY, "expectedVersion": VERSION, "changes": list(changes)}


def load_sdk_samples(name):
    return [json.loads(line) for line in (DATA_DIRECTORY / name).read_bytes().splitlines()]


def _make_message_per_part_shape():
    parts = {
        (part["type"][:5], part.get("state"), *sorted(part)): part
        for line in load_sdk_samples("real.jsonl")
        if line["sdkValid"]
        for part in line["message"]["parts"]
    }
    return [{"id": "m", "role": "assistant", "parts": [part]} for part in parts.values()]


_QUERY = {"limit": 1000, "order": "desc", "token": "x"}
_CHANGES = [
    *(change(record) for change in (records.insert, records.replace) for record in (ENVELOPE, RUN, ITEM)),
    records.update("title", status="idle", error=ERROR, usage=USAGE, category="c", metadata={}),
    records.update("error", "category", title=TITLE, listVisibility="hidden", directExecutionAllowed=False),
    records.delete("runs", "r"),
    records.truncate("messages", "m"),
    records.acquire("l", 1, "r"),
    records.acquire("l", 86_400_000),
    records.renew("l", 5),
    records.release("l"),
    records.require("l"),
]

VALID_SAMPLES = {
    "thread": [THREAD, {**THREAD, "lease": {**LEASE_FIELDS, "kind": "admin"}}],
    "envelope": [
        ENVELOPE,
        records.message(KEY, "m"),
        records.message(KEY, "m", "r", producer="lifecycle"),
        records.message(KEY, "m", "r", producer="lifecycle", relation="output"),
        records.message(KEY, "m", "r", producer="model", status="open", usage=USAGE, diagnostics={}),
    ],
    "run": [RUN],
    "queued-item": [ITEM],
    "ui-message": [
        {"id": "", "role": "assistant", "parts": RESERVED_PARTS, "metadata": None},
        {"id": "m", "role": "user", "parts": [records.text_part()]},
        *_make_message_per_part_shape(),
    ],
    "error": [{"code": -32000, "message": "", "data": {"code": "invalid"}}],
    "describe-request": [{}],
    "describe-result": [{"name": "", "contract": 1, "capabilities": ["list", "other"]}],
    "create-thread-request": [NEW_THREAD],
    "create-thread-result": [{"thread": THREAD}],
    "read-thread-request": [
        {**KEY, "messages": {**_QUERY, "view": "raw", "runId": "r"}, "runs": _QUERY, "queuedItems": _QUERY}
    ],
    "read-thread-result": [
        {"observedAt": TIME, "thread": None, "messages": {"items": [ENVELOPE], "nextToken": "x"}},
        {"observedAt": TIME, "thread": THREAD, "runs": {"items": [RUN]}, "queuedItems": {"items": [ITEM]}},
    ],
    "commit-request": [make_commit_request(change) for change in _CHANGES],
    "commit-result": [{"thread": THREAD}],
    "delete-thread-request": [{**KEY, "expectedVersion": VERSION}],
    "delete-thread-result": [{}],
    "list-threads-request": [
        {"scopeKey": "s", "limit": 1, "token": "x", "includeHidden": True, "agent": "a", "category": "c"},
        {"scopeKey": "s", "limit": 1, "parentThreadId": "p"},
    ],
    "list-threads-result": [{"items": [THREAD], "nextToken": "x"}],
    "advance-clock-request": [{"scopeKey": "s", "ms": 0}],
    "advance-clock-result": [{}],
    "plant-request": [{**KEY, "messageId": "m", "envelope": {}}],
    "plant-result": [{}],
}

DROP = object()
_VALUES_OF_EACH_TYPE = [None, True, 1, "x", [], {}]
_NUMBERS = [0, -1, 1.0, 1.5, 7.0, 1001, 86_400_001, 2**53 - 1, 2.0**53, 1e300, "1"]
_STRINGS = [
    *("", "a\n", "\x7f", "\x80", "\0", "\ud800", "😀" * 200, "a" * 201),
    *(TIME + "\n", "2025-02-29T00:00:00.000Z"),
    *("m", "user", "assistant", "admin", "model", "output", "open", "run", "title", "runs", "replace"),
    *("text", "tool-", "dynamic-tool", "data-", "data-pai-", "data-pai-attachment", "output-denied"),
]
_KEYS = ["extra", "parts", "", "\ud800", "runId", "output", "errorText", "approval", "reason", "title"]


def iterate_nodes(value, path=()):
    yield path, value
    if isinstance(value, dict | list):
        for segment, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from iterate_nodes(item, (*path, segment))


def apply_edit(value, path, new_value):
    if not path:
        return new_value
    copy, (segment, *remaining_path) = value.copy(), path
    if remaining_path:
        copy[segment] = apply_edit(value[segment], remaining_path, new_value)
    elif new_value is DROP:
        del copy[segment]
    else:
        copy[segment] = new_value
    return copy


def generate_edits(value):
    """Yield (path, new value) pairs. Some edits leave `value` valid."""
    for path, old_value in iterate_nodes(value):
        same_type_values = {str: _STRINGS, int: _NUMBERS, bool: [False, 0]}.get(type(old_value), [])
        for new_value in [
            *_VALUES_OF_EACH_TYPE,
            *same_type_values,
            *([DROP] if path else []),
            *([old_value * 2] if type(old_value) is list else []),
        ]:
            yield path, new_value
        if isinstance(old_value, dict):
            yield from (
                ((*path, key), new_value)
                for key in _KEYS
                if key not in old_value
                for new_value in ("x", None)
            )
