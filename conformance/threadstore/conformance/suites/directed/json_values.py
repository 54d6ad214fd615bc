"""`json.*`: values are read back unchanged from every location that accepts one."""

from collections.abc import Iterator, Sequence
from typing import Any

from threadstore.conformance.execution.context import JobContext
from threadstore.conformance.generators.malformed import make_full_record, make_full_update
from threadstore.conformance.generators.placements import (
    RECORD_PLACEMENTS,
    ROOT_PLACEMENTS,
    WRITE_PATHS,
    ValuePlacement,
)
from threadstore.conformance.generators.values import (
    EDGE_CASE_COUNTS,
    EDGE_CASE_TIMES,
    EDGE_CASE_VALUES,
    JSON_EDGE_VALUES,
    NUL_TEXTS,
    VALUE_CLASSES,
)
from threadstore.conformance.oracle.python_values import ALIASED_VALUES, NON_JSON_VALUES, PYTHON_EDGE_VALUES
from threadstore.conformance.oracle.steps import CURRENT_VERSION, LastReadValue, PythonValue
from threadstore.conformance.records import (
    DEFAULT_TIME,
    acquire,
    admit,
    delete,
    family_of,
    insert,
    record,
    release,
    renew,
    replace,
    require,
    run,
    truncate,
    update,
    usage,
)
from threadstore.conformance.rules import Rule
from threadstore.conformance.suites.directed.clients import StoreClient
from threadstore.conformance.suites.directed.registry import check
from threadstore.conformance.support.json_paths import map_leaves
from threadstore.schemas import FAMILIES
from threadstore.schemas.values import JsonObject

_CLASSIFIED_VALUES = [(name, value) for name, values in VALUE_CLASSES.items() for value in values]
VALUE_COVERAGE_KEYS = [
    f"value/{name}/{location}" for name in (*VALUE_CLASSES, "U+0000") for location in WRITE_PATHS
]


def check_round_trip(client: StoreClient, value: Any, value_class: str = "", *, as_bag: bool = False) -> None:
    """Write `value` through every write path, read it through every read path, and write the result back."""
    placement = ValuePlacement(client.make_key("bag" if as_bag else "t"), value, as_bag)
    thread, key = client.bind_thread(placement.key), placement.key
    client.expect_success("createThread", placement.make_create_request())
    client.expect_equal(thread.read_root()["metadata"], placement.make_create_request()["metadata"])
    written_records = placement.make_family_records("a")
    thread.commit(
        *map(insert, written_records),
        *(insert(record(family, key, "b")) for family in FAMILIES),
        update(metadata={}),
    )
    thread.commit(*map(replace, placement.make_family_records("b")), placement.make_update())
    result = thread.read(**{family: {"limit": 2} for family in FAMILIES})
    client.expect_equal([result[family]["items"][0] for family in FAMILIES], written_records)
    write_backs = [
        {**replace(written_record), "record": LastReadValue((family_of(written_record), "items", 0))}
        for written_record in written_records
    ]
    fields = {
        field: LastReadValue(("thread", field)) for field in ("metadata", "privateMetadata", "title", "error")
    }
    thread.commit(*write_backs, update(**fields))
    thread.commit(*admit(written_records[2]))
    thread.check_full_thread()
    if "list" in client.capabilities:
        client.list_threads()
    locations = [
        location for location in WRITE_PATHS if location != "listing" or "list" in client.capabilities
    ]
    client.session.results.coverage.update(
        f"value/{value_class}/{location}" for location in locations if value_class
    )


@check(Rule.JSON_FIXED_POINT, list(VALUE_CLASSES))
def unrelated_writes_preserve_values(client: StoreClient, value_class: str) -> None:
    """Detect a write that re-encodes values that it only copies. This sends every value, even in `quick`."""
    values = VALUE_CLASSES[value_class]
    check_round_trip(client, values, value_class)
    thread = client.bind_thread(client.make_key())
    for change in (
        *(acquire("l", run_id="a"), renew("l"), require("l"), release("l")),
        *(update(status="waiting"), update(usage=usage(1)), update("title"), update(listVisibility="hidden")),
        *(insert(record(family, thread.key, "c")) for family in FAMILIES),
        *(truncate(family, "c") for family in FAMILIES),
    ):
        client.expect_equal(thread.commit(change)["metadata"], {"k": values})
    thread.expect_commit_refusal(
        "invalid", *(delete(family, "b") for family in FAMILIES), update(metadata={}), delete("runs", "b")
    )
    thread.check_full_thread()


@check(Rule.JSON_FIXED_POINT, _CLASSIFIED_VALUES, is_sampled=True)
def value_round_trips_in_every_location(client: StoreClient, case: tuple[str, Any]) -> None:
    value_class, value = case
    check_round_trip(client, value, value_class)
    if isinstance(value, dict):
        check_round_trip(client, value, value_class, as_bag=True)


