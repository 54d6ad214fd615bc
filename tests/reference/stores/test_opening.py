import sqlite3
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import closing
from multiprocessing import get_context
from pathlib import Path

import pytest

from tests.reference.stores.backends import PASSWORD, get_refusal_message, read_files
from tests.reference.stores.conftest import DURABLE, parametrize_backends, require_server
from tests.reference.stores.records import KEY, Handle, read_message_ids
from tests.reference.stores.servers import HOST, Mongo, Postgres, find_free_port
from threadstore.reference import open_store, reset_store


@pytest.mark.parametrize(
    ("invalid_url", "reason"),
    [
        ("threads.db", "not a store URL"),
        (f"redis://user:{PASSWORD}@{HOST}", "no store for redis://"),
        ("memory://?size=1", "no host, path or query"),
        ("sqlite://threads.db", "sqlite:///relative.db"),
        ("sqlite:///", "takes a path"),
        ("sqlite:///a%00b", "takes a path"),
        ("sqlite:///:memory:", "use memory://"),
        ("sqlite:///threads.db?mode=ro", "no query parameter"),
        ("sqlite:///missing/threads.db", "missing does not exist"),
        ("file://threads", "file:///absolute/dir"),
    ],
)
def test_invalid_url_is_refused_and_creates_nothing(invalid_url, reason, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert reason in get_refusal_message(invalid_url)
    assert not list(tmp_path.iterdir())


def test_relative_path_is_resolved_on_open(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with open_store("sqlite:///my%20threads%3F.db") as store:
        monkeypatch.chdir(tmp_path.parent)
        Handle(store).append("m")
    with open_store(f"sqlite:///{tmp_path}/my threads%3F.db") as store:
        assert read_message_ids(store) == ["m"]


@pytest.mark.parametrize(
    ("scheme", "driver", "extra"), [("postgresql", "psycopg", "postgres"), ("mongodb", "pymongo", "mongodb")]
)
def test_missing_driver_names_its_extra(scheme, driver, extra, monkeypatch):
    for module in [name for name in sys.modules if name.startswith(f"threadstore.reference.stores.{extra}")]:
        monkeypatch.delitem(sys.modules, module)
        monkeypatch.delattr(module)
    monkeypatch.setitem(sys.modules, driver, None)
    assert f"pip install 'threadstore-conformance[{extra}]'" in get_refusal_message(
        f"{scheme}://{HOST}:{find_free_port()}/db"
    )


def test_importing_loads_no_driver():
    code = "import sys, threadstore.reference; print({'psycopg', 'pymongo', 'sqlite3'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def create_numbered_thread(url, number):
    with open_store(url) as store:
        Handle(store, {**KEY, "threadId": str(number)}).append("m")


@parametrize_backends(*DURABLE)
@pytest.mark.parametrize("uses_processes", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_instances_open_empty_backend_concurrently(url, uses_processes):
    pool = ProcessPoolExecutor(8, get_context("spawn")) if uses_processes else ThreadPoolExecutor(8)
    with pool:
        list(pool.map(create_numbered_thread, [url] * 8, range(8)))
    with open_store(url) as store:
        assert len(store.list_threads({"scopeKey": KEY["scopeKey"], "limit": 100})["items"]) == 8


def set_format_version(url, version):
    scheme, _, path = url.partition("://")
    if scheme == "sqlite":
        with closing(sqlite3.connect(path[1:])) as connection:
            connection.execute(f"PRAGMA user_version = {version}")
    elif scheme == "file":
        Path(path, "threadstore.json").write_text(f'{{"format": {version}}}')
    elif scheme == "postgresql":
        with Postgres.connect(url) as connection:
            connection.execute("UPDATE threadstore_format SET version = %s", [version])
    else:
        with Mongo.connect(url) as client:
            client.get_database().threadstore_data.update_one(
                {"_id": "format"}, {"$set": {"schema": version}}
            )


@parametrize_backends(*DURABLE)
def test_unsupported_format_is_unchanged_until_reset(url, tmp_path):
    with open_store(url) as store:
        Handle(store).append("m")
    set_format_version(url, 2)
    files_before = read_files(tmp_path)
    assert "has storage format 2" in get_refusal_message(url)
    assert read_files(tmp_path) == files_before
    set_format_version(url, 1)
    with open_store(url) as store:
        assert read_message_ids(store) == ["m"]
    set_format_version(url, 2)
    reset_store(url)
    reset_store(url)
    with open_store(url) as store:
        assert store.read_thread(KEY)["thread"] is None


@pytest.mark.parametrize("action", [open_store, reset_store])
def test_foreign_files_are_refused_and_unchanged(action, tmp_path):
    with closing(sqlite3.connect(tmp_path / "theirs.db")) as connection:
        connection.executescript("CREATE TABLE accounts (name); PRAGMA user_version = 1")
    (tmp_path / "notes.txt").write_text("not a database\n" * 20)
    files_before = read_files(tmp_path)
    assert "another application's" in get_refusal_message(f"sqlite:///{tmp_path}/theirs.db", action)
    assert "not a database" in get_refusal_message(f"sqlite:///{tmp_path}/notes.txt", action)
    assert "holds other files" in get_refusal_message(tmp_path.as_uri(), action)
    assert "Not a directory" in get_refusal_message((tmp_path / "notes.txt").as_uri(), action)
    assert read_files(tmp_path) == files_before


@pytest.mark.servers
def test_postgres_configuration_errors_are_reported(postgres):
    url = postgres.get_url("postgres")
    assert "password authentication failed" in get_refusal_message(url.replace(postgres.password, PASSWORD))
    assert "percent-encoded" in get_refusal_message(url.replace(postgres.password, f"{PASSWORD}%zz"))
    assert "colour" in get_refusal_message(f"{url}?colour=red")
    assert "does not exist" in get_refusal_message(postgres.get_url("absent"))
    assert "refused" in get_refusal_message(f"postgresql://user:{PASSWORD}@{HOST}:{find_free_port()}/db")
    assert "UTF8" in get_refusal_message(postgres.new_url("ENCODING LATIN1 TEMPLATE template0"))


@pytest.mark.servers
def test_mongo_configuration_errors_are_reported(mongo):
    url = mongo.get_url("db")
    assert "Authentication failed" in get_refusal_message(url.replace("://", f"://user:{PASSWORD}@"))
    assert "escaped" in get_refusal_message(url.replace("://", f"://user:{PASSWORD}@x@"))
    assert "colour" in get_refusal_message(f"{url}?colour=red")
    assert "names no database" in get_refusal_message(mongo.get_url(""))
    assert "refused" in get_refusal_message(f"mongodb://user:{PASSWORD}@{HOST}:{find_free_port()}/db")


@pytest.mark.slow
@pytest.mark.servers
@pytest.mark.parametrize("options", [{"replica_set": False}, {"initiate": False}])
def test_mongo_without_replica_set_reports_setup_command(options):
    with require_server(Mongo, **options) as server:
        assert "rs.initiate()" in get_refusal_message(server.new_url())
