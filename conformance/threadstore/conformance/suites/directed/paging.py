"""`page.*`: pagination, and the validity of tokens."""

from itertools import permutations, product
from typing import Any

from threadstore.conformance.generators.ids import INVALID_TOKENS
from threadstore.conformance.oracle.steps import (
    Token,
)
from threadstore.conformance.records import delete, insert, message, record, replace, run, truncate, update
from threadstore.conformance.rules import Rule
from threadstore.conformance.suites.directed.clients import ExpectationError, StoreClient, ThreadClient
from threadstore.conformance.suites.directed.registry import check
from threadstore.schemas import FAMILIES, record_id
from threadstore.schemas.operations import MAX_PAGE_LIMIT
from threadstore.schemas.values import JsonObject

_ORDERS = ("asc", "desc")


def read_partial_page(thread: ThreadClient, family: str, **query: Any) -> tuple[list[str], Token]:
    """Return the ids and the token of a page that must not be the last."""
    items = thread.read(**{family: query})[family]["items"]
    if not (token := thread.get_next_token(family)):
        raise ExpectationError(f"a page of {family} has no nextToken, though more records remain", [])
    return [record_id(family, item) for item in items], token


@check(Rule.PAGE_COMPLETE, list(product(FAMILIES, _ORDERS)))
def pagination_returns_each_record_once(client: StoreClient, case: tuple[str, str]) -> None:
    family, order = case
    thread = client.create_thread()
    thread.expect_ids(family, [], limit=1, order=order)
    thread.insert_records(family, *"lgbxfkaecjdihm")
    thread.commit(delete(family, "x"), delete(family, "m"))
    for limit in (1, 2, 3.0, 5, 11, 12, 13):
        thread.expect_ids(family, "lgbfkaecjdih"[:: 1 if order == "asc" else -1], limit=limit, order=order)


@check(Rule.PAGE_COMPLETE)
def filter_applies_before_limit(client: StoreClient) -> None:
    """Separate the matches by long sequences of messages that fail one or all of a query's filters."""
    thread = client.create_thread()
    key = thread.key
    thread.insert_records("runs", "r", "other")
    # Just past 1,000 and 100, the usual numbers of rows that a provider scans at once.
    gap_length = 1100 if client.profile.scale_factor >= 1 else 120
    hidden_flags: JsonObject = {"transcript": False, "context": False}
    segments = [
        ("a", 3, None, hidden_flags),
        ("b", gap_length, "r", hidden_flags),
        ("c", gap_length, "other", {}),
        ("d", 0, None, {}),
    ]
    for name, length, run_id, flags in segments:
        messages = [message(key, f"{name}{index}", run_id, **flags) for index in range(length)]
        changes = [*map(insert, messages), insert(message(key, name, "r"))]
        for start in range(0, len(changes), 600):
            thread.commit(*changes[start : start + 600])
    thread.commit(insert(message(key, "last", **hidden_flags)))
    for view, order, limit in product(("transcript", "context"), _ORDERS, (1, 2, 3, MAX_PAGE_LIMIT)):
        ids = "abcd" if order == "asc" else "dcba"
        thread.expect_ids("messages", ids, limit=limit, order=order, view=view, runId="r")
    for limit in (1, 3):
        for selection in (
            {"view": "transcript"},
            {"view": "context"},
            {"runId": "r", "order": "desc"},
            {"runId": "other"},
        ):
            query = {"limit": limit, **selection}
            for _ in range(3):
                query["token"] = read_partial_page(thread, "messages", **query)[1]


@check(Rule.PAGE_COMPLETE, FAMILIES, is_expensive=True, is_sampled=True)
def maximum_limit_is_accepted(client: StoreClient, family: str) -> None:
    thread, ids = client.create_thread(), [f"n{index}" for index in range(MAX_PAGE_LIMIT + 1)]
    thread.insert_records(family, *ids[:500])
    thread.insert_records(family, *ids[500:])
    thread.expect_ids(family, ids)
    if client.profile.scale_factor >= 1:
        thread.expect_ids(family, reversed(ids), order="desc")
        thread.expect_ids(family, ids, limit=101)


