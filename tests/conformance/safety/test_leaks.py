"""No foreign data, credential or CI command reaches a report, a saved counterexample or the terminal."""

import base64
import json
import re
import shlex
from pathlib import Path

import pytest

from tests.conformance.harness import (
    ALL_REPORT_FLAGS,
    QUICK_FLAGS,
    run_quick_verification,
    run_threadstore_command,
)
from tests.conformance.safety.support import PROVIDERS, read_all_output, run_verify
from tests.conformance.targets.helpers import KIT_COMMAND
from threadstore.conformance import SetupError, records, verify
from threadstore.conformance.results.foreign_data import ForeignDataMask
from threadstore.conformance.runner.counterexamples import load_counterexample
from threadstore.conformance.shrinking.history_evidence import recheck_history
from threadstore.conformance.support.text import escape_ci_commands
from threadstore.reference import MemoryStore

SECRET = "Zq9xSecret7"
CUSTOMER_KEY = {"scopeKey": "CUSTOMER-scope", "threadId": "CUSTOMER-thread"}
CUSTOMER_NUMBER = 4111111111111111
CUSTOMER_TOKEN = base64.b64encode(b"CUSTOMER-thread").decode()
CI_COMMAND = re.compile(r"^\s*::|##\w*\[", re.MULTILINE)


class StoreWithCustomer(MemoryStore):
    def __init__(self):
        super().__init__()
        metadata = {"CUSTOMER-key": "CUSTOMER-value", "card": CUSTOMER_NUMBER}
        title = {"text": "CUSTOMER-title", "source": "user"}
        request = records.new_thread(CUSTOMER_KEY, metadata=metadata, title=title)
        self.root = super().create_thread(request)["thread"]
        parts = [{"type": "tool-CUSTOMER", "toolCallId": "c", "state": "input-available", "input": metadata}]
        self.message = records.message(CUSTOMER_KEY, "CUSTOMER-message", parts=parts)


class ListsForeignThread(StoreWithCustomer):
    def list_threads(self, request):
        page = super().list_threads(request)
        return {"items": [*page["items"], self.get_foreign_thread(request)], "nextToken": CUSTOMER_TOKEN}

    def get_foreign_thread(self, request):
        return self.root


class ListsRekeyedThread(ListsForeignThread):
    def get_foreign_thread(self, request):
        return {**self.root, "scopeKey": request["scopeKey"]}


class JoinsForeignFields(StoreWithCustomer):
    def read_thread(self, request):
        result = super().read_thread(request)
        if result["thread"]:
            result["thread"] |= {field: self.root[field] for field in ("title", "metadata")}
        return result


class ReadsRekeyedMessage(StoreWithCustomer):
    def read_thread(self, request):
        result = super().read_thread(request)
        if "messages" in result:
            result["messages"]["items"].append({**self.message, **records.key_of(request)})
        return result


class ReturnsForeignObject(StoreWithCustomer):
    def read_thread(self, request):
        return {**super().read_thread(request), "thread": tuple(self.root.values())}


@pytest.mark.parametrize("source", ["directed", "races"])
@pytest.mark.parametrize(
    "store_class",
    [ListsForeignThread, ListsRekeyedThread, JoinsForeignFields, ReadsRekeyedMessage, ReturnsForeignObject],
)
def test_foreign_data_is_withheld(store_class, source):
    only = {"directed": ["list.select", "order.insert"], "races": ["concurrent.linearizable"]}[source]
    report = run_quick_verification(store_class, only=only, fail_fast=True)
    assert report["verdict"] == "fail"
    saved_paths = list(Path().rglob("*.json"))
    output = json.dumps(report) + "".join(path.read_text() for path in saved_paths)
    assert [text for text in ("CUSTOMER", str(CUSTOMER_NUMBER), CUSTOMER_TOKEN) if text in output] == []
    for saved in map(load_counterexample, saved_paths):
        assert source == "directed" or recheck_history(saved.evidence)


