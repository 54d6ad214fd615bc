"""Formats changes and records by their differences from the defaults that `records.py` builds."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from threadstore.conformance import records
from threadstore.conformance.reports.names import IdentifierFormatter, get_nested_value
from threadstore.conformance.reports.values import abbreviate_items
from threadstore.schemas.equality import ABSENT, find_differences
from threadstore.schemas.faults import Path, format_path
from threadstore.schemas.values import JsonObject

_RECORD_NOUNS = {"messages": "message", "runs": "run", "queuedItems": "queued item"}
_LEASE_VERBS = {f"{verb}Lease": verb for verb in ("acquire", "renew", "release", "require")}
_IMPLIED_PATH_PREFIX = re.compile(r"^\$\.?(message\.(metadata\.(?=pai\.))?(?=role|parts|metadata|pai))?")


def describe_differences(
    formatter: IdentifierFormatter, default: JsonObject, actual: JsonObject
) -> list[str]:
    """Describe each difference of `actual` from `default`, such as `agent: "x"` or `no metadata`."""
    descriptions = [
        _describe_difference(formatter, path, value)
        for path, _, value in islice(find_differences(default, actual), 1000)
    ]
    return abbreviate_items(descriptions)


def _describe_difference(formatter: IdentifierFormatter, path: Path, value: Any) -> str:
    path_text = _IMPLIED_PATH_PREFIX.sub("", format_path(path))
    if value is ABSENT:
        return f"no {path_text}"
    if path[-1] == "scopeKey":
        return f"{path_text}: {formatter.format_scope(value)}"
    if path[-1] in ("threadId", "parentThreadId"):
        return f"{path_text}: {formatter.format_thread(value)}"
    return f"{path_text}: {formatter.format_value(value)}"


def append_details(text: str, details: list[str]) -> str:
    """Return `text`, followed by any `details` in parentheses."""
    return f"{text} ({', '.join(details)})" if details else text


def select_keys(source: JsonObject, *keys: str) -> JsonObject:
    """Return the entries of `source` that have one of `keys`."""
    return {key: source[key] for key in keys if key in source}


def format_change(formatter: IdentifierFormatter, key: JsonObject, change: Any) -> str:
    """Return a short description of one change of a commit on the thread `key`."""
    op, family = get_nested_value(change, "op"), get_nested_value(change, "family")
    noun = _RECORD_NOUNS.get(family) if isinstance(family, str) else None
    if op in ("insert", "replace") and noun and "record" in change:
        text, formatted_keys = (
            f"{op} {_format_record(formatter, key, family, change['record'])}",
            ["family", "record"],
        )
    elif op == "delete" and noun and "id" in change:
        text, formatted_keys = f"delete {noun} {formatter.format_value(change['id'])}", ["family", "id"]
    elif op == "truncate" and noun and "fromId" in change:
        text, formatted_keys = (
            f"truncate {family} from {formatter.format_value(change['fromId'])}",
            ["family", "fromId"],
        )
    elif op == "updateThread":
        text, formatted_keys = _format_update(formatter, change)
    elif isinstance(op, str) and op in _LEASE_VERBS and "leaseId" in change:
        return _format_lease_change(formatter, change)
    else:
        return formatter.format_value(change)
    return append_details(
        text, describe_differences(formatter, select_keys(change, "op", *formatted_keys), change)
    )


def _format_update(formatter: IdentifierFormatter, change: JsonObject) -> tuple[str, list[str]]:
    clauses = {}
    if isinstance(fields := change.get("set"), dict) and fields:
        clauses["set"] = " ".join(
            f"{formatter.format_value.format_name(name)}={formatter.format_value(fields[name])}"
            for name in fields
        )
    if isinstance(unset := change.get("unset"), list) and unset:
        clauses["unset"] = " ".join(abbreviate_items(unset, formatter.format_value.format_name))
    return ", ".join(f"{verb} {text}" for verb, text in clauses.items()) or "update nothing", list(clauses)


def _format_lease_change(formatter: IdentifierFormatter, change: JsonObject) -> str:
    text, default = (
        f"{_LEASE_VERBS[change['op']]} lease {formatter.format_value(change['leaseId'])}",
        select_keys(change, "op", "leaseId"),
    )
    if change["op"] == "acquireLease":
        run_id = change.get("runId") if change.get("kind") == "run" else None
        default = records.acquire(change["leaseId"], run_id=run_id)
        text += "" if run_id is None else f" for run {formatter.format_value(run_id)}"
    if change["op"] in ("acquireLease", "renewLease"):
        default["ttlMs"] = records.LONG_TTL_MS
        # Include even the default TTL, because the outcome of a lease change depends on expiry.
        if type(ttl_ms := change.get("ttlMs")) is int and abs(ttl_ms) < 2**53:
            default["ttlMs"] = ttl_ms
            text += f" for {format_duration(ttl_ms)}"
    return append_details(text, describe_differences(formatter, default, change))


def format_duration(ms: int) -> str:
    """Format `ms` in the largest unit that divides it exactly."""
    for unit, unit_ms in (("h", records.HOUR_MS), ("min", 60_000), ("s", 1000)):
        if ms > 0 and ms % unit_ms == 0:
            return f"{ms // unit_ms} {unit}"
    return f"{ms} ms"


def get_record_id(family: str, record: Any) -> Any:
    """Return the id of a record of `family`, or None if it has none."""
    path = {"messages": ("message", "id"), "runs": ("runId",), "queuedItems": ("queueItemId",)}[family]
    return get_nested_value(record, *path)


def _format_record(formatter: IdentifierFormatter, key: JsonObject, family: str, record: Any) -> str:
    record_id = get_record_id(family, record)
    if not isinstance(record, dict):
        return f"{_RECORD_NOUNS[family]} {formatter.format_value(record)}"
    label = (
        f"{_RECORD_NOUNS[family]} {formatter.format_value(record_id)}"
        if isinstance(record_id, str)
        else _RECORD_NOUNS[family]
    )
    describe_fields = {
        "messages": _describe_message,
        "runs": _describe_run,
        "queuedItems": _describe_queued_item,
    }[family]
    return append_details(
        label, list(describe_fields(formatter, key, record_id if isinstance(record_id, str) else "", record))
    )


def _describe_message(
    formatter: IdentifierFormatter, key: JsonObject, message_id: str, envelope: JsonObject
) -> Iterator[str]:
    pai_metadata = get_nested_value(envelope, "message", "metadata", "pai")
    run_id, producer = get_nested_value(pai_metadata, "runId"), get_nested_value(pai_metadata, "producer")
    producer = producer if producer in ("trigger", "model", "lifecycle") else None
    hidden_views = [
        view for view in ("transcript", "context") if get_nested_value(envelope, "visibility", view) is False
    ]
    default = records.message(
        key,
        message_id,
        run_id,
        producer=producer,
        transcript="transcript" not in hidden_views,
        context="context" not in hidden_views,
    )
    kind = " ".join(filter(None, [producer, default["message"]["metadata"]["pai"]["relation"]]))
    if run_id is not None:
        yield f"{kind} of run {formatter.format_value(run_id)}"
    elif producer:
        yield kind
    if hidden_views:
        yield f"hidden from {' and '.join(hidden_views)}"
    parts = get_nested_value(envelope, "message", "parts")
    if isinstance(parts, list) and parts != default["message"]["parts"]:
        default["message"]["parts"] = parts
        is_single_text_part = len(parts) == 1 and parts[0] == records.text_part(
            get_nested_value(parts[0], "text")
        )
        yield (
            f"text: {formatter.format_value(parts[0]['text'])}"
            if is_single_text_part
            else f"parts: {formatter.format_value(parts)}"
        )
    yield from describe_differences(formatter, default, envelope)


def _describe_run(
    formatter: IdentifierFormatter, key: JsonObject, run_id: str, run: JsonObject
) -> Iterator[str]:
    inputs = run.get("inputMessageIds")
    inputs = inputs if isinstance(inputs, list) else []
    if inputs:
        yield f"inputs {formatter.format_value(inputs)}"
    yield from describe_differences(formatter, records.run(key, run_id, inputs), run)


def _describe_queued_item(
    formatter: IdentifierFormatter, key: JsonObject, item_id: str, item: JsonObject
) -> Iterator[str]:
    run_id, messages = item.get("runId"), item.get("messages")
    default = records.queued_item(key, item_id, run_id if isinstance(run_id, str) else None)
    # Include even default ids, because other calls refer to them.
    if default["runId"] == run_id:
        yield f"run {formatter.format_value(run_id)}"
    if isinstance(messages, list):
        default["messages"] = messages
        yield from abbreviate_items(
            messages, lambda message: _format_queued_message(formatter, key, run_id, message)
        ) or ["empty message list"]
    yield from describe_differences(formatter, default, item)


def _format_queued_message(
    formatter: IdentifierFormatter, key: JsonObject, run_id: Any, envelope: Any
) -> str:
    """Format a queued message. Its run is mentioned only if it is not an input of the item's run."""
    if not isinstance(message_id := get_record_id("messages", envelope), str):
        return _format_record(formatter, key, "messages", envelope)
    details = list(_describe_message(formatter, key, message_id, envelope))
    if get_nested_value(envelope, "message", "metadata", "pai", "runId") is None:
        details.insert(0, "of no run")
    default_detail = f"input of run {formatter.format_value(run_id)}"
    return append_details(
        f"message {formatter.format_value(message_id)}",
        [detail for detail in details if detail != default_detail],
    )