@check(Rule.PAGE_BOUND, FAMILIES)
def token_is_bound_to_query(client: StoreClient, family: str) -> None:
    thread = client.create_thread()
    other_threads = [
        client.create_thread("u"),
        client.bind_thread({**thread.key, "scopeKey": client.make_key(scope="b")["scopeKey"]}).create(),
    ]
    for populated_thread in (thread, *other_threads):
        populated_thread.populate_families(*"abc")
    for order, opposite in permutations(_ORDERS):
        _, token = read_partial_page(thread, family, limit=1, order=order)
        query = {"limit": 1, "order": order, "token": token}
        invalid_requests = [{**other_thread.key, family: query} for other_thread in other_threads]
        invalid_requests += [{**thread.key, other: query} for other in FAMILIES if other != family]
        invalid_requests.append({**thread.key, family: {**query, "order": opposite}})
        for request in invalid_requests:
            client.expect_refusal("invalid_token", "readThread", request)
    thread.delete()
    result = client.allow_refusal("invalid_token", "readThread", {**thread.key, family: query})
    client.expect_equal(result.result["thread"] if result.succeeded else None, None)
    thread.create().populate_families(*"abc")
    client.expect_refusal("invalid_token", "readThread", {**thread.key, family: query})


@check(Rule.PAGE_BOUND)
def token_is_bound_to_view_and_run(client: StoreClient) -> None:
    thread = client.create_thread()
    thread.insert_records("runs", "r", "s")
    thread.commit(
        *(insert(message(thread.key, f"{run_id}{index}", run_id)) for index in range(2) for run_id in "rs")
    )
    selections = [
        {"view": view, **run_filter}
        for view in ("raw", "transcript", "context")
        for run_filter in ({}, {"runId": "r"})
    ]
    selections.append({"view": "raw", "runId": "s"})
    for selection in selections:
        _, token = read_partial_page(thread, "messages", limit=1, **selection)
        for other in selections:
            if other != selection:
                client.expect_refusal(
                    "invalid_token",
                    "readThread",
                    {**thread.key, "messages": {"limit": 1, "token": token, **other}},
                )


@check(Rule.PAGE_BOUND, FAMILIES)
def token_allows_reuse_and_explicit_defaults(client: StoreClient, family: str) -> None:
    thread, other_thread = client.create_thread(), client.create_thread("u")
    thread.insert_records(family, *"abc")
    defaults = {"order": "asc", **({"view": "raw"} if family == "messages" else {})}
    for issuing_fields, resuming_fields in product(({}, defaults), repeat=2):
        _, token = read_partial_page(thread, family, limit=1, **issuing_fields)
        other_thread.commit(update())
        thread.expect_commit_refusal("invalid", delete(family, "missing"))
        for _ in range(2):
            thread.expect_ids(family, "bc", limit=1, token=token, **resuming_fields)
    call = client.allow_refusal(
        "invalid_token", "readThread", {**thread.key, family: {"limit": 2, "token": token}}
    )
    if call.succeeded:
        client.expect_equal(record_id(family, call.result[family]["items"][0]), "b")


@check(Rule.PAGE_BOUND, FAMILIES)
def malformed_token_is_refused(client: StoreClient, family: str) -> None:
    thread = client.create_thread()
    for is_populated in (False, True):
        if is_populated:
            thread.insert_records(family, "a", "b")
        for text in INVALID_TOKENS:
            client.expect_refusal(
                "invalid_token", "readThread", {**thread.key, family: {"limit": 1, "token": text}}
            )


