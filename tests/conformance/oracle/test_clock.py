"""The clock model, given readings directly. Times are seconds after a fixed origin."""

import pytest

from threadstore.conformance.oracle.clock import ClockModel, LeaseRefusal, require_time
from threadstore.conformance.oracle.violations import Violation
from threadstore.conformance.results.findings import ProviderObservations
from threadstore.conformance.rules import Rule
from threadstore.schemas import format_time


def make_time(seconds):
    return format_time(1_700_000_000_000 + seconds * 1000)


@pytest.fixture
def violations():
    return []


@pytest.fixture
def observations():
    return ProviderObservations()


@pytest.fixture
def clock(observations, violations):
    """A clock model whose first read observed second 10."""
    clock = ClockModel(observations, violations.append)
    clock.check_observed_at("scope", make_time(10))
    return clock


@pytest.mark.parametrize(
    ("updated_at", "previous_updated_at", "expected"),
    [
        (10, 5, []),
        (20, 5, []),
        (9, 5, [(Rule.LEASE_CLOCK, "lagging write")]),
        (5, 5, [(Rule.VERSION_ADVANCE, "lagging write")]),
        (21, 5, [(Rule.LEASE_CLOCK, "leading write")]),
        (30, 30, []),  # `updatedAt` never decreases, so it may stay ahead of a clock that stepped back
    ],
)
def test_write_time_lies_between_surrounding_reads(
    clock, violations, updated_at, previous_updated_at, expected
):
    clock.record_write("commit", "scope", make_time(updated_at), make_time(previous_updated_at))
    clock.check_observed_at("scope", make_time(20))
    assert [(violation.rule, violation.symptom) for violation in violations] == expected
    assert all(violation.assumes_steady_clock for violation in violations)


def test_observed_backward_step_excuses_only_earlier_writes(clock, observations, violations):
    clock.record_write("commit", "scope", make_time(3), None)
    clock.check_observed_at("scope", make_time(4))
    assert (observations.clock_stepped_back, violations) == (True, [])
    clock.record_write("commit", "scope", make_time(3), None)
    clock.check_observed_at("scope", make_time(5))
    assert [violation.symptom for violation in violations] == ["lagging write"]


@pytest.mark.parametrize(
    ("expires_at", "requires_expiry", "expected_assumptions"),
    [
        (20, True, []),
        (21, True, [True]),
        (20 + 3601, True, [False]),
        (11, False, []),
        (10, False, [True]),
    ],
)
def test_lease_refusal_needs_consistent_time(
    clock, violations, expires_at, requires_expiry, expected_assumptions
):
    code = "lease_lost" if requires_expiry else "lease_held"
    clock.record_refusal(
        "scope", LeaseRefusal(Rule.LEASE_EXPIRY, code, make_time(expires_at), requires_expiry)
    )
    clock.check_observed_at("scope", make_time(20))
    assert [violation.assumes_steady_clock for violation in violations] == expected_assumptions


def test_stopped_clock_is_exact_in_its_own_scope(clock, violations):
    clock.stop_clock("stopped", None)
    clock.record_write("commit", "stopped", make_time(500), None)
    assert clock.get_exact_time("stopped") == make_time(500)
    clock.check_observed_at("stopped", make_time(500))
    clock.check_observed_at("scope", make_time(11))
    assert violations == []
    clock.check_observed_at("stopped", make_time(501))
    assert [(violation.symptom, violation.assumes_steady_clock) for violation in violations] == [
        ("stopped clock", False)
    ]


@pytest.mark.parametrize("value", [None, 5, "2025-01-01T00:00:00Z", "2025-01-01T00:00:00.000+00:00"])
def test_malformed_time_raises(value):
    with pytest.raises(Violation, match="observedAt is not a Time"):
        require_time({"observedAt": value}, ("observedAt",), Rule.LEASE_CLOCK)
