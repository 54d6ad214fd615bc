"""Collection options, URL options, foreign data, and writes too large for one document or transaction."""

import random
from concurrent.futures import ThreadPoolExecutor

import orjson
import pytest

from tests.reference.stores import golden
from tests.reference.stores.backends import (
    create_store,
    get_refusal_message,
    reopen_and_read_ids,
    restore_sample,
)
from tests.reference.stores.conftest import MONGO, parametrize_backends
from tests.reference.stores.records import (
    KEY,
    LISTING,
    Handle,
    make_commit_request,
    make_message,
    make_run,
    read_all_records,
    read_message_ids,
)
from threadstore.conformance.records import delete, insert, queued_item, replace, truncate, update
from threadstore.reference import open_store, reset_store
from threadstore.schemas import StoreError

pytestmark = parametrize_backends(MONGO)

CASE_INSENSITIVE = {"locale": "en", "strength": 2}


@pytest.fixture
def database(mongo, url):
    with mongo.connect(url) as client:
        yield client.get_database()
        client.drop_database(client.get_database())


@pytest.fixture
def small_steps(monkeypatch):
    monkeypatch.setattr("threadstore.reference.stores.mongodb.writes._MAX_STEP_NAMES", 3)


def make_long_id(index):
    """Return an id of 200 code points and almost 800 bytes."""
    return f"{index:06}".rjust(200, "\U0001f600")


@pytest.mark.parametrize("options", [{"collation": CASE_INSENSITIVE}, {"capped": True, "size": 4096}])
def test_collection_with_an_unsafe_option_is_refused(url, database, options):
    database.create_collection("threadstore_data", **options)
    assert f"has the option {next(iter(options))}" in get_refusal_message(url)
    assert database.threadstore_data.count_documents({}) == 0


def test_format_1_sample_with_a_collation_opens_after_the_documented_copy(url, database):
    database.create_collection("threadstore_data", collation=CASE_INSENSITIVE)
    restore_sample(url)
    assert "collation" in get_refusal_message(url)
    database.threadstore_data.rename("threadstore_old")
    database.threadstore_old.aggregate([{"$out": "threadstore_data"}])
    with open_store(url) as store:
        assert read_all_records(store) == golden.MESSAGES
        assert store.read_thread({**KEY, "scopeKey": KEY["scopeKey"].upper()})["thread"] is None


@pytest.mark.parametrize(
    "options",
    [
        "readPreference=secondary",
        "readPreference=secondary&readPreferenceTags=region:none&maxStalenessSeconds=120",
        "readConcernLevel=linearizable&w=0",
    ],
)
def test_url_read_and_write_options_change_nothing(url, options, monkeypatch):
    monkeypatch.setattr("threadstore.reference.stores.mongodb.database._IDLE_TIMEOUT_SECONDS", 0.1)
    with open_store(f"{url}?{options}") as store, open_store(url) as stalled_store:
        thread = Handle(store)
        with stalled_store.collection.database.client.start_session() as session:
            session.start_transaction()
            stalled_store.collection.update_one({"hidden": False}, {"$set": {"x": 1}}, session=session)
            root = thread.append("m")
        assert (read_message_ids(store), store.list_threads(LISTING)["items"]) == (["m"], [root])
    reset_store(f"{url}?{options}")


def stop_after_steps(monkeypatch, step_count):
    """Make the step after the first `step_count` fail once, as if the client had died."""
    from threadstore.reference.stores.mongodb.writes import ThreadWriter

    run_pending_step, remaining = ThreadWriter.run_pending_step, iter(range(step_count, -1000, -1))

    def run_or_fail(writer):
        if next(remaining) == 0:
            raise KeyboardInterrupt
        return run_pending_step(writer)

    monkeypatch.setattr(ThreadWriter, "run_pending_step", run_or_fail)


@pytest.mark.usefixtures("small_steps")
@pytest.mark.parametrize("step_count", range(5))
@pytest.mark.parametrize("next_operation", ["read", "commit"])
def test_next_operation_finishes_an_abandoned_commit(store, url, monkeypatch, step_count, next_operation):
    thread = Handle(store)
    thread.append_messages(6)
    stop_after_steps(monkeypatch, step_count)
    with pytest.raises(KeyboardInterrupt):
        new_messages = [insert(make_message(message_id)) for message_id in ("m5", "a", "b", "c")]
        thread.commit(replace(make_message("m0", "new")), truncate("messages", "m2"), *new_messages)
    expected = [make_message("m0", "new"), *map(make_message, ["m1", "m5", "a", "b", "c"])]
    with open_store(url) as other_instance:
        (root,) = other_instance.list_threads(LISTING)["items"]
        assert root["version"]["revision"] == 2
        if next_operation == "commit":
            other_instance.commit(
                make_commit_request(root, delete("messages", expected.pop()["message"]["id"]))
            )
        assert read_all_records(other_instance) == expected
    assert store.collection.count_documents({}) == len(expected) + 2


@pytest.mark.usefixtures("small_steps")
@pytest.mark.parametrize("step_count", range(3))
def test_next_operation_finishes_an_abandoned_delete(store, monkeypatch, step_count):
    thread = Handle(store)
    thread.append_messages(10)
    stop_after_steps(monkeypatch, step_count)
    with pytest.raises(KeyboardInterrupt):
        thread.delete()
    assert store.list_threads({**LISTING, "includeHidden": True})["items"] == []
    Handle(store).append("m9")
    assert (read_message_ids(store), store.collection.count_documents({})) == (["m9"], 3)


