"""Hypothesis strategies for valid records, including edge-case ids and values."""

from copy import deepcopy
from typing import Any

from hypothesis import strategies as st

from threadstore.conformance.generators.ids import EDGE_CASE_IDS
from threadstore.conformance.generators.random_records import RecordGenerator
from threadstore.conformance.generators.values import EDGE_CASE_VALUES
from threadstore.schemas.strict_json import MAX_SAFE_INTEGER
from threadstore.schemas.values import MAX_ID_LENGTH, JsonObject

__all__ = ["create_requests", "envelopes", "ids", "json_values", "keys", "queued_items", "runs"]

_TEXT = st.text(st.characters(codec="utf-8", min_codepoint=1))


def ids() -> st.SearchStrategy[str]:
    """Return a strategy for valid ids."""
    characters = st.characters(codec="utf-8", min_codepoint=0x20, exclude_characters="\x7f")
    return st.text(characters, min_size=1, max_size=MAX_ID_LENGTH) | st.sampled_from(EDGE_CASE_IDS)


def json_values() -> st.SearchStrategy[Any]:
    """Return a strategy for the values of `json.fixed-point`, without U+0000 or `json.edge` cases."""
    numbers = st.integers(-MAX_SAFE_INTEGER, MAX_SAFE_INTEGER) | st.floats(
        allow_nan=False, allow_infinity=False
    )
    scalars = st.none() | st.booleans() | numbers | _TEXT | st.sampled_from(EDGE_CASE_VALUES).map(deepcopy)
    return st.recursive(
        scalars, lambda children: st.lists(children) | st.dictionaries(_TEXT, children), max_leaves=10
    )


def keys() -> st.SearchStrategy[JsonObject]:
    """Return a strategy for thread keys."""
    return st.fixed_dictionaries({"scopeKey": ids(), "threadId": ids()})


@st.composite
def _draw_record_generator(draw: st.DrawFn) -> RecordGenerator:
    return RecordGenerator(
        draw(st.randoms(note_method_calls=False)), labels=draw(st.lists(ids(), min_size=1, max_size=2))
    )


def _make_record_strategy(
    make_record: Any, key: JsonObject | None, *argument_strategies: st.SearchStrategy[Any]
) -> st.SearchStrategy[JsonObject]:
    """Return a strategy for deep copies, as generated records share values with the kit's constants."""
    return st.builds(
        make_record, _draw_record_generator(), keys() if key is None else st.just(key), *argument_strategies
    ).map(deepcopy)


def create_requests(key: JsonObject | None = None) -> st.SearchStrategy[JsonObject]:
    """Return a strategy for `createThread` requests for `key`, or for generated keys."""
    return _make_record_strategy(
        RecordGenerator.generate_create_request, key, st.lists(ids(), min_size=1, max_size=1)
    )


def envelopes(key: JsonObject | None = None, run_id: str | None = None) -> st.SearchStrategy[JsonObject]:
    """Return a strategy for messages of `run_id`, or else admin messages, which need no stored run."""
    return _make_record_strategy(RecordGenerator.generate_message, key, ids(), st.just(run_id))


def runs(key: JsonObject | None = None) -> st.SearchStrategy[JsonObject]:
    """Return a strategy for runs with empty `inputMessageIds`, which need no stored message."""
    return _make_record_strategy(RecordGenerator.generate_run, key, ids(), st.just([]))


def queued_items(key: JsonObject | None = None) -> st.SearchStrategy[JsonObject]:
    """Return a strategy for queued items of one to three messages."""
    return _make_record_strategy(
        RecordGenerator.generate_queued_item,
        key,
        ids(),
        ids(),
        st.lists(ids(), min_size=1, max_size=3, unique=True),
    )
