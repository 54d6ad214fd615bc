"""Measures the false-alarm and detection rates of `threadstore bench --baseline` on this machine.

    python benchmarks/gate_noise.py [--runs 20] [--store sqlite|memory] [OPTIONS OF threadstore bench]

Each run applies the gate twice against a new baseline: on the unchanged store, which
must pass, and on one that takes twice as long, which must fail. Only the commits are slowed in one run and
only the reads in the next.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from time import perf_counter
from typing import Any

import click

from threadstore.conformance.results.report import EXIT_CODES
from threadstore.reference import open_store


@contextmanager
def open_slowed_store() -> Iterator[Any]:
    """Yield the store at `GATE_STORE`, with the method named by `GATE_SLOWED` taking twice as long."""
    with open_store(os.environ["GATE_STORE"]) as store:
        if method := os.environ["GATE_SLOWED"]:
            setattr(store, method, _double_latency(getattr(store, method)))
        yield store


def _double_latency(method: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def call_slowly(request: Any) -> Any:
        start = perf_counter()
        try:
            return method(request)
        finally:
            end = 2 * perf_counter() - start
            while perf_counter() < end:
                pass

    return call_slowly


def _run_gate(kind: str, slowed_method: str, results_path: Path, *options: str) -> list[str]:
    """Benchmark a new store of `kind`, and return the alarms."""
    executable = Path(sys.executable).with_name("threadstore")
    command = [executable, "bench", f"{__file__}:open_slowed_store", "--json", results_path, *options]
    with tempfile.TemporaryDirectory() as directory:
        url = f"sqlite:///{directory}/gate.db" if kind == "sqlite" else "memory://"
        environment = os.environ | {"GATE_STORE": url, "GATE_SLOWED": slowed_method}
        process = subprocess.run(command, env=environment, capture_output=True, text=True)
    has_verdict = process.returncode in EXIT_CODES.values()
    if not has_verdict or "fault" in (target := json.loads(results_path.read_text())["targets"][0]):
        raise click.ClickException(f"the benchmark itself failed:\n{process.stdout}{process.stderr}")
    # An inconclusive run is not a detection, and on an unchanged store it counts as a false alarm.
    is_inconclusive = process.returncode == EXIT_CODES["inconclusive"]
    return target["notes"] if is_inconclusive and not slowed_method else target["alarms"]


@click.command(help=__doc__, context_settings={"ignore_unknown_options": True})
@click.option("--runs", default=20, show_default=True)
@click.option("--store", "kind", type=click.Choice(["sqlite", "memory"]), default="sqlite", show_default=True)
@click.argument("options", nargs=-1)
def main(runs: int, kind: str, options: tuple[str, ...]) -> None:
    """Count the false alarms and detections, and exit with 1 unless every verdict is correct."""
    false_alarm_count = detection_count = 0
    with tempfile.TemporaryDirectory() as directory:
        baseline_path, results_path = Path(directory, "baseline.json"), Path(directory, "results.json")
        _run_gate(kind, "", baseline_path, *options)
        for run in range(runs):
            method = ("commit", "read_thread")[run % 2]
            true_alarms = _run_gate(kind, method, results_path, "--baseline", str(baseline_path), *options)
            false_alarms = _run_gate(kind, "", results_path, "--baseline", str(baseline_path), *options)
            results_path.replace(baseline_path)
            detection_count += bool(true_alarms)
            false_alarm_count += bool(false_alarms)
            click.echo(
                f"run {run + 1}: {len(true_alarms)} alarms with {method} slowed, "
                f"{len(false_alarms)} unchanged; load {os.getloadavg()[0]:.1f}"
                + "".join(f"\n  {alarm}" for alarm in false_alarms)
            )
    click.echo(
        f"false alarms in {false_alarm_count} of {runs} runs; "
        f"the slowdown was caught in {detection_count} of {runs}"
    )
    sys.exit(false_alarm_count > 0 or detection_count < runs)


if __name__ == "__main__":
    main()
