"""The sequential oracle, given a correct store's replies with one alteration each."""

from copy import deepcopy

import pytest

from threadstore.conformance import records
from threadstore.conformance.oracle.calls import ScriptCall
from threadstore.conformance.oracle.clock import ClockModel
from threadstore.conformance.oracle.replies import OracleState
from threadstore.conformance.oracle.sequential import check_call
from threadstore.conformance.oracle.steps import Step
from threadstore.conformance.oracle.violations import Violation
from threadstore.conformance.results.findings import ProviderObservations, RunResults
from threadstore.conformance.rules import Rule
from threadstore.reference import MemoryStore
from threadstore.schemas import OPERATIONS, StoreError

KEY = {"scopeKey": "scope", "threadId": "thread"}
READ_ALL = {**KEY, "messages": {"limit": 10}}


class OracleHarness:
    """A thread with the messages a, b and c, in both a store and the oracle."""

    def __init__(self):
        self.store, self.violations = MemoryStore(), []
        clock = ClockModel(ProviderObservations(), self.violations.append)
        self.oracle = OracleState(RunResults(), self.violations.append, clock)
        self.check_reply("advanceClock", {"scopeKey": "scope", "ms": 0})
        self.check_reply("createThread", records.new_thread(KEY))
        inserts = [records.insert(records.message(KEY, message_id)) for message_id in "abc"]
        assert self.check_reply("commit", self.make_commit(*inserts)) == []

    def make_commit(self, *changes, revision_offset=0):
        version = self.store.read_thread(KEY)["thread"]["version"]
        version["revision"] += revision_offset
        return {**KEY, "expectedVersion": version, "changes": list(changes)}

    def check_reply(self, operation, request, alter_result=None, outcome=None):
        """Return the rule and symptom of each violation in the store's altered reply."""
        call = ScriptCall(operation, request, step=Step(operation, request), faults=[])
        try:
            call.result = getattr(self.store, OPERATIONS[operation].method)(deepcopy(request))
            call.outcome = outcome or "success"
        except StoreError as error:
            call.outcome = outcome or error.code
        if alter_result:
            alter_result(call.result)
        try:
            check_call(self.oracle, call)
        except Violation as violation:
            self.violations.append(violation)
        return [(violation.rule, violation.symptom) for violation in self.violations]


@pytest.fixture
def harness():
    return OracleHarness()


def test_correct_replies_pass_and_are_counted(harness):
    checks = harness.oracle.results.check_counts
    checks.clear()
    assert harness.check_reply("readThread", READ_ALL) == []
    assert harness.check_reply("listThreads", {"scopeKey": "scope", "limit": 5}) == []
    assert harness.check_reply("commit", harness.make_commit(records.update(), revision_offset=-1)) == []
    assert [checks[rule] for rule in (Rule.ORDER_INSERT, Rule.LIST_ORDER, Rule.VERSION_CONFLICT)] == [1, 1, 1]


def test_short_page_with_token_passes(harness):
    def shorten_page(result):
        result["messages"] = {"items": result["messages"]["items"][:1], "nextToken": "more"}

    assert harness.check_reply("readThread", READ_ALL, shorten_page) == []


@pytest.mark.parametrize(
    ("alter_page", "expected"),
    [
        (lambda page: page["items"].reverse(), (Rule.ORDER_INSERT, "items")),
        (lambda page: page["items"].pop(), (Rule.ORDER_INSERT, "items")),
        (lambda page: page["items"][1]["privateMetadata"].update(a=1), (Rule.JSON_FIXED_POINT, "content")),
        (lambda page: page.update(nextToken="more"), (Rule.PAGE_COMPLETE, "needless token")),
        (lambda page: page.update(nextToken=None), (Rule.PAGE_COMPLETE, "bad token")),
        (lambda page: page.update(total=3), (Rule.PAGE_COMPLETE, "wrong keys")),
    ],
)
def test_altered_page_is_violation(harness, alter_page, expected):
    violations = harness.check_reply("readThread", READ_ALL, lambda result: alter_page(result["messages"]))
    assert violations == [expected]


def test_full_page_needs_token_while_records_remain(harness):
    request = {**KEY, "messages": {"limit": 2}}
    violations = harness.check_reply(
        "readThread", request, lambda result: result["messages"].pop("nextToken")
    )
    assert violations == [(Rule.PAGE_COMPLETE, "items")]


def test_commit_must_advance_revision(harness):
    request = harness.make_commit(records.update())
    [(rule, _)] = harness.check_reply(
        "commit", request, lambda result: result["thread"].update(version=request["expectedVersion"])
    )
    assert rule == Rule.VERSION_ADVANCE


@pytest.mark.parametrize(
    ("outcome", "expected"),
    [
        ("success", [(Rule.VERSION_CONFLICT, "accepted against version.conflict")]),
        ("lease_lost", [(Rule.VERSION_CONFLICT, "lease_lost against version.conflict")]),
    ],
)
def test_stale_commit_needs_version_conflict(harness, outcome, expected):
    request = harness.make_commit(records.update(), revision_offset=-1)
    assert harness.check_reply("commit", request, outcome=outcome) == expected


@pytest.mark.parametrize("outcome", ["invalid", "lease_lost"])
def test_either_code_of_two_failing_changes_passes(harness, outcome):
    request = harness.make_commit(records.delete("messages", "missing"), records.require("no-lease"))
    assert harness.check_reply("commit", request, outcome=outcome) == []


@pytest.mark.parametrize(
    ("alter_items", "expected"),
    [
        (list.reverse, (Rule.LIST_ORDER, "listing is not newest first")),
        (list.pop, (Rule.LIST_SELECT, "listing ends without a thread that is due")),
        (
            lambda items: items.append(items[1]),
            (Rule.LIST_ORDER, "listing repeats a thread that has not changed"),
        ),
        (lambda items: items[0].update(scopeKey="other"), (Rule.LIST_SELECT, "unselected thread")),
    ],
)
def test_altered_listing_is_violation(harness, alter_items, expected):
    harness.check_reply("advanceClock", {"scopeKey": "scope", "ms": 5})
    harness.check_reply("createThread", records.new_thread({**KEY, "threadId": "newer"}))
    request = {"scopeKey": "scope", "limit": 5}
    violations = harness.check_reply("listThreads", request, lambda result: alter_items(result["items"]))
    assert violations == [expected]
