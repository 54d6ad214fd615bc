"""The shrinker, given a long script in which few calls matter."""

from contextlib import suppress

import pytest
from benchmarks.races import open_job_context

from threadstore.conformance import records
from threadstore.conformance.execution.session import Session
from threadstore.conformance.oracle.steps import CURRENT_VERSION
from threadstore.conformance.oracle.violations import Violation
from threadstore.conformance.rules import Rule
from threadstore.conformance.selftest.evaluation import get_variants
from threadstore.conformance.shrinking.replays import Failure
from threadstore.conformance.shrinking.shrinker import shrink_and_report
from threadstore.conformance.support.tags import make_scope_key
from threadstore.reference import MemoryStore


def run_long_failing_script(job_context):
    """Replace the first of two messages among 20 irrelevant commits, and return the script's failure."""
    session = Session(job_context)
    key = {"scopeKey": make_scope_key(session.tag), "threadId": f"t-{session.tag}"}
    changes = [records.insert(records.run(key, f"run-{index}")) for index in range(20)]
    changes[5:5] = [records.insert(records.message(key, message_id)) for message_id in "ab"]
    changes.insert(15, records.replace(records.message(key, "a")))
    with suppress(Violation):
        session.call("createThread", records.new_thread(key, category="irrelevant"))
        for change in changes:
            session.call("commit", {**key, "expectedVersion": CURRENT_VERSION, "changes": [change]})
        session.read_full_thread(key)
    return Failure.from_session(session, session.violations[0])


@pytest.fixture
def buggy_factory(tmp_path):
    return get_variants()["replaced-message-goes-last"].make_factory(tmp_path)


def test_shrinker_keeps_only_needed_calls_and_names_cause(buggy_factory):
    with open_job_context(buggy_factory) as job_context:
        failure = run_long_failing_script(job_context)
        assert (failure.violation.rule, len(failure.calls)) == (Rule.ORDER_INSERT, 25)
        assert shrink_and_report(job_context, failure, None) == Rule.ORDER_REPLACE
        [finding] = job_context.results.findings
    assert [call["op"] for call in finding.calls] == ["createThread", "commit", "readThread"]
    assert "category" not in finding.calls[0]["request"]
    changes = finding.calls[1]["request"]["changes"]
    assert [change["op"] for change in changes] == ["insert", "insert", "replace"]


def test_failure_that_does_not_recur_is_reported_whole(buggy_factory):
    with open_job_context(buggy_factory) as job_context:
        failure = run_long_failing_script(job_context)
    with open_job_context(MemoryStore) as job_context:
        shrink_and_report(job_context, failure, None)
        [finding] = job_context.results.findings
    assert "did not recur" in finding.summary
    assert len(finding.calls) == 25
