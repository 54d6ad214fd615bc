"""`topology.*` and `admission.atomic`: references within a thread."""

from collections.abc import Callable

from threadstore.conformance.generators.probes import list_record_ids
from threadstore.conformance.records import (
    HOUR_MS,
    acquire,
    admit,
    delete,
    insert,
    message,
    moved_to_run,
    queued_item,
    release,
    replace,
    run,
    truncate,
    update,
)
from threadstore.conformance.rules import Rule
from threadstore.conformance.suites.directed.clients import StoreClient, ThreadClient
from threadstore.conformance.suites.directed.registry import check
from threadstore.schemas.values import JsonObject

ChangesFactory = Callable[[JsonObject], list[JsonObject]]


def _create_conversation(client: StoreClient) -> ThreadClient:
    """Create a thread with run r (input "in", output "out"), empty run s, and queued items q and p."""
    thread = client.create_thread()
    key = thread.key
    thread.insert_records("messages", "first")
    thread.commit(insert(run(key, "s")), insert(run(key, "r", ["in"])), insert(message(key, "in", "r")))
    thread.commit(insert(message(key, "out", "r", producer="model")), insert(message(key, "note")))
    thread.commit(
        insert(queued_item(key, "q", "qr", ["q1", "q2"])), insert(queued_item(key, "p", "pr", ["p1"]))
    )
    return thread


def _check_commits(
    client: StoreClient, refused: list[ChangesFactory], accepted: list[ChangesFactory]
) -> None:
    """Send every `refused` commit to the initial state, then apply the `accepted` commits in order."""
    thread = _create_conversation(client)
    for make_changes in refused:
        thread.expect_commit_refusal("invalid", *make_changes(thread.key))
    thread.check_full_thread()
    for make_changes in accepted:
        changes = make_changes(thread.key)
        thread.commit(*changes)
        thread.probe_invalid_changes(
            name
            for change in changes
            if "record" in change
            for name in list_record_ids(change["family"], change["record"])
        )
    thread.check_full_thread()


@check(Rule.TOPOLOGY_MESSAGES)
def message_id_is_unique_across_stored_and_queued(client: StoreClient) -> None:
    refused: list[ChangesFactory] = [
        lambda key: [insert(message(key, "q1"))],
        lambda key: [insert(message(key, "q2"))],
        lambda key: [insert(queued_item(key, "n", "nr", ["note"]))],
        lambda key: [insert(queued_item(key, "n", "nr", ["n1", "q2"]))],
        lambda key: [insert(queued_item(key, "n", "nr", ["n1", "n1"]))],
        lambda key: [replace(queued_item(key, "q", "qr", ["q1", "note"]))],
        lambda key: [replace(queued_item(key, "q", "qr", ["p1"]))],
        lambda key: [insert(queued_item(key, "n", "nr", ["n1"])), insert(message(key, "n1"))],
        lambda key: [
            insert(queued_item(key, "n", "nr", ["n1"])),
            insert(queued_item(key, "o", "or", ["n1"])),
        ],
    ]
    accepted: list[ChangesFactory] = [
        lambda key: [replace(queued_item(key, "q", "qr", ["q2", "q3"]))],
        lambda key: [insert(message(key, "q1"))],
        lambda key: [truncate("queuedItems", "q")],
        lambda key: [insert(message(key, "p1")), insert(message(key, "q3"))],
        lambda key: [truncate("messages", "note")],
        lambda key: [insert(queued_item(key, "n", "nr", ["note", "p1"]))],
    ]
    _check_commits(client, refused, accepted)


@check(Rule.TOPOLOGY_MESSAGES)
def message_references_stored_run(client: StoreClient) -> None:
    refused: list[ChangesFactory] = [
        *(
            lambda key, producer=producer: [insert(message(key, "n", "missing", producer=producer))]
            for producer in ("send", "trigger", "model", "lifecycle")
        ),
        lambda key: [insert(message(key, "n", "qr"))],
        lambda key: [insert(message(key, "n", "missing", transcript=False, context=False))],
        lambda key: [replace(message(key, "note", "missing"))],
        lambda key: [replace(message(key, "out", "missing", producer="model"))],
        lambda key: [delete("runs", "r")],
        lambda key: [delete("runs", "r"), delete("messages", "in")],
        lambda key: [truncate("runs", "s")],
        lambda key: [insert(message(key, "n", "s")), delete("runs", "s")],
    ]
    accepted: list[ChangesFactory] = [
        lambda key: [replace(message(key, "out", "s", producer="model"))],
        lambda key: [delete("runs", "r"), delete("messages", "in")],
        lambda key: [truncate("messages", "out")],
        lambda key: [truncate("runs", "s")],
    ]
    _check_commits(client, refused, accepted)


