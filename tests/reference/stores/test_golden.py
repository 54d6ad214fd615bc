"""Data that an earlier release stored is read completely, and accepts writes."""

import pytest

from tests.reference.stores import golden
from tests.reference.stores.backends import restore_sample
from tests.reference.stores.conftest import SERVERS
from tests.reference.stores.records import (
    KEY,
    LISTING,
    make_commit_request,
    make_message,
    read_all_records,
    read_message_ids,
)
from threadstore.conformance.records import delete, insert
from threadstore.reference import open_store
from threadstore.schemas import StoreError


@pytest.mark.parametrize(
    ("url", "sample"),
    [
        ("sqlite", "threads.sqlite"),
        ("sqlite", "threads-2k-pages.sqlite"),
        ("file", "files"),
        ("file", "files-torn"),
        ("file", "files-compacted"),
        *(pytest.param(*server.values, None, marks=server.marks) for server in SERVERS),
    ],
    indirect=["url"],
)
def test_format_1_sample_is_readable_and_writable(url, sample):
    """The writer of `files-torn` was killed inside a character of a third commit's second record."""
    restore_sample(url, sample)
    with open_store(url) as store:
        root = store.read_thread(KEY)["thread"]
        assert (root["metadata"], root["version"]["revision"]) == (golden.METADATA, 2)
        assert read_all_records(store) == golden.MESSAGES
        assert read_all_records(store, family="runs") == golden.RUNS
        assert read_all_records(store, family="queuedItems") == [golden.QUEUED_ITEM]
        assert read_message_ids(store, view="context") == ["question", "note"]
        assert read_message_ids(store, view="transcript") == ["question", "answer"]
        assert read_message_ids(store, runId="first") == ["question", "answer"]

        assert store.list_threads({**LISTING, "category": "support"})["items"] == [root]
        children = store.list_threads({**LISTING, "includeHidden": True, "parentThreadId": KEY["threadId"]})
        assert children["items"] == [store.read_thread(golden.HIDDEN_KEY)["thread"]]

        for change in (
            insert(make_message("waiting")),
            delete("messages", "question"),
            delete("runs", "first"),
        ):
            with pytest.raises(StoreError, match="invalid"):
                store.commit(make_commit_request(root, change))
        store.commit(make_commit_request(root, insert(make_message("new"))))
        assert read_message_ids(store) == ["question", "answer", "note", "new"]
