"""The client operations from which the workloads are composed."""

from dataclasses import replace
from typing import Any

from threadstore.conformance import records
from threadstore.conformance.generators.race_commits import (
    CommitBuilder,
    CommitKind,
    ThreadView,
    make_populated_view,
)
from threadstore.conformance.oracle.calls import CallRecord
from threadstore.conformance.suites.concurrent.rounds import RaceClient
from threadstore.schemas import FAMILIES
from threadstore.schemas.values import JsonObject

_FULL_QUERIES: JsonObject = {family: {"limit": 100} for family in FAMILIES}
_MAX_MESSAGES = 8
"""A longer thread is truncated, so that it fits in one page and the history stays small."""
_MAX_PAGES = 30
"""Ends a listing whose tokens never run out."""
_MAX_FENCE_ATTEMPTS = 5
"""Ends the retries if other clients keep winning the version conflict."""


def make_create_request(client: RaceClient, key: JsonObject) -> JsonObject:
    """Return a `createThread` request whose immutable `parentThreadId` identifies which create won."""
    return records.new_thread(key, parentThreadId=client.generate_marker(), category="red")


def make_commit_request(client: RaceClient, view: ThreadView, commit_kind: CommitKind) -> JsonObject:
    """Return a `commit` request of `commit_kind` at the version of `view`."""
    return {
        **view.make_versioned_key(),
        "changes": commit_kind(CommitBuilder(view, client.generate_marker(), client.random)),
    }


async def read_full_thread(client: RaceClient, key: JsonObject) -> ThreadView | None:
    """Read the whole thread. Return None if it does not exist."""
    call = await client.call_with_retry("readThread", {**key, **_FULL_QUERIES})
    return ThreadView.from_read(call.result) if call.result and call.root else None


async def read_random_pages(client: RaceClient, key: JsonObject) -> CallRecord:
    """Read the thread with one of the query shapes that a store may serve by a separate code path."""
    choose = client.random.choice
    queries: JsonObject = _FULL_QUERIES
    if (random_fraction := client.random.random()) < 0.2:
        queries = {}
    elif random_fraction < 0.35:
        queries = {choose(FAMILIES): {"limit": 100}}
    elif random_fraction < 0.5:
        view, order = choose(("raw", "transcript", "context")), choose(("asc", "desc"))
        queries = {"messages": {"limit": choose((1, 3, 100)), "view": view, "order": order}}
    return await client.call("readThread", {**key, **queries})


def get_next_token(read_call: CallRecord, family: str) -> str | None:
    """Return the `nextToken` of the page of `family` that `read_call` returned, if any."""
    token: str | None = (read_call.result or {}).get(family, {}).get("nextToken")
    return token


async def follow_pages(client: RaceClient, key: JsonObject) -> None:
    """Read up to four pages of a random query."""
    choose = client.random.choice
    family = choose(("messages", "messages", *FAMILIES))
    query: JsonObject = {"limit": choose((1, 2, 3)), "order": choose(("asc", "desc"))}
    if family == "messages":
        query["view"] = choose(("raw", "transcript"))
    for _ in range(4):
        call = await client.call("readThread", {**key, family: query})
        if not (token := get_next_token(call, family)):
            return
        query = {**query, "token": token}


async def follow_listing(client: RaceClient, key: JsonObject, **query: Any) -> None:
    """Walk the listing of the scope of `key`, if the provider has the `list` capability."""
    if "list" not in client.race_round.job_context.capabilities:
        return
    choose = client.random.choice
    filters = choose(({}, {"includeHidden": True}, {"includeHidden": True}, {"category": "red"}))
    request = {"scopeKey": key["scopeKey"], **(query or {"limit": choose((2, 3, 100, 100)), **filters})}
    for _ in range(_MAX_PAGES):
        call = await client.call("listThreads", request)
        if not (token := (call.result or {}).get("nextToken")):
            return
        request = {**request, "token": token}


async def populate_thread(client: RaceClient, root: JsonObject, lease_ms: int = 0) -> ThreadView | None:
    """Insert records into every family, and acquire a lease if `lease_ms`. Return None if refused."""
    view = make_populated_view(root, client.generate_marker())
    changes = [records.insert(record) for record in view.messages + view.runs + view.queue]
    changes += [records.acquire(client.generate_marker(), lease_ms)] if lease_ms else []
    call = await client.call_with_retry("commit", {**view.make_versioned_key(), "changes": changes})
    return replace(view, root=call.root) if call.root else None


async def create_populated_thread(
    client: RaceClient, key: JsonObject, lease_ms: int = 0
) -> ThreadView | None:
    """Create and populate a thread. Return None if another client's write won."""
    call = await client.call_with_retry("createThread", make_create_request(client, key))
    return await populate_thread(client, call.root, lease_ms) if call.root else None


async def send_commit(client: RaceClient, view: ThreadView, commit_kind: CommitKind) -> CallRecord:
    """Send a commit of `commit_kind`, or a truncation if the thread is too long."""
    return await client.call(
        "commit", make_commit_request(client, view, limit_thread_growth(view, commit_kind))
    )


def limit_thread_growth(view: ThreadView, commit_kind: CommitKind) -> CommitKind:
    """Return `commit_kind`, or a truncation if `view` has more than `_MAX_MESSAGES` messages."""
    return CommitBuilder.truncate_messages if len(view.messages) > _MAX_MESSAGES else commit_kind


async def fence_pending_commits(client: RaceClient, key: JsonObject) -> None:
    """Write until a write succeeds, after which no earlier indeterminate commit can take effect."""
    for _ in range(_MAX_FENCE_ATTEMPTS):
        if (view := await read_full_thread(client, key)) is None:
            if await create_populated_thread(client, key):
                return
            continue
        commit_kind = limit_thread_growth(
            view, client.random.choice((CommitBuilder.write_all_families, CommitBuilder.append_message))
        )
        if (await client.call_with_retry("commit", make_commit_request(client, view, commit_kind))).root:
            return
