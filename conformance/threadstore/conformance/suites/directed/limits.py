"""`limits.*`: the sizes that every provider must accept, and requests that exceed them."""

from typing import Any

import orjson

from threadstore.conformance.execution.context import JobContext
from threadstore.conformance.generators.placements import RECORD_PLACEMENTS, ROOT_PLACEMENTS, ValuePlacement
from threadstore.conformance.generators.values import WIDE_TEXT, make_nested_value
from threadstore.conformance.records import (
    admit,
    delete,
    insert,
    message,
    queued_item,
    record,
    replace,
    run,
    text_part,
    truncate,
    update,
)
from threadstore.conformance.rules import Rule
from threadstore.conformance.suites.directed.clients import StoreClient
from threadstore.conformance.suites.directed.json_values import check_refused_or_preserved, check_round_trip
from threadstore.conformance.suites.directed.registry import check
from threadstore.conformance.support.json_paths import replace_at_path
from threadstore.schemas import FAMILIES
from threadstore.schemas.values import JsonObject

MIB = 1 << 20

# The limits of `limits.record` and `limits.commit`.
_MAX_RECORD_BYTES = 4 * MIB
_MAX_REQUEST_BYTES = 8 * MIB
_MAX_CHANGES = 1000
_MAX_RECORDS = 40_000
_MULTI_BATCH_COUNT = 1100
"""Just past 1,000 and 1,024, the usual batch sizes of providers and drivers."""
_PROVIDER_OVERHEAD_BYTES = 2048
"""Reserved for the fields that the provider adds to a root, and for its version values."""

_UNWRAPPED_LOCATIONS = (
    "tool input",
    "tool output",
    "payload",
    "queued user",
    "queued client data",
    "admission user",
)
"""Locations without an enclosing Bag, which elsewhere may count as a nesting level."""

_PADDING_PATHS: dict[str, tuple[Any, ...]] = {
    "messages": ("message", "parts", 0, "text"),
    "runs": ("metadata", "k"),
    "queuedItems": ("messages", 0, "message", "parts", 0, "text"),
}


