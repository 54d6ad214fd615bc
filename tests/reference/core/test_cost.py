"""The number of records that an operation reads does not depend on the thread's length."""

import pytest

from tests.reference.core.support import CoreHarness, make_tool_step
from threadstore.reference import MemoryStore


def measure_costs(message_count, is_single_run):
    harness = CoreHarness(MemoryStore())
    thread = harness.create_thread()
    run = thread.send("go")
    for _ in range(message_count // 100):
        if is_single_run:
            thread.record_step(run, {"parts": [{"type": "step-start"}] * 100})
        else:
            thread.complete(run)
            thread.add_admin_messages(*["filler"] * 100)
            run = thread.send("more")
    for _ in range(20):
        thread.send("queued")
    thread.get_state()
    costs = {}
    for name, operation in {
        "record_step": lambda: thread.record_step(run, make_tool_step()),
        "begin_tool": lambda: thread.begin_tool(run, "c1"),
        "record_tool_output": lambda: thread.record_tool_output(run, "c1", 1),
        "send": lambda: thread.send("next"),
        "get_state": thread.get_state,
    }.items():
        harness.store.counts.clear()
        operation()
        costs[name] = dict(harness.store.counts)
    return costs


@pytest.mark.parametrize("is_single_run", [True, False])
def test_operation_cost_is_independent_of_thread_length(is_single_run):
    costs = measure_costs(10_000 if is_single_run else 2_000, is_single_run)
    assert costs.pop("get_state")["records"] <= 16 + 16 + 21
    assert costs.pop("send") == {"read_thread": 1, "records": 1, "commit": 1}
    assert list(costs.values()) == [{"read_thread": 1, "records": 5, "commit": 1}] * 3
