"""`list.*`: which threads a listing has, and in what order."""

from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any

from threadstore.conformance.generators.ids import INVALID_TOKENS
from threadstore.conformance.oracle.steps import (
    Token,
)
from threadstore.conformance.records import acquire, delete, insert, message, record, require, update, usage
from threadstore.conformance.rules import Rule
from threadstore.conformance.suites.directed.clients import ExpectationError, StoreClient, ThreadClient
from threadstore.conformance.suites.directed.paging import read_partial_page
from threadstore.conformance.suites.directed.registry import check
from threadstore.schemas import FAMILIES
from threadstore.schemas.operations import MAX_PAGE_LIMIT
from threadstore.schemas.values import JsonObject


def _create_threads_in_order(client: StoreClient, names: str, **fields: Any) -> dict[str, ThreadClient]:
    """Create one thread per character of `names`, with strictly increasing `updatedAt`."""
    if "clock" in client.capabilities:
        client.advance_clock(0)
    threads = {}
    for name in names:
        threads[name] = client.create_thread(name, **fields)
        threads[name].await_tick()
    return threads


def _read_first_token(client: StoreClient, **request: Any) -> Token:
    if not (token := client.list_page(limit=1, **request)[1]):
        raise ExpectationError("a page of listThreads has no nextToken, though more threads remain", [])
    return token


@check(Rule.LIST_SELECT)
def every_filter_applies(client: StoreClient) -> None:
    client.expect_equal(client.list_thread_names(), [])
    a = client.create_thread("a", agent="x", category="one", parentThreadId="p")
    b = client.create_thread("b", agent="x", category="two")
    client.create_thread("c", agent="y", category="one", parentThreadId="q")
    d = client.create_thread("d", agent="x", category="one", parentThreadId="p", listVisibility="hidden")
    client.create_thread("e", agent="y")
    client.create_thread("elsewhere", scope="b", agent="x", category="one", parentThreadId="p")

    def expect_names(names: str, **filters: Any) -> None:
        for limit in (1, MAX_PAGE_LIMIT):
            client.expect_equal(
                sorted(client.list_thread_names(limit=limit, **filters)), list(names), "the set of threads"
            )

    expect_names("abce")
    expect_names("abce", includeHidden=False)
    expect_names("abcde", includeHidden=True)
    expect_names("ab", agent="x")
    expect_names("ac", category="one")
    expect_names("a", parentThreadId="p")
    expect_names("ad", parentThreadId="p", includeHidden=True)
    expect_names("c", agent="y", category="one")
    expect_names("", agent="y", category="one", parentThreadId="p")
    expect_names("", category="missing")
    a.commit(update("category"))
    b.commit(update(category="one", listVisibility="hidden"))
    d.commit(update(listVisibility="visible"))
    expect_names("cd", category="one")
    expect_names("bcd", category="one", includeHidden=True)
    d.delete()
    expect_names("ace")
    d.create(agent="y")
    expect_names("a", agent="x")


@check(Rule.LIST_SELECT, ["visible", "hidden"])
def listings_reflect_every_write(client: StoreClient, visibility: str) -> None:
    parent = client.create_thread("parent", agent="x", listVisibility=visibility)
    filters = {"agent": "x", "category": "x", "parentThreadId": parent.key["threadId"]}
    thread = client.create_thread(**filters, listVisibility=visibility)
    opposite = "hidden" if visibility == "visible" else "visible"
    writes: list[Callable[[], object]] = [
        *(partial(thread.commit, change) for change in (update("category"), update(category="x"), update())),
        *(
            partial(thread.commit, update(listVisibility=new_visibility))
            for new_visibility in (opposite, visibility)
        ),
        partial(
            thread.expect_commit_refusal,
            "invalid",
            update(category="y", listVisibility=opposite),
            delete("runs", "missing"),
        ),
        parent.delete,
        thread.delete,
        partial(thread.create, agent="y"),
    ]
    for write in writes:
        write()
        for include_hidden, field in product((False, True), (None, *filters)):
            client.list_threads(
                includeHidden=include_hidden, limit=5.0, **({field: filters[field]} if field else {})
            )


@check(Rule.LIST_ORDER)
def insert_in_any_family_lists_thread_first(client: StoreClient) -> None:
    threads = _create_threads_in_order(client, "ab")
    for index, family in enumerate(FAMILIES * 2):
        name = "ab"[index % 2]
        threads[name].commit(insert(record(family, threads[name].key, "n")))
        threads[name].await_tick()
        client.expect_equal(client.list_thread_names()[0], name)


@check(Rule.LIST_SELECT)
def listing_returns_complete_root(client: StoreClient) -> None:
    thread = client.create_thread(privateMetadata={"k": "v"}, title={"text": "Hi", "source": "user"})
    thread.populate_families("a")
    root = thread.commit(acquire("l", 1, "a"), update(error={"code": "a", "message": "b"}, usage=usage(3)))
    client.expect_equal(client.list_threads(), [root])
    thread.await_expiry()
    client.expect_equal(client.list_threads(), [root])


