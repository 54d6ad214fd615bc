"""Permitted variation in how a provider opens, raises errors and describes itself."""

import sqlite3
from enum import Enum
from pathlib import Path
from typing import Any

from threadstore.conformance.selftest.base import DirectoryStore, Store
from threadstore.conformance.selftest.base.adapters import (
    AsyncAdapter,
    open_async_in_sync_context,
    open_in_async_context,
    open_in_context,
)
from threadstore.conformance.selftest.conforming import clocks, responses, values
from threadstore.conformance.selftest.registry import conforming_variant
from threadstore.schemas import ERROR_CODES, StoreError


class ProviderError(LookupError):
    """An exception that does not derive from any class of the kit."""

    def __init__(self, code: object) -> None:
        super().__init__()
        self.code = code


ErrorCodeEnum = Enum("Code", {code.upper(): code for code in ERROR_CODES}, type=str)  # type: ignore[misc]


@conforming_variant()
class OwnExceptions(Store):
    """Errors are the provider's own exceptions, with no message."""

    def handle_request(self, operation: str, request: Any) -> Any:
        try:
            return super().handle_request(operation, request)
        except StoreError as error:
            raise ProviderError(self.get_error_code(error)) from None

    def get_error_code(self, error: StoreError) -> object:
        """Return the value of the raised exception's `code` attribute."""
        return error.code


@conforming_variant(clock=False)
class EnumCodes(OwnExceptions):
    """Error codes are members of a string enum."""

    def get_error_code(self, error: StoreError) -> object:
        return ErrorCodeEnum(error.code)


@conforming_variant(adapter=open_in_context)
class ContextManaged(Store):
    """The factory returns a context manager."""


@conforming_variant(adapter=AsyncAdapter, clock=False)
class Asynchronous(Store):
    """The store is async."""


@conforming_variant(adapter=open_in_async_context)
class AsyncContextManaged(Store):
    """The factory returns an async context manager."""


@conforming_variant(adapter=open_async_in_sync_context)
class AsyncInSyncContext(Store):
    """A sync context manager yields an async store."""


@conforming_variant(clock=False)
class NoCapabilities(Store):
    """No capability is claimed, and the optional operations raise."""

    def get_capabilities(self) -> list[str]:
        return []


@conforming_variant()
class UnknownCapabilities(Store):
    """Some claimed capabilities are unknown to this version of the contract."""

    def get_capabilities(self) -> list[str]:
        return ["x-search", *reversed(super().get_capabilities()), "watch"]


@conforming_variant()
class SharedAndDurable(DirectoryStore):
    """The unmodified directory-backed base store."""


@conforming_variant(clock=False)
class SharedButNotDurable(DirectoryStore):
    """Instances share their data, but `durable` is not claimed."""

    def get_capabilities(self) -> list[str]:
        return ["shared", "list"]


@conforming_variant(clock=False)
class DurableWithExclusiveLock(DirectoryStore):
    """The data outlives the process, but a second instance cannot open while the first is open."""

    def __init__(self, directory: Path, *, clock: bool) -> None:
        self.lock_connection = sqlite3.connect(
            directory / "lock.db", timeout=0, isolation_level=None, check_same_thread=False
        )
        self.lock_connection.execute("BEGIN EXCLUSIVE")
        super().__init__(directory, clock=clock)

    def get_capabilities(self) -> list[str]:
        return ["durable", "list", "plant"]

    def close(self) -> None:
        super().close()
        self.lock_connection.close()


@conforming_variant(adapter=open_in_async_context)
class EveryFreedom(
    EnumCodes,
    UnknownCapabilities,
    responses.FirstRevisionVaries,
    responses.LongestInstanceIds,
    responses.MissingThreadConflicts,
    responses.LastFailureReported,
    responses.VersionCheckedBeforeShape,
    responses.ShortPages,
    responses.TokenOnLastFullPage,
    responses.TokensBoundToRevision,
    responses.TokensBoundToLimit,
    responses.LongStrangeTokens,
    responses.TokenOnMissingThreadRefused,
    responses.TiesInHashOrder,
    responses.CorruptJustBeforeBrokenMessage,
    responses.BrokenThreadRefusesCommits,
    values.KnowsNoGrammar,
    values.EnforcesLimitsExactly,
    values.ReordersKeys,
    values.WholeNumbersAsFloats,
    values.NegativeZeroLosesSign,
    values.ResultsAreOrderedDicts,
    values.KeepsEveryEdge,
    clocks.ClockYearsAhead,
    clocks.ClockTicksInTenths,
    clocks.ClockJitters,
):
    """All compatible conforming variants combined."""
