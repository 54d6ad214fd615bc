"""The message and the rule of each fault, on which the oracle's verdicts depend."""

import collections
import datetime
import decimal
import enum
import uuid
from random import Random
from unittest.mock import Mock

import pytest

from tests.schemas.samples import (
    DROP,
    ENVELOPE,
    ITEM,
    KEY,
    NEW_THREAD,
    RESERVED_PARTS,
    RUN,
    TOOL,
    VALID_SAMPLES,
    apply_edit,
    generate_edits,
    iterate_nodes,
    make_commit_request,
)
from threadstore.conformance.records import insert, message, update
from threadstore.schemas import (
    OPERATIONS,
    CommitRequest,
    CreateRequest,
    Envelope,
    QueuedItem,
    StoreError,
    check_request,
    find_faults,
)

PAI_PATH = ("message", "metadata", "pai")
PART_PATH = ("message", "parts", 0)
QUEUED_PART_PATH = ("messages", 0, *PART_PATH)


def make_edited_insert(record, path, new_value):
    return {**insert(record), "record": apply_edit(record, path, new_value)}


def make_insert_with_parts(*parts):
    return insert(message(KEY, "m", parts=list(parts)))


def make_nested_list(depth, value=0):
    for _ in range(depth):
        value = [value]
    return value


# A change, and the start of its refusal's message after `$.changes[0]`.
SHAPE_CASES = [
    ({"op": "upsert"}, ".op: must be one of updateThread, insert, replace"),
    ({"op": "insert"}, ".family: is required"),
    (None, ": must be an object"),
    (update("category", category="c"), ".set.category: is also in unset"),
    (make_edited_insert(RUN, ("a.b",), 1), '.record["a.b"]: is not a known key'),
    (make_edited_insert(RUN, ("\ud800",), 1), ".record"),
    (make_edited_insert(RUN, ("endedAt",), None), ".record.endedAt: must be a real UTC"),
    (make_edited_insert(RUN, ("threadId",), "u"), ".record.threadId: must be the threadId"),
    (make_edited_insert(RUN, ("inputMessageIds", 1), "m"), ".record.inputMessageIds: must be d"),
    (make_edited_insert(ENVELOPE, (*PAI_PATH, "runId"), DROP), ".record.message.metadata.pai.runId"),
    (make_insert_with_parts("text"), ".record.message.parts[0]: must be an object"),
    (make_insert_with_parts({"type": 1}), ".record.message.parts[0].type: must be one of text,"),
]
PART_CASES = [
    (make_insert_with_parts({"type": "new"}), ".record.message.parts[0].type: must be one of"),
    (make_insert_with_parts({"type": "text"}), ".record.message.parts[0].text: is required"),
    (make_insert_with_parts({**TOOL, "state": 1}), ".record.message.parts[0].state: must be one"),
    (make_insert_with_parts(TOOL, TOOL), ".record.message.parts[1].toolCallId: is used by"),
    (make_insert_with_parts(RESERVED_PARTS[2]), ".record.message.parts[0].data.toolCallId: names"),
    (make_insert_with_parts(), ".record.message.parts: may be empty only for an assistant"),
]
QUEUE_CASES = [
    (make_edited_insert(ITEM, QUEUED_PART_PATH, TOOL), ".record.messages[0].message.parts[0].type"),
    (make_edited_insert(ITEM, ("runId",), "x"), ".record.messages[0].message.metadata.pai.runId"),
]
CASES_BY_RULE = {"validate.shape": SHAPE_CASES, "validate.parts": PART_CASES, "validate.queued": QUEUE_CASES}


@pytest.mark.parametrize(
    ("rule", "change", "expected_text"),
    [(rule, *case) for rule, cases in CASES_BY_RULE.items() for case in cases],
)
def test_refusal_message_is_one_line_with_path(rule, change, expected_text):
    expected_prefix = f"$.changes[0]{expected_text}"
    first_fault = find_faults(CommitRequest, make_commit_request(change))[0]
    assert str(first_fault).startswith(expected_prefix)
    assert first_fault.rule == rule
    with pytest.raises(StoreError) as exception_info:
        check_request("commit", make_commit_request(change))
    assert exception_info.value.code == "invalid"
    assert exception_info.value.message.startswith(expected_prefix)
    assert exception_info.value.message.isprintable()


def has_typed_parts(parts):
    return all(isinstance(part, dict) and isinstance(part.get("type"), str) for part in parts)


def test_only_faults_inside_typed_parts_are_tolerable():
    samples = [
        message(KEY, "m", "r", producer="model", parts=ui_message["parts"])
        for ui_message in VALID_SAMPLES["ui-message"]
    ]
    rule_counts = collections.Counter()
    for sample in samples:
        for path, new_value in generate_edits(sample):
            is_in_parts = path[:2] == ("message", "parts") and len(path) > 2
            if is_in_parts or sample is samples[0]:
                edited_sample = apply_edit(sample, path, new_value)
                fault_rules = {fault.rule for fault in find_faults(Envelope, edited_sample)} - {"json.edge"}
                rule_counts.update(fault_rules)
                if is_in_parts and not has_typed_parts(edited_sample["message"]["parts"]):
                    assert "validate.shape" in fault_rules, (path, new_value)
                elif is_in_parts or (path == ("message", "parts") and isinstance(new_value, list)):
                    assert fault_rules <= {"validate.parts"}, (path, new_value)
                else:
                    assert fault_rules <= {"validate.shape"}, (path, new_value)
    assert min(rule_counts["validate.shape"], rule_counts["validate.parts"]) > 500


