"""`order.*`: each family is a list in insert order."""

from itertools import product

from threadstore.conformance.generators.random_records import RecordGenerator
from threadstore.conformance.oracle.steps import (
    Revision,
    make_version_reference,
)
from threadstore.conformance.records import (
    acquire,
    delete,
    insert,
    message,
    record,
    replace,
    truncate,
    update,
)
from threadstore.conformance.rules import Rule
from threadstore.conformance.suites.directed.clients import StoreClient
from threadstore.conformance.suites.directed.registry import check
from threadstore.schemas import FAMILIES, format_time
from threadstore.schemas.values import JsonObject


def _make_record_with_time(family: str, key: JsonObject, name: str, time: str) -> JsonObject:
    if family == "messages":
        return message(key, name, createdAt=time, updatedAt=time)
    return {**record(family, key, name), "createdAt": time}


@check(Rule.ORDER_INSERT, list(product(FAMILIES, ["one commit", "a commit each"])))
def order_is_independent_of_ids_and_times(client: StoreClient, case: tuple[str, str]) -> None:
    family, batching = case
    thread, ids = client.create_thread(), "mzakbycxdwev"
    seconds = (5, 5, 1, 9, 0, 0, 7, 3, 3, 8, 2, 4)
    changes = [
        insert(_make_record_with_time(family, thread.key, name, f"2025-01-01T00:00:0{second}.000Z"))
        for name, second in zip(ids, seconds, strict=True)
    ]
    for batch in [changes] if batching == "one commit" else [[change] for change in changes]:
        thread.commit(*batch)
    thread.expect_ids(family, ids)
    thread.expect_ids(family, reversed(ids), order="desc")


@check(Rule.ORDER_INSERT, FAMILIES)
def reinserted_record_is_last(client: StoreClient, family: str) -> None:
    thread = client.create_thread()
    thread.insert_records(family, *"abcd")
    thread.commit(delete(family, "a"), delete(family, "b"))
    thread.insert_records(family, "a")
    thread.expect_ids(family, "cda")
    thread.commit(delete(family, "c"), insert(record(family, thread.key, "c")))
    thread.expect_ids(family, "dac")


@check(Rule.ORDER_REPLACE, FAMILIES)
def replacement_preserves_only_position(client: StoreClient, family: str) -> None:
    thread = client.create_thread()
    key, generator = (
        thread.key,
        RecordGenerator(client.random, edge_case_probability=0, optional_probability=0.9),
    )
    thread.insert_records(family, *"abc")
    for name in "bab":
        default_record = record(family, key, name)
        full_record = {
            "messages": generator.generate_message(key, name),
            "runs": generator.generate_run(key, name, []),
            "queuedItems": generator.generate_queued_item(key, name, "another-run", ["x", "y"]),
        }[family]
        for replacement in (default_record, full_record, default_record):
            thread.commit(replace(replacement))
            actual_records = thread.read_records(family)
            client.expect_equal(
                actual_records,
                [replacement if other_id == name else record(family, key, other_id) for other_id in "abc"],
            )


@check(Rule.ORDER_REPLACE, FAMILIES)
def replacing_missing_id_is_invalid(client: StoreClient, family: str) -> None:
    thread = client.create_thread()
    thread.expect_commit_refusal("invalid", replace(record(family, thread.key, "a")))
    thread.populate_families("a", "b")
    thread.commit(delete(family, "a"))
    thread.expect_commit_refusal("invalid", replace(record(family, thread.key, "a")))
    thread.expect_ids(family, "b")


@check(Rule.ORDER_REMOVE, list(product(FAMILIES, ["delete", "truncate"])))
def removal_affects_only_selected_records(client: StoreClient, case: tuple[str, str]) -> None:
    family, op = case
    thread = client.create_thread()
    thread.populate_families(*"ebdacf")
    hidden_messages = [message(thread.key, name, transcript=False, context=False) for name in "df"]
    thread.commit(*map(replace, hidden_messages))
    steps = {
        "delete": [("d", "ebacf"), ("e", "bacf"), ("f", "bac")],
        "truncate": [("c", "ebda"), ("a", "ebd"), ("e", "")],
    }
    for name, remaining_ids in steps[op]:
        thread.commit(delete(family, name) if op == "delete" else truncate(family, name))
        for other_family in FAMILIES:
            thread.expect_ids(other_family, remaining_ids if other_family == family else "ebdacf")


@check(Rule.ORDER_REMOVE, FAMILIES)
def removing_missing_id_is_invalid(client: StoreClient, family: str) -> None:
    thread = client.create_thread()
    for remove in (delete, truncate):
        thread.expect_commit_refusal("invalid", remove(family, "a"))
    thread.populate_families("a", "b")
    thread.commit(delete(family, "a"))
    for remove in (delete, truncate):
        thread.expect_commit_refusal("invalid", remove(family, "a"))
        thread.expect_commit_refusal("invalid", remove(family, "b-input"))
    thread.expect_ids(family, "b")


@check(Rule.ORDER_INSERT, FAMILIES, is_expensive=True)
def order_survives_many_commits(client: StoreClient, family: str) -> None:
    """Commit often enough for positions and revisions to gain digits, and for logs to be compacted."""
    thread = client.create_thread()
    ids: list[str] = []
    # Just past 1,024 and 256, the usual sizes of counters and compaction intervals.
    commit_count = client.profile.scale_count(1100 if family == "messages" else 280)
    thread.populate_families("first")
    thread.commit(acquire("l"), update(title={"text": "Kept", "source": "user"}))
    for index in range(min(commit_count, 5000)):
        name = f"n{index * 37 % 10_007}"
        changes = [insert(record(family, thread.key, name))]
        if index % 3 == 1:
            changes = [
                replace(_make_record_with_time(family, thread.key, ids[len(ids) // 2], format_time(index)))
            ]
        elif index % 7 == 6:
            changes = [delete(family, ids.pop(len(ids) // 3))]
        else:
            ids.append(name)
        thread.commit(*changes)
        if index % 50 == 14:
            thread.read(**{family: {"limit": 3, "order": "desc"}})
    thread.expect_ids(family, ["first", *ids])
    thread.expect_commit_refusal("invalid", insert(record(family, thread.key, "first")))
    for revision_lag in (256, 1024):
        client.session.call(
            "commit",
            thread.make_commit_request(
                update(), version=make_version_reference(revision=Revision(offset=-revision_lag))
            ),
        )
    client.session.call("reopen", {})
    thread.check_full_thread()
