"""The caller gets `unavailable`, nothing acknowledged is lost, and the same store object works again."""

import resource
import socket
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from secrets import token_urlsafe

import pytest

from tests.polling import wait_until
from tests.reference.stores.conftest import POSTGRES, SLOW_SERVERS, parametrize_backends, require_server
from tests.reference.stores.records import KEY, Handle, make_message, read_message_ids
from tests.reference.stores.servers import HOST, Mongo, Postgres
from threadstore.conformance.records import insert
from threadstore.reference import open_store
from threadstore.schemas import StoreError, parse_time


def append_until_unavailable(thread, acknowledged, make_text=lambda: "hello"):
    with pytest.raises(StoreError, match="unavailable") as exception_info:
        for number in range(100_000):
            thread.append(f"m{number}", make_text())
            acknowledged.append(f"m{number}")
    return exception_info.value.message


def assert_recovered(thread, acknowledged):
    deadline = time.monotonic() + 60
    while True:
        try:
            thread.refresh_version()
            break
        except StoreError as error:
            assert error.code == "unavailable" and time.monotonic() < deadline
    stored = read_message_ids(thread.store, thread.key)
    assert stored in (acknowledged, [*acknowledged, f"m{len(acknowledged)}"])
    assert thread.version["revision"] == len(stored)
    thread.append("after")
    assert read_message_ids(thread.store, thread.key) == [*stored, "after"]


@pytest.fixture(params=SLOW_SERVERS)
def dedicated_server(request):
    with require_server({"postgres": Postgres, "mongo": Mongo}[request.param]) as server:
        yield server


def test_store_recovers_from_server_kill_during_writes(dedicated_server):
    with open_store(dedicated_server.new_url()) as store, ThreadPoolExecutor(4) as pool:
        clients = [(Handle(store, {**KEY, "threadId": str(number)}), []) for number in range(4)]
        workloads = [pool.submit(append_until_unavailable, *client) for client in clients]
        wait_until(lambda: all(len(ids) >= 10 for _, ids in clients) or any(map(Future.done, workloads)))
        dedicated_server.kill()
        for workload in workloads:
            workload.result(timeout=60)
        dedicated_server.start()
        for thread, acknowledged in clients:
            assert len(acknowledged) >= 10
            assert_recovered(thread, acknowledged)


def test_server_restart_between_calls_causes_no_error(dedicated_server):
    with open_store(dedicated_server.new_url()) as store:
        thread = Handle(store)
        dedicated_server.kill()
        dedicated_server.start()
        thread.append("m")
        assert read_message_ids(store) == ["m"]


def test_store_recovers_from_server_file_size_limit(dedicated_server):
    url = dedicated_server.new_url()
    dedicated_server.kill()
    dedicated_server.start(max_file_bytes=dedicated_server.log_segment_bytes + 4 * 2**20)
    with open_store(url) as store:
        thread, acknowledged = Handle(store), []
        append_until_unavailable(thread, acknowledged, lambda: token_urlsafe(2**21))
        dedicated_server.kill()
        dedicated_server.start()
        assert acknowledged
        assert_recovered(thread, acknowledged)


@parametrize_backends("sqlite", "file")
def test_store_recovers_from_file_size_limit(store, url):
    """A limit on file size fails a write part way, as a full disk does, and needs no privilege."""
    thread, acknowledged = Handle(store), []
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, limits[1]))
    try:
        append_until_unavailable(thread, acknowledged, lambda: "x" * 7000)
        assert read_message_ids(store) == acknowledged != []
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert_recovered(thread, acknowledged)
    with open_store(url) as reopened:
        assert read_message_ids(reopened) == [*acknowledged, "after"]


@contextmanager
def drop_one_reply(port, trigger):
    """Run a proxy that, once `enabled` is set, forwards one request with `trigger`, then disconnects."""
    enabled = threading.Event()

    def forward_bytes(source, sink, disconnected):
        with suppress(OSError):
            while (data := source.recv(65536)) and not disconnected.is_set():
                if enabled.is_set() and trigger in data:
                    enabled.clear()
                    disconnected.set()
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    def serve_client(client):
        with client, socket.create_connection((HOST, port)) as server:
            disconnected = threading.Event()
            replies = threading.Thread(target=forward_bytes, args=(server, client, disconnected), daemon=True)
            replies.start()
            forward_bytes(client, server, disconnected)
            replies.join()

    def accept_clients():
        with suppress(OSError):
            while True:
                threading.Thread(target=serve_client, args=(listener.accept()[0],), daemon=True).start()

    with socket.create_server((HOST, 0)) as listener:
        threading.Thread(target=accept_clients, daemon=True).start()
        yield listener.getsockname()[1], enabled
        listener.shutdown(socket.SHUT_RDWR)


@pytest.mark.servers
def test_postgres_does_not_repeat_a_commit_whose_reply_was_lost(postgres):
    with (
        drop_one_reply(postgres.port, b"trigger text") as (port, enabled),
        open_store(postgres.new_url().replace(f":{postgres.port}/", f":{port}/")) as store,
    ):
        thread = Handle(store)
        thread.append("m0")
        enabled.set()
        with pytest.raises(StoreError, match="unavailable"):
            thread.append("m1", "trigger text")
        # Taking the lock waits for the orphaned transaction to end.
        with pytest.raises(StoreError, match="already_exists"):
            Handle(store)
        assert_recovered(thread, ["m0"])


@pytest.mark.servers
@pytest.mark.parametrize("command", [b"upsert", b"commitTransaction"])
def test_mongo_applies_a_commit_once_when_a_reply_is_lost(mongo, command):
    with (
        drop_one_reply(mongo.port, command) as (port, enabled),
        open_store(
            mongo.new_url().replace(f":{mongo.port}/", f":{port}/") + "?directConnection=true"
        ) as store,
    ):
        thread = Handle(store)
        enabled.set()
        assert thread.append("m0")["version"]["revision"] == 1
        assert not enabled.is_set()
        assert_recovered(thread, ["m0"])


@pytest.mark.servers
def test_mongo_aborts_transaction_of_crashed_client(mongo):
    url = mongo.new_url()
    with open_store(url) as store, open_store(url) as crashed_store:
        thread = Handle(store)
        with crashed_store.collection.database.client.start_session() as session:
            session.start_transaction()
            crashed_store.collection.update_one(
                {"scopeKey": KEY["scopeKey"]}, {"$set": {"x": 1}}, session=session
            )
            thread.append("m")  # the store's retry timeout is far below the server's own limit
        assert read_message_ids(store) == ["m"]


@parametrize_backends(POSTGRES)
def test_postgres_reads_the_clock_after_it_has_the_lock(store, url):
    thread = Handle(store)
    lock_wait_query = "SELECT FROM pg_locks WHERE NOT granted"
    with Postgres.connect(url) as holder, ThreadPoolExecutor(1) as pool:
        with holder.transaction():
            holder.execute("SELECT FROM threadstore_threads FOR UPDATE")
            commit = pool.submit(thread.commit, insert(make_message("m")))
            wait_until(lambda: holder.execute(lock_wait_query).rowcount or commit.done())
            time.sleep(0.05)  # so that a time from before the wait would be measurably earlier
            release_time = store.read_thread(KEY)["observedAt"]
        assert parse_time(commit.result()["updatedAt"]) >= parse_time(release_time)
