"""`version.*`: each commit adds one revision, and every write needs the current version."""

from threadstore.conformance.oracle.steps import (
    CURRENT_VERSION,
    InstanceId,
    Revision,
    make_version_reference,
)
from threadstore.conformance.records import (
    acquire,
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
from threadstore.conformance.suites.directed.clients import MISSING_THREAD_CODES, StoreClient
from threadstore.conformance.suites.directed.registry import check
from threadstore.schemas import FAMILIES
from threadstore.schemas.values import JsonObject

_WRONG_VERSIONS = [
    make_version_reference(revision=Revision(offset=-1)),
    make_version_reference(revision=Revision(offset=1)),
    make_version_reference(revision=Revision(offset=-2)),
    make_version_reference("another-instance"),
    make_version_reference(InstanceId(spelling="padded")),
    make_version_reference(InstanceId(spelling="prefix")),
]


@check(Rule.VERSION_ADVANCE)
def commit_increments_revision_by_one(client: StoreClient) -> None:
    thread = client.create_thread()
    key, root = thread.key, thread.read_root()
    commits = [
        [update(status="running")],
        [update(status="running")],
        [update()],
        [{"op": "updateThread", "set": {}, "unset": []}],
        *([insert(record(family, key, name)) for name in "abc"] for family in FAMILIES),
        *([replace(record(family, key, "a"))] for family in FAMILIES),
        *([delete(family, "a")] for family in FAMILIES),
        *([truncate(family, "b")] for family in FAMILIES),
        [acquire("l")],
        [renew("l")],
        [require("l")],
        [release("l")],
    ]
    for changes in commits:
        previous_root, root = root, thread.commit(*changes)
        client.expect_equal(
            root["version"],
            {**previous_root["version"], "revision": previous_root["version"]["revision"] + 1},
        )
        client.expect_equal(root["createdAt"], previous_root["createdAt"], "createdAt")
        client.expect_equal(thread.read_root(), root)


@check(Rule.VERSION_ADVANCE)
def reads_have_no_effect(client: StoreClient) -> None:
    thread = client.create_thread()
    root = thread.populate_families("a", "b")
    thread.await_tick()
    for _ in range(2):
        thread.check_full_thread()
        client.expect_equal(thread.read_root(), root)
    thread.commit(update())


@check(Rule.VERSION_CONFLICT, _WRONG_VERSIONS)
def write_with_wrong_version_is_refused(client: StoreClient, wrong_version: JsonObject) -> None:
    thread = client.create_thread()
    key = thread.key
    thread.populate_families("a")
    root = thread.commit(acquire("l"))
    # A one-character instance id has no prefix that is an id.
    codes = (
        "version_conflict",
        *(["invalid"] if len(root["version"]["threadInstanceId"]) in (1, 200) else []),
    )
    changes = [
        update(status="running"),
        update(metadata={}),
        update(),
        renew("l"),
        require("l"),
        release("l"),
    ]
    for family in FAMILIES:
        changes += [insert(record(family, key, "b")), replace(record(family, key, "a"))]
        changes += [delete(family, "a"), truncate(family, "a")]
    for change in changes:
        thread.expect_commit_refusal(codes, change, version=wrong_version)
    client.expect_refusal(codes, "deleteThread", {**thread.key, "expectedVersion": wrong_version})
    client.expect_equal(thread.read_root(), root)
    thread.commit(update())


@check(Rule.VERSION_CONFLICT)
def version_conflict_precedes_other_errors(client: StoreClient) -> None:
    thread = client.create_thread()
    key, stale_version = thread.key, make_version_reference(revision=Revision(offset=-1))
    applied_changes = [insert(message(key, "a")), acquire("l")]
    thread.commit(*applied_changes)
    thread.expect_commit_refusal("version_conflict", *applied_changes, version=stale_version)
    for change in (
        insert(message(key, "a")),
        insert(message(key, "b", "no-such-run")),
        replace(run(key, "missing")),
        delete("queuedItems", "missing"),
        truncate("messages", "missing"),
        acquire("other"),
        renew("other"),
        release("other"),
        require("other"),
    ):
        thread.expect_commit_refusal("version_conflict", change, version=stale_version)
    # The version check also precedes errors that are detectable from the request alone.
    duplicated_changes = [
        [change] * 2
        for family in FAMILIES
        for change in (insert(record(family, key, "b")), delete(family, "a"))
    ]
    for changes in (
        *duplicated_changes,
        [acquire("other"), acquire("other")],
        [release("l"), require("l")],
        [insert(queued_item(key, "q", "r", ["m", "m"]))],
        [insert(queued_item(key, "q", "r")), insert(run(key, "r"))],
    ):
        thread.expect_commit_refusal("version_conflict", *changes, version=stale_version)


@check(Rule.VERSION_CONFLICT)
def float_revision_is_accepted(client: StoreClient) -> None:
    thread = client.create_thread()
    float_version = make_version_reference(revision=Revision(spelling="float"))
    thread.commit(update(), version=float_version)
    thread.commit(update())
    client.expect_success("deleteThread", {**thread.key, "expectedVersion": float_version})


@check(Rule.VERSION_CONFLICT)
def write_to_missing_thread_is_refused(client: StoreClient) -> None:
    thread = client.bind_thread(client.make_key())
    for _ in range(2):
        thread.expect_commit_refusal(MISSING_THREAD_CODES, insert(message(thread.key, "a")))
        client.expect_refusal(
            MISSING_THREAD_CODES, "deleteThread", {**thread.key, "expectedVersion": CURRENT_VERSION}
        )
        client.expect_equal(thread.read_root(), None)
        thread.create().delete()


@check(Rule.VERSION_INCARNATION, ["real clock", "stopped clock"])
def recreated_thread_inherits_no_state(client: StoreClient, clock_mode: str) -> None:
    if clock_mode == "stopped clock" and "clock" in client.capabilities:
        client.advance_clock(0)
    thread, instance_ids = client.bind_thread(client.make_key()), set()
    for incarnation in range(1, 5):
        root = thread.create().read_root()
        instance_ids.add(root["version"]["threadInstanceId"])
        client.expect_equal(len(instance_ids), incarnation, "the number of distinct instance ids")
        client.expect_equal(
            {"lease", "title", "error", "category"} & set(root) == set(),
            True,
            "whether the root lacks lease, title, error and category",
        )
        for family in FAMILIES:
            thread.expect_ids(family, [])
        if incarnation > 1:
            thread.expect_commit_refusal(
                "version_conflict", update(), version=make_version_reference(InstanceId(lives_back=1))
            )
            thread.expect_commit_refusal("lease_lost", require("l"))
            thread.expect_commit_refusal("invalid", insert(message(thread.key, "c", "a")))
        if incarnation == 3:
            thread.commit(insert(message(thread.key, "a-input")), insert(run(thread.key, "b-run")))
        if incarnation < 3:
            thread.populate_families("a", "b")
            thread.commit(acquire("l"), update(title={"text": "Old", "source": "user"}, category="old"))
        if incarnation > 1:
            previous_version = make_version_reference(InstanceId(lives_back=1), Revision(lives_back=1))
            client.expect_refusal(
                "version_conflict", "deleteThread", {**thread.key, "expectedVersion": previous_version}
            )
        thread.delete()