def _make_text(client: StoreClient, size_bytes: int, *, is_multibyte: bool = False) -> str:
    """Return `size_bytes` of UTF-8: random hex, which compresses poorly, or mostly non-ASCII text."""
    if is_multibyte:
        return WIDE_TEXT * (size_bytes // 11) + "a" * (size_bytes % 11)
    return client.random.randbytes(size_bytes // 2 + 1).hex()[:size_bytes]


def _make_sized_record(
    client: StoreClient,
    family: str,
    key: JsonObject,
    name: str,
    size_bytes: int,
    *,
    is_multibyte: bool = False,
) -> JsonObject:
    unpadded_record = replace_at_path(record(family, key, name), _PADDING_PATHS[family], "")
    padded_record: JsonObject = replace_at_path(
        unpadded_record,
        _PADDING_PATHS[family],
        _make_text(client, size_bytes - len(orjson.dumps(unpadded_record)), is_multibyte=is_multibyte),
    )
    return padded_record


@check(
    Rule.LIMITS_RECORD, lambda job_context: [300, 5000, 70_000][: 2 + (job_context.profile.scale_factor >= 1)]
)
def long_text_round_trips_in_every_location(client: StoreClient, length: int) -> None:
    check_round_trip(client, _make_text(client, length) + _make_text(client, length // 3, is_multibyte=True))


@check(Rule.LIMITS_RECORD, ["arrays", "objects"], is_sampled=True)
def nesting_depth_64_is_accepted(client: StoreClient, kind: str) -> None:
    check_round_trip(client, make_nested_value(61, kind))  # some locations are 3 levels deep in a Bag
    thread = client.create_thread("deepest")
    for index, location in enumerate((*ROOT_PLACEMENTS, *RECORD_PLACEMENTS)):
        depth = 64 if location in _UNWRAPPED_LOCATIONS else 62 if location == "provider metadata" else 63
        placement = ValuePlacement(thread.key, make_nested_value(depth, kind), only_placement=location)
        thread.commit(*map(insert, placement.make_family_records(f"n{index}")), placement.make_update())
    thread.check_full_thread()


@check(Rule.LIMITS_RECORD)
def record_with_many_elements_is_accepted(client: StoreClient) -> None:
    thread = client.create_thread()
    key, ids = thread.key, [f"m{index}" for index in range(300)]
    bag = {
        "k" * 2000: "a long key",
        "array": list(range(20_000)),
        "object": {f"k{index}": 1 for index in range(2000)},
    }
    item = queued_item(key, "q", "r", ids)
    thread.commit(
        insert(message(key, "parts", parts=[text_part()] * _MULTI_BATCH_COUNT)),
        insert(run(key, "s", metadata=bag)),
        insert(item),
    )
    thread.check_full_thread()
    thread.commit(*admit(item), update(metadata=bag))
    thread.expect_commit_refusal("invalid", delete("messages", ids[-1]))
    thread.check_full_thread()


@check(Rule.LIMITS_RECORD, FAMILIES, is_expensive=True, is_sampled=True)
def record_of_4_mib_is_accepted(client: StoreClient, family: str) -> None:
    thread = client.create_thread()
    thread.insert_records(family, "before")
    large_record = _make_sized_record(
        client, family, thread.key, "large", _MAX_RECORD_BYTES, is_multibyte=True
    )
    thread.commit(insert(large_record))
    thread.insert_records(family, "after")
    thread.commit(replace(_make_sized_record(client, family, thread.key, "before", _MAX_RECORD_BYTES)))
    client.expect_equal(thread.read_records(family)[1:], [large_record, record(family, thread.key, "after")])


@check(Rule.LIMITS_RECORD, is_expensive=True)
def root_of_4_mib_is_accepted(client: StoreClient) -> None:
    size_bytes = int(_MAX_RECORD_BYTES * min(1, client.profile.scale_factor)) - _PROVIDER_OVERHEAD_BYTES
    thread = client.create_thread(metadata={"k": _make_text(client, size_bytes)})
    bag = {"k": _make_text(client, size_bytes, is_multibyte=True)}
    thread.commit(update(metadata={}, privateMetadata=bag))
    client.expect_equal(thread.read_root()["privateMetadata"], bag)
    if "list" in client.capabilities:
        client.create_thread("small")
        client.expect_equal(len(client.list_threads()), 2, "the number of threads")


@check(Rule.LIMITS_COMMIT, is_expensive=True)
def request_of_8_mib_and_larger_thread_are_accepted(client: StoreClient) -> None:
    thread = client.create_thread()
    size_bytes = (
        int(_MAX_REQUEST_BYTES * min(1, client.profile.scale_factor) - _PROVIDER_OVERHEAD_BYTES) // 8 - 64
    )
    ids = [f"m{index}" for index in range(18)]
    for batch in (ids[:8], ids[8:16], ids[16:]):
        thread.commit(
            *(insert(_make_sized_record(client, "messages", thread.key, name, size_bytes)) for name in batch)
        )
    thread.expect_ids("messages", ids)


@check(Rule.LIMITS_COMMIT, FAMILIES, is_expensive=True, is_sampled=True)
def commit_of_1000_changes_is_accepted(client: StoreClient, family: str) -> None:
    thread, ids = client.create_thread(), [f"n{index}" for index in range(_MAX_CHANGES)]
    default_records = [record(family, thread.key, name) for name in ids]
    thread.expect_commit_refusal("invalid", *map(insert, default_records[:-1]), insert(default_records[0]))
    thread.expect_ids(family, [])
    thread.commit(*map(insert, default_records))
    thread.commit(*map(replace, default_records))
    thread.insert_records(family, "last")
    thread.commit(*(delete(family, name) for name in ids[1:]), update())
    thread.expect_ids(family, [ids[0], "last"])


@check(Rule.LIMITS_COMMIT, is_expensive=True)
def constraints_hold_in_large_commits(client: StoreClient) -> None:
    """Put the decisive record first or last, as providers process records in batches of some hundreds."""
    thread, record_count = (
        client.create_thread(),
        min(_MULTI_BATCH_COUNT, client.profile.scale_count(_MULTI_BATCH_COUNT)),
    )
    key = thread.key
    thread.commit(insert(run(key, "early", ["early"])), insert(message(key, "early", "early")))
    for family in FAMILIES:
        for index_range in (range(record_count // 2), range(record_count // 2, record_count)):
            thread.commit(*_make_inserts(family, key, [f"n{index}" for index in index_range]))
    thread.commit(
        insert(run(key, "late", ["late"])),
        insert(message(key, "late", "late")),
        insert(queued_item(key, "q")),
    )
    for family in ("messages", "runs"):
        thread.expect_commit_refusal("invalid", truncate(family, "n0"))
    thread.probe_invalid_changes(["late", "q-run", "q-input"])
    batch_ids = [f"n{index}" for index in range(min(record_count, _MAX_CHANGES - 1))]
    for family in ("messages", "runs"):
        removals = [delete(family, name) for name in batch_ids]
        thread.expect_commit_refusal("invalid", *removals, delete(family, "late"))
        thread.expect_commit_refusal("invalid", delete(family, "early"), *removals)
    additions = _make_inserts("messages", key, [f"new-{name}" for name in batch_ids])
    for invalid_record in (
        message(key, "q-input"),
        message(key, "m", "missing"),
        {**message(key, "m"), "format": {}},
    ):
        thread.expect_commit_refusal("invalid", *additions, insert(invalid_record))
    thread.commit(*(truncate(family, "n0") for family in FAMILIES))
    thread.commit(insert(message(key, "q-input")), insert(run(key, "q-run")), insert(run(key, "late")))
    thread.check_full_thread()


def _make_inserts(family: str, key: JsonObject, ids: list[str]) -> list[JsonObject]:
    """Return an insert for each id. Messages share a template, as a check may need tens of thousands."""
    if family != "messages":
        return [insert(record(family, key, name)) for name in ids]
    template = message(key, "")
    return [insert({**template, "message": {**template["message"], "id": name}}) for name in ids]


def _list_bulk_removal_cases(job_context: JobContext) -> list[tuple[str, str, int]]:
    """Return (family, operation, record count) cases. To save time, only `deep` fills every family."""
    message_count = min(
        _MAX_RECORDS,
        job_context.profile.scale_count(_MAX_RECORDS)
        if job_context.profile.scale_factor >= 1
        else _MULTI_BATCH_COUNT,
    )
    other_family_count = _MAX_RECORDS if job_context.profile.scale_factor > 1 else _MULTI_BATCH_COUNT
    cases = [("messages", op, message_count) for op in ("truncate", "deleteThread")]
    if job_context.profile.scale_factor >= 1:
        cases += [
            (family, op, other_family_count) for family in FAMILIES[1:] for op in ("truncate", "deleteThread")
        ]
    return cases


@check(Rule.LIMITS_COMMIT, _list_bulk_removal_cases, is_expensive=True)
def large_family_can_be_removed(client: StoreClient, case: tuple[str, str, int]) -> None:
    family, op, record_count = case
    thread, ids = client.create_thread(), [f"n{index}" for index in range(record_count)]
    for start in range(0, record_count, _MAX_CHANGES):
        thread.commit(*_make_inserts(family, thread.key, ids[start : start + _MAX_CHANGES]))
    thread.read(**{family: {"limit": 3, "order": "desc"}})
    if op == "truncate":
        thread.commit(truncate(family, ids[1]))
    else:
        thread.delete()
        thread.create().insert_records(family, ids[0])
    thread.insert_records(family, ids[-1], ids[record_count // 2])
    thread.expect_ids(family, [ids[0], ids[-1], ids[record_count // 2]])


@check(Rule.JSON_EDGE, [65, 130, 260], is_sampled=True)
def excess_nesting_is_refused_or_preserved(client: StoreClient, depth: int) -> None:
    check_refused_or_preserved(client, make_nested_value(depth), 5, past_limits=True)


@check(
    Rule.JSON_EDGE,
    lambda job_context: ["changes", "record", "huge record"] if job_context.profile.scale_factor >= 1 else [],
    is_expensive=True,
)
def oversized_commit_is_refused_or_preserved(client: StoreClient, exceeded_limit: str) -> None:
    thread = client.create_thread()
    if exceeded_limit == "changes":
        written_records = [message(thread.key, f"m{index}") for index in range(_MAX_CHANGES + 30)]
    else:
        size_bytes = {"record": _MAX_RECORD_BYTES + MIB, "huge record": 17 * MIB}[exceeded_limit]
        written_records = [
            message(thread.key, "small"),
            _make_sized_record(client, "messages", thread.key, "large", size_bytes),
        ]
    call = client.allow_refusal(
        "invalid", "commit", thread.make_commit_request(*map(insert, written_records)), past_limits=True
    )
    client.expect_equal(thread.read_records("messages"), written_records if call.succeeded else [])
    thread.commit(update())
