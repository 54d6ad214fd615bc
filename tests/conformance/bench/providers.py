"""Stores with the defects that a benchmark must detect."""

import threading
from time import thread_time

import orjson

from threadstore.reference import open_store
from threadstore.schemas import OPERATIONS, StoreError


class MemoryStoreWrapper:
    """A memory store that outlives its instances, so that a test can inspect its remaining threads."""

    def __init__(self):
        self.inner = open_store("memory://")
        self.scopes = set()
        for operation in OPERATIONS.values():
            if not hasattr(self, operation.method) and hasattr(self.inner, operation.method):
                setattr(self, operation.method, getattr(self.inner, operation.method))

    def create_thread(self, request):
        self.scopes.add(request["scopeKey"])
        return self.inner.create_thread(request)

    def list_remaining_threads(self):
        pages = (self.inner.list_threads({"scopeKey": scope, "limit": 1000}) for scope in self.scopes)
        return [thread["threadId"] for page in pages for thread in page["items"]]


class _DocumentStore(MemoryStoreWrapper):
    """Also stores each thread's messages as one JSON document, as a naive store does."""

    def __init__(self):
        super().__init__()
        self.documents = {}

    def rewrite_document(self, request):
        envelopes = orjson.loads(self.documents.get(request["threadId"], b"[]"))
        for change in request["changes"]:
            if change["op"] == "insert" and change["family"] == "messages":
                envelopes.append(change["record"])
            elif change["op"] == "truncate":
                del envelopes[[envelope["message"]["id"] for envelope in envelopes].index(change["fromId"]) :]
        self.documents[request["threadId"]] = orjson.dumps(envelopes)


class RewritesWholeThread(_DocumentStore):
    """Rewrites the whole document on each commit."""

    def commit(self, request):
        result = self.inner.commit(request)
        self.rewrite_document(request)
        return result


class LoadsThreadPerPage(RewritesWholeThread):
    """Parses the whole document for each page of messages."""

    def read_thread(self, request):
        if "messages" in request:
            orjson.loads(self.documents[request["threadId"]])
        return self.inner.read_thread(request)


class ReloadsThreadAfterWrite(RewritesWholeThread):
    """Parses the whole document on the first read after a commit."""

    def __init__(self):
        super().__init__()
        self.loaded = {}

    def read_thread(self, request):
        if (document := self.documents[request["threadId"]]) is not self.loaded.get(request["threadId"]):
            self.loaded[request["threadId"]] = document
            orjson.loads(document)
        return self.inner.read_thread(request)


class ScansAllThreads(MemoryStoreWrapper):
    """Lists the scope on each read."""

    def read_thread(self, request):
        self.inner.list_threads({"scopeKey": request["scopeKey"], "limit": 1000})
        return self.inner.read_thread(request)


class SlowReads(MemoryStoreWrapper):
    """Uses 3 ms of CPU time on each read for which `is_slow()` is true."""

    def __init__(self, is_slow=lambda: True):
        super().__init__()
        self.is_slow = is_slow

    def read_thread(self, request):
        end = thread_time() + 0.003 * self.is_slow()
        while thread_time() < end:
            pass
        return self.inner.read_thread(request)


class DropsChanges(MemoryStoreWrapper):
    """Ignores the changes of every commit after the first, and only increments the revision."""

    def commit(self, request):
        if request["expectedVersion"]["revision"] > 0:
            request = {**request, "changes": [{"op": "updateThread"}]}
        return self.inner.commit(request)


class DropsMatchingChanges(MemoryStoreWrapper):
    """Ignores the changes for which `is_dropped(change)` is true."""

    def __init__(self, is_dropped):
        super().__init__()
        self.is_dropped = is_dropped

    def commit(self, request):
        applied_changes = [change for change in request["changes"] if not self.is_dropped(change)]
        return self.inner.commit({**request, "changes": applied_changes or [{"op": "updateThread"}]})


class NeverInvalidatesCache(MemoryStoreWrapper):
    """Repeats its first reply to each read or listing request."""

    def __init__(self):
        super().__init__()
        self.replies = {}

    def read_thread(self, request):
        return self._read_cached(self.inner.read_thread, request)

    def list_threads(self, request):
        return self._read_cached(self.inner.list_threads, request)

    def _read_cached(self, read, request):
        return self.replies.setdefault(orjson.dumps(request), read(request))


class IgnoresVersions(MemoryStoreWrapper):
    """Accepts a commit at any version."""

    lock = threading.Lock()

    def commit(self, request):
        with self.lock:
            key = {name: request[name] for name in ("scopeKey", "threadId")}
            version = self.inner.read_thread(key)["thread"]["version"]
            return self.inner.commit({**request, "expectedVersion": version})


class CorruptsReads(MemoryStoreWrapper):
    """Alters the root and the last message of a read, and omits the last thread of a listing."""

    def read_thread(self, request):
        result = self.inner.read_thread(request)
        for envelope in result.get("messages", {}).get("items", [])[-1:]:
            envelope["message"]["parts"] = []
        if result["thread"]:
            result["thread"]["agent"] = "someone"
        return result

    def list_threads(self, request):
        return {"items": self.inner.list_threads(request)["items"][:-1]}


class FailsOnPageReads(MemoryStoreWrapper):
    """Responds to a read of messages with `read_page()`, which by default raises."""

    def __init__(self, read_page=lambda: 1 / 0):
        super().__init__()
        self.read_page = read_page

    def read_thread(self, request):
        return self.read_page() if "messages" in request else self.inner.read_thread(request)


class NeverDeletes(MemoryStoreWrapper):
    """Refuses every deletion as `unavailable`."""

    def delete_thread(self, request):
        raise StoreError("unavailable", "read-only replica")


def raise_unavailable():
    raise StoreError("unavailable", "no route to postgres://me:hunter2@db")