@pytest.mark.usefixtures("small_steps")
@pytest.mark.parametrize("next_operation", ["commit", "delete"])
def test_steps_of_an_uncommitted_write_are_never_run(store, monkeypatch, next_operation):
    def raise_interrupt(session):
        raise KeyboardInterrupt

    thread = Handle(store)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("threadstore.reference.stores.mongodb.database._commit_transaction", raise_interrupt)
        thread.append_messages(9, "uncommitted")
    assert (read_message_ids(store), store.collection.count_documents({})) == ([], 5)
    if next_operation == "commit":
        thread.append_messages(4)
        assert read_all_records(store) == [make_message(f"m{index}") for index in range(4)]
        assert store.collection.count_documents({}) == 6
    else:
        thread.delete()
        assert store.collection.distinct("_id") == ["format"]


@pytest.mark.slow
def test_stepped_writes_conform(url, monkeypatch):
    from threadstore.conformance import verify

    monkeypatch.setattr("threadstore.reference.stores.mongodb.writes._MAX_STEP_NAMES", 2)
    only = ["atomic.*", "order.*", "topology.*", "admission.*", "thread.delete"]
    report = verify(lambda: open_store(url), profile="quick", seed=1, only=only, timeout=60, failures=None)
    assert {rule["status"] for rule in report["rules"]} - {"skipped"} == {"pass"}


@pytest.mark.usefixtures("small_steps")
def test_readers_never_see_part_of_a_stepped_commit(store):
    def append_batches():
        for batch_index in range(8):
            thread.commit(*(insert(make_message(f"{batch_index}-{index}")) for index in range(10)))

    thread = Handle(store)
    with ThreadPoolExecutor(1) as executor:
        writer = executor.submit(append_batches)
        while not writer.done():
            result = store.read_thread({**KEY, "messages": {"limit": 1000}})
            assert len(result["messages"]["items"]) == 10 * result["thread"]["version"]["revision"]
        writer.result()
    assert len(read_message_ids(store)) == 80


@pytest.mark.exhaustive
def test_commit_at_the_limits_of_changes_and_bytes(store, database):
    thread, ids = Handle(store), [f"{index:0200}" for index in range(100_000)]
    text = "x" * (64 * 2**20 // len(ids) - len(orjson.dumps(make_message(ids[0], ""))))
    thread.commit(*(insert(make_message(message_id, text)) for message_id in ids))
    assert read_message_ids(store) == ids
    thread.commit(truncate("messages", ids[1]))
    assert database.threadstore_data.count_documents({}) == 3


@pytest.mark.slow
def test_commit_of_the_largest_records_and_root(store, database):
    text = random.Random(0).randbytes(15 * 2**19 - 500).hex()
    records = [
        *(make_message(f"m{index}", text) for index in range(4)),
        make_message("m4", text[: 4 * 2**20 - 9000]),
    ]
    thread = Handle(store)
    thread.commit(*map(insert, records), update(metadata={"text": text}))
    assert read_all_records(store) == records
    thread.delete()
    assert database.threadstore_data.distinct("_id") == ["format"]


@pytest.mark.slow
def test_removing_more_run_ids_than_fit_in_one_command(store, database):
    thread, run_ids = Handle(store), list(map(make_long_id, range(22_000)))
    thread.commit(
        *(insert(make_run(run_id)) for run_id in run_ids), insert(make_message("m", run=run_ids[-1]))
    )
    with pytest.raises(StoreError, match="removed run"):
        thread.commit(truncate("runs", run_ids[0]))
    thread.commit(delete("messages", "m"), truncate("runs", run_ids[0]))
    assert database.threadstore_data.count_documents({}) == 2


@pytest.mark.slow
def test_records_whose_message_ids_overflow_a_document(store, database):
    ids = list(map(make_long_id, range(11_000)))
    item, thread = queued_item(KEY, "item", "run", ids), Handle(store)
    thread.commit(insert(item))
    thread.commit(replace(item))
    assert read_all_records(store, family="queuedItems") == [item]
    for record in (make_message(ids[0]), make_message(ids[-1]), make_run("run")):
        with pytest.raises(StoreError, match="would be a duplicate"):
            thread.commit(insert(record))

    thread.commit(delete("queuedItems", "item"), *map(insert, item["messages"]), insert(make_run("run", ids)))
    assert read_all_records(store, family="runs") == [make_run("run", ids)]
    with pytest.raises(StoreError, match="not a stored input"):
        thread.commit(delete("messages", ids[-1]))
    assert database.threadstore_data.count_documents({}) == len(ids) + 3


@pytest.mark.parametrize("action", [open_store, reset_store])
@pytest.mark.parametrize("document", [{"_id": 7}, {"_id": "format", "paper": "A4"}])
def test_foreign_collection_is_refused_and_unchanged(url, database, action, document):
    database.threadstore_data.insert_one(document)
    assert "not a store's" in get_refusal_message(url, action)
    assert list(database.threadstore_data.find()) == [document]


@pytest.mark.parametrize("document", [{"_id": 7}, {"_id": "theirs", "schema": 1}, {"_id": "a\nb"}])
def test_reset_refuses_a_collection_with_a_foreign_document(url, database, document):
    create_store(url)
    database.threadstore_data.insert_one(document)
    assert "not a store's" in get_refusal_message(url, reset_store)
    assert reopen_and_read_ids(url) == ["m"]


def test_reset_refuses_a_view(url, database):
    create_store(url)
    database.threadstore_data.rename("archive")
    database.create_collection("threadstore_data", viewOn="archive")
    assert "is a view" in get_refusal_message(url, reset_store)
    assert "threadstore_data" in database.list_collection_names()
