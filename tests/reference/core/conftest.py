import pytest

from tests.reference.core.providers import ConformingVariantStore
from tests.reference.core.support import CoreHarness


@pytest.fixture(params=["plain", "variant"])
def harness(request):
    return CoreHarness(wrap_store=ConformingVariantStore) if request.param == "variant" else CoreHarness()


@pytest.fixture
def thread(harness):
    return harness.create_thread()
