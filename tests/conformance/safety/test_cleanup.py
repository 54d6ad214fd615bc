"""A run deletes its threads on every exit path, or prints the command that deletes them."""

import os
import shlex
import signal
import sys
from pathlib import Path

import pytest

from tests.conformance.harness import QUICK_FLAGS, run_quick_verification, run_threadstore_command
from tests.conformance.providers import Recording
from tests.conformance.safety import providers
from tests.conformance.safety.support import PROVIDERS, list_scope_keys, run_verify, start_in_new_session
from tests.conformance.targets.helpers import is_running
from tests.polling import wait_until
from threadstore.conformance import SetupError
from threadstore.conformance.execution.ledger import ThreadKey
from threadstore.conformance.execution.leftovers import load_leftovers
from threadstore.conformance.records import new_thread
from threadstore.reference import open_store
from threadstore.schemas import StoreError

pytestmark = pytest.mark.slow

BLOCKING_TARGET = f"{PROVIDERS}:BlocksAfterCreate"
TEST_MODULES = {
    "rule_tests": "from threadstore.conformance.testing import rule_tests\ntest_provider = rule_tests({!r})",
    "benchmark_tests": "from threadstore.conformance.bench import benchmark_tests\n"
    "test_provider = benchmark_tests({!r}, sizes=[100])",
    "machine": "from threadstore.conformance.testing import ThreadStoreMachine\n"
    "class Machine(ThreadStoreMachine):\n    target = {!r}\nTestIt = Machine.TestCase",
}


def send_signal_during_create(process, signal_number, process_count=1):
    wait_until(lambda: len(list(Path().glob("created-by-*"))) >= process_count)
    # The `timeout` command signals its child and then the process group. Ctrl-C signals only the group.
    if signal_number != signal.SIGINT:
        process.send_signal(signal_number)
    os.killpg(process.pid, signal_number)
    return process.communicate(timeout=120)


@pytest.mark.parametrize(
    ("arguments", "signal_number", "process_count"),
    [
        (("verify", *QUICK_FLAGS), signal.SIGINT, 1),
        (("verify", *QUICK_FLAGS, "--workers", "2"), signal.SIGTERM, 2),
        (("verify", *QUICK_FLAGS, "--workers", "2"), signal.SIGHUP, 2),
        (("bench",), signal.SIGHUP, 1),
    ],
)
def test_signal_to_the_command_leaves_no_thread(arguments, signal_number, process_count):
    with start_in_new_session("threadstore", *arguments, BLOCKING_TARGET) as process:
        _, stderr = send_signal_during_create(process, signal_number, process_count)
    assert (process.returncode, list_scope_keys()) == (130, [])
    assert "Interrupted." in stderr


def test_killing_the_command_leaves_no_thread():
    with start_in_new_session("threadstore", "verify", BLOCKING_TARGET, *QUICK_FLAGS) as process:
        wait_until(lambda: any(Path().glob("created-by-*")))
        process.kill()
    child_pid = next(Path().glob("created-by-*")).name.rpartition("-")[2]
    wait_until(lambda: not is_running(int(child_pid)))
    assert list_scope_keys() == []


@pytest.mark.parametrize(
    ("interface", "signal_number"),
    [("rule_tests", signal.SIGTERM), ("benchmark_tests", signal.SIGHUP), ("machine", signal.SIGTERM)],
)
def test_signal_to_pytest_leaves_no_thread(interface, signal_number):
    Path("test_provider.py").write_text(TEST_MODULES[interface].format(BLOCKING_TARGET))
    with start_in_new_session(sys.executable, "-m", "pytest", "test_provider.py") as process:
        send_signal_during_create(process, signal_number)
    assert process.returncode != 0
    assert list_scope_keys() == []


def test_refused_deletes_are_retried():
    report = run_quick_verification(providers.ThrottlesDeletes, only="json.nul")
    assert ("leftovers" in report, list_scope_keys()) == (False, [])


def test_create_that_takes_effect_after_the_first_cleanup_is_deleted():
    class CreatesLate(Recording):
        """The first create is `unavailable`, and takes effect just after a read has found nothing."""

        delayed_request = None
        has_created_late = False

        def create_thread(self, request):
            if self.delayed_request in (None, request):
                self.delayed_request = request
                raise StoreError("unavailable", "timed out")
            if not self.has_created_late:
                raise StoreError("unavailable", "failing over")
            return super().create_thread(request)

        def read_thread(self, request):
            result = super().read_thread(request)
            if not self.has_created_late and request["threadId"] == self.delayed_request["threadId"]:
                self.has_created_late = bool(super().create_thread(self.delayed_request))
            return result

    store = CreatesLate()
    run_quick_verification(lambda: store, only="json.nul")
    assert (store.has_created_late, store.existing_keys) == (True, set())


def test_printed_command_deletes_exactly_the_leftover_threads():
    other_scope_keys = ["acme", "ts-abcdefghij-a"]
    with open_store("sqlite:///threads.db") as store:
        for scope_key in other_scope_keys:
            store.create_thread(new_thread({"scopeKey": scope_key, "threadId": "t"}))
    completed_process, report = run_verify("IgnoresDeletes")
    assert report["leftovers"] in completed_process.stdout
    assert report["leftovers"].startswith(f"{len(list_scope_keys()) - 2} threads of this run may remain")

    _, subcommand, leftovers_path, target = shlex.split(report["leftovers"].partition("run: ")[2])
    assert run_threadstore_command(subcommand, leftovers_path, target).returncode == 3
    assert run_threadstore_command(subcommand, leftovers_path, "sqlite:///threads.db").returncode == 0
    assert sorted(list_scope_keys()) == other_scope_keys


def test_clean_accepts_all_generated_scope_keys():
    store = Recording()
    run_quick_verification(lambda: store, only=["identity.*", "validate.shape"])
    keys = [ThreadKey(scope_key, "t") for scope_key in store.scopes]
    assert len(keys) > 20
    assert [key for key in keys if not key.is_tagged] == []


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ('{"scopeKey": "acme", "threadId": "t"}', "left.jsonl:1: scopeKey is not one that the kit generates"),
        ('\n{"scopeKey": "ts-abcdefghij-a"}', "left.jsonl:2: expected a JSON object"),
        ("", "lists no threads"),
    ],
)
def test_leftovers_file_with_a_foreign_or_malformed_line_is_refused(text, expected_message):
    Path("left.jsonl").write_text(text)
    with pytest.raises(SetupError, match=expected_message):
        load_leftovers(Path("left.jsonl"))
