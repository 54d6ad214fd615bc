"""Bugs of async stores."""

import asyncio
from dataclasses import replace
from typing import Any

from threadstore.conformance.rules import Rule
from threadstore.conformance.selftest.race_mutants.bases import AsyncLockedStore
from threadstore.conformance.selftest.registry import race_mutant
from threadstore.schemas.values import JsonObject


@race_mutant(Rule.CONCURRENT_LINEARIZABLE)
class AwaitAfterCheck(AsyncLockedStore):
    """A commit yields to the loop once between its check and its write."""

    async def _execute_commit(self, request: JsonObject) -> Any:
        state = self._store._plan_commit(request)
        await asyncio.sleep(0)
        return self._store._save(state)


@race_mutant(Rule.CONCURRENT_CANCEL)
class NoRollbackOnCancel(AsyncLockedStore):
    """The rollback is under `except Exception`, which does not catch a cancellation."""

    async def _execute_commit(self, request: JsonObject) -> Any:
        async with self._lock:
            await asyncio.sleep(0)
            old_state = self._store._require_state_at_version(request)
            new_state = self._store._plan_commit(request)
            try:
                self._store._save(replace(new_state, root=old_state.root))
                await asyncio.sleep(0)
                return self._store._save(new_state)
            except Exception:
                self._store._save(old_state)
                raise


@race_mutant(Rule.CONCURRENT_CANCEL)
class CancelKeepsLock(AsyncLockedStore):
    """The first await after acquiring the lock is outside the `try` that releases it."""

    async def _execute_commit(self, request: JsonObject) -> Any:
        await self._lock.acquire()
        await asyncio.sleep(0)
        try:
            return self._store.commit(request)
        finally:
            self._lock.release()


@race_mutant(Rule.CONCURRENT_CANCEL)
class WriteOutlivesCancel(AsyncLockedStore):
    """A cancellation releases the lock while the write continues, so it overwrites a later one."""

    async def _execute_commit(self, request: JsonObject) -> Any:
        async with self._lock:
            state = self._store._plan_commit(request)

            async def write_state() -> Any:
                for _ in range(4 * len(request["changes"][:10])):
                    await asyncio.sleep(0)
                return self._store._save(state)

            return await asyncio.shield(write_state())
