"""`identity.*`: distinct keys and ids never share data."""

from itertools import product

from threadstore.conformance.generators.ids import CONFUSABLE_IDS, EDGE_CASE_IDS, SEPARATORS
from threadstore.conformance.oracle.steps import (
    InstanceId,
    Revision,
    make_version_reference,
)
from threadstore.conformance.records import (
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
    text_part,
    truncate,
    update,
)
from threadstore.conformance.rules import Rule
from threadstore.conformance.suites.directed.clients import MISSING_THREAD_CODES, StoreClient
from threadstore.conformance.suites.directed.registry import check
from threadstore.schemas import FAMILIES
from threadstore.schemas.values import MAX_ID_LENGTH, JsonObject


def _make_scope_key(client: StoreClient, text: str, *, is_prefix: bool = False) -> str:
    """Return the session's scope key with `text`, truncated to fit, as its suffix or prefix."""
    max_text_length = MAX_ID_LENGTH - len(client.scope)
    return text[:max_text_length] + client.scope if is_prefix else client.scope + text[-max_text_length:]


def _check_key_isolation(client: StoreClient, keys: list[JsonObject]) -> None:
    """Create a thread with the same record ids under each key, then check and delete them one at a time."""
    threads = [client.bind_thread(key) for key in keys]
    for index, thread in enumerate(threads):
        client.expect_equal(thread.read_root(), None)
        thread.create(category=f"c{index}").populate_families("a", "b", f"own{index}")
        thread.commit(
            acquire(f"l{index}"), replace(message(thread.key, "a", "a", parts=[text_part(f"w{index}")]))
        )
    if "list" in client.capabilities:
        for scope in dict.fromkeys(key["scopeKey"] for key in keys):
            expected_ids = [key["threadId"] for key in keys if key["scopeKey"] == scope]
            client.expect_equal(
                sorted(root["threadId"] for root in client.list_threads(scopeKey=scope, limit=2)),
                sorted(expected_ids),
            )
    for index, thread in enumerate(threads):
        for family in FAMILIES:
            thread.expect_ids(family, ["a", "b", f"own{index}"])
        thread.expect_ids("messages", "a", runId="a")
        thread.commit(*(truncate(family, "b") for family in FAMILIES), release(f"l{index}"))
        thread.delete()


@check(Rule.IDENTITY_SCOPE, ["scopeKey", "threadId"])
def distinct_keys_are_isolated(client: StoreClient, differing_field: str) -> None:
    keys = [
        {**client.make_key(), differing_field: client.make_key(name, name)[differing_field]} for name in "bac"
    ]
    _check_key_isolation(client, keys)


@check(Rule.IDENTITY_SCOPE, ["scopeKey", "threadId"])
def references_do_not_resolve_across_keys(client: StoreClient, differing_field: str) -> None:
    thread = client.create_thread()
    other_thread = client.bind_thread(
        {**thread.key, differing_field: client.make_key("u", "b")[differing_field]}
    )
    key, foreign_key = other_thread.key, (thread.key["scopeKey"], thread.key["threadId"])
    foreign_version = make_version_reference(InstanceId(of=foreign_key), Revision(of=foreign_key))
    thread.populate_families("a")
    thread.commit(insert(message(thread.key, "in", "a")), acquire("l"))
    other_thread.expect_commit_refusal(MISSING_THREAD_CODES, update(), version=foreign_version)
    client.expect_refusal(MISSING_THREAD_CODES, "deleteThread", {**key, "expectedVersion": foreign_version})
    other_thread.create()
    for family in FAMILIES:
        for change in (replace(record(family, key, "a")), delete(family, "a"), truncate(family, "a")):
            other_thread.expect_commit_refusal("invalid", change)
    other_thread.expect_commit_refusal("invalid", insert(message(key, "m", "a")))
    other_thread.expect_commit_refusal("invalid", insert(run(key, "a", ["in"])))
    other_thread.expect_commit_refusal("invalid", acquire("own", run_id="a"))
    other_thread.expect_commit_refusal("lease_lost", require("l"))
    other_thread.commit(
        insert(message(key, "a-input")), insert(run(key, "a-run")), insert(queued_item(key, "q", "a", ["in"]))
    )
    other_thread.commit(delete("queuedItems", "q"), insert(run(key, "a")), acquire("l"))
    other_thread.commit(delete("runs", "a"))
    thread.check_full_thread()


@check(Rule.IDENTITY_SCOPE, SEPARATORS, is_sampled=True)
def concatenated_key_fields_do_not_collide(client: StoreClient, separator: str) -> None:
    scope, thread_id = client.scope, client.make_key("c")["threadId"]
    pairs = [(f"{scope}{separator}b", thread_id), (scope, f"b{separator}{thread_id}")]
    if separator == "/":
        pairs += [
            (scope, f"../{scope}b/{thread_id}"),
            (f"{scope}b", thread_id),
            (scope, f"{thread_id}/messages"),
            (scope, thread_id),
        ]
    _check_key_isolation(client, [{"scopeKey": scope, "threadId": name} for scope, name in pairs])
    # A thread id joined with a record id must not collide either.
    prefix_thread, extended_thread = (
        client.bind_thread({"scopeKey": scope, "threadId": name}).create()
        for name in (thread_id, f"{thread_id}{separator}b")
    )
    prefix_thread.populate_families(f"b{separator}c")
    extended_thread.populate_families("c")
    prefix_thread.check_full_thread()
    prefix_thread.delete()
    extended_thread.check_full_thread()


