"""Tests Python providers over JSON-RPC: `threadstore serve`, and the hosts of `open_process`."""

import asyncio
import contextlib
import json
import os
import re
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.conformance.harness import run_threadstore_command
from tests.conformance.targets.helpers import TIMEOUT_SECONDS, is_running
from tests.paths import ROOT
from tests.polling import wait_until
from threadstore.conformance.support.errors import SetupError
from threadstore.conformance.support.json_codec import MAX_LINE_BYTES
from threadstore.conformance.targets import ProviderFault, resolve_target

PROTOCOL_PAGE = (ROOT / "docs/protocol.md").read_text("utf-8")

PRINTING_STORE_SOURCE = """
import os, sys, time
print("at import")
class Store:
    def describe(self, request):
        print("from Python")
        os.write(1, b"from C")
        time.sleep(0.1)
        return {"received": repr(request), "input": sys.stdin.read()}
"""


class EvalStore:
    def describe(self, request):
        return eval(request.get("code", "{}"), {**globals(), "Path": Path, "self": self})


def open_host(factory):
    return resolve_target(factory).open_process(TIMEOUT_SECONDS)


def run_serve_command(target, lines):
    completed_process = run_threadstore_command("serve", target, input_text=lines)
    assert completed_process.returncode == 0, completed_process.stderr
    return [json.loads(line) for line in completed_process.stdout.splitlines()], completed_process.stderr


def test_documented_protocol_example_matches_server():
    target = re.search("threadstore serve (.+)", PROTOCOL_PAGE)[1]
    replies, _ = run_serve_command(target, "\n".join(re.findall("^--> (.+)", PROTOCOL_PAGE, re.MULTILINE)))
    documented_replies = [json.loads(line) for line in re.findall("^<-- (.+)", PROTOCOL_PAGE, re.MULTILINE)]
    assert len(documented_replies) == 2
    assert sorted(replies, key=lambda reply: reply["id"]) == documented_replies
    assert f"{MAX_LINE_BYTES // 2**20} MiB" in PROTOCOL_PAGE


def test_serve_answers_every_request_and_redirects_prints_to_stderr(write_project):
    write_project({"printing_store.py": PRINTING_STORE_SOURCE})
    lines = [
        "not JSON",
        "[]",
        "",
        '{"jsonrpc": "2.0", "method": "describe", "params": {}}',
        '{"jsonrpc": "2.0", "id": "x", "method": "__init__", "params": {}}',
        '{"jsonrpc": "2.0", "id": 1, "method": "describe", "params": [100000000000000000000, "\\ud800"]}',
    ]
    replies, log = run_serve_command("printing_store.py:Store", "\r\n".join(lines))
    errors = {(reply["id"], reply["error"]["code"]) for reply in replies if "error" in reply}
    assert errors == {(None, -32700), (None, -32600), ("x", -32601)}
    assert {"jsonrpc": "2.0", "id": 1, "result": {"received": "[1e+20, '\\ud800']", "input": ""}} in replies
    assert len(replies) == 4
    assert all(text in log for text in ("at import", "from Python", "from C"))


class BarrierStore:
    def __init__(self):
        self.barrier = threading.Barrier(16)

    def describe(self, request):
        return self.barrier.wait(TIMEOUT_SECONDS) if request else {}


class AsyncBarrierStore:
    def __init__(self):
        self.barrier = asyncio.Barrier(16)

    async def describe(self, request):
        return await self.barrier.wait() if request else {}


@pytest.mark.parametrize("factory", [BarrierStore, AsyncBarrierStore])
def test_host_handles_requests_concurrently(register_connection, factory):
    host = register_connection(open_host(factory))
    with ThreadPoolExecutor(16) as pool:
        assert sorted(pool.map(lambda _: host.call("describe", {"wait": 1}), range(16))) == list(range(16))


@pytest.mark.parametrize(
    ("code", "expected_message"),
    [
        ("{'a': float('nan')}", "not Json: $.a: nan"),
        ("{'a': (1,)}", "not Json: $.a: a tuple"),
        ("{1: 1}", "not Json: $: has a key of type int"),
        ("{'a': Path()}", "Path is not Json"),
        ("[10**5000]", "cannot be encoded"),
        ("1 / 0", "raised ZeroDivisionError: division by zero"),
        ("sys.exit(1)", "raised SystemExit: 1"),
    ],
)
def test_provider_fault_is_preserved_over_rpc(register_connection, code, expected_message):
    host = register_connection(open_host(EvalStore))
    with pytest.raises(ProviderFault) as exception_info:
        host.call("describe", {"code": code})
    assert expected_message in exception_info.value.summary
    assert ("in describe" in exception_info.value.detail) == expected_message.startswith("raised")
    assert host.call("describe", {}) == {}


def test_hosted_closure_gets_current_directory_and_environment(tmp_path, monkeypatch):
    @contextlib.contextmanager
    def open_store():
        threading.Thread(target=time.sleep, args=[600], daemon=False).start()
        yield EvalStore()
        (tmp_path / "closed").touch()

    open_host(EvalStore).close(TIMEOUT_SECONDS)
    Path("subdirectory").mkdir()
    monkeypatch.chdir("subdirectory")
    monkeypatch.setenv("PROVIDER_URL", "x")
    host = open_host(lambda: open_store())
    pid, *host_state = host.call(
        "describe", {"code": "[os.getpid(), os.getcwd(), os.environ['PROVIDER_URL']]"}
    )
    assert host_state == [os.getcwd(), "x"]
    host.close(600)
    assert (tmp_path / "closed").exists()
    assert not is_running(pid)


def test_abandon_kills_host_and_next_host_has_new_hash_seed():
    hashes = set()
    for _ in range(2):
        host = open_host(EvalStore)
        pid, string_hash = host.call("describe", {"code": "[os.getpid(), str(hash('a'))]"})
        hashes.add(string_hash)
        host.abandon()
        assert not is_running(pid)
    assert len(hashes) == (1 if os.environ.get("PYTHONHASHSEED", "").isdigit() else 2)


def test_host_exit_status_is_reported(register_connection):
    host = register_connection(open_host(EvalStore))
    with pytest.raises(ProviderFault, match="exited with status 5"):
        host.call("describe", {"code": "os._exit(5)"})


def test_unpicklable_or_failing_hosted_factory_raises_setup_error():
    lock = threading.Lock()
    with pytest.raises(SetupError, match=r"cannot send .* to another process .*lock"):
        open_host(lambda: lock)
    with pytest.raises(SetupError, match="the factory raised ZeroDivisionError"):
        open_host(lambda: 1 / 0)


def test_script_factory_is_hosted_and_hosts_exit_with_script(write_project):
    script = """
import os, psutil
from threadstore.conformance.targets import resolve_target
class Store:
    def describe(self, request):
        return os.getpid()
assert resolve_target(Store).open_process(60).call("describe", {}) != os.getpid()
print(*(child.pid for child in psutil.Process().children(recursive=True)), flush=True)
os._exit(0)
"""
    write_project({"script.py": script})
    pids = [int(pid) for pid in subprocess.check_output([sys.executable, "script.py"]).split()]
    assert pids
    wait_until(lambda: not any(map(is_running, pids)))
