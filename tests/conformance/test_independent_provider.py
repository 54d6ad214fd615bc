"""Correct stores pass. A model wrote them from the contract alone, sharing no code with the kit."""

import pytest

from tests.conformance.harness import run_quick_verification
from tests.conformance.independent_provider.provider import Store
from tests.conformance.independent_provider.variants import NormalizesJson, ReportsLastFailure, StrictTokens


@pytest.mark.slow
@pytest.mark.parametrize("factory", [Store, StrictTokens, NormalizesJson, ReportsLastFailure])
def test_independent_provider_passes(factory):
    report = run_quick_verification(factory)
    assert (report["verdict"], report["failures"]) == ("pass", [])
