import json
import re
import shlex
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, suppress

import pytest

from tests.conformance.bench.support import BASELINE_PATH, ENVIRONMENT, SMALL_PLAN_OPTIONS, run_command
from tests.paths import ROOT
from threadstore.conformance.bench.scenarios import SCENARIOS
from threadstore.conformance.cli.bench import bench

DOCS_PAGE = (ROOT / "docs/bench.md").read_text("utf-8")


def get_code_blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", DOCS_PAGE, re.DOTALL)


@pytest.fixture
def invoke_bench(tmp_path):
    return lambda *arguments: run_command(
        "threadstore", "bench", *SMALL_PLAN_OPTIONS, *arguments, working_directory=tmp_path
    )


def test_command_target_reports_transport_overhead(tmp_path):
    only = ["--only", "append", "--only", "round-trip", "--only", "decoding"]
    providers = ["memory://", "--command", "threadstore serve sqlite:///a.db"]
    files = ["--json", "b.json", "--html", "b.html"]
    completed_process = run_command(
        "threadstore", "bench", *providers, *SMALL_PLAN_OPTIONS, *only, *files, working_directory=tmp_path
    )
    assert completed_process.returncode == 0
    assert re.fullmatch(r"  0% setting up .*\n( [1-9]0% .*\n){1,9}", completed_process.stderr)
    assert re.search(r"Transport .*\nround-trip +sqlite .*\ndecoding +sqlite", completed_process.stdout)
    targets = json.loads((tmp_path / "b.json").read_bytes())["targets"]
    assert [len(target["measurements"]) for target in targets] == [1, 3]
    assert "<svg" in (tmp_path / "b.html").read_text("utf-8")


def test_target_is_read_from_config_file(invoke_bench, tmp_path):
    (tmp_path / "threadstore.toml").write_text('target = "memory://"')
    completed_process = invoke_bench("--only", "root")
    assert completed_process.returncode == 0
    assert completed_process.stdout.splitlines()[-1].startswith("PASS 1 measurement in")


def test_alarm_or_wrong_result_exits_with_1(invoke_bench):
    slow_process = invoke_bench(
        "tests.conformance.bench.providers:SlowReads", "--only", "root", "--baseline", str(BASELINE_PATH)
    )
    assert slow_process.returncode == 1
    assert "ALARM: root at 100 messages is" in slow_process.stdout
    incorrect_process = invoke_bench(
        "tests.conformance.bench.providers:DropsChanges", "--only", "append", "--html", "b.html"
    )
    assert incorrect_process.returncode == 1
    assert "No store could be measured" in incorrect_process.stdout


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("", "name a provider"),
        ("memory:// memory://", "is named twice"),
        ("memory:// --sizes 1,000", "sizes must be from 100 to 1000000, but got 0, 1"),
        ("memory:// --sizes 10k", "--sizes must be comma-separated whole numbers"),
        ("memory:// --clients 17", "clients must be from 1 to 16"),
        ("memory:// --only apend", "no scenario matches 'apend'"),
        ("memory:// --only round-trip", "none of the chosen scenarios applies"),
        ("memory:// --max-growth nan", "must not be nan"),
        ("memory:// --max-slowdown 2", "needs --baseline"),
        ("memory:// --baseline b.json", "cannot read b.json"),
        ("memory:// --baseline b.json --json ./b.json", "must be different files"),
        ("memory:// --html /dev/null/b.html", "cannot write"),
    ],
)
def test_bad_input_is_refused_before_the_run(invoke_bench, tmp_path, arguments, expected_message):
    completed_process = invoke_bench(*arguments.split())
    assert completed_process.returncode == 2
    assert expected_message in completed_process.stderr
    assert list(tmp_path.iterdir()) == []


def count_threads(path):
    with suppress(sqlite3.OperationalError), closing(sqlite3.connect(f"file:{path}?mode=ro", uri=True)) as db:
        return db.execute("SELECT count(*) FROM threadstore_threads").fetchone()[0]


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
def test_interrupt_during_concurrent_scenario_deletes_threads(tmp_path):
    options = [*SMALL_PLAN_OPTIONS, "--only", "append-apart", "--clients", "8", "--seconds", "60"]
    command = ["threadstore", "bench", "sqlite:///a.db", *options]
    with subprocess.Popen(command, cwd=tmp_path, env=ENVIRONMENT, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and count_threads(tmp_path / "a.db") != 2 + 1 + 8:
            time.sleep(0.05)
        process.send_signal(signal.SIGTERM)
    assert process.returncode == 130
    assert count_threads(tmp_path / "a.db") == 0


@pytest.mark.slow
def test_documented_pytest_example_runs_all_scenarios(tmp_path):
    (tmp_path / "my_store.py").write_text(
        "from tests.conformance.bench.providers import MemoryStoreWrapper as MyStore"
    )
    (tmp_path / "test_speed.py").write_text(get_code_blocks("python")[0])
    options = ["-k", "100-messages or 1-client or list or round", "--benchmark-json", "b.json"]
    completed_process = run_command(sys.executable, "-m", "pytest", *options, working_directory=tmp_path)
    assert completed_process.returncode == 0, completed_process.stdout
    groups = {
        benchmark["group"] for benchmark in json.loads((tmp_path / "b.json").read_bytes())["benchmarks"]
    }
    assert groups == {name for name, scenario in SCENARIOS.items() if scenario.kind != "transport"}


def test_pytest_checks_results_even_with_timing_off_and_cleans_up(tmp_path):
    (tmp_path / "test_speed.py").write_text(
        "from tests.conformance.bench.providers import DropsChanges\n"
        "from threadstore.conformance.bench import benchmark_tests\n"
        "store = DropsChanges()\n"
        "test_speed = benchmark_tests(lambda: store, sizes=[100], only=['append', 'root'])\n"
    )
    (tmp_path / "test_then.py").write_text(
        "from test_speed import store\n"
        "def test_clean():\n    assert store.scopes and not store.list_remaining_threads()\n"
    )
    completed_process = run_command(
        sys.executable, "-m", "pytest", "--benchmark-disable", working_directory=tmp_path
    )
    assert "1 failed, 2 passed" in completed_process.stdout
    assert "append at 100 messages: the end of the thread at" in completed_process.stdout


def test_every_scenario_and_option_is_documented():
    for name, scenario in SCENARIOS.items():
        assert f"- `{name}`: {scenario.description}" in DOCS_PAGE
    assert all(option.help for option in bench.params[1:])  # the page refers to `--help`


@pytest.mark.slow
def test_documented_commands_run(tmp_path):
    (tmp_path / "benchmarks").symlink_to(ROOT / "benchmarks")
    for line in "".join(get_code_blocks("sh")).splitlines():
        program, *arguments = shlex.split(line)
        # A smoke test: the sizes are small, and the limits exceed any noise.
        arguments += [*SMALL_PLAN_OPTIONS, "--sizes", "100,200", "--only", "root"]
        if program == "python":
            completed_process = run_command(
                sys.executable, *arguments, "--runs", "1", working_directory=tmp_path
            )
            assert re.search(r"false alarms in \d of 1 runs", completed_process.stdout), (
                completed_process.stderr
            )
        else:
            arguments += ["--max-slowdown", "1000", "--max-growth", "1000"] * ("--baseline" in arguments)
            completed_process = run_command(program, *arguments, working_directory=tmp_path)
            assert completed_process.returncode == 0, completed_process.stdout + completed_process.stderr
