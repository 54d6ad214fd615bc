import threading
from statistics import mean

import orjson
import pytest

from tests.conformance.bench import providers
from tests.conformance.bench.support import SMALL_PLAN, benchmark_stores
from threadstore.conformance import records
from threadstore.conformance.bench.conversation import Conversation, PartsPool
from threadstore.conformance.bench.fixture import BenchmarkFixture
from threadstore.conformance.bench.plan import BenchmarkPlan, Point
from threadstore.conformance.bench.runner import run_bench
from threadstore.conformance.bench.sampling import compute_percentile
from threadstore.conformance.bench.scenario import finish_sample
from threadstore.conformance.bench.scenarios import SCENARIOS
from threadstore.conformance.execution.ledger import ThreadLedger
from threadstore.conformance.selftest.registry import list_conforming_variants
from threadstore.conformance.targets import resolve_target
from threadstore.reference import AsyncStore
from threadstore.schemas import StoreError

KEY = {"scopeKey": "real", "threadId": "main-100"}
IN_PROCESS_SCENARIOS = [name for name, scenario in SCENARIOS.items() if scenario.kind != "transport"]
FAST_VARIANTS = ("short-pages", "tokens-bound-to-revision", "tokens-bound-to-limit", "no-capabilities")


def run_sample(fixture, point):
    sample = SCENARIOS[point.scenario].sample(fixture, point)
    fixture.run_step(point.scenario, lambda: finish_sample(sample, next(sample)()))


@pytest.fixture
def open_benchmark_fixture():
    fixtures, ledger = [], ThreadLedger()

    def open_fixture(factory):
        fixtures.append(fixture := BenchmarkFixture(resolve_target(factory), 0, 60, ledger))
        fixture.open()
        fixture.load_description()
        return fixture

    yield open_fixture
    for fixture in fixtures:
        fixture.close()
    assert ledger.keys == []


def test_messages_are_seeded_and_of_a_realistic_size():
    first, same_seed, other_seed = (
        Conversation(PartsPool(seed), KEY, 200).make_messages(range(200)) for seed in (1, 1, 2)
    )
    assert first == same_seed != other_seed
    assert 1100 < mean(len(orjson.dumps(message)) for message in first) < 1400


def test_every_scenario_is_measured_and_only_existing_threads_remain():
    store = providers.MemoryStoreWrapper()
    existing_result = store.create_thread(records.new_thread(KEY))
    results = benchmark_stores(store)
    (target,) = results["targets"]
    assert results["verdict"] == "pass"
    assert sorted(measurement["scenario"] for measurement in target["measurements"]) == sorted(
        IN_PROCESS_SCENARIOS
    )
    for measurement in target["measurements"]:
        assert measurement["samples"] >= 3
        assert 0 < measurement["p50Ms"] <= measurement["p95Ms"] <= measurement["p99Ms"]
    assert store.list_remaining_threads() == ["main-100"]
    assert store.read_thread(KEY)["thread"] == existing_result["thread"]


@pytest.mark.parametrize("name", IN_PROCESS_SCENARIOS)
def test_scenario_restores_thread_contents(open_benchmark_fixture, name):
    fixture = open_benchmark_fixture("memory://")
    thread = fixture.get_thread(103)

    def read_contents():
        result = thread.read(**{family: {"limit": 1000} for family in ("messages", "runs", "queuedItems")})
        root = result["thread"] | {"version": None, "updatedAt": None}
        return result | {"observedAt": None, "thread": root}

    before = read_contents()
    run_sample(fixture, Point(name, 103, 0, 3))
    assert read_contents() == before


@pytest.mark.parametrize(
    "variant",
    [
        pytest.param(
            variant, id=variant.name, marks=() if variant.name in FAST_VARIANTS else pytest.mark.exhaustive
        )
        for variant in list_conforming_variants()
    ],
)
def test_any_conforming_provider_can_be_measured(open_benchmark_fixture, variant, tmp_path):
    fixture = open_benchmark_fixture(variant.make_factory(tmp_path))
    fixture.set_up(Point("list", 100, 12))
    points = [Point(name, 100, 12, 2) for name in IN_PROCESS_SCENARIOS if SCENARIOS[name].applies_to(fixture)]
    # The second deep page uses a token from before a commit.
    for point in [*points, *(Point(name, 610, 12) for name in ("deep-page", "append", "deep-page"))]:
        run_sample(fixture, point)
    assert len(points) == len(IN_PROCESS_SCENARIOS) - ("list" not in fixture.capabilities)


@pytest.mark.parametrize("name", IN_PROCESS_SCENARIOS)
def test_incorrect_store_fails_without_measurements(name):
    incorrect_store = providers.CorruptsReads() if SCENARIOS[name].is_read_only else providers.DropsChanges()
    incorrect_store = providers.IgnoresVersions() if name == "conflict" else incorrect_store
    results = benchmark_stores(incorrect_store, only=(name,))
    (target,) = results["targets"]
    assert (results["verdict"], target["measurements"]) == ("fail", [])
    assert target["fault"]["message"].startswith(name)
    assert incorrect_store.list_remaining_threads() == []


