"""Barrier races: clients prepare their requests, then send them together on leaving a barrier."""

from collections.abc import Awaitable, Callable
from functools import partial
from itertools import combinations_with_replacement
from random import Random

from threadstore.conformance.generators.race_commits import (
    ALL_COMMIT_KINDS,
    LEASE_COMMIT_KINDS,
    SHORT_TTL_MS,
    CommitBuilder,
    CommitKind,
    ThreadView,
)
from threadstore.conformance.records import LONG_TTL_MS
from threadstore.conformance.suites.concurrent import client_operations
from threadstore.conformance.suites.concurrent.rounds import RaceClient, RaceRound
from threadstore.schemas.values import JsonObject

_RACES_PER_ROUND = 10
"""At this count, the 18 rounds of "racing pairs of writes" cover all of `_WRITE_PAIRS`."""

WriteKind = CommitKind | str
_WRITE_KINDS: tuple[WriteKind, ...] = (*ALL_COMMIT_KINDS, "delete", "recreate")
_WRITE_PAIRS = list(combinations_with_replacement(_WRITE_KINDS, 2))
"""Every unordered pair of write kinds, including each kind with itself."""


def race_write_pairs(race_round: RaceRound) -> None:
    """Race two or three writes that have the same `expectedVersion`, and a read."""
    pairs = Random(race_round.seed).sample(_WRITE_PAIRS, len(_WRITE_PAIRS))
    plans: list[tuple[JsonObject, list[WriteKind | None]]] = []
    for index in range(_RACES_PER_ROUND):
        pair = pairs[(race_round.index * _RACES_PER_ROUND + index) % len(pairs)]
        assignments = [*pair, race_round.random.choice((*pair, None)), None]
        plans.append(
            (race_round.make_key(f"t{index}"), race_round.random.sample(assignments, len(assignments)))
        )
    views: dict[int, ThreadView | None] = {}

    async def run_client(client: RaceClient) -> None:
        owned_indexes, racing_reads = range(client.index, _RACES_PER_ROUND, 4), []
        for index in owned_indexes:
            key, write_kinds = plans[index]
            needs_live_lease = any(write_kind in LEASE_COMMIT_KINDS for write_kind in write_kinds)
            lease_ms = LONG_TTL_MS if needs_live_lease else client.random.choice((0, SHORT_TTL_MS))
            views[index] = await client_operations.create_populated_thread(client, key, lease_ms)
        await client.wait_at_barrier()
        for index, (key, write_kinds) in enumerate(plans):
            view, write_kind = views[index], write_kinds[client.index]
            send_write = _prepare_write(client, view, write_kind) if view and write_kind else None
            await client.wait_at_barrier()
            if send_write:
                await send_write()
            else:
                racing_reads.append(await client_operations.read_random_pages(client, key))
        await client.wait_at_barrier()
        for racing_read in racing_reads:  # the first read may have cached a stale result
            await client.call(racing_read.operation, racing_read.request)
        for index in owned_indexes:
            await client_operations.read_full_thread(client, plans[index][0])

    race_round.run_clients(*[run_client] * 4)


def _prepare_write(
    client: RaceClient, view: ThreadView, write_kind: WriteKind
) -> Callable[[], Awaitable[object]]:
    if not isinstance(write_kind, str):
        return partial(client.call, "commit", client_operations.make_commit_request(client, view, write_kind))

    async def delete_thread() -> None:
        await client.call("deleteThread", view.make_versioned_key())
        if write_kind == "recreate":
            await client_operations.create_populated_thread(client, view.key)

    return delete_thread


def race_creates(race_round: RaceRound) -> None:
    """Race creates of one key, whose winner commits at once, then race deletes, a commit and creates."""
    keys = [race_round.make_key("t", f"s{index}") for index in range(_RACES_PER_ROUND // 2)]

    async def run_client(client: RaceClient) -> None:
        for key in keys:
            request = client_operations.make_create_request(client, key)
            await client.wait_at_barrier()
            if root := (await client.call("createThread", request)).root:
                await client_operations.send_commit(
                    client, ThreadView(root), CommitBuilder.write_all_families
                )
            await client.wait_at_barrier()
            view = await client_operations.read_full_thread(client, key)
            await client.wait_at_barrier()
            if view and client.index < 2:
                await client.call("deleteThread", view.make_versioned_key())
            elif view and client.index == 2:
                await client_operations.send_commit(client, view, CommitBuilder.append_message)
            await client_operations.create_populated_thread(client, key)

    race_round.run_clients(*[run_client] * 4)
    _read_threads(race_round, keys)


def race_first_and_last_threads(race_round: RaceRound) -> None:
    """Race the first creates in a scope, then race the deletes of its last threads with a create."""
    keys_by_scope = [
        [race_round.make_key(f"t{client_index}", f"s{index}") for client_index in range(3)]
        for index in range(_RACES_PER_ROUND // 2)
    ]

    async def run_client(client: RaceClient) -> None:
        for index, keys in enumerate(keys_by_scope):
            key, creates_late = keys[client.index], client.index == index % 3
            request = client_operations.make_create_request(client, key)
            await client.wait_at_barrier()
            root = None if creates_late else (await client.call("createThread", request)).root
            await client.wait_at_barrier()
            if client.index == 0:
                await client_operations.follow_listing(client, key, limit=10)
            await client.wait_at_barrier()
            if root:
                await client.call("deleteThread", ThreadView(root).make_versioned_key())
            elif creates_late:
                await client.call("createThread", request)
            await client.wait_at_barrier()
            await client_operations.read_full_thread(client, key)
            if creates_late:
                await client_operations.follow_listing(client, key, limit=10)

    race_round.run_clients(*[run_client] * 3)


def race_listing_and_write(race_round: RaceRound) -> None:
    """Race two listings of a scope with a write that deletes, reorders or hides one of its threads."""
    keys = [race_round.make_key(f"t{index}") for index in range(9)]
    views: list[ThreadView] = []

    async def create_threads(client: RaceClient) -> None:
        for key in keys:
            if root := (
                await client.call_with_retry(
                    "createThread", client_operations.make_create_request(client, key)
                )
            ).root:
                views.append(ThreadView(root))

    async def run_writer(client: RaceClient) -> None:
        for view in client.random.sample(views, len(views))[:6]:
            send_write = _prepare_write(
                client, view, client.random.choice(("delete", "delete", CommitBuilder.set_list_filters))
            )
            await client.wait_at_barrier()
            await send_write()

    async def run_reader(client: RaceClient) -> None:
        for _ in views[:6]:
            await client.wait_at_barrier()
            await client_operations.follow_listing(client, keys[0], limit=client.random.choice((4, 100, 100)))

    race_round.run_clients(create_threads)
    race_round.run_clients(run_writer, run_reader, run_reader)


def _read_threads(race_round: RaceRound, keys: list[JsonObject]) -> None:
    async def run_reader(client: RaceClient) -> None:
        for key in keys:
            await client_operations.read_full_thread(client, key)

    race_round.run_clients(run_reader)
