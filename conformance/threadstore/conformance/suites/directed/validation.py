"""`validate.*`: malformed requests are refused and have no effect."""

from collections.abc import Callable
from itertools import product
from typing import Any

from threadstore.conformance.generators.broken_parts import BROKEN_PARTS
from threadstore.conformance.generators.malformed import (
    generate_malformed_values,
    make_full_record,
    make_full_thread,
    make_full_update,
)
from threadstore.conformance.generators.random_records import RecordGenerator
from threadstore.conformance.oracle.steps import CURRENT_VERSION
from threadstore.conformance.records import (
    acquire,
    delete,
    insert,
    message,
    moved_to_run,
    queued_item,
    release,
    renew,
    replace,
    require,
    run,
    text_part,
    truncate,
    update,
    usage,
)
from threadstore.conformance.rules import Rule
from threadstore.conformance.suites.directed.clients import MISSING_THREAD_CODES, StoreClient, ThreadClient
from threadstore.conformance.suites.directed.registry import check
from threadstore.conformance.support.json_paths import iterate_leaves, replace_at_path
from threadstore.schemas import FAMILIES, format_time
from threadstore.schemas.values import JsonObject


def _expect_invalid_requests(
    client: StoreClient, op: str, requests: list[JsonObject], extra_codes: tuple[str, ...] = ()
) -> None:
    """Expect `invalid` or one of `extra_codes` for each request. `quick` samples long lists to save time."""
    if client.profile.scale_factor < 1 and len(requests) > 20:
        requests = client.random.sample(requests, client.profile.scale_count(len(requests)))
    for request in requests:
        client.expect_refusal(("invalid", *extra_codes), op, request)


def _expect_invalid_changes(thread: ThreadClient, changes: Any, extra_codes: tuple[str, ...] = ()) -> None:
    _expect_invalid_requests(
        thread.client, "commit", [thread.make_commit_request(change) for change in changes], extra_codes
    )
    thread.check_full_thread()


@check(Rule.VALIDATE_SHAPE)
def malformed_create_is_invalid(client: StoreClient) -> None:
    thread = client.bind_thread(client.make_key())
    request = make_full_thread(thread.key)
    root_only_fields = {
        "status": "idle",
        "usage": usage(),
        "createdAt": format_time(0),
        "error": {"code": "a", "message": ""},
    }
    _expect_invalid_requests(
        client,
        "createThread",
        [
            *generate_malformed_values(request),
            *({**request, name: root_only_fields[name]} for name in root_only_fields),
        ],
    )
    client.expect_equal(thread.read_root(), None)
    client.expect_success("createThread", request)


@check(Rule.VALIDATE_SHAPE)
def malformed_read_is_invalid(client: StoreClient) -> None:
    thread = client.bind_thread(client.make_key())
    query = {"limit": 1, "order": "asc"}
    request = {
        **thread.key,
        "messages": {**query, "view": "raw", "runId": "r"},
        "runs": query,
        "queuedItems": query,
    }
    requests = list(generate_malformed_values(request, optional=frozenset({*FAMILIES, "runId"})))
    requests += [
        {**thread.key, family: {**query, **extra}}
        for family in FAMILIES[1:]
        for extra in ({"view": "raw"}, {"runId": "r"})
    ]
    _expect_invalid_requests(client, "readThread", requests[::5])
    thread.create().populate_families("r")
    _expect_invalid_requests(client, "readThread", requests)
    token_requests = [
        {**thread.key, family: {**query, "token": token}} for family in FAMILIES for token in ("", None, 7)
    ]
    _expect_invalid_requests(client, "readThread", token_requests, ("invalid_token",))
    client.expect_success("readThread", request)


@check(Rule.VALIDATE_SHAPE, needs=("list",))
def malformed_listing_is_invalid(client: StoreClient) -> None:
    client.create_thread()
    request = {
        "scopeKey": client.scope,
        "limit": 1,
        "includeHidden": True,
        "agent": "a",
        "category": "c",
        "parentThreadId": "p",
    }
    _expect_invalid_requests(
        client,
        "listThreads",
        [*generate_malformed_values(request, optional=frozenset({"agent"})), {**request, "order": "asc"}],
    )
    _expect_invalid_requests(
        client, "listThreads", [{**request, "token": token} for token in ("", None, 7)], ("invalid_token",)
    )
    client.expect_success("listThreads", request)


@check(Rule.VALIDATE_SHAPE, ["commit", "deleteThread"])
def malformed_key_or_version_is_refused(client: StoreClient, op: str) -> None:
    thread = client.create_thread()
    request = (
        thread.make_commit_request(update())
        if op == "commit"
        else {**thread.key, "expectedVersion": CURRENT_VERSION}
    )
    for malformed_value in generate_malformed_values(request):
        has_same_target = all(
            malformed_value.get(field) == request[field]
            for field in ("scopeKey", "threadId", "expectedVersion")
        )
        client.expect_refusal(
            ("invalid", *(() if has_same_target else MISSING_THREAD_CODES)), op, malformed_value
        )
    client.expect_success(op, request)


