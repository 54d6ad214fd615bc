"""Checks the operations that change something, and advances the model past them."""

from typing import Any

from threadstore.conformance.oracle.calls import ScriptCall
from threadstore.conformance.oracle.clock import LeaseRefusal, require_time
from threadstore.conformance.oracle.coverage import count_commit
from threadstore.conformance.oracle.model_state import KeyHistory
from threadstore.conformance.oracle.replies import OracleState, check_outcome, require_keys
from threadstore.conformance.oracle.violations import Violation, describe_mismatch, make_value_violation
from threadstore.conformance.rules import Rule
from threadstore.reference import model
from threadstore.reference.model import Rejection, State
from threadstore.schemas import ERROR_CODES, Version, json_equal
from threadstore.schemas.equality import find_differences
from threadstore.schemas.validation import find_faults
from threadstore.schemas.values import JsonObject

CHANGE_RULES = {
    "updateThread": Rule.THREAD_UPDATE,
    "insert": Rule.ORDER_INSERT,
    "replace": Rule.ORDER_REPLACE,
    "delete": Rule.ORDER_REMOVE,
    "truncate": Rule.ORDER_REMOVE,
    "acquireLease": Rule.LEASE_EXCLUSIVE,
    "renewLease": Rule.LEASE_HOLDER,
    "releaseLease": Rule.LEASE_HOLDER,
    "requireLease": Rule.LEASE_FENCE,
}
"""The rule that describes each kind of change."""


def check_create(oracle: OracleState, call: ScriptCall) -> None:
    """Check `createThread`. The provider chooses the version and the time, and the model the rest."""
    request, rule = call.request, Rule.THREAD_CREATE
    if not _check_write_outcome(oracle, call, _list_rejections(oracle, call), [], rule):
        return
    root = _require_root(call, rule)
    version = root.get("version")
    if faults := [fault for fault in find_faults(Version, version) if fault.must_refuse]:
        diff = describe_mismatch(("thread", "version"), "a Version", version)
        raise Violation(rule, "no version", f"the new version is malformed: {faults[0]}", diff)
    instance_id = str(version["threadInstanceId"])
    updated_at = require_time(root, ("thread", "updatedAt"), rule)
    history = oracle.model.add_history(request)
    if history.last_versions:
        if any(earlier["threadInstanceId"] == instance_id for earlier in history.last_versions):
            diff = describe_mismatch(("thread", "version", "threadInstanceId"), "a new id", instance_id)
            summary = "the recreated thread has the threadInstanceId of an earlier incarnation"
            raise Violation(Rule.VERSION_INCARNATION, "instance id reused", summary, diff)
        oracle.results.check_counts[Rule.VERSION_INCARNATION] += 1
    now = oracle.clock.get_exact_time(request["scopeKey"]) or updated_at
    new_version = {"threadInstanceId": instance_id, "revision": int(version["revision"])}
    state = model.apply_operation({}, call.operation, request, now, new_version).state
    assert state
    _accept_state(oracle, call, history, state, rule)


def check_commit(oracle: OracleState, call: ScriptCall) -> None:
    """Check `commit`, at the time of a stopped clock, or else at the time that the result states."""
    request, history = call.request, oracle.model.get_history(call.request)
    optional_codes = ["corrupt"] if history.list_planted_positions() else []
    if (rejections := _list_rejections(oracle, call)) or not (previous_state := history.state):
        if call.is_malformed and _has_lease_change(request):
            optional_codes += ["lease_held", "lease_lost"]
        _check_write_outcome(oracle, call, rejections, optional_codes, Rule.VERSION_ADVANCE)
        return

    changes, previous_time = request["changes"], previous_state.root["updatedAt"]
    now = oracle.clock.get_exact_time(request["scopeKey"])
    if call.succeeded:
        root = _require_root(call, Rule.VERSION_ADVANCE)
        updated_at = require_time(root, ("thread", "updatedAt"), Rule.VERSION_ADVANCE)
        if updated_at < previous_time:
            diff = describe_mismatch(("thread", "updatedAt"), f'"{previous_time}" or later', updated_at)
            raise Violation(Rule.LEASE_CLOCK, "time went back", "the commit moved updatedAt back", diff)
        now = now or updated_at
    state, rejections = model.apply_commit(previous_state, changes, now or previous_time)
    if (
        now is None
        and "lease" in previous_state.root
        and call.outcome in ERROR_CODES
        and _has_lease_change(request)
    ):
        optional_codes += _list_codes_after_expiry(oracle, call, previous_state, rejections)
    count_commit(
        oracle.results.coverage, previous_state, changes, now or oracle.clock.latest_time, not rejections
    )
    if _check_write_outcome(oracle, call, rejections, optional_codes, CHANGE_RULES[changes[-1]["op"]]):
        _accept_state(oracle, call, history, state, Rule.VERSION_ADVANCE)
        oracle.results.check_counts.update({CHANGE_RULES[change["op"]] for change in changes})
        oracle.results.check_counts[Rule.ATOMIC_SEQUENCE] += len(changes) > 1


