"""No warning, log record or error quotes a stored value."""

import traceback
from typing import Annotated, Literal
from uuid import UUID

import pytest
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator
from pydantic_core import PydanticCustomError

from tests.reference.core.support import SCOPE, UNTYPED_AGENT, CoreHarness, Trip, make_tool_step
from threadstore.reference.core import Agent, Core, CoreError, Tool

# Its last character also reveals a message that quotes a single character.
STORED = "alice-example-ж"


class Email(BaseModel):
    contact: Literal["email"]


class Phone(BaseModel):
    contact: Literal["phone"]


class Closed(BaseModel):
    model_config = ConfigDict(extra="forbid")


def make_failing_type(create_error):
    def validate(value):
        raise create_error(value)

    return Annotated[str, AfterValidator(validate)]


def assert_redacted(text):
    assert "alice" not in text and "ж" not in text and "u0436" not in text


@pytest.mark.parametrize(
    ("schema", "value", "expected_reason"),
    [
        (Annotated[Email | Phone, Field(discriminator="contact")], {"contact": STORED}, "union_tag_invalid"),
        (Annotated[str, AfterValidator(int)], STORED, "value_error"),
        (make_failing_type(AssertionError), STORED, "assertion_error"),
        (make_failing_type(KeyError), STORED, "the schema raised KeyError"),
        (make_failing_type(lambda value: PydanticCustomError("bad_name", value)), STORED, "bad_name"),
        (make_failing_type(lambda value: PydanticCustomError("value_error", value)), STORED, "value_error"),
        (make_failing_type(lambda value: PydanticCustomError("int_type", value)), STORED, "valid integer"),
        (UUID, "ж", "uuid_parsing"),
        (Annotated[str, Field(max_length=3)], STORED, "at most 3 characters"),
        (dict[str, int], {STORED: "x"}, '["*"]: Input should be a valid integer'),
        (dict[int, int], {STORED: 1}, "valid integer"),
        (Closed, {STORED: 1}, "Extra inputs"),
        ({"additionalProperties": False}, {STORED: 1}, "is not a known key"),
        ({"additionalProperties": {"const": 1}}, {STORED: STORED}, "does not meet const"),
        ({"propertyNames": {"maxLength": 3}}, {STORED: 1}, "is not a known key"),
    ],
)
def test_drift_is_reported_without_stored_values_or_keys(caplog, schema, value, expected_reason):
    harness = CoreHarness()
    run = harness.create_thread(UNTYPED_AGENT).send("go")
    harness.open_thread(UNTYPED_AGENT).record_step(run, make_tool_step(input=value))
    thread = Core(harness.store, Agent("ferry", tools={"book": Tool(input=schema)})).open(SCOPE, "t")
    thread.get_state()
    assert expected_reason in caplog.text
    with pytest.raises(CoreError, match="tool_input_invalid") as exception_info:
        thread.begin_tool(run, "c1")
    thread.fail(run, exception_info.value)
    assert_redacted(caplog.text)


def test_dropped_key_is_redacted_and_declared_key_is_named():
    class Defaulted(BaseModel):
        seats: int = 1

    harness = CoreHarness()
    harness.create_thread(UNTYPED_AGENT, metadata={STORED: 1})
    harness.open_thread(Agent("ferry", thread_metadata=Defaulted)).get_state()
    assert [warning.reason for warning in harness.warnings] == [
        '["*"]: would be dropped; seats: would be added'
    ]


def test_merge_error_does_not_quote_other_keys():
    class Booking(BaseModel):
        name: str
        seats: int

        @model_validator(mode="after")
        def check_seats(self):
            if self.seats > 1:
                raise ValueError(f"{self.name} may book one seat")
            return self

    thread = CoreHarness().create_thread(
        Agent("ferry", thread_metadata=Booking), metadata={"name": STORED, "seats": 1}
    )
    with pytest.raises(CoreError, match="value_error") as exception_info:
        thread.merge_metadata({"seats": 2})
    assert_redacted("".join(traceback.format_exception(exception_info.value)))


def test_repair_warning_names_the_field_and_no_key():
    harness = CoreHarness()
    thread = harness.create_thread(UNTYPED_AGENT, metadata={STORED: "\ud800"})
    chunks = [{"type": "data-x", "data": {STORED: ["\ud800"]}}, {"type": "text-start", "id": "t"}]
    deltas = [{"type": "text-delta", "id": "t", "delta": "\ud800"}] * 3
    thread.record_stream(thread.send("go"), [*chunks, *deltas], flush_every=1)
    paths = [warning.path for warning in harness.warnings]
    assert paths == ["$.metadata", "$.parts[0].data", "$.parts[1].text"]


def test_model_with_mistyped_field_emits_no_python_warning(recwarn):
    CoreHarness().create_thread(UNTYPED_AGENT).merge_metadata(Trip.model_construct(seats=STORED))
    assert list(recwarn) == []