@pytest.mark.parametrize(
    ("definition", "record", "path", "new_value"),
    [
        (Envelope, ENVELOPE, ("message", "role"), "assistant"),
        (Envelope, ENVELOPE, ("privateMetadata", "n"), float("nan")),
        (Envelope, ENVELOPE, ("parts",), []),
        (QueuedItem, ITEM, QUEUED_PART_PATH, {"type": "new"}),
        (QueuedItem, ITEM, ("messages", 0, "scopeKey"), "other"),
    ],
)
def test_tolerable_fault_does_not_mask_mandatory_refusal(definition, record, path, new_value):
    part = PART_PATH if definition is Envelope else QUEUED_PART_PATH
    tolerable_record = apply_edit(record, part, {"type": "text", "text": 1, "odd": ("\ud800",)})
    assert {fault.must_refuse for fault in find_faults(definition, tolerable_record)} == {False}
    assert any(
        fault.must_refuse for fault in find_faults(definition, apply_edit(tolerable_record, path, new_value))
    )


def raise_runtime_error(*_):
    raise RuntimeError


def make_raising_instance(base, *arguments):
    names = ["__eq__", "__iter__", "__abs__", "__int__", "__float__", "__contains__", "items", "isascii"]
    return type("Raising", (base,), {**dict.fromkeys(names, raise_runtime_error), "__hash__": lambda _: 1})(
        *arguments
    )


CYCLE = []
CYCLE.append(CYCLE)
StringEnum = enum.StrEnum("StringEnum", ["a"])
IntegerEnum = enum.IntEnum("IntegerEnum", ["one"])
PlainEnum = enum.Enum("PlainEnum", ["one"])

NON_JSON_VALUES = [
    float("nan"),
    float("-inf"),
    b"a",
    {1},
    1j,
    object(),
    CYCLE,
    {1: 1},
    {None: 1},
    PlainEnum.one,
    Mock(spec=dict),
    *(datetime.date.min, uuid.UUID(int=1), decimal.Decimal(1), range(1), dict, make_raising_instance(object)),
]
EDGE_VALUES = [
    "\ud800",
    {"\udfff": 1},
    {"\0": 1},
    2**53,
    -(2**53),
    10**5000,
    (1,),
    make_nested_list(300),
    make_nested_list(100_000),
    StringEnum.a,
    IntegerEnum.one,
    {StringEnum.a: 1},
    collections.OrderedDict(a=1),
    {make_raising_instance(str, "k"): 1},
    *(
        make_raising_instance(kind, value)
        for kind, value in [(str, "a"), (int, 1), (float, 1), (list, [1]), (dict, {})]
    ),
]
VALID_VALUES = [
    "\0",
    "\\u0000",
    {"": None},
    2**53 - 1,
    1e308,
    -0.0,
    "\uffff😀",
    make_nested_list(64),
    [[1]] * 2,
]


@pytest.mark.parametrize(
    ("values", "expected_rules"),
    [(NON_JSON_VALUES, {"json.strict"}), (EDGE_VALUES, {"json.edge"}), (VALID_VALUES, set())],
)
def test_python_values_map_to_expected_rule(values, expected_rules):
    for index, value in enumerate(values):
        faults = find_faults(CreateRequest, {**NEW_THREAD, "metadata": {"a": value}})
        assert {fault.rule for fault in faults} == expected_rules, index


def test_validator_raises_only_store_error():
    random = Random(1)
    unusual_values = NON_JSON_VALUES + EDGE_VALUES + VALID_VALUES
    refusal_count = 0
    for name, operation in OPERATIONS.items():
        for sample in VALID_SAMPLES[f"{operation.method.replace('_', '-')}-request"]:
            for path, _ in iterate_nodes(sample):
                for value in random.sample(unusual_values, 8):
                    request = apply_edit(sample, path, value)
                    faults = find_faults(operation.request, request)
                    try:
                        copy = check_request(name, request)
                    except StoreError as error:
                        assert faults
                        assert error.message.isprintable()
                        refusal_count += 1
                    else:
                        assert not any(fault.must_refuse for fault in faults)
                        assert find_faults(operation.request, copy) == []
    assert refusal_count > 1000


def test_deep_value_is_validated_from_deep_call_stack():
    def validate_at_stack_depth(frame_count):
        return (
            validate_at_stack_depth(frame_count - 1)
            if frame_count
            else find_faults(Envelope, make_nested_list(1000))
        )

    assert [fault.rule for fault in validate_at_stack_depth(500)] == ["validate.shape", "json.edge"]
