"""What a listing selects, and how it pages."""

import fnmatch
import glob
import re
from collections.abc import Iterable, Sequence
from typing import Any

from threadstore.conformance.rules import Rule
from threadstore.conformance.selftest.base import Store, Thread, Transaction, Write
from threadstore.conformance.selftest.base.listing import FILTER_FIELDS
from threadstore.conformance.selftest.editing import omit_keys
from threadstore.conformance.selftest.mutants.patterns import UnboundToken
from threadstore.conformance.selftest.registry import mutant
from threadstore.schemas import StoreError
from threadstore.schemas.values import JsonObject


@mutant(Rule.LIST_SELECT)
class CategoryFilterIgnored(Store):
    """A listing ignores its category."""

    def is_filter_match(self, name: str, value: str | None, expected: str) -> bool:
        return name == "category" or value == expected


@mutant(Rule.LIST_SELECT)
class FiltersJoinedWithOr(Store):
    """A thread is listed if it matches any one of the filters."""

    def is_listed(self, entry: JsonObject, request: JsonObject) -> bool:
        single_filter_requests = [
            omit_keys(request, *set(FILTER_FIELDS) - {name}) for name in FILTER_FIELDS if name in request
        ]
        return any(
            Store.is_listed(self, entry, filter_request)
            for filter_request in single_filter_requests or [request]
        )


@mutant(Rule.LIST_SELECT)
class ParentFilterShowsHidden(Store):
    """Listing by parent includes hidden threads."""

    def is_listed(self, entry: JsonObject, request: JsonObject) -> bool:
        if "parentThreadId" in request:
            request = {**request, "includeHidden": True}
        return super().is_listed(entry, request)


@mutant(Rule.LIST_SELECT)
class IncludeHiddenByPresence(Store):
    """`includeHidden: false` includes hidden threads."""

    def is_listed(self, entry: JsonObject, request: JsonObject) -> bool:
        return super().is_listed(entry, {**request, "includeHidden": "includeHidden" in request})


@mutant(Rule.LIST_SELECT)
class MissingCategoryMatchesAny(Store):
    """A thread without a category matches every category."""

    def is_filter_match(self, name: str, value: str | None, expected: str) -> bool:
        return value == expected or (name == "category" and value is None)


@mutant(Rule.LIST_SELECT, Rule.IDENTITY_EXACT)
class AgentFilterIgnoresCase(Store):
    """The agent is matched without regard to case."""

    def is_filter_match(self, name: str, value: str | None, expected: str) -> bool:
        return (value or "").lower() == expected.lower() if name == "agent" else value == expected


@mutant(Rule.LIST_SELECT, Rule.IDENTITY_EXACT)
class ParentFilterMatchesPrefix(Store):
    """The parent is matched by a range scan with no boundary."""

    def is_filter_match(self, name: str, value: str | None, expected: str) -> bool:
        return (value or "").startswith(expected) if name == "parentThreadId" else value == expected


class _MatchesScopeByPattern(Store):
    """Lists the threads of every scope that matches a pattern."""

    def get_scope_entries(self, request: JsonObject) -> Iterable[JsonObject]:
        # fnmatch avoids the catastrophic backtracking of a plain regex with many wildcards.
        pattern = re.compile(fnmatch.translate(self.make_scope_pattern(glob.escape(request["scopeKey"]))))
        for scope in filter(pattern.fullmatch, self.listing_index):
            yield from self.listing_index[scope].values()

    def make_scope_pattern(self, scope: str) -> str:
        """Return the glob pattern for the escaped `scope`."""
        return scope + "*"


@mutant(Rule.IDENTITY_SCOPE, Rule.LIST_SELECT)
class ScopeMatchedByPrefix(_MatchesScopeByPattern):
    """A listing includes the scopes that start with its own."""


@mutant(Rule.IDENTITY_SCOPE, Rule.LIST_SELECT)
class ScopeMatchedWithLike(_MatchesScopeByPattern):
    """The scope goes into LIKE unescaped."""

    def make_scope_pattern(self, scope: str) -> str:
        return scope.replace("%", "*").replace("_", "?")


