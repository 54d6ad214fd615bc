"""Providers with faults that no mutant has: they do nothing, hang, or fail intermittently."""

import itertools
import threading
import time
from pathlib import Path

from threadstore.reference import MemoryStore
from threadstore.reference.stores.sqlite.store import SQLiteStore
from threadstore.schemas import StoreError


class NoOpStore:
    def describe(self, request):
        return {"name": "no-op", "contract": 1, "capabilities": []}

    def create_thread(self, request):
        return None

    read_thread = commit = delete_thread = create_thread


class NullDescription(NoOpStore):
    def describe(self, request):
        return None


class Raising(NoOpStore):
    def create_thread(self, request):
        raise KeyError("no such column")


class ExitsOnCreate(NoOpStore):
    def create_thread(self, request):
        raise SystemExit(0)


class Unavailable(NoOpStore):
    def create_thread(self, request):
        raise StoreError("unavailable", "cannot reach postgresql://app:hunter2@db/threads as hunter2")

    read_thread = commit = delete_thread = create_thread


class Hanging(MemoryStore):
    def commit(self, request):
        threading.Event().wait()


class HangsAndBlocksExit(Hanging):
    def commit(self, request):
        threading.Thread(target=threading.Event().wait, daemon=False).start()
        super().commit(request)


class DeadlocksAfterRefusal(MemoryStore):
    """Keeps its lock when it refuses a create."""

    def __init__(self):
        super().__init__()
        self.create_lock = threading.Lock()

    def create_thread(self, request):
        self.create_lock.acquire()
        result = super().create_thread(request)
        self.create_lock.release()
        return result


class Slow(MemoryStore):
    def commit(self, request):
        time.sleep(0.02)
        return super().commit(request)


class Flaky(MemoryStore):
    def __init__(self):
        super().__init__()
        self.commit_counter = itertools.count(1)

    def commit(self, request):
        if next(self.commit_counter) % 7 == 0:
            raise StoreError("unavailable", "failover")
        return super().commit(request)


class NulIsUnavailable(MemoryStore):
    def commit(self, request):
        if "\\x00" in repr(request).replace("\\\\", ""):
            raise StoreError("unavailable", "22P05")
        return super().commit(request)


def _strip_nul(value):
    if isinstance(value, dict):
        return {key: _strip_nul(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_strip_nul, value))
    return value.replace("\0", "") if isinstance(value, str) else value


class _StripsNul:
    def read_thread(self, request):
        return _strip_nul(super().read_thread(request))


class _IgnoresFence:
    """Ignores `requireLease` when the thread has no lease."""

    def commit(self, request):
        try:
            return super().commit(request)
        except StoreError as error:
            key = {field: request.get(field) for field in ("scopeKey", "threadId")}
            if error.code != "lease_lost" or "lease" in super().read_thread(key)["thread"]:
                raise
        changes = [change for change in request["changes"] if change["op"] != "requireLease"]
        return super().commit({**request, "changes": [*changes, {"op": "updateThread"}]})


class StripsNul(_StripsNul, MemoryStore):
    pass


class TwoBugs(_StripsNul, _IgnoresFence, MemoryStore):
    pass


class SharedTwoBugs(_StripsNul, _IgnoresFence, SQLiteStore):
    def __init__(self):
        super().__init__(Path("shared.db"))


class Recording(MemoryStore):
    """Records the keys of its existing threads, and every scope key that was accessed."""

    def __init__(self):
        super().__init__()
        self.existing_keys, self.scopes = set(), set()

    def create_thread(self, request):
        result = super().create_thread(request)
        self.existing_keys.add((request["scopeKey"], request["threadId"]))
        return result

    def read(self, key, work):
        self.scopes.add(key["scopeKey"])
        return super().read(key, work)

    def write(self, key, names, work):
        self.scopes.add(key["scopeKey"])
        return super().write(key, names, work)

    def delete_thread(self, request):
        result = super().delete_thread(request)
        self.existing_keys.remove((request["scopeKey"], request["threadId"]))
        return result

    def close(self):
        pass


class RecordingAndBroken(Recording, TwoBugs):
    pass


class LeakyListing(MemoryStore):
    """Lists a thread of the scope `customer` in every other scope."""

    def list_threads(self, request):
        page = super().list_threads(request)
        foreign_thread = {"scopeKey": "customer", "threadId": "divorce", "metadata": {"name": "secret"}}
        return {**page, "items": [foreign_thread, *page["items"]]}
