import os

import pytest

_EXTERNAL_TOOL_MARKERS = {"servers", "node", "browser"}


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """Fail a test skipped for a missing tool if THREADSTORE_NO_SKIPS is set, as CI installs every tool."""
    report = yield
    needs_external_tool = any(mark.name in _EXTERNAL_TOOL_MARKERS for mark in item.iter_markers())
    if report.skipped and needs_external_tool and os.environ.get("THREADSTORE_NO_SKIPS"):
        report.outcome, report.longrepr = "failed", f"skipped in CI: {report.longrepr[-1]}"
    return report
