"""Views derived from a `ThreadState`. None of them is stored."""

from collections.abc import Iterator, Mapping
from itertools import groupby
from typing import Any, cast

from threadstore.reference.core.parts import get_tool_name, is_executable, select_keys
from threadstore.reference.core.state import PendingAction, StateMessage, ThreadState, Turn
from threadstore.schemas.grammar import is_tool_type
from threadstore.schemas.values import JsonObject


def iterate_actions(message: StateMessage) -> Iterator[PendingAction]:
    """Yield the pending actions of `message`, whose run must be waiting."""
    pai_metadata = message["metadata"]["pai"]
    if pai_metadata["relation"] != "output":
        return
    for part in cast(list[JsonObject], message["parts"]):
        if not is_tool_type(part["type"]) or not is_executable(part):
            continue
        suspensions = part.get("pai", {}).get("suspensions", [])
        if suspensions and suspensions[-1]["state"] == "pending":
            kind_fields = {
                "kind": "suspension",
                "suspensionId": suspensions[-1]["id"],
                **select_keys(suspensions[-1], "name", "payload"),
            }
        elif not suspensions and part["state"] == "input-available" and not part.get("providerExecuted"):
            kind_fields = {"kind": "client-tool"}
        else:
            continue
        call = {"toolCallId": part["toolCallId"], "toolName": get_tool_name(part), "input": part.get("input")}
        yield cast(
            PendingAction, {**kind_fields, "runId": pai_metadata["runId"], "messageId": message["id"], **call}
        )


def pending_action(
    state: ThreadState, message: StateMessage, part: Mapping[str, Any]
) -> PendingAction | None:
    """Return the action that `part` of `message` is waiting for, or None."""
    last_run = state["runs"][-1] if state["runs"] else None
    if (
        not last_run
        or last_run["status"] != "waiting"
        or last_run["runId"] != message["metadata"]["pai"].get("runId")
    ):
        return None
    return next(
        (action for action in iterate_actions(message) if action["toolCallId"] == part.get("toolCallId")),
        None,
    )


def turns(state: ThreadState) -> list[Turn]:
    """Return the transcript grouped by run. The messages are not copied from `state`."""
    runs = {run["runId"]: run for run in state["runs"]}
    groups = groupby(state["messages"], lambda message: message["metadata"]["pai"].get("runId", ""))
    return [{"run": runs.get(run_id), "messages": list(messages)} for run_id, messages in groups]
