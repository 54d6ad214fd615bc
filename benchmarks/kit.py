"""Times the kit's own features through each interface, on a small input and on a large one.

    python benchmarks/kit.py [PART ...]

The parts are verify, explain, validate, state and bench; `deep` runs only if it is named. A result is the
median of its runs, and is followed by their range. It exits 1 if one misses its target.
"""

import json
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import chdir, suppress
from functools import partial
from pathlib import Path

import psutil

from threadstore.conformance import records, verify
from threadstore.conformance.bench.conversation import Conversation, PartsPool
from threadstore.conformance.reports.html import render_html
from threadstore.conformance.reports.junit import render_junit
from threadstore.conformance.reports.markdown import render_markdown
from threadstore.conformance.results.findings import RACE_CALL_COUNT_KEY
from threadstore.conformance.runner.run import run_verification
from threadstore.conformance.settings.options import Options
from threadstore.conformance.targets import resolve_target
from threadstore.reference import open_store
from threadstore.reference.core import Agent, Core
from threadstore.schemas import Envelope, find_faults

ROOT = Path(__file__).resolve().parents[1]
CLI = shlex.quote(str(Path(sys.executable).with_name("threadstore")))
PYTEST = f"{shlex.quote(sys.executable)} -m pytest -q -p no:cacheprovider"
COMMAND_OPTION = "--command " + shlex.quote(f"{CLI} serve memory://")
KEY = {"scopeKey": "s", "threadId": "t"}
MIN_CALLS_PER_SECOND = 10_000
"""This and each `max_seconds` below are the project's speed goals, not measured values."""

missed_targets = []


def check_target(name: str, is_met: bool) -> str:
    """Return the verdict label, and record `name` if its target is missed."""
    if not is_met:
        missed_targets.append(name)
    return "met" if is_met else "MISSED"


def measure_duration(
    name: str,
    operation: str | Callable[[], object],
    max_seconds: float | None = None,
    runs: int = 3,
    exit_code: int = 0,
) -> None:
    """Print the median duration of a callable, or of a shell command that must exit with `exit_code`."""
    samples = []
    for _ in range(runs):
        start_time = time.perf_counter()
        if callable(operation):
            operation()
        else:
            process = subprocess.run(operation, shell=True, capture_output=True, text=True)
            if process.returncode != exit_code:
                raise SystemExit(f"{operation}\n{process.stdout}{process.stderr}")
        samples.append(time.perf_counter() - start_time)
    print_durations(name, samples, max_seconds)


def print_durations(name: str, samples: list[float], max_seconds: float | None) -> None:
    """Print the median and range of `samples`, and whether the median is within `max_seconds`."""
    seconds = statistics.median(samples)
    line = f"{name:<58} {seconds:8.3f} s"
    if len(samples) > 1:
        line += f"  ({min(samples):.3f} to {max(samples):.3f})"
    if max_seconds is not None:
        line += f"  at most {max_seconds:g}: {check_target(name, seconds <= max_seconds)}"
    print(line, flush=True)


def print_rate(name: str, report: dict) -> None:
    """Print the report's checked calls per second against the target."""
    calls = report["calls"] + report["figures"].get(RACE_CALL_COUNT_KEY, 0)
    rate = calls / report["seconds"]
    verdict = check_target(name, rate >= MIN_CALLS_PER_SECOND)
    print(
        f"  {name}: {calls:,} checked calls, {rate:,.0f} per second; "
        f"at least {MIN_CALLS_PER_SECOND:,}: {verdict}"
    )


def verify_memory_store(profile: str) -> None:
    """Verify the memory store, and exit unless it passes."""
    if verify("memory://", profile=profile)["verdict"] != "pass":
        raise SystemExit("memory:// did not pass")


def measure_verify() -> None:
    """Time start-up, and verification through each interface."""
    measure_duration("--help", f"{CLI} --help", max_seconds=0.3, runs=9)
    plugin = "import pytest, time; t = time.perf_counter(); import threadstore.conformance.pytest_plugin"
    output = subprocess.check_output([sys.executable, "-c", f"{plugin}; print(time.perf_counter() - t)"])
    print_durations("the unused pytest plugin", [float(output)], max_seconds=0.02)
    for profile, max_seconds, runs in (("quick", 3, 3), ("standard", 15, 1)):
        command = f"{CLI} verify --profile {profile}"
        json_command = f"{command} memory:// --json report.json"
        measure_duration(f"verify, {profile}: the command", json_command, max_seconds, runs=5)
        measure_duration("  verify(), in a warm process", partial(verify_memory_store, profile), runs=runs)
        Path("test_rules.py").write_text(
            "from threadstore.conformance.testing import rule_tests\n"
            f"test_it = rule_tests('memory://', profile={profile!r})\n"
        )
        measure_duration("  pytest", f"{PYTEST} test_rules.py", runs=runs)
        measure_duration("  the wire", f"{command} {COMMAND_OPTION}", runs=runs)
        measure_duration("  --workers 2", f"{command} memory:// --workers 2", runs=runs)
        measure_duration("  SQLite", f"{command} sqlite:///verified.db", runs=runs)
    print_rate("all of standard", json.loads(Path("report.json").read_text()))
    histories_report = run_verification(resolve_target("memory://"), Options(), sources=["histories"])
    print_rate("its histories", histories_report)


