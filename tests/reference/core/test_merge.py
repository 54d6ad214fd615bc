"""`core.merge` on metadata whose drift prevents the schema from parsing it."""

import dataclasses
from typing import NotRequired, TypedDict

import pytest
from pydantic import BaseModel, ConfigDict, Field, RootModel, SecretStr, model_validator

from tests.reference.core.support import UNTYPED_AGENT, CoreHarness
from threadstore.reference.core import Agent


class Deck(BaseModel):
    level: int = 0


class Booking(BaseModel):
    harbour: str
    seat_count: int = Field(1, alias="seats")
    deck: Deck | None = None
    second_deck: Deck | None = None
    token: SecretStr | None = None


class CrashingBooking(Booking):
    @model_validator(mode="before")
    @classmethod
    def require_harbour(cls, value):
        return {**value, "harbour": value["harbour"]}


class Cancellation(BaseModel):
    reason: str


@dataclasses.dataclass
class BookingDataclass:
    harbour: str
    seats: int = 1


class BookingDict(TypedDict):
    harbour: str
    seats: NotRequired[int]


PROPERTIES = {"required": ["harbour"], "properties": {"harbour": {}, "seats": {"type": "integer"}}}
CLOSED = PROPERTIES | {"additionalProperties": False}
PYDANTIC_SCHEMAS = [
    Booking,
    CrashingBooking,
    Cancellation | Booking | None,
    RootModel[Booking],
    BookingDataclass,
    BookingDict,
]
JSON_SCHEMAS = [
    CLOSED,
    {"anyOf": [CLOSED, {"required": ["reason"], "additionalProperties": False}]},
    PROPERTIES | {"unevaluatedProperties": False},
    PROPERTIES | {"propertyNames": {"enum": ["harbour", "seats"]}},
]


def open_drifted_thread(schema, **metadata):
    harness = CoreHarness()
    harness.create_thread(UNTYPED_AGENT, metadata={"port": "Oban", **metadata})
    return harness, harness.open_thread(Agent("ferry", thread_metadata=schema))


@pytest.mark.parametrize("schema", [*PYDANTIC_SCHEMAS, *JSON_SCHEMAS])
def test_invalid_key_in_patch_raises_on_drifted_bag(schema):
    harness, thread = open_drifted_thread(schema)
    for patch in ({"typo": 1}, {"seats": "many"}, {"seats": 2, "typo": 1}):
        with harness.expect_error_without_write("invalid"):
            thread.merge_metadata(patch)
    assert thread.merge_metadata({"seats": 2}) == {"port": "Oban", "seats": 2}
    assert [warning.place for warning in harness.warnings] == ["thread-metadata"]


@pytest.mark.parametrize("schema", PYDANTIC_SCHEMAS)
def test_patch_is_parsed_on_drifted_bag(schema):
    assert open_drifted_thread(schema)[1].merge_metadata({"seats": "2"}) == {"port": "Oban", "seats": 2}


def test_nested_default_is_added_and_secret_is_rejected_on_drifted_bag():
    harness, thread = open_drifted_thread(Booking)
    assert thread.merge_metadata({"deck": {}}) == {"port": "Oban", "deck": {"level": 0}}
    with harness.expect_error_without_write("invalid", "token: cannot be stored"):
        thread.merge_metadata({"token": "hunter2"})


def test_schema_that_allows_extra_keys_accepts_them_on_drifted_bag():
    class OpenBooking(Booking):
        model_config = ConfigDict(extra="allow")

    assert open_drifted_thread(OpenBooking)[1].merge_metadata({"note": 1}) == {"port": "Oban", "note": 1}


def test_object_validator_checks_patch_despite_drifted_optional_key():
    class Range(BaseModel):
        low: int = 0
        high: int = 9
        step: int = 1

        @model_validator(mode="after")
        def check_order(self):
            assert self.low <= self.high
            return self

    harness, thread = open_drifted_thread(Range, step="drifted", high=5)
    with harness.expect_error_without_write("invalid", "assertion_error"):
        thread.merge_metadata({"low": 6})
    assert thread.merge_metadata({"low": 5})["step"] == "drifted"


def test_secret_in_patch_is_rejected_when_another_key_fails_its_round_trip():
    class Credentials(BaseModel):
        password: SecretStr = Field(min_length=12)
        token: SecretStr | None = None
        note: str = ""

    harness, thread = open_drifted_thread(Credentials, password="stored as plain text")
    with harness.expect_error_without_write("invalid", "token: cannot be stored"):
        thread.merge_metadata({"token": "hunter2"})
    assert thread.merge_metadata({"note": "n"})["password"] == "stored as plain text"
