"""The grammar against the verdicts of the real SDK's `safeValidateUIMessages`."""

import pytest

from tests.schemas.samples import load_sdk_samples
from threadstore.schemas import UIMessage
from threadstore.schemas.validation import find_shape_faults


def is_invalid_under_stricter_rules(message):
    tool_call_ids = [part["toolCallId"] for part in message["parts"] if "tool" in part["type"].split("-")[:2]]
    has_reserved_part = any(part["type"].startswith("data-pai-") for part in message["parts"])
    return has_reserved_part or len(set(tool_call_ids)) < len(tool_call_ids)


@pytest.mark.parametrize("name", ["real.jsonl", "mutated.jsonl"])
def test_grammar_matches_sdk_verdict(name):
    lines = load_sdk_samples(name)
    mismatches = [
        (line["name"], faults)
        for line in lines
        for faults in [find_shape_faults(UIMessage, line["message"])]
        if line["sdkValid"] != (not faults)
        and not (line["sdkValid"] and is_invalid_under_stricter_rules(line["message"]))
    ]
    assert len(lines) > 100
    assert mismatches == []
