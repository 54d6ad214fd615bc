import json
import re

import pytest

from tests.conformance.bench import providers
from tests.conformance.bench.support import BASELINE_PATH, benchmark_stores
from threadstore.conformance.bench import calibration
from threadstore.conformance.bench.baseline import MAX_BASELINE_BYTES, load_baseline
from threadstore.conformance.bench.gate import Gate
from threadstore.conformance.bench.growth import fit_curves
from threadstore.conformance.bench.plan import BenchmarkPlan, Point
from threadstore.conformance.bench.results import get_point
from threadstore.conformance.support.errors import SetupError

pytestmark = pytest.mark.usefixtures("cpu_time_clock")


def make_measurement(rounds, cpu_ms=1.0, disk_ms=None, scenario="append", messages=100):
    calibrations = {"pacesMs": [cpu_ms] * len(rounds), "diskPacesMs": [disk_ms] if disk_ms else []}
    return {**Point(scenario, messages, others=2)._asdict(), "roundsMs": rounds, **calibrations}


def get_growth_texts(results):
    return {
        growth["scenario"]: growth["text"] for growth in results["targets"][0]["growth"] if "text" in growth
    }


@pytest.mark.parametrize(
    ("current", "expected_kinds"),
    [
        (make_measurement([1.1, 1.2, 1.0]), []),
        (make_measurement([9.0, 7.0, 1.2]), []),
        (make_measurement([2.0, 2.1, 2.0]), ["alarm"]),
        (make_measurement([2.0, 2.1, 2.0], cpu_ms=2), ["excused"]),
        (make_measurement([2.0, 2.1, 2.0], disk_ms=2), ["excused"]),
        (make_measurement([1.6, 6.0, 4.5]), ["excused"]),
        (make_measurement([2.0, 6.0, 4.5]), ["undecided"]),
        (make_measurement([4.0, 4.1, 4.0], cpu_ms=2), ["alarm"]),
        (make_measurement([1.0, 1.0, 1.0], cpu_ms=0.3), []),
    ],
)
def test_alarm_requires_slowdown_beyond_noise_and_calibration(current, expected_kinds):
    previous = make_measurement([1.0, 5.0, 1.1, 1.05], disk_ms=1)
    regressions = Gate().find_regressions([current], {get_point(previous): previous})
    assert [regression.kind for regression in regressions] == expected_kinds


@pytest.mark.parametrize(
    ("scenario", "costs", "text"),
    [
        ("append", (1, 1.1, 1.5), None),
        ("append", (1, 4.6, 41), "at 10,000 messages than at 100: it grows in proportion to the thread"),
        ("append", (1, 2, 4), "it grows more slowly than the thread"),
        ("append", (1, 100, 10_000), "it grows faster than the thread"),
        ("whole", (1, 10, 100), None),
        ("whole", (1, 10, 900), "whole costs 9.0× more for each message at 10,000 messages than at 1,000"),
    ],
)  # fmt: skip
def test_growth_description(scenario, costs, text):
    sizes = zip(costs, (100, 1000, 10_000), strict=True)
    (curve,) = fit_curves(
        [make_measurement([cost_ms], scenario=scenario, messages=size) for cost_ms, size in sizes]
    )
    assert curve.to_growth()["text"].endswith(text) if text else "text" not in curve.to_growth()


def test_whole_thread_rewrite_is_reported_as_growth():
    results = benchmark_stores(providers.RewritesWholeThread(), sizes=(100, 2000), only=("append", "root"))
    assert list(get_growth_texts(results)) == ["append"]
    assert re.match(
        r"append costs [\d.]+× more at 2,000 messages than at 100", get_growth_texts(results)["append"]
    )
    assert results["verdict"] == "pass"


def test_loading_thread_per_page_exceeds_growth_limit():
    store = providers.LoadsThreadPerPage()
    results = benchmark_stores(store, sizes=(100, 2000), only=("by-run", "root"), gate=Gate(max_growth=4))
    (alarm,) = results["targets"][0]["alarms"]
    assert re.fullmatch(r"by-run costs .* at 2,000 messages than at 100: .* \(the limit is 4×\)", alarm)
    assert results["verdict"] == "fail"


def test_store_growth_is_distinguished_from_thread_growth():
    results = benchmark_stores(providers.ScansAllThreads(), sizes=(100, 200), others=(0, 300), only=("root",))
    assert get_growth_texts(results)["root"].endswith(
        "300 other threads, and one of 200 messages, than in one with 0"
    )


def test_remeasurement_confirms_persistent_and_clears_transient_slowdown():
    gate = Gate(benchmark_stores(providers.MemoryStoreWrapper(), only=("root",)), max_slowdown=4)
    persistent_results = benchmark_stores(providers.SlowReads(), only=("root",), gate=gate)
    assert "root at 100 messages is" in persistent_results["targets"][0]["alarms"][0]

    # The warm-up, the stale-read check, and the three rounds that a slow point gets.
    slow_reads = iter([1] * 5)
    transient_results = benchmark_stores(
        providers.SlowReads(lambda: next(slow_reads, 0)), only=("root",), gate=gate
    )
    assert transient_results["verdict"] == "pass"
    assert min(transient_results["targets"][0]["measurements"][0]["roundsMs"][:3]) >= 3


