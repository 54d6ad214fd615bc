"""Smoke tests of the scripts that produce the published measurements."""

import subprocess
import sys

import pytest

from tests.paths import ROOT


def run_script(*arguments):
    return subprocess.run(
        [sys.executable, *arguments], cwd=ROOT, capture_output=True, encoding="utf-8", timeout=900
    )


@pytest.mark.slow
def test_blind_round_counts_caught_bugs(tmp_path):
    (tmp_path / "variants.py").write_text("VARIANTS = {}")
    (tmp_path / "bugs.py").write_text(
        f"import sys; sys.path.append({str(ROOT / 'examples')!r})\n"
        "from buggy_store import BuggyStore\n"
        "BUGS = {'buggy': (BuggyStore, ['order.replace'])}"
    )
    process = run_script("benchmarks/blind_round.py", tmp_path)
    assert process.returncode == 0, process.stdout + process.stderr
    assert "bugs caught: 1 of 1" in process.stdout


@pytest.mark.slow
def test_mutation_counts_killed_mutants():
    process = run_script("benchmarks/mutation.py", "now < lease['expiresAt'] -> now <=", "'revision': 0")
    assert process.returncode == 0, process.stdout + process.stderr
    assert "1 of 2 killed; 0 inconclusive; 0 survive" in process.stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "expected_output"),
    [
        ("benchmarks/kit.py state", "first get_state of 10,000 messages"),
        ("-m benchmarks.peers file --runs 2 --rounds 1 --large 200", "last 50 at 100, against 200"),
    ],
    ids=["kit", "peers"],
)
def test_timing_script_completes(arguments, expected_output):
    """Timing targets are not asserted, because they need an idle machine."""
    process = run_script(*arguments.split())
    assert (expected_output in process.stdout, process.stderr) == (True, ""), process.stdout + process.stderr
