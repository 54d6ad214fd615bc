"""Each operation reads few rows in a long thread of a large scope, as counted by the database engine."""

import pytest

from tests.reference.stores.conftest import DURABLE, parametrize_backends
from tests.reference.stores.records import KEY, Handle, list_page, make_message, make_run, read_page
from threadstore.conformance.records import delete, insert, queued_item, replace, truncate
from threadstore.reference.stores.file import log
from threadstore.schemas import StoreError

RECORD_COUNT = 1000
"""Large enough that a scan reads several times as many rows as any indexed operation."""


def make_sqlite_counter(store, monkeypatch):
    """A row takes at least five steps of SQLite's virtual machine."""
    steps = []
    (connection,) = store._state.get_value().pool._idle
    connection.set_progress_handler(lambda: steps.append(1), 1)
    return lambda: len(steps) / 5


def make_file_counter(store, monkeypatch):
    frames = []
    read_frames = log.read_frames

    def read_and_count(file, start):
        for frame in read_frames(file, start):
            frames.extend([frame, *frame.written])
            yield frame

    monkeypatch.setattr(log, "read_frames", read_and_count)
    return lambda: len(frames)


def make_postgresql_counter(store, monkeypatch):
    query = (
        "SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class WHERE relname LIKE 'threadstore%'"
    )
    run_transaction, counts = store._database.run_transaction, []

    def transact_and_count(isolation, callback):
        def run_and_count(connection):
            before = connection.fetch_rows(query)[0][0]
            try:
                return callback(connection)
            finally:
                counts.append(connection.fetch_rows(query)[0][0] - before)

        return run_transaction(isolation, run_and_count)

    monkeypatch.setattr(store._database, "run_transaction", transact_and_count)
    return lambda: sum(counts)


def make_mongodb_counter(store, monkeypatch):
    database = store.collection.database
    database.command("profile", 2)
    namespace_filter = {"ns": store.collection.full_name}
    return lambda: sum(
        max(entry.get("keysExamined", 0), entry.get("docsExamined", 0))
        for entry in database.system.profile.find(namespace_filter)
    )


COUNTER_FACTORIES = {
    "sqlite": make_sqlite_counter,
    "file": make_file_counter,
    "postgresql": make_postgresql_counter,
    "mongodb": make_mongodb_counter,
}


def make_operations(thread, tag, page_query, list_query):
    store = thread.store

    def remove_referenced_run():
        with pytest.raises(StoreError, match="invalid"):
            thread.commit(delete("runs", "busy"))

    def create_and_delete_thread():
        Handle(store, {**KEY, "threadId": "brief"}).delete()

    admission = [delete("queuedItems", tag), insert(make_message(f"{tag}-in", run=tag, is_input=True))]
    return {
        "append": lambda: thread.append(tag, run="busy"),
        "replace": lambda: thread.commit(replace(make_message(tag, "longer", run="busy"))),
        "enqueue": lambda: thread.commit(insert(queued_item(KEY, tag, tag, [f"{tag}-in"]))),
        "admit": lambda: thread.commit(*admission, insert(make_run(tag, [f"{tag}-in"]))),
        "regenerate": lambda: thread.commit(truncate("messages", tag), truncate("runs", tag)),
        "refusal": remove_referenced_run,
        "create and delete": create_and_delete_thread,
        "last page": lambda: read_page(store, order="desc"),
        "deep page": lambda: read_page(store, **page_query),
        "context": lambda: read_page(store, view="context", order="desc"),
        "rare run": lambda: read_page(store, runId="rare", order="desc"),
        "rare run in a view": lambda: read_page(store, runId="rare", view="transcript", order="desc"),
        "busy run": lambda: read_page(store, runId="busy"),
        "runs": lambda: read_page(store, "runs"),
        "list visible": lambda: list_page(store),
        "list all": lambda: list_page(store, includeHidden=True),
        "list deep": lambda: list_page(store, includeHidden=True, **list_query),
        "list by agent": lambda: list_page(store, includeHidden=True, agent="rare"),
        "list by category": lambda: list_page(store, includeHidden=True, category="rare"),
        "list by parent": lambda: list_page(store, includeHidden=True, parentThreadId="rare"),
    }


@parametrize_backends(*DURABLE)
def test_no_operation_scans_whole_thread_or_scope(store, url, monkeypatch, request):
    rare = {"agent": "rare", "category": "rare", "parentThreadId": "rare"}
    Handle(store, {**KEY, "threadId": "rare"}, **rare)
    thread = Handle(store)
    thread.commit(
        insert(make_run("rare")), insert(make_run("busy")), insert(make_message("first", run="rare"))
    )
    thread.append("second", run="busy", context=False)

    def make_resume_queries(size):
        page_token = read_page(store, limit=size)["nextToken"]
        return {"token": page_token}, {"token": list_page(store, limit=size, includeHidden=True)["nextToken"]}

    # Plans are cached now, while the tables are nearly empty, and must still be right once they are not.
    for operation in make_operations(thread, "early", *make_resume_queries(1)).values():
        operation()
    thread.append_messages(RECORD_COUNT, run="busy", context=False)
    thread.commit(
        *(
            insert(queued_item(KEY, f"q{index}", f"next{index}", [f"held{index}"]))
            for index in range(RECORD_COUNT)
        )
    )
    for number in range(RECORD_COUNT):
        common = {"category": "common", "parentThreadId": "common", "listVisibility": "hidden"}
        Handle(store, {**KEY, "threadId": str(number)}, **common)
    resume_queries = make_resume_queries(RECORD_COUNT // 2)

    count_rows_read = COUNTER_FACTORIES[store.name](store, monkeypatch)
    for tag in ("late", "analysed"):
        for name, operation in make_operations(thread, tag, *resume_queries).items():
            before = count_rows_read()
            operation()
            assert count_rows_read() - before < RECORD_COUNT / 4, (tag, name)
        if store.name == "postgresql":
            with request.getfixturevalue("postgres").connect(url) as connection:
                connection.execute("ANALYZE")
    assert count_rows_read() > 20
