"""Runs the reference core on the provider under test."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Unpack

from threadstore.conformance.records import LONG_TTL_MS
from threadstore.conformance.results.diffs import Description
from threadstore.conformance.suites.directed.clients import StoreClient
from threadstore.reference.core import Agent, Core, CoreError, CoreWarning, Retry, ThreadHandle
from threadstore.reference.core.opening import ThreadOptions


class CoreFixture:
    """Opens core handles on one thread, and collects their warnings."""

    def __init__(self, client: StoreClient) -> None:
        self.warnings: list[CoreWarning] = []
        self._client = client
        self._key = client.make_key()

    def create(self, agent: Agent, **options: Unpack[ThreadOptions]) -> ThreadHandle:
        """Create the thread through a new core for `agent`."""
        return self._make_core(agent).create(self._key["scopeKey"], self._key["threadId"], **options)

    def open(self, agent: Agent) -> ThreadHandle:
        """Open the thread through a new core for `agent`."""
        return self._make_core(agent).open(self._key["scopeKey"], self._key["threadId"])

    def _make_core(self, agent: Agent) -> Core:
        return Core(
            self._client.make_checked_store(),
            agent,
            on_warning=self.warnings.append,
            new_id=lambda: f"{self._client.random.getrandbits(64):016x}",
            lease_ttl_ms=LONG_TTL_MS,
            retry=Retry(attempts=1),  # There is no concurrent writer, so no conflict to retry.
        )


@contextmanager
def open_core_fixture(client: StoreClient) -> Iterator[CoreFixture]:
    """Yield a fixture. A `CoreError` fails the check, as checks request only valid operations."""
    try:
        yield CoreFixture(client)
    except CoreError as error:
        client.expect_equal(
            Description(error), "success", "the outcome of an operation of the reference core"
        )
