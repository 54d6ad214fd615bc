"""Stress workloads: writers read and write in a loop, while readers read concurrently."""

from collections.abc import Awaitable, Callable, Sequence

from threadstore.conformance import records
from threadstore.conformance.generators.race_commits import (
    ALL_COMMIT_KINDS,
    EDIT_COMMIT_KINDS,
    LEASE_COMMIT_KINDS,
    QUEUE_COMMIT_KINDS,
    CommitBuilder,
    CommitKind,
)
from threadstore.conformance.records import LONG_TTL_MS
from threadstore.conformance.suites.concurrent import client_operations
from threadstore.conformance.suites.concurrent.rounds import ClientScript, RaceClient, RaceRound
from threadstore.schemas.values import JsonObject

ClientOperation = Callable[[RaceClient, JsonObject], Awaitable[object]]

_STEPS_PER_WRITER = 10
"""More writes overlap more often, but make the history slower to check."""


def stress_commits(race_round: RaceRound) -> None:
    """Race commits of every kind on one thread with random reads."""
    _run_stress_workload(
        race_round,
        [race_round.make_key("t")],
        _make_write_operation(ALL_COMMIT_KINDS),
        [client_operations.read_random_pages] * 2,
    )


def stress_admissions(race_round: RaceRound) -> None:
    """Race queue changes and admissions with full reads."""
    commit_kinds = (
        *QUEUE_COMMIT_KINDS,
        CommitBuilder.admit_item,
        CommitBuilder.admit_item,
        CommitBuilder.enqueue_item,
    )
    _run_stress_workload(
        race_round,
        [race_round.make_key("t")],
        _make_write_operation(commit_kinds),
        [client_operations.read_full_thread] * 2,
        writer_count=2,
    )


def stress_paging(race_round: RaceRound) -> None:
    """Race edits and occasional deletes with page walks."""
    commit_kinds = (
        *EDIT_COMMIT_KINDS,
        CommitBuilder.append_message,
        CommitBuilder.write_all_families,
        CommitBuilder.admit_item,
    )
    _run_stress_workload(
        race_round,
        [race_round.make_key("t")],
        _make_write_operation(commit_kinds, delete_probability=0.05),
        [client_operations.follow_pages] * 2,
        writer_count=2,
    )


def stress_lifecycles(race_round: RaceRound) -> None:
    """Race deletes and creates of one thread with commits and reads."""
    _run_stress_workload(
        race_round,
        [race_round.make_key("t")],
        _make_write_operation(
            (CommitBuilder.write_all_families, CommitBuilder.append_message), delete_probability=0.5
        ),
        [client_operations.read_random_pages] * 2,
    )


def stress_leases(race_round: RaceRound) -> None:
    """Race takeovers of leases that last 1 or 2 ms, while the clock advances."""
    write_operation = _make_write_operation(
        (
            CommitBuilder.acquire_lease,
            CommitBuilder.acquire_lease,
            *LEASE_COMMIT_KINDS,
            CommitBuilder.release_lease,
        )
    )
    _run_stress_workload(
        race_round,
        [race_round.make_key("t")],
        write_operation,
        [_advance_clock if _uses_stopped_clock(race_round) else client_operations.read_random_pages],
    )


def stress_clock_order(race_round: RaceRound) -> None:
    """Race commits that expect a future version.

    Only such a commit can read the clock before its predecessor does, and still succeed.
    """
    key = race_round.make_key("t")
    roots: list[JsonObject] = []

    async def set_up_threads(client: RaceClient) -> None:
        if view := await client_operations.create_populated_thread(client, key, LONG_TTL_MS):
            roots.append(view.root)

    async def renew_lease(client: RaceClient) -> None:
        for _ in range(_STEPS_PER_WRITER if roots and "lease" in roots[0] else 0):
            if _uses_stopped_clock(race_round):
                await _advance_clock(client, key)
            version, lease_id = roots[-1]["version"], roots[0]["lease"]["leaseId"]
            version = {**version, "revision": version["revision"] + client.random.choice((0, 1))}
            reacquire_changes = [records.release(lease_id), records.acquire(lease_id)]
            changes = client.random.choice(([records.renew(lease_id)], reacquire_changes))
            call = await client.call("commit", {**key, "expectedVersion": version, "changes": changes})
            if call.root and call.root["version"]["revision"] > roots[-1]["version"]["revision"]:
                roots.append(call.root)
            await client.pause()

    race_round.run_clients(set_up_threads)
    race_round.run_clients(*[renew_lease] * 6)


