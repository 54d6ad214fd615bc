"""Checks that did not run never count towards a pass."""

import itertools
import json
import shutil
import subprocess
import sys
from pathlib import Path
from random import Random

import pytest

from tests.conformance.harness import get_rules_by_id, run_quick_verification, run_threadstore_command
from tests.conformance.providers import Raising, StripsNul
from tests.conformance.runner.test_saved_files import FORMAT_1
from tests.conformance.safety.support import PROVIDERS, list_scope_keys, run_verify
from threadstore.conformance import records
from threadstore.conformance.execution.context import JobContext, VerificationContext
from threadstore.conformance.execution.ledger import ThreadLedger
from threadstore.conformance.execution.session import Session
from threadstore.conformance.rules import Rule
from threadstore.conformance.selftest.evaluation import get_variants
from threadstore.conformance.settings.options import Options
from threadstore.conformance.settings.profiles import PROFILES
from threadstore.conformance.suites.directed.clients import StoreClient
from threadstore.conformance.suites.directed.registry import Check
from threadstore.conformance.targets import resolve_target
from threadstore.reference import MemoryStore


class SometimesKeepsUpdatedAt(MemoryStore):
    """One commit in twenty leaves `updatedAt` unchanged, while `observedAt` stays correct."""

    capabilities = ("list",)

    def __init__(self):
        super().__init__()
        self.random = Random(1)

    def write(self, key, names, work):
        def run_with_stale_clock(transaction):
            if transaction.thread is not None and "changes" in key and self.random.random() < 0.05:
                transaction.now = 0
            return work(transaction)

        return super().write(key, names, run_with_stale_clock)


def make_job_context(capabilities=()):
    verification = VerificationContext(resolve_target(MemoryStore), Options(timeout=60), ThreadLedger())
    verification.set_capabilities(capabilities)
    return JobContext(verification, PROFILES["quick"], may_reopen=True)


def run_check(function):
    job_context = make_job_context()
    flags = {"is_sampled": False, "is_expensive": False, "is_python_only": False}
    check = Check(Rule.THREAD_UPDATE, lambda client, case: function(client), cases=[None], needs=(), **flags)
    check.run(job_context)
    return job_context.results


def test_intermittent_clock_bug_does_not_pass():
    report = run_quick_verification(SometimesKeepsUpdatedAt, only=["version.advance", "lease.clock"])
    assert report["verdict"] != "pass"
    assert report["advice"] == []


def test_observed_backward_clock_step_passes_with_advice(tmp_path):
    report = run_quick_verification(
        get_variants()["clock-jitters"].make_factory(tmp_path), only="lease.clock"
    )
    assert report["verdict"] == "pass"
    assert [advice["id"] for advice in report["advice"]] == ["advice.clock-steps"]


def test_literal_expectation_without_a_clock_fails_immediately():
    attempt_numbers = itertools.count()
    results = run_check(
        lambda client: client.expect_equal(client.create_thread().read_root() and next(attempt_numbers), 1)
    )
    assert [finding.rule for finding in results.findings] == ["thread.update"]


def test_literal_expectation_about_time_that_fails_once_is_inconclusive():
    attempt_numbers = itertools.count()

    def check_function(client):
        client.sleep(1)
        client.expect_equal(next(attempt_numbers), 1)

    results = run_check(check_function)
    assert (results.findings, list(results.inconclusive_reasons)) == ([], ["thread.update"])


def test_step_that_was_not_sent_is_not_a_check():
    results = run_check(lambda client: client.advance_clock(1))
    assert (results.check_counts["thread.update"], results.findings) == (0, [])


def test_refusal_code_that_no_change_can_cause_is_unexpected():
    def check_function(client):
        thread = client.create_thread()
        thread.expect_commit_refusal("version_conflict", records.update(), records.require("missing"))

    assert len(run_check(check_function).findings) == 1


def test_history_that_fails_at_its_first_step_is_not_counted():
    report = run_quick_verification(Raising, only="order.insert", waivers={"thread.create": "not written"})
    assert report["verdict"] == "inconclusive"
    assert not report["figures"].get("histories")


def test_ordinary_calls_are_not_checks_of_other_rules():
    job_context = make_job_context()
    thread = StoreClient(Session(job_context), Random(1)).create_thread()
    thread.commit(records.update())
    thread.check_full_thread()
    for rule in ("read.snapshot", "identity.scope", "version.conflict"):
        assert job_context.results.check_counts[rule] == 0, rule


def test_checked_store_implements_claimed_operations():
    client = StoreClient(Session(make_job_context(["list", "clock", "plant"])), Random(1))
    store, key = client.make_checked_store(), client.create_thread("a").key
    client.create_thread("b").insert_records("messages", "m")
    assert store.advance_clock({"scopeKey": client.scope, "ms": 1}) == {}
    first_page = store.list_threads({"scopeKey": client.scope, "limit": 1})
    second_page = store.list_threads({"scopeKey": client.scope, "limit": 1, "token": first_page["nextToken"]})
    assert second_page["items"]
    with pytest.raises(ValueError, match="plant was not sent"):
        store.plant({**key, "messageId": "missing", "envelope": {}})


@pytest.mark.parametrize("provider_name", ["ExitsOnCommit", "ExitsNativelyOnCommit"])
def test_provider_that_ends_the_process_is_inconclusive_and_leaves_no_thread(provider_name):
    completed_process, report = run_verify(provider_name)
    assert (completed_process.returncode, report["verdict"], list_scope_keys()) == (3, "inconclusive", [])
    assert "exited with status 0" in report["undone"][0]


@pytest.mark.parametrize("arguments", [("bench",), ("replay", FORMAT_1 / "nan-reaches-backend.json")])
def test_provider_cannot_end_another_command_with_status_0(arguments):
    assert run_threadstore_command(*arguments, f"{PROVIDERS}:ExitsOnCommit").returncode == 3


def test_provider_cannot_end_the_calling_process_with_status_0():
    code = f"from threadstore.conformance import verify; verify({f'{PROVIDERS}:ExitsOnCommit'!r})"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 3


def test_counterexample_files_are_replayed_or_noted():
    directory = Path("threadstore-counterexamples")
    run_quick_verification(StripsNul, only="json.nul", failures=directory / "nested")
    next(directory.rglob("*.json")).rename(directory / "nested/UPPER.JSON")
    shutil.copy(FORMAT_1 / "check-then-write.json", directory)
    (directory / "backup.json.bak").touch()
    report = run_quick_verification(StripsNul, only="json.nul", fail_fast=True)
    assert get_rules_by_id(report)["json.nul"]["counterexample"]["file"].endswith("UPPER.JSON")
    assert [note.partition("/")[2] for note in report["notes"]] == [
        "backup.json.bak was not replayed, because it is not a .json file",
        "check-then-write.json was not replayed, because --only leaves out concurrent.linearizable",
    ]


def test_replay_that_cannot_send_a_step_is_inconclusive():
    document = json.loads((FORMAT_1 / "listed-by-creation.json").read_text())
    document["evidence"]["steps"].append({"op": "reopen", "label": 99, "request": {}})
    Path("saved.json").write_text(json.dumps(document))
    completed_process = run_threadstore_command("replay", "saved.json", "memory://")
    assert completed_process.returncode == 3
    assert "it needs the capability durable" in completed_process.stdout
