"""Histories with one fault each, made by running calls sequentially and then modifying a reply or a time."""

from copy import deepcopy

import pytest

from threadstore.conformance import records
from threadstore.conformance.oracle.calls import CallRecord
from threadstore.conformance.oracle.concurrent.checker import check_history
from threadstore.conformance.oracle.concurrent.history import count_overlapping
from threadstore.reference import ModelStore
from threadstore.schemas import OPERATIONS, StoreError

KEY = {"scopeKey": "s", "threadId": "t"}
ALL_PAGES = {"messages": {"limit": 10}, "queuedItems": {"limit": 10}}


class History(list):
    def __init__(self):
        self.store = ModelStore()
        self.version = None
        self.created = self.record_call("createThread", records.new_thread(KEY))

    def record_call(self, operation, request):
        call = CallRecord(operation, request, 0, 0, 10 * len(self), 10 * len(self) + 5)
        try:
            call.result = getattr(self.store, OPERATIONS[operation].method)(deepcopy(request))
            call.outcome = "success"
        except StoreError as error:
            call.outcome = error.code
        if call.root and call.key == ("s", "t"):
            self.version = call.root["version"]
        self.append(call)
        return call

    def commit(self, *changes):
        return self.record_call("commit", {**KEY, "expectedVersion": self.version, "changes": list(changes)})

    def insert_messages(self, *ids):
        return self.commit(*(records.insert(records.message(KEY, message_id)) for message_id in ids))

    def read_thread(self, **pages):
        return self.record_call("readThread", KEY | (pages or ALL_PAGES))

    def delete_thread(self):
        return self.record_call("deleteThread", {**KEY, "expectedVersion": self.version})

    def modify_call(self, call, **fields):
        """Assert that the history is still valid, then set `fields` on `call`."""
        assert check_history(self) is None
        for name, value in fields.items():
            setattr(call, name, value)

    def assert_violation(self, rule, *cited_calls):
        violation = check_history(self)
        assert violation.rule == rule
        assert set(cited_calls) <= set(violation.calls)
        assert 2 <= len(violation.calls) <= 5
        return violation


@pytest.fixture
def history():
    return History()


def test_checker_rejects_two_commits_on_one_version(history):
    winner = history.insert_messages("a")
    loser = history.record_call("commit", winner.request)
    history.modify_call(loser, outcome="success", result=winner.result, start_ms=winner.start_ms)
    history.assert_violation("concurrent.linearizable", winner, loser)


def test_stale_read_is_valid_only_during_commit(history):
    old_read = history.read_thread()
    commit = history.insert_messages("a")
    late_read = history.read_thread()
    history.modify_call(late_read, result=old_read.result)
    history.assert_violation("concurrent.linearizable", commit, late_read)
    commit.end_ms = late_read.start_ms
    assert check_history(history) is None


def test_reads_are_monotonic_during_commit(history):
    old_read = history.read_thread()
    commit = history.insert_messages("a")
    new_read, late_read = history.read_thread(), history.read_thread()
    history.modify_call(commit, end_ms=1000)
    history.modify_call(late_read, result=old_read.result)
    history.assert_violation("concurrent.linearizable", commit, new_read, late_read)


def test_checker_rejects_torn_read(history):
    read = history.read_thread()
    commit = history.insert_messages("a")
    history.modify_call(
        read, end_ms=commit.end_ms, result=history.read_thread().result | {"thread": read.root}
    )
    [difference] = history.assert_violation("read.snapshot", commit, read).diff
    assert difference[:3] == (("messages", "items"), [], ["a"])


def test_checker_rejects_message_neither_queued_nor_stored(history):
    item = records.queued_item(KEY, "q")
    history.commit(records.insert(item))
    read = history.read_thread()
    admission = history.commit(*records.admit(item))
    history.modify_call(read, end_ms=admission.end_ms, result=read.result | {"queuedItems": {"items": []}})
    history.assert_violation("admission.atomic", admission, read)


@pytest.mark.parametrize(
    ("code", "rule"),
    [
        ("version_conflict", "version.conflict"),
        ("not_found", "concurrent.linearizable"),
        ("invalid", "concurrent.linearizable"),
        ("lease_held", "concurrent.linearizable"),
        ("corrupt", "concurrent.linearizable"),
    ],
)
def test_checker_rejects_unjustified_refusal(history, code, rule):
    commit = history.insert_messages("a")
    history.modify_call(commit, result=None, outcome=code)
    history.assert_violation(rule, history.created, commit)


def test_millisecond_lease_may_be_live_or_expired(history):
    history.commit(records.acquire("first", 1))
    for change, code in ((records.acquire("second"), "lease_held"), (records.renew("first"), "lease_lost")):
        request = {**KEY, "expectedVersion": history.version, "changes": [change]}
        history.append(CallRecord("commit", request, start_ms=50, end_ms=55, outcome=code))
    assert check_history(history) is None


def test_checker_rejects_decreasing_updated_at(history):
    commit = history.insert_messages("a")
    history.modify_call(commit, result={"thread": commit.root | {"updatedAt": records.DEFAULT_TIME}})
    history.assert_violation("lease.clock", commit)


def test_checker_rejects_reused_instance_id(history):
    delete = history.delete_thread()
    second_create = history.record_call("createThread", records.new_thread(KEY))
    history.modify_call(second_create, result=history.created.result)
    history.assert_violation("version.incarnation", history.created, delete, second_create)


def test_indeterminate_commit_is_atomic_and_may_apply_late(history):
    old_read = history.read_thread()
    commit = history.insert_messages("a", "b")
    stale_read, new_read = history.read_thread(), history.read_thread()
    history.modify_call(commit, result=None, outcome="killed")
    history.modify_call(stale_read, result=old_read.result)
    history.modify_call(
        new_read, result=new_read.result | {"messages": {"items": new_read.result["messages"]["items"][:1]}}
    )
    history.assert_violation("concurrent.linearizable", commit, new_read)


def test_key_taken_by_indeterminate_create_must_hold_thread():
    history = History()
    history.created.result, history.created.outcome = None, "killed"
    refused = history.record_call("createThread", records.new_thread(KEY))
    read = history.read_thread()
    history.modify_call(read, result={"observedAt": records.DEFAULT_TIME, "thread": None})
    history.assert_violation("concurrent.linearizable", refused, read)


def test_token_resumes_at_its_position_or_is_refused_after_commit(history):
    history.insert_messages("a", "b", "c")
    first = history.read_thread(messages={"limit": 1})
    history.commit(records.delete("messages", "a"))
    second = history.read_thread(messages={"limit": 5, "token": first.result["messages"]["nextToken"]})
    result_with_gap = second.result | {"messages": {"items": second.result["messages"]["items"][1:]}}
    history.modify_call(second, result=None, outcome="invalid_token")
    history.modify_call(second, outcome="success", result=result_with_gap)
    history.assert_violation("page.moving", first, second)


def test_listing_may_miss_only_changing_thread(history):
    commit = history.insert_messages("a")
    listing = history.record_call("listThreads", {"scopeKey": "s", "limit": 5})
    history.modify_call(listing, result={"items": []})
    history.assert_violation("list.order", commit, listing)
    commit.end_ms = listing.start_ms
    assert check_history(history) is None


def test_count_overlapping_counts_only_concurrent_calls():
    spans = [(0, 10), (1, 2), (3, 4), (11, 12), (13, 15), (14, 16)]
    assert count_overlapping([CallRecord("describe", {}, 0, 0, *span) for span in spans]) == 5
