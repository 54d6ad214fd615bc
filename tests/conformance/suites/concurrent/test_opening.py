from functools import partial

import pytest
from benchmarks.races import get_verdict, open_job_context, run_checks

from tests.conformance.suites.concurrent import stores
from threadstore.conformance.selftest.race_mutants.multiple_instances import SetUpRace, SplitBrain
from threadstore.conformance.support.errors import SetupError


@pytest.mark.parametrize("is_blocking", [False, True])
@pytest.mark.parametrize("factory", [stores.ExclusiveLockStore, stores.open_exclusive_store])
def test_store_with_exclusive_open_passes(factory, is_blocking, tmp_path):
    with open_job_context(
        partial(factory, tmp_path, is_blocking), profile="quick", is_shared=True
    ) as job_context:
        assert not job_context.results.figures
        results = run_checks(job_context, ["racing creates", "kills"])
    assert get_verdict(results) == "pass", (results.findings, results.inconclusive_reasons)
    assert results.figures["kills"] > 0


@pytest.mark.parametrize("store", [SetUpRace, SplitBrain])
def test_usable_instance_remains_after_finding(store, tmp_path):
    for attempt in range(10):
        (directory := tmp_path / str(attempt)).mkdir()
        with open_job_context(partial(store, directory), is_shared=True) as job_context:
            result = job_context.call_provider("readThread", {"scopeKey": "s", "threadId": "t"})
            assert result["thread"] is None
        if job_context.results.findings:
            break
    assert get_verdict(job_context.results) == "shared.instances"


def test_store_that_never_opens_raises_setup_error():
    def open_missing_store():
        raise OSError("no such database")

    with (
        pytest.raises(SetupError, match="no such database"),
        open_job_context(open_missing_store, is_shared=True),
    ):
        pytest.fail("open_job_context did not raise SetupError")
