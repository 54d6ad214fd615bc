"""`thread.*`: creating, updating and deleting the root."""

from typing import Any

from threadstore.conformance.oracle.steps import (
    CURRENT_VERSION,
)
from threadstore.conformance.records import (
    acquire,
    insert,
    message,
    new_thread,
    release,
    replace,
    run,
    update,
    usage,
)
from threadstore.conformance.rules import Rule
from threadstore.conformance.suites.directed.clients import MISSING_THREAD_CODES, StoreClient
from threadstore.conformance.suites.directed.registry import check
from threadstore.schemas import FAMILIES
from threadstore.schemas.values import JsonObject

_OPTIONAL_FIELDS: JsonObject = {
    "parentThreadId": "no-such-thread",
    "category": "support",
    "title": {"text": "Hi", "source": "generated"},
}
_NON_DEFAULT_FIELDS: JsonObject = {
    "directExecutionAllowed": False,
    "listVisibility": "hidden",
    "metadata": {"a": "1"},
    "privateMetadata": {"b": "2"},
}
_UPDATE_VALUES: dict[str, tuple[Any, Any]] = {
    "status": ("waiting", "idle"),
    "title": ({"text": "One", "source": "user"}, {"text": "Two", "source": "generated"}),
    "error": ({"code": "a", "message": "one", "runId": "no-such-run"}, {"code": "b", "message": "two"}),
    "usage": (
        {**usage(5), "reasoningTokens": 1, "cacheReadTokens": 0, "cacheWriteTokens": 3},
        {**usage(2), "totalTokens": 1},
    ),
    "category": ("one", "two"),
    "listVisibility": ("hidden", "visible"),
    "directExecutionAllowed": (False, True),
    "metadata": ({"a": {"x": "1"}, "b": "2"}, {"a": {"y": "3"}}),
    "privateMetadata": ({"a": "1"}, {}),
}


def _omit_fields(root: JsonObject, *fields: str) -> JsonObject:
    return {field: value for field, value in root.items() if field not in fields}


def _omit_commit_fields(root: JsonObject) -> JsonObject:
    return _omit_fields(root, "version", "updatedAt")


@check(Rule.THREAD_CREATE, [{}, _NON_DEFAULT_FIELDS, _OPTIONAL_FIELDS])
def new_thread_has_only_requested_fields_and_defaults(client: StoreClient, fields: JsonObject) -> None:
    thread = client.bind_thread(client.make_key())
    request = new_thread(thread.key, **fields)
    root = client.expect_success("createThread", request)["thread"]
    zero_usage = {"inputTokens": 0, "outputTokens": 0, "totalTokens": 0}
    client.expect_equal(
        _omit_fields(root, "version", "createdAt", "updatedAt"),
        {**request, "status": "idle", "usage": zero_usage},
    )
    client.expect_equal(root["createdAt"], root["updatedAt"], "createdAt")
    client.expect_equal(thread.read_root(), root)
    for family in FAMILIES:
        thread.expect_ids(family, [])


@check(Rule.THREAD_CREATE, [{}, {**_NON_DEFAULT_FIELDS, **_OPTIONAL_FIELDS, "agent": "another"}])
def duplicate_create_has_no_effect(client: StoreClient, fields: JsonObject) -> None:
    thread = client.create_thread()
    client.expect_refusal("already_exists", "createThread", new_thread(thread.key, **fields))
    root = thread.populate_families("a")
    client.expect_refusal("already_exists", "createThread", new_thread(thread.key, **fields))
    client.expect_equal(thread.read_root(), root)
    thread.check_full_thread()


@check(Rule.THREAD_UPDATE, list(_UPDATE_VALUES))
def set_replaces_entire_field(client: StoreClient, field: str) -> None:
    thread = client.create_thread(**_OPTIONAL_FIELDS)
    previous_root = thread.commit(
        update(**{name: values[0] for name, values in _UPDATE_VALUES.items() if name != field})
    )
    for value in _UPDATE_VALUES[field]:
        client.expect_equal(
            _omit_commit_fields(thread.commit(update(**{field: value}))),
            {**_omit_commit_fields(previous_root), field: value},
        )
        thread.read_root()


@check(Rule.THREAD_UPDATE, ["title", "error", "category"])
def unset_is_idempotent(client: StoreClient, field: str) -> None:
    thread = client.create_thread()
    previous_root = thread.commit(update(**{name: values[0] for name, values in _UPDATE_VALUES.items()}))
    for _ in range(2):
        client.expect_equal(
            _omit_commit_fields(thread.commit(update(field))),
            _omit_fields(_omit_commit_fields(previous_root), field),
        )
        thread.read_root()


@check(Rule.THREAD_UPDATE)
def provider_derives_no_root_field(client: StoreClient) -> None:
    thread = client.create_thread()
    key = thread.key
    thread.commit(update(error={"code": "a", "message": "earlier"}))
    step = message(key, "m", "r", producer="model", usage=usage(7))
    root = thread.commit(insert(run(key, "r", usage=usage(9))), insert(step), acquire("l", run_id="r"))
    client.expect_equal([root["status"], root["usage"], "title" in root], ["idle", usage(), False])
    client.expect_equal("lease" in thread.commit(update(status="idle")), True, "whether the lease stays")
    root = thread.commit(update(status="running"), replace(run(key, "r", status="failed")))
    client.expect_equal("lease" in root and "error" in root, True, "whether the lease and the error stay")
    client.expect_equal(thread.commit(release("l"))["status"], "running")


@check(Rule.THREAD_DELETE, [False, True])
def delete_removes_all_records_regardless_of_lease(client: StoreClient, has_lease: bool) -> None:
    thread = client.create_thread()
    thread.populate_families("a", "b")
    if has_lease:
        thread.commit(acquire("l", run_id="a"), update(status="running"))
    thread.delete()
    client.expect_equal(thread.read_root(), None)
    thread.check_full_thread()
    client.expect_refusal(
        MISSING_THREAD_CODES, "deleteThread", {**thread.key, "expectedVersion": CURRENT_VERSION}
    )


@check(Rule.THREAD_DELETE)
def deleting_parent_preserves_child_threads(client: StoreClient) -> None:
    parent = client.create_thread("p")
    fields_by_name = {"plain": {}, "unusual": _NON_DEFAULT_FIELDS}
    children = [
        client.create_thread(name, parentThreadId=parent.key["threadId"], **fields_by_name[name])
        for name in fields_by_name
    ]
    roots = [child.populate_families("a") for child in children]
    parent.delete()
    for child, root in zip(children, roots, strict=True):
        client.expect_equal(child.read_root(), root)
        child.check_full_thread()
