"""Runs the scripts in this directory against the real AI SDK. Mark a test that uses it `node`."""

import json
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import pytest

PROJECT_DIRECTORY = Path(__file__).parent


def run_script(name, payload=None):
    """Run the script `name` with `payload` as JSON on stdin, and return its parsed JSON output."""
    return json.loads(_run_command([_prepare_node(), name], PROJECT_DIRECTORY, json.dumps(payload)))


def validate_with_sdk(messages):
    """Return each message's `safeValidateUIMessages` result: `valid`, and `unchanged` or `error`."""
    return run_script("validate.js", messages)


@cache
def _prepare_node():
    """Install the locked npm dependencies if necessary, and return the path of `node`."""
    node, npm = shutil.which("node"), shutil.which("npm")
    if not node or not npm:
        pytest.skip("needs Node.js 26 or later and npm on PATH; then run `pytest -m node`")
    lock_file_bytes = (PROJECT_DIRECTORY / "package-lock.json").read_bytes()
    modules_directory = PROJECT_DIRECTORY / "node_modules"
    installed_lock_path = modules_directory / ".installed-lock.json"
    if not installed_lock_path.exists() or installed_lock_path.read_bytes() != lock_file_bytes:
        shutil.rmtree(modules_directory, ignore_errors=True)
        # Install and then rename, so that an interruption leaves no partial node_modules.
        with tempfile.TemporaryDirectory(dir=PROJECT_DIRECTORY) as staging_directory:
            for name in ("package.json", "package-lock.json"):
                shutil.copy(PROJECT_DIRECTORY / name, staging_directory)
            _run_command([npm, "ci", "--no-audit", "--no-fund", "--ignore-scripts"], staging_directory)
            Path(staging_directory, modules_directory.name, installed_lock_path.name).write_bytes(
                lock_file_bytes
            )
            Path(staging_directory, modules_directory.name).rename(modules_directory)
    return node


def _run_command(command, working_directory, input_text=""):
    completed_process = subprocess.run(
        command, cwd=working_directory, input=input_text, capture_output=True, encoding="utf-8", timeout=600
    )
    assert completed_process.returncode == 0, completed_process.stderr
    return completed_process.stdout
