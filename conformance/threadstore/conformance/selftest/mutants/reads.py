"""Views, run filters, pages and tokens."""

import re
import uuid
from collections.abc import Iterable, Iterator
from itertools import dropwhile, islice, takewhile
from typing import Any

from threadstore.conformance.rules import Rule
from threadstore.conformance.selftest.base import IndexKey, Row, Store, Table, Thread, Transaction
from threadstore.conformance.selftest.base.paging import is_descending
from threadstore.conformance.selftest.editing import get_pai_metadata, omit_keys
from threadstore.conformance.selftest.mutants.patterns import StaleIndex, UnboundToken
from threadstore.conformance.selftest.registry import mutant
from threadstore.schemas.values import JsonObject


@mutant(Rule.VISIBILITY_VIEWS)
class HiddenMessageStaysInView(StaleIndex):
    """A replace adds a message to views but never takes it out."""

    op, index = "replace", "view"


@mutant(Rule.VISIBILITY_VIEWS)
class TruncateLeavesViewEntries(StaleIndex):
    """A truncated message's id stays in its views, for whichever message gets it next."""

    op, index = "truncate", "view"


@mutant(Rule.VISIBILITY_RUN)
class MovedMessageStaysInOldRun(StaleIndex):
    """A message that is replaced into another run is still found under the old one."""

    op, index = "replace", "run"


@mutant(Rule.VISIBILITY_VIEWS)
class ContextImpliesTranscript(Store):
    """The context view holds only messages that are in the transcript too."""

    def is_in_view(self, thread: Thread, row: Row, query: JsonObject) -> bool:
        is_visible = query.get("view") != "context" or "transcript" in row.get_index_values("view")
        return is_visible and super().is_in_view(thread, row, query)


@mutant(Rule.VISIBILITY_VIEWS)
class ContextSkipsOpenMessages(Store):
    """The context view leaves out messages that are still open."""

    def make_index_keys(self, family: str, record: JsonObject) -> list[IndexKey]:
        if family == "messages" and get_pai_metadata(record)["status"] == "open":
            record = {**record, "visibility": {**record["visibility"], "context": False}}
        return super().make_index_keys(family, record)


@mutant(Rule.VISIBILITY_RUN, Rule.VISIBILITY_VIEWS)
class RunFilterOverridesView(Store):
    """A query with a run id ignores its view."""

    def is_in_view(self, thread: Thread, row: Row, query: JsonObject) -> bool:
        return "runId" in query or super().is_in_view(thread, row, query)


@mutant(Rule.VISIBILITY_RUN)
class UnknownRunSelectsAll(Store):
    """A run id that names no run is dropped from the query."""

    def is_in_run(self, thread: Thread, row: Row, query: JsonObject) -> bool:
        return super().is_in_run(thread, row, query) or not self.find_row(thread, "runs", query["runId"])


@mutant(Rule.VISIBILITY_RUN)
class RunFilterStopsAtGap(Store):
    """A run's messages are taken to be adjacent, so the scan ends at the first of another."""

    def scan_rows(self, thread: Thread, family: str, query: JsonObject, cursor: Any) -> Iterator[Row]:
        is_in_matching_range = False
        for row in super().scan_rows(thread, family, query, cursor):
            if is_in_matching_range and not self.is_in_run(thread, row, query):
                return
            is_in_matching_range = self.is_in_run(thread, row, query)
            yield row


@mutant(Rule.VISIBILITY_RUN, Rule.PAGE_COMPLETE)
class DescendingContinuationLosesRun(Store):
    """The statement that continues a descending read has no condition on the run."""

    def is_in_run(self, thread: Thread, row: Row, query: JsonObject) -> bool:
        return (is_descending(query) and "token" in query) or super().is_in_run(thread, row, query)


@mutant(Rule.READ_SELECTIVE)
class EmptyQueuePageOmitted(Store):
    """An empty page of queued items is left out of the result."""

    def handle_read(self, request: JsonObject) -> JsonObject:
        result = super().handle_read(request)
        return omit_keys(result, "queuedItems") if result.get("queuedItems") == {"items": []} else result


@mutant(Rule.READ_SELECTIVE)
class MissingThreadHasRunPage(Store):
    """A read of a missing thread returns an empty page of runs if it asked for them."""

    def handle_read(self, request: JsonObject) -> JsonObject:
        return {**({"runs": {"items": []}} if "runs" in request else {}), **super().handle_read(request)}


