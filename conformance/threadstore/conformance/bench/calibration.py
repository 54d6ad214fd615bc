"""Measures the machine's current speed with a fixed workload that involves no provider.

Load slows a long operation more than a short one, which often fits between two preemptions.
The workload therefore runs for about as long as the operation that it calibrates.
"""

import os
import tempfile
from statistics import median
from time import perf_counter, process_time, thread_time

import orjson

# These limits trade calibration precision against the time that it adds to every round.
_MAX_INTERVAL_SECONDS = 0.05
_TOTAL_SECONDS = 0.004
_MAX_INTERVAL_COUNT = 15
_DISK_WRITE_COUNT = 5
# Baselines record this workload's duration, so changing it requires a new results format.
_DOCUMENT = orjson.dumps([{"id": f"item-{n}", "text": "word " * 20, "counts": [n, n / 7]} for n in range(20)])


def _run_workload() -> None:
    items = orjson.loads(_DOCUMENT)
    orjson.dumps({item["id"]: {**item, "total": sum(item["counts"])} for item in items})


def measure_cpu_workload(operation_seconds: float) -> float:
    """Return the median seconds per workload iteration, over intervals of about `operation_seconds`."""
    interval_seconds = min(operation_seconds, _MAX_INTERVAL_SECONDS)
    _run_workload()
    interval_count = min(_MAX_INTERVAL_COUNT, 1 + int(_TOTAL_SECONDS / max(interval_seconds, 1e-6)))
    return median(_measure_interval(interval_seconds) for _ in range(interval_count))


def measure_disk_write() -> float:
    """Return the median seconds for a small write and fsync in the temporary directory."""
    durations = []
    with tempfile.TemporaryFile(buffering=0) as file:
        for _ in range(_DISK_WRITE_COUNT):
            start = perf_counter()
            file.write(_DOCUMENT)
            os.fsync(file.fileno())
            durations.append(perf_counter() - start)
    return median(durations)


def _measure_interval(seconds: float) -> float:
    start, iteration_count = perf_counter(), 0
    thread_seconds, process_seconds = thread_time(), process_time()
    while True:
        _run_workload()
        iteration_count += 1
        if (elapsed := perf_counter() - start) >= seconds:
            break
    thread_seconds, process_seconds = thread_time() - thread_seconds, process_time() - process_seconds
    # Exclude time in which a provider's thread held the GIL: that is the provider's cost, not machine load.
    return min(elapsed, max(thread_seconds, elapsed - (process_seconds - thread_seconds))) / iteration_count
