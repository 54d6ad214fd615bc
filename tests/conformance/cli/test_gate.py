import shutil
from pathlib import Path

import pytest

from tests.conformance import providers
from tests.conformance.harness import get_rules_by_id, list_rules_with_status, run_quick_verification
from threadstore.conformance import SetupError
from threadstore.reference import MemoryStore

pytestmark = pytest.mark.slow


def test_waived_rule_does_not_pass_or_hide_other_violations():
    waivers = {"json.nul": "jsonb cannot hold it"}
    report = run_quick_verification(providers.StripsNul, waivers=waivers)
    assert report["verdict"] == "pass"
    assert list_rules_with_status(report, "waived") == ["json.nul"]
    assert list_rules_with_status(report, "inconclusive") == []
    assert get_rules_by_id(report)["json.nul"]["note"] == "jsonb cannot hold it"
    assert "--waive 'json.nul=jsonb cannot hold it'" in report["repeat"]
    assert list(Path().iterdir()) == []
    report = run_quick_verification(providers.TwoBugs, waivers=waivers, fail_fast=True)
    assert report["failures"] == ["lease.fence"]


def test_unnecessary_waiver_fails_the_run():
    report = run_quick_verification(MemoryStore, waivers={"json.nul": "old"}, only="json.nul")
    assert (report["verdict"], report["failures"]) == ("fail", [])
    assert report["problems"] == ["the waiver of json.nul is no longer needed, so remove it: the rule holds"]


def test_waiver_of_unselected_rule_is_ignored():
    report = run_quick_verification(MemoryStore, waivers={"json.nul": "old"}, only="limits.record")
    assert report["verdict"] == "pass"


def test_waiver_that_blocks_all_checks_passes_no_rule():
    report = run_quick_verification(
        providers.Raising, waivers={"thread.create": "later"}, only=["thread.*", "order.*"]
    )
    assert report["verdict"] != "pass"
    assert list_rules_with_status(report, "pass") == []


def test_required_capability_must_be_claimed():
    report = run_quick_verification(MemoryStore, require="list,durable", only="json.nul")
    assert report["verdict"] == "fail"
    assert report["problems"] == ["the capability durable is required, and the provider does not claim it"]


def test_only_option_selects_rules_and_marks_report_partial():
    report = run_quick_verification(providers.TwoBugs, only="order.*")
    assert (report["verdict"], report["partial"]) == ("pass", True)
    assert list_rules_with_status(report, "pass") == ["order.insert", "order.replace", "order.remove"]


def test_run_without_applicable_rules_is_inconclusive():
    assert run_quick_verification(MemoryStore, only="durable.crash")["verdict"] == "inconclusive"


def test_max_time_reports_incomplete_checks():
    report = run_quick_verification(providers.Slow, profile="standard", max_time=1)
    assert (report["verdict"], report["partial"]) == ("inconclusive", True)
    assert report["undone"][0].endswith("because --max-time 1 was exceeded")
    assert get_rules_by_id(report)["limits.commit"]["status"] == "inconclusive"


def test_parallel_run_matches_serial_run():
    serial_report, parallel_report = (
        run_quick_verification("sqlite:///t.db", only="order.replace", workers=workers) for workers in (1, 2)
    )
    assert parallel_report["verdict"] == "pass"
    assert parallel_report["calls"] == serial_report["calls"]
    assert parallel_report["rules"] == serial_report["rules"]


def test_worker_failures_are_reported():
    report = run_quick_verification(providers.SharedTwoBugs, workers=2, only=["json.nul", "lease.fence"])
    assert (sorted(report["failures"]), report["notes"]) == (["json.nul", "lease.fence"], [])


def test_committed_counterexamples_are_replayed_first():
    run_quick_verification(providers.StripsNul, only="json.nul")
    shutil.move("threadstore-failures", "threadstore-counterexamples")
    report = run_quick_verification(providers.TwoBugs, fail_fast=True)
    assert report["failures"] == ["json.nul"]
    assert report["calls"] < 10
    assert report["figures"]["saved counterexamples replayed"] == 1
    counterexample = get_rules_by_id(report)["json.nul"]["counterexample"]
    assert counterexample["file"].startswith("threadstore-counterexamples")
    assert run_quick_verification(MemoryStore, only="json.nul")["verdict"] == "pass"


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"only": "leese.*"}, "did you mean lease.*"),
        ({"waivers": {"json.null": "why"}}, "did you mean json.nul"),
        ({"waivers": {"json.nul": " "}}, "needs a reason"),
        ({"require": "shraed"}, "did you mean shared"),
        ({"profile": "fast"}, "choose from quick, standard, deep"),
        ({"seed": "1"}, "seed: should be a valid integer"),
        ({"timeout": 0}, "timeout: should be greater than 0"),
        ({"counterexamples": "missing"}, "there is no directory missing"),
    ],
)
def test_invalid_option_raises_descriptive_setup_error(options, expected_message):
    with pytest.raises(SetupError) as raised:
        run_quick_verification(MemoryStore, **options)
    assert expected_message in str(raised.value)
