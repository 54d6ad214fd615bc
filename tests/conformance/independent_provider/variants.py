"""Correct providers with unusual behaviour that the contract allows."""

import json

from tests.conformance.independent_provider.provider import (
    Store,
    StoreError,
    get_thread_key,
    require_condition,
)
from tests.conformance.independent_provider.validation import RECORDS


class StrictTokens(Store):
    """Every full page has a token; tokens are bound to revision and limit; not_found is never raised."""

    def has_next_page(self, fetched_rows, limit):
        return len(fetched_rows) >= limit

    def make_token_binding(self, snapshot, family, query):
        extra_fields = {"revision": snapshot.root["version"]["revision"], "limit": query["limit"]}
        return super().make_token_binding(snapshot, family, query) | extra_fields

    def require_expected_version(self, request):
        require_condition(self.load_snapshot(get_thread_key(request)), "version_conflict")
        return super().require_expected_version(request)

    def read_thread(self, request):
        result = super().read_thread(request)
        has_token = any(isinstance(query, dict) and "token" in query for query in request.values())
        require_condition(result["thread"] or not has_token, "invalid_token")
        return result


class NormalizesJson(Store):
    """Records return with sorted keys and all numbers as doubles; revisions start high; ties are shuffled."""

    def encode_record(self, family, record):
        return json.dumps(json.loads(json.dumps(record), parse_int=float), sort_keys=True)

    def make_initial_snapshot(self, request):
        snapshot = super().make_initial_snapshot(request)
        instance_id = snapshot.root["version"]["threadInstanceId"]
        snapshot.root["version"] = {
            "threadInstanceId": f" \u00e9/{instance_id}\U0001f9f5",
            "revision": 2**52 + 7,
        }
        return snapshot

    def get_sort_key(self, root):
        return [root["updatedAt"], root["version"]["threadInstanceId"]]


class ReportsLastFailure(Store):
    """Reports the last failing change, and raises corrupt for a page that contains a malformed message."""

    def apply_changes(self, draft):
        failure = None
        for change in draft.changes:
            previous_root = dict(draft.root)
            try:
                self.apply_change(draft, change)
            except StoreError as error:
                failure, draft.root = error, previous_root
        if failure:
            raise failure

    def read_page(self, snapshot, family, query):
        page = super().read_page(snapshot, family, query)
        if family == "messages":
            require_condition(all(map(RECORDS[family], page["items"])), "corrupt")
        return page
