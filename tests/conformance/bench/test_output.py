import copy
import io
import sys

import pytest

from tests.conformance.bench.support import BASELINE_PATH
from tests.conformance.reports.injection import INJECTION_PAYLOAD
from tests.conformance.reports.pages import ParsedPage, inspect_in_narrow_browser
from threadstore.conformance.bench.baseline import load_baseline
from threadstore.conformance.bench.comparison import Comparison
from threadstore.conformance.bench.html import render_bench_html
from threadstore.conformance.bench.terminal import print_results


def make_target_results(name, latency_ms=1, capabilities=(), **fields):
    target = copy.deepcopy(load_baseline(BASELINE_PATH)["targets"][0])
    for measurement in target["measurements"]:
        measurement.update(roundsMs=[latency_ms], p50Ms=latency_ms)
    return target | {"name": name, "target": f"{name}://", "capabilities": list(capabilities), **fields}


def make_results(*targets):
    return load_baseline(BASELINE_PATH) | {"targets": list(targets)}


def make_hostile_results(text):
    fault = {"message": text, "detail": text, "wrong": True}
    return make_results(
        make_target_results(text, notes=[text]),
        make_target_results("b", 2),
        make_target_results(f"c{text}", measurements=[], fault=fault),
    )


def test_report_starts_with_ranking_summary():
    growth = [{"scenario": "append", "grows": "thread", "factor": 41, "exponent": 1, "text": "append grows"}]
    results = make_results(
        make_target_results("pg", 12, ["durable"], growth=growth),
        make_target_results("mem"),
        make_target_results("lite", 3, ["durable"]),
    )
    summary = [
        "At 1,000 messages, mem is the fastest; lite takes 3.0× as long and pg takes 12× as long.",
        "mem does not claim to be durable; lite is the fastest one that does.",
        "pg slows down as its data grows. At worst, append grows.",
    ]
    assert Comparison(results).summarise() == summary
    source = render_bench_html(results)
    assert f"<h1>{summary[0]}</h1>" in source
    assert ParsedPage(source).tags.count("polyline") == 3 * 2


def test_similar_latencies_are_reported_as_tied():
    results = make_results(make_target_results("a", 1.05), make_target_results("b"))
    assert Comparison(results).summarise()[0] == "At 1,000 messages, b and a are about equally fast."
    assert render_bench_html(results).count(">fastest<") == 4


def test_no_growth_summary_names_measured_range():
    growth = [{"scenario": "append", "grows": "thread", "factor": 1, "exponent": 0}]
    summary = Comparison(make_results(make_target_results("a", growth=growth))).summarise()
    assert summary[-1] == "No cost grows significantly from 100 to 1,000 messages."


def test_stores_with_equal_names_are_labelled_by_target():
    results = make_results(
        make_target_results("lite", target="one.db"), make_target_results("lite", 2, target="two.db")
    )
    assert "one.db is the fastest; two.db takes 2.0× as long" in Comparison(results).summarise()[0]


def test_hostile_text_is_escaped(monkeypatch):
    page = ParsedPage(render_bench_html(make_hostile_results(INJECTION_PAYLOAD)).encode().decode())
    assert page.tags == ParsedPage(render_bench_html(make_hostile_results("harmless"))).tags
    monkeypatch.setattr(sys, "stdout", stdout := io.TextIOWrapper(io.BytesIO(), "ascii"))
    print_results(make_hostile_results(INJECTION_PAYLOAD))
    printed = stdout.buffer.getvalue().decode()
    assert "b takes 2.0x as long" in printed
    assert "\x1b[2J" not in printed
    assert "\nPASS forged" not in printed


@pytest.mark.browser
def test_browser_renders_hostile_text_literally_without_overflow(tmp_path):
    rendered_page = inspect_in_narrow_browser(
        render_bench_html(make_hostile_results(INJECTION_PAYLOAD)), tmp_path
    )
    assert '<script>document.title="pwned"</script>' in rendered_page["text"]
    assert "polyline" in rendered_page["tags"]
    assert not {"script", "img"} & set(rendered_page["tags"])
    assert rendered_page["overflow"] == 0
