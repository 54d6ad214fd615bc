"""Reads, pages and tokens."""

import hashlib
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import orjson

from threadstore.conformance.selftest.base.commits import CommitLayer
from threadstore.conformance.selftest.base.tables import Row, Thread
from threadstore.schemas import FAMILIES, StoreError, format_time
from threadstore.schemas.values import JsonObject


def is_descending(query: JsonObject) -> bool:
    """Return whether `query` requests descending order."""
    return query.get("order") == "desc"


class PagingLayer(CommitLayer):
    """Serves `readThread`, and encodes and decodes page tokens."""

    def handle_read(self, request: JsonObject) -> JsonObject:
        """Return the root and the requested pages."""
        observed_at = format_time(self.get_observed_at_ms(request["scopeKey"]))
        thread = self.find_thread("readThread", request)
        if thread is None:
            return {"observedAt": observed_at, "thread": None}
        pages: JsonObject = {
            name: self.read_page(thread, name, request[name]) for name in FAMILIES if name in request
        }
        return {"observedAt": observed_at, "thread": self.load_root(thread), **pages}

    def get_observed_at_ms(self, scope: str) -> int:
        """Return the time that a read reports as `observedAt`."""
        return self.get_scope_time_ms(scope)

    def read_page(self, thread: Thread, family: str, query: JsonObject) -> JsonObject:
        """Return one page of `family`."""
        binding, page_size = self.make_token_binding(thread, family, query), self.get_page_size(family, query)
        cursor = self.decode_token(binding, query["token"]) if "token" in query else None
        rows = list(islice(self.select_rows(thread, family, query, cursor), page_size + 1))
        page: JsonObject = {"items": self.decode_page_items(family, rows, page_size)}
        if self.has_next_page(family, query, len(rows), page_size):
            page["nextToken"] = self.encode_token(binding, self.make_cursor(family, query, rows, page_size))
        return page

    def get_page_size(self, family: str, query: JsonObject) -> int:
        """Return the maximum item count of a page. For a listing, `family` is `list`."""
        return int(query["limit"])

    def has_next_page(self, family: str, query: JsonObject, fetched_count: int, page_size: int) -> bool:
        """Return whether the page needs a `nextToken`. For a listing, `family` is `list`."""
        return fetched_count > page_size

    def decode_page_items(self, family: str, rows: list[Row], page_size: int) -> list[JsonObject]:
        """Return the page's records. `rows` includes one lookahead row if more remain."""
        return [self.decode_record(family, row) for row in rows[:page_size]]

    def make_cursor(self, family: str, query: JsonObject, rows: list[Row], page_size: int) -> Any:
        """Return the cursor at which the next page resumes."""
        return rows[page_size - 1].position

    def select_rows(self, thread: Thread, family: str, query: JsonObject, cursor: Any) -> Iterable[Row]:
        """Return the rows after `cursor` that match the query's view and run id."""
        rows = self.scan_rows(thread, family, query, cursor)
        return (
            row for row in rows if self.is_in_view(thread, row, query) and self.is_in_run(thread, row, query)
        )

    def scan_rows(self, thread: Thread, family: str, query: JsonObject, cursor: Any) -> Iterator[Row]:
        """Return all rows after `cursor`, in the query's order."""
        return thread.tables[family].scan_rows(cursor, descending=is_descending(query))

    def is_in_view(self, thread: Thread, row: Row, query: JsonObject) -> bool:
        """Return whether `row` is in the query's view."""
        view = query.get("view", "raw")
        return view == "raw" or row.key in thread.tables["messages"].lookup_keys("view", view)

    def is_in_run(self, thread: Thread, row: Row, query: JsonObject) -> bool:
        """Return whether `row` matches the query's `runId`, if it has one."""
        return "runId" not in query or row.key in thread.tables["messages"].lookup_keys("run", query["runId"])

    def make_token_binding(self, thread: Thread, family: str, query: JsonObject) -> JsonObject:
        """Return the thread identity and query parameters that a token is bound to."""
        return {
            "scopeKey": thread.scope,
            "threadId": thread.id,
            "incarnation": self.load_root(thread)["version"]["threadInstanceId"],
            "family": family,
            "view": query.get("view", "raw"),
            "runId": query.get("runId"),
            "order": query.get("order", "asc"),
        }

    def hash_binding(self, binding: JsonObject) -> str:
        """Return the signature that ties a token to `binding`."""
        return hashlib.blake2s(orjson.dumps(binding), digest_size=8).hexdigest()

    def encode_token(self, binding: JsonObject, cursor: Any) -> str:
        """Return a token that holds `cursor` and the signature of `binding`."""
        return f"{self.hash_binding(binding)}.{orjson.dumps(cursor).hex()}"

    def decode_token(self, binding: JsonObject, token: str) -> Any:
        """Return the token's cursor, or raise `invalid_token` if it is not bound to `binding`."""
        signature, _, cursor_hex = token.partition(".")
        if signature != self.hash_binding(binding):
            raise StoreError("invalid_token")
        return orjson.loads(bytes.fromhex(cursor_hex))
