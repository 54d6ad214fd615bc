"""Schemas, session settings, set-up locks, logical replication and foreign tables."""

from urllib.parse import quote

import pytest

from tests.polling import wait_until
from tests.reference.stores.backends import (
    create_store,
    get_refusal_message,
    reopen_and_read_ids,
    restore_sample,
)
from tests.reference.stores.conftest import POSTGRES, parametrize_backends
from tests.reference.stores.records import KEY, Handle, make_commit_request, make_message, read_message_ids
from threadstore.conformance.records import delete, insert, queued_item, replace, truncate
from threadstore.reference import open_store, reset_store
from threadstore.schemas import StoreError

pytestmark = parametrize_backends(POSTGRES)

SET_UP_LOCK = int.from_bytes(b"ThreadSt")
REPLICA_IDENTITY = "SELECT relreplident FROM pg_class WHERE relname = 'threadstore_records'"


@pytest.fixture
def admin(postgres, url):
    with postgres.connect(url) as connection:
        yield connection


def add_settings(url, **settings):
    options = " ".join(f"-c{name}={value}".replace(" ", r"\ ") for name, value in settings.items())
    return f"{url}?options={quote(options)}"


def read_setting(store, name):
    def query_setting(connection):
        return connection.fetch_rows("SELECT current_setting(?)", [(name,)])[0][0]

    return store._database.run_transaction("READ COMMITTED", query_setting)


@pytest.mark.parametrize("schema", ["test", '"My, ""odd"" ?1 %s threadstore_threads"'])
def test_schemas_hold_separate_stores(url, admin, schema):
    admin.execute(f"CREATE SCHEMA {schema}")
    create_store(url)
    schema_url = add_settings(url, search_path=f"{schema},public")
    reset_store(schema_url)
    assert reopen_and_read_ids(schema_url) is None
    create_store(schema_url)
    reset_store(schema_url)
    assert (reopen_and_read_ids(url), reopen_and_read_ids(schema_url)) == (["m"], None)


@pytest.mark.parametrize("action", [open_store, reset_store])
@pytest.mark.parametrize("search_path", ["missing,public", '"$user",missing,public', '""'])
def test_missing_first_schema_is_refused(url, action, search_path):
    create_store(url)
    assert "first schema" in get_refusal_message(add_settings(url, search_path=search_path), action)
    assert reopen_and_read_ids(url) == ["m"]


def test_open_store_does_not_fall_back_to_the_next_schema(url, admin):
    admin.execute("CREATE SCHEMA test")
    create_store(url)
    with open_store(add_settings(url, search_path="test,public")) as store:
        admin.execute("DROP SCHEMA test CASCADE")
        with pytest.raises(StoreError, match="unavailable"):
            store.read_thread(KEY)


def test_url_settings_override_the_defaults(url):
    settings = {"lock_timeout": "1s", "idle_in_transaction_session_timeout": "0", "jit": "on"}
    with open_store(add_settings(url, **settings)) as store, open_store(url) as default_store:
        assert {name: read_setting(store, name) for name in settings} == settings
        assert [read_setting(default_store, name) for name in settings] == ["30s", "20s", "off"]


@pytest.mark.parametrize(("configured", "expected"), [("off", "on"), ("remote_apply", "remote_apply")])
def test_commits_are_synchronous_for_any_url_setting(url, configured, expected):
    with open_store(add_settings(url, synchronous_commit=configured)) as store:
        assert read_setting(store, "synchronous_commit") == expected


def test_commits_stay_synchronous_after_a_reload(url, admin):
    with open_store(url) as store:
        Handle(store)
        try:
            admin.execute("ALTER SYSTEM SET synchronous_commit = off")
            admin.execute("ALTER SYSTEM SET work_mem = '5MB'")
            admin.execute("SELECT pg_reload_conf()")
            wait_until(lambda: read_setting(store, "work_mem") == "5MB")
            assert {read_setting(store, "synchronous_commit") for _ in range(16)} == {"on"}
        finally:
            admin.execute("ALTER SYSTEM RESET ALL")
            admin.execute("SELECT pg_reload_conf()")


def test_set_up_lock_has_a_timeout_and_does_not_block_an_existing_store(url, admin):
    url = add_settings(url, lock_timeout="50ms")
    admin.execute("SELECT pg_advisory_lock(%s)", [SET_UP_LOCK])
    for action in (open_store, reset_store):
        assert "lock timeout" in get_refusal_message(url, action)
    admin.execute("SELECT pg_advisory_unlock_all()")
    create_store(url)
    admin.execute("SELECT pg_advisory_lock(%s)", [SET_UP_LOCK])
    assert reopen_and_read_ids(url) == ["m"]


