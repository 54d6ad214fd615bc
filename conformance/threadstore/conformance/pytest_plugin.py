"""The pytest options of `rule_tests`. Every pytest run imports this, so it imports no module of the kit."""

import pytest

NOTE_PROPERTY = "threadstore"
"""The user property that carries a run's notes to the summary, from an xdist worker too."""


def pytest_addoption(parser: pytest.Parser) -> None:
    """Register `--threadstore-profile` and `--threadstore-seed`."""
    group = parser.getgroup("threadstore")
    group.addoption(
        "--threadstore-profile", choices=("quick", "standard", "deep"), help="the profile of the rule tests"
    )
    group.addoption("--threadstore-seed", type=int, metavar="N", help="the random seed of the rule tests")


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    """Print the notes on omitted checks and undeleted threads, which belong to no single test."""
    reports = [report for reports in terminalreporter.stats.values() for report in reports]
    properties = [pair for report in reports for pair in getattr(report, "user_properties", ())]
    if notes := dict.fromkeys(value for name, value in properties if name == NOTE_PROPERTY):
        terminalreporter.section("threadstore")
        for note in notes:
            terminalreporter.line(note)
