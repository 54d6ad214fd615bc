"""A provider that executes the Python in each request's `code`, and echoes a request that has none."""

import json
import os
import subprocess
import sys
import time


def send_bytes(data):
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


def send_reply(request_id, **members):
    send_bytes(json.dumps({"jsonrpc": "2.0", "id": request_id, **members}).encode() + b"\n")


def write_log(text):
    print(text, file=sys.stderr, flush=True)


def start_sleeper(**options):
    return subprocess.Popen(["sleep", "600"], **options).pid


def reply_and_hang(request_id, *pids):
    send_reply(request_id, result=[os.getpid(), *pids])
    time.sleep(600)


pending_replies = []
for line in sys.stdin.buffer:
    request = json.loads(line)
    request_id, params = request["id"], request["params"]
    exec(params.get("code", "send_reply(request_id, result=params)"))
