"""Reports are written atomically and independently, and never overwrite data."""

import os
import resource
import subprocess
from pathlib import Path

import pytest

from tests.conformance.harness import ALL_REPORT_FLAGS, QUICK_FLAGS, run_quick_verification
from tests.conformance.safety.support import run_verify
from tests.conformance.targets.helpers import KIT_COMMAND
from threadstore.conformance import SetupError, command_target
from threadstore.conformance.reports.files import OutputFiles, make_renderers
from threadstore.conformance.support.atomic_file import write_atomically
from threadstore.conformance.targets import resolve_target

VERIFY_COMMAND = [*KIT_COMMAND, "verify", "memory://", *QUICK_FLAGS, "--only", "json.nul"]


def test_failed_write_keeps_the_previous_content():
    Path("baseline.json").write_text("previous")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            write_atomically(Path("baseline.json"), "x" * (2 << 20))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert {path.name: path.read_text() for path in Path().iterdir()} == {"baseline.json": "previous"}


def test_write_follows_a_link_and_keeps_the_mode():
    Path("report.json").touch(0o600)
    Path("link.json").symlink_to("report.json")
    write_atomically(Path("link.json"), "new")
    assert Path("link.json").is_symlink()
    assert (Path("report.json").read_text(), Path("report.json").stat().st_mode & 0o777) == ("new", 0o600)


@pytest.mark.parametrize(
    ("target", "output_path"),
    [
        ("sqlite:///new.db", "new.db"),
        ("sqlite:///new.db", "./sub/../new.db-wal"),
        ("sqlite:///data.txt", "symbolic-link"),
        ("sqlite:///data.txt", "hard-link"),
        ("file://{directory}/store", "store/threadstore.json"),
        ("provider.py:Store", "provider.py"),
        ("provider:Store", "provider.py"),
        ("node provider.js --db=data.txt", "data.txt"),
        ("memory://", "binary.db"),
    ],
)
def test_report_path_that_the_target_uses_is_refused(target, output_path):
    Path("data.txt").write_text("data")
    Path("binary.db").write_bytes(b"SQLite format 3\0")
    Path("symbolic-link").symlink_to("data.txt")
    Path("hard-link").hardlink_to("data.txt")
    resolve = command_target if " " in target else resolve_target
    with pytest.raises(SetupError, match=f"cannot write .*{Path(output_path).name}"):
        OutputFiles([Path(output_path)], resolve(target.format(directory=Path.cwd())).paths)


def test_provider_file_is_not_overwritten_and_other_reports_are_written():
    completed_process, document = run_verify("write_json_database", "--markdown", "r.md")
    assert (completed_process.returncode, document) == (2, {"threads": []})
    assert "r.json: it changed during the run" in completed_process.stderr
    assert "PASS" in completed_process.stdout
    assert "PASS" in Path("r.md").read_text()


@pytest.mark.parametrize(("stdout_kind", "expected_status"), [("closed pipe", 0), ("closed", 0), ("full", 2)])
def test_unusable_stdout_loses_no_report(stdout_kind, expected_status):
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    with open("/dev/full", "w") as full_device, open(write_descriptor, "w") as closed_pipe:
        completed_process = subprocess.run(
            [*VERIFY_COMMAND, *ALL_REPORT_FLAGS],
            stdout=full_device if stdout_kind == "full" else closed_pipe,
            preexec_fn=(lambda: os.close(1)) if stdout_kind == "closed" else None,
        )
    assert completed_process.returncode == expected_status
    assert sorted(path.name for path in Path().iterdir()) == sorted(ALL_REPORT_FLAGS[1::2])


def test_report_can_be_written_to_standard_output():
    with open("output.txt", "a") as output:
        assert subprocess.run([*VERIFY_COMMAND, "--json", "/dev/stdout"], stdout=output).returncode == 0
    assert '"verdict": "pass"' in Path("output.txt").read_text()
    assert "PASS memory" in Path("output.txt").read_text()


@pytest.mark.parametrize("format_name", ["json", "junit", "markdown", "html"])
def test_report_of_a_concurrent_run_is_replaced(format_name):
    report = run_quick_verification("memory://", only="durable.crash")
    renderers = make_renderers(report, {format_name: Path("report")})
    first_files, second_files = OutputFiles([Path("report")], []), OutputFiles([Path("report")], [])
    assert first_files.write_all(renderers) == second_files.write_all(renderers) == []
