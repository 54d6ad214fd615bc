"""Listings, served from an index of a few columns of each root."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from threadstore.conformance.selftest.base.paging import PagingLayer
from threadstore.conformance.selftest.base.tables import Thread, Write
from threadstore.schemas.values import JsonObject

FILTER_FIELDS = ("agent", "category", "parentThreadId")


class ListingLayer(PagingLayer):
    """Serves `listThreads`, and updates the listing index on each save and deletion."""

    def __init__(self) -> None:
        super().__init__()
        self.listing_index: dict[str, dict[Hashable, JsonObject]] = {}

    def save_thread(self, thread: Thread, root: JsonObject, writes: Sequence[Write]) -> None:
        super().save_thread(thread, root, writes)
        entries = self.listing_index.setdefault(thread.scope, {})
        entries[thread.key] = self.make_listing_entry(thread, root, writes)

    def drop_thread(self, thread: Thread) -> None:
        super().drop_thread(thread)
        self.remove_listing_entry(thread)

    def get_listing_entry(self, thread: Thread) -> JsonObject:
        """Return the current index entry of `thread`, which is empty before its first save."""
        return self.listing_index[thread.scope].get(thread.key, {})

    def make_listing_entry(self, thread: Thread, root: JsonObject, writes: Sequence[Write]) -> JsonObject:
        """Return the new index entry of `thread`, for its new `root`."""
        columns = (*FILTER_FIELDS, "threadId", "listVisibility", "createdAt", "updatedAt")
        return {"thread": thread, **{column: root.get(column) for column in columns}}

    def remove_listing_entry(self, thread: Thread) -> None:
        """Remove `thread` from the listing index."""
        self.listing_index[thread.scope].pop(thread.key, None)

    def handle_list(self, request: JsonObject) -> JsonObject:
        """Return one page of a listing."""
        binding, page_size = self.make_listing_binding(request), self.get_page_size("list", request)
        cursor = self.decode_token(binding, request["token"]) if "token" in request else None
        entries = self.select_listing_entries(request, cursor)[: page_size + 1]
        page: JsonObject = {"items": [self.load_listed_root(entry) for entry in entries[:page_size]]}
        if self.has_next_page("list", request, len(entries), page_size):
            next_cursor = self.make_listing_cursor(request, entries, page_size)
            page["nextToken"] = self.encode_token(binding, next_cursor)
        return page

    def select_listing_entries(self, request: JsonObject, cursor: Any) -> list[JsonObject]:
        """Return the matching entries after `cursor`, in listing order."""
        entries = (entry for entry in self.get_scope_entries(request) if self.is_listed(entry, request))
        remaining = (entry for entry in entries if cursor is None or self.is_after_cursor(entry, cursor))
        return sorted(remaining, key=self.get_sort_key, reverse=True)

    def get_scope_entries(self, request: JsonObject) -> Iterable[JsonObject]:
        """Return all index entries of the request's scope."""
        return self.listing_index.get(request["scopeKey"], {}).values()

    def is_listed(self, entry: JsonObject, request: JsonObject) -> bool:
        """Return whether `entry` satisfies the request's filters and `includeHidden`."""
        if entry["listVisibility"] == "hidden" and not request.get("includeHidden", False):
            return False
        filter_names = (name for name in FILTER_FIELDS if name in request)
        return all(self.is_filter_match(name, entry[name], request[name]) for name in filter_names)

    def is_filter_match(self, name: str, value: str | None, expected: str) -> bool:
        """Return whether `value` satisfies the filter `name`."""
        return value == expected

    def get_sort_key(self, entry: JsonObject) -> list[Any]:
        """Return the key by which a listing sorts, in descending order."""
        return [entry["updatedAt"], entry["threadId"]]

    def is_after_cursor(self, entry: JsonObject, cursor: Any) -> bool:
        """Return whether `entry` follows `cursor` in listing order."""
        return bool(self.get_sort_key(entry) < cursor)

    def make_listing_cursor(self, request: JsonObject, entries: list[JsonObject], page_size: int) -> Any:
        """Return the cursor at which the next page resumes."""
        return self.get_sort_key(entries[page_size - 1])

    def load_listed_root(self, entry: JsonObject) -> JsonObject:
        """Return the root that a listing shows for `entry`."""
        return self.load_root(entry["thread"])

    def make_listing_binding(self, request: JsonObject) -> JsonObject:
        """Return the request parameters that a listing's token is bound to."""
        bound_fields = {name: request.get(name) for name in ("scopeKey", *FILTER_FIELDS)}
        return {"family": "list", "includeHidden": request.get("includeHidden", False), **bound_fields}
