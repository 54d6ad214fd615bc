"""Adapters that present a store as each kind of value that a provider factory may return."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from typing import Any

from threadstore.conformance.selftest.base.store import Store
from threadstore.schemas import OPERATIONS

StoreAdapter = Callable[[Store], Any]


class AsyncAdapter:
    """An async wrapper whose calls yield to the event loop before and after they take effect."""

    def __init__(self, store: Store) -> None:
        for operation in OPERATIONS.values():
            setattr(self, operation.method, partial(self._call_with_yields, getattr(store, operation.method)))

    async def _call_with_yields(self, method: Callable[[Any], Any], request: Any) -> Any:
        await asyncio.sleep(0)
        result = method(request)
        await asyncio.sleep(0)
        return result


def open_directly(store: Store) -> Store:
    """Return `store` unchanged."""
    return store


@contextmanager
def open_in_context(store: Store) -> Iterator[Store]:
    """Yield `store` from a sync context manager."""
    yield store


@contextmanager
def open_async_in_sync_context(store: Store) -> Iterator[AsyncAdapter]:
    """Yield an async wrapper of `store` from a sync context manager."""
    yield AsyncAdapter(store)


@asynccontextmanager
async def open_in_async_context(store: Store) -> AsyncIterator[AsyncAdapter]:
    """Yield an async wrapper of `store` from an async context manager."""
    yield AsyncAdapter(store)
