import time

import pytest


@pytest.fixture
def cpu_time_clock(monkeypatch):
    """Time samples by thread CPU time, so that gate tests do not depend on machine load."""
    for module in ("sampling", "calibration"):
        monkeypatch.setattr(f"threadstore.conformance.bench.{module}.perf_counter", time.thread_time)
