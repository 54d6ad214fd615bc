"""Helpers for tests of a run's effects on the user's data, output and process."""

import json
import signal
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

from tests.conformance.harness import QUICK_FLAGS, run_threadstore_command
from tests.conformance.targets.helpers import KIT_COMMAND

PROVIDERS = Path(__file__).with_name("providers.py")


def run_verify(provider_name, *flags, only="json.nul", **environment):
    """Run the command on a factory of providers.py, and return the process and its JSON report."""
    arguments = ["verify", f"{PROVIDERS}:{provider_name}", *QUICK_FLAGS, "--only", only, "--json", "r.json"]
    completed_process = run_threadstore_command(*arguments, *flags, **environment)
    report_path = Path("r.json")
    return completed_process, json.loads(report_path.read_text()) if report_path.exists() else None


def start_in_new_session(*command):
    """Start a process with default signal handling, which a background job does not inherit."""

    def reset_signals():
        for signal_number in (signal.SIGINT, signal.SIGHUP):
            signal.signal(signal_number, signal.SIG_DFL)

    pipe = subprocess.PIPE
    arguments = [*KIT_COMMAND, *command[1:]] if command[0] == "threadstore" else command
    return subprocess.Popen(
        arguments, stdout=pipe, stderr=pipe, text=True, start_new_session=True, preexec_fn=reset_signals
    )


def list_scope_keys():
    """Return the scope key of each thread in threads.db."""
    with closing(sqlite3.connect("threads.db", timeout=60)) as connection:
        return [scope_key for (scope_key,) in connection.execute("SELECT scope_key FROM threadstore_threads")]


def read_all_output(completed_process):
    """Return what a command printed, and every file below the working directory that is not a database."""
    paths = [path for path in Path().rglob("*") if path.is_file() and ".db" not in path.name]
    return completed_process.stdout + completed_process.stderr + "".join(path.read_text() for path in paths)
