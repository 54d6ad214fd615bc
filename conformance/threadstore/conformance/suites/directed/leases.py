"""`lease.*` except `lease.clock`: acquiring, renewing, releasing and fencing."""

from collections.abc import Callable
from itertools import product
from typing import Any

from threadstore.conformance.execution.context import JobContext
from threadstore.conformance.records import (
    HOUR_MS,
    acquire,
    insert,
    message,
    release,
    renew,
    require,
    truncate,
    update,
)
from threadstore.conformance.rules import Rule
from threadstore.conformance.suites.directed.clients import StoreClient, ThreadClient
from threadstore.conformance.suites.directed.registry import check
from threadstore.schemas import format_time, parse_time
from threadstore.schemas.operations import MAX_TTL_MS
from threadstore.schemas.values import JsonObject

_HOLDER_CHANGES = (renew, release, require)


def _list_clock_modes(job_context: JobContext) -> list[str]:
    return ["real", "stopped"] if "clock" in job_context.capabilities else ["real"]


def _create_thread_with_clock(client: StoreClient, clock_mode: str) -> ThreadClient:
    if clock_mode == "stopped":
        client.advance_clock(0)
    return client.create_thread()


def _add_ms(time: str, ms: int) -> str:
    return format_time(parse_time(time) + ms)


@check(Rule.LEASE_EXCLUSIVE, [(HOUR_MS + 1, None), (MAX_TTL_MS, "r"), (7_200_999.0, None)])
def live_lease_blocks_acquisition(client: StoreClient, case: tuple[Any, str | None]) -> None:
    ttl_ms, run_id = case
    thread = client.create_thread()
    thread.insert_records("runs", "r", "s")
    root = thread.commit(acquire("l", ttl_ms, run_id))
    kind = {"kind": "run", "runId": "r"} if run_id else {"kind": "admin"}
    now = root["updatedAt"]
    client.expect_equal(
        root["lease"], {**kind, "leaseId": "l", "acquiredAt": now, "expiresAt": _add_ms(now, int(ttl_ms))}
    )
    for lease_id, other_run_id in product(("l", "other"), (None, "r", "s")):
        thread.expect_commit_refusal("lease_held", acquire(lease_id, run_id=other_run_id))
    client.expect_equal(thread.read_root(), root)
    thread.commit(release("l"))
    thread.expect_commit_refusal("lease_held", acquire("one"), acquire("two"))


@check(Rule.LEASE_EXCLUSIVE, _list_clock_modes)
def acquisition_replaces_expired_lease(client: StoreClient, clock_mode: str) -> None:
    thread = _create_thread_with_clock(client, clock_mode)
    thread.insert_records("runs", "r")
    thread.commit(acquire("l", 1, "r"))
    for lease_id in ("l", "other"):
        thread.await_expiry()
        root = thread.commit(acquire(lease_id, 1))
        now = root["updatedAt"]
        client.expect_equal(
            root["lease"],
            {"kind": "admin", "leaseId": lease_id, "acquiredAt": now, "expiresAt": _add_ms(now, 1)},
        )


@check(Rule.LEASE_EXPIRY, _list_clock_modes)
def expired_lease_remains_but_is_unusable(client: StoreClient, clock_mode: str) -> None:
    thread = _create_thread_with_clock(client, clock_mode)
    lease = thread.commit(acquire("l", 1))["lease"]
    thread.await_expiry()
    for change in _HOLDER_CHANGES:
        thread.expect_commit_refusal("lease_lost", change("l"))
    client.expect_equal(thread.read_root().get("lease"), lease)
    client.expect_equal(thread.populate_families("a").get("lease"), lease)
    client.expect_equal(thread.commit(update(status="idle")).get("lease"), lease)
    client.expect_equal(
        "lease" in thread.commit(acquire("other"), release("other")), False, "whether the root has a lease"
    )


