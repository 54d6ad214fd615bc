import json
import os
import random

import pytest

from tests.reference.stores import golden
from tests.reference.stores.records import (
    KEY,
    LISTING,
    Handle,
    make_commit_request,
    make_message,
    read_all_records,
)
from threadstore.conformance.records import delete, insert, replace, update
from threadstore.reference import open_store
from threadstore.schemas import StoreError

TEXTS = ["", "a\u2028b\u0085c", "\U0001f600" * 9, '\n["00000000",{}]\n', "\0", "x" * 700]


class History:
    """A log of random commits, with its length and the thread's state after each."""

    def __init__(self, directory, seed):
        self.rng, self.url = random.Random(seed), directory.as_uri()
        store = open_store(self.url)
        thread = Handle(store)
        (self.log,) = directory.rglob("*.jsonl")
        self.states = {self.log.stat().st_size: read_state(store)}
        for number in range(6):
            first, second = (make_message(f"{letter}{number}", self.rng.choice(TEXTS)) for letter in "ab")
            changes_to_previous = [
                replace(make_message(f"a{number - 1}", "new")),
                delete("messages", f"b{number - 1}"),
            ]
            thread.commit(
                insert(first), insert(second), *self.rng.sample(changes_to_previous, min(number, 1))
            )
            self.states[self.log.stat().st_size] = read_state(store)
        self.frame_ends, self.content = list(self.states), self.log.read_bytes()

    def reopen(self, content):
        self.log.write_bytes(content)
        return open_store(self.url)


def read_state(store):
    thread = store.read_thread(KEY)["thread"]
    assert store.list_threads(LISTING)["items"] == [thread]
    return thread, read_all_records(store)


def assert_recovers(history, content, expected):
    store = history.reopen(content)
    assert read_state(store) == expected
    root = store.commit(make_commit_request(expected[0], insert(make_message("after"))))["thread"]
    expected = (root, [*expected[1], make_message("after")])
    assert read_state(store) == read_state(open_store(history.url)) == expected


@pytest.fixture(params=range(4))
def history(request, tmp_path):
    return History(tmp_path, request.param)


def test_truncated_log_keeps_complete_commits(history):
    boundary_sizes = [end + delta for end in history.frame_ends[1:] for delta in (-2, -1, 0, 1)]
    for size in boundary_sizes + history.rng.sample(range(history.frame_ends[0], history.frame_ends[-1]), 25):
        last_frame_end = max(end for end in history.frame_ends if end - 1 <= size)
        assert_recovers(history, history.content[:size], history.states[last_frame_end])


def test_every_proper_prefix_of_a_frame_is_a_torn_tail(tmp_path):
    store = open_store(tmp_path.as_uri())
    thread = Handle(store, metadata=golden.METADATA)
    (log,) = tmp_path.rglob("*.jsonl")
    frame_start, expected = log.stat().st_size, read_state(store)
    thread.append("m", golden.EDGE_CASE_TEXT)
    store = open_store(tmp_path.as_uri())
    for size in reversed(range(frame_start, log.stat().st_size - 1)):
        os.truncate(log, size)
        assert read_state(store) == expected


def test_zeroed_range_in_the_last_commit_is_corrupt(history):
    for _ in range(25):
        start, end = sorted(history.rng.sample(range(history.frame_ends[-2], history.frame_ends[-1] + 1), 2))
        store = history.reopen(history.content[:start] + bytes(end - start) + history.content[end:])
        with pytest.raises(StoreError, match="corrupt"):
            store.read_thread(KEY)


def test_bit_flip_is_corrupt_and_log_is_unchanged(history):
    root, _ = history.states[history.frame_ends[-1]]
    for offset in history.rng.sample(range(history.content.index(b"\n") + 1, history.frame_ends[-1]), 60):
        damaged = bytearray(history.content)
        damaged[offset] ^= 1 << history.rng.randrange(8)
        store = history.reopen(damaged)
        with pytest.raises(StoreError, match=f"corrupt: .*{history.log.name}"):
            store.commit(make_commit_request(root, update()))
        assert history.log.read_bytes() == damaged


@pytest.mark.parametrize(
    "reformat",
    [
        lambda content: b"\xef\xbb\xbf" + content,
        lambda content: content.replace(b"\n", b"\r\n"),
        lambda content: b"\n" + content.replace(b"\n", b"\n\n"),
    ],
    ids=["byte order mark", "CRLF", "blank lines"],
)
def test_log_reformatted_by_editor_is_readable(tmp_path, reformat):
    history = History(tmp_path, 0)
    assert_recovers(history, reformat(history.content), history.states[history.frame_ends[-1]])


def test_envelopes_are_plain_lines_of_json(tmp_path):
    Handle(open_store(tmp_path.as_uri())).append("m")
    (log,) = tmp_path.rglob("*.jsonl")
    assert make_message("m") in map(json.loads, log.read_bytes().splitlines())


def test_listing_follows_another_instance_across_journals(tmp_path, monkeypatch):
    monkeypatch.setattr("threadstore.reference.stores.file.listing._MAX_JOURNAL_BYTES", 300)
    writer, lister = open_store(tmp_path.as_uri()), open_store(tmp_path.as_uri())
    rng, threads = random.Random(0), {}
    for _ in range(120):
        name = rng.choice("abc")
        if name not in threads:
            threads[name] = Handle(writer, {**KEY, "threadId": name})
        elif rng.random() < 0.4:
            threads.pop(name).delete()
        else:
            threads[name].commit(update(category=rng.choice("xy")))
        if rng.random() < 0.4:
            roots = [writer.read_thread(thread.key)["thread"] for thread in threads.values()]
            listed = lister.list_threads({**LISTING, "category": "x"})["items"]
            assert sorted(map(str, listed)) == sorted(
                str(root) for root in roots if root.get("category") == "x"
            )
