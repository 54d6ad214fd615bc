"""Tests command targets, including those that violate the protocol."""

import os
import shlex
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from random import Random

import pytest

from tests.conformance.targets.helpers import (
    SCRIPTED_PROVIDER_COMMAND,
    TIMEOUT_SECONDS,
    is_running,
    make_command_target,
)
from tests.polling import wait_until
from threadstore.conformance.support.errors import SetupError
from threadstore.conformance.targets import ProviderFault, ProviderRefusal, command_target, rpc

REFUSAL = {"code": -32000, "message": "no", "data": {"code": "invalid"}}


def execute_code(connection, code, **params):
    return connection.call("commit", {"code": code, **params})


def test_values_round_trip(scripted_provider):
    value = {"lone": "\udc00", "lines": "\n\u2028", "big": 1e20}
    assert scripted_provider.call("commit", value) == value
    numbers = execute_code(scripted_provider, "send_reply(request_id, result=[10**20, 1152921504606847000])")
    assert repr(numbers) == repr([1e20, 2.0**60])


def test_blank_line_bom_crlf_and_float_id_are_accepted(scripted_provider):
    code = r"""send_bytes(b'\r\n\xef\xbb\xbf{"id":%d.0, "result":1, "jsonrpc":"2.0"}\r\n' % request_id)"""
    assert execute_code(scripted_provider, code) == 1


@pytest.mark.parametrize("id_expression", ["request_id", "None"])
def test_error_reply_raises_provider_refusal(scripted_provider, id_expression):
    with pytest.raises(ProviderRefusal) as refusal:
        execute_code(scripted_provider, f"send_reply({id_expression}, error={REFUSAL})")
    assert (refusal.value.code, refusal.value.message) == ("invalid", "no")


def test_reordered_and_fragmented_replies_reach_their_callers(scripted_provider):
    shuffle_code = """
import random
reply = {"jsonrpc": "2.0", "id": request_id, "result": params["n"]}
pending_replies.append(json.dumps(reply).encode() + b"\\n")
if len(pending_replies) == 8:
    random.seed(request_id)
    random.shuffle(pending_replies)
    data, pending_replies = b"".join(pending_replies), []
    while data:
        size = random.randrange(1, 100)
        send_bytes(data[:size])
        data = data[size:]
"""
    with ThreadPoolExecutor(8) as pool:
        results = pool.map(lambda n: execute_code(scripted_provider, shuffle_code, n=n), range(800))
        assert list(results) == list(range(800))


def test_large_concurrent_requests_do_not_deadlock(scripted_provider):
    random = Random(1)
    requests = [{"text": str(n % 10) * random.choice([1, 1, 16_000, 2**18])} for n in range(100)]
    requests[::30] = [{"text": "x" * 2**23}] * 4
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda request: scripted_provider.call("commit", request), requests)) == requests


@pytest.mark.parametrize(
    ("code", "expected_message"),
    [
        ("sys.exit(3)", "exited with status 3"),
        ("start_sleeper(); sys.exit(3)", "exited with status 3"),
        ("os.kill(os.getpid(), 9)", "was killed by signal 9"),
        ("os.close(1); time.sleep(600)", "closed its standard output"),
        ("send_bytes(b'{\"id\": '); sys.exit(1)", "exited with status 1 in the middle of a line"),
        (r"send_bytes(b'\x1b[1mready\n')", "(logs belong on standard error): \x1b[1mready"),
        (r"""send_bytes(b'{"level": 30}\n')""", "logs belong on standard error"),
        ("send_reply(99, result={})", "the id 99, which matches no outstanding request"),
        ("send_reply(str(request_id), result={})", 'the id "2"'),
        ("send_reply([request_id], result={})", "the id [2]"),
        ("send_reply(request_id, result=float('nan'))", "has NaN"),
        (r"""send_bytes(b'{"result": "\xff"}\n')""", "is not UTF-8"),
        ("while True: send_bytes(b'x' * 2**16)", "a line of more than 1 MiB"),
    ],
)
def test_protocol_violation_is_reported_and_fatal(scripted_provider, monkeypatch, code, expected_message):
    monkeypatch.setattr(rpc, "MAX_LINE_BYTES", 2**20)
    for _ in range(2):
        with pytest.raises(ProviderFault) as exception_info:
            execute_code(scripted_provider, f"write_log('final log line')\n{code}")
        assert expected_message in exception_info.value.summary
        assert exception_info.value.is_fatal
        assert "final log line" in exception_info.value.detail


