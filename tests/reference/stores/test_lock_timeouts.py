"""A wait for a lock ends with `unavailable`, writes nothing, and leaves the store usable."""

import fcntl
import os

import pytest

from tests.reference.stores.conftest import hold_write_lock, parametrize_backends
from tests.reference.stores.records import KEY, Handle, read_message_ids
from threadstore.reference import open_store, reset_store
from threadstore.schemas import StoreError


@pytest.fixture(autouse=True)
def shorten_timeouts(monkeypatch):
    for module in ("file.lock", "support.locks", "sqlite.connections"):
        monkeypatch.setattr(f"threadstore.reference.stores.{module}.LOCK_TIMEOUT_SECONDS", 0.05)


@parametrize_backends("memory")
def test_memory_commit_times_out(store):
    thread = Handle(store)
    with hold_write_lock(store), pytest.raises(StoreError, match="unavailable: timed out"):
        thread.append("timed out")
    assert read_message_ids(store) == []


@parametrize_backends("sqlite", "file")
@pytest.mark.parametrize("is_same_instance", [True, False])
def test_commit_times_out(store, url, is_same_instance):
    thread = Handle(store)
    with (
        open_store(url) as other_instance,
        hold_write_lock(store if is_same_instance else other_instance),
        pytest.raises(StoreError, match=r"unavailable: .*lock"),
    ):
        thread.append("timed out")
    thread.append("m")
    assert read_message_ids(store) == ["m"]


@parametrize_backends("file")
def test_file_read_and_listing_time_out(store):
    with hold_write_lock(store):
        with pytest.raises(StoreError, match="unavailable: timed out"):
            store.read_thread(KEY)
        with pytest.raises(StoreError, match="unavailable: timed out"):
            store.list_threads({"scopeKey": KEY["scopeKey"], "limit": 1})


@pytest.mark.parametrize("action", [open_store, reset_store])
def test_file_open_and_reset_time_out(tmp_path, action):
    descriptor = os.open(tmp_path, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        with pytest.raises(StoreError, match=f"unavailable: timed out .* {tmp_path}"):
            action(tmp_path.as_uri())
    finally:
        os.close(descriptor)
