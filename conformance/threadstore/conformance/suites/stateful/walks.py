"""A history's reads: single queries, and page walks with interleaved writes and misused tokens."""

from collections.abc import Callable
from typing import Any

from threadstore.conformance.generators.ids import INVALID_TOKENS
from threadstore.conformance.oracle.steps import Token
from threadstore.conformance.rules import Rule
from threadstore.conformance.suites.stateful.client import HistoryClient
from threadstore.conformance.support.json_paths import get_at_path, replace_at_path
from threadstore.reference.model import LIST_FILTERS
from threadstore.schemas import FAMILIES
from threadstore.schemas.faults import Path
from threadstore.schemas.values import JsonObject

_MAX_PAGES = 10
"""Ends a walk that interleaved inserts would otherwise keep extending."""
_VIEWS = ("raw", "transcript", "context")


class PageWalker:
    """Generates queries and follows their page tokens."""

    def __init__(
        self,
        client: HistoryClient,
        draw_id: Callable[[], str],
        interleave_write: Callable[[JsonObject, str | None], None],
    ) -> None:
        self._client = client
        self._random = client.random
        self._draw_id = draw_id
        self._interleave_write = interleave_write
        self._saved_queries: list[tuple[JsonObject, str, JsonObject]] = []
        """Queries with a token, saved to be resumed later in the history."""

    def generate_query(self, key: JsonObject, family: str, limits: tuple[int, ...]) -> JsonObject:
        """Return a random query of `family` whose limit is one of `limits`."""
        random, draw_boolean = self._random, self._client.draw_boolean
        query: JsonObject = {"limit": self._draw_limit(limits)}
        if draw_boolean(0.7):
            query["order"] = random.choice(("asc", "desc", "desc"))
        if family == "messages" and draw_boolean(0.75):
            query["view"] = random.choice(_VIEWS)
        if family == "messages" and draw_boolean(0.4):
            state = self._client.session.model.get_history(key).state
            run_ids = (
                [
                    envelope["message"]["metadata"]["pai"].get("runId")
                    for envelope in state.get_records(family)
                ]
                if state
                else []
            )
            query["runId"] = (
                random.choice(run_ids) if run_ids and draw_boolean(0.75) else None
            ) or self._draw_id()
        return query

    def clear_saved_queries(self) -> None:
        """Discard the queries that were saved to be resumed."""
        self._saved_queries = []

    def _draw_limit(self, limits: tuple[int, ...]) -> float:
        limit = self._random.choice(limits)
        return float(limit) if self._client.draw_boolean(0.05) else limit

    def _get_token(self, label: int, slot: str) -> Token | None:
        return self._client.session.tokens.get_reference(label, slot)

    def read_random_pages(self, key: JsonObject) -> None:
        """Resume a saved query, or read several families at once and sometimes their next pages."""
        draw_boolean = self._client.draw_boolean
        if self._saved_queries and draw_boolean(0.2):
            key, family, query = self._random.choice(self._saved_queries)
            self._client.call("readThread", {**key, family: query})
            return
        families = [family for family in FAMILIES if draw_boolean(0.85 if family == "messages" else 0.35)]
        queries: JsonObject = {
            family: self.generate_query(key, family, (1, 2, 3, 5, 50, 1000)) for family in families
        }
        label = self._client.call("readThread", {**key, **queries}).step.label
        tokens = {family: token for family in families if (token := self._get_token(label, family))}
        if tokens and draw_boolean(0.5):
            next_queries: JsonObject = {
                family: {**queries[family], "token": token} for family, token in tokens.items()
            }
            self._client.call("readThread", {**key, **queries, **next_queries})

    def walk_pages(self, key: JsonObject, family: str, query: JsonObject) -> None:
        """Follow the pages of `query`, with random writes between them."""
        write_probability = self._random.choice((0, 0.5, 0.5, 1))
        for _ in range(_MAX_PAGES):
            label = self._client.call("readThread", {**key, family: query}).step.label
            if not (token := self._get_token(label, family)):
                return
            query = {**query, "token": token}
            self._saved_queries = [*self._saved_queries[-5:], (key, family, query)]
            if self._client.draw_boolean(0.2):
                self._send_mismatched_token(key, family, query)
            if self._client.draw_boolean(write_probability):
                self._interleave_write(key, family)

    def _send_mismatched_token(self, key: JsonObject, family: str, query: JsonObject) -> None:
        """Send the token of `query` with one request field changed."""
        if Rule.PAGE_BOUND in self._client.session.job_context.broken_rules:
            return
        random = self._random
        other_query = self.generate_query(key, family, (1, 2, 4))
        field = random.choice(["key", "family", "limit", *dict.fromkeys([*query, *other_query])])
        if field == "key":
            key = random.choice(self._client.swarm.keys)
        elif field == "family":
            family = random.choice(FAMILIES)
            query = {name: value for name, value in query.items() if name not in ("view", "runId")}
        elif field != "token":
            query = _copy_field(query, field, other_query)
        self._client.call("readThread", {**key, family: query})

    def send_invalid_queries(self, key: JsonObject) -> None:
        """Send queries that have one invalid field or an invalid token."""
        for family in self._random.sample(FAMILIES, 2):
            self._send_invalid_query(
                "readThread", {**key, family: self.generate_query(key, family, (1, 5))}, (family,)
            )
        if "list" in self._client.session.job_context.capabilities:
            self._send_invalid_query("listThreads", self._generate_list_request(key), ())

    def _send_invalid_query(self, operation: str, request: JsonObject, query_path: Path) -> None:
        broken_rules = self._client.session.job_context.broken_rules
        if self._client.draw_boolean(0.3) and not broken_rules & {Rule.PAGE_BOUND, Rule.LIST_ORDER}:
            self._client.call(
                operation,
                replace_at_path(request, (*query_path, "token"), self._random.choice(INVALID_TOKENS)),
            )
        elif Rule.VALIDATE_SHAPE not in broken_rules:
            query_fields = {
                name: value for name, value in get_at_path(request, query_path).items() if name != "scopeKey"
            }
            field = self._random.choice([*query_fields, "limit", "unknownKey"])
            invalid_values = [0, 1001, -1, 1.5] if field == "limit" else [1, "", "true", None]
            self._client.call(
                operation, replace_at_path(request, (*query_path, field), self._random.choice(invalid_values))
            )

    def _generate_list_request(self, key: JsonObject) -> JsonObject:
        histories = self._client.session.model.scopes.get(key["scopeKey"], {}).values()
        roots = [root for history in histories for root in history.roots[-3:]]
        request: JsonObject = {"scopeKey": key["scopeKey"], "limit": self._draw_limit((1, 1, 2, 1000))}
        if self._client.draw_boolean(0.7):
            request["includeHidden"] = self._client.draw_boolean(0.7)
        sample_root = self._random.choice(roots) if roots else {}
        for field in LIST_FILTERS[1:]:
            if self._client.draw_boolean(0.3 if field in sample_root else 0.05):
                request[field] = sample_root.get(field) or self._draw_id()
        return request

    def list_threads(self, key: JsonObject, *, randomize: bool = True) -> None:
        """Walk the listing of the scope of `key`, with random filters and writes if `randomize`."""
        request = (
            self._generate_list_request(key)
            if randomize
            else {"scopeKey": key["scopeKey"], "limit": 1000, "includeHidden": True}
        )
        # Ties in updatedAt make the page count nondeterministic. A walk that ends early restarts, so that
        # a seed always makes the same number of calls.
        token = None
        for _ in range(1 if request["limit"] > 2 else self._random.randint(2, 5)):
            page_request = {**request, "token": token} if token else request
            token = self._get_token(self._client.call("listThreads", page_request).step.label, "list")
            if randomize and self._client.draw_boolean(0.2):
                other_query = self._generate_list_request(self._random.choice(self._client.swarm.keys))
                mismatched_request = _copy_field(
                    request, self._random.choice(list({**request, **other_query})), other_query
                )
                self._client.call(
                    "listThreads", {**mismatched_request, "token": token} if token else mismatched_request
                )
            if randomize and request["limit"] <= 2 and self._client.draw_boolean(0.4):
                self._interleave_write(self._random.choice(self._client.swarm.keys), None)


def _copy_field(request: JsonObject, field: str, source: JsonObject) -> dict[str, Any]:
    """Return `request` with `field` copied from `source`, or removed if `source` lacks it."""
    other_fields = {name: value for name, value in request.items() if name != field}
    return {**other_fields, field: source[field]} if field in source else other_fields
