"""Formats each call in about one line. Unrecognised parts of a request or result are printed raw."""

from collections.abc import Callable
from typing import Any, NamedTuple

from threadstore.conformance import records
from threadstore.conformance.reports.changes import (
    append_details,
    describe_differences,
    format_change,
    format_duration,
    get_record_id,
    select_keys,
)
from threadstore.conformance.reports.names import IdentifierFormatter, get_nested_value
from threadstore.conformance.reports.values import abbreviate_items, escape_line, escape_non_ascii
from threadstore.conformance.results.report import Call
from threadstore.conformance.support.text import shorten_text
from threadstore.schemas import FAMILIES
from threadstore.schemas.values import JsonObject

_MAX_MESSAGE_LENGTH = 200
"""Keeps a refusal to about two lines. The JSON report has the whole message."""


class FormattedCall(NamedTuple):
    """The formatted parts of one call."""

    number: int
    head: str
    clauses: list[str]
    """A commit's changes."""
    reply: str
    note: str

    @property
    def request(self) -> str:
        return f"{self.head} {', '.join(self.clauses)}" if self.clauses else self.head


def format_calls(calls: list[Call]) -> list[FormattedCall]:
    """Format the calls of one counterexample, numbered from 1."""
    formatter = IdentifierFormatter(calls)
    has_multiple_instances = any(call.get("instance") for call in calls)
    formatted_calls = []
    for number, call in enumerate(calls, 1):
        head, clauses = _format_request(formatter, number, call["op"], call["request"])
        caller_labels = [f"client {call['client']}"] if "client" in call else []
        caller_labels += [f"instance {call.get('instance', 0)}"] if has_multiple_instances else []
        head = f"[{', '.join(caller_labels)}] {head}" if caller_labels else head
        formatted_calls.append(
            FormattedCall(
                number, head, clauses, _format_reply(formatter, call), escape_line(call.get("note", ""))
            )
        )
    return formatted_calls


def _format_request(
    formatter: IdentifierFormatter, number: int, op: str, request: Any
) -> tuple[str, list[str]]:
    """Return a request's head and clauses. Fields that differ from `implied_fields` follow in parentheses."""
    if not isinstance(request, dict):
        return f"{formatter.format_value.format_name(op)} {formatter.format_value(request)}", []
    parts, clauses = [formatter.format_value.format_name(op)], []
    implied_fields = key = select_keys(request, "scopeKey", "threadId")
    if len(key) == 2:
        parts.append(formatter.format_key(key["scopeKey"], key["threadId"]))
    elif op in ("listThreads", "advanceClock") and list(key) == ["scopeKey"]:
        parts.append(f"in scope {formatter.format_scope(key['scopeKey'])}")
    else:
        implied_fields = {}
    if "expectedVersion" in request:
        parts.append(f"@{formatter.format_version(request['expectedVersion'])}")
        implied_fields = implied_fields | select_keys(request, "expectedVersion")
    if op == "createThread":
        implied_fields = records.new_thread(implied_fields)
    elif op == "readThread":
        queries = {family: query for family in FAMILIES if isinstance(query := request.get(family), dict)}
        parts += [
            f"{family}{_format_query(formatter, number, query, family)}" for family, query in queries.items()
        ]
        implied_fields = implied_fields | queries
    elif op == "listThreads":
        query = {name: value for name, value in request.items() if name not in implied_fields}
        parts.append(_format_query(formatter, number, query))
        implied_fields = request
    elif op == "advanceClock" and type(ms := request.get("ms")) is int and abs(ms) < 2**53:
        parts.append(f"by {format_duration(ms)}")
        implied_fields = implied_fields | {"ms": ms}
    elif op == "commit" and isinstance(changes := request.get("changes"), list) and changes:
        clauses = abbreviate_items(changes, lambda change: format_change(formatter, key, change))
        implied_fields = implied_fields | {"changes": changes}
    remaining_fields = {
        name: value
        for name, value in request.items()
        if name not in implied_fields or value is not implied_fields[name]
    }
    expected_fields = {
        name: value
        for name, value in implied_fields.items()
        if name in remaining_fields or name not in request
    }
    head = append_details(" ".join(parts), describe_differences(formatter, expected_fields, remaining_fields))
    return f"{head}:" if clauses else head, clauses


