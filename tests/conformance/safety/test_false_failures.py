"""Exit status 1 means that the provider broke a rule, and nothing else."""

import errno
import json
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.conformance.harness import BUGGY_TARGET, get_rules_by_id, run_quick_verification
from tests.conformance.providers import Raising
from tests.conformance.safety.support import PROVIDERS, list_scope_keys, run_verify, start_in_new_session
from tests.polling import wait_until
from threadstore.conformance.execution.suspension import SuspensionDetector
from threadstore.conformance.rules import Rule, Trait
from threadstore.reference import MemoryStore
from threadstore.schemas import StoreError


def make_limited_store(max_size_bytes, error):
    """Return a store class that raises `error` for each commit larger than `max_size_bytes`."""

    class Store(MemoryStore):
        def commit(self, request):
            if len(json.dumps(request, default=repr)) > max_size_bytes:
                raise error
            return super().commit(request)

    return Store


def test_unavailable_for_large_requests_breaks_only_a_rule_about_size():
    store_class = make_limited_store(100_000, StoreError("unavailable", "too large"))
    assert run_quick_verification(store_class, only="json.detached")["verdict"] == "inconclusive"
    report = run_quick_verification(store_class, only="limits.record", fail_fast=True)
    assert report["failures"] == ["limits.record"]


def test_store_with_no_space_for_a_large_record_is_inconclusive():
    store_class = make_limited_store(50_000, StoreError("unavailable", "write failed"))
    assert run_quick_verification(store_class, only="limits.record")["verdict"] == "inconclusive"


def test_full_disk_error_is_inconclusive_even_unwrapped():
    error = OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    report = run_quick_verification(make_limited_store(0, error), only="thread.update")
    assert report["verdict"] == "inconclusive"
    assert "the store's disk is full" in report["undone"][0]


def test_finding_after_a_suspension_is_inconclusive(monkeypatch):
    class SuspendedOnCreate(Raising):
        def create_thread(self, request):
            monkeypatch.setattr("threadstore.conformance.execution.suspension._read_idle_clock", lambda: 1e12)
            super().create_thread(request)

    report = run_quick_verification(SuspendedOnCreate, only="thread.create")
    assert (report["verdict"], report["failures"]) == ("inconclusive", [])
    assert "was suspended" in get_rules_by_id(report)["thread.create"]["note"]


def test_time_spent_computing_is_not_a_suspension(monkeypatch):
    detector = SuspensionDetector(timeout=10)
    for clock_name in ("monotonic", "process_time"):
        clock = getattr(time, clock_name)
        monkeypatch.setattr(time, clock_name, lambda clock=clock: clock() + 100)
    assert detector.poll() == 0


@pytest.mark.slow
def test_suspended_command_exits_3_with_a_report():
    arguments = ["verify", f"{PROVIDERS}:BlocksAfterCreate", "--timeout", "2", "--json", "r.json"]
    with start_in_new_session("threadstore", *arguments) as process:
        wait_until(lambda: any(Path().glob("created-by-*")))
        os.killpg(process.pid, signal.SIGSTOP)
        time.sleep(32)  # longer than the command waits for a frozen interpreter
        os.killpg(process.pid, signal.SIGCONT)
        process.communicate(timeout=120)
    assert (process.returncode, list_scope_keys()) == (3, [])
    assert "was suspended" in json.loads(Path("r.json").read_text())["undone"][0]


@pytest.mark.slow
def test_frozen_interpreter_exits_3_with_a_report_and_its_stack():
    completed_process, report = run_verify("FreezesOnCommit", "--timeout", "1")
    assert (completed_process.returncode, list_scope_keys()) == (3, [])
    assert "froze the interpreter" in report["undone"][0]
    assert "in commit" in completed_process.stderr


def test_bug_in_a_job_shows_its_traceback_and_breaks_no_rule(monkeypatch):
    monkeypatch.setattr(
        "threadstore.conformance.suites.directed.clients.StoreClient.create_thread", lambda *_: len(None)
    )
    report = run_quick_verification(MemoryStore, only="thread.update")
    assert (report["verdict"], report["failures"]) == ("inconclusive", [])
    assert "a bug in the kit (TypeError)" in get_rules_by_id(report)["thread.update"]["note"]
    assert report["internalErrors"][0].startswith("Traceback")


@pytest.mark.parametrize("function_name", ["run.describe_provider", "publishing.build_report"])
def test_bug_outside_a_job_exits_3_with_its_traceback(function_name):
    module_name = function_name.partition(".")[0]
    code = (
        f"from threadstore.conformance.runner import {module_name}\n{function_name} = None\n"
        "from threadstore.conformance.cli import main\nmain()"
    )
    command = [sys.executable, "-c", code, "verify", "memory://", "--only", "json.nul", "--profile", "quick"]
    completed_process = subprocess.run(command, capture_output=True, text=True)
    assert completed_process.returncode == 3
    assert "Traceback" in completed_process.stderr
    assert "bug in threadstore" in completed_process.stderr


def test_rule_attribution_is_independent_of_elapsed_time(monkeypatch):
    """The clock advances by one hour on each read from the shrinking package."""
    monotonic, offsets = time.monotonic, iter(range(0, 10**9, 3600))

    def read_clock():
        return monotonic() + (next(offsets) if ".shrinking." in sys._getframe(1).f_globals["__name__"] else 0)

    monkeypatch.setattr(time, "monotonic", read_clock)
    report = run_quick_verification(BUGGY_TARGET, only="order.*", waivers={"order.replace": "known"})
    assert report["verdict"] == "pass"


def test_waiver_of_unreproduced_race_only_adds_a_note():
    report = run_quick_verification(
        MemoryStore, only="concurrent.linearizable", waivers={"concurrent.linearizable": "rare"}
    )
    assert (report["verdict"], report["problems"]) == ("pass", [])
    assert "may have missed a race" in report["notes"][0]


def test_race_checker_rules_have_the_race_trait():
    directory = Path(sys.modules["threadstore.conformance.oracle.concurrent"].__file__).parent
    source = "".join(path.read_text() for path in directory.glob("*.py"))
    named_rules = [rule for rule in Rule if f"Rule.{rule.name}" in source]
    assert len(named_rules) > 5
    assert [rule for rule in named_rules if Trait.RACE not in rule.traits] == []


def test_store_with_ids_from_the_global_generator_passes_twice():
    row_ids = set()

    class Store(MemoryStore):
        def create_thread(self, request):
            row_id = random.getrandbits(128)
            assert row_id not in row_ids
            row_ids.add(row_id)
            return super().create_thread(request)

    for _ in range(2):
        assert run_quick_verification(Store, only="thread.delete")["verdict"] == "pass"


@pytest.mark.parametrize(
    ("provider_name", "sleep_seconds", "library_name"),
    [("patch_with_gevent", "0", "gevent"), ("SleepsOnTrio", "0", "Trio"), ("SleepsOnTrio", "0.001", "Trio")],
)
def test_unsupported_runtime_is_a_setup_error(provider_name, sleep_seconds, library_name):
    completed_process, _ = run_verify(provider_name, SLEEP_SECONDS=sleep_seconds)
    assert completed_process.returncode == 2
    assert library_name in completed_process.stderr
