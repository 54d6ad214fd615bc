import json
import shutil
from unittest.mock import ANY

import pytest

from tests.code_blocks import extract_code_blocks
from tests.examples.typescript.project import (
    CREATE_REQUEST,
    EXAMPLE_DIRECTORY,
    KEY,
    ProviderProcess,
    make_insert_request,
)
from tests.paths import ROOT
from tests.shell import run_shell, run_shell_checked
from threadstore.conformance import records

pytestmark = pytest.mark.node

TUTORIAL = (ROOT / "docs/tutorial-typescript.md").read_text("utf-8")
SETUP_SCRIPT, QUICK_RUN_SCRIPT, CERTIFICATION_SCRIPT = extract_code_blocks(TUTORIAL, "sh")
PROVIDER_SOURCE, ADMISSION_SOURCE = extract_code_blocks(TUTORIAL, "ts")
REQUEST, REPLY, REFUSAL = extract_code_blocks(TUTORIAL, "json")

RUN_ADMISSION_SOURCE = f"""
import {{ admit }} from "./admit.ts";
import {{ SqliteStore }} from "./store.ts";

await admit(new SqliteStore("threads.db"), {json.dumps(KEY)});
"""


@pytest.fixture(scope="module")
def tutorial_directory(example):
    """Return the tutorial's project directory, with the example as the user's existing store."""
    project_directory = example.with_name("tutorial")
    project_directory.mkdir()
    run_shell_checked(SETUP_SCRIPT, project_directory)
    for name in ("store.ts", "root.ts", "families.ts", "paging.ts", "database.ts"):
        shutil.copy(EXAMPLE_DIRECTORY / name, project_directory)
    (project_directory / "provider.ts").write_text(PROVIDER_SOURCE, "utf-8")
    (project_directory / "admit.ts").write_text(ADMISSION_SOURCE, "utf-8")
    (project_directory / "run.ts").write_text(RUN_ADMISSION_SOURCE, "utf-8")
    return project_directory


@pytest.fixture
def provider(tutorial_directory):
    for database_path in tutorial_directory.glob("threads.db*"):
        database_path.unlink()
    with ProviderProcess(tutorial_directory, "provider.ts") as process:
        yield process


def test_tutorial_code_passes_strict_type_checks(tutorial_directory):
    run_shell_checked("npm run check", tutorial_directory)


def test_documented_request_gets_documented_replies(provider):
    expected = json.loads(REPLY)
    thread = expected["result"]["thread"]
    thread["version"]["threadInstanceId"] = thread["createdAt"] = thread["updatedAt"] = ANY
    replies, _ = provider.close_and_read_replies(REQUEST.encode() * 2)
    assert replies == [expected, json.loads(REFUSAL)]


def test_admission_is_one_commit_and_is_rejected_under_a_live_lease(tutorial_directory, provider):
    def read_thread():
        pages = {family: {"limit": 10} for family in ("messages", "runs", "queuedItems")}
        return {**provider.call_method("readThread", {**KEY, **pages})["result"], "observedAt": None}

    first_item, second_item = records.queued_item(KEY, "a"), records.queued_item(KEY, "b")
    # With the clock stopped, the lease stays live however slow the machine is.
    provider.call_method("advanceClock", {"scopeKey": KEY["scopeKey"], "ms": 0})
    thread = provider.call_method("createThread", CREATE_REQUEST)["result"]["thread"]
    provider.call_method("commit", make_insert_request(thread, [first_item, second_item]))

    run_shell_checked("node run.ts", tutorial_directory)
    state_after_admission = read_thread()
    assert state_after_admission["messages"]["items"] == first_item["messages"]
    assert state_after_admission["queuedItems"]["items"] == [second_item]
    assert [run["inputMessageIds"] for run in state_after_admission["runs"]["items"]] == [["a-input"]]
    assert state_after_admission["thread"]["version"]["revision"] == 2
    assert state_after_admission["thread"]["status"] == "running"
    assert state_after_admission["thread"]["lease"]["runId"] == "a-run"

    assert "lease_held" in run_shell("node run.ts", tutorial_directory).stdout
    assert read_thread() == state_after_admission


@pytest.mark.slow
def test_quick_run_script_passes(tutorial_directory):
    run_shell_checked(QUICK_RUN_SCRIPT, tutorial_directory)


@pytest.mark.exhaustive
def test_certification_script_writes_html_report(tutorial_directory):
    run_shell_checked(CERTIFICATION_SCRIPT, tutorial_directory)
    assert "typescript-sqlite" in (tutorial_directory / "certificate.html").read_text("utf-8")