@mutant(Rule.PAGE_COMPLETE, Rule.ORDER_INSERT)
class QueueTakesOrderOfRuns(Store):
    """When a read asks for both, the queue is read in the direction given for the runs."""

    def handle_read(self, request: JsonObject) -> JsonObject:
        if "runs" in request and "queuedItems" in request:
            request["queuedItems"]["order"] = request["runs"].get("order", "asc")
        return super().handle_read(request)


@mutant(Rule.READ_SNAPSHOT, Rule.ORDER_REPLACE)
class RunPagesCachedBySize(Store):
    """First pages of runs are cached until a run is added or removed, so they lag behind the root."""

    def read_page(self, thread: Thread, family: str, query: JsonObject) -> JsonObject:
        page, table = super().read_page(thread, family, query), thread.tables[family]
        if family == "runs" and "token" not in query:
            key = self.encode_json(query), table.counter, len(table.rows)
            page = self.decode_json(thread.cache.setdefault(key, self.encode_json(page)))
        return page


@mutant(Rule.READ_SNAPSHOT, Rule.ADMISSION_ATOMIC, Rule.ORDER_REMOVE)
class QueueCacheMissesAdmission(Store):
    """Pages of the queue are cached, and a commit that also writes messages does not clear them."""

    def read_page(self, thread: Thread, family: str, query: JsonObject) -> JsonObject:
        page = super().read_page(thread, family, query)
        if family == "queuedItems":
            page = self.decode_json(thread.cache.setdefault(self.encode_json(query), self.encode_json(page)))
        return page

    def run_post_commit_hook(self, transaction: Transaction) -> None:
        inserts_messages = transaction.has_write("insert", "messages")
        if not (inserts_messages and transaction.has_write("delete", "queuedItems")):
            transaction.thread.cache.clear()


@mutant(Rule.PAGE_COMPLETE)
class ResumesAfterLookahead(Store):
    """The token names the extra row that was fetched to see whether more remain."""

    def make_cursor(self, family: str, query: JsonObject, rows: list[Row], page_size: int) -> Any:
        if family == "messages":
            return rows[page_size].position
        return super().make_cursor(family, query, rows, page_size)


@mutant(Rule.PAGE_COMPLETE)
class DescendingUsesAscendingCursor(Store):
    """A descending read of the queue continues with greater positions."""

    def scan_rows(self, thread: Thread, family: str, query: JsonObject, cursor: Any) -> Iterator[Row]:
        if family == "queuedItems" and is_descending(query) and cursor is not None:
            return iter(list(thread.tables[family].scan_rows(cursor))[::-1])
        return super().scan_rows(thread, family, query, cursor)


@mutant(Rule.PAGE_COMPLETE)
class TokenSkipsEqualTimes(Store):
    """A page of runs resumes at the next creation time, skipping ties."""

    def scan_rows(self, thread: Thread, family: str, query: JsonObject, cursor: Any) -> Iterator[Row]:
        if family != "runs" or cursor is None:
            return super().scan_rows(thread, family, query, cursor)
        rows = super().scan_rows(thread, family, query, cursor[0])
        return dropwhile(lambda row: self.decode_record(family, row)["createdAt"] == cursor[1], rows)

    def make_cursor(self, family: str, query: JsonObject, rows: list[Row], page_size: int) -> Any:
        position = super().make_cursor(family, query, rows, page_size)
        if family != "runs":
            return position
        return [position, self.decode_record(family, rows[page_size - 1])["createdAt"]]


@mutant(Rule.PAGE_COMPLETE, bulk=True)
class PageEndsAtMegabyte(Store):
    """The backend stops a page after 1 MB, which is treated as the end of the family."""

    def select_rows(self, thread: Thread, family: str, query: JsonObject, cursor: Any) -> Iterable[Row]:
        total_bytes = 0
        for row in super().select_rows(thread, family, query, cursor):
            yield row
            if (total_bytes := total_bytes + len(row.data)) > 1_000_000:
                return


@mutant(Rule.PAGE_COMPLETE, bulk=True)
class QueuePageCappedAtTen(Store):
    """A read of the queue gets the backend's default of 10 rows, and no token."""

    def select_rows(self, thread: Thread, family: str, query: JsonObject, cursor: Any) -> Iterable[Row]:
        rows = super().select_rows(thread, family, query, cursor)
        return islice(rows, 10) if family == "queuedItems" else rows