@check(Rule.IDENTITY_CHILDREN, FAMILIES)
def record_id_is_unique_within_family(client: StoreClient, family: str) -> None:
    thread = client.create_thread()
    key = thread.key
    thread.populate_families("a", "b")
    variant_record = {
        "messages": message(key, "a", transcript=False),
        "runs": run(key, "a", status="failed"),
        "queuedItems": queued_item(key, "a", "another-run", ["another-input"]),
    }[family]
    for duplicate in (record(family, key, "a"), record(family, key, "b"), variant_record):
        thread.expect_commit_refusal("invalid", insert(duplicate))
    thread.commit(replace(variant_record))
    thread.expect_commit_refusal("invalid", insert(record(family, key, "a")))
    for other_thread in (client.create_thread("u"), client.create_thread(scope="b")):
        other_thread.insert_records(family, "b", "a")
        other_thread.expect_ids(family, "ba")
    thread.expect_ids(family, "ab")
    thread.check_full_thread()


@check(Rule.IDENTITY_EXACT, EDGE_CASE_IDS, is_sampled=True)
def edge_case_id_works_in_every_field(client: StoreClient, text: str) -> None:
    key = {"scopeKey": _make_scope_key(client, text), "threadId": text}
    filter_fields = {"agent": text, "category": text, "parentThreadId": text}
    thread = client.bind_thread(key).create(**filter_fields)
    item = queued_item(key, text, text, [text])
    thread.commit(insert(item))
    thread.commit(
        *admit(item), acquire(text, run_id=text), update(error={"code": text, "message": "", "runId": text})
    )
    item = queued_item(key, text, "later-run", ["later-input"])
    thread.commit(
        insert(item),
        insert(message(key, "next", text)),
        insert(run(key, "next")),
        insert(queued_item(key, "next")),
    )
    thread.commit(
        require(text), replace(item), replace(message(key, text, text, context=False)), update(category=text)
    )
    for family in FAMILIES:
        thread.expect_ids(family, [text, "next"], limit=1)
    thread.expect_ids("messages", ["next", text], limit=1, runId=text, order="desc")
    if "list" in client.capabilities:
        client.bind_thread({**key, "threadId": "other"}).create(**filter_fields)
        thread.commit(renew(text))
        client.expect_equal(
            len(client.list_threads(scopeKey=key["scopeKey"], limit=1, **filter_fields)),
            2,
            "the number of threads",
        )
    other_scope_thread = client.bind_thread({**key, "scopeKey": client.make_key(scope="b")["scopeKey"]})
    other_scope_thread.create().commit(insert(message(other_scope_thread.key, text)))
    thread.commit(release(text), *(truncate(family, text) for family in FAMILIES))
    thread.check_full_thread()
    thread.delete()
    client.expect_equal(thread.read_root(), None)
    other_scope_thread.expect_ids("messages", [text])


@check(Rule.IDENTITY_EXACT, needs=("durable",))
def ids_survive_reopening(client: StoreClient) -> None:
    texts = client.random.sample(
        EDGE_CASE_IDS, min(len(EDGE_CASE_IDS), client.profile.scale_count(len(EDGE_CASE_IDS)))
    )
    for text in texts:
        thread = client.bind_thread({"scopeKey": client.scope, "threadId": text}).create(category=text)
        thread.commit(insert(run(thread.key, text)), insert(message(thread.key, text, text)), acquire(text))
    client.session.call("reopen", {})
    if "list" in client.capabilities:
        client.expect_equal(sorted(root["threadId"] for root in client.list_threads()), sorted(texts))
    for text in texts:
        thread = client.bind_thread({"scopeKey": client.scope, "threadId": text})
        thread.commit(require(text))
        thread.expect_ids("messages", [text], runId=text)


@check(Rule.IDENTITY_EXACT, list(product(CONFUSABLE_IDS, ["thread", "scope"])), is_sampled=True)
def confusable_keys_are_distinct(client: StoreClient, case: tuple[list[str], str]) -> None:
    texts, key_part = case
    if key_part == "thread":
        keys = [{"scopeKey": client.scope, "threadId": text} for text in texts]
    else:
        scopes = dict.fromkeys(
            _make_scope_key(client, text, is_prefix=text != text.lstrip()) for text in texts
        )
        keys = [
            {**client.make_key(), "scopeKey": scope}
            for scope in (*scopes, _make_scope_key(client, texts[0], is_prefix=True))
        ]
    _check_key_isolation(client, keys)


@check(Rule.IDENTITY_EXACT, CONFUSABLE_IDS, is_sampled=True)
def confusable_ids_are_distinct(client: StoreClient, texts: list[str]) -> None:
    thread = client.create_thread()
    key, first_id = thread.key, texts[0]
    thread.commit(insert(run(key, first_id)), insert(message(key, first_id, first_id)), acquire(first_id))
    for text in texts[1:]:
        for change in (renew(text), release(text), require(text)):
            thread.expect_commit_refusal("lease_lost", change)
        thread.expect_commit_refusal("invalid", insert(message(key, "orphan", text)))
        thread.expect_commit_refusal("invalid", replace(run(key, first_id, [text])))
        thread.expect_commit_refusal("invalid", delete("messages", text))
        thread.commit(insert(item := queued_item(key, text, text, [text])))
        thread.commit(*admit(item))
    thread.commit(
        *(insert(queued_item(key, text, f"r{index}", [f"m{index}"])) for index, text in enumerate(texts))
    )
    for text in texts:
        thread.expect_ids("messages", [text], runId=text)
    thread.commit(*(delete(family, first_id) for family in FAMILIES))
    for family in FAMILIES:
        thread.expect_ids(family, texts[1:], limit=2)
    if "list" in client.capabilities:
        for thread_index, text in enumerate(texts):
            client.create_thread(f"n{thread_index}", agent=text, category=text, parentThreadId=text)
        for (thread_index, text), field in product(enumerate(texts), ("agent", "category", "parentThreadId")):
            client.expect_equal(client.list_thread_names(**{field: text}), [f"n{thread_index}"])
