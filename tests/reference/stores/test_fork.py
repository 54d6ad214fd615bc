"""A forked child uses its own connections, threads and locks, and no acknowledged write is lost."""

import asyncio
import os
import select
import signal
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from tests.reference.stores.conftest import DURABLE, POSTGRES, SERVERS, hold_write_lock, parametrize_backends
from tests.reference.stores.records import KEY, Handle, make_commit_request, make_message, read_message_ids
from threadstore.conformance.records import insert, new_thread
from threadstore.reference import AsyncStore, open_store
from threadstore.schemas import StoreError

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded.*:DeprecationWarning")

TIMEOUT_SECONDS = 25
"""Below the stores' lock timeout, so that a child that waits for an inherited lock fails."""


def start_child(callback, *arguments):
    """Run `callback` in a forked child, which exits with 0 unless it raises or hangs."""
    if pid := os.fork():
        return pid
    exit_code = 1
    try:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(TIMEOUT_SECONDS)
        callback(*arguments)
        exit_code = 0
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(exit_code)


def wait_for_exit_code(pid):
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


@contextmanager
def open_pipe():
    reader, writer = os.pipe()
    with open(reader, "rb", 0) as read_end, open(writer, "wb", 0) as write_end:
        yield read_end, write_end


@parametrize_backends(*DURABLE)
def test_children_and_parent_read_only_their_own_replies(store):
    def append_and_read(thread):
        for index in range(20):
            thread.append(f"m{index}")
            assert store.read_thread(thread.key)["thread"]["scopeKey"] == thread.key["scopeKey"]

    threads = [Handle(store, {**KEY, "scopeKey": f"tenant{index}"}) for index in range(4)]
    pids = [start_child(append_and_read, thread) for thread in threads[1:]]
    append_and_read(threads[0])
    assert list(map(wait_for_exit_code, pids)) == [0, 0, 0]
    assert [len(read_message_ids(store, thread.key)) for thread in threads] == [20] * 4


@parametrize_backends(*DURABLE)
@pytest.mark.parametrize("reopens", [False, True], ids=["inherited instance", "new instance"])
def test_child_writes_survive_close_in_parent(store, url, reopens):
    def write_around_close():
        thread = Handle(open_store(url) if reopens else store, {**KEY, "threadId": "child"})
        created[1].write(b".")
        closed[0].read(1)
        thread.append("m")

    Handle(store)
    with open_pipe() as created, open_pipe() as closed:
        pid = start_child(write_around_close)
        created[1].close()
        created[0].read(1)
        store.close()
        closed[1].write(b".")
        assert wait_for_exit_code(pid) == 0
    with open_store(url) as reopened:
        assert read_message_ids(reopened, {**KEY, "threadId": "child"}) == ["m"]


def test_close_in_child_leaves_parent_connections_open(store):
    thread = Handle(store)
    assert wait_for_exit_code(start_child(store.close)) == 0
    thread.append("m")
    assert read_message_ids(store) == ["m"]


@parametrize_backends(POSTGRES)
def test_close_in_child_keeps_parent_postgres_backend(store):
    def get_backend_pid():
        return store._database.run_transaction(
            "READ COMMITTED", lambda connection: connection.pgconn.backend_pid
        )

    backend_pid = get_backend_pid()
    assert wait_for_exit_code(start_child(store.close)) == 0
    Handle(store)
    assert backend_pid in {get_backend_pid() for _ in range(16)}


@parametrize_backends("sqlite", *SERVERS)
def test_store_closed_before_fork_stays_closed(store):
    def read_thread():
        with pytest.raises(StoreError, match="closed"):
            store.read_thread(KEY)

    store.close()
    assert wait_for_exit_code(start_child(read_thread)) == 0


def test_fork_during_writes_gives_child_a_consistent_store(store):
    def append_until_stopped(thread):
        while not stopped.is_set():
            thread.append(f"m{thread.version['revision']}")

    def check_and_write(index):
        for thread in threads:
            result = store.read_thread({**thread.key, "messages": {"limit": 1, "order": "desc"}})
            revision = result["thread"]["version"]["revision"]
            assert result["messages"]["items"][0]["message"]["id"] == f"m{revision - 1}"
        Handle(store, {**KEY, "threadId": f"child{index}"}).append("m")

    stopped = threading.Event()
    threads = [Handle(store, {**KEY, "threadId": str(index)}) for index in range(2)]
    for thread in threads:
        thread.append("m0")
    with ThreadPoolExecutor(2) as executor:
        writers = [executor.submit(append_until_stopped, thread) for thread in threads]
        try:
            for index in range(5):
                assert wait_for_exit_code(start_child(check_and_write, index)) == 0
        finally:
            stopped.set()
    for writer in writers:
        writer.result()


@parametrize_backends("memory", "file", *SERVERS)
def test_child_does_not_inherit_a_held_lock(store):
    thread = Handle(store)
    with hold_write_lock(store):
        pid = start_child(thread.append, "m")
    assert wait_for_exit_code(pid) == 0


@parametrize_backends("file")
def test_child_does_not_keep_the_lock_of_a_killed_parent(store):
    def fork_and_die_with_lock():
        with hold_write_lock(store):
            start_child(lambda: (started[1].write(b"."), finished[0].read(1), started[1].write(b".")))
            os.kill(os.getpid(), signal.SIGKILL)

    thread = Handle(store)
    with open_pipe() as started, open_pipe() as finished:
        assert wait_for_exit_code(start_child(fork_and_die_with_lock)) == -signal.SIGKILL
        started[1].close()
        started[0].read(1)
        thread.append("m")
        finished[1].write(b".")
        assert select.select([started[0]], [], [], TIMEOUT_SECONDS)[0]
        assert started[0].read(1) == b".", "the commit succeeded only after the grandchild had exited"


@parametrize_backends("sqlite")
def test_child_refuses_a_sqlite_file_that_was_in_use_at_fork(store, url, tmp_path, monkeypatch):
    def check_refusals():
        for call in (lambda: thread.append("child"), lambda: open_store(url)):
            with pytest.raises(StoreError, match=r"unavailable: .*forked"):
                call()
        Handle(open_store(f"sqlite:///{tmp_path}/other.db"))

    monkeypatch.setattr("threadstore.reference.stores.sqlite.connections._FORK_TIMEOUT_SECONDS", 0.05)
    thread = Handle(store)
    with hold_write_lock(store):
        pid = start_child(check_refusals)
    assert wait_for_exit_code(pid) == 0
    thread.append("parent")
    assert read_message_ids(store) == ["parent"]


@parametrize_backends("sqlite", "file")
def test_async_store_starts_new_threads_in_child(store):
    async def create_and_append(thread_id):
        key = {**KEY, "threadId": thread_id}
        root = (await adapter.create_thread(new_thread(key)))["thread"]
        await adapter.commit(make_commit_request(root, insert(make_message("m", key=key))))

    adapter = AsyncStore(store)
    asyncio.run(create_and_append("parent"))
    assert wait_for_exit_code(start_child(lambda: asyncio.run(create_and_append("child")))) == 0
    assert read_message_ids(store, {**KEY, "threadId": "child"}) == ["m"]
