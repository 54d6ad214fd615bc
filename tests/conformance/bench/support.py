import os
import subprocess
import sys
from pathlib import Path

from tests.paths import ROOT
from threadstore.conformance.bench.plan import BenchmarkPlan
from threadstore.conformance.bench.runner import run_bench
from threadstore.conformance.targets.python import PythonTarget

BASELINE_PATH = Path(__file__).with_name("baseline-1.json")
SMALL_PLAN = {"sizes": (100,), "others": (2,), "clients": (2,), "seconds": 1e-6}
SMALL_PLAN_OPTIONS = ["--sizes", "100", "--others", "2", "--clients", "2", "--seconds", "0.001"]
# Under xdist, its variables would disable pytest-benchmark in a nested pytest run.
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_XDIST")} | {
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    "PYTHONPATH": str(ROOT),
    "PYTHONIOENCODING": "utf-8",
}


def benchmark_stores(*stores, gate=None, **plan):
    targets = [PythonTarget(lambda store=store: store, [type(store).__name__]) for store in stores]
    return run_bench(targets, BenchmarkPlan(**SMALL_PLAN | plan), gate)


def run_command(*command, working_directory):
    return subprocess.run(
        command, cwd=working_directory, env=ENVIRONMENT, capture_output=True, encoding="utf-8", timeout=600
    )