@mutant(Rule.PAGE_COMPLETE, bulk=True)
class LookaheadClampedAtMaximum(Store):
    """The fetch of runs is clamped to 1,000, so the largest page never has a token."""

    def has_next_page(self, family: str, query: JsonObject, fetched_count: int, page_size: int) -> bool:
        return (min(fetched_count, 1000) if family == "runs" else fetched_count) > page_size


@mutant(Rule.PAGE_COMPLETE, Rule.VISIBILITY_VIEWS)
class LimitBeforeFilter(Store):
    """A filtered read scans only as many rows as its limit."""

    def scan_rows(self, thread: Thread, family: str, query: JsonObject, cursor: Any) -> Iterator[Row]:
        return islice(super().scan_rows(thread, family, query, cursor), int(query["limit"]) + 1)


@mutant(Rule.PAGE_COMPLETE, Rule.VISIBILITY_VIEWS, bulk=True)
class FilterGivesUpAfterHundred(Store):
    """A filtered read stops after 100 consecutive rows without a match."""

    def scan_rows(self, thread: Thread, family: str, query: JsonObject, cursor: Any) -> Iterator[Row]:
        miss_count = 0
        for row in super().scan_rows(thread, family, query, cursor):
            miss_count = 0 if self.is_in_view(thread, row, query) else miss_count + 1
            if miss_count == 100:
                return
            yield row


@mutant(Rule.PAGE_COMPLETE)
class TokenOnShortLastPage(Store):
    """Every page of the queue that has items has a token."""

    def has_next_page(self, family: str, query: JsonObject, fetched_count: int, page_size: int) -> bool:
        return fetched_count > (0 if family == "queuedItems" else page_size)

    def make_cursor(self, family: str, query: JsonObject, rows: list[Row], page_size: int) -> Any:
        return rows[:page_size][-1].position


@mutant(Rule.PAGE_BOUND)
class TokenIgnoresView(UnboundToken):
    """A token works in another view."""

    unbound_field = "view"


@mutant(Rule.PAGE_BOUND)
class TokenIgnoresRunId(UnboundToken):
    """A token works with another run id."""

    unbound_field = "runId"


@mutant(Rule.PAGE_BOUND)
class QueueTokenIgnoresOrder(UnboundToken):
    """A token of the queue works in the other direction."""

    unbound_field, family = "order", "queuedItems"


@mutant(Rule.PAGE_BOUND, Rule.VERSION_INCARNATION)
class RunTokenOutlivesIncarnation(UnboundToken):
    """A token of the runs works after the thread is deleted and created again."""

    unbound_field, family = "incarnation", "runs"


@mutant(Rule.PAGE_BOUND)
class RunsAndQueueShareTokens(Store):
    """A token of the runs works on the queue, and vice versa."""

    def make_token_binding(self, thread: Thread, family: str, query: JsonObject) -> JsonObject:
        return {**super().make_token_binding(thread, family, query), "family": family == "messages"}


@mutant(Rule.PAGE_BOUND)
class SpelledDefaultBreaksToken(Store):
    """A token is bound to the literal view, so `raw` differs from an absent view."""

    def make_token_binding(self, thread: Thread, family: str, query: JsonObject) -> JsonObject:
        return {**super().make_token_binding(thread, family, query), "view": query.get("view")}


@mutant(Rule.PAGE_BOUND)
class RunTokenWorksOnce(Store):
    """A token of the runs names a cursor on the server, which its first use closes."""

    def encode_token(self, binding: JsonObject, cursor: Any) -> str:
        cursor_id = uuid.uuid4().hex
        self.cache[cursor_id] = super().encode_token(binding, cursor)
        return cursor_id

    def decode_token(self, binding: JsonObject, token: str) -> Any:
        lookup_token = self.cache.pop if binding["family"] == "runs" else self.cache.get
        return super().decode_token(binding, lookup_token(token, ""))


@mutant(Rule.PAGE_BOUND)
class GarbageTokenRestartsQueue(Store):
    """A read of the queue ignores a token that it cannot parse."""

    def decode_token(self, binding: JsonObject, token: str) -> Any:
        if binding["family"] == "queuedItems" and not re.fullmatch(r"[0-9a-f]{16}\.[0-9a-f]+", token):
            return None
        return super().decode_token(binding, token)