@check(Rule.TOPOLOGY_RUNS)
def run_references_own_stored_inputs(client: StoreClient) -> None:
    refused: list[ChangesFactory] = [
        *(lambda key, name=name: [insert(run(key, "n", [name]))] for name in ("missing", "in", "note")),
        lambda key: [replace(run(key, "r", ["in", "missing"]))],
        lambda key: [replace(run(key, "r", ["in", "out"]))],
        lambda key: [replace(run(key, "r", ["q1", "in"]))],
        lambda key: [replace(run(key, "s", ["in"], status="completed"))],
        lambda key: [delete("messages", "in")],
        lambda key: [truncate("messages", "in")],
        lambda key: [truncate("messages", "first")],
        lambda key: [replace(message(key, "in"))],
        lambda key: [replace(message(key, "in", "s"))],
        lambda key: [replace(message(key, "in", "r", producer="lifecycle"))],
        lambda key: [delete("messages", "in"), insert(message(key, "in", "s"))],
    ]
    accepted: list[ChangesFactory] = [
        lambda key: [replace(message(key, "in", "r", producer="trigger", transcript=False))],
        lambda key: [insert(message(key, "unlisted", "r"))],
        lambda key: [replace(run(key, "r", ["unlisted", "in"]))],
        lambda key: [replace(run(key, "r", ["unlisted"]))],
        lambda key: [delete("messages", "in")],
    ]
    _check_commits(client, refused, accepted)


@check(Rule.TOPOLOGY_RUNS, ["live", "expired"])
def run_lease_references_stored_run(client: StoreClient, state: str) -> None:
    thread = client.create_thread()
    thread.insert_records("runs", "first", "r")
    thread.commit(insert(queued_item(thread.key, "q", "queued")))
    for missing_run_id in ("missing", "queued"):
        thread.expect_commit_refusal("invalid", acquire("l", run_id=missing_run_id))
    thread.commit(acquire("l", 1 if state == "expired" else HOUR_MS, "r"))
    if state == "expired":
        thread.await_expiry()
    thread.expect_commit_refusal("invalid", delete("runs", "r"))
    thread.expect_commit_refusal("invalid", truncate("runs", "first"))
    thread.commit(delete("runs", "r"), acquire("admin") if state == "expired" else release("l"))


@check(Rule.TOPOLOGY_RUNS)
def no_other_reference_is_checked(client: StoreClient) -> None:
    thread = client.create_thread(parentThreadId="missing")
    error = {"code": "failed", "message": "no", "runId": "missing"}
    admission = {"queueItemId": "missing", "regeneratedFromRunId": "missing"}
    thread.commit(update(error=error), insert(run(thread.key, "r", error=error, admission=admission)))
    thread.commit(insert(run(thread.key, "s")), insert(queued_item(thread.key, "q", mode="steer")))
    thread.expect_ids("runs", "rs")


@check(Rule.TOPOLOGY_QUEUE)
def queued_run_id_is_unique(client: StoreClient) -> None:
    refused: list[ChangesFactory] = [
        lambda key: [insert(queued_item(key, "n", "s"))],
        lambda key: [insert(queued_item(key, "n", "r", mode="steer"))],
        lambda key: [insert(queued_item(key, "n", "qr"))],
        lambda key: [replace(queued_item(key, "q", "pr"))],
        lambda key: [replace(queued_item(key, "q", "s"))],
        lambda key: [insert(run(key, "qr"))],
        lambda key: [insert(queued_item(key, "n", "nr")), insert(run(key, "nr"))],
        lambda key: [insert(queued_item(key, "n", "nr")), insert(queued_item(key, "o", "nr"))],
    ]
    accepted: list[ChangesFactory] = [
        lambda key: [replace(queued_item(key, "q", "pr")), replace(queued_item(key, "p", "qr"))],
        lambda key: [replace(queued_item(key, "q", "nr"))],
        lambda key: [insert(run(key, "pr"))],
        lambda key: [delete("runs", "s"), insert(queued_item(key, "n", "s"))],
        lambda key: [truncate("queuedItems", "q")],
        lambda key: [insert(run(key, "qr")), insert(run(key, "s"))],
    ]
    _check_commits(client, refused, accepted)


@check(Rule.ADMISSION_ATOMIC, ["queue", "steer"])
def admission_appends_queued_messages(client: StoreClient, mode: str) -> None:
    thread = client.create_thread()
    key = thread.key
    active_run, item = run(key, "r", ["in"]), queued_item(key, "q", "qr", ["q2", "q1"], mode=mode)
    thread.commit(
        insert(active_run), insert(message(key, "in", "r")), insert(item), insert(queued_item(key, "p"))
    )
    thread.commit(insert(message(key, "later")))
    thread.expect_ids("messages", ["in", "later"])
    changes = admit(item, active_run if mode == "steer" else None)
    thread.expect_commit_refusal("invalid", *changes, insert(message(key, "later")))
    thread.expect_commit_refusal("invalid", *changes[1:])
    thread.expect_ids("queuedItems", "qp")
    client.expect_equal(thread.commit(*changes)["status"], "running")
    run_id = "r" if mode == "steer" else "qr"
    client.expect_equal(
        thread.read_records("messages")[2:], [moved_to_run(envelope, run_id) for envelope in item["messages"]]
    )
    thread.expect_ids("messages", ["in", "q2", "q1"] if mode == "steer" else ["q2", "q1"], runId=run_id)
    thread.expect_ids("queuedItems", "p")
    thread.expect_ids("runs", ["r"] if mode == "steer" else ["r", "qr"])
    thread.expect_commit_refusal("invalid", *changes)
    recalled_item = queued_item(key, "p")
    thread.commit(delete("queuedItems", "p"))
    thread.expect_commit_refusal("invalid", *admit(recalled_item))
