"""Changes that probe a provider's indexes.

A missing index entry lets an invalid commit succeed, and a stale entry rejects a valid commit. Reads reveal
neither.
"""

from collections.abc import Iterator

from threadstore.conformance.records import (
    delete,
    insert,
    key_of,
    message,
    queued_item,
    replace,
    run,
    truncate,
)
from threadstore.reference.model import State, get_pai_metadata
from threadstore.schemas import record_id
from threadstore.schemas.values import JsonObject


def _get_referenced_ids(state: State) -> tuple[set[str | None], set[str]]:
    """Return the run ids that messages or the lease refer to, and the message ids that runs refer to."""
    referenced_run_ids = {
        get_pai_metadata(envelope).get("runId") for envelope in state.get_records("messages")
    }
    referenced_message_ids = {
        message_id for run_record in state.get_records("runs") for message_id in run_record["inputMessageIds"]
    }
    return {*referenced_run_ids, state.root.get("lease", {}).get("runId")}, referenced_message_ids


def list_record_ids(family: str, record: JsonObject) -> list[str]:
    """Return the id of `record`, followed by the ids that it refers to or reserves."""
    if family == "messages":
        referenced_ids = list(filter(None, [get_pai_metadata(record).get("runId")]))
    elif family == "runs":
        referenced_ids = record["inputMessageIds"][:2]
    else:
        referenced_ids = [record["runId"], *(envelope["message"]["id"] for envelope in record["messages"])]
    return [record_id(family, record), *referenced_ids]


def generate_invalid_changes(state: State, target_id: str) -> Iterator[JsonObject]:
    """Yield changes that involve `target_id` and are invalid in `state`."""
    key, messages, runs = key_of(state.root), state.families["messages"], state.families["runs"]
    queue = state.get_records("queuedItems")
    referenced_run_ids, referenced_message_ids = _get_referenced_ids(state)
    is_queued_message = any(
        envelope["message"]["id"] == target_id for item in queue for envelope in item["messages"]
    )
    is_queued_run = any(item["runId"] == target_id for item in queue)

    for family, rows in state.families.items():
        if target_id not in rows and rows:
            yield delete(family, target_id)
    if target_id in messages or is_queued_message:
        yield insert(message(key, target_id))
        yield insert(queued_item(key, "probe", message_ids=[target_id]))
    if target_id in runs or is_queued_run:
        yield insert(run(key, target_id))
        yield insert(queued_item(key, "probe", target_id))
    if target_id in state.families["queuedItems"]:
        yield insert(queued_item(key, target_id, "probe-run", ["probe-input"]))
    if target_id in referenced_run_ids:
        yield from (
            delete("runs", target_id),
            truncate("runs", target_id),
            truncate("runs", next(iter(runs))),
        )
    if target_id in referenced_message_ids:
        yield from (
            delete("messages", target_id),
            truncate("messages", target_id),
            replace(message(key, target_id)),
        )
        yield truncate("messages", next(iter(messages)))
    if target_id not in runs:
        yield insert(message(key, "probe", target_id))
    for run_id, row in list(runs.items())[-2:]:
        pai_metadata = get_pai_metadata(messages[target_id].record) if target_id in messages else {}
        if (pai_metadata.get("relation"), pai_metadata.get("runId")) != ("input", run_id):
            yield replace({**row.record, "inputMessageIds": [*row.record["inputMessageIds"], target_id]})


def make_id_claims(state: State, candidate_ids: list[str], *, queued: bool) -> list[JsonObject]:
    """Return inserts that use the free `candidate_ids`, as queued items if `queued`."""
    key, queue = key_of(state.root), state.get_records("queuedItems")
    used_message_ids = {
        *state.families["messages"],
        *(envelope["message"]["id"] for item in queue for envelope in item["messages"]),
    }
    used_run_ids = {*state.families["runs"], *(item["runId"] for item in queue)}
    free_message_ids = [
        candidate_id for candidate_id in candidate_ids if candidate_id not in used_message_ids
    ]
    free_run_ids = [candidate_id for candidate_id in candidate_ids if candidate_id not in used_run_ids]
    if not queued:
        return [
            *(insert(message(key, candidate_id)) for candidate_id in free_message_ids),
            *(insert(run(key, candidate_id)) for candidate_id in free_run_ids),
        ]
    free_item_ids = [
        candidate_id for candidate_id in candidate_ids if candidate_id not in state.families["queuedItems"]
    ]
    return [
        insert(queued_item(key, item_id, run_id, [message_id]))
        for item_id, run_id, message_id in zip(free_item_ids, free_run_ids, free_message_ids, strict=False)
    ]


def make_id_releases(state: State) -> list[JsonObject]:
    """Return deletes of every unreferenced run and of the last two unreferenced messages."""
    messages, runs = state.families["messages"], state.families["runs"]
    referenced_run_ids, referenced_message_ids = _get_referenced_ids(state)
    unreferenced_runs = [("runs", stored_id) for stored_id in runs if stored_id not in referenced_run_ids]
    return [
        delete(*family_and_id)
        for family_and_id in unreferenced_runs
        + [("messages", stored_id) for stored_id in messages if stored_id not in referenced_message_ids][-2:]
    ]
