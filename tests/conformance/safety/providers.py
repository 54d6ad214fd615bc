"""Providers that hold locks, exit their process, refuse deletes, or print secrets and CI commands."""

import ctypes
import fcntl
import itertools
import os
import sys
import time
from pathlib import Path

from threadstore.reference import MemoryStore, open_store
from threadstore.schemas import StoreError


class SqliteProxy:
    """The SQLite store on threads.db, with methods that a subclass can override."""

    def __init__(self):
        self.delegate = open_store("sqlite:///threads.db")

    def __getattr__(self, name):
        return getattr(self.delegate, name)


class Unshared(SqliteProxy):
    def describe(self, request):
        return {"name": "unshared", "contract": 1, "capabilities": ["durable"]}


class LocksFileUntilExit(Unshared):
    """A second open fails, even in the same process."""

    def __init__(self):
        fcntl.flock(os.open("lock", os.O_CREAT | os.O_RDWR), fcntl.LOCK_EX | fcntl.LOCK_NB)
        super().__init__()


class LocksRecordUntilExit(Unshared):
    """A second open fails only in another process."""

    def __init__(self):
        fcntl.lockf(os.open("lock", os.O_CREAT | os.O_RDWR), fcntl.LOCK_EX | fcntl.LOCK_NB)
        super().__init__()


class OpensOnlyOnce(Unshared):
    def __init__(self):
        Path("schema").mkdir()
        super().__init__()


class ExitsOnCommit(SqliteProxy):
    def commit(self, request):
        os._exit(0)


class ExitsNativelyOnCommit(SqliteProxy):
    def commit(self, request):
        ctypes.CDLL(None)._exit(0)


class FreezesOnCommit(SqliteProxy):
    def commit(self, request):
        ctypes.PyDLL(None).sleep(600)


class BlocksAfterCreate(SqliteProxy):
    """Writes its process id to a file after each create, and then delays the reply."""

    def create_thread(self, request):
        result = self.delegate.create_thread(request)
        Path(f"created-by-{os.getpid()}").touch()
        time.sleep(0.5)
        return result


class ThrottlesDeletes(SqliteProxy):
    """Refuses each thread's first three deletes."""

    def __init__(self):
        super().__init__()
        self.attempt_counters = {}

    def delete_thread(self, request):
        if next(self.attempt_counters.setdefault(request["threadId"], itertools.count())) < 3:
            raise StoreError("unavailable", "throttled")
        return self.delegate.delete_thread(request)


class IgnoresDeletes(SqliteProxy):
    def delete_thread(self, request):
        return {}


class PrintsAndRaises(MemoryStore):
    name = "::error::name"

    def commit(self, request):
        text = os.environ["PROVIDER_TEXT"]
        print(text)
        print(text, file=sys.stderr)
        raise RuntimeError(text)


def load_secret_and_raise():
    """Set a secret in the provider's process only, as loading a .env file would."""
    os.environ["DB_PASSWORD"] = os.environ["REVERSED_VALUE"][::-1]

    class Store(MemoryStore):
        def commit(self, request):
            raise RuntimeError(f"login with {os.environ['DB_PASSWORD']} failed")

    return Store()


def raise_on_open():
    raise RuntimeError(os.environ["PROVIDER_TEXT"])


def change_directory():
    os.chdir("data")
    return Unshared()


def write_json_database():
    Path("r.json").write_text('{"threads": []}')
    return MemoryStore()


def patch_with_gevent():
    from gevent import monkey

    monkey.patch_all()
    return MemoryStore()


class SleepsOnTrio(MemoryStore):
    async def commit(self, request):
        import trio

        await trio.sleep(float(os.environ["SLEEP_SECONDS"]))
        return super().commit(request)