@check(Rule.VALIDATE_SHAPE)
def malformed_update_is_invalid(client: StoreClient) -> None:
    thread = client.create_thread()
    root = thread.read_root()
    immutable_fields = ("agent", "threadId", "scopeKey", "createdAt", "updatedAt")
    changes = [
        *(update(**{field: root[field]}) for field in immutable_fields),
        update(parentThreadId="p"),
        update(version=CURRENT_VERSION),
        update(category=""),
        update(category=None),
        *(update(field) for field in ("status", "metadata", "usage", "lease", "parentThreadId", "agent")),
        *(
            update(field, **{field: value})
            for field, value in (("category", "c"), ("title", {"text": "", "source": "user"}))
        ),
        update("error", error={"code": "a", "message": ""}),
    ]
    _expect_invalid_changes(thread, changes)
    _expect_invalid_changes(thread, generate_malformed_values(make_full_update()))
    thread.commit(make_full_update())


@check(Rule.VALIDATE_SHAPE)
def malformed_removal_or_lease_change_is_invalid(client: StoreClient) -> None:
    thread = client.create_thread()
    thread.populate_families("r")
    acquire_changes = [
        *generate_malformed_values(acquire("l")),
        *generate_malformed_values(acquire("l", run_id="r")),
        {**acquire("l"), "runId": "r"},
    ]
    _expect_invalid_changes(
        thread,
        [
            *generate_malformed_values(delete("runs", "r")),
            *generate_malformed_values(truncate("runs", "r")),
            *acquire_changes,
        ],
    )
    thread.commit(acquire("l"))
    holder_changes = [
        malformed_value
        for change in (renew, release, require)
        for malformed_value in generate_malformed_values(change("l"))
    ]
    _expect_invalid_changes(
        thread,
        [malformed_value for malformed_value in holder_changes if malformed_value.get("leaseId") == "l"],
    )
    _expect_invalid_changes(
        thread,
        [malformed_value for malformed_value in holder_changes if malformed_value.get("leaseId") != "l"],
        ("lease_lost",),
    )


@check(Rule.VALIDATE_SHAPE, list(product(FAMILIES, [insert, replace])))
def malformed_record_is_invalid(
    client: StoreClient, case: tuple[str, Callable[[JsonObject], JsonObject]]
) -> None:
    family, write = case
    thread = client.create_thread()
    thread.populate_families("r", "old")
    change = write(make_full_record(family, thread.key, "new" if write is insert else "old"))
    foreign_key_fields = [(field, client.make_key("u", "b")[field]) for field in ("scopeKey", "threadId")]
    changes = [replace_at_path(change, ("record", field), text) for field, text in foreign_key_fields]
    changes += [{**change, "family": other_family} for other_family in FAMILIES if other_family != family]
    if family == "queuedItems":
        second = message(thread.key, "second", change["record"]["runId"])
        for invalid_value in (
            *({**second, field: text} for field, text in foreign_key_fields),
            {**second, "visibility": {}},
        ):
            changes.append(
                replace_at_path(
                    change, ("record", "messages"), [*change["record"]["messages"], invalid_value]
                )
            )
    _expect_invalid_changes(thread, changes)
    changes = list(generate_malformed_values(change))
    _expect_invalid_changes(thread, changes)
    # A malformed change is invalid at any index, and even if a later change reverts it.
    for invalid_value in client.random.sample(changes, 8):
        thread.expect_commit_refusal("invalid", update(), update(), invalid_value)
        thread.expect_commit_refusal(
            "invalid", invalid_value, delete(family, "new" if write is insert else "old")
        )
    thread.commit(change)


@check(Rule.VALIDATE_SHAPE, [insert, replace])
def run_inputs_must_be_distinct_ids(client: StoreClient, write: Callable[[JsonObject], JsonObject]) -> None:
    thread = client.create_thread()
    key = thread.key
    if write is replace:
        thread.insert_records("runs", "r")
    inputs = [insert(message(key, name, "r")) for name in "ab"]
    invalid_id_lists: list[Any] = [["a", "a"], ["a", "b", "a"], ["a", 7], ["a", None]]
    for input_ids in invalid_id_lists:
        thread.expect_commit_refusal("invalid", *inputs, write(run(key, "r", input_ids)))
    thread.commit(*inputs, write(run(key, "r", ["b", "a"])))


# The contract's table: producer, relation, roles, whether there is a run id, statuses.
_ANY_ROLE = ("system", "user", "assistant")
_VALID_PAI_METADATA = [
    ("send", "input", ("user",), True, ("committed",)),
    ("trigger", "input", ("user",), True, ("committed",)),
    ("model", "output", ("assistant",), True, ("open", "committed")),
    ("lifecycle", "context", _ANY_ROLE, True, ("committed",)),
    ("lifecycle", "output", ("assistant",), True, ("committed",)),
    ("admin", "standalone", _ANY_ROLE, False, ("committed",)),
]


