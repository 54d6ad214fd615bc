"""Renders a report as JUnit XML, with one test case per rule. Only a passed rule is a success."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from threadstore.conformance.reports import summary
from threadstore.conformance.reports.failure import format_failure
from threadstore.conformance.reports.values import escape_line
from threadstore.conformance.results.report import Report, RuleResult
from threadstore.conformance.support.text import escape_unprintable

_OUTCOME_TAGS = {"fail": "failure", "inconclusive": "error", "skipped": "skipped", "waived": "skipped"}


def render_junit(report: Report) -> str:
    """Return the report as a JUnit XML document."""
    root = Element("testsuites", name="threadstore")
    suite = SubElement(root, "testsuite", name=escape_line(f"threadstore: {report['provider']['name']}"))
    properties = SubElement(suite, "properties")
    run_metadata = {
        "Verdict": report["verdict"],
        **summary.get_run_metadata(report),
        "Repeat": escape_line(report["repeat"]),
    }
    for name, value in run_metadata.items():
        SubElement(properties, "property", name=name, value=value)

    for rule in report["rules"]:
        _add_rule(suite, rule)
    for number, problem in enumerate(report["problems"], 1):
        _add_outcome(_add_case(suite, "gate", f"problem {number}"), "fail", problem)
    if report["verdict"] != "pass" and not _count_elements(suite, "failure") + _count_elements(
        suite, "error"
    ):
        reason = "; ".join(report["undone"]) or summary.format_verdict_line(report)
        _add_outcome(_add_case(suite, "gate", "verdict"), report["verdict"], reason)

    if notes := [
        *report.get("internalErrors", ()),
        *filter(None, [report.get("leftovers")]),
        *report.get("notes", ()),
    ]:
        SubElement(suite, "system-out").text = escape_unprintable("\n".join(notes))

    tags_by_total = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
    for element in (root, suite):
        element.attrib |= {name: str(_count_elements(suite, tag)) for name, tag in tags_by_total.items()}
        element.set("time", f"{report['seconds']:.3f}")
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n'


def _add_rule(suite: Element, rule: RuleResult) -> None:
    case = _add_case(suite, rule["id"].partition(".")[0], rule["id"])
    status = rule["status"]
    if status == "fail" and (counterexample := rule.get("counterexample")):
        _add_outcome(case, status, counterexample["summary"]).text = format_failure(
            rule["id"], counterexample
        )
    elif status != "pass":
        _add_outcome(case, status, f"{status}: {rule.get('note', 'no reason given')}")


def _add_case(suite: Element, area: str, name: str) -> Element:
    return SubElement(suite, "testcase", classname=escape_line(f"threadstore.{area}"), name=escape_line(name))


def _add_outcome(case: Element, status: str, message: str) -> Element:
    return SubElement(case, _OUTCOME_TAGS[status], type=status, message=escape_line(message))


def _count_elements(suite: Element, tag: str) -> int:
    return len(suite.findall(f".//{tag}"))