@check(
    Rule.LEASE_EXPIRY,
    list(product((renew, release, require, acquire), (1, 1500, MAX_TTL_MS))),
    needs=("clock",),
)
def lease_expires_at_exact_time(client: StoreClient, case: tuple[Callable[[str], JsonObject], int]) -> None:
    change, ttl_ms = case
    client.advance_clock(0)
    live, expired = client.create_thread("live"), client.create_thread("expired")
    for thread in (live, expired):
        thread.commit(acquire("l", ttl_ms))
    client.advance_clock(ttl_ms - 1)
    if change is acquire:
        live.expect_commit_refusal("lease_held", acquire("other"))
        client.advance_clock(1)
        expired.commit(acquire("other"))
    else:
        live.commit(change("l"))
        client.advance_clock(1)
        expired.expect_commit_refusal("lease_lost", change("l"))


@check(Rule.LEASE_EXPIRY)
def lease_expires_on_real_clock(client: StoreClient) -> None:
    """Bound each commit's time by two reads. Both outcomes are valid only if the bounds span the expiry."""
    threads = [client.create_thread(name) for name in ("fenced", "contested", "renewed")]
    fenced, contested, renewed = threads
    ttl_ms = 300 if client.profile.scale_factor >= 1 else 60
    for thread in threads:
        thread.commit(acquire("l", ttl_ms))
    for attempt in range(6):
        client.sleep(ttl_ms // 6)
        fenced.read_root()
        client.allow_refusal("lease_lost", "commit", fenced.make_commit_request(require("l")))
        client.allow_refusal(
            "lease_held", "commit", contested.make_commit_request(acquire("other"), release("other"))
        )
        client.allow_refusal(
            "lease_lost", "commit", renewed.make_commit_request(renew("l", ttl_ms // 2 - attempt))
        )
        fenced.read_root()
    fenced.await_expiry()
    fenced.expect_commit_refusal("lease_lost", require("l"))


@check(Rule.LEASE_HOLDER, _list_clock_modes)
def renewal_changes_only_expiry(client: StoreClient, clock_mode: str) -> None:
    thread = _create_thread_with_clock(client, clock_mode)
    thread.insert_records("runs", "r")
    lease = thread.commit(acquire("l", 2 * HOUR_MS, "r"))["lease"]
    thread.await_tick()
    for ttl_ms in (MAX_TTL_MS, HOUR_MS, 1):
        root = thread.commit(renew("l", ttl_ms))
        client.expect_equal(root["lease"], {**lease, "expiresAt": _add_ms(root["updatedAt"], ttl_ms)})
    thread.await_expiry()
    thread.commit(acquire("other"))
    thread.expect_commit_refusal("lease_lost", release("l"))


@check(Rule.LEASE_HOLDER)
def only_holder_renews_or_releases(client: StoreClient) -> None:
    thread = client.create_thread()
    thread.insert_records("runs", "r")
    for change in (renew, release):
        thread.expect_commit_refusal("lease_lost", change("l"))
    thread.commit(acquire("l", run_id="r"))
    for change, wrong_lease_id in product((renew, release), ("other", "r")):
        thread.expect_commit_refusal("lease_lost", change(wrong_lease_id))
    client.expect_equal("lease" in thread.commit(release("l")), False, "whether the root has a lease")
    for change in (renew, release):
        thread.expect_commit_refusal("lease_lost", change("l"))
    thread.commit(acquire("l"))


@check(Rule.LEASE_FENCE, [None, "r"])
def fence_applies_only_when_requested(client: StoreClient, run_id: str | None) -> None:
    thread = client.create_thread()
    write = insert(message(thread.key, "m"))
    thread.expect_commit_refusal("lease_lost", require("l"), write)
    thread.insert_records("runs", "r")
    lease = thread.commit(acquire("l", run_id=run_id))["lease"]
    thread.await_tick()
    thread.expect_commit_refusal("lease_lost", require("other"), write)
    thread.expect_commit_refusal("lease_lost", write, require("l"), require("other"))
    client.expect_equal(thread.commit(require("l"), write)["lease"], lease)
    thread.populate_families("unfenced")
    thread.commit(update(status="waiting"), truncate("messages", "unfenced"))
    thread.expect_ids("messages", "m")
