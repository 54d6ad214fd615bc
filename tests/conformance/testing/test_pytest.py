"""The pytest integration, as a provider's own test suite uses it."""

import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.conformance.harness import BUGGY_TARGET, PROVIDERS_PATH, QUICK_FLAGS, run_threadstore_command
from threadstore.conformance.testing import strategies
from threadstore.schemas import CreateRequest, Envelope, QueuedItem, Run, find_faults

pytestmark = pytest.mark.slow

IMPORT_LINE = "from threadstore.conformance.testing import rule_tests\n"
OPTIONS = "profile='quick', seed=1, timeout=60"


def run_pytest(source, *arguments):
    Path("pytest.ini").write_text("[pytest]\nasyncio_mode = auto\n")
    Path("test_store.py").write_text(source)
    command = [sys.executable, "-m", "pytest", "-q", "-rfs", *arguments]
    return subprocess.run(command, capture_output=True, encoding="utf-8", timeout=600).stdout


def parse_outcome_counts(output):
    return pytest.RunResult.parse_summary_nouns(output.splitlines())


def test_rule_test_fails_with_the_same_text_as_the_command():
    output = run_pytest(
        f"{IMPORT_LINE}test_contract = rule_tests({BUGGY_TARGET!r}, {OPTIONS})",
        "-k",
        "order. or thread.create",
    )
    assert parse_outcome_counts(output)["failed"] == 1
    assert "FAILED test_store.py::test_contract[order.replace]" in output
    command_output = run_threadstore_command("verify", BUGGY_TARGET, *QUICK_FLAGS, "--fail-fast").stdout
    assert command_output[: command_output.index(":BuggyStore")] in output


def test_rule_tests_work_with_fixtures_xdist_and_async_tests():
    output = run_pytest(
        f"""{IMPORT_LINE}
import asyncio
import pytest
from threadstore.reference import open_async_store

@pytest.fixture(params=["memory://", "sqlite:///t.db"], ids=["memory", "sqlite"])
def factory(request):
    def open_store():
        with open("open_calls.log", "a") as log:
            print(request.param, file=log)
        return open_async_store(request.param)
    return open_store

test_contract = rule_tests(fixture="factory", {OPTIONS})

async def test_user_coroutine():
    assert asyncio.get_running_loop().is_running()
""",
        *("-n", "2", "-k", "json.nul or limits.record or user_coroutine"),
    )
    counts = parse_outcome_counts(output)
    assert (counts["passed"], "failed" in counts) == (5, False)
    assert Path("open_calls.log").read_text().count("memory://") == 1


def test_configured_waiver_xfails_and_unnecessary_waiver_fails():
    Path("threadstore.toml").write_text(
        f"target = '{PROVIDERS_PATH}:StripsNul'\n[waivers]\n'json.nul' = 'jsonb'\n'json.strict' = 'old'\n"
    )
    output = run_pytest(
        f"{IMPORT_LINE}test_contract = rule_tests({OPTIONS})", "-k", "json.nul or json.strict"
    )
    counts = parse_outcome_counts(output)
    assert (counts["xfailed"], counts["failed"]) == (1, 1)
    assert "the waiver of json.strict is no longer needed" in output


@pytest.mark.parametrize(
    ("target", "expected_message"),
    [("nowhere:factory", "nowhere"), (f"{PROVIDERS_PATH}:Unavailable", "is inconclusive")],
)
def test_setup_error_or_inconclusive_run_fails(target, expected_message):
    output = run_pytest(f"{IMPORT_LINE}test_contract = rule_tests({target!r}, {OPTIONS})", "-x")
    assert parse_outcome_counts(output)["failed"] == 1
    assert "passed" not in parse_outcome_counts(output)
    assert expected_message in output


def test_init_project_runs_from_another_directory():
    run_threadstore_command("init", "python", "project")
    output = run_pytest("", "project", "-k", "thread.create")
    assert "NotImplementedError: write create_thread" in output


def test_configuration_applies_from_another_directory_and_notes_are_printed():
    project_directory = Path("project")
    (project_directory / "threadstore-counterexamples").mkdir(parents=True)
    (project_directory / "threadstore-counterexamples/notes.txt").touch()
    (project_directory / "threadstore.toml").write_text('only = ["json.nul"]\njunit = "junit.xml"\n')
    (project_directory / "test_provider.py").write_text(
        f"{IMPORT_LINE}test_contract = rule_tests('memory://', {OPTIONS})"
    )
    output = run_pytest("", "project", "-k", "json.nul or json.edge")
    counts = parse_outcome_counts(output)
    assert (counts["passed"], counts["skipped"]) == (1, 1)
    assert "notes.txt was not replayed" in output
    assert 'name="json.nul"' in (project_directory / "junit.xml").read_text()


def test_unused_plugin_imports_no_other_kit_module():
    output = run_pytest(
        "import sys\ndef test_imported_modules():\n"
        "    assert sorted(name for name in sys.modules if name.startswith('threadstore')) == "
        "['threadstore', 'threadstore.conformance', 'threadstore.conformance.pytest_plugin']"
    )
    assert parse_outcome_counts(output)["passed"] == 1


def test_state_machine_passes_conforming_store_and_reports_violation():
    output = run_pytest(
        f"""
from threadstore.conformance.testing import ThreadStoreMachine

class ConformingMachine(ThreadStoreMachine):
    target = "memory://"

class BuggyMachine(ThreadStoreMachine):
    target = {BUGGY_TARGET!r}

TestConforming, TestBuggy = ConformingMachine.TestCase, BuggyMachine.TestCase
""",
        "--hypothesis-seed=1",
    )
    counts = parse_outcome_counts(output)
    assert (counts["passed"], counts["failed"]) == (1, 1)
    assert "order.replace is broken" in output


@pytest.mark.parametrize(
    ("strategy", "definition"),
    [
        (strategies.create_requests(), CreateRequest),
        (strategies.envelopes(), Envelope),
        (strategies.envelopes(run_id="r"), Envelope),
        (strategies.runs(), Run),
        (strategies.queued_items(), QueuedItem),
        (strategies.json_values().map(lambda value: {"k": value}), dict),
    ],
)
@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(data=st.data())
def test_strategies_generate_valid_values(strategy, definition, data):
    assert find_faults(definition, data.draw(strategy)) == []