@pytest.mark.parametrize(
    ("members", "expected_message"),
    [
        ({}, "neither of result and error"),
        ({"result": {}, "error": None}, "both of result and error"),
        ({"result": {}, "jsonrpc": "1.0"}, '"jsonrpc": "2.0"'),
        ({"error": "invalid"}, "not a refusal"),
        ({"error": {"code": -32601, "message": "Method not found"}}, "Method not found"),
        ({"error": {**REFUSAL, "code": -32602}}, "not a refusal"),
        ({"error": {**REFUSAL, "message": None}}, "not a refusal"),
        ({"error": {**REFUSAL, "data": {"code": "conflict"}}}, "not a refusal"),
    ],
)
def test_malformed_reply_fails_only_its_call(scripted_provider, members, expected_message):
    with pytest.raises(ProviderFault, match=expected_message) as exception_info:
        execute_code(scripted_provider, f"send_reply(request_id, **{members})")
    assert not exception_info.value.is_fatal
    assert scripted_provider.call("describe", {}) == {}


def test_large_stderr_output_is_drained_and_truncated(scripted_provider):
    code = "write_log(('x' * 99 + '\\n') * 100_000 + 'the last message'); send_reply(request_id, result=1)"
    assert execute_code(scripted_provider, code) == 1
    wait_until(lambda: scripted_provider.get_log_tail().endswith("the last message"))
    assert "10,000,017 bytes in all" in scripted_provider.get_log_tail()
    assert len(scripted_provider.get_log_tail()) < 4000


def test_abandon_unblocks_all_callers_of_hung_provider(scripted_provider):
    code = "write_log('blocked'); time.sleep(600)"
    with ThreadPoolExecutor(4) as pool:
        calls = [pool.submit(execute_code, scripted_provider, code, padding="x" * 2**17) for _ in range(4)]
        wait_until(lambda: "blocked" in scripted_provider.get_log_tail())
        scripted_provider.abandon()
        assert all(call.exception(TIMEOUT_SECONDS).is_fatal for call in calls)


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        (" ", "the command is empty"),
        ("node 'provider.js", "no closing quotation"),
        ("./no-such-provider", "cannot run ./no-such-provider: No such file"),
        ("DB=x node provider.js", "use env or sh -c"),
        (
            "sh -c 'echo no database >&2; exit 7'",
            "exited with status 7\nIts standard error ends:\nno database",
        ),
        ("cat", "logs belong on standard error"),
    ],
)
def test_startup_failure_raises_setup_error(text, expected_message):
    with pytest.raises(SetupError, match=expected_message):
        command_target(text).open(TIMEOUT_SECONDS)


def test_startup_timeout_raises_setup_error(monkeypatch):
    monkeypatch.setattr(rpc, "MIN_STARTUP_TIMEOUT_SECONDS", 0)
    with pytest.raises(SetupError, match=r"did not answer describe within 0\.1 s"):
        command_target("sleep 600").open(0.1)


@pytest.mark.parametrize(
    "terminate", [lambda connection: connection.abandon(), lambda connection: connection.close(0.05)]
)
def test_termination_kills_descendants_of_wrapper_script(terminate):
    script = f"{shlex.join(SCRIPTED_PROVIDER_COMMAND)}; true"
    connection = make_command_target("sh", "-c", script).open(TIMEOUT_SECONDS)
    pids = execute_code(
        connection, "reply_and_hang(request_id, start_sleeper(), start_sleeper(start_new_session=True))"
    )
    assert all(map(is_running, pids))
    terminate(connection)
    assert not any(map(is_running, pids))


def test_close_waits_for_graceful_exit(tmp_path):
    script = f"{shlex.join(SCRIPTED_PROVIDER_COMMAND)}; touch $0"
    connection = make_command_target("sh", "-c", script, tmp_path / "done").open(TIMEOUT_SECONDS)
    connection.close(TIMEOUT_SECONDS)
    assert (tmp_path / "done").exists()


KIT_SCRIPT = """
import signal, sys
from threadstore.conformance.targets import command_target
signal.signal(signal.SIGINT, signal.default_int_handler)
connection = command_target(sys.argv[1]).open(60)
pids = connection.call("commit", {"code": "send_reply(request_id, result=[os.getpid(), start_sleeper()])"})
try:
    print(*pids, flush=True)
    sys.stdin.read()
except KeyboardInterrupt:
    print(connection.call("commit", {"code": "send_reply(request_id, result='cleaned up'); time.sleep(600)"}))
"""


@pytest.mark.parametrize(
    ("signal_number", "expected_output"),
    [(signal.SIGINT, "cleaned up\n"), (signal.SIGTERM, ""), (signal.SIGKILL, "")],
)
def test_signal_reaches_only_kit_and_leaves_no_provider_process(signal_number, expected_output):
    command, pipe = [sys.executable, "-c", KIT_SCRIPT, shlex.join(SCRIPTED_PROVIDER_COMMAND)], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, start_new_session=True) as kit_process:
        pids = [int(pid) for pid in kit_process.stdout.readline().split()]
        assert len(pids) == 2
        os.killpg(kit_process.pid, signal_number)  # as a terminal does
        assert kit_process.stdout.read() == expected_output
    wait_until(lambda: not any(map(is_running, pids)))
