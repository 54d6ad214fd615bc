"""`tolerant.payloads` and `tolerant.structure`: any payload is accepted, and corruption is never hidden."""

from collections.abc import Callable
from typing import Any

from threadstore.conformance.generators import from_schemas
from threadstore.conformance.generators.broken_parts import CORRUPTIONS
from threadstore.conformance.generators.parts import get_grammar_definitions, link_parts, list_part_names
from threadstore.conformance.generators.random_records import RecordGenerator
from threadstore.conformance.records import delete, insert, message, queued_item, replace, truncate, update
from threadstore.conformance.rules import Rule
from threadstore.conformance.suites.directed.clients import StoreClient
from threadstore.conformance.suites.directed.registry import check
from threadstore.conformance.support.json_paths import replace_at_path
from threadstore.schemas import (
    RunContext,
    UIMessage,
    find_faults,
    json_schema,
)
from threadstore.schemas.values import JsonObject


@check(Rule.TOLERANT_PAYLOADS, [0, 1, 0.5, 0.5])
def every_part_type_round_trips(client: StoreClient, optional_probability: float) -> None:
    thread, generator = client.create_thread(), RecordGenerator(client.random, edge_case_probability=0)
    written_records = [
        replace_at_path(
            message(thread.key, role, parts=generator.generate_all_parts(optional_probability)),
            ("message", "role"),
            role,
        )
        for role in ("assistant", "user", "system")
    ]
    written_records.append(
        replace_at_path(message(thread.key, "empty", parts=[]), ("message", "role"), "assistant")
    )
    item = queued_item(thread.key, "q")
    item = replace_at_path(
        item,
        ("messages", 0, "message", "parts"),
        generator.generate_all_parts(optional_probability, queued=True),
    )
    thread.commit(*map(insert, written_records), insert(item))
    client.expect_equal(thread.read_records("messages"), written_records)
    client.expect_equal(thread.read_records("queuedItems"), [item])


@check(Rule.TOLERANT_PAYLOADS, [{}, "text", None, 7, [], [{"k": "v"}], False, {"query": {"nested": "v"}}])
def tool_part_accepts_any_payload_in_any_state(client: StoreClient, payload: Any) -> None:
    states: list[JsonObject] = [
        {"state": "input-streaming"},
        {"state": "input-available"},
        {"state": "approval-requested", "approval": {"id": "a", "descriptor": payload}},
        {"state": "approval-responded", "approval": {"id": "a", "approved": False}},
        {"state": "output-available", "output": payload},
        {"state": "output-error", "errorText": "no", "rawInput": payload},
        {"state": "output-denied", "approval": {"id": "a", "approved": False}},
    ]
    kinds = [{"type": "tool-search"}, {"type": "dynamic-tool", "toolName": "search"}]
    parts = [{**kind, **state, "toolCallId": "", "input": payload} for kind in kinds for state in states]
    parts.append({"type": "data-chart", "data": payload})
    thread = client.create_thread()
    written_records = [
        message(thread.key, f"m{index}", parts=link_parts([part])) for index, part in enumerate(parts)
    ]
    thread.commit(*map(insert, written_records))
    client.expect_equal(thread.read_records("messages"), written_records)


@check(
    Rule.JSON_FIXED_POINT, lambda job_context: range(int(job_context.profile.scale_factor)), is_expensive=True
)
def values_generated_from_schemas_round_trip(client: StoreClient, _: int) -> None:
    random, thread = client.random, client.create_thread()
    key, definitions = thread.key, get_grammar_definitions()
    parts = [
        part
        for name in random.sample(list_part_names(), 3)
        for part in from_schemas.generate_values(definitions[name], definitions, 4, random.getrandbits(32))
    ]
    valid_parts = [
        part
        for part in parts
        if not find_faults(UIMessage, message(key, "m", parts=link_parts([part]))["message"])
    ]
    contexts = from_schemas.generate_values(json_schema(RunContext), {}, 6, random.getrandbits(32))
    written_records = [
        message(key, f"m{index}", parts=link_parts([part])) for index, part in enumerate(valid_parts)
    ]
    written_records += [
        queued_item(key, f"q{index}", runContext=context)
        for index, context in enumerate(contexts)
        if not find_faults(RunContext, context)
    ]
    thread.commit(update(), *map(insert, written_records))
    client.expect_equal(thread.read_records("messages") + thread.read_records("queuedItems"), written_records)


@check(Rule.TOLERANT_STRUCTURE, CORRUPTIONS, is_sampled=True)
def corrupt_message_is_reported_or_returned_unchanged(
    client: StoreClient, corrupt_envelope: Callable[[JsonObject], JsonObject]
) -> None:
    thread, other_thread = client.create_thread(), client.create_thread("u")
    key = thread.key
    for populated_thread in (thread, other_thread):
        populated_thread.populate_families("r")
        populated_thread.commit(*(insert(message(populated_thread.key, name, "r")) for name in "abcde"))
    corrupted_envelope = corrupt_envelope(message(key, "c", "r"))
    thread.check_full_thread()
    client.expect_success("plant", {**key, "messageId": "c", "envelope": corrupted_envelope})
    for selection in ({}, {"view": "transcript"}, {"view": "context", "order": "desc"}, {"runId": "r"}):
        for limit in (1000, 1, 2):
            query: JsonObject = {"limit": limit, **selection}
            returned_items = []
            while (
                call := client.allow_refusal("corrupt", "readThread", {**key, "messages": query})
            ).succeeded:
                returned_items += call.result["messages"]["items"]
                if not (token := thread.get_next_token("messages")):
                    client.expect_equal(
                        [item for item in returned_items if item["message"]["id"] == "c"],
                        [corrupted_envelope],
                    )
                    break
                query = {**query, "token": token}
    thread.expect_ids("runs", "r")
    thread.expect_ids("queuedItems", "r")
    other_thread.check_full_thread()
    if "list" in client.capabilities:
        client.expect_equal(len(client.list_threads()), 2, "the number of threads")
    for change in (
        update(),
        insert(message(key, "f")),
        replace(message(key, "a", "r")),
        delete("messages", "b"),
    ):
        client.allow_refusal("corrupt", "commit", thread.make_commit_request(change))
        client.allow_refusal("corrupt", "readThread", {**key, "messages": {"limit": 1000}})
    if client.random.random() < 0.5:
        client.allow_refusal(
            "corrupt",
            "commit",
            thread.make_commit_request(
                client.random.choice([replace(message(key, "c", "r")), truncate("messages", "c")])
            ),
        )
        client.allow_refusal("corrupt", "readThread", {**key, "messages": {"limit": 1000}})
    thread.delete()
    thread.create().populate_families("c")
    thread.check_full_thread()
