import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.conformance.harness import (
    ALL_REPORT_FLAGS,
    BUGGY_TARGET,
    PROVIDERS_PATH,
    QUICK_FLAGS,
    get_rules_by_id,
    run_threadstore_command,
)
from tests.conformance.targets.helpers import KIT_COMMAND
from threadstore.conformance import RULES


def test_piped_failure_has_no_escape_codes_and_replay_command_works():
    completed_process = run_threadstore_command(
        "verify", BUGGY_TARGET, *QUICK_FLAGS, "--fail-fast", *ALL_REPORT_FLAGS
    )
    assert (completed_process.returncode, completed_process.stderr) == (1, "")
    assert "\x1b" not in completed_process.stdout
    assert all("order.replace" in Path(name).read_text("utf-8") for name in ALL_REPORT_FLAGS[1::2])
    report = json.loads(Path("r.json").read_text())
    counterexample = get_rules_by_id(report)["order.replace"]["counterexample"]
    assert f"Replay: {counterexample['replay']}" in completed_process.stdout
    replay_process = run_threadstore_command(*shlex.split(counterexample["replay"])[1:])
    assert replay_process.returncode == 1
    assert replay_process.stdout.startswith("order.replace is broken:")
    assert run_threadstore_command("replay", counterexample["file"], "memory://").returncode == 0
    serve_command = shlex.join([*KIT_COMMAND, "serve", BUGGY_TARGET])
    replay_process = run_threadstore_command("replay", counterexample["file"], "--command", serve_command)
    assert replay_process.returncode == 1


def test_passing_run_writes_no_files():
    completed_process = run_threadstore_command("verify", "memory://", *QUICK_FLAGS)
    assert completed_process.returncode == 0
    assert completed_process.stdout.splitlines()[-1].startswith(
        f"PASS memory: {len(RULES) - 3} passed, 3 skipped; not claimed: shared, durable"
    )
    assert list(Path().iterdir()) == []


def test_hung_provider_does_not_block_process_exit():
    completed_process = run_threadstore_command(
        "verify", f"{PROVIDERS_PATH}:HangsAndBlocksExit", "--timeout", "1"
    )
    assert (completed_process.returncode, completed_process.stderr) == (3, "")
    assert "commit did not answer within 1 s" in completed_process.stdout


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ((), "name a provider"),
        (("nowhere",), "nowhere"),
        (("memory://", "--command", "true"), "not both"),
        (("redis://user:hunter2@localhost",), "redis"),
        (("sqlite:///t.db", "--json", f"{PROVIDERS_PATH}/r.json"), "cannot write"),
        (("memory://", "--json", "r", "--html", "r"), "two reports"),
        (("memory://", "--timeout", "nan"), "timeout: should be a finite number"),
        (("memory://", "--json", "threadstore.toml"), "this run reads it"),
        (("memory://", "--waive", "json.nul"), "needs a reason"),
        (("memory://", "--config", "missing.toml"), "cannot read missing.toml"),
    ],
)
def test_usage_error_prints_one_line_and_writes_no_files(arguments, expected_message):
    completed_process = run_threadstore_command("verify", *arguments)
    assert (completed_process.returncode, completed_process.stdout) == (2, "")
    assert len(completed_process.stderr.splitlines()) == 1
    assert expected_message in completed_process.stderr
    assert "hunter2" not in completed_process.stderr
    assert list(Path().iterdir()) == []


def test_rules_command_lists_and_explains_rules():
    listing = run_threadstore_command("rules").stdout
    assert all(f"{rule_id}  (" in listing for rule_id in RULES)
    explanation = run_threadstore_command("rules", "list.order").stdout
    assert explanation.startswith("list.order  (K: this kit fills a gap; needs list)")
    error_text = run_threadstore_command("rules", "list.ordre").stderr
    assert error_text == "Error: no rule matches 'list.ordre'; did you mean list.order?\n"


def test_help_imports_no_slow_or_posix_only_modules():
    code = (
        "import sys\nsys.modules.update(fcntl=None, termios=None)\n"  # importing either now fails
        "import threadstore.conformance.cli as cli\ntry: cli.main()\nfinally: print(*sys.modules)"
    )
    completed_process = subprocess.run(
        [sys.executable, "-c", code, "--help"], capture_output=True, text=True, check=True
    )
    assert "verify" in completed_process.stdout
    assert {"pydantic", "hypothesis", "rich", "pytest"} & set(completed_process.stdout.split()) == set()


@pytest.mark.parametrize(("flags", "method"), [((), "create_thread"), (("--planner",), "write")])
def test_init_project_fails_on_first_unimplemented_method(flags, method):
    Path("test_my_store.py").write_text("existing content")
    completed_process = run_threadstore_command("init", "python", *flags)
    assert "kept  test_my_store.py" in completed_process.stdout
    assert Path("test_my_store.py").read_text() == "existing content"
    assert "${{ vars.THREADSTORE_SOURCE }}" in Path(".github/workflows/threadstore.yml").read_text()
    completed_process = run_threadstore_command("verify", *QUICK_FLAGS)
    assert completed_process.returncode == 1
    first_failure = next(line for line in completed_process.stdout.splitlines() if " is broken" in line)
    assert (
        first_failure == f"thread.create is broken: createThread raised NotImplementedError: write {method}"
    )


def test_selftest_lists_each_variant_and_meets_its_targets():
    completed_process = run_threadstore_command(
        "selftest", "admin-preempts-run", "reorders-keys", "--profile", "quick", "--workers", "1"
    )
    assert completed_process.returncode == 0, completed_process.stdout
    rows = [line.split()[:3] for line in completed_process.stdout.splitlines()[1:3]]
    assert rows[0] == ["admin-preempts-run", "caught", "lease.exclusive"]
    assert rows[1][:2] == ["reorders-keys", "passed"]
