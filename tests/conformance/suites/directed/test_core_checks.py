"""The directed checks that run `threadstore.reference.core` on a provider."""

import pytest
from benchmarks.races import open_job_context

from threadstore.conformance.suites.directed import CHECKS
from threadstore.reference import MemoryStore
from threadstore.reference.core import drift
from threadstore.schemas import StoreError

EVOLUTION_CHECK, CONVERSATION_CHECK = (check for check in CHECKS if check.uses_core)


def run_check(check, factory, seed=1):
    with open_job_context(factory, seed, timeout=120) as job_context:
        check.run(job_context)
    return job_context.results


@pytest.mark.parametrize("check", [EVOLUTION_CHECK, CONVERSATION_CHECK], ids=lambda check: check.rule)
def test_correct_store_passes_deterministically(check):
    first_results, second_results = run_check(check, MemoryStore), run_check(check, MemoryStore)
    assert (first_results.findings, first_results.inconclusive_reasons) == ([], {})
    assert first_results.check_counts[check.rule] > 10
    assert first_results.call_count == second_results.call_count > 100


def test_store_that_infers_tool_input_schema_fails():
    class SchemaInferringStore(MemoryStore):
        def __init__(self):
            super().__init__()
            self.fields = {}

        def commit(self, request):
            for change in request["changes"]:
                for part in change.get("record", {}).get("message", {}).get("parts", ()):
                    fields = set(part.get("input", ()))
                    if self.fields.setdefault((request["threadId"], part["type"]), fields) != fields:
                        raise StoreError(
                            "invalid", "the tool input's fields differ from those of its first input"
                        )
            return super().commit(request)

    assert run_check(EVOLUTION_CHECK, SchemaInferringStore).findings


def test_missing_warning_fails(monkeypatch):
    monkeypatch.setattr(drift, "find_drift", lambda *arguments: [])
    findings = run_check(EVOLUTION_CHECK, MemoryStore).findings
    assert [finding.rule for finding in findings] == ["tolerant.evolution"]
