"""Checks `listThreads`, allowing for ties and for threads that change during a walk through its pages."""

from typing import Any, NamedTuple

from threadstore.conformance.oracle.calls import ScriptCall
from threadstore.conformance.oracle.coverage import count_listing
from threadstore.conformance.oracle.model_state import KeyHistory
from threadstore.conformance.oracle.pages import ENDS_EARLY, find_listing_problem, find_paging_violation
from threadstore.conformance.oracle.replies import OracleState, check_outcome, require_keys
from threadstore.conformance.oracle.tokens import IssuedToken, check_token_binding
from threadstore.conformance.oracle.violations import Violation, describe_mismatch, make_value_violation
from threadstore.conformance.results.diffs import format_value
from threadstore.conformance.rules import Rule
from threadstore.reference import model
from threadstore.schemas import json_equal
from threadstore.schemas.values import JsonObject


class _Checkpoint(NamedTuple):
    """The length and state of a key's history when a walk began."""

    root_count: int = 0
    existed: bool = False


class _WalkCursor(NamedTuple):
    """The progress of a walk through the pages of a listing."""

    checkpoints: dict[str, _Checkpoint]
    """By thread id."""
    seen_ids: frozenset[str]


def check_listing(oracle: OracleState, call: ScriptCall) -> None:
    """Check that each listed root is one that its thread has had, and that unchanged threads are in order."""
    request, rejections = call.request, call.list_fault_rejections()
    token, optional_codes = None, []
    if "token" in request:
        token = oracle.tokens.resolve_reference(call.step.request["token"])
        if rejections or (token and token.limit != request["limit"]):
            optional_codes.append("invalid_token")
        rejections = rejections or check_token_binding(
            token, model.get_list_binding(request), Rule.LIST_ORDER
        )
    rule = Rule.LIST_ORDER if "token" in request else Rule.LIST_SELECT
    if not check_outcome(oracle, call, rejections, optional_codes, rule):
        return

    page = require_keys(call.result, (), ("items",), Rule.LIST_ORDER, "nextToken")
    if not isinstance(page["items"], list):
        diff = describe_mismatch(("items",), "an array", page["items"])
        raise Violation(Rule.LIST_SELECT, "no array", "the listing's items are not an array", diff)
    histories = oracle.model.scopes.get(request["scopeKey"], {})
    checkpoints = {
        thread_id: _Checkpoint(len(history.roots), history.state is not None)
        for thread_id, history in histories.items()
    }
    cursor = token.cursor if token else _WalkCursor(checkpoints, frozenset())
    unchanged_histories = {
        thread_id: history
        for thread_id, history in histories.items()
        if cursor.checkpoints.get(thread_id) == checkpoints[thread_id]
    }
    has_changed = len(unchanged_histories) < len(histories)
    count_listing(oracle.results.coverage, request, has_changed)
    roots = [_match_root(item, index, request, histories, cursor) for index, item in enumerate(page["items"])]
    if violation := _find_order_violation(
        request, page, roots, unchanged_histories, cursor.seen_ids, has_changed
    ):
        oracle.record_violation(violation)
        return
    oracle.results.check_counts.update([Rule.LIST_SELECT, Rule.LIST_ORDER])
    if token_text := page.get("nextToken"):
        cursor = cursor._replace(seen_ids=cursor.seen_ids.union(root["threadId"] for root in roots))
        next_token = IssuedToken(token_text, model.get_list_binding(request), int(request["limit"]), cursor)
        oracle.tokens.add_token(call.step.label, "list", next_token)


def _match_root(
    item: Any, index: int, request: JsonObject, histories: dict[str, KeyHistory], cursor: _WalkCursor
) -> JsonObject:
    """Return the model's root for an item: one that its thread has had since the walk began."""
    thread_id = item.get("threadId") if isinstance(item, dict) else None
    roots = []
    if isinstance(thread_id, str) and thread_id in histories and item.get("scopeKey") == request["scopeKey"]:
        root_count, existed = cursor.checkpoints.get(thread_id, _Checkpoint())
        roots = [
            root
            for root in histories[thread_id].roots[root_count - existed :]
            if model.is_listed(root, request)
        ]
    if not roots:
        key = [item.get("scopeKey"), thread_id] if isinstance(item, dict) else item
        summary = "the listing has a thread that the request does not select"
        raise Violation(
            Rule.LIST_SELECT, "unselected thread", summary, describe_mismatch(("items", index), "absent", key)
        )
    for root in reversed(roots):
        if json_equal(root, item):
            return root
    summary = "a listed thread is not the root that a read returns"
    raise make_value_violation(Rule.LIST_SELECT, "listed root", summary, roots[-1], item, ("items", index))


def _find_order_violation(
    request: JsonObject,
    page: JsonObject,
    roots: list[JsonObject],
    unchanged_histories: dict[str, KeyHistory],
    seen_ids: frozenset[str],
    has_changed: bool,
) -> Violation | None:
    """Return a violation in the order or completeness of the threads that are unchanged in the walk."""
    expected_roots = [
        history.state.root
        for thread_id, history in unchanged_histories.items()
        if thread_id not in seen_ids and history.state and model.is_listed(history.state.root, request)
    ]
    expected_roots.sort(key=lambda root: root["updatedAt"], reverse=True)
    listed_roots = [root for root in roots if root["threadId"] in unchanged_histories]
    limit = int(request["limit"])
    is_last_page = "nextToken" not in page and len(roots) < limit
    if problem := find_listing_problem(listed_roots, expected_roots, seen_ids, is_last_page):
        is_selection_wrong = problem.description == ENDS_EARLY and "token" not in request
        expected = format_value([root["threadId"] for root in expected_roots[:limit]])
        diff = describe_mismatch(
            ("items",), f"{expected} (ties in any order)", [root["threadId"] for root in roots]
        )
        rule = Rule.LIST_SELECT if is_selection_wrong else Rule.LIST_ORDER
        return Violation(rule, f"listing {problem.description}", f"the listing {problem.description}", diff)
    has_more = True if len(listed_roots) < len(expected_roots) else (None if has_changed else False)
    return find_paging_violation(page, (), limit, has_more, Rule.LIST_ORDER)
