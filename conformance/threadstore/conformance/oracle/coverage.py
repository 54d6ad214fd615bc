"""The coverage keys for the situations that the contract describes, and their counting."""

from collections import Counter
from itertools import product

from threadstore.reference.model import State, get_live_lease
from threadstore.schemas import FAMILIES
from threadstore.schemas.values import JsonObject

_FAMILY_OPS = ("insert", "replace", "delete", "truncate")
_LEASE_OPS = ("acquireLease", "renewLease", "releaseLease", "requireLease")
_LEASE_STATES = ("no lease", "own live", "other live", "own expired", "other expired")
_SELECTIONS = (
    *(f"messages {view}{by_run}" for view in ("raw", "transcript", "context") for by_run in ("", " by run")),
    "runs",
    "queuedItems",
)
_CONTINUATIONS = ("first", "continued", "continued after a write")
_LIST_FILTERS = ("agent", "category", "parentThreadId", "includeHidden")


def count_commit(
    coverage: Counter[str], previous_state: State, changes: list[JsonObject], now: str, is_valid: bool
) -> None:
    """Count each change of a commit, and the lease state that its first lease change encounters."""
    outcome = "valid" if is_valid else "refused"
    for change in changes:
        coverage[f"change/{change['op']}/{change.get('family', 'root')}/{outcome}"] += 1
    if lease_change := next((change for change in changes if "leaseId" in change), None):
        lease_state = "no lease"
        if lease := previous_state.root.get("lease"):
            owner = "own" if lease["leaseId"] == lease_change["leaseId"] else "other"
            lease_state = f"{owner} {'live' if get_live_lease(previous_state.root, now) else 'expired'}"
        coverage[f"lease/{lease_change['op']}/{lease_state}"] += 1


def count_page(coverage: Counter[str], family: str, query: JsonObject, has_changed: bool) -> None:
    """Count a page query. `has_changed` is whether the thread was written after the token was issued."""
    selection = family
    if family == "messages":
        selection = f"messages {query.get('view', 'raw')}{' by run' if 'runId' in query else ''}"
    coverage[
        f"page/{selection}/{query.get('order', 'asc')}/{_get_continuation_kind(query, has_changed)}"
    ] += 1


def count_listing(coverage: Counter[str], request: JsonObject, has_changed: bool) -> None:
    """Count a listing once for each of its filters."""
    for name in [name for name in _LIST_FILTERS if request.get(name)] or ["no filter"]:
        coverage[f"list/{name}/{_get_continuation_kind(request, has_changed)}"] += 1


def _get_continuation_kind(query: JsonObject, has_changed: bool) -> str:
    return _CONTINUATIONS[1 + has_changed if "token" in query else 0]


def list_situations(capabilities: frozenset[str]) -> list[str]:
    """Return the coverage keys that these capabilities can reach, except those for JSON values."""
    changes = [*product(_FAMILY_OPS, FAMILIES), *product(("updateThread", *_LEASE_OPS), ["root"])]
    names = [
        *(("change", *change, outcome) for change in changes for outcome in ("valid", "refused")),
        *product(["lease"], _LEASE_OPS, _LEASE_STATES),
        *product(["page"], _SELECTIONS, ("asc", "desc"), _CONTINUATIONS),
        *product(["list"] if "list" in capabilities else [], ("no filter", *_LIST_FILTERS), _CONTINUATIONS),
    ]
    return ["/".join(name) for name in names]
