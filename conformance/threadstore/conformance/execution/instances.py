"""Opens and closes a provider's instances, and never has two open unless the provider is `shared`."""

import os

from threadstore.conformance.support.errors import OpenTimeoutError, SetupError
from threadstore.conformance.support.timeouts import BULK_TIMEOUT_FACTOR
from threadstore.conformance.targets import Connection, Target


class InstancePool:
    """The open instances of one provider, by index.

    A second instance of a store that is not `shared` can destroy its data, for example by compacting a log
    that the first still writes. So such a store is opened again only after its last instance has closed.
    """

    def __init__(self, target: Target, timeout: float) -> None:
        self.is_shared = False
        """Set once `describe` has claimed `shared`."""
        self._target = target
        self._timeout = timeout
        self._open_connections: dict[int, Connection] = {}
        self._closed_connections: list[tuple[Connection, float]] = []
        """Each with the seconds that it may still take to finish closing."""
        self._blocking_error: SetupError | None = None
        self._working_directory: str | None = None

    def get_instance(self, index: int = 0) -> Connection:
        """Return the instance with `index`, and open it on first use."""
        if index not in self._open_connections:
            self._require_exclusive_access()
            self._restore_working_directory()
            try:
                self._open_connections[index] = self._target.open(self._timeout)
            except OpenTimeoutError as error:
                self._blocking_error = error
                raise
        return self._open_connections[index]

    def open_process(self) -> Connection:
        """Open an instance in a process of its own. The caller closes it."""
        self._require_exclusive_access()
        return self._target.open_process(self._timeout)

    def close_all(self) -> None:
        """Close every instance. The next call gets a new one."""
        while self._open_connections:
            # Closing may flush or compact everything that the run has written.
            self._pop_connection(self._timeout * BULK_TIMEOUT_FACTOR).close(self._timeout)

    def abandon_all(self) -> None:
        """Close every instance without waiting, after a hang or a crash."""
        while self._open_connections:
            self._pop_connection(self._timeout).abandon()

    def get_log_tail(self) -> str:
        """Return the end of each open instance's standard error."""
        return "\n".join(
            filter(None, (connection.get_log_tail() for connection in self._open_connections.values()))
        )

    def _pop_connection(self, closing_timeout: float) -> Connection:
        connection = self._open_connections.popitem()[1]
        if not self.is_shared:
            self._closed_connections.append((connection, closing_timeout))
        return connection

    def _require_exclusive_access(self) -> None:
        if self.is_shared:
            return
        assert not self._open_connections, "a provider that is not shared already has an open instance"
        while self._closed_connections and not self._blocking_error:
            connection, closing_timeout = self._closed_connections.pop()
            if not connection.wait_until_closed(closing_timeout):
                self._blocking_error = OpenTimeoutError(
                    f"its previous instance did not close within {closing_timeout:g} s, and it is not shared"
                )
        if self._blocking_error:
            raise self._blocking_error

    def _restore_working_directory(self) -> None:
        """Give each first instance the same directory, because a factory may change to a relative path."""
        self._working_directory = self._working_directory or os.getcwd()
        if not self._open_connections:
            os.chdir(self._working_directory)
