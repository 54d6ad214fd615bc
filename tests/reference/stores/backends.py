"""Fills and inspects the backend at a URL."""

import shutil
from pathlib import Path

import pytest

from tests.reference.stores.records import KEY, Handle, read_message_ids
from tests.reference.stores.servers import Mongo, Postgres
from threadstore.reference import open_store
from threadstore.schemas import StoreError

GOLDEN_DIRECTORY = Path(__file__).with_name("format-1")
PASSWORD = "hunter2"


def get_refusal_message(url, action=open_store):
    with pytest.raises(StoreError) as exception_info:
        action(url)
    assert "\n" not in exception_info.value.message
    assert PASSWORD not in str(exception_info.value)
    return exception_info.value.message


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def create_store(url):
    with open_store(url) as store:
        Handle(store).append("m")


def reopen_and_read_ids(url):
    with open_store(url) as store:
        return store.read_thread(KEY)["thread"] and read_message_ids(store)


def restore_sample(url, sample=None):
    """Load a format-1 sample. `sample` selects one for SQLite and files; a server has only one."""
    scheme, _, path = url.partition("://")
    if scheme == "sqlite":
        shutil.copy(GOLDEN_DIRECTORY / sample, path[1:])
    elif scheme == "file":
        shutil.copytree(GOLDEN_DIRECTORY / sample, path)
    elif scheme == "postgresql":
        with Postgres.connect(url) as connection:
            connection.execute((GOLDEN_DIRECTORY / "postgresql.sql").read_text("utf-8"))
    else:
        from bson import json_util

        with Mongo.connect(url) as client:
            documents = json_util.loads((GOLDEN_DIRECTORY / "mongodb.json").read_text("utf-8"))
            client.get_database().threadstore_data.insert_many(documents)