@check(Rule.LIST_ORDER)
def latest_updated_thread_is_listed_first(client: StoreClient) -> None:
    threads = _create_threads_in_order(client, "bca")
    for limit in (1, 2, 3):
        client.expect_equal(client.list_thread_names(limit=limit), ["a", "c", "b"])
    for name, change in (("b", insert(message(threads["b"].key, "m"))), ("c", acquire("l"))):
        threads[name].commit(change)
        threads[name].await_tick()
    threads["a"].expect_commit_refusal("invalid", delete("runs", "missing"))
    threads["a"].read_root()
    client.expect_equal(client.list_thread_names(limit=2), ["c", "b", "a"])


@check(Rule.LIST_ORDER)
def ties_are_neither_skipped_nor_repeated(client: StoreClient) -> None:
    if "clock" in client.capabilities:
        client.advance_clock(0)
    names = [f"t{index * 7 % 24}" for index in range(24)]
    for name in names:
        client.create_thread(name)
    for limit in (1, 2, 5, 24):
        client.expect_equal(sorted(client.list_thread_names(limit=limit)), sorted(names))


@check(Rule.LIST_ORDER, list(product(["commit to", "delete", "hide", "recreate"], "abc")), is_sampled=True)
def listing_token_survives_any_write(client: StoreClient, case: tuple[str, str]) -> None:
    """Resume from a token that was issued after threads a and b were returned."""
    write, name = case
    threads = _create_threads_in_order(client, "dcba")
    token = client.list_page(limit=1, token=_read_first_token(client))[1]
    if write == "commit to":
        threads[name].commit(update())
        client.create_thread("new")
    elif write == "hide":
        threads[name].commit(update(listVisibility="hidden"))
    else:
        threads[name].delete()
    if write == "recreate":
        threads[name].create()
    remaining_names = [
        listed_name
        for listed_name in client.list_thread_names(limit=1, token=token)
        if listed_name not in (name, "new")
    ]
    client.expect_equal(remaining_names, [listed_name for listed_name in "cd" if listed_name != name])


@check(Rule.LIST_ORDER, ["agent", "category", "parentThreadId", "includeHidden"])
def filtered_listing_resumes_after_deleted_thread(client: StoreClient, field: str) -> None:
    filters = {field: True if field == "includeHidden" else "x"}
    threads = {
        name: client.create_thread(name, agent="x", category="x", parentThreadId="x") for name in "abcd"
    }
    client.list_page(limit=1, token=_read_first_token(client, **filters), **filters)
    (first,), token = client.list_page(limit=1, **filters)
    threads.pop(first["threadId"][0]).delete()
    client.expect_equal(sorted(client.list_thread_names(limit=1, token=token, **filters)), list(threads))


@check(Rule.LIST_ORDER)
def token_is_bound_to_listing(client: StoreClient) -> None:
    fields = {"agent": "x", "category": "x", "parentThreadId": "x"}
    for name, scope in product("abc", "ab"):
        client.create_thread(name, scope, **fields)
    listings: list[JsonObject] = [
        {},
        {"includeHidden": True},
        {"scopeKey": client.make_key(scope="b")["scopeKey"]},
        fields,
    ]
    listings += [{field: "x"} for field in fields]
    for listing in listings:
        token = _read_first_token(client, **listing)
        for other in (*listings, *({field: "y"} for field in fields)):
            if other != listing:
                client.expect_refusal(
                    "invalid_token",
                    "listThreads",
                    {"scopeKey": client.scope, "limit": 1, "token": token, **other},
                )
    for issuing_fields, resuming_fields in product(({}, {"includeHidden": False}), repeat=2):
        token = _read_first_token(client, **issuing_fields)
        for _ in range(2):
            client.expect_equal(
                len(client.list_threads(limit=1, token=token, **resuming_fields)),
                2,
                "the number of remaining threads",
            )
    client.allow_refusal(
        "invalid_token", "listThreads", {"scopeKey": client.scope, "limit": 2, "token": token}
    )
    thread = client.bind_thread(client.make_key("a"))
    thread.insert_records("runs", "a", "b")
    client.expect_refusal("invalid_token", "readThread", {**thread.key, "runs": {"limit": 1, "token": token}})
    for invalid_token in (*INVALID_TOKENS, read_partial_page(thread, "runs", limit=1)[1]):
        client.expect_refusal(
            "invalid_token", "listThreads", {"scopeKey": client.scope, "limit": 1, "token": invalid_token}
        )


@check(Rule.LIST_SELECT, is_expensive=True)
def large_scope_is_listed_completely(client: StoreClient) -> None:
    rare_fields = dict.fromkeys(("agent", "category", "parentThreadId"), "rare")
    oldest = client.create_thread("oldest", **rare_fields)
    oldest.populate_families("a")
    oldest.commit(acquire("l"))
    # 1030 exceeds `MAX_PAGE_LIMIT`, and the cap bounds the run time.
    thread_count = min(client.profile.scale_count(1030), 3000)
    # Each of these threads fails exactly one filter of the last listing.
    for index in range(thread_count):
        client.create_thread(
            f"n{index}", **{**rare_fields, [*rare_fields, "listVisibility"][index % 4]: "hidden"}
        )
    for limit in (MAX_PAGE_LIMIT, 101):
        names = client.list_thread_names(limit=limit, includeHidden=True)
        client.expect_equal(len(set(names)), thread_count + 1, "the number of threads")
    client.expect_equal(client.list_thread_names(limit=1, **rare_fields), ["oldest"])
    oldest.check_full_thread()
    oldest.commit(require("l"))
