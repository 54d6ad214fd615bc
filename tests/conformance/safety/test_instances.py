"""A store that is not shared never has two instances open, and gets a verdict even if it holds locks."""

import itertools
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.conformance.harness import get_rules_by_id, run_quick_verification
from tests.conformance.providers import Hanging
from tests.conformance.safety import providers
from tests.conformance.safety.support import list_scope_keys, run_verify
from threadstore.reference import MemoryStore

pytestmark = pytest.mark.slow


def track_instances(make_store):
    """Return a factory, and the number of instances that were open after each call of it."""
    open_instances, open_counts = set(), []

    @contextmanager
    def open_store():
        open_instances.add(marker := object())
        open_counts.append(len(open_instances))
        with make_store() as store:
            yield store
        open_instances.remove(marker)

    return open_store, open_counts


@contextmanager
def open_unshared():
    store = providers.Unshared()
    with store.delegate:
        yield store


@pytest.mark.parametrize("workers", [1, 3])
def test_unshared_store_is_opened_once(workers):
    factory, open_counts = track_instances(MemoryStore)
    report = run_quick_verification(factory, only=["json.nul", "shared.instances"], workers=workers)
    assert (report["verdict"], open_counts) == ("pass", [1])
    assert ["workers = 3 was not used" in note for note in report["notes"]] == [True] * (workers > 1)


def test_durable_unshared_store_is_closed_before_it_is_reopened():
    factory, open_counts = track_instances(open_unshared)
    assert run_quick_verification(factory, only="json.nul")["verdict"] == "pass"
    assert len(open_counts) > 1
    assert set(open_counts) == {1}


def test_store_whose_close_exceeds_one_timeout_is_opened_again():
    call_numbers = itertools.count()

    def open_store():
        is_first = next(call_numbers) == 0
        with open_unshared() as store:
            yield store
        time.sleep(5 * is_first)

    assert run_quick_verification(open_store, only="json.nul", timeout=2)["verdict"] == "pass"
    assert next(call_numbers) > 1


def test_store_whose_close_hangs_is_not_opened_again():
    release_event, call_numbers = threading.Event(), itertools.count()

    def open_store():
        next(call_numbers)
        yield Hanging()
        release_event.wait()

    report = run_quick_verification(open_store, only="json.nul", timeout=0.3)
    release_event.set()
    assert (report["verdict"], next(call_numbers)) == ("inconclusive", 1)


@pytest.mark.parametrize("require", [[], ["shared"]])
def test_opening_race_runs_only_when_shared_is_required(require):
    events = []

    class Store(providers.SqliteProxy):
        def __init__(self):
            events.append("open")
            super().__init__()

        def describe(self, request):
            events.append("describe")
            return self.delegate.describe(request)

    report = run_quick_verification(Store, only="shared.instances", require=require, max_time=0.01)
    assert events.index("describe") == (4 if require else 1)
    assert any("needs --require shared" in note for note in report["notes"]) == (not require)


@pytest.mark.parametrize("provider_name", ["LocksFileUntilExit", "LocksRecordUntilExit"])
def test_store_that_locks_until_exit_passes(provider_name):
    completed_process, report = run_verify(provider_name, only="durable.crash")
    assert completed_process.returncode == 0, completed_process.stdout
    assert report["figures"]["kills"] > 0
    assert list_scope_keys() == []


def test_lock_held_by_the_calling_process_is_inconclusive_and_names_the_command():
    report = run_quick_verification(providers.LocksFileUntilExit, only=["thread.update", "durable.crash"])
    assert (report["verdict"], get_rules_by_id(report)["thread.update"]["status"]) == ("inconclusive", "pass")
    assert "use the threadstore command" in get_rules_by_id(report)["durable.crash"]["note"]


def test_store_that_never_opens_again_breaks_durability():
    completed_process, report = run_verify("OpensOnlyOnce", only="durable.crash")
    assert (completed_process.returncode, report["failures"]) == (1, ["durable.crash"])


def test_provider_chdir_does_not_affect_verdict_or_report_path():
    Path("data").mkdir()
    completed_process, report = run_verify("change_directory", only="durable.crash")
    assert (completed_process.returncode, report["verdict"]) == (0, "pass")
