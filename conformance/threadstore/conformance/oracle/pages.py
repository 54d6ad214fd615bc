"""The checks on one page or listing, which serve scripts and concurrent histories alike."""

from collections.abc import Set
from itertools import pairwise
from typing import Any, NamedTuple

from threadstore.conformance.oracle.violations import Violation, describe_mismatch, make_value_violation
from threadstore.conformance.results.diffs import Mismatch
from threadstore.conformance.rules import Rule
from threadstore.reference.model import Row
from threadstore.schemas import json_equal, record_id
from threadstore.schemas.equality import ABSENT
from threadstore.schemas.faults import Path
from threadstore.schemas.values import JsonObject

_MAX_SHOWN_IDS = 12
"""Keeps a diff of ids short enough to read."""
_MIN_CAPPED_PAGE_LENGTH = 5
"""A page that ends early after this many correct records suggests a length cap, not a lost write."""

ENDS_EARLY = "ends without a thread that is due"


class ListingProblem(NamedTuple):
    """How a listing misorders or omits the thread `thread_id`."""

    description: str
    """Continues "the listing ...". Saved counterexamples hold it as a symptom, so its wording is fixed."""
    thread_id: str


def find_items_violation(
    family: str, page: JsonObject, limit: int, remaining_rows: list[Row], rule: Rule
) -> Violation | None:
    """Return a violation unless the page's items start `remaining_rows` and the walk does not end early."""
    items = page["items"]
    ends_early = len(items) < min(limit, len(remaining_rows)) and "nextToken" not in page
    if ends_early or not json_equal([row.record for row in remaining_rows[: len(items)]], items):
        return _make_items_violation(
            family, remaining_rows[: max(limit, len(items))], items, rule, ends_early
        )
    return None


def find_paging_violation(
    page: JsonObject, path: Path, limit: int, has_more: bool | None, rule: Rule
) -> Violation | None:
    """Return a violation in a page's length or token. `has_more` is None if either is allowed."""
    item_count, token = len(page["items"]), page.get("nextToken", ABSENT)
    token_path = (*path, "nextToken")
    if item_count > limit:
        diff = describe_mismatch((*path, "items", "length"), f"at most {limit}", item_count)
        return Violation(rule, "long page", "the page has more items than its limit", diff)
    if token is ABSENT:
        if has_more:
            summary = "the page has no nextToken, though more remain"
            return Violation(rule, "items", summary, describe_mismatch(token_path, "a token", ABSENT))
    elif not isinstance(token, str) or not token:
        diff = describe_mismatch(token_path, "a non-empty string" if has_more else "absent", token)
        return Violation(rule, "bad token", "nextToken must be a non-empty string, or be left out", diff)
    elif item_count == 0 or (item_count < limit and has_more is False):
        summary = (
            "an empty page has a nextToken"
            if has_more
            else "a short page has a nextToken, though nothing remains"
        )
        diff = describe_mismatch(token_path, "items" if has_more else "absent", token)
        return Violation(rule, "needless token", summary, diff)
    return None


def find_listing_problem(
    listed_roots: list[JsonObject], expected_roots: list[JsonObject], seen_ids: Set[str], is_last_page: bool
) -> ListingProblem | None:
    """Return the first problem with the order or completeness of a listing.

    Both lists hold only threads that did not change during the walk. `expected_roots` are those that
    the request selects, and `seen_ids` those that earlier pages returned.
    """
    returned_ids = set(seen_ids)
    for root in listed_roots:
        if root["threadId"] in returned_ids:
            return ListingProblem("repeats a thread that has not changed", root["threadId"])
        returned_ids.add(root["threadId"])
    for first, second in pairwise(listed_roots):
        if first["updatedAt"] < second["updatedAt"]:
            return ListingProblem("is not newest first", second["threadId"])
    remaining_roots = [root for root in expected_roots if root["threadId"] not in returned_ids]
    if not remaining_roots:
        return None
    newest = max(remaining_roots, key=lambda root: root["updatedAt"])
    if is_last_page:
        return ListingProblem(ENDS_EARLY, newest["threadId"])
    if listed_roots and newest["updatedAt"] > listed_roots[-1]["updatedAt"]:
        return ListingProblem("passes over a newer thread", newest["threadId"])
    return None


def _make_items_violation(
    family: str, expected_rows: list[Row], items: list[Any], rule: Rule, ends_early: bool
) -> Violation:
    """Return a violation about the records' content if their ids are correct, and otherwise about the ids."""
    expected_ids = [record_id(family, row.record) for row in expected_rows]
    ids = [_find_record_id(family, item) for item in items]
    is_prefix = ids == expected_ids[: len(ids)]
    if None in ids or (is_prefix and not ends_early):
        expected_items = [row.record for row in expected_rows[: len(items)]]
        summary = f"a record in {family} is not what was written"
        return make_value_violation(
            Rule.JSON_FIXED_POINT, "content", summary, expected_items, items, (family, "items")
        )
    differing_indexes = (
        index for index, pair in enumerate(zip(expected_ids, ids, strict=False)) if pair[0] != pair[1]
    )
    first_difference = next(differing_indexes, min(len(ids), len(expected_ids)))
    start = 0 if first_difference < _MAX_SHOWN_IDS else first_difference - 2
    shown_range = slice(start, start + _MAX_SHOWN_IDS)
    if ends_early and is_prefix and len(ids) >= _MIN_CAPPED_PAGE_LENGTH:
        rule = Rule.PAGE_COMPLETE
    is_reordered = sorted(map(str, ids)) == sorted(expected_ids)
    summary = f"the {family} page " + ("is in the wrong order" if is_reordered else "has the wrong records")
    label = "{} ids" + (f" from {start}" if start else "")
    return Violation(
        rule,
        "items",
        summary,
        [Mismatch((family, "items"), expected_ids[shown_range], ids[shown_range], label)],
    )


def _find_record_id(family: str, item: Any) -> Any:
    try:
        return record_id(family, item)
    except KeyError, TypeError, IndexError:
        return None
