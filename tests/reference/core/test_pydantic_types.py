"""A value reaches the tool as its schema parsed it, or the write is rejected."""

import builtins
import dataclasses
import itertools
import re
from collections import Counter, deque
from collections.abc import Iterable
from datetime import datetime, timedelta
from decimal import Decimal
from pathlib import PurePosixPath
from types import MappingProxyType
from typing import Annotated, Any
from uuid import UUID

import pytest
from pydantic import (
    AfterValidator,
    AnyUrl,
    Base64Bytes,
    BaseModel,
    ConfigDict,
    Field,
    Json,
    PlainSerializer,
    RootModel,
    Secret,
    SecretBytes,
    SecretStr,
    StrictInt,
    TypeAdapter,
)

from tests.reference.core.support import UNTYPED_AGENT, CoreHarness, Login, make_tool_part, make_tool_step
from threadstore.reference.core import Agent, Tool


class DefaultLogin(BaseModel):
    token: SecretStr = SecretStr("hunter2")


class Excluded(BaseModel):
    hidden: int = Field(0, exclude=True)


@dataclasses.dataclass
class LoginDataclass:
    token: SecretStr


class Berth(BaseModel):
    model_config = ConfigDict(frozen=True)
    decks: frozenset[int]
    is_upper: bool = False


class Tagged(BaseModel):
    tags: set[str] = Field(default_factory=lambda: set("abcdefgh"), alias="Tags")
    route: list[int] = []


class UnvalidatedDefaults(BaseModel):
    day: datetime = "2030-01-02T00:00:00"
    tags: list[str] = ()
    started_at: Annotated[datetime, PlainSerializer(lambda time: time.date().isoformat())] = datetime(
        2030, 1, 2, 3
    )


class Coordinate:
    """A class that Pydantic knows only through a validator and a serializer."""

    def __init__(self, degrees):
        self.degrees = degrees

    def __eq__(self, other):
        return self.degrees == other.degrees


def make_coordinate_type(serialize_degrees):
    serializer = PlainSerializer(lambda coordinate: serialize_degrees(coordinate.degrees))
    return Annotated[float, AfterValidator(Coordinate), serializer]


def start_run(schema):
    harness = CoreHarness()
    thread = harness.create_thread(Agent("ferry", tools={"book": Tool(input=schema)}))
    return harness, thread, thread.send("go")


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        (SecretStr, "hunter2"),
        (SecretBytes, "hunter2"),
        (Secret[str], "hunter2"),
        (dict[str, list[SecretStr | None]], {"a": [None, "hunter2"]}),
        (set[SecretStr], ["hunter2"]),
        (RootModel[SecretStr], "hunter2"),
        (LoginDataclass, {"token": "hunter2"}),
        (DefaultLogin, {}),
        (Excluded, {"hidden": 1}),
        (Annotated[float, PlainSerializer(round)], 1.5),
        (Annotated[datetime, PlainSerializer(lambda time: time.date().isoformat())], "2030-01-02T03:04:05"),
        (make_coordinate_type(round), 1.5),
        (dict[SecretStr, int], {"hunter2": 1}),
        (int, "1234567890123456800"),
        (Login, Login(token="hunter2")),
        (Any, {"nested": [Login(token="hunter2")]}),
        (Excluded, Excluded(hidden=1)),
    ],
)
def test_value_with_lossy_json_form_is_rejected(schema, value):
    harness, thread, run = start_run(schema)
    with harness.expect_error_without_write("invalid", "^(?!.*hunter2).*JSON form does not parse back"):
        thread.record_step(run, make_tool_step(input=value))


