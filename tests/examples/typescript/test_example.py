import json
from contextlib import ExitStack

import pytest

from tests.code_blocks import extract_code_blocks
from tests.examples.typescript.project import (
    CREATE_REQUEST,
    EXAMPLE_DIRECTORY,
    KEY,
    ProviderProcess,
    encode_request,
    make_insert_request,
)
from tests.shell import run_shell, run_shell_checked
from threadstore.conformance import records

pytestmark = pytest.mark.node


@pytest.fixture
def provider(example, tmp_path):
    with ProviderProcess(example, "provider.ts", tmp_path / "threads.db") as process:
        yield process


def test_example_passes_strict_type_checks(example):
    run_shell_checked("npm run check", example)


@pytest.mark.exhaustive
def test_readme_commands_verify_all_capabilities(example):
    [commands] = extract_code_blocks((EXAMPLE_DIRECTORY / "README.md").read_text("utf-8"), "sh")
    output = run_shell_checked(commands, example)
    assert "--require list,shared,durable,clock,plant" in output
    assert "standard" in output


def test_lock_file_has_no_registry_urls():
    packages = json.loads((EXAMPLE_DIRECTORY / "package-lock.json").read_text("utf-8"))["packages"]
    assert [name for name, package in packages.items() if "resolved" in package] == []


def test_concurrent_processes_share_a_new_database_file(example, tmp_path):
    with ExitStack() as stack:
        processes = [
            stack.enter_context(ProviderProcess(example, "provider.ts", tmp_path / "new.db"))
            for _ in range(6)
        ]
        for process in processes:
            process.send_bytes(encode_request("createThread", CREATE_REQUEST))
        replies = [process.read_reply() for process in processes]
    assert [reply["error"]["data"]["code"] for reply in replies if "error" in reply] == ["already_exists"] * 5


def test_large_records_are_split_across_pages(provider):
    thread = provider.call_method("createThread", CREATE_REQUEST)["result"]["thread"]
    parts = [records.text_part("x" * 4_000_000)]
    envelopes = [records.message(KEY, f"m{index}", parts=parts) for index in range(6)]
    provider.call_method("commit", make_insert_request(thread, envelopes))
    first_page = provider.call_method("readThread", {**KEY, "messages": {"limit": 10}})["result"]["messages"]
    query = {"limit": 10, "token": first_page["nextToken"]}
    second_page = provider.call_method("readThread", {**KEY, "messages": query})["result"]["messages"]
    assert first_page["items"] + second_page["items"] == envelopes


@pytest.mark.parametrize(
    ("value", "expected_message"),
    [
        (b"1e999", "Infinity is not a JSON number"),
        (b"[" * 100_000 + b"]" * 100_000, "nesting depth exceeds 256"),
    ],
    ids=["overflow", "depth"],
)
def test_value_that_cannot_round_trip_is_refused(provider, value, expected_message):
    line = encode_request("createThread", {**CREATE_REQUEST, "metadata": {"a": "VALUE"}})
    [reply], _ = provider.close_and_read_replies(line.replace(b'"VALUE"', value))
    assert reply["error"]["data"] == {"code": "invalid"}
    assert expected_message in reply["error"]["message"]


def test_refusal_includes_path_of_invalid_field(provider):
    thread = provider.call_method("createThread", CREATE_REQUEST)["result"]["thread"]
    envelopes = [records.message(KEY, "m1"), records.message(KEY, 7)]
    reply = provider.call_method("commit", make_insert_request(thread, envelopes))
    assert reply["error"]["message"] == "request/changes/1/record/message/id must be string"


@pytest.mark.parametrize(
    ("argument", "expected_message"),
    [("", "usage: node provider.ts DATABASE"), ("package.json", "cannot open package.json: file is not a")],
)
def test_invalid_database_argument_prints_one_error_line(example, argument, expected_message):
    completed_process = run_shell(f"node provider.ts {argument}", example)
    [line] = completed_process.stdout.splitlines()
    assert completed_process.returncode == 2
    assert line.startswith(expected_message)
