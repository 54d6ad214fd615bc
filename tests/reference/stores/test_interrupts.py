"""An interrupted write takes effect wholly or not at all, never later, and leaves the store usable."""

import itertools
import signal
import sqlite3
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest

from tests.polling import wait_until
from tests.reference.stores.conftest import SLOW_SERVERS, hold_write_lock, parametrize_backends
from tests.reference.stores.records import OTHER_KEY, Handle, make_message, read_message_ids
from threadstore.conformance.records import delete, insert, new_thread, replace
from threadstore.reference import open_store, stores

STORES_DIRECTORY = str(Path(stores.__file__).parent)
PURE_MODULES = ("planner.py", "draft.py", "rows.py", "paging.py", "mongodb/documents.py")


def is_interrupt_point(code, event):
    """CPython runs signal handlers when a function starts and after a C call returns."""
    if event == "return":
        return code.co_name == "commit_transaction"  # the last call that a MongoDB write makes
    is_storage_code = code.co_filename.startswith(STORES_DIRECTORY) and not code.co_filename.endswith(
        PURE_MODULES
    )
    # The finalizer of a generator expression would swallow the exception.
    return event in ("call", "c_return") and is_storage_code and code.co_name != "<genexpr>"


def interrupt_call(callback, point_index):
    """Raise KeyboardInterrupt at one point of `callback` and return it, or None if there are fewer points."""
    points = itertools.count()

    def raise_at_point(frame, event, argument):
        if is_interrupt_point(frame.f_code, event) and next(points) == point_index:
            raise KeyboardInterrupt

    sys.setprofile(raise_at_point)
    try:
        callback()
    except KeyboardInterrupt as interrupt:
        return interrupt
    finally:
        sys.setprofile(None)
    return None


def read_state(store, key):
    """Return the thread's revision and message ids, after checking that the listing agrees."""
    if store.name == "postgresql":  # waits for a COMMIT that the server had already received
        store._database.run_transaction(
            "READ COMMITTED", lambda connection: connection.fetch_rows("LOCK threadstore_threads")
        )
    root = store.read_thread(key)["thread"]
    listed = store.list_threads({"scopeKey": key["scopeKey"], "limit": 10})["items"]
    assert listed == ([root] if root else [])
    return root and (root["version"]["revision"], read_message_ids(store, key))


@parametrize_backends("memory", "sqlite", "file", *SLOW_SERVERS)
@pytest.mark.parametrize("operation", ["create", "commit", "delete"])
@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_write_interrupted_at_every_point(store, operation):
    def prepare_write(key):
        if operation == "create":
            return lambda: store.create_thread(new_thread(key)), None, (0, [])
        thread = Handle(store, key)
        thread.append_messages(2)
        if operation == "delete":
            return thread.delete, (1, ["m0", "m1"]), None
        changes = [
            delete("messages", "m0"),
            replace(make_message("m1", key=key)),
            insert(make_message("m2", key=key)),
        ]
        return lambda: thread.commit(*changes), (1, ["m0", "m1"]), (2, ["m1", "m2"])

    other_thread, outcomes = Handle(store, OTHER_KEY), set()
    with ThreadPoolExecutor(1) as executor:
        for point_index in itertools.count():
            key = {"scopeKey": str(point_index), "threadId": "t"}
            write, state_before, state_after = prepare_write(key)
            # Kept, as its traceback prevents garbage collection from releasing a lock.
            interrupt = interrupt_call(write, point_index)
            if interrupt is None:
                break
            state = executor.submit(read_state, store, key).result()
            assert state in (state_before, state_after), point_index
            other_thread.append(f"m{point_index}")
            assert read_state(store, key) == state, point_index
            outcomes.add(state == state_after)
    assert outcomes == {False, True}


@pytest.mark.slow
@parametrize_backends("file")
@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_compaction_interrupted_at_every_point(store, url):
    for point_index in itertools.count():
        key = {"scopeKey": str(point_index), "threadId": "t"}
        thread = Handle(store, key)
        thread.commit(
            insert(make_message("kept", key=key)), insert(make_message("large", "x" * 70_000, key=key))
        )
        interrupt = interrupt_call(partial(thread.commit, delete("messages", "large")), point_index)
        if interrupt is None:
            break
        state = read_state(store, key)
        assert state in ((1, ["kept", "large"]), (2, ["kept"]))
        assert read_state(open_store(url), key) == state
    assert point_index > 100


@parametrize_backends("sqlite")
def test_commit_interrupted_while_queued_is_not_applied_by_another(store):
    def raise_interrupt(*arguments):
        raise KeyboardInterrupt

    thread, other_thread = Handle(store), Handle(store, OTHER_KEY)
    previous_handler = signal.signal(signal.SIGALRM, raise_interrupt)
    try:
        with hold_write_lock(store), pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.1)
            thread.append("interrupted")
    finally:
        signal.signal(signal.SIGALRM, previous_handler)
    other_thread.append("m")
    assert read_message_ids(store) == []


@parametrize_backends("sqlite")
def test_interrupt_waits_for_the_transaction_that_contains_its_write(store, url):
    def interrupt_caller(transaction):
        """Runs in the leader's transaction, on behalf of the main thread."""
        assert threading.current_thread() is not threading.main_thread()
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        events.append("caller returned" if caller_returned.wait(0.2) else "caller waited")

    def release_when_both_are_queued():
        wait_until(lambda: len(queue) == 2)
        blocker.rollback()

    events, caller_returned = [], threading.Event()
    leader_thread, queue = Handle(store), store._state.get_value().group_commit._queue
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    with (
        closing(sqlite3.connect(url.removeprefix("sqlite:///"), check_same_thread=False)) as blocker,
        ThreadPoolExecutor(2) as executor,
    ):
        blocker.execute("BEGIN IMMEDIATE")
        leader = executor.submit(leader_thread.append, "m")
        wait_until(lambda: queue and not store._state.get_value().pool._idle)
        executor.submit(release_when_both_are_queued)
        with pytest.raises(KeyboardInterrupt):
            store.write(OTHER_KEY, (), interrupt_caller)
        caller_returned.set()
    signal.signal(signal.SIGINT, previous_handler)
    assert (events, leader.result()["version"]["revision"]) == (["caller waited"], 1)
