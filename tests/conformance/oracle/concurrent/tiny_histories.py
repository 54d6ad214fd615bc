"""Tiny histories of one key from a store with random faults, and an exhaustive search for a valid order."""

import math

from threadstore.conformance import records
from threadstore.conformance.oracle.calls import CallRecord
from threadstore.reference import model

KEY = {"scopeKey": "s", "threadId": "t"}
NOW = records.DEFAULT_TIME


def apply_call(state, call, incarnation):
    """Return the next state, and the expected result or the set of allowed codes."""
    new_version = {"threadInstanceId": incarnation, "revision": 0}
    transition = model.apply_operation(
        {"t": state} if state else {}, call.operation, call.request, NOW, new_version
    )
    return transition.state, {rejection.code for rejection in transition.rejections} or transition.result


def generate_history(random, call_count, fault_probability):
    """Return overlapping calls, whose requests use only instance ids that a completed call returned."""
    timeline = sorted(
        (random.uniform(0, 10) + client * 4, client) for client in range(call_count) for _ in range(3)
    )
    calls, phases, versions, states, delayed_calls = {}, dict.fromkeys(range(call_count), 0), [], [None], []

    def apply_with_faults(call):
        base_state = random.choice(states[-3:]) if random.random() < fault_probability else states[-1]
        state, reply = apply_call(base_state, call, f"instance{call.client}")
        if state is not base_state and random.random() >= fault_probability:
            states.append(state)
        return reply

    for time, client in timeline:
        phases[client] += 1
        if delayed_calls and random.random() < 0.2:
            apply_with_faults(delayed_calls.pop())
        if phases[client] == 1:
            calls[client] = CallRecord(*_generate_request(random, client, versions), 0, client, time)
        elif phases[client] == 2:
            call = calls[client]
            if call.operation != "readThread" and random.random() < 0.2:
                call.outcome = "unavailable"
                delayed_calls.append(call) if random.random() < 0.5 else apply_with_faults(call)
            elif isinstance(reply := apply_with_faults(call), set):
                call.outcome = random.choice(sorted(reply))
            else:
                call.result, call.outcome = reply, "success"
        else:
            calls[client].end_ms = time
            versions += [calls[client].root["version"]] if calls[client].root else []
    return list(calls.values())


def _generate_request(random, client, versions):
    operation = random.choice(["commit"] * 4 + ["readThread"] * 3 + ["createThread", "deleteThread"])
    if operation == "readThread":
        return operation, KEY | random.choice(({}, {"messages": {"limit": 100}}))
    if operation == "createThread" or not versions:
        return "createThread", records.new_thread(KEY, parentThreadId=f"p{random.choice((0, client))}")
    version = random.choice(versions[-2:])
    request = KEY | {
        "expectedVersion": version | {"revision": version["revision"] + (random.random() < 0.15)}
    }
    changes = (
        records.insert(records.message(KEY, random.choice(("m", f"m{client}")))),
        records.update(metadata={"by": client}),
        records.acquire(f"l{client}"),
    )
    return operation, request | ({"changes": [random.choice(changes)]} if operation == "commit" else {})


def is_linearizable(calls):
    """Search all orders. An indeterminate call may take effect at any time after its start, or never."""
    observed_ids = {call.root["version"]["threadInstanceId"] for call in calls if call.root}

    def search_orders(state, remaining_calls, used_ids):
        deadline = min(
            (call.end_ms for call in remaining_calls if not call.is_indeterminate), default=math.inf
        )
        if deadline == math.inf:
            return True
        for call in (call for call in remaining_calls if call.start_ms <= deadline):
            instance_ids = ["unseen"]
            if call.operation == "createThread":
                instance_ids = (
                    [call.root["version"]["threadInstanceId"]] if call.root else [*observed_ids, "unseen"]
                )
            for instance_id in set(instance_ids) - used_ids:
                next_state, reply = apply_call(state, call, instance_id)
                if call.is_indeterminate or (
                    call.outcome in reply if isinstance(reply, set) else reply == call.result
                ):
                    created = {instance_id} - {"unseen"} if next_state and not state else set()
                    if search_orders(next_state, remaining_calls - {call}, used_ids | created):
                        return True
        return False

    return search_orders(None, frozenset(calls), set())