@pytest.mark.parametrize(
    ("name", "make_store"),
    [
        *(
            (name, providers.NeverInvalidatesCache)
            for name, scenario in SCENARIOS.items()
            if scenario.is_read_only
        ),
        ("append-together", providers.IgnoresVersions),
        (
            "admit",
            lambda: providers.DropsMatchingChanges(lambda change: change.get("family") == "queuedItems"),
        ),
        ("admit", lambda: providers.DropsMatchingChanges(lambda change: change["op"] == "updateThread")),
        ("turn", lambda: providers.DropsMatchingChanges(lambda change: change["op"] == "updateThread")),
        ("turn", lambda: providers.DropsMatchingChanges(lambda change: "leaseId" in change)),
    ],
)
def test_store_that_skips_required_work_fails(name, make_store):
    results = benchmark_stores(make_store(), only=(name,))
    assert results["verdict"] == "fail"
    assert results["targets"][0]["fault"]["message"].startswith(name)


def test_async_store_reports_round_trip_overhead():
    store = AsyncStore(providers.MemoryStoreWrapper())
    (target,) = benchmark_stores(store, only=("round-trip", "decoding"))["targets"]
    assert [measurement["scenario"] for measurement in target["measurements"]] == ["round-trip"]


@pytest.mark.parametrize(
    ("read_page", "verdict", "expected_message"),
    [
        (lambda: 1 / 0, "fail", "raised ZeroDivisionError"),
        (lambda: None, "fail", "does not have the contract's shape"),
        (lambda: {"messages": {"items": [], "nextToken": "for ever"}}, "fail", "has 0 items"),
        (
            providers.raise_unavailable,
            "inconclusive",
            "refused with unavailable: no route to postgres://me:***@db",
        ),
    ],
)
def test_failing_store_does_not_stop_other_stores(read_page, verdict, expected_message):
    broken_store = providers.FailsOnPageReads(read_page)
    results = benchmark_stores(broken_store, providers.MemoryStoreWrapper(), only=("last-50",))
    assert results["verdict"] == verdict
    assert expected_message in results["targets"][0]["fault"]["message"]
    assert len(results["targets"][1]["measurements"]) == 1
    assert broken_store.list_remaining_threads() == []


@pytest.mark.parametrize("name", ["last-50", "read-together"])
def test_timeout_is_inconclusive(name):
    released = threading.Event()
    hanging_store = providers.FailsOnPageReads(released.wait)
    results = benchmark_stores(hanging_store, only=(name,), timeout=1)
    released.set()
    assert results["verdict"] == "inconclusive"
    assert "did not answer within 1 s" in results["targets"][0]["fault"]["message"]
    assert hanging_store.list_remaining_threads() == []


def test_ledger_keeps_threads_that_cannot_be_deleted():
    store, ledger = providers.NeverDeletes(), ThreadLedger()
    run_bench([resolve_target(lambda: store)], BenchmarkPlan(**SMALL_PLAN, only=("root",)), ledgers=[ledger])
    assert sorted(key.thread_id for key in ledger.keys) == sorted(store.list_remaining_threads()) != []


def test_scenario_bug_is_not_attributed_to_store(monkeypatch):
    monkeypatch.setattr("threadstore.conformance.bench.thread.Thread.check_root", lambda *_: len(None))
    results = benchmark_stores(providers.MemoryStoreWrapper(), only=("root",))
    fault = results["targets"][0]["fault"]
    assert (results["verdict"], fault["wrong"]) == ("inconclusive", False)
    assert "a bug in threadstore" in fault["message"]
    assert "Traceback" in fault["detail"]


def test_wrong_result_withholds_a_foreign_record():
    class ListsForeignThread(providers.MemoryStoreWrapper):
        def list_threads(self, request):
            page = self.inner.list_threads(request)
            page["items"][0] |= {"threadId": "jane@example.test", "metadata": {"name": "Jane"}}
            return page

    results = benchmark_stores(ListsForeignThread(), only=("list",))
    assert results["verdict"] == "fail"
    assert "jane" not in str(results).lower()


def test_provider_is_opened_once():
    opened = []
    run_bench(
        [resolve_target(lambda: opened.append(1) or providers.MemoryStoreWrapper())],
        BenchmarkPlan(**SMALL_PLAN, only=("*-apart",)),
    )
    assert opened == [1]


def test_targets_are_interleaved():
    call_order = []
    stores = [
        providers.SlowReads(lambda: call_order.append("a") or 0),
        type("B", (providers.SlowReads,), {})(lambda: call_order.append("b") or 0),
    ]
    benchmark_stores(*stores, only=("root",))
    assert "".join(call_order).count("ab") > 1


@pytest.mark.slow
def test_thread_above_delete_limit_is_cleaned_up():
    class LimitedDeleteStore(providers.MemoryStoreWrapper):
        def delete_thread(self, request):
            key = records.key_of(request)
            newest = self.inner.read_thread({**key, "runs": {"limit": 1, "order": "desc"}})["runs"]["items"]
            if int(newest[0]["runId"].removeprefix("run-")) * 5 > 40_000:
                raise StoreError("invalid", "too many records")
            return self.inner.delete_thread(request)

    store = LimitedDeleteStore()
    assert benchmark_stores(store, sizes=(61_000,), only=("root",))["verdict"] == "pass"
    assert store.list_remaining_threads() == []


def test_percentiles_are_by_nearest_rank():
    assert [compute_percentile(list(range(1, 201)), percent) for percent in (50, 95, 99)] == [100, 190, 198]
    assert compute_percentile([7], 99) == 7