# (order, changes, remaining ids), after pages have returned the first two of "abcd" in that order.
_RESUME_CASES: list[tuple[str, list[tuple[str, str]], str]] = [
    ("asc", [("insert", "e")], "cde"),
    ("asc", [("delete", "a")], "cd"),
    ("asc", [("delete", "b")], "cd"),
    ("asc", [("delete", "c")], "d"),
    ("asc", [("replace", "b"), ("replace", "a")], "cd"),
    ("asc", [("delete", "b"), ("insert", "b")], "cdb"),
    ("asc", [("truncate", "b"), ("insert", "e"), ("insert", "f")], "ef"),
    ("asc", [("truncate", "a"), ("insert", "e")], "e"),
    ("asc", [("delete", "d"), ("delete", "c"), ("delete", "b"), ("insert", "e")], "e"),
    ("asc", [("truncate", "c")], ""),
    ("desc", [("insert", "e")], "ba"),
    ("desc", [("delete", "c")], "ba"),
    ("desc", [("delete", "a")], "b"),
    ("desc", [("delete", "c"), ("insert", "c")], "ba"),
    ("desc", [("truncate", "b"), ("insert", "e")], "a"),
    ("desc", [("truncate", "a"), ("insert", "e")], ""),
]


@check(
    Rule.PAGE_MOVING,
    list(product(("raw", "transcript", "context"), ({}, {"runId": "r"}), _ORDERS)),
    is_sampled=True,
)
def filtered_query_resumes_after_excluded_record(
    client: StoreClient, case: tuple[str, JsonObject, str]
) -> None:
    view, run_filter, order = case
    thread, ids = client.create_thread(), "abcde" if order == "asc" else "edcba"
    thread.commit(insert(run(thread.key, "r")), *(insert(message(thread.key, name, "r")) for name in "abcde"))
    query = {"limit": 1, "view": view, "order": order, **run_filter}
    query["token"] = read_partial_page(thread, "messages", **query)[1]
    query["token"] = read_partial_page(thread, "messages", **query)[1]
    thread.commit(
        delete("messages", ids[0]), replace(message(thread.key, ids[1], transcript=False, context=False))
    )
    if client.allow_refusal("invalid_token", "readThread", {**thread.key, "messages": query}).succeeded:
        thread.expect_ids("messages", ids[2:], **query)


@check(Rule.PAGE_MOVING, FAMILIES, is_expensive=True, is_sampled=True)
def token_resumes_after_bulk_removal(client: StoreClient, family: str) -> None:
    """Remove enough records to trigger any renumbering or compaction of positions."""
    thread = client.create_thread()
    # Past 1,024 and 256, the usual compaction thresholds.
    record_count = min(1200, client.profile.scale_count(1200)) if family == "messages" else 280
    ids = [f"n{index}" for index in range(record_count)]
    thread.insert_records(family, *ids[: record_count // 2])
    thread.insert_records(family, *ids[record_count // 2 :], *"abcd")
    query: JsonObject = {"limit": 1, "order": "desc"}
    query["token"] = read_partial_page(thread, family, **query)[1]
    query["token"] = read_partial_page(thread, family, **query)[1]
    queries = {"ba": query, "abcd": {"limit": 1, "token": read_partial_page(thread, family, limit=1)[1]}}
    for batch in (ids[: record_count // 2], ids[record_count // 2 :]):
        thread.commit(*(delete(family, name) for name in batch))
    if "shared" in client.capabilities:
        client.session.call("reopen", {})
    for remaining_ids, query in queries.items():
        if client.allow_refusal("invalid_token", "readThread", {**thread.key, family: query}).succeeded:
            thread.expect_ids(family, remaining_ids, **query)


@check(Rule.PAGE_MOVING, list(product(FAMILIES, _RESUME_CASES)), is_sampled=True)
def token_resumes_at_position_or_is_refused(client: StoreClient, case: tuple[str, Any]) -> None:
    family, (order, changes, remaining_ids) = case
    thread = client.create_thread()
    thread.insert_records(family, *"abcd")
    _, token = read_partial_page(thread, family, limit=1, order=order)
    _, token = read_partial_page(thread, family, limit=1, order=order, token=token)
    for op, name in changes:
        if op in ("insert", "replace"):
            thread.commit({**insert(record(family, thread.key, name)), "op": op})
        else:
            thread.commit(delete(family, name) if op == "delete" else truncate(family, name))
    query = {"limit": 1, "order": order, "token": token}
    if client.allow_refusal("invalid_token", "readThread", {**thread.key, family: query}).succeeded:
        thread.expect_ids(family, remaining_ids, **query)
