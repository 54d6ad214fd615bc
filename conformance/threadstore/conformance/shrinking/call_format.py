"""Turns a call record into the form that a report has."""

from threadstore.conformance.oracle.calls import DISCARDED_RESULT, CallRecord
from threadstore.conformance.results.diffs import abbreviate_value
from threadstore.conformance.results.report import Call
from threadstore.schemas import ERROR_CODES

UNFINISHED_OUTCOMES = {
    "cancelled": "cancelled, so it may or may not have happened",
    "killed": "interrupted by the kill, so it may or may not have happened",
    "unanswered": "no answer",
}
"""The message in a report for each outcome without a reply."""


def format_call(call: CallRecord) -> Call:
    """Return the call with long values abbreviated. Foreign data must be masked already."""
    formatted: Call = {"op": call.operation, "request": abbreviate_value(call.request)}
    if call.result is DISCARDED_RESULT:
        formatted["note"] = "it succeeded"
    elif call.succeeded:
        formatted["result"] = abbreviate_value(call.result)
    elif call.outcome in ERROR_CODES:
        formatted["error"] = {"code": call.outcome, "message": call.message}
    elif call.outcome != "not sent":
        formatted["error"] = {"message": UNFINISHED_OUTCOMES.get(call.outcome, call.message)}
    if call.instance:
        formatted["instance"] = call.instance
    return formatted
