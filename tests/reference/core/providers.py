"""Test providers: a conforming variant, and a wrapper that counts calls and injects faults."""

from collections import Counter
from decimal import Decimal

from threadstore.reference import ModelStore
from threadstore.schemas import FAMILIES, StoreError


class ProviderError(Exception):
    """An error with a contract error code that is not a `StoreError`."""

    def __init__(self, code):
        self.code = code


def _vary_representation(value):
    if isinstance(value, dict):
        return {key: _vary_representation(value[key]) for key in reversed(value)}
    if isinstance(value, list):
        return [_vary_representation(item) for item in value]
    if type(value) is float and abs(value) > 2**53:
        return int(Decimal(repr(value)))
    return float(value) if type(value) is int else value


class ConformingVariantStore:
    """A conforming provider that differs from the reference in ways that the contract allows.

    It has short pages, tokens that expire at each commit, ints and floats swapped, reordered keys, its own
    error class, a high first revision, instance ids that contain the scope, and no capabilities.
    """

    FIRST_REVISION = 2**40

    def __init__(self, inner):
        self.inner = inner

    def create_thread(self, request):
        return self._call_inner("create_thread", request)

    def commit(self, request):
        return self._call_inner("commit", request)

    def delete_thread(self, request):
        return self._call_inner("delete_thread", request)

    def read_thread(self, request):
        request, revisions = dict(request), set()
        for family in request.keys() & FAMILIES:
            query = request[family] = {**request[family], "limit": min(request[family]["limit"], 2)}
            if "token" in query:
                revision, query["token"] = query["token"].split(" ", 1)
                revisions.add(float(revision))
        result = self._call_inner("read_thread", request)
        revision = result["thread"] and result["thread"]["version"]["revision"]
        if revisions - {revision}:
            raise ProviderError("invalid_token")
        for family in result.keys() & FAMILIES:
            if "nextToken" in result[family]:
                result[family]["nextToken"] = f"{revision} {result[family]['nextToken']}"
        return result

    def _call_inner(self, method, request):
        if version := request.get("expectedVersion"):
            instance_id = version["threadInstanceId"].removeprefix(request["scopeKey"])
            version = {"threadInstanceId": instance_id, "revision": version["revision"] - self.FIRST_REVISION}
            request = {**request, "expectedVersion": version}
        try:
            result = getattr(self.inner, method)(request)
        except StoreError as error:
            raise ProviderError("version_conflict" if error.code == "not_found" else error.code) from None
        if result.get("thread"):
            version = result["thread"]["version"]
            version["revision"] += self.FIRST_REVISION
            version["threadInstanceId"] = request["scopeKey"] + version["threadInstanceId"]
        return _vary_representation(result)


class InstrumentedStore:
    """Counts calls and records read, and lets a test intercept calls."""

    def __init__(self, inner=None):
        self.inner = inner or ModelStore()
        self.counts = Counter()
        self.hooks = []

    def intercept_next_call(self, method, hook):
        """Run `hook(perform_call)` instead of the next call of `method`."""
        self.hooks.append((method, hook))

    def run_before_next_call(self, method, callback):
        """Run `callback` before the next call of `method` reaches the store."""
        self.intercept_next_call(method, lambda perform_call: (callback(), perform_call())[1])

    def run_after_next_call(self, method, callback):
        """Run `callback` before the reply to the next call of `method` reaches its caller."""
        self.intercept_next_call(method, lambda perform_call: (perform_call(), callback())[0])

    def __getattr__(self, method):
        def forward_request(request):
            self.counts[method] += 1
            result = getattr(self.inner, method)(request)
            self.counts["records"] += sum(
                len(result[family]["items"]) for family in FAMILIES if family in result
            )
            return result

        def call_method(request):
            if self.hooks and self.hooks[0][0] == method:
                return self.hooks.pop(0)[1](lambda: forward_request(request))
            return forward_request(request)

        return call_method


def drop_request(perform_call):
    raise ProviderError("unavailable")


def drop_reply(perform_call):
    perform_call()
    raise ProviderError("unavailable")
