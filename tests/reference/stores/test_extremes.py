import random
import tracemalloc

import pytest

from tests.reference.stores.conftest import SERVERS, parametrize_backends
from tests.reference.stores.records import (
    KEY,
    Handle,
    make_message,
    make_run,
    read_all_records,
    read_message_ids,
)
from threadstore.conformance.records import insert, queued_item, replace
from threadstore.reference import open_store
from threadstore.schemas import StoreError


def test_ids_of_800_incompressible_bytes_fit_every_index(store):
    rng = random.Random(0)
    scope, thread, agent, category, parent, first, second, third = (
        "".join(chr(rng.randrange(0x10000, 0x110000)) for _ in range(200)) for _ in range(8)
    )
    key = {"scopeKey": scope, "threadId": thread}
    filters = {"agent": agent, "category": category, "parentThreadId": parent}
    records = [
        make_run(first, key=key),
        make_message(second, "a\0b", key=key, run=first),
        queued_item(key, first, second, [third]),
    ]
    root = Handle(store, key, **filters).commit(*map(insert, records))
    assert read_all_records(store, key, runId=first) == [records[1]]
    assert store.list_threads({"scopeKey": scope, "limit": 5, **filters}) == {"items": [root]}


@pytest.mark.slow
def test_pages_of_large_records_end_early_and_omit_nothing(store):
    large_text = "é" * 2**21
    thread = Handle(store)
    for number in range(9):
        thread.append(f"m{number}", large_text)
        Handle(store, {"scopeKey": "other", "threadId": str(number)}, metadata={"huge": large_text})
    assert len(store.read_thread({**KEY, "messages": {"limit": 1000}})["messages"]["items"]) == 4
    assert read_message_ids(store, order="desc") == [f"m{number}" for number in reversed(range(9))]
    query, lengths = {"scopeKey": "other", "limit": 1000}, []
    while "nextToken" in (page := store.list_threads(query)):
        query["token"] = page["nextToken"]
        lengths.append(len(page["items"]))
    assert [*lengths, len(page["items"])] == [4, 4, 1]


def count_stored_bytes(directory):
    return sum(path.stat().st_size for path in directory.rglob("*") if path.is_file())


@parametrize_backends("sqlite", "file")
def test_deleting_threads_reclaims_disk_space(url, tmp_path):
    sizes = []
    for number in range(5):
        with open_store(url) as store:
            thread = Handle(store, {**KEY, "threadId": str(number)})
            thread.append_messages(100, "x" * 2000)
            thread.delete()
        sizes.append(count_stored_bytes(tmp_path))
    assert sizes[-1] <= sizes[0] * 1.1 < (100 if url.startswith("file") else 400_000)


@parametrize_backends(*SERVERS)
def test_delete_leaves_nothing_on_the_server(store, url, request):
    thread = Handle(store)
    thread.commit(
        insert(make_run("r")), insert(make_message("m")), insert(queued_item(KEY, "q", "next", ["held"]))
    )
    thread.delete()
    if store.name == "mongodb":
        assert store.collection.distinct("_id") == ["format"]
    else:
        with request.getfixturevalue("postgres").connect(url) as connection:
            for table in ("threads", "records", "reservations"):
                assert not connection.execute(f"TABLE threadstore_{table}").fetchall()


@parametrize_backends("file")
def test_repeated_replacement_triggers_compaction(store, url, tmp_path):
    thread = Handle(store)
    thread.append_messages(3)
    with open_store(url) as other_instance:
        for number in range(1, 301):
            thread.commit(replace(make_message("m1", "x" * 10 * number)))
            if number % 40 == 0:
                assert read_all_records(other_instance) == [
                    make_message("m0"),
                    make_message("m1", "x" * 10 * number),
                    make_message("m2"),
                ]
    assert count_stored_bytes(tmp_path) < 100_000


@parametrize_backends("memory", "file")
def test_memory_does_not_grow_with_accessed_thread_count(url, monkeypatch):
    monkeypatch.setattr("threadstore.reference.stores.file.store._MAX_CACHED_ENTRIES", 100)
    store = open_store(url)

    def access_threads(numbers):
        for number in numbers:
            key = {"scopeKey": str(number), "threadId": "t"}
            thread = Handle(store, key)
            thread.append_messages(20, "x" * 500)
            store.list_threads({"scopeKey": str(number), "limit": 1})
            if store.name == "memory":
                thread.delete()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        assert -access_threads(range(20)) + access_threads(range(20, 80)) < 150_000
    finally:
        tracemalloc.stop()


@parametrize_backends("sqlite", *SERVERS)
def test_closed_store_raises_unavailable(store):
    store.close()
    with pytest.raises(StoreError, match="unavailable"):
        store.read_thread(KEY)