@mutant(Rule.LIST_SELECT)
class UnsetCategoryStaysIndexed(Store):
    """A thread is still listed under a category that was unset."""

    def make_listing_entry(self, thread: Thread, root: JsonObject, writes: Sequence[Write]) -> JsonObject:
        old_category = self.get_listing_entry(thread).get("category")
        return super().make_listing_entry(thread, {"category": old_category, **root}, writes)


@mutant(Rule.LIST_SELECT)
class UnhiddenThreadStaysHidden(Store):
    """A thread that has been hidden never returns to the default listing."""

    def make_listing_entry(self, thread: Thread, root: JsonObject, writes: Sequence[Write]) -> JsonObject:
        if self.get_listing_entry(thread).get("listVisibility") == "hidden":
            root = {**root, "listVisibility": "hidden"}
        return super().make_listing_entry(thread, root, writes)


@mutant(Rule.LIST_SELECT, Rule.THREAD_DELETE)
class DeletedHiddenThreadListed(Store):
    """Deleting a hidden thread leaves it in the listing."""

    def remove_listing_entry(self, thread: Thread) -> None:
        if self.load_root(thread)["listVisibility"] == "visible":
            super().remove_listing_entry(thread)


@mutant(Rule.LIST_SELECT, Rule.VERSION_INCARNATION)
class RecreatedThreadKeepsAgent(Store):
    """A recreated thread is listed under the agent of its first incarnation."""

    def make_listing_entry(self, thread: Thread, root: JsonObject, writes: Sequence[Write]) -> JsonObject:
        agent = self.cache.setdefault(thread.key, root["agent"])
        return super().make_listing_entry(thread, {**root, "agent": agent}, writes)


@mutant(Rule.LIST_SELECT, Rule.THREAD_DELETE)
class DeleteClearsChildrensIndex(Store):
    """Deleting a thread takes its children out of the index by parent."""

    def remove_listing_entry(self, thread: Thread) -> None:
        super().remove_listing_entry(thread)
        for entry in self.listing_index[thread.scope].values():
            if entry["parentThreadId"] == thread.id:
                entry["parentThreadId"] = None


@mutant(Rule.LIST_SELECT)
class ListedRootLagsLeaseCommits(Store):
    """A listing serves a copy of the root, which a commit of lease changes alone does not refresh."""

    def run_post_commit_hook(self, transaction: Transaction) -> None:
        if not all("leaseId" in change for change in transaction.changes):
            transaction.thread.cache.clear()

    def load_listed_root(self, entry: JsonObject) -> JsonObject:
        root: JsonObject = self.decode_json(entry["thread"].cache.setdefault("root", entry["thread"].root))
        return root


@mutant(Rule.LIST_SELECT)
class ListOmitsError(Store):
    """The columns that a listing selects do not include the error."""

    def load_listed_root(self, entry: JsonObject) -> JsonObject:
        return omit_keys(super().load_listed_root(entry), "error")


@mutant(Rule.LIST_SELECT, Rule.LIST_ORDER)
class ContinuationShowsHidden(Store):
    """Later pages of a listing include hidden threads."""

    def is_listed(self, entry: JsonObject, request: JsonObject) -> bool:
        return super().is_listed(entry, {**request, "includeHidden": True} if "token" in request else request)


@mutant(Rule.LIST_ORDER)
class ListedByCreation(Store):
    """Threads are listed by creation time."""

    def get_sort_key(self, entry: JsonObject) -> list[Any]:
        return [entry["createdAt"], entry["threadId"]]


@mutant(Rule.LIST_ORDER, clock=False)
class ListedBySecond(Store):
    """Threads are sorted by the second of their last update."""

    def get_sort_key(self, entry: JsonObject) -> list[Any]:
        return [entry["updatedAt"][:19], entry["threadId"]]


@mutant(Rule.LIST_ORDER)
class EnqueueDoesNotRaiseInList(Store):
    """A commit that writes only to the queue leaves the thread where it was in the listing."""

    def make_listing_entry(self, thread: Thread, root: JsonObject, writes: Sequence[Write]) -> JsonObject:
        if {write.family for write in writes} == {"queuedItems"}:
            root = {**root, "updatedAt": self.get_listing_entry(thread)["updatedAt"]}
        return super().make_listing_entry(thread, root, writes)


