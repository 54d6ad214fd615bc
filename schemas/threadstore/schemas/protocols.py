"""The protocols that a Python provider implements. Each capability with a method adds one."""

from typing import Protocol

from threadstore.schemas.operations import (
    AdvanceClockRequest,
    CommitRequest,
    CreateRequest,
    DeleteRequest,
    Description,
    Empty,
    ListRequest,
    PlantRequest,
    ReadRequest,
    ReadResult,
    ThreadPage,
    ThreadResult,
)


class ThreadStore(Protocol):
    """A synchronous provider, which is called from several OS threads concurrently."""

    def describe(self, request: Empty, /) -> Description:
        """Return the provider's name, contract version and capabilities."""

    def create_thread(self, request: CreateRequest, /) -> ThreadResult:
        """Create a thread and return its root, or raise `already_exists`."""

    def read_thread(self, request: ReadRequest, /) -> ReadResult:
        """Return the root and the requested pages, all of one version."""

    def commit(self, request: CommitRequest, /) -> ThreadResult:
        """Apply all changes atomically if the version is `expectedVersion`, and return the new root."""

    def delete_thread(self, request: DeleteRequest, /) -> Empty:
        """Delete the thread and its records if its version is `expectedVersion`."""


class ListingStore(ThreadStore, Protocol):
    """A provider with the `list` capability."""

    def list_threads(self, request: ListRequest, /) -> ThreadPage:
        """Return a page of the scope's roots, most recently updated first."""


class ClockStore(ThreadStore, Protocol):
    """A provider with the `clock` capability."""

    def advance_clock(self, request: AdvanceClockRequest, /) -> Empty:
        """Stop the scope's clock and advance it by `ms`, so that a test can expire a lease."""


class PlantingStore(ThreadStore, Protocol):
    """A provider with the `plant` capability, which injects corrupt messages for tests."""

    def plant(self, request: PlantRequest, /) -> Empty:
        """Overwrite a message without validation, so that a test can read corrupt data."""


class AsyncThreadStore(Protocol):
    """An asynchronous provider, which is called from several tasks of one event loop."""

    async def describe(self, request: Empty, /) -> Description:
        """Return the provider's name, contract version and capabilities."""

    async def create_thread(self, request: CreateRequest, /) -> ThreadResult:
        """Create a thread and return its root, or raise `already_exists`."""

    async def read_thread(self, request: ReadRequest, /) -> ReadResult:
        """Return the root and the requested pages, all of one version."""

    async def commit(self, request: CommitRequest, /) -> ThreadResult:
        """Apply all changes atomically if the version is `expectedVersion`, and return the new root."""

    async def delete_thread(self, request: DeleteRequest, /) -> Empty:
        """Delete the thread and its records if its version is `expectedVersion`."""


class AsyncListingStore(AsyncThreadStore, Protocol):
    """An asynchronous provider with the `list` capability."""

    async def list_threads(self, request: ListRequest, /) -> ThreadPage:
        """Return a page of the scope's roots, most recently updated first."""


class AsyncClockStore(AsyncThreadStore, Protocol):
    """An asynchronous provider with the `clock` capability."""

    async def advance_clock(self, request: AdvanceClockRequest, /) -> Empty:
        """Stop the scope's clock and advance it by `ms`, so that a test can expire a lease."""


class AsyncPlantingStore(AsyncThreadStore, Protocol):
    """An asynchronous provider with the `plant` capability."""

    async def plant(self, request: PlantRequest, /) -> Empty:
        """Overwrite a message without validation, so that a test can read corrupt data."""