def check_reopen_round_trip(client: StoreClient, values: Sequence[Any]) -> None:
    """Check that `values` survive a reopen. They share one, as a provider can be slow to start."""
    threads = [client.bind_thread(client.make_key(f"n{index}")) for index in range(len(values))]
    for thread, value in zip(threads, values, strict=True):
        placement = ValuePlacement(thread.key, value)
        client.expect_success("createThread", placement.make_create_request())
        thread.commit(*map(insert, placement.make_family_records("a")), placement.make_update())
    client.session.call("reopen", {})
    for thread, value in zip(threads, values, strict=True):
        client.expect_equal(
            thread.read_records("messages"), [ValuePlacement(thread.key, value).make_message("a")]
        )
        thread.commit(update())
        thread.check_full_thread()


@check(Rule.JSON_FIXED_POINT, needs=("durable",))
def values_survive_reopening(client: StoreClient) -> None:
    check_reopen_round_trip(
        client,
        client.random.sample(
            EDGE_CASE_VALUES, min(len(EDGE_CASE_VALUES), client.profile.scale_count(len(EDGE_CASE_VALUES)))
        ),
    )


@check(Rule.JSON_FIXED_POINT, [*EDGE_CASE_TIMES, *EDGE_CASE_COUNTS], is_sampled=True)
def times_and_counts_round_trip(client: StoreClient, value: Any) -> None:
    def substitute_leaf(leaf: Any, field: str) -> Any:
        is_target = leaf == DEFAULT_TIME if isinstance(value, str) else field.endswith("Tokens")
        return value if is_target else leaf

    thread = client.create_thread()
    thread.insert_records("runs", "r")
    written_records = [
        map_leaves(make_full_record(family, thread.key, "a"), substitute_leaf) for family in FAMILIES
    ]
    for write in (insert, replace):
        thread.commit(*map(write, written_records), map_leaves(make_full_update(), substitute_leaf))
        client.expect_equal([thread.read_records(family)[-1] for family in FAMILIES], written_records)


@check(
    Rule.JSON_FIXED_POINT,
    [(1, True), (False, 0), ("1", 1), (None, ""), ([], {}), ([1, 2], [2, 1]), ("a", "A"), ("a", "a ")],
)
def replacement_with_similar_value_is_stored(client: StoreClient, similar_values: tuple[Any, Any]) -> None:
    first, second = (ValuePlacement(client.make_key(), value) for value in similar_values)
    client.expect_success("createThread", first.make_create_request())
    thread = client.bind_thread(first.key)
    thread.commit(*map(insert, first.make_family_records("a")))
    for placement in (second, first):
        thread.commit(*map(replace, placement.make_family_records("a")), placement.make_update())
        client.expect_equal(
            [thread.read_records(family)[0] for family in FAMILIES], placement.make_family_records("a")
        )


@check(Rule.JSON_FIXED_POINT)
def key_reordering_is_only_advice(client: StoreClient) -> None:
    placement = ValuePlacement(client.make_key(), {"zz": 1, "a": 2, "mmm": 3})
    thread = client.create_thread()
    thread.commit(insert(placement.make_message("a")))
    value = thread.read_records("messages")[0]["message"]["parts"][2]["input"]
    client.expect_equal(value, placement.value)
    if list(value) != list(placement.value):
        client.session.results.advice.add("advice.key-order")


@check(Rule.JSON_NUL, [*NUL_TEXTS, ["a\0b"]])
def nul_round_trips_in_every_location(client: StoreClient, text: Any) -> None:
    check_round_trip(client, text, "U+0000")


@check(Rule.JSON_NUL, needs=("durable",))
def nul_survives_reopening(client: StoreClient) -> None:
    check_reopen_round_trip(client, NUL_TEXTS)


def _generate_single_location_requests(
    client: StoreClient, value: Any, location_count: int
) -> Iterator[tuple[str, JsonObject]]:
    """Yield requests with `value` in one location each, as a refusal for one would mask the others."""
    thread = client.create_thread()
    thread.populate_families("old")
    locations = client.random.sample(
        RECORD_PLACEMENTS, min(len(RECORD_PLACEMENTS), client.profile.scale_count(location_count))
    )
    for index, location in enumerate([*ROOT_PLACEMENTS, *locations]):
        placement = ValuePlacement(thread.key, value, only_placement=location)
        if location in ROOT_PLACEMENTS:
            requests = [
                ("createThread", placement._replace(key=client.make_key(f"n{index}")).make_create_request())
            ]
            requests.append(("commit", thread.make_commit_request(placement.make_update())))
        else:
            changes = [
                *map(insert, placement.make_family_records(f"n{index}")),
                *map(replace, placement.make_family_records("old")),
            ]
            requests = [("commit", thread.make_commit_request(change)) for change in changes]
        yield from ((op, request) for op, request in requests if _has_value(request, value))


