"""Pagination: converts a query to a scan, and the scanned rows to a page."""

import re
from collections.abc import Callable, Iterable
from itertools import islice
from typing import Any, NamedTuple

from orjson import JSONDecodeError, loads

from threadstore.reference.stores.planning.rows import Row, make_invalid_json_error
from threadstore.reference.stores.planning.tokens import make_invalid_token_error, make_token, parse_token
from threadstore.schemas import Family, ListRequest, Thread, ThreadPage

PAGE_BYTES = 16 * 2**20
"""Bounds the memory of a page, which ends once it has this many bytes. So a scan should be lazy."""

_POSITION_PATTERN = re.compile("[0-9]{1,18}")  # any 18 digits fit in a signed 64-bit column
_SORT_KEY_PATTERN = re.compile("(.{24}) ([0-9a-f]{32})")  # a Time and an instance id


class Selection(NamedTuple):
    """Up to `limit` rows of one family, by position, strictly after `after` in the scan's direction."""

    family: Family
    view: str
    run_id: str | None
    descending: bool
    after: int | None
    limit: int

    def matches(self, row: Row) -> bool:
        """Return whether `row` is selected, ignoring `limit`."""
        return (
            row.family == self.family
            and (self.view == "raw" or getattr(row, self.view))
            and self.run_id in (None, row.run_id)
            and (
                self.after is None
                or (row.position < self.after if self.descending else row.position > self.after)
            )
        )


class Summary(NamedTuple):
    """The fields of a root that a listing needs. The first two are its sort key."""

    updated_at: str
    instance_id: str
    thread_id: str
    hidden: bool
    agent: str
    category: str | None
    parent_id: str | None

    @classmethod
    def of(cls, thread: Thread) -> Summary:
        """Return the summary of the root `thread`."""
        return cls(
            thread["updatedAt"],
            thread["version"]["threadInstanceId"],
            thread["threadId"],
            thread["listVisibility"] == "hidden",
            thread["agent"],
            thread.get("category"),
            thread.get("parentThreadId"),
        )


class Listing(NamedTuple):
    """Up to `limit` roots of one scope, by descending sort key, strictly below `before`."""

    scope_key: str
    include_hidden: bool
    filters: dict[str, str]
    """Fields of `Summary` and their required values, the most selective first."""
    before: tuple[str, str] | None
    limit: int

    def matches(self, summary: Summary) -> bool:
        """Return whether `summary` is selected, ignoring `scope_key` and `limit`."""
        return (
            (self.include_hidden or not summary.hidden)
            and all(getattr(summary, field) == value for field, value in self.filters.items())
            and (self.before is None or summary[:2] < self.before)
        )


FILTERS = {"parent_id": "parentThreadId", "category": "category", "agent": "agent"}


def read_page(
    thread: Thread, family: Family, query: Any, scan: Callable[[Selection], Iterable[tuple[int, bytes]]]
) -> Any:
    """Return the page of `family` that `query` requests, reading rows through `scan`."""
    view, run_id, descending = query.get("view", "raw"), query.get("runId"), query.get("order") == "desc"
    binding = (thread["version"]["threadInstanceId"], family, view, run_id, descending)
    after = int(_parse_sort_key(binding, query["token"], _POSITION_PATTERN)[0]) if "token" in query else None
    limit = int(query["limit"])
    items, last_position = _fill_page(
        scan(Selection(family, view, run_id, descending, after, limit + 1)), limit
    )
    if last_position is None:
        return {"items": items}
    return {"items": items, "nextToken": make_token(binding, str(last_position))}


def list_page(
    request: ListRequest, roots: Callable[[Listing, Callable[[Iterable[bytes]], Any]], Any]
) -> ThreadPage:
    """Return the page of roots that `request` selects, reading them through `roots`."""
    request_fields: Any = request
    filters = {field: request_fields[key] for field, key in FILTERS.items() if key in request_fields}
    binding = (request["scopeKey"], request.get("includeHidden", False), filters)
    before = None
    if "token" in request:
        sort_key = _parse_sort_key(binding, request["token"], _SORT_KEY_PATTERN)
        before = (sort_key[1], sort_key[2])
    limit = int(request["limit"])
    items, last_position = roots(
        Listing(*binding, before, limit + 1), lambda bodies: _fill_page(enumerate(bodies), limit)
    )
    if last_position is None:
        return {"items": items}
    return {"items": items, "nextToken": make_token(binding, " ".join(Summary.of(items[-1])[:2]))}


def _parse_sort_key(binding: object, token: str, pattern: re.Pattern[str]) -> re.Match[str]:
    if sort_key := pattern.fullmatch(parse_token(binding, token)):
        return sort_key
    raise make_invalid_token_error()


def _fill_page(scanned_rows: Iterable[tuple[int, bytes]], limit: int) -> tuple[list[Any], int | None]:
    """Return a page's items, and the position of the last one if more remain."""
    rows = iter(scanned_rows)
    items = []
    remaining_bytes = PAGE_BYTES
    last_position = None
    try:
        for last_position, body in islice(rows, limit):  # noqa: B007
            items.append(loads(body))
            remaining_bytes -= len(body)
            if remaining_bytes <= 0:
                break
    except JSONDecodeError as error:
        raise make_invalid_json_error(error) from None
    return items, last_position if next(rows, None) else None
