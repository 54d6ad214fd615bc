"""Threads that release 0.2.0 stored during a run or in a faulty state can be read and continued.

For each thread, format-1/threads.json has the stored records, and the state and model context that the
release read. It represents users' data: never regenerate it.
"""

import json
from pathlib import Path

import pytest
from pydantic import BaseModel

from tests.reference.core.support import TTL_MS, Login, expect_core_error, list_texts
from tests.reference.stores.records import make_commit_request
from threadstore.conformance.records import acquire, insert, update
from threadstore.reference import MemoryStore
from threadstore.reference.core import Agent, Core, Suspension, Tool
from threadstore.schemas import FAMILIES

THREADS = json.loads((Path(__file__).parent / "format-1/threads.json").read_bytes())


class Tags(BaseModel):
    tags: set[int]


AGENT = Agent(
    "ferry",
    tools={"login": Tool(input=Login), "tag": Tool(input=Tags, suspensions={"confirm": Suspension()})},
)


class RecordedStore:
    """Answers each read with the recorded root and records, exactly as they were stored."""

    def __init__(self, records):
        self._records = records

    def read_thread(self, request):
        result = {key: self._records[key] for key in ("thread", "observedAt")}
        for family in request.keys() & FAMILIES:
            step = -1 if request[family]["order"] == "desc" else 1
            result[family] = {"items": self._records[family]["items"][::step]}
        return result


def restore_thread(name):
    """Return a handle on a writable copy of a recorded thread, whose lease has expired."""
    records, store = THREADS[name]["records"], MemoryStore()
    root, key = records["thread"], {"scopeKey": "scope", "threadId": name}
    fields = ("agent", "directExecutionAllowed", "listVisibility", "metadata", "privateMetadata")
    created = store.create_thread(key | {field: root[field] for field in fields})["thread"]
    changes = [insert(record) for family in FAMILIES for record in records[family]["items"]]
    changes.append(update(**{field: root[field] for field in ("status", "usage", "error") if field in root}))
    if lease := root.get("lease"):
        changes.append(acquire(lease["leaseId"], 1, lease["runId"]))
    copied_root = store.commit(make_commit_request(created, *changes))["thread"]
    # The core's journal refers to revisions, so the copy must reach the recorded one.
    while copied_root["version"]["revision"] < root["version"]["revision"]:
        copied_root = store.commit(make_commit_request(copied_root, update()))["thread"]
    store.advance_clock({"scopeKey": "scope", "ms": TTL_MS})
    return Core(store, AGENT, on_warning=pytest.fail).open("scope", name)


@pytest.mark.parametrize("name", THREADS)
def test_released_thread_returns_recorded_state(name):
    recorded = THREADS[name]
    thread = Core(RecordedStore(recorded["records"]), AGENT, on_warning=pytest.fail).open("scope", name)
    # The only difference: an error whose run is gone is no longer shown.
    assert bool(recorded["state"]["error"]) == (name == "error_of_removed_run")
    assert thread.get_state() == recorded["state"] | {"error": None}
    assert thread.model_context() == recorded["context"]


@pytest.mark.parametrize("name", THREADS)
def test_released_thread_accepts_another_turn(name):
    thread = restore_thread(name)
    thread.stop()
    while run := thread.admit():
        thread.complete(run)
    run = thread.send("again")
    thread.record_step(run, "answer")
    thread.complete(run)
    actual_texts = list_texts(thread.get_state()["messages"])
    recorded = list_texts(THREADS[name]["state"]["messages"])
    assert (actual_texts[: len(recorded)], actual_texts[-2:]) == (recorded, ["again", "answer"])


def test_released_run_is_recovered_and_steered():
    thread = restore_thread("mid_stream")
    run = thread.recover()
    thread.steer(run)
    thread.complete(run)
    thread.admit()
    state = thread.get_state()
    assert list_texts(state["messages"]) == ["go", "steered", "Par", "to steer", "queued"]
    assert [run_state["metadata"] for run_state in state["runs"]] == [
        {"language": "gd", "urgent": True},
        {"number": 2},
    ]


def test_released_suspension_is_answered():
    thread = restore_thread("waiting")
    run = thread.submit_action(thread.pending_actions()[0], True)
    assert thread.begin_tool(run, "tag").input.tags == {1, 2, 3}


def test_released_mask_does_not_reach_the_tool_as_a_secret():
    thread = restore_thread("masked_secret")
    with expect_core_error("tool_input_invalid", "stored as its mask"):
        thread.begin_tool(thread.recover(), "login")