def test_reset_has_a_default_lock_timeout(url, admin, monkeypatch):
    from threadstore.reference.stores.postgres import database

    monkeypatch.setitem(database._TIMEOUT_DEFAULTS, "lock_timeout", "50ms")
    create_store(url)
    with admin.transaction():
        admin.execute("TABLE threadstore_threads")
        assert "lock timeout" in get_refusal_message(url, reset_store)


def test_format_1_sample_works_once_published(url, admin):
    restore_sample(url)
    admin.execute("CREATE PUBLICATION everything FOR ALL TABLES")
    with open_store(url) as store:
        changes = [delete("messages", "note"), delete("queuedItems", "item")]
        request = make_commit_request(store.read_thread(KEY)["thread"], *changes)
        version = store.commit(request)["thread"]["version"]
        assert read_message_ids(store) == ["question", "answer"]
        store.delete_thread({**KEY, "expectedVersion": version})


@pytest.mark.parametrize("failure_cause", ["other owner", "read-only session", "locked table"])
def test_format_1_sample_opens_when_it_cannot_be_migrated(url, admin, failure_cause):
    restore_sample(url)
    admin.execute("GRANT ALL ON ALL TABLES IN SCHEMA public TO pg_monitor")
    settings = {
        "other owner": {"role": "pg_monitor"},
        "read-only session": {"default_transaction_read_only": "on"},
        "locked table": {},
    }[failure_cause]
    with admin.transaction():
        if failure_cause == "locked table":
            admin.execute("TABLE threadstore_records")
        assert reopen_and_read_ids(add_settings(url, **settings)) == ["question", "answer", "note"]
    assert admin.execute(REPLICA_IDENTITY).fetchone() == ("d",)
    open_store(url).close()
    assert admin.execute(REPLICA_IDENTITY).fetchone() == ("f",)


def test_subscriber_receives_every_kind_of_write(postgres, url, admin):
    subscriber_url, deleted_key = postgres.new_url(), {**KEY, "threadId": "deleted"}
    with (
        open_store(url) as store,
        open_store(subscriber_url) as replica,
        postgres.connect(subscriber_url) as subscriber,
    ):
        admin.execute("CREATE PUBLICATION everything FOR ALL TABLES")
        admin.execute("SELECT pg_create_logical_replication_slot('replica', 'pgoutput')")
        subscriber.execute(
            f"CREATE SUBSCRIPTION replica CONNECTION '{url}' PUBLICATION everything "
            "WITH (create_slot = false, copy_data = false)"
        )
        try:
            deleted_thread, thread = Handle(store, deleted_key), Handle(store)
            deleted_thread.append_messages(2)
            deleted_thread.delete()
            thread.append_messages(4)
            thread.commit(insert(queued_item(KEY, "item", "next", ["held"])))
            thread.commit(replace(make_message("m0", "new")), truncate("messages", "m2"))
            root = thread.commit(delete("queuedItems", "item"))
            wait_until(lambda: replica.read_thread(KEY)["thread"] == root)
            for table in ("threads", "records", "reservations"):
                query = f"SELECT * FROM threadstore_{table} ORDER BY 1, 2, 3"
                assert subscriber.execute(query).fetchall() == admin.execute(query).fetchall()
        finally:
            subscriber.execute("DROP SUBSCRIPTION replica")


@pytest.mark.parametrize(
    "statement",
    [
        "CREATE TABLE threadstore_format AS SELECT 1 AS version, 'theirs' AS owner",
        "CREATE TABLE threadstore_format AS SELECT 'v1' AS version",
        "CREATE TABLE threadstore_format (version integer)",
        "CREATE VIEW threadstore_format AS SELECT 1 AS version",
    ],
)
def test_foreign_format_table_is_refused(url, admin, statement):
    admin.execute(statement)
    for action in (open_store, reset_store):
        assert "not a store's" in get_refusal_message(url, action)
    assert admin.execute("SELECT to_regclass('threadstore_format')").fetchone() != (None,)


@pytest.mark.parametrize("action", [open_store, reset_store])
def test_foreign_table_is_refused_and_unchanged(url, admin, action):
    admin.execute("CREATE TABLE threadstore_threads AS SELECT 7")
    assert "not a store's" in get_refusal_message(url, action)
    assert admin.execute("TABLE threadstore_threads").fetchall() == [(7,)]


def test_reset_refuses_tables_with_a_dependent_view(url, admin):
    create_store(url)
    admin.execute("CREATE VIEW report AS SELECT agent FROM threadstore_threads")
    assert "depend" in get_refusal_message(url, reset_store)
    assert reopen_and_read_ids(url) == ["m"]
