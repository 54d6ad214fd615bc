"""Checks `readThread`."""

from typing import Any, NamedTuple

from threadstore.conformance.oracle.calls import ScriptCall
from threadstore.conformance.oracle.clock import require_time
from threadstore.conformance.oracle.coverage import count_page
from threadstore.conformance.oracle.model_state import KeyHistory
from threadstore.conformance.oracle.pages import find_items_violation, find_paging_violation
from threadstore.conformance.oracle.replies import OracleState, check_outcome, require_keys
from threadstore.conformance.oracle.tokens import IssuedToken, check_token_binding
from threadstore.conformance.oracle.violations import Violation, describe_mismatch
from threadstore.conformance.oracle.writes import make_root_violation
from threadstore.conformance.results.diffs import Description
from threadstore.conformance.rules import Rule
from threadstore.reference import model
from threadstore.reference.model import State
from threadstore.schemas import FAMILIES, json_equal
from threadstore.schemas.values import JsonObject


class _PageCursor(NamedTuple):
    """The point at which a page token resumes."""

    position: int
    """Of the last record returned."""
    revision: int
    """Of the thread when the token was issued."""


def check_read(oracle: OracleState, call: ScriptCall) -> None:
    """Check the outcome, the root, each page and the time of a read."""
    request, history = call.request, oracle.model.get_history(call.request)
    state, families = history.state, [family for family in FAMILIES if family in request]
    continued_families = [
        family for family in families if isinstance(request[family], dict) and "token" in request[family]
    ]
    rejections, optional_codes = call.list_fault_rejections(), []
    tokens: dict[str, IssuedToken] = {}
    if state is None or rejections:
        optional_codes = ["invalid_token"] if continued_families else []
    else:
        for family in continued_families:
            token = oracle.tokens.resolve_reference(call.step.request[family]["token"])
            binding = model.get_page_binding(state, family, request[family])
            rejections += check_token_binding(token, binding, Rule.PAGE_BOUND)
            if token and token.binding == binding:
                tokens[family] = token
                if token.limit != request[family]["limit"] or _has_changed_since(token, state):
                    optional_codes.append("invalid_token")
        if "messages" in request and _can_reach_planted(
            history, state, request["messages"], tokens.get("messages")
        ):
            optional_codes.append("corrupt")
    rule = Rule.PAGE_BOUND if continued_families else Rule.READ_SELECTIVE
    if not check_outcome(oracle, call, rejections, optional_codes, rule):
        return

    result = call.result
    if isinstance(result, dict) and "thread" in result:
        _check_root(state, result["thread"])
    require_keys(result, (), ("observedAt", "thread", *(families if state else ())), Rule.READ_SELECTIVE)
    oracle.expected_read = {"thread": state and state.root}
    for family in families if state else ():
        assert state
        oracle.expected_read[family] = {"items": _check_page(oracle, call, state, family, tokens.get(family))}
    oracle.clock.check_observed_at(
        request["scopeKey"], require_time(result, ("observedAt",), Rule.LEASE_CLOCK)
    )

    checks = oracle.results.check_counts
    checks[rule] += 1
    if history.has_unread_refusal:
        checks[Rule.ATOMIC_REJECTED] += 1
        history.has_unread_refusal = False
    if oracle.model.last_written not in (None, history):
        checks[Rule.IDENTITY_SCOPE] += 1
        oracle.model.last_written = None


def _check_root(state: State | None, root: Any) -> None:
    if state is None and root is not None:
        diff = describe_mismatch(
            ("thread",), "null", Description("a thread") if isinstance(root, dict) else root
        )
        summary = "readThread returned a thread for a key that holds none"
        raise Violation(Rule.READ_SELECTIVE, "phantom thread", summary, diff)
    if state and not json_equal(state.root, root):
        raise make_root_violation(state.root, root, Rule.VERSION_ADVANCE, "readThread")


def _check_page(
    oracle: OracleState, call: ScriptCall, state: State, family: str, token: IssuedToken | None
) -> list[JsonObject]:
    """Check one page, register its token, and return the model's records for it."""
    query = call.request[family]
    limit = int(query["limit"])
    page = require_keys(call.result[family], (family,), ("items",), Rule.PAGE_COMPLETE, "nextToken")
    if not isinstance(items := page["items"], list):
        diff = describe_mismatch((family, "items"), "an array", items)
        raise Violation(Rule.PAGE_COMPLETE, "no array", "a page's items are not an array", diff)
    remaining_rows = model.select_rows(state, family, query, token.cursor.position if token else None)
    has_changed = token is not None and _has_changed_since(token, state)
    rule = _get_selection_rule(query, has_changed)
    count_page(oracle.results.coverage, family, query, has_changed)

    if violation := find_items_violation(family, page, limit, remaining_rows, rule):
        raise violation
    oracle.results.check_counts[rule] += 1
    paging_rule = Rule.PAGE_MOVING if has_changed else Rule.PAGE_COMPLETE
    if violation := find_paging_violation(
        page, (family,), limit, len(items) < len(remaining_rows), paging_rule
    ):
        oracle.record_violation(violation)
    elif rule is not Rule.PAGE_COMPLETE:
        oracle.results.check_counts[Rule.PAGE_COMPLETE] += 1
    if items and isinstance(token_text := page.get("nextToken"), str) and token_text:
        cursor = _PageCursor(remaining_rows[len(items) - 1].position, state.root["version"]["revision"])
        binding = model.get_page_binding(state, family, query)
        oracle.tokens.add_token(call.step.label, family, IssuedToken(token_text, binding, limit, cursor))
    return [row.record for row in remaining_rows[: len(items)]]


def _has_changed_since(token: IssuedToken, state: State) -> bool:
    return bool(token.cursor.revision != state.root["version"]["revision"])


def _get_selection_rule(query: JsonObject, has_changed: bool) -> Rule:
    """Return the most specific rule that says which records a page has."""
    if has_changed:
        return Rule.PAGE_MOVING
    if "token" in query:
        return Rule.PAGE_COMPLETE
    if "runId" in query:
        return Rule.VISIBILITY_RUN
    return Rule.ORDER_INSERT if query.get("view", "raw") == "raw" else Rule.VISIBILITY_VIEWS


def _can_reach_planted(
    history: KeyHistory, state: State, query: JsonObject, token: IssuedToken | None
) -> bool:
    """Return whether a scan for this page, and for one record more, passes over a planted message."""
    if not (planted_positions := history.list_planted_positions()):
        return False
    after = token.cursor.position if token else None
    later_rows = model.select_rows(state, "messages", query, after)[int(query["limit"]) :]
    for row in model.select_rows(state, "messages", {"order": query.get("order", "asc")}, after):
        if row.position in planted_positions:
            return True
        if later_rows and row is later_rows[0]:
            break
    return False