def check_delete(oracle: OracleState, call: ScriptCall) -> None:
    """Check `deleteThread`."""
    if _check_write_outcome(oracle, call, _list_rejections(oracle, call), [], Rule.THREAD_DELETE):
        history = oracle.model.last_written = oracle.model.get_history(call.request)
        history.state = _apply_call(history, call).state
        require_keys(call.result, (), (), Rule.THREAD_DELETE)
        oracle.results.check_counts[Rule.THREAD_DELETE] += 1


def check_advance_clock(oracle: OracleState, call: ScriptCall) -> None:
    """Check `advanceClock`. The first call stops the clock at a time that only a later reply shows."""
    if _check_write_outcome(oracle, call, call.list_fault_rejections(), [], Rule.LEASE_CLOCK):
        scope_key = call.request["scopeKey"]
        now = oracle.clock.get_exact_time(scope_key)
        oracle.clock.stop_clock(scope_key, now and _apply_call(KeyHistory(), call, now).advanced_time)
        require_keys(call.result, (), (), Rule.LEASE_CLOCK)


def check_plant(oracle: OracleState, call: ScriptCall) -> None:
    """Check `plant`."""
    if _check_write_outcome(oracle, call, _list_rejections(oracle, call), [], Rule.TOLERANT_STRUCTURE):
        history = oracle.model.get_history(call.request)
        history.state = _apply_call(history, call).state
        history.planted.append(call.request["envelope"])
        require_keys(call.result, (), (), Rule.TOLERANT_STRUCTURE)


def make_root_violation(expected: JsonObject, actual: Any, rule: Rule, operation: str) -> Violation:
    """Return the violation for a wrong root. Its symptom names the first field that differs."""
    path = next(find_differences(expected, actual)).path
    field = str(path[0]) if path else "thread"
    summary = f"returned a thread with the wrong {field}" if path else "did not return the thread"
    return make_value_violation(
        rule, f"root {field}", f"{operation} {summary}", expected, actual, ("thread",)
    )


def _list_rejections(oracle: OracleState, call: ScriptCall) -> list[Rejection]:
    """Return the reasons to refuse a call that do not depend on the time."""
    state = oracle.model.get_history(call.request).state
    return call.list_fault_rejections() + model.check_preconditions(state, call.operation, call.request)


def _apply_call(history: KeyHistory, call: ScriptCall, now: str = "") -> model.Transition:
    threads = {call.request["threadId"]: history.state} if history.state else {}
    return model.apply_operation(threads, call.operation, call.request, now)


def _check_write_outcome(
    oracle: OracleState, call: ScriptCall, rejections: list[Rejection], optional_codes: list[str], rule: Rule
) -> bool:
    oracle.model.get_history(call.request).has_unread_refusal = not call.succeeded
    return check_outcome(oracle, call, rejections, optional_codes, rule)


def _list_codes_after_expiry(
    oracle: OracleState, call: ScriptCall, previous_state: State, rejections_while_live: list[Rejection]
) -> list[str]:
    """Return the codes that are allowed after the lease has expired, because a refusal has no timestamp.

    If the call's code is allowed at only one of the two times, the next read's time decides.
    """
    changes, expires_at = call.request["changes"], previous_state.root["lease"]["expiresAt"]
    codes_after_expiry: list[str] = [
        rejection.code for rejection in model.apply_commit(previous_state, changes, expires_at)[1]
    ]
    requires_expiry = call.outcome in codes_after_expiry
    if requires_expiry != any(rejection.code == call.outcome for rejection in rejections_while_live):
        lease_op = next(change["op"] for change in changes if "leaseId" in change)
        rule = CHANGE_RULES[lease_op] if requires_expiry else Rule.LEASE_EXPIRY
        oracle.clock.record_refusal(
            call.request["scopeKey"], LeaseRefusal(rule, call.outcome, expires_at, requires_expiry)
        )
    return codes_after_expiry


def _require_root(call: ScriptCall, rule: Rule) -> Any:
    root = require_keys(call.result, (), ("thread",), rule)["thread"]
    if not isinstance(root, dict):
        summary = f"{call.operation} did not return the thread"
        raise Violation(rule, "no object", summary, describe_mismatch(("thread",), "a Thread", root))
    return root


def _accept_state(
    oracle: OracleState, call: ScriptCall, history: KeyHistory, state: State, rule: Rule
) -> None:
    """Compare the returned root with the model's, and make `state` the key's current state."""
    root, previous_time = call.result["thread"], history.state.root["updatedAt"] if history.state else None
    if json_equal(state.root, root):
        oracle.results.check_counts[rule] += 1
    else:
        violation = make_root_violation(state.root, root, rule, call.operation)
        state.root["updatedAt"] = str(root["updatedAt"])
        if not json_equal(state.root, root):
            raise violation
        oracle.record_violation(violation)  # only the time differs, so the script goes on from the provider's
    history.record_state(state)
    oracle.model.last_written = history
    oracle.clock.record_write(call.operation, state.root["scopeKey"], state.root["updatedAt"], previous_time)


def _has_lease_change(request: JsonObject) -> bool:
    changes = request.get("changes")
    return isinstance(changes, list) and any(
        isinstance(change, dict) and "leaseId" in change for change in changes
    )
