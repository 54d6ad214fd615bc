"""`lease.clock`: every time that a provider returns comes from one clock, read once per operation."""

from threadstore.conformance.records import (
    HOUR_MS,
    acquire,
    delete,
    insert,
    message,
    release,
    renew,
    replace,
    require,
    run,
    truncate,
    update,
)
from threadstore.conformance.rules import Rule
from threadstore.conformance.suites.directed.clients import StoreClient
from threadstore.conformance.suites.directed.registry import check
from threadstore.schemas import format_time, now_ms, parse_time

_MAX_CLOCK_SKEW_MS = 120_000
"""`advice.clock-skew` is for a difference of minutes, which the latency of a read does not explain."""


@check(Rule.LEASE_CLOCK)
def writes_and_reads_use_one_clock(client: StoreClient) -> None:
    """Surround writes with reads, so that the oracle bounds each `updatedAt` by two `observedAt` values."""
    older_thread = client.create_thread("older")
    thread = client.bind_thread(client.make_key())
    if abs(parse_time(older_thread.read()["observedAt"]) - now_ms()) > _MAX_CLOCK_SKEW_MS:
        client.session.results.advice.add("advice.clock-skew")
    client.sleep(3)
    thread.read_root()
    thread.create()
    thread.read_root()
    older_thread.read_root()
    client.sleep(3)
    thread.commit(update())
    older_thread.read_root()
    # Rapid commits expose a provider that sets each `updatedAt` 1 ms after the previous one.
    for _ in range(30):
        thread.commit(update())
    thread.read_root()


@check(Rule.LEASE_CLOCK)
def commit_uses_one_timestamp(client: StoreClient) -> None:
    thread = client.create_thread()
    for commit_index in range(3):
        # Enough changes for the clock to tick between the first change and the last.
        inserts = [
            insert(message(thread.key, f"m{commit_index}-{index}"))
            for index in range(min(900, client.profile.scale_count(300)))
        ]
        root = thread.commit(acquire("l", 1), *inserts, require("l"), renew("l", HOUR_MS))
        lease, now = root["lease"], parse_time(root["updatedAt"])
        client.expect_equal(
            [parse_time(lease["acquiredAt"]), parse_time(lease["expiresAt"])], [now, now + HOUR_MS]
        )
        thread.commit(release("l"))


@check(Rule.VERSION_ADVANCE)
def every_change_type_sets_update_time(client: StoreClient) -> None:
    thread = client.create_thread()
    key = thread.key
    thread.populate_families("a", "b")
    changes = [insert(message(key, "c")), update(), acquire("l"), require("l"), replace(run(key, "a"))]
    changes += [renew("l"), release("l"), delete("queuedItems", "a"), truncate("messages", "a")]
    for change in changes:
        previous_updated_at = thread.read_root()["updatedAt"]
        thread.await_tick()
        client.expect_equal(
            thread.commit(change)["updatedAt"] > previous_updated_at, True, "whether updatedAt has increased"
        )
    thread.read_root()


@check(Rule.LEASE_CLOCK, needs=("clock",))
def stopped_clock_advances_only_on_request(client: StoreClient) -> None:
    thread = client.bind_thread(client.make_key())
    client.advance_clock(0)
    now = parse_time(thread.read()["observedAt"])
    for ms in (0, 1, 999, 24 * HOUR_MS):
        client.sleep(2)
        client.advance_clock(ms)
        now += ms
        client.expect_equal(thread.read()["observedAt"], format_time(now))
        client.expect_equal(thread.create().read_root()["createdAt"], format_time(now))
        for _ in range(2):
            client.expect_equal(thread.commit(update())["updatedAt"], format_time(now))
        thread.delete()


@check(Rule.LEASE_CLOCK, needs=("clock",))
def other_scopes_use_real_clock(client: StoreClient) -> None:
    advanced_thread, other_thread = client.create_thread(), client.create_thread(scope="b")
    other_thread.commit(acquire("l", 12 * HOUR_MS))
    start_ms = parse_time(advanced_thread.read()["observedAt"])
    client.advance_clock(24 * HOUR_MS)
    elapsed_days = [
        round((parse_time(thread.read()["observedAt"]) - start_ms) / HOUR_MS / 24)
        for thread in (advanced_thread, other_thread)
    ]
    client.expect_equal(elapsed_days, [1, 0], "the number of days by which each scope's clock has moved")
    other_thread.commit(require("l"))
    client.advance_clock(0, scope="c")
    other_thread.await_tick()
