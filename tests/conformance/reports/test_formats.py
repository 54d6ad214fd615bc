import io
import re
import sys
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from tests.conformance.reports.injection import PAYLOAD_MARKER, make_injection_report
from tests.conformance.reports.pages import ParsedPage, inspect_in_narrow_browser
from tests.conformance.reports.samples import make_failing_report, make_paging_failure, make_report
from threadstore.conformance.reports.failure import format_failure
from threadstore.conformance.reports.html import render_html
from threadstore.conformance.reports.junit import render_junit
from threadstore.conformance.reports.markdown import render_markdown
from threadstore.conformance.reports.terminal import print_counterexample, print_report, show_run_progress
from threadstore.conformance.rules import RULES

CONTROL_CHARACTERS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u202e]")


class FakeTerminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture(autouse=True)
def default_terminal_environment(monkeypatch):
    for name in ("FORCE_COLOR", "NO_COLOR", "TTY_COMPATIBLE", "TTY_INTERACTIVE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("TERM", "xterm")


def make_waived_report():
    return make_report({"json.nul": {"status": "waived", "note": "jsonb"}}, waivers={"json.nul": "jsonb"})


def render_as_page(source):
    return ParsedPage(MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(source))


def parse_junit_outcomes(source):
    cases = ElementTree.fromstring(source.encode()).iter("testcase")
    return {case.get("name"): next(iter(case), None) for case in cases}


def test_terminal_report_starts_with_first_failure_and_ends_with_verdict(capsys):
    print_report(make_failing_report())
    stdout = capsys.readouterr().out
    assert (
        stdout.index("fix this first")
        < stdout.index("concurrent.linearizable is")
        < stdout.index("page.complete is")
    )
    assert stdout.count("did not answer") == 1
    assert "2 situations reached" in stdout
    assert "lease taken over" not in stdout
    for expected_text in (
        "durable is required",
        "12 of 240",
        "jsonb cannot",
        "advice.key-order",
        "3,100 overlapping",
    ):
        assert expected_text in stdout
    assert stdout.splitlines()[-1] == (
        f"FAIL acme-redis: 2 failed, 7 inconclusive, 1 waived, {len(RULES) - 11} passed, 1 skipped; "
        "1 problem; "
        "not claimed: durable; profile standard, seed 42; partial run"
    )


def test_piped_output_is_unwrapped_plain_text(capsys):
    failure = make_paging_failure()
    with show_run_progress() as update:
        update(1, 2, "job", 3)
    print_counterexample("page.complete", failure)
    assert capsys.readouterr() == (format_failure("page.complete", failure) + "\n", "")


def test_terminal_shows_progress_and_colour_but_escapes_provider_text(monkeypatch):
    monkeypatch.setattr(sys, "stdout", stdout := FakeTerminal())
    monkeypatch.setattr(sys, "stderr", stderr := FakeTerminal())
    with show_run_progress() as update:
        update(1, 2, "[/job]", 1234)
    assert "1,234 calls  [/job]" in stderr.getvalue()
    print_report(make_injection_report())
    plain, colour_code_count = re.subn(r"\x1b\[[0-9;]*m", "", stdout.getvalue())
    assert colour_code_count
    assert not CONTROL_CHARACTERS.search(plain)
    assert "[bold red]rich[/] [/nope]" in plain
    assert not re.search(r"^\s*(::|PASS)", plain, re.MULTILINE)


@pytest.mark.parametrize("encoding", ["ascii", "cp1252", "utf-8"])
def test_report_prints_in_any_console_encoding(monkeypatch, encoding):
    monkeypatch.setattr(sys, "stdout", stdout := io.TextIOWrapper(io.BytesIO(), encoding))
    print_report(make_injection_report())
    assert ("東" if encoding == "utf-8" else "\\u6771") in stdout.buffer.getvalue().decode(encoding)


def test_junit_marks_only_passed_rules_as_success():
    source = render_junit(make_failing_report())
    outcomes_by_name = parse_junit_outcomes(source)
    assert outcomes_by_name["order.insert"] is None
    assert outcomes_by_name["page.complete"].tag == outcomes_by_name["problem 1"].tag == "failure"
    assert outcomes_by_name["lease.fence"].tag == "error"
    assert outcomes_by_name["json.nul"].tag == outcomes_by_name["durable.crash"].tag == "skipped"
    assert outcomes_by_name["json.nul"].get("message") == "waived: jsonb cannot hold it"
    assert outcomes_by_name["page.complete"].text == format_failure("page.complete", make_paging_failure())
    totals = ElementTree.fromstring(source).find("testsuite").attrib
    assert totals["tests"] == str(len(RULES) + 1)
    assert (totals["failures"], totals["errors"], totals["skipped"]) == ("3", "7", "2")


def test_junit_reports_error_for_incomplete_run_with_passing_rules():
    source = render_junit(make_report(verdict="inconclusive", undone=["12 histories"]))
    outcome = parse_junit_outcomes(source)["verdict"]
    assert (outcome.tag, outcome.get("message")) == ("error", "12 histories")


def test_junit_escapes_injection_payload():
    source = render_junit(make_injection_report())
    assert not CONTROL_CHARACTERS.search(source)
    assert "<script>" in parse_junit_outcomes(source)["order.insert"].get("message")


def test_markdown_escapes_injection_payload():
    source = render_markdown(make_injection_report())
    assert not CONTROL_CHARACTERS.search(source.encode().decode())
    page = render_as_page(source)
    assert page.tags == render_as_page(render_markdown(make_injection_report("harmless"))).tags
    assert "[link](http://x.invalid) ![i](x) **b** _i_ ~~s~~ `c` | :smile:" in page.text


@pytest.mark.parametrize("start", ["- x", "+ x", "1. x", "1) x", "# x", "> x", "    x", "---", "<!-- x"])
def test_note_cannot_open_markdown_block(start):
    page = render_as_page(render_markdown(make_report(problems=[start])))
    assert page.tags == render_as_page(render_markdown(make_report(problems=["x"]))).tags
    assert start.strip() in page.text


def test_html_escapes_injection_payload():
    source = render_html(make_injection_report())
    assert not CONTROL_CHARACTERS.search(source.encode().decode())
    page, baseline_page = ParsedPage(source), ParsedPage(render_html(make_injection_report("harmless")))
    assert (page.tags, page.attributes) == (baseline_page.tags, baseline_page.attributes)


def test_html_report_is_self_contained_and_complete():
    page = ParsedPage(render_html(make_failing_report()))
    assert not {"script", "link", "img"} & set(page.tags)
    assert all(value.startswith("#") for name, value in page.attributes if name in ("href", "src"))
    for expected_text in [
        "acme-redis breaks",
        "store.py:Store --seed 42",
        "0.1.0",
        "jsonb cannot",
        "lease taken over",
        *RULES,
        "basis M+, 120 checks",
        "token from 3",
        "1.200 to 2.600 ms",
        '"sdkMajor": 7',
    ]:
        assert expected_text in page.text


def test_headline_reflects_waivers_and_partial_run():
    assert "acme-redis conforms to ThreadStore contract 1\n" in ParsedPage(render_html(make_report())).text
    assert "except for 1 waived rule" in ParsedPage(render_html(make_waived_report())).text
    assert "conforms" not in ParsedPage(render_html(make_report(partial=True, only=["json.*"]))).text


def test_waived_rule_is_never_reported_as_passed(capsys):
    print_report(make_waived_report())
    assert re.search(r"^json +waived .* 1 waived, 4 passed$", capsys.readouterr().out, re.MULTILINE)
    assert "| json | ⚠️ 1 waived, 4 passed |" in render_markdown(make_waived_report())
    assert re.search(r"waived\s+json\.nul", ParsedPage(render_html(make_waived_report())).text)


@pytest.mark.browser
def test_browser_renders_injection_payload_as_text_without_overflow(tmp_path):
    page_state = inspect_in_narrow_browser(render_html(make_injection_report()), tmp_path)
    assert page_state["title"].startswith(f"FAIL: {PAYLOAD_MARKER}</pre></title>")
    assert '<script>document.title="pwned"</script>' in page_state["text"]
    assert not {"script", "img"} & set(page_state["tags"])
    assert page_state["overflow"] == 0