@pytest.mark.parametrize("value", [{"token": "hunter2"}, Login(token="hunter2")])
def test_secret_is_rejected_by_every_write(value):
    harness = CoreHarness()
    run = harness.create_thread(UNTYPED_AGENT).send("go")
    harness.open_thread(UNTYPED_AGENT).record_step(run, {"id": "m", "parts": [make_tool_part()]})
    bags = dict.fromkeys(["message_metadata", "run_metadata", "thread_metadata"], Login)
    thread = harness.open_thread(
        Agent("ferry", tools={"book": Tool(output=Login, channels={"c": Login})}, **bags)
    )
    for write in (
        lambda: thread.record_tool_output(run, "c1", value),
        lambda: thread.record_tool_data(run, "c1", "c", value),
        lambda: thread.record_step(run, {"parts": [], "metadata": value}),
        lambda: thread.record_stream(run, [], metadata=value),
        lambda: thread.regenerate(run_metadata=value),
        lambda: thread.merge_metadata(value),
        lambda: thread.merge_run_metadata(run.run_id, value),
        lambda: thread.merge_message_metadata("m", value),
    ):
        with harness.expect_error_without_write("invalid", "JSON form does not parse back"):
            write()


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        (Annotated[SecretStr, PlainSerializer(SecretStr.get_secret_value)], "hunter2"),
        (Annotated[Decimal, PlainSerializer(float)], "1.10"),
        (datetime, "2030-01-02 03:04:05.5+01:00"),
        (timedelta, 90),
        (UUID, "0" * 32),
        (AnyUrl, "HTTPS://Tides.example"),
        (PurePosixPath, "a//b"),
        (re.Pattern, "a+"),
        (Base64Bytes, "/w=="),
        (Json[list[int]], "[1, 2]"),
        (dict[int, tuple[int, ...]], {"1": ["2"]}),
        (deque[int], ["1"]),
        (Counter[str], {"a": "1"}),
        (Excluded, {"hidden": 0}),
        (make_coordinate_type(str), 1.5),
        (int, 10**20),
        (StrictInt, 1234567890123456800),
        (float, 1e300),
        (set[int], ["8", "0", "8", "16"]),
        (set[Berth], [{"decks": [8, 0]}, {"decks": [0, 16, 8]}]),
        (Tagged, {}),
    ],
)
def test_value_with_lossless_json_form_reaches_tool_intact(schema, value):
    harness, thread, run = start_run(schema)
    thread.record_step(run, make_tool_step(input=value))
    assert thread.begin_tool(run, "c1").input == TypeAdapter(schema).validate_python(value)
    thread.get_state()
    assert harness.warnings == []


def test_lazy_iterable_reaches_tool_unconsumed():
    _, thread, run = start_run(Iterable[int])
    thread.record_step(run, make_tool_step(input=["1", 2]))
    assert list(thread.begin_tool(run, "c1").input) == [1, 2]


def test_default_that_is_not_of_the_field_type_is_accepted():
    _, thread, run = start_run(UnvalidatedDefaults)
    thread.record_step(run, make_tool_step(input={}))
    assert thread.begin_tool(run, "c1").input.tags == []


def test_output_model_may_exclude_a_field():
    _, thread, run = start_run(Any)
    thread.record_step(run, make_tool_step())
    thread.record_tool_output(run, "c1", Excluded(hidden=1))
    assert thread.get_state()["messages"][-1]["parts"][0]["output"] == {}


@pytest.mark.parametrize("schema", [set[int], frozenset[int], RootModel[set[int]]])
def test_set_is_stored_in_input_order_without_drift(schema):
    harness, thread, run = start_run(schema)
    orders = [list(order) for order in itertools.permutations([0, 1, 8, 9])]
    thread.record_step(
        run, {"parts": [make_tool_part(f"c{n}", input=order) for n, order in enumerate(orders)]}
    )
    assert [part["input"] for part in thread.get_state()["messages"][-1]["parts"]] == orders
    assert harness.warnings == []


def test_merge_accepts_every_set_and_keeps_list_order():
    harness = CoreHarness()
    thread = harness.create_thread(Agent("ferry", thread_metadata=Tagged))
    for number in range(50):
        patch = {"Tags": [f"{number}-{index}" for index in range(6)], "route": [3, 1, 2]}
        assert thread.merge_metadata(patch) == patch
        assert set(thread.merge_metadata(Tagged(**patch))["Tags"]) == set(patch["Tags"])
    assert harness.warnings == []


def test_list_that_a_validator_sorts_is_stored_sorted():
    _, thread, run = start_run(Annotated[list[int], AfterValidator(sorted)])
    thread.record_step(run, make_tool_step(input=[2, 1]))
    assert thread.get_state()["messages"][-1]["parts"][0]["input"] == [1, 2]


@pytest.mark.parametrize("sibling", [[], ()])
@pytest.mark.parametrize("mapping_type", [MappingProxyType, getattr(builtins, "frozendict", dict)])
def test_any_mapping_is_accepted_at_any_depth(mapping_type, sibling):
    thread = CoreHarness().create_thread(metadata={"a": mapping_type({"b": 1}), "c": sibling})
    assert thread.get_state()["thread"]["metadata"] == {"a": {"b": 1}, "c": []}