def test_work_deferred_to_next_read_is_reported_as_growth():
    results = benchmark_stores(providers.ReloadsThreadAfterWrite(), sizes=(100, 2000), only=("after-write",))
    assert list(get_growth_texts(results)) == ["after-write"]


def test_noisy_baseline_is_inconclusive_and_missing_points_are_listed():
    baseline = benchmark_stores(providers.MemoryStoreWrapper(), only=("root",))
    baseline["targets"][0]["measurements"][0]["roundsMs"] = [0.01, 1e6, 1e6]
    baseline["machine"] = "an abacus"
    results = benchmark_stores(providers.SlowReads(), only=("root", "renew"), gate=Gate(baseline))
    _, missing_note, undecided_note, machine_note = results["targets"][0]["notes"]
    assert results["verdict"] == "inconclusive"
    assert missing_note.endswith("not compared: renew at 100 messages")
    assert re.match("root at 100 messages is .* slower .* too noisy", undecided_note)
    assert machine_note.endswith("an abacus")


def test_calibration_excludes_cpu_time_of_provider_threads(monkeypatch):
    def measure_interval(other_thread_seconds):
        """Simulate 10 s of elapsed time, with 2 s of CPU time on the kit's thread."""
        for clock, seconds in (
            ("perf_counter", 10),
            ("thread_time", 2),
            ("process_time", 2 + other_thread_seconds),
        ):
            monkeypatch.setattr(calibration, clock, iter([0, seconds]).__next__)
        return calibration._measure_interval(1)

    assert [measure_interval(seconds) for seconds in (0, 5, 20)] == [10, 5, 2]


def test_format_1_baseline_loads_and_matches_points():
    (baseline,) = Gate(load_baseline(BASELINE_PATH)).match_baseline(BenchmarkPlan(others=(2,)), ["any label"])
    assert set(baseline) == {Point(name, size, 2) for name in ("append", "root") for size in (100, 1000)}


@pytest.mark.parametrize(
    "encode_text",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: ("\n\n" + text.replace("\n", "\n\n").rstrip()).encode(),
    ],
)
def test_baseline_loads_with_any_encoding_and_line_endings(tmp_path, encode_text):
    (tmp_path / "b.json").write_bytes(encode_text(BASELINE_PATH.read_text("utf-8")))
    assert load_baseline(tmp_path / "b.json") == json.loads(BASELINE_PATH.read_bytes())


@pytest.mark.parametrize(
    ("corrupt_text", "expected_message"),
    [
        (lambda text: "", "is not valid JSON"),
        (lambda text: text[:300], "is not valid JSON"),
        (lambda text: "[" * 100_000, "is not valid JSON"),
        (lambda text: '{"format": 1, "rules": []}', "is not a baseline"),
        (lambda text: text.replace('"format": 1', '"format": 2'), "has format 2, and this kit reads 1"),
        (
            lambda text: text.replace('"roundsMs": [', '"roundsMs": [0,'),
            r"not a valid baseline: \$.targets\[0\].measurements",
        ),
        (lambda text: text.replace('"roundsMs": [', '"roundsMs": [NaN,'), "not a valid baseline"),
        (lambda text: " " * (MAX_BASELINE_BYTES + 1), "larger than 16 MiB"),
    ],
)
def test_invalid_baseline_raises_single_line_error(tmp_path, corrupt_text, expected_message):
    (tmp_path / "b.json").write_text(corrupt_text(BASELINE_PATH.read_text("utf-8")), "utf-8")
    with pytest.raises(SetupError, match=expected_message) as exception_info:
        load_baseline(tmp_path / "b.json")
    assert "\n" not in str(exception_info.value)


def test_gate_without_comparable_points_is_refused():
    gate = Gate(load_baseline(BASELINE_PATH))
    with pytest.raises(SetupError, match="use the --sizes, --others and --only"):
        gate.match_baseline(BenchmarkPlan(others=(3,)), ["a"])
    with pytest.raises(SetupError, match="has no target a"):
        gate.match_baseline(BenchmarkPlan(others=(2,)), ["a", "b"])
    failed_baseline = benchmark_stores(providers.DropsChanges(), only=("append",))
    with pytest.raises(SetupError, match="could not be measured"):
        Gate(failed_baseline).match_baseline(BenchmarkPlan(), ["a"])
    with pytest.raises(SetupError, match="--max-growth needs"):
        Gate(max_growth=3).match_baseline(BenchmarkPlan(sizes=(100,), others=(2,)), ["a"])
