"""Checks generated messages against the real AI SDK."""

from random import Random

import pytest

from tests.sdk.node import validate_with_sdk
from threadstore.conformance.generators.broken_parts import BROKEN_PARTS
from threadstore.conformance.generators.parts import list_part_names
from threadstore.conformance.generators.placements import ValuePlacement
from threadstore.conformance.generators.random_records import RecordGenerator
from threadstore.conformance.generators.values import EDGE_CASE_VALUES
from threadstore.conformance.records import message
from threadstore.conformance.support.json_paths import iterate_leaves, remove_at_path, replace_at_path
from threadstore.schemas import UIMessage, find_faults

KEY = {"scopeKey": "s", "threadId": "t"}
DUPLICATE_ID_REASON = "is used by an earlier"


def generate_valid_messages():
    generator = RecordGenerator(Random(1), edge_case_probability=0.5, optional_probability=0.7)
    envelopes = [generator.generate_message(KEY, "m", "r") for _ in range(1500)]
    envelopes += [
        message(KEY, "m", parts=generator.generate_all_parts(optional_probability))
        for optional_probability in (0, 0.5, 1)
    ]
    envelopes += [ValuePlacement(KEY, value).make_message("m") for value in EDGE_CASE_VALUES]
    return [envelope["message"] for envelope in envelopes]


def alter_message(ui_message, random):
    path = random.choice([path for path, _ in iterate_leaves(ui_message["parts"], ("parts",))])
    path = path[: random.randint(min(3, len(path)), len(path))]
    replaced_messages = [replace_at_path(ui_message, path, value) for value in (None, 7, "x", [], {}, True)]
    return random.choice([remove_at_path(ui_message, path), *replaced_messages])


def test_generator_covers_every_part_kind_with_valid_messages():
    messages = generate_valid_messages()
    assert [fault for ui_message in messages for fault in find_faults(UIMessage, ui_message)] == []
    assert len(list_part_names()) == 28


@pytest.mark.node
def test_sdk_accepts_generated_valid_messages():
    messages = generate_valid_messages()
    for ui_message, verdict in zip(messages, validate_with_sdk(messages), strict=True):
        assert verdict["valid"], (ui_message, verdict)


@pytest.mark.node
def test_sdk_and_kit_agree_on_altered_messages():
    random = Random(2)
    messages = [
        alter_message(ui_message, random) for ui_message in generate_valid_messages() for _ in range(3)
    ]
    messages += [message(KEY, "m", parts=parts)["message"] for parts in BROKEN_PARTS]
    refused_count = 0
    for ui_message, verdict in zip(messages, validate_with_sdk(messages), strict=True):
        faults = find_faults(UIMessage, ui_message)
        refused_count += bool(faults)
        if not faults:
            assert verdict["valid"], (ui_message, verdict)
        elif verdict["valid"]:
            # The contract is stricter than the SDK only about reserved parts and repeated tool calls.
            part = ui_message["parts"][faults[0].path[1]]
            is_reserved = part["type"].startswith("data-pai-")
            assert is_reserved or faults[0].reason.startswith(DUPLICATE_ID_REASON), (ui_message, faults)
    assert 1000 < refused_count < len(messages) - 1000