@pytest.mark.parametrize(
    ("sent_value", "returned_value"),
    [
        ("a\0b", "ab"),
        ("a\0b", "a"),
        ("a\0b", "a\\u0000b"),
        ("Café", "cafe\u0301"),
        ("<b>", "&lt;b&gt;"),
        ("😀", "????"),
        (12345, "12345"),
        ({"k": "v"}, '{"k": "v"}'),
    ],
)
def test_corrupted_copy_of_a_sent_value_is_not_masked(sent_value, returned_value):
    masked_record = ForeignDataMask(sent_value).mask_value({"metadata": returned_value})
    assert masked_record == {"metadata": returned_value}


def test_name_of_a_leaked_column_is_not_masked():
    assert ForeignDataMask().mask_value({"_id": "65f0c0ffee"}) == {"_id": "<withheld 1>"}


@pytest.mark.parametrize(
    ("provider_name", "environment"),
    [
        ("PrintsAndRaises", {"PROVIDER_TEXT": f"failed: {{'user': 'app', 'password': '{SECRET}'}}"}),
        ("PrintsAndRaises", {"PROVIDER_TEXT": f"{'x' * 570} {SECRET * 3}", "DB_PASS": SECRET * 3}),
        ("raise_on_open", {"PROVIDER_TEXT": f"login with {SECRET} failed", "API_TOKEN": SECRET}),
        ("load_secret_and_raise", {"REVERSED_VALUE": SECRET[::-1]}),
    ],
)
def test_credential_of_a_python_provider_is_masked(provider_name, environment):
    completed_process, _ = run_verify(provider_name, "--fail-fast", *ALL_REPORT_FLAGS, **environment)
    assert completed_process.returncode in (1, 2)
    output = read_all_output(completed_process)
    assert "***" in output
    assert SECRET[:6] not in output


def test_credential_in_a_command_and_its_stderr_is_masked():
    serve_command = shlex.join([*KIT_COMMAND, "serve", f"{PROVIDERS}:PrintsAndRaises"])
    command = f"env DB_PASS={SECRET} PROVIDER_TEXT='rejected {SECRET}' {serve_command}"
    flags = [*QUICK_FLAGS, "--only", "json.nul", "--fail-fast", *ALL_REPORT_FLAGS]
    completed_process = run_threadstore_command("verify", "--command", command, *flags)
    assert completed_process.returncode == 1
    assert "rejected ***" in completed_process.stdout
    assert SECRET not in read_all_output(completed_process)


def test_credential_in_a_usage_error_is_masked():
    completed_process = run_threadstore_command("verify", "memory://", f"redis://app:{SECRET}@db")
    assert (completed_process.returncode, SECRET in completed_process.stderr) == (2, False)


def test_setup_error_from_the_api_is_masked():
    def open_store():
        raise OSError(f"no route to pg://app:{SECRET}@db")

    with pytest.raises(SetupError, match=r"pg://app:\*\*\*@db") as raised:
        verify(open_store)
    assert SECRET not in str(raised.value)


@pytest.mark.parametrize(
    "arguments",
    [
        ("verify", f"{PROVIDERS}:PrintsAndRaises", "--fail-fast"),
        ("verify", f"{PROVIDERS}:raise_on_open"),
        ("bench", f"{PROVIDERS}:PrintsAndRaises"),
        ("verify", "--command", "sh -c 'echo \"$PROVIDER_TEXT\" >&2; exit 3'"),
    ],
)
def test_provider_text_is_not_a_ci_command(arguments):
    text = "::stop-commands::a\n  ::error::b ##[error]c ##vso[task.complete]"
    completed_process = run_threadstore_command(*arguments, PROVIDER_TEXT=text)
    output = completed_process.stdout + completed_process.stderr
    assert "error::b" in output
    assert not CI_COMMAND.search(output)


def test_ordinary_text_is_not_escaped():
    text = "test_store.py::test_contract[json.nul]\n## Heading [link]"
    assert escape_ci_commands(text) == text