@check(Rule.VALIDATE_SHAPE, ["send", "trigger", "model", "lifecycle", "admin"], is_sampled=True)
def pai_metadata_and_role_must_be_consistent(client: StoreClient, producer: str) -> None:
    thread = client.create_thread()
    thread.populate_families("r")
    relations = ("input", "output", "context", "standalone")
    for index, combination in enumerate(product(relations, _ANY_ROLE, (True, False), ("open", "committed"))):
        relation, role, has_run, status = combination
        is_valid = any(
            row[:2] == (producer, relation) and role in row[2] and has_run == row[3] and status in row[4]
            for row in _VALID_PAI_METADATA
        )
        for write, name in ((insert, f"m{index}"), (replace, "r")):
            envelope = message(
                thread.key,
                name,
                "r" if has_run else None,
                producer=producer,
                relation=relation,
                status=status,
            )
            change = write(replace_at_path(envelope, ("message", "role"), role))
            if is_valid:
                thread.commit(change)
            else:
                thread.expect_commit_refusal("invalid", change)
        if relation == "input" and has_run and not is_valid:
            item = replace_at_path(
                queued_item(thread.key, "q", "queued"),
                ("messages", 0),
                moved_to_run(change["record"], "queued"),
            )
            thread.expect_commit_refusal(
                "invalid", insert(replace_at_path(item, ("messages", 0, "message", "id"), "queued"))
            )
    thread.check_full_thread()


@check(Rule.VALIDATE_PARTS, BROKEN_PARTS, is_sampled=True)
def grammar_violation_is_refused_or_preserved(client: StoreClient, parts: list[JsonObject]) -> None:
    thread = client.create_thread()
    thread.insert_records("messages", "old")
    expected_messages = [message(thread.key, "old")]
    for write, name in ((replace, "old"), (insert, "new")):
        envelope = message(thread.key, name, parts=parts)
        if client.allow_refusal("invalid", "commit", thread.make_commit_request(write(envelope))).succeeded:
            client.session.results.advice.add("advice.grammar")
            expected_messages = [envelope] if write is replace else [*expected_messages, envelope]
        client.expect_equal(thread.read_records("messages"), expected_messages)


@check(Rule.VALIDATE_PARTS)
def mistyped_part_field_is_refused_or_preserved(client: StoreClient) -> None:
    """Check that a provider that inspects parts does not crash on a field of an unexpected type."""
    thread = client.create_thread()
    parts = RecordGenerator(client.random, edge_case_probability=0).generate_all_parts(0)
    fields = dict.fromkeys(
        path[:depth] for path, _ in iterate_leaves(parts) for depth in (2, 3) if path[1] != "type"
    )
    for index, path in enumerate(
        client.random.sample(list(fields), min(len(fields), client.profile.scale_count(len(fields))))
    ):
        # Include the preceding part, to which a reserved part refers.
        invalid_parts = replace_at_path(parts, path, [{}])[max(0, int(path[0]) - 1) : int(path[0]) + 1]
        client.allow_refusal(
            "invalid",
            "commit",
            thread.make_commit_request(insert(message(thread.key, f"m{index}", parts=invalid_parts))),
        )
    thread.check_full_thread()


@check(Rule.VALIDATE_QUEUED, list(product([insert, replace], [0, 1])))
def queued_message_must_be_input_of_item_run(
    client: StoreClient, case: tuple[Callable[[JsonObject], JsonObject], int]
) -> None:
    write, message_index = case
    thread = client.create_thread()
    key = thread.key
    thread.insert_records("runs", "stored")
    if write is replace:
        thread.insert_records("queuedItems", "q")
    item = queued_item(key, "q", "r", ["first", "second"])
    name = item["messages"][message_index]["message"]["id"]
    parts: list[JsonObject] = [
        {"type": "reasoning", "text": "hm"},
        {"type": "step-start"},
        {"type": "data-chart", "data": 1},
        {"type": "tool-search", "toolCallId": "c", "state": "input-available", "input": {}},
        {"type": "source-url", "sourceId": "s", "url": "u"},
        {"type": "reasoning-file", "mediaType": "text/plain", "url": "u"},
        {"type": "data-pai-reasoning-summary", "id": "p", "data": {"reasoningId": "r", "text": "hm"}},
        {"type": "hologram"},
    ]
    invalid_envelopes = [message(key, name), message(key, name, "another-run"), message(key, name, "stored")]
    invalid_envelopes += [message(key, name, "r", producer=producer) for producer in ("model", "lifecycle")]
    invalid_envelopes += [
        message(key, name, "r", parts=[*preceding_parts, part])
        for part in parts
        for preceding_parts in ([], [text_part()])
    ]
    for envelope in invalid_envelopes:
        thread.expect_commit_refusal(
            "invalid", write(replace_at_path(item, ("messages", message_index), envelope))
        )
    attachment = {
        "type": "data-pai-attachment",
        "id": "p",
        "data": {"attachmentId": "a", "mediaType": "text/plain"},
    }
    allowed_parts = [text_part(), {"type": "file", "mediaType": "text/plain", "url": "u"}, attachment]
    item = replace_at_path(
        item, ("messages", message_index), message(key, name, "r", producer="trigger", parts=allowed_parts)
    )
    thread.commit(write(item))
    client.expect_equal(thread.read_records("queuedItems"), [item])
