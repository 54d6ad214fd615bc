"""`read.*` and `visibility.*`: what a read selects."""

from itertools import combinations

from threadstore.conformance.generators.random_records import RecordGenerator
from threadstore.conformance.records import insert, message, queued_item, record, replace, update
from threadstore.conformance.rules import Rule
from threadstore.conformance.suites.directed.clients import StoreClient, ThreadClient
from threadstore.conformance.suites.directed.registry import check
from threadstore.schemas import FAMILIES
from threadstore.schemas.values import JsonObject


def _make_visibility_inserts(
    thread: ThreadClient, run_id: str | None = None, prefix: str = ""
) -> list[JsonObject]:
    flags = {
        "both": (True, True),
        "transcript": (True, False),
        "context": (False, True),
        "neither": (False, False),
    }
    return [
        insert(message(thread.key, prefix + name, run_id, transcript=transcript, context=context))
        for name, (transcript, context) in flags.items()
    ]


@check(Rule.READ_SELECTIVE)
def result_has_only_requested_pages(client: StoreClient) -> None:
    thread = client.bind_thread(client.make_key())
    subsets = [subset for size in range(4) for subset in combinations(FAMILIES, size)]
    for thread_state in ("missing", "empty", "filled"):
        if thread_state == "empty":
            thread.create()
        elif thread_state == "filled":
            thread.populate_families("a")
        for subset in subsets:
            result = thread.read(**{family: {"limit": 5} for family in subset})
            expected_keys = ["observedAt", "thread", *(() if thread_state == "missing" else subset)]
            client.expect_equal(sorted(result), sorted(expected_keys), "the set of keys")
            client.expect_equal(
                result["thread"] is None, thread_state == "missing", "whether the thread is null"
            )


@check(Rule.READ_SELECTIVE)
def queries_of_one_read_are_independent(client: StoreClient) -> None:
    thread = client.create_thread()
    thread.populate_families(*"abc")
    thread.commit(insert(message(thread.key, "d", "b", transcript=False)))
    messages = {"limit": 1, "order": "desc", "view": "context", "runId": "b"}
    result = thread.read(messages=messages, runs={"limit": 3}, queuedItems={"limit": 2, "order": "desc"})
    first_items = [result[family]["items"][0] for family in FAMILIES]
    client.expect_equal(
        [first_items[0]["message"]["id"], first_items[1]["runId"], first_items[2]["queueItemId"]],
        ["d", "a", "c"],
    )


@check(Rule.READ_SNAPSHOT)
def root_and_pages_show_one_version(client: StoreClient) -> None:
    thread = client.create_thread()
    latest_record_queries = {family: {"limit": 1, "order": "desc"} for family in FAMILIES}
    for name in "abc":
        root = thread.commit(
            *(insert(record(family, thread.key, name)) for family in FAMILIES), update(category=name)
        )
        result = thread.read(**latest_record_queries)
        client.expect_equal(result["thread"], root)
        for family in FAMILIES:
            client.expect_equal(result[family]["items"], [record(family, thread.key, name)])


@check(Rule.VISIBILITY_VIEWS)
def view_filters_by_visibility_flag(client: StoreClient) -> None:
    thread = client.create_thread()
    thread.commit(*_make_visibility_inserts(thread))
    thread.expect_ids("messages", ["both", "transcript", "context", "neither"])
    thread.expect_ids("messages", ["both", "transcript", "context", "neither"], view="raw")
    thread.expect_ids("messages", ["both", "transcript"], view="transcript")
    thread.expect_ids("messages", ["context", "both"], view="context", order="desc")
    thread.commit(
        replace(message(thread.key, "both", transcript=False, context=False)),
        replace(message(thread.key, "neither")),
        replace(message(thread.key, "transcript", transcript=False)),
    )
    thread.expect_ids("messages", ["neither"], view="transcript")
    thread.expect_ids("messages", ["transcript", "context", "neither"], view="context")


@check(Rule.VISIBILITY_VIEWS)
def view_depends_only_on_visibility_flag(client: StoreClient) -> None:
    thread, generator = client.create_thread(), RecordGenerator(client.random, edge_case_probability=0)
    thread.insert_records("runs", "r")
    envelopes = [
        generator.generate_message(thread.key, f"m{index}", "r" if index % 4 else None) for index in range(80)
    ]
    thread.commit(*map(insert, envelopes))
    for view in ("transcript", "context"):
        thread.expect_ids(
            "messages",
            [envelope["message"]["id"] for envelope in envelopes if envelope["visibility"][view]],
            view=view,
        )


@check(Rule.VISIBILITY_RUN)
def run_id_filters_view(client: StoreClient) -> None:
    thread = client.create_thread()
    key = thread.key
    thread.insert_records("runs", "r", "s")
    thread.commit(
        *_make_visibility_inserts(thread, "r"),
        *_make_visibility_inserts(thread, "s", "s-"),
        insert(message(key, "admin")),
    )
    thread.commit(insert(queued_item(key, "q", "queued")))
    thread.expect_ids("messages", ["both", "transcript", "context", "neither"], runId="r")
    thread.expect_ids("messages", ["s-both", "s-context"], runId="s", view="context")
    for absent_run_id in ("no-such-run", "queued"):
        thread.expect_ids("messages", [], runId=absent_run_id)
    thread.commit(
        replace(message(key, "both", "s", producer="model")),
        replace(message(key, "transcript")),
        replace(message(key, "admin", "r", producer="lifecycle")),
    )
    thread.expect_ids("messages", ["context", "neither", "admin"], runId="r")
    thread.expect_ids("messages", ["both", "s-both", "s-transcript"], runId="s", view="transcript")