def _format_query(
    formatter: IdentifierFormatter, number: int, query: JsonObject, family: str | None = None
) -> str:
    parts = []
    for name, value in query.items():
        if name == "token":
            parts.append(formatter.format_token(value, number, family))
        elif name == "parentThreadId":
            parts.append(f"{name} {formatter.format_thread(value)}")
        elif (name, value) in (("order", "asc"), ("order", "desc")):
            parts.append(value)
        elif name == "view" and value in ("raw", "transcript", "context"):
            parts.append(f"{value} view")
        else:
            parts.append(f"{formatter.format_value.format_name(name)} {formatter.format_value(value)}")
    return f"({', '.join(parts)})"


def _format_reply(formatter: IdentifierFormatter, call: Call) -> str:
    if "error" in call:
        code, message = call["error"].get("code"), shorten_text(call["error"]["message"], _MAX_MESSAGE_LENGTH)
        if code is None:
            return escape_line(message)
        return (
            f"{escape_non_ascii(code)} ({escape_line(message)})"
            if message and message != code
            else escape_non_ascii(code)
        )
    if "result" not in call:
        return "no reply"
    result = call["result"]
    if not isinstance(result, dict):
        return formatter.format_value(result)
    if call["op"] == "listThreads":
        return _format_page(formatter, result, lambda thread: _format_listed_thread(formatter, call, thread))
    if "thread" not in result:
        return (
            "ok"
            if not result and call["op"] in ("deleteThread", "advanceClock", "plant")
            else formatter.format_value(result)
        )
    returned_families = [family for family in FAMILIES if family in result]
    requested_families = [
        family for family in FAMILIES if get_nested_value(call["request"], family) is not None
    ]
    parts = [_format_root(formatter, result["thread"], include_state=call["op"] == "readThread")]
    for family in returned_families:
        page = _format_record_page(formatter, family, result[family])
        parts.append(page if returned_families == requested_families == [family] else f"{family} {page}")
    return ", ".join(parts)


def _format_root(formatter: IdentifierFormatter, thread: Any, *, include_state: bool) -> str:
    if thread is None:
        return "no thread"
    if get_nested_value(thread, "version") is None:
        return f"thread {formatter.format_value(thread)}"
    state = []
    if include_state and (status := thread.get("status", "idle")) != "idle":
        state.append(formatter.format_value.format_name(status))
    if include_state and (lease_id := get_nested_value(thread, "lease", "leaseId")) is not None:
        state.append(f"lease {formatter.format_value(lease_id)}")
    return append_details(formatter.format_version(thread["version"]), state)


def _format_record_page(formatter: IdentifierFormatter, family: str, page: Any) -> str:
    return _format_page(
        formatter, page, lambda record: formatter.format_value(get_record_id(family, record) or record)
    )


def _format_listed_thread(formatter: IdentifierFormatter, call: Call, thread: Any) -> str:
    scope, thread_id = get_nested_value(thread, "scopeKey"), get_nested_value(thread, "threadId")
    if thread_id is None:
        return formatter.format_value(thread)
    if scope == get_nested_value(call["request"], "scopeKey"):
        return formatter.format_thread(thread_id)
    return f"{formatter.format_scope(scope)}/{formatter.format_thread(thread_id)}"


def _format_page(formatter: IdentifierFormatter, page: Any, format_item: Callable[[Any], str]) -> str:
    if not isinstance(items := get_nested_value(page, "items"), list):
        return formatter.format_value(page)
    text = f"[{', '.join(abbreviate_items(items, format_item))}]"
    if "nextToken" not in page:
        return text
    token = page["nextToken"]
    return (
        f"{text} +token"
        if isinstance(token, str) and token
        else f"{text} +token {formatter.format_value(token)}"
    )
