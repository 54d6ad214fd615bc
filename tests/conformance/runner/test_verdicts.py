import json
from pathlib import Path

import jsonschema
import pytest

from tests.conformance import providers
from tests.conformance.harness import (
    BUGGY_TARGET,
    get_rules_by_id,
    list_rules_with_status,
    run_quick_verification,
)
from tests.paths import ROOT
from threadstore.conformance import SetupError, verify
from threadstore.conformance.records import new_thread
from threadstore.reference import AsyncStore, MemoryStore, ModelStore

REPORT_SCHEMA = json.loads((ROOT / "schemas/json/report.json").read_text())


@pytest.mark.slow
def test_standard_run_passes_with_full_coverage():
    report = verify("memory://", seed=1, timeout=60)
    assert report["verdict"] == "pass"
    assert list_rules_with_status(report, "skipped") == [
        "concurrent.cancel",
        "shared.instances",
        "durable.crash",
    ]
    assert [rule["id"] for rule in report["rules"] if rule["status"] == "pass" and rule["checks"] < 10] == []
    assert report["calls"] >= 50_000
    assert len(report["coverage"]) > 200
    assert [name for name, count in report["coverage"].items() if not count] == []
    assert not report["partial"]
    jsonschema.validate(report, REPORT_SCHEMA)
    assert list(Path().iterdir()) == []


def test_model_passes_as_async_provider():
    report = run_quick_verification(lambda: AsyncStore(ModelStore()))
    assert report["verdict"] == "pass"
    assert get_rules_by_id(report)["concurrent.cancel"]["status"] == "pass"


def test_same_seed_reproduces_run():
    first, repeated, other_seed = (
        run_quick_verification(MemoryStore, seed=seed, only="order.replace") for seed in (5, 5, 6)
    )
    assert (first["calls"], first["rules"]) == (repeated["calls"], repeated["rules"])
    assert first["calls"] != other_seed["calls"]


def test_example_bug_yields_one_minimal_counterexample():
    report = run_quick_verification(BUGGY_TARGET, only=["order.*", "visibility.*", "json.*", "topology.*"])
    assert report["failures"] == ["order.replace"]
    counterexample = get_rules_by_id(report)["order.replace"]["counterexample"]
    assert [call["op"] for call in counterexample["calls"]] == ["createThread", "commit", "readThread"]
    assert counterexample["diff"][0]["path"] == "$.messages.items ids"
    blocked_rule = get_rules_by_id(report)["visibility.views"]
    assert blocked_rule["note"] == "cannot be checked until order.replace is fixed"
    assert [str(path) for path in Path().rglob("*.json")] == [counterexample["file"]]
    jsonschema.validate(report, REPORT_SCHEMA)


def test_run_continues_after_failure_unless_fail_fast():
    assert run_quick_verification(providers.TwoBugs)["failures"] == ["lease.fence", "json.nul"]
    fail_fast_report = run_quick_verification(providers.TwoBugs, fail_fast=True)
    assert fail_fast_report["failures"] == ["lease.fence"]
    assert fail_fast_report["partial"]
    assert get_rules_by_id(fail_fast_report)["json.nul"]["status"] == "skipped"


@pytest.mark.parametrize("provider", [providers.NoOpStore, providers.Raising, providers.ExitsOnCreate])
def test_unimplemented_store_fails_thread_create_first(provider):
    report = run_quick_verification(provider)
    assert report["verdict"] == "fail"
    assert report["failures"][0] == "thread.create"
    assert len(report["failures"]) <= 4
    assert list_rules_with_status(report, "pass") == []


def test_traceback_has_only_provider_frames():
    report = run_quick_verification(providers.Raising, fail_fast=True)
    counterexample = get_rules_by_id(report)["thread.create"]["counterexample"]
    assert counterexample["summary"] == "createThread raised KeyError: 'no such column'"
    assert "providers.py" in counterexample["detail"]
    assert "threadstore/conformance" not in counterexample["detail"]


def test_malformed_description_fails_run():
    report = run_quick_verification(providers.NullDescription, fail_fast=True)
    assert report["verdict"] == "fail"
    assert report["problems"][0].startswith("the result of describe is malformed")


def test_newer_contract_raises_setup_error():
    class NewerContractStore(MemoryStore):
        def describe(self, request):
            return {**super().describe(request), "contract": 2}

    with pytest.raises(SetupError, match="written to contract 2"):
        run_quick_verification(NewerContractStore)


def test_unavailable_backend_is_inconclusive_with_password_redacted():
    report = run_quick_verification(providers.Unavailable)
    assert (report["verdict"], report["failures"]) == ("inconclusive", [])
    assert list_rules_with_status(report, "pass") == []
    assert "postgresql://app:***@db" in get_rules_by_id(report)["thread.create"]["note"]
    assert "hunter2" not in json.dumps(report)


def test_intermittent_outage_is_inconclusive():
    report = run_quick_verification(providers.Flaky, only="order.*")
    assert (report["verdict"], report["failures"]) == ("inconclusive", [])


def test_persistent_unavailable_for_one_request_fails():
    assert run_quick_verification(providers.NulIsUnavailable, only="json.nul")["failures"] == ["json.nul"]


def test_hang_on_every_commit_is_inconclusive():
    report = run_quick_verification(providers.Hanging, timeout=1)
    assert (report["verdict"], report["failures"]) == ("inconclusive", [])
    assert get_rules_by_id(report)["thread.create"]["note"] == "commit did not answer within 1 s"


def test_reproducible_deadlock_fails():
    report = run_quick_verification(
        providers.DeadlocksAfterRefusal, timeout=1, only="thread.create", fail_fast=True
    )
    assert report["failures"] == ["thread.create"]
    counterexample = get_rules_by_id(report)["thread.create"]["counterexample"]
    assert counterexample["calls"][-1]["error"] == {"message": "no answer"}


@pytest.mark.parametrize("provider", [providers.Recording, providers.RecordingAndBroken])
def test_run_preserves_existing_threads_and_deletes_its_own(provider):
    store, key = provider(), {"scopeKey": "acme", "threadId": "t"}
    root = store.create_thread(new_thread(key))["thread"]
    store.scopes.clear()
    run_quick_verification(lambda: store)
    assert len(store.scopes) > 100
    assert [scope for scope in store.scopes if "ts-" not in scope] == []
    assert store.existing_keys == {("acme", "t")}
    assert store.read_thread(key)["thread"] == root


def test_leaked_thread_is_masked_in_report():
    report = run_quick_verification(providers.LeakyListing, only="list.select", fail_fast=True)
    assert report["failures"] == ["list.select"]
    output_text = json.dumps(report) + "".join(path.read_text() for path in Path().rglob("*.json"))
    assert [word for word in ("secret", "divorce", "customer") if word in output_text] == []
