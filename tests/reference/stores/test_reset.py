"""`reset_store` destroys exactly the store that it names, or refuses and changes nothing."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from tests.reference.stores.backends import create_store, get_refusal_message, read_files, reopen_and_read_ids
from tests.reference.stores.conftest import parametrize_backends
from tests.reference.stores.records import Handle
from threadstore.reference import open_store, reset_store


def assert_reset_refused(url, directory, expected_reason):
    files_before = read_files(directory)
    assert expected_reason in get_refusal_message(url, reset_store)
    assert read_files(directory) == files_before


@pytest.mark.parametrize("scheme", ["sqlite:///", "file://"])
def test_reset_follows_a_symbolic_link(tmp_path, scheme):
    link, target = tmp_path / "link", tmp_path / "target"
    create_store(f"{scheme}{target}")
    link.symlink_to(target)
    reset_store(f"{scheme}{link}")
    assert link.is_symlink() and not read_files(tmp_path)
    create_store(f"{scheme}{link}")
    assert reopen_and_read_ids(f"{scheme}{target}") == ["m"]


@parametrize_backends("sqlite", "file")
def test_reset_refuses_a_hard_link(url, tmp_path):
    create_store(url)
    (data_file,) = [*tmp_path.rglob("*.jsonl"), *tmp_path.glob("*.db")]
    (tmp_path / "second-name").hardlink_to(data_file)
    assert_reset_refused(url, tmp_path, "2 hard links")


@parametrize_backends("file")
@pytest.mark.parametrize("pattern", ["threadstore.json", "scopes", "scopes/*", "scopes/*/*", "scopes/*/*/*"])
def test_reset_refuses_a_symbolic_link_inside_a_file_store(url, tmp_path, pattern):
    create_store(url)
    (path,) = (tmp_path / "threads").glob(pattern)
    shutil.move(path, tmp_path / "moved")
    path.symlink_to(tmp_path / "moved")
    assert_reset_refused(url, tmp_path, "symbolic link")
    assert reopen_and_read_ids(url) == ["m"]


@parametrize_backends("file")
@pytest.mark.parametrize("pattern", ["scopes", "scopes/*", "scopes/*/*"])
def test_reset_refuses_a_foreign_file_inside_a_file_store(url, tmp_path, pattern):
    create_store(url)
    (directory,) = (tmp_path / "threads").glob(pattern)
    (directory / "notes.jsonl").write_text("{}")
    assert_reset_refused(url, tmp_path, "notes.jsonl is not a store's file")


@parametrize_backends("file")
def test_reset_keeps_files_beside_the_marker(url, tmp_path):
    create_store(url)
    notes = tmp_path / "threads/notes.txt"
    notes.write_text("kept")
    reset_store(url)
    assert read_files(tmp_path) == {notes: b"kept"}


@pytest.mark.parametrize(
    "marker", ['{"format": "json"}', '{"format": true}', '{"format": 1, "theme": "dark"}']
)
def test_reset_refuses_a_foreign_marker(tmp_path, marker):
    (tmp_path / "threadstore.json").write_text(marker)
    assert_reset_refused(tmp_path.as_uri(), tmp_path, "not a store's marker")


@pytest.mark.parametrize("script", ["", "CREATE TABLE dropped (a); DROP TABLE dropped"])
def test_reset_keeps_an_empty_database_file(tmp_path, script):
    with closing(sqlite3.connect(tmp_path / "empty.db")) as connection:
        connection.executescript(script)
    files_before = read_files(tmp_path)
    reset_store(f"sqlite:///{tmp_path}/empty.db")
    assert read_files(tmp_path) == files_before != {}


@pytest.mark.parametrize("action", [open_store, reset_store])
def test_one_byte_file_is_not_an_empty_database(tmp_path, action):
    (tmp_path / "counter").write_text("7")
    assert "not a database" in get_refusal_message(f"sqlite:///{tmp_path}/counter", action)
    assert (tmp_path / "counter").read_text() == "7"


@parametrize_backends("sqlite")
def test_reset_refuses_a_sqlite_file_with_a_foreign_table(url, tmp_path):
    create_store(url)
    with closing(sqlite3.connect(tmp_path / "threads.db")) as connection:
        connection.executescript("ANALYZE; CREATE TABLE accounts (name)")
        assert "also holds accounts" in get_refusal_message(url, reset_store)
        connection.executescript("DROP TABLE accounts")
    reset_store(url)
    assert not read_files(tmp_path)


@parametrize_backends("sqlite")
def test_reset_refuses_a_sqlite_file_that_is_in_use(store, url):
    thread = Handle(store)
    assert "open in another instance" in get_refusal_message(url, reset_store)
    thread.append("m")
    assert reopen_and_read_ids(url) == ["m"]