@mutant(Rule.LIST_ORDER, clock=True)
class ListTokenSkipsTies(Store):
    """A listing resumes at the next older time, skipping ties."""

    def is_after_cursor(self, entry: JsonObject, cursor: Any) -> bool:
        return bool(entry["updatedAt"] < cursor[0])


@mutant(Rule.LIST_ORDER, clock=True)
class TiesSortedAndResumedDifferently(Store):
    """Ties are sorted without regard to case, but resumed by code point."""

    def select_listing_entries(self, request: JsonObject, cursor: Any) -> list[JsonObject]:
        entries = super().select_listing_entries(request, cursor)
        entries.sort(key=lambda entry: (entry["updatedAt"], entry["threadId"].lower()), reverse=True)
        return entries


@mutant(Rule.LIST_ORDER)
class ListTokenIsOffset(Store):
    """A listing's token counts the threads returned so far."""

    def select_listing_entries(self, request: JsonObject, cursor: Any) -> list[JsonObject]:
        request["offset"] = cursor or 0
        return super().select_listing_entries(request, None)[cursor:]

    def make_listing_cursor(self, request: JsonObject, entries: list[JsonObject], page_size: int) -> Any:
        return request["offset"] + page_size


@mutant(Rule.LIST_ORDER)
class ListTokenFollowsItsThread(Store):
    """A listing resumes at its last thread's current sort key, so updating that thread restarts it."""

    def select_listing_entries(self, request: JsonObject, cursor: Any) -> list[JsonObject]:
        scope = request["scopeKey"]
        if cursor and (cursor_entry := self.listing_index[scope].get((scope, cursor[1]))):
            cursor = self.get_sort_key(cursor_entry)
        return super().select_listing_entries(request, cursor)


@mutant(Rule.LIST_ORDER)
class ListTokenDiesWithItsThread(Store):
    """A listing's token is refused once its last thread is deleted."""

    def select_listing_entries(self, request: JsonObject, cursor: Any) -> list[JsonObject]:
        if cursor and (request["scopeKey"], cursor[1]) not in self.threads:
            raise StoreError("invalid_token")
        return super().select_listing_entries(request, cursor)


@mutant(Rule.LIST_ORDER, Rule.LIST_SELECT)
class ListLimitBeforeFilter(Store):
    """A listing filters only the newest threads, as many as its limit."""

    def select_listing_entries(self, request: JsonObject, cursor: Any) -> list[JsonObject]:
        unfiltered_request = {"scopeKey": request["scopeKey"], "includeHidden": True}
        entries = super().select_listing_entries(unfiltered_request, cursor)
        return [entry for entry in entries[: int(request["limit"]) + 1] if self.is_listed(entry, request)]


@mutant(Rule.LIST_ORDER, Rule.LIST_SELECT, bulk=True)
class ListCappedAtHundred(Store):
    """A listing gets the backend's default of 100 rows, and no token."""

    def select_listing_entries(self, request: JsonObject, cursor: Any) -> list[JsonObject]:
        return super().select_listing_entries(request, cursor)[:100]


@mutant(Rule.LIST_ORDER, Rule.PAGE_BOUND)
class ListTokenIgnoresScope(UnboundToken):
    """A listing's token works in another scope."""

    unbound_field, family = "scopeKey", "list"


@mutant(Rule.LIST_ORDER, Rule.PAGE_BOUND)
class ListTokenIgnoresHidden(UnboundToken):
    """A listing's token works with another `includeHidden`."""

    unbound_field, family = "includeHidden", "list"


@mutant(Rule.LIST_ORDER, Rule.PAGE_BOUND)
class ListTokenIgnoresParent(UnboundToken):
    """A listing's token works with another parent."""

    unbound_field, family = "parentThreadId", "list"


@mutant(Rule.LIST_ORDER, Rule.PAGE_BOUND)
class SpelledDefaultBreaksListToken(Store):
    """For a listing's token, `includeHidden: false` differs from an absent `includeHidden`."""

    def make_listing_binding(self, request: JsonObject) -> JsonObject:
        return {**super().make_listing_binding(request), "includeHidden": request.get("includeHidden")}
