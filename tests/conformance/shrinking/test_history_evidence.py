import json
from pathlib import Path

import pytest
from benchmarks import history_checker, races
from click.testing import CliRunner

from tests.code_blocks import extract_code_blocks
from tests.conformance.harness import run_threadstore_command
from tests.paths import ROOT
from threadstore.conformance.oracle.concurrent.checker import check_history
from threadstore.conformance.shrinking.history_evidence import recheck_history
from threadstore.conformance.support.errors import SetupError

CONCURRENCY_DOC = (ROOT / "docs" / "concurrency.md").read_text()


@pytest.fixture
def evidence():
    """The documented example, which every later release must read."""
    return json.loads(extract_code_blocks(CONCURRENCY_DOC, "json")[0])


def test_documented_history_is_checked_offline(evidence):
    finding = recheck_history(evidence)
    assert finding.rule == "concurrent.linearizable"
    assert finding.summary in CONCURRENCY_DOC
    assert [call["op"] for call in finding.calls] == ["createThread", "readThread"]
    evidence["calls"][1]["startMs"] = evidence["calls"][0]["startMs"]
    assert recheck_history(evidence) is None


def test_finding_uses_saved_attribution(evidence):
    assert recheck_history(evidence | {"blame": "durable.crash"}).rule == "durable.crash"


@pytest.mark.parametrize(
    ("overrides", "reason"),
    [
        ({"format": 2}, "format 2"),
        ({"kind": "script"}, "kind"),
        ({"seed": "1"}, "seed"),
        ({"blame": "no.rule"}, "blame"),
        ({"calls": [None]}, "calls"),
    ],
)
def test_malformed_history_is_rejected(evidence, overrides, reason):
    with pytest.raises(SetupError, match=reason):
        recheck_history(evidence | overrides)


@pytest.mark.parametrize(
    ("overrides", "reason"),
    [
        ({"op": "fly"}, "not an operation"),
        ({"request": {}}, "its request"),
        ({"result": {"thread": 1}}, "its result"),
        ({"error": "invalid"}, "either a result or an error"),
        ({"endMs": -1}, "endMs is less than startMs"),
    ],
)
def test_malformed_call_is_rejected(evidence, overrides, reason):
    evidence["calls"][0].update(overrides)
    with pytest.raises(SetupError, match=f"call 1: .*{reason}"):
        recheck_history(evidence)


@pytest.mark.parametrize(
    ("job", "exit_status", "reason"),
    [("no such job", 2, "lacks"), ("kills", 2, "durable"), ("cancelled commits", 3, "async")],
)
def test_replay_of_unsupported_race_does_not_pass(evidence, job, exit_status, reason):
    document = {"format": 1, "rule": "concurrent.linearizable", "evidence": evidence | {"job": job}}
    Path("race.json").write_text(json.dumps(document))
    process = run_threadstore_command("replay", "race.json", "memory://")
    assert (process.returncode, reason in process.stdout + process.stderr) == (exit_status, True)


def test_race_and_checker_benchmarks_run():
    assert CliRunner().invoke(races.main, ["--runs", "1", "check-then-write"]).exit_code == 0
    assert check_history(history_checker.make_history(2000, keys=3)) is None


@pytest.mark.slow
def test_checker_accepts_long_history():
    result = CliRunner().invoke(history_checker.main, ["--calls", "20000"])
    assert "20,000 calls" in result.output and result.exit_code == 0 and "accused" not in result.output
