"""`atomic.*`: a commit applies all its changes in order, or none of them."""

from collections.abc import Callable
from itertools import permutations
from typing import Any

from threadstore.conformance.records import (
    HOUR_MS,
    acquire,
    admit,
    delete,
    insert,
    message,
    queued_item,
    record,
    release,
    renew,
    replace,
    require,
    run,
    truncate,
    update,
)
from threadstore.conformance.rules import Rule
from threadstore.conformance.suites.directed.clients import StoreClient
from threadstore.conformance.suites.directed.registry import check
from threadstore.schemas import FAMILIES, format_time
from threadstore.schemas.values import JsonObject

_FAILING_CHANGES: list[tuple[str, Callable[[JsonObject], Any]]] = [
    *(("invalid", lambda key, family=family: insert(record(family, key, "a"))) for family in FAMILIES),
    ("invalid", lambda key: replace(run(key, "missing"))),
    ("invalid", lambda key: delete("messages", "missing")),
    ("invalid", lambda key: truncate("queuedItems", "missing")),
    ("invalid", lambda key: insert(message(key, "orphan", "missing"))),
    ("invalid", lambda key: insert(run(key, "orphan", ["missing"]))),
    ("invalid", lambda key: insert(queued_item(key, "clash", "a"))),
    ("invalid", lambda key: {"op": "insert", "family": "runs", "record": {}}),
    ("lease_held", lambda key: acquire("other")),
    ("lease_lost", lambda key: renew("other")),
    ("lease_lost", lambda key: release("other")),
    ("lease_lost", lambda key: require("other")),
]


@check(Rule.ATOMIC_REJECTED, _FAILING_CHANGES)
def refused_commit_has_no_effect(client: StoreClient, case: tuple[str, Callable[[JsonObject], Any]]) -> None:
    code, make_failing_change = case
    thread = client.create_thread(category="kept")
    key = thread.key
    thread.populate_families(*"abcd")
    root = thread.commit(acquire("l"))
    valid_changes = [
        update("category", status="waiting", metadata={"k": "new"}, listVisibility="hidden"),
        renew("l", HOUR_MS),
        *(change for family in FAMILIES for change in (delete(family, "b"), truncate(family, "c"))),
        *(insert(record(family, key, "new")) for family in FAMILIES),
        replace(message(key, "a", "a", context=False)),
        replace(run(key, "a", ["a"], status="failed")),
        replace(queued_item(key, "a", "moved", ["moved"])),
    ]
    thread.expect_commit_refusal(code, *valid_changes, make_failing_change(key))
    client.expect_equal(thread.read_root(), root)
    for family in FAMILIES:
        client.expect_equal(thread.read_records(family), [record(family, key, name) for name in "abcd"])
    thread.expect_ids("messages", "abcd", view="context")
    thread.expect_ids("messages", [], runId="a")
    thread.expect_commit_refusal("invalid", insert(message(key, "b-input")))
    thread.commit(update())
    thread.check_full_thread()
    thread.commit(*valid_changes)
    thread.check_full_thread()


@check(Rule.ATOMIC_REJECTED, [delete, truncate])
def refused_commit_preserves_references(
    client: StoreClient, remove: Callable[[str, str], JsonObject]
) -> None:
    thread = client.create_thread()
    key = thread.key
    thread.commit(
        insert(run(key, "r", ["in"])), insert(message(key, "in", "r")), insert(queued_item(key, "q"))
    )
    removals = [remove("messages", "in"), remove("runs", "r"), remove("queuedItems", "q")]
    for changes in (
        [*removals, delete("runs", "missing")],
        [*removals, insert(message(key, "m", "missing"))],
    ):
        thread.expect_commit_refusal("invalid", *changes)
        for change in (*removals[:2], insert(run(key, "q-run")), insert(message(key, "q-input"))):
            thread.expect_commit_refusal("invalid", change)
    thread.commit(*removals)


@check(Rule.ATOMIC_SEQUENCE, FAMILIES)
def change_observes_earlier_changes(client: StoreClient, family: str) -> None:
    thread = client.create_thread()
    a, b, c = (record(family, thread.key, name) for name in "abc")
    modified_record = (
        message(thread.key, "a", context=False)
        if family == "messages"
        else {**a, "createdAt": format_time(0)}
    )
    thread.expect_commit_refusal("invalid", replace(a), insert(a))
    thread.expect_commit_refusal("invalid", insert(a), insert(a))
    thread.expect_commit_refusal("invalid", insert(a), delete(family, "a"), replace(a))
    thread.commit(insert(a), insert(b), replace(modified_record), insert(c), delete(family, "b"))
    client.expect_equal(thread.read_records(family), [modified_record, c])
    thread.expect_commit_refusal("invalid", delete(family, "a"), delete(family, "a"))
    thread.expect_commit_refusal("invalid", truncate(family, "a"), replace(c))
    thread.commit(replace(modified_record), insert(b), truncate(family, "c"), insert(b), replace(a))
    client.expect_equal(thread.read_records(family), [a, b])
    thread.commit(replace(modified_record), delete(family, "a"), insert(c), insert(a), truncate(family, "a"))
    thread.expect_ids(family, "bc")


@check(Rule.ATOMIC_SEQUENCE)
def root_and_lease_changes_apply_in_order(client: StoreClient) -> None:
    thread = client.create_thread()
    root = thread.commit(
        update(category="one", status="running"), update("category"), update(metadata={"k": "v"})
    )
    client.expect_equal([root.get("category"), root["status"]], [None, "running"])
    client.expect_equal(
        thread.commit(update("category"), update(category="two"), update(category="three"))["category"],
        "three",
    )
    thread.expect_commit_refusal("lease_lost", require("l"), acquire("l"))
    thread.commit(acquire("l"), require("l"), renew("l"))
    thread.expect_commit_refusal("lease_lost", release("l"), require("l"))
    thread.expect_commit_refusal("lease_held", acquire("next"), release("l"))
    client.expect_equal(
        thread.commit(require("l"), release("l"), acquire("next"))["lease"]["leaseId"], "next"
    )


@check(Rule.ATOMIC_SEQUENCE)
def topology_applies_only_to_final_state(client: StoreClient) -> None:
    thread = client.create_thread()
    key = thread.key
    additions = [insert(message(key, "in", "r")), insert(run(key, "r", ["in"])), acquire("l", run_id="r")]
    removal_changes = [delete("messages", "in"), delete("runs", "r"), release("l")]
    for addition_order, removal_order in zip(
        permutations(additions), permutations(removal_changes), strict=True
    ):
        thread.commit(*addition_order)
        thread.commit(*removal_order)
    thread.commit(insert(message(key, "orphan", "missing")), delete("messages", "orphan"))
    thread.commit(insert(run(key, "r", ["missing"])), replace(run(key, "r")))
    item = queued_item(key, "q")
    thread.commit(insert(item))
    thread.commit(*reversed(admit(item)))
    thread.commit(delete("runs", "q-run"), insert(run(key, "q-run", ["q-input"])))
    thread.expect_ids("runs", ["r", "q-run"])