@mutant(Rule.PAGE_MOVING)
class LostAnchorRestarts(Store):
    """If the token's message was removed, the read restarts."""

    def scan_rows(self, thread: Thread, family: str, query: JsonObject, cursor: Any) -> Iterator[Row]:
        if family == "messages" and cursor is not None:
            cursor_row = next(thread.tables[family].scan_rows(cursor - 1), None)
            cursor = cursor if cursor_row and cursor_row.position == cursor else None
        return super().scan_rows(thread, family, query, cursor)


@mutant(Rule.PAGE_MOVING)
class QueueTokenIsOffset(Store):
    """A token of the queue counts the rows returned so far."""

    def scan_rows(self, thread: Thread, family: str, query: JsonObject, cursor: Any) -> Iterator[Row]:
        if family != "queuedItems":
            return super().scan_rows(thread, family, query, cursor)
        query["offset"] = cursor or 0
        return islice(super().scan_rows(thread, family, query, None), cursor, None)

    def make_cursor(self, family: str, query: JsonObject, rows: list[Row], page_size: int) -> Any:
        if family == "queuedItems":
            return query["offset"] + page_size
        return super().make_cursor(family, query, rows, page_size)


@mutant(Rule.PAGE_MOVING)
class ReplacedRunRepeatsInWalk(Store):
    """Later pages of runs select by last write time, so a run replaced during paging repeats."""

    def run_post_commit_hook(self, transaction: Transaction) -> None:
        for op, family, _, new in transaction.writes:
            if new and (op, family) == ("replace", "runs"):
                transaction.thread.cache[new.position] = transaction.root["version"]["revision"]

    def make_cursor(self, family: str, query: JsonObject, rows: list[Row], page_size: int) -> Any:
        return [super().make_cursor(family, query, rows, page_size), query["revision"]]

    def scan_rows(self, thread: Thread, family: str, query: JsonObject, cursor: Any) -> Iterator[Row]:
        query["revision"] = self.load_root(thread)["version"]["revision"]
        yield from super().scan_rows(thread, family, query, cursor and cursor[0])
        if cursor and family == "runs" and not is_descending(query):
            rows = thread.tables[family].scan_rows()
            returned_rows = takewhile(lambda row: row.position <= cursor[0], rows)
            yield from (row for row in returned_rows if thread.cache.get(row.position, 0) > cursor[1])


@mutant(Rule.PAGE_MOVING)
class PositionIsMaxPlusOne(Store):
    """A new message's position is the greatest plus one, so a truncate frees positions."""

    def allocate_position(self, transaction: Transaction, family: str, record: JsonObject) -> Any:
        if family != "messages":
            return super().allocate_position(transaction, family, record)
        order = transaction.thread.tables[family].order
        return order[-1][0] + 1 if order else 1


@mutant(Rule.PAGE_MOVING)
class EmptyQueueResetsCounter(Store):
    """Positions in the queue start over once it has drained."""

    def run_post_commit_hook(self, transaction: Transaction) -> None:
        if not transaction.thread.tables["queuedItems"].rows:
            transaction.thread.tables["queuedItems"] = Table()


@mutant(Rule.PAGE_MOVING)
class TokenFollowsReinsertedRun(Store):
    """A token of the runs resumes at its last id, so it skips ahead if that run is reinserted."""

    def make_cursor(self, family: str, query: JsonObject, rows: list[Row], page_size: int) -> Any:
        return [super().make_cursor(family, query, rows, page_size), rows[page_size - 1].key]

    def scan_rows(self, thread: Thread, family: str, query: JsonObject, cursor: Any) -> Iterator[Row]:
        cursor_row = self.find_row(thread, family, cursor[1]) if cursor and family == "runs" else None
        position = cursor_row.position if cursor_row else cursor and cursor[0]
        return super().scan_rows(thread, family, query, position)


@mutant(Rule.PAGE_MOVING, bulk=True)
class CompactionRenumbers(Store):
    """After 100 deletes the positions of a family are renumbered from 1, which invalidates open tokens."""

    def run_post_commit_hook(self, transaction: Transaction) -> None:
        thread = transaction.thread
        delete_count = thread.cache.get("deletes", 0)
        delete_count += sum(write.op == "delete" for write in transaction.writes)
        thread.cache["deletes"] = delete_count % 100
        if delete_count >= 100:
            for family, table in thread.tables.items():
                for position, row in enumerate(list(table.scan_rows()), 1):
                    self.move_row(thread, family, row, position)
