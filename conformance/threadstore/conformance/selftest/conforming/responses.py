"""Permitted variation in versions, error codes, pages and tokens."""

import itertools
import random
import uuid
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

from threadstore.conformance.selftest.base import Row, Store, Thread, Transaction, Write
from threadstore.conformance.selftest.editing import omit_keys
from threadstore.conformance.selftest.registry import conforming_variant
from threadstore.schemas import FAMILIES, DeleteRequest, StoreError, find_faults
from threadstore.schemas.values import JsonObject


@conforming_variant()
class Plain(Store):
    """The unmodified base store."""


@conforming_variant()
class HugeFirstRevision(Store):
    """Revisions start near 2^52."""

    def get_initial_revision(self) -> int:
        return 2**52 - 3


@conforming_variant(clock=False)
class FirstRevisionVaries(Store):
    """Each incarnation starts at a different revision, often 0."""

    def get_initial_revision(self) -> int:
        revisions = itertools.cycle((0, 7, 0, 2**31 - 1, 1, 6, 999))
        return int(next(self.cache.setdefault("revisions", revisions)))


@conforming_variant()
class InstanceIdsCountPerKey(Store):
    """Instance ids are "1", "2" and so on for each key, so different threads share them."""

    def make_instance_id(self, request: JsonObject) -> str:
        key = request["scopeKey"], request["threadId"]
        return str(next(self.cache.setdefault(key, itertools.count(1))))


@conforming_variant()
class LongestInstanceIds(Store):
    """Instance ids take all 200 code points, most of them outside the Basic Multilingual Plane."""

    def make_instance_id(self, request: JsonObject) -> str:
        return f' "{super().make_instance_id(request)}\\\u2028'.rjust(200, "\U0001f9f5")


@conforming_variant()
class MissingThreadConflicts(Store):
    """A write to a missing thread gets `version_conflict`."""

    def require_thread_at_version(self, operation: str, request: JsonObject) -> Thread:
        if self.find_thread(operation, request) is None:
            raise StoreError("version_conflict")
        return super().require_thread_at_version(operation, request)


@conforming_variant()
class LastFailureReported(Store):
    """The last failing change determines the error code, unless the topology is also invalid."""

    def apply_changes(self, transaction: Transaction) -> None:
        failure = None
        for change in transaction.changes:
            try:
                self.apply_change(transaction, change)
            except StoreError as error:
                failure = error
        if failure:
            self.check_topology(transaction)
            raise failure


@conforming_variant()
class VersionCheckedBeforeShape(Store):
    """A malformed commit gets `version_conflict` or `not_found` if either applies."""

    def validate_request(self, operation: str, request: Any) -> Any:
        try:
            return super().validate_request(operation, request)
        except StoreError:
            key_and_version = omit_keys(request, "changes") if isinstance(request, dict) else None
            if operation == "commit" and key_and_version and not find_faults(DeleteRequest, key_and_version):
                with self.lock_scope(operation, key_and_version["scopeKey"]):
                    self.require_thread_at_version(operation, key_and_version)
            raise


@conforming_variant()
class ShortPages(Store):
    """A page has anything from one item up to its limit."""

    def get_page_size(self, family: str, query: JsonObject) -> int:
        page_size: int = self.cache.setdefault("sizes", random.Random(0)).randint(1, int(query["limit"]))
        return page_size


@conforming_variant(clock=False)
class PagesOfAtMostThree(Store):
    """A page has three items at most."""

    def get_page_size(self, family: str, query: JsonObject) -> int:
        return min(super().get_page_size(family, query), 3)


@conforming_variant()
class TokenOnLastFullPage(Store):
    """A full page has a token even if nothing follows."""

    def has_next_page(self, family: str, query: JsonObject, fetched_count: int, page_size: int) -> bool:
        return fetched_count > page_size or fetched_count == query["limit"]


@conforming_variant()
class TokensBoundToRevision(Store):
    """Any commit invalidates a thread's tokens, so positions may be reused."""

    def make_token_binding(self, thread: Thread, family: str, query: JsonObject) -> JsonObject:
        revision = self.load_root(thread)["version"]["revision"]
        return {**super().make_token_binding(thread, family, query), "revision": revision}

    def allocate_position(self, transaction: Transaction, family: str, record: JsonObject) -> Any:
        order = transaction.thread.tables[family].order
        return order[-1][0] + 1 if order else 0


