"""The read scenarios, and the scenarios that measure transport overhead."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, zip_longest

from threadstore.conformance.bench.conversation import (
    CONTEXT_SIZE,
    MESSAGES_PER_TURN,
    format_message_id,
    format_run_id,
)
from threadstore.conformance.bench.fixture import BenchmarkFixture
from threadstore.conformance.bench.plan import Point
from threadstore.conformance.bench.scenario import Sample, finish_sample
from threadstore.conformance.bench.thread import PAGE_SIZE, Thread, check_equal
from threadstore.conformance.records import insert
from threadstore.conformance.support import json_codec
from threadstore.schemas.equality import ABSENT
from threadstore.schemas.operations import MAX_PAGE_LIMIT
from threadstore.schemas.values import JsonObject

LIST_LIMIT = 10
"""The smallest default store has this many other threads, so the page is full at every default size."""


def sample_root(fixture: BenchmarkFixture, point: Point) -> Sample:
    """Time a read of the root only."""
    thread = fixture.get_thread(point.messages)
    result = yield thread.read
    thread.check_root(result["thread"] or {})


def sample_last_page(fixture: BenchmarkFixture, point: Point) -> Sample:
    """Time a read of the last page."""
    thread = fixture.get_thread(point.messages)
    check_last_page(thread, (yield lambda: thread.read_records(PAGE_SIZE, order="desc")))


def check_last_page(thread: Thread, actual_messages: list[JsonObject]) -> None:
    """Raise `WrongResultError` unless `actual_messages` is the thread's last page, newest first."""
    _check_messages(thread, range(thread.size)[::-1][:PAGE_SIZE], actual_messages)


def sample_after_write(fixture: BenchmarkFixture, point: Point) -> Sample:
    """Time a read directly after an append, which exposes work that a store defers until then."""
    thread = fixture.get_thread(point.messages)
    new_message = thread.conversation.make_answer()
    thread.commit(insert(new_message))
    actual_messages = yield lambda: thread.read_records(PAGE_SIZE, order="desc")
    check_equal("the newest message", [new_message], actual_messages[:1])
    _check_messages(thread, range(thread.size)[::-1][: PAGE_SIZE - 1], actual_messages[1:])
    thread.truncate_from(new_message)


def sample_context(fixture: BenchmarkFixture, point: Point) -> Sample:
    """Time a read of the context view."""
    thread = fixture.get_thread(point.messages)
    actual_messages = yield lambda: thread.read_records(CONTEXT_SIZE, view="context")
    _check_messages(thread, thread.conversation.context_indexes, actual_messages)


def sample_deep_page(fixture: BenchmarkFixture, point: Point) -> Sample:
    """Time a read from a page token near the end of the thread."""
    thread = fixture.get_thread(point.messages)
    start, token = thread.get_deep_cursor()
    actual_messages = yield lambda: thread.read_records(PAGE_SIZE, token=token)
    _check_messages(thread, range(start, start + PAGE_SIZE), actual_messages)


def sample_by_run(fixture: BenchmarkFixture, point: Point) -> Sample:
    """Time a read of one run's messages."""
    thread = fixture.get_thread(point.messages)
    turn = thread.conversation.middle_turn
    run = format_run_id(turn)
    actual_messages = yield lambda: thread.read_records(PAGE_SIZE, runId=run)
    _check_messages(thread, range(turn * MESSAGES_PER_TURN, (turn + 1) * MESSAGES_PER_TURN), actual_messages)


def sample_whole(fixture: BenchmarkFixture, point: Point) -> Sample:
    """Time a read of the whole thread."""
    thread = fixture.get_thread(point.messages)

    def iter_messages() -> Iterator[JsonObject]:
        return chain.from_iterable(thread.iter_pages(thread.size + 1, "messages", {"limit": MAX_PAGE_LIMIT}))

    # Only the ids are kept: retaining the messages would add the kit's GC time to the sample.
    ids = yield lambda: [envelope["message"]["id"] for envelope in iter_messages()]
    check_equal("the ids of the thread", list(map(format_message_id, range(thread.size))), ids)
    _check_messages(thread, range(thread.size), iter_messages())


def _check_messages(thread: Thread, indexes: range, actual_messages: Iterable[JsonObject]) -> None:
    expected_messages = map(thread.conversation.make_message, indexes)
    pairs = zip_longest(expected_messages, actual_messages, fillvalue=ABSENT)
    for index, (expected, actual) in enumerate(pairs):
        check_equal(f"item {index} of the read", expected, actual)


def sample_listing(fixture: BenchmarkFixture, point: Point) -> Sample:
    """Time a listing of the newest threads."""
    fixture.get_thread(point.messages)
    roots = {thread_id: thread.root for thread_id, thread in fixture.threads.items()}
    newest_times = sorted((root["updatedAt"] for root in roots.values()), reverse=True)[:LIST_LIMIT]

    def list_newest() -> list[JsonObject]:
        listed_roots: list[JsonObject] = []
        request: JsonObject = {"scopeKey": fixture.scope_key, "limit": LIST_LIMIT}
        while True:
            page = fixture.call("listThreads", request)
            listed_roots += page["items"]
            if len(listed_roots) >= LIST_LIMIT or not page["items"] or "nextToken" not in page:
                return listed_roots[:LIST_LIMIT]
            request = {**request, "token": page["nextToken"]}

    listed_roots = yield list_newest
    expected_roots = [roots.pop(root["threadId"], None) for root in listed_roots]
    check_equal("the listed threads", expected_roots, listed_roots)
    check_equal("the times of the listed threads", newest_times, [root["updatedAt"] for root in listed_roots])


def sample_round_trip(fixture: BenchmarkFixture, point: Point) -> Sample:
    """Time a `describe` call, which reads no data."""
    description = yield lambda: fixture.call("describe", {})
    check_equal("the contract's version", 1, description["contract"])


def sample_decoding(fixture: BenchmarkFixture, point: Point) -> Sample:
    """Time the kit's decoding of one page."""
    thread = fixture.get_thread(point.messages)
    line = json_codec.encode_line(thread.conversation.make_messages(range(PAGE_SIZE)))
    _check_messages(thread, range(PAGE_SIZE), (yield lambda: json_codec.decode_line(line)))


def add_stale_read_check(
    read: Callable[[BenchmarkFixture, Point], Sample],
) -> Callable[[BenchmarkFixture, Point], Sample]:
    """Wrap `read` to run once more, untimed, on edited threads: identical samples hide a stale cache."""

    def sample_with_check(fixture: BenchmarkFixture, point: Point) -> Sample:
        yield from read(fixture, point)
        if fixture.get_thread(point.messages).is_first_check(point.scenario):
            threads = [thread for thread in fixture.threads.values() if thread.size == point.messages]
            for thread in threads:
                thread.toggle_edits()
            repeated_sample = read(fixture, point)
            finish_sample(repeated_sample, next(repeated_sample)())
            for thread in threads:
                thread.toggle_edits()

    return sample_with_check
