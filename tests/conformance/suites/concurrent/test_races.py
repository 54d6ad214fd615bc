import json
import sys
from functools import partial

import pytest
from benchmarks.races import CONFORMING_STORES, get_verdict, open_job_context, run_checks

from tests.conformance.suites.concurrent import stores
from threadstore.conformance.rules import RULES
from threadstore.conformance.selftest.race_mutants import bases
from threadstore.conformance.selftest.registry import list_mutants
from threadstore.conformance.shrinking.history_evidence import recheck_history
from threadstore.conformance.suites.concurrent.jobs import replay_race
from threadstore.conformance.suites.concurrent.races import RACES

MUTANTS = {mutant.name: mutant for mutant in list_mutants() if not mutant.is_sequential}
SAMPLED_MUTANT_NAMES = {
    "check-then-write",
    "no-lock",
    "await-after-check",
    "root-and-pages-apart",
    "result-read-back",
    "admission-in-two-steps",
    "no-rollback-on-cancel",
    "lock-per-instance",
    "set-up-race",
    "write-in-place",
}
JOBS_BY_RULE = {
    "durable.crash": ["kills"],
    "shared.instances": ["racing instances", "racing processes"],
    "concurrent.cancel": ["cancelled commits"],
}


def run_races(target, only=(), **settings):
    with open_job_context(target, **settings) as job_context:
        return run_checks(job_context, only)


@pytest.mark.parametrize("name", sorted(SAMPLED_MUTANT_NAMES))
def test_mutant_is_detected_attributed_and_minimised(name, tmp_path):
    mutant = MUTANTS[name]
    for seed in range(3):  # detection is probabilistic; benchmarks/races.py measures the rate
        (directory := tmp_path / str(seed)).mkdir()
        settings = {"seed": seed, "timeout": 10, "is_shared": "shared.instances" in mutant.rules}
        results = run_races(mutant.make_factory(directory), JOBS_BY_RULE.get(mutant.rules[0], ()), **settings)
        if get_verdict(results) in mutant.rules:
            break
    [finding] = results.findings
    assert finding.rule in mutant.rules
    assert 2 <= len(finding.calls) <= 5
    assert all(call["startMs"] <= call["endMs"] for call in finding.calls)
    evidence_json = json.dumps(finding.evidence)
    assert len(evidence_json) < 2_000_000
    rechecked_finding = recheck_history(json.loads(evidence_json))
    assert (rechecked_finding.rule, rechecked_finding.summary) == (finding.rule, finding.summary)


@pytest.mark.parametrize("name", CONFORMING_STORES)
@pytest.mark.parametrize("profile", ["quick", pytest.param("standard", marks=pytest.mark.exhaustive)])
def test_correct_store_passes(name, profile, tmp_path):
    switch_interval = sys.getswitchinterval()
    results = run_races(CONFORMING_STORES[name](tmp_path), profile=profile, is_shared=name == "sqlite")
    assert get_verdict(results) == "pass", (results.findings, results.inconclusive_reasons)
    assert results.figures["overlapping calls"] > 0
    assert ("concurrent.cancel" in results.inapplicable_reasons) == (name != "async-memory")
    assert (results.figures["cancellations"] > 0) == (name == "async-memory")
    assert results.figures["kills"] == (name == "sqlite") * {"quick": 2, "standard": 48}[profile]
    assert sys.getswitchinterval() == switch_interval


@pytest.mark.parametrize(
    "store", [bases.FilePerThreadStore, stores.RequiresContextVariable, stores.FinishesWhenCancelled]
)
def test_unusual_conforming_store_passes(store, tmp_path):
    results = run_races(partial(store, tmp_path), profile="quick")
    assert get_verdict(results) == "pass", (results.findings, results.inconclusive_reasons)


def test_races_delete_their_threads(tmp_path):
    factory = partial(bases.FilePerThreadStore, tmp_path)
    assert run_races(factory, ["racing creates", "kills"], profile="quick").check_counts
    assert list(tmp_path.glob("*.thread")) == []


def test_calls_use_bounded_number_of_os_threads(tmp_path):
    with open_job_context(partial(stores.ConnectionPerThread, tmp_path), profile="quick") as job_context:
        run_checks(job_context)
        assert 2 < len(job_context.instances.get_instance().store.calling_threads) <= 12


def test_late_writes_are_inconclusive(tmp_path):
    results = run_races(partial(stores.AppliesWritesLate, tmp_path), profile="quick")
    assert not results.findings
    assert "unavailable" in results.inconclusive_reasons["concurrent.linearizable"]


@pytest.mark.parametrize("store", [stores.HangsOnce, stores.HangsOnTruncate])
def test_hang_unrelated_to_concurrency_is_inconclusive(store, tmp_path):
    results = run_races(partial(store, tmp_path), ["racing pages"], timeout=0.5)
    assert not results.findings
    assert "concurrent.linearizable" in results.inconclusive_reasons


@pytest.mark.parametrize(("broken_rule", "is_blocked"), [("order.insert", True), ("json.nul", False)])
def test_known_sequential_bug_is_not_attributed_to_concurrency(broken_rule, is_blocked, tmp_path):
    with open_job_context(partial(stores.DropsRuns, tmp_path)) as job_context:
        job_context.broken_rules.add(RULES[broken_rule])
        results = run_checks(job_context, ["racing commits"])
    if is_blocked:
        assert not results.findings
        assert results.blockers["concurrent.linearizable"] == {broken_rule}
    else:
        assert "one call at a time" in results.findings[0].detail


def test_single_instance_race_is_not_attributed_to_sharing(tmp_path):
    class Unlocked(bases.FilePerThreadStore):
        def _execute_commit(self, request):
            state = self._plan_commit(request)
            bases.simulate_round_trip()
            return self._save(state)

    results = run_races(partial(Unlocked, tmp_path), ["racing instances"])
    assert get_verdict(results) == "concurrent.linearizable"
    assert results.blockers["shared.instances"] == {"concurrent.linearizable"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("store", "expected_summary"),
    [(stores.open_with_marker_file, "open keeps failing"), (stores.BlocksOnStaleLock, "did not return")],
)
def test_store_left_locked_by_kill_fails(store, expected_summary, tmp_path):
    [finding] = run_races(partial(store, tmp_path), ["kills"], timeout=2).findings
    assert finding.rule == "durable.crash"
    assert expected_summary in finding.summary
    assert recheck_history(finding.evidence).summary == finding.summary


def test_saved_race_fails_until_store_is_fixed(tmp_path):
    buggy_factory = MUTANTS["check-then-write"].make_factory(tmp_path)
    evidence = json.loads(json.dumps(run_races(buggy_factory).findings[0].evidence))
    assert evidence["job"] in RACES
    with open_job_context(buggy_factory) as job_context:
        assert replay_race(job_context, evidence).rule == "concurrent.linearizable"
    with open_job_context(partial(bases.InMemoryStore, tmp_path)) as job_context:
        assert replay_race(job_context, evidence) is None
        assert job_context.results.check_counts and not job_context.results.inconclusive_reasons