@conforming_variant(clock=False)
class TokensDieWithTheirRecord(Store):
    """A token stays valid across commits, unless one removes the last record of its page."""

    def scan_rows(self, thread: Thread, family: str, query: JsonObject, cursor: Any) -> Iterator[Row]:
        if cursor is not None:
            cursor_row = next(thread.tables[family].scan_rows(cursor - 1), None)
            if cursor_row is None or cursor_row.position != cursor:
                raise StoreError("invalid_token")
        return super().scan_rows(thread, family, query, cursor)


@conforming_variant()
class TokensBoundToLimit(Store):
    """A token works only with the limit that it was made for."""

    def make_token_binding(self, thread: Thread, family: str, query: JsonObject) -> JsonObject:
        return {**super().make_token_binding(thread, family, query), "limit": int(query["limit"])}

    def make_listing_binding(self, request: JsonObject) -> JsonObject:
        return {**super().make_listing_binding(request), "limit": int(request["limit"])}


@conforming_variant()
class LongStrangeTokens(Store):
    """Tokens are kilobytes of non-ASCII text, and each is unique."""

    def encode_token(self, binding: JsonObject, cursor: Any) -> str:
        return ' é\u2028\n"\U0001f9f5' * 400 + f"{uuid.uuid4()}|{super().encode_token(binding, cursor)}"

    def decode_token(self, binding: JsonObject, token: str) -> Any:
        return super().decode_token(binding, token.rpartition("|")[2])


@conforming_variant()
class TokenOnMissingThreadRefused(Store):
    """A read of a missing thread with a token gets `invalid_token`."""

    def handle_read(self, request: JsonObject) -> JsonObject:
        has_token = any("token" in request.get(name, ()) for name in FAMILIES)
        if has_token and not self.find_thread("readThread", request):
            raise StoreError("invalid_token")
        return super().handle_read(request)


@conforming_variant()
class TiesInHashOrder(Store):
    """Threads that were updated at the same time are listed in the order of a hash."""

    def get_sort_key(self, entry: JsonObject) -> list[Any]:
        return [entry["updatedAt"], zlib.crc32(entry["threadId"].encode()), entry["threadId"]]


@conforming_variant()
class TiesOldestWriteFirst(Store):
    """Among threads that were updated at the same time, the one written first is listed first."""

    def make_listing_entry(self, thread: Thread, root: JsonObject, writes: Sequence[Write]) -> JsonObject:
        write_number = next(self.cache.setdefault("writes", itertools.count()))
        if any(write.op == "plant" for write in writes):
            write_number = self.get_listing_entry(thread)["write"]
        return {**super().make_listing_entry(thread, root, writes), "write": write_number}

    def get_sort_key(self, entry: JsonObject) -> list[Any]:
        return [entry["updatedAt"], -entry["write"]]


@conforming_variant()
class BrokenMessagesAreCorrupt(Store):
    """A read fails with `corrupt` if it would return a malformed message."""

    def decode_record(self, family: str, row: Row) -> JsonObject:
        if self.is_corrupt(row):
            raise StoreError("corrupt")
        return super().decode_record(family, row)


@conforming_variant()
class CorruptJustBeforeBrokenMessage(BrokenMessagesAreCorrupt):
    """A read also fails if its page ends just before a malformed message."""

    def decode_page_items(self, family: str, rows: list[Row], page_size: int) -> list[JsonObject]:
        return super().decode_page_items(family, rows, page_size + 1)[:page_size]


@conforming_variant(clock=False)
class BrokenThreadRefusesCommits(Store):
    """Every commit on a thread with a malformed message fails with `corrupt`."""

    def handle_plant(self, request: JsonObject) -> JsonObject:
        self.cache["planted", request["scopeKey"], request["threadId"]] = True
        return super().handle_plant(request)

    def begin_transaction(self, thread: Thread, changes: list[JsonObject]) -> Transaction:
        if ("planted", thread.scope, thread.id) in self.cache and self.list_corrupt_rows(thread):
            raise StoreError("corrupt")
        return super().begin_transaction(thread, changes)