def _has_value(container: Any, value: Any) -> bool:
    children = (
        container.values()
        if isinstance(container, dict)
        else container
        if isinstance(container, list)
        else ()
    )
    return container is value or any(_has_value(child, value) for child in children)


def _check_all_threads(client: StoreClient) -> None:
    for key in client.session.model.list_keys():
        client.bind_thread(key).check_full_thread()


def _list_edge_values(job_context: JobContext) -> list[Any]:
    return [
        *JSON_EDGE_VALUES,
        *map(PythonValue, PYTHON_EDGE_VALUES if job_context.target.takes_python_values else ()),
    ]


@check(Rule.JSON_STRICT, [*map(PythonValue, NON_JSON_VALUES)], is_sampled=True, is_python_only=True)
def non_json_value_is_invalid(client: StoreClient, value: PythonValue) -> None:
    for op, request in _generate_single_location_requests(
        client, value, len(RECORD_PLACEMENTS) if value.name in ("nan", "int key", "bytes") else 5
    ):
        client.expect_refusal("invalid", op, request)
    _check_all_threads(client)


@check(Rule.JSON_STRICT, [PythonValue("nan"), PythonValue("inf")], is_python_only=True)
def non_finite_count_is_invalid(client: StoreClient, value: PythonValue) -> None:
    thread = client.create_thread()
    invalid_usage = {**usage(), "totalTokens": value}
    for change in (
        update(usage=invalid_usage),
        insert(run(thread.key, "r", usage=invalid_usage)),
        {**acquire("l"), "ttlMs": value},
    ):
        thread.expect_commit_refusal("invalid", change)
    client.expect_refusal("invalid", "readThread", {**thread.key, "runs": {"limit": value}})
    thread.check_full_thread()


def check_refused_or_preserved(
    client: StoreClient, value: Any, location_count: int, **call_options: Any
) -> None:
    """Check that each request that contains `value` is refused as `invalid` or stored exactly."""
    was_any_accepted = False
    for op, request in _generate_single_location_requests(client, value, location_count):
        if client.allow_refusal("invalid", op, request, **call_options).succeeded:
            was_any_accepted = True
            client.session.read_full_thread({field: request[field] for field in ("scopeKey", "threadId")})
    client.bind_thread(client.make_key()).commit(update())
    if was_any_accepted and not isinstance(value, PythonValue):
        client.session.call("reopen", {})
    _check_all_threads(client)
    if "list" in client.capabilities:
        client.list_threads()


@check(Rule.JSON_EDGE, _list_edge_values, is_sampled=True)
def edge_value_is_refused_or_preserved(client: StoreClient, value: Any) -> None:
    check_refused_or_preserved(
        client, value, len(RECORD_PLACEMENTS) if value in (JSON_EDGE_VALUES[0], PythonValue("2**64+1")) else 6
    )


@check(Rule.JSON_FIXED_POINT, [*map(PythonValue, ALIASED_VALUES)], is_python_only=True)
def aliased_object_is_accepted(client: StoreClient, value: PythonValue) -> None:
    placement = ValuePlacement(client.make_key(), value)
    client.expect_success("createThread", placement.make_create_request())
    client.bind_thread(placement.key).commit(*map(insert, placement.make_family_records("a")))
    _check_all_threads(client)


@check(Rule.JSON_DETACHED, [1, 70_000], is_python_only=True)
def store_shares_no_object_with_caller(client: StoreClient, length: int) -> None:
    """Include a large value, which often takes another code path, such as a cache or a separate table."""
    if length > 1 and Rule.LIMITS_RECORD in client.session.job_context.broken_rules:
        return
    placement = ValuePlacement(client.make_key(), {"k": ["w" * length]})
    thread = client.bind_thread(placement.key)
    queries: JsonObject = {family: {"limit": 5} for family in FAMILIES}
    calls = [
        ("createThread", placement.make_create_request()),
        ("commit", thread.make_commit_request(*map(insert, placement.make_family_records("a")))),
        ("commit", thread.make_commit_request(*map(replace, placement.make_family_records("a")))),
        ("commit", thread.make_commit_request(placement.make_update(), update(usage=usage(1)), acquire("l"))),
        ("readThread", {**thread.key, **queries}),
        ("readThread", {**thread.key, "messages": {"limit": 1, "view": "context", "order": "desc"}}),
        *(
            [("listThreads", {"scopeKey": client.scope, "limit": 5})] * 2
            if "list" in client.capabilities
            else []
        ),
        ("deleteThread", {**thread.key, "expectedVersion": CURRENT_VERSION}),
    ]
    for op, request in calls * (2 if length == 1 else 1):
        client.expect_success(op, request, scribble=True)
        client.session.read_full_thread(thread.key, scribble=op == "readThread")
        thread.check_full_thread()