def _uses_stopped_clock(race_round: RaceRound) -> bool:
    return "clock" in race_round.job_context.capabilities and race_round.index % 3 != 2


async def _advance_clock(client: RaceClient, key: JsonObject) -> None:
    await client.call("advanceClock", {"scopeKey": key["scopeKey"], "ms": 1})


def stress_connection_pool(race_round: RaceRound) -> None:
    """Make more concurrent calls than a small pool has connections."""
    keys = [race_round.make_key(f"t{index}") for index in range(4)]
    write_operation = _make_write_operation(
        (*EDIT_COMMIT_KINDS, CommitBuilder.admit_item, CommitBuilder.fail_after_writes)
    )

    async def run_client(client: RaceClient) -> None:
        for _ in range(3):
            await client.wait_at_barrier()
            await write_operation(client, keys[client.index % len(keys)])

    race_round.run_clients(*[run_client] * 12)


def stress_listings(race_round: RaceRound) -> None:
    """Race listings of a scope with updates, deletes and creates of some of its threads."""
    keys = [race_round.make_key(f"t{index}") for index in range(7)]
    write_operation = _make_write_operation(
        (
            CommitBuilder.set_list_filters,
            CommitBuilder.set_list_filters,
            CommitBuilder.set_title,
            CommitBuilder.fail_after_writes,
        ),
        delete_probability=0.3,
    )
    _run_stress_workload(
        race_round,
        keys[1::2],
        write_operation,
        [client_operations.follow_listing] * 2,
        idle_keys=keys[::2],
        has_key_per_writer=True,
    )


def stress_independent_threads(race_round: RaceRound) -> None:
    """Give each writer its own thread, so that only state that threads share in the store can conflict."""
    keys = [race_round.make_key(thread_id, scope) for scope in "ab" for thread_id in "tu"]
    write_operation = _make_write_operation(
        (*ALL_COMMIT_KINDS, *[CommitBuilder.fail_after_writes] * 5), delete_probability=0.1
    )
    _run_stress_workload(
        race_round,
        keys,
        write_operation,
        [client_operations.read_random_pages],
        writer_count=4,
        has_key_per_writer=True,
    )


def _make_write_operation(
    commit_kinds: Sequence[CommitKind], delete_probability: float = 0
) -> ClientOperation:
    async def write_thread(client: RaceClient, key: JsonObject) -> None:
        if (view := await client_operations.read_full_thread(client, key)) is None:
            await client_operations.create_populated_thread(client, key)
        elif client.random.random() < delete_probability:
            await client.call("deleteThread", view.make_versioned_key())
        else:
            await client_operations.send_commit(client, view, client.random.choice(commit_kinds))

    return write_thread


def _run_stress_workload(
    race_round: RaceRound,
    keys: Sequence[JsonObject],
    write_operation: ClientOperation,
    read_operations: Sequence[ClientOperation],
    *,
    writer_count: int = 3,
    idle_keys: Sequence[JsonObject] = (),
    has_key_per_writer: bool = False,
) -> None:
    """Populate the threads, run the writers and readers concurrently, then read the final state."""
    all_keys = sorted([*keys, *idle_keys], key=lambda key: key["threadId"])
    step_counts = [0] * writer_count

    async def set_up_threads(client: RaceClient) -> None:
        for key in all_keys:
            await client_operations.create_populated_thread(client, key)

    async def run_writer(client: RaceClient) -> None:
        for _ in range(_STEPS_PER_WRITER):
            await write_operation(client, keys[client.index if has_key_per_writer else 0])
            step_counts[client.index] += 1

    def make_reader(read_operation: ClientOperation) -> ClientScript:
        async def run_reader(client: RaceClient) -> None:
            for _ in range(2 * _STEPS_PER_WRITER):
                await read_operation(client, client.random.choice(keys))
                if min(step_counts) == _STEPS_PER_WRITER:
                    return
                await client.pause()

        return run_reader

    async def check_final_state(client: RaceClient) -> None:
        for key in all_keys:
            await client_operations.read_full_thread(client, key)
        await client_operations.follow_listing(client, keys[0], limit=100, includeHidden=True)
        for key in keys:
            await client_operations.fence_pending_commits(client, key)

    race_round.run_clients(set_up_threads)
    race_round.run_clients(*[run_writer] * writer_count, *map(make_reader, read_operations))
    race_round.run_clients(check_final_state)
