"""Paths of the TypeScript projects, and a client and requests for their providers."""

import json
import subprocess

from tests.paths import ROOT
from threadstore.conformance import records

EXAMPLE_DIRECTORY = ROOT / "examples" / "typescript"
TEMPLATE_DIRECTORY = ROOT / "conformance" / "threadstore" / "conformance" / "cli" / "templates" / "typescript"

KEY = {"scopeKey": "acme", "threadId": "t1"}
CREATE_REQUEST = records.new_thread(KEY)


def read_minimum_node_major():
    """Return the lowest major version of Node.js that `engines` in the example's package.json allows."""
    engines = json.loads((EXAMPLE_DIRECTORY / "package.json").read_text("utf-8"))["engines"]
    return int(engines["node"].removeprefix(">="))


def make_insert_request(thread, new_records):
    return {**KEY, "expectedVersion": thread["version"], "changes": list(map(records.insert, new_records))}


def encode_request(method, params, request_id=1):
    request = {"jsonrpc": "2.0", "id": request_id, "method": method, "params": params}
    return json.dumps(request, ensure_ascii=False).encode() + b"\n"


class ProviderProcess(subprocess.Popen):
    """A Node.js provider process with a JSON-RPC client that is independent of the kit."""

    def __init__(self, working_directory, *arguments):
        pipe = subprocess.PIPE
        super().__init__(
            ["node", *map(str, arguments)], cwd=working_directory, stdin=pipe, stdout=pipe, stderr=pipe
        )

    def __exit__(self, *exception_info):
        self.kill()
        super().__exit__(*exception_info)

    def send_bytes(self, data):
        self.stdin.write(data)
        self.stdin.flush()

    def read_reply(self):
        return json.loads(self.stdout.readline())

    def call_method(self, method, params):
        self.send_bytes(encode_request(method, params))
        return self.read_reply()

    def close_and_read_replies(self, data=b""):
        """Send `data`, close stdin, assert exit status 0, and return the replies and stderr."""
        stdout, stderr = self.communicate(data, timeout=120)
        assert self.returncode == 0, stderr
        return [json.loads(line) for line in stdout.splitlines()], stderr.decode()
