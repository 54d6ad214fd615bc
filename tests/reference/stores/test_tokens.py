from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.reference.stores.records import KEY, OTHER_KEY, Handle, list_page, read_page
from threadstore.reference import ModelStore, open_store
from threadstore.reference.stores.planning.tokens import make_token, parse_token
from threadstore.schemas import StoreError

deterministic_settings = settings(derandomize=True, database=None, deadline=None, max_examples=150)
sort_keys = st.text(st.characters(min_codepoint=32, max_codepoint=126), max_size=80)
queries = st.lists(st.none() | st.booleans() | st.text(max_size=5), max_size=4)


@deterministic_settings
@given(queries, sort_keys, queries)
def test_token_round_trips_only_for_its_query(query, sort_key, other_query):
    token = make_token(query, sort_key)
    assert parse_token(query, token) == sort_key
    if other_query != query:
        with pytest.raises(StoreError, match="invalid_token"):
            parse_token(other_query, token)


@deterministic_settings
@given(sort_keys, st.integers(0, 130), st.integers(0, 3), st.text(max_size=3))
def test_any_edit_invalidates_token(sort_key, start, length, replacement):
    token = make_token("query", sort_key)
    edited = token[:start] + replacement + token[start + length :]
    if edited != token:
        with pytest.raises(StoreError, match="invalid_token"):
            parse_token("query", edited)


@pytest.mark.parametrize("sort_key", ["", "-1", "1e3", " 1", "9" * 19, "9" * 5000, "٣", "1\n", "\0"])
def test_token_with_valid_digest_and_invalid_sort_key_is_refused(sort_key):
    store = open_store("memory://")
    binding = (Handle(store).version["threadInstanceId"], "messages", "raw", None, False)
    assert store.read_thread({**KEY, "messages": {"limit": 1, "token": make_token(binding, "1")}})["messages"]
    with pytest.raises(StoreError, match="invalid_token"):
        store.read_thread({**KEY, "messages": {"limit": 1, "token": make_token(binding, sort_key)}})
    with pytest.raises(StoreError, match="invalid_token"):
        store.list_threads({"scopeKey": "s", "limit": 1, "token": make_token(("s", False, {}), sort_key)})


@pytest.mark.parametrize(
    "create_store", [ModelStore, lambda: open_store("memory://")], ids=["model", "memory"]
)
def test_altered_token_is_invalid(create_store):
    store = create_store()
    Handle(store).append_messages(2)
    Handle(store, OTHER_KEY)
    for get_page in (partial(read_page, store, limit=1), partial(list_page, store, limit=1)):
        token = get_page()["nextToken"]
        assert len(get_page(token=token)["items"]) == 1
        for index in range(len(token) + 1):
            for replacement in ("", "x", "7", " "):
                if (altered := token[:index] + replacement + token[index + 1 :]) != token:
                    with pytest.raises(StoreError, match="invalid_token"):
                        get_page(token=altered)
