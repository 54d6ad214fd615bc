"""Cancels the commits of an async Python provider at random suspension points."""

import asyncio
from collections.abc import Awaitable, Generator
from functools import partial
from typing import Any

from threadstore.conformance.generators.race_commits import ALL_COMMIT_KINDS, CommitBuilder
from threadstore.conformance.suites.concurrent import client_operations
from threadstore.conformance.suites.concurrent.rounds import CallCancelled, RaceClient, RaceRound

_COMMITS_PER_CLIENT = 8
"""Each commit is cancelled at one random suspension point, so more commits cover more points."""
_COMMIT_KINDS = (*ALL_COMMIT_KINDS, *[CommitBuilder.write_all_families, CommitBuilder.admit_item] * 6)


class _SuspensionCounter:
    """Wraps an awaitable, and sets `target_reached` when it has suspended `target_count` times or ended."""

    def __init__(self, awaitable: Awaitable[Any], target_count: int) -> None:
        self._iterator = awaitable.__await__()
        self._target_count = target_count
        self.suspension_count = 0
        self.target_reached = asyncio.Event()

    def __await__(self) -> Generator[Any, None, Any]:
        resume = self._iterator.__next__
        try:
            while True:
                awaited = resume()
                self.suspension_count += 1
                if self.suspension_count == self._target_count:
                    self.target_reached.set()
                try:
                    yield awaited
                    resume = self._iterator.__next__
                except BaseException as error:
                    resume = partial(self._iterator.throw, error)
        except StopIteration as stop:
            return stop.value
        finally:
            self.target_reached.set()


def run_cancellations(race_round: RaceRound) -> None:
    """Cancel commits in flight, and check the state that each leaves.

    Odd rounds use three clients, so that commits are also cancelled while they wait for each other.
    """
    client_count = 3 if race_round.index % 2 else 1
    keys = [race_round.make_key(f"t{index}") for index in range(client_count + 1)]
    max_suspensions = 3

    async def cancel_in_flight(client: RaceClient, awaitable: Awaitable[Any]) -> Any:
        nonlocal max_suspensions
        counter = _SuspensionCounter(awaitable, client.random.randint(1, max_suspensions + 1))
        task = asyncio.ensure_future(counter)
        try:
            await counter.target_reached.wait()
            if client.random.random() < 0.3:
                await client.pause()  # let the awaited operation start
        finally:
            was_cancelled = task.cancel()
        race_round.job_context.results.figures["cancellations"] += was_cancelled
        await asyncio.wait([task])
        if was_cancelled and (task.cancelled() or task.exception()):
            raise CallCancelled
        if not was_cancelled:
            max_suspensions = max(counter.suspension_count, max_suspensions * 3 // 4, 1)
        return task.result()

    async def run_client(client: RaceClient) -> None:
        key, unrelated_key = keys[client.index], keys[-1]
        wrap_call = partial(cancel_in_flight, client) if race_round.injects_faults else None
        await client_operations.create_populated_thread(client, key)
        for _ in range(_COMMITS_PER_CLIENT if client_count > 1 else 2 * _COMMITS_PER_CLIENT):
            if view := await client_operations.read_full_thread(client, key):
                commit_kind = client_operations.limit_thread_growth(view, client.random.choice(_COMMIT_KINDS))
                await client.call(
                    "commit", client_operations.make_commit_request(client, view, commit_kind), wrap_call
                )
            # A later write on any thread may publish partial changes, or block on a leaked lock.
            await client_operations.fence_pending_commits(
                client, client.random.choice((key, key, unrelated_key))
            )
        await client_operations.fence_pending_commits(client, key)
        await client.wait_at_barrier()
        await client_operations.read_full_thread(client, key)
        await client_operations.follow_listing(client, key, limit=100)

    race_round.run_clients(*[run_client] * client_count)