def measure_shrinking() -> None:
    """Time finding, minimising, replaying and reporting bugs of three sizes."""
    bugs = {
        "3 calls": ("examples/buggy_store.py:BuggyStore", "order.replace", 3),
        "2,000 changes": ("benchmarks/bulk_bugs.py:Over999", "limits.commit", 1),
        "40,000 records": ("benchmarks/bulk_bugs.py:Over32766", "limits.commit", 1),
    }
    for index, (size, (provider, rule, runs)) in enumerate(bugs.items()):
        target = shlex.quote(f"{ROOT}/{provider}")
        command = f"{CLI} verify {target} --only {rule} --fail-fast --failures {index} --json failed.json"
        measure_duration(f"find and minimise a bug of {size}", command, runs=runs, exit_code=1)
        report = json.loads(Path("failed.json").read_text())
        file = next(rule["counterexample"]["file"] for rule in report["rules"] if "counterexample" in rule)
        measure_duration("  replay it", f"{CLI} replay {file} {target}", runs=runs, exit_code=1)
        wire_command = f"{CLI} replay {file} {COMMAND_OPTION}"
        measure_duration("  replay it over the wire, against a correct store", wire_command, runs=runs)
        measure_duration(
            "  HTML, JUnit and Markdown",
            lambda report=report: (render_html(report), render_junit(report), render_markdown(report)),
        )


def measure_validate() -> None:
    """Time the validation of a small and a large export."""
    for count in (100, 100_000):
        conversation = Conversation(PartsPool(seed=1), KEY, count)
        with open("export.jsonl", "w") as export:
            export.writelines(json.dumps(conversation.make_message(index)) + "\n" for index in range(count))
        measure_duration(f"validate {count:,} messages", f"{CLI} validate export.jsonl")
    messages = conversation.make_messages(range(1000))
    measure_duration(
        "find_faults() on 1,000 messages", lambda: [find_faults(Envelope, item) for item in messages]
    )


def measure_get_state() -> None:
    """Time the core's `get_state` on a short and a long thread."""
    for count in (100, 10_000):
        conversation = Conversation(PartsPool(seed=1), KEY, count)
        runs = map(conversation.make_run, range(conversation.turn_count))
        changes = list(map(records.insert, [*runs, *conversation.make_messages(range(count))]))
        with open_store(f"sqlite:///state-{count}.db") as store:
            version = store.create_thread(records.new_thread(KEY))["thread"]["version"]
            store.commit({**KEY, "expectedVersion": version, "changes": changes})
            del changes
            core = Core(store, Agent("agent"))
            measure_duration(
                f"first get_state of {count:,} messages", lambda core=core: core.open("s", "t").get_state()
            )
            measure_duration("  a later one", core.open("s", "t").get_state)


def measure_bench() -> None:
    """Time a default `threadstore bench` run."""
    measure_duration("bench on SQLite, by default", f"{CLI} bench sqlite:///bench.db", max_seconds=60, runs=1)


def measure_deep_run_memory() -> None:
    """Print the peak resident memory in each tenth of a `deep` run."""
    with subprocess.Popen(
        [*shlex.split(CLI), "verify", "memory://", "--profile", "deep"], stdout=subprocess.PIPE
    ) as deep_run:
        process, sizes = psutil.Process(deep_run.pid), []
        while deep_run.poll() is None:
            with suppress(psutil.Error):
                sizes.append(max(item.memory_info().rss for item in [process, *process.children()]) >> 20)
            time.sleep(0.5)
        print(*deep_run.stdout.read().decode().splitlines()[-2:], sep="\n")
    tenths = (sizes[len(sizes) * n // 10 : len(sizes) * (n + 1) // 10] for n in range(10))
    print("peak MiB in each tenth of the run:", *map(max, tenths))


PARTS = {
    "verify": measure_verify,
    "explain": measure_shrinking,
    "validate": measure_validate,
    "state": measure_get_state,
    "bench": measure_bench,
    "deep": measure_deep_run_memory,
}

if __name__ == "__main__":
    selected_parts = sys.argv[1:] or list(PARTS)[:-1]
    if not PARTS.keys() >= set(selected_parts):
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as working_directory, chdir(working_directory):
        for name in selected_parts:
            PARTS[name]()
    sys.exit(bool(missed_targets))
