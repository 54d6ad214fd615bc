"""The common call interface of all kinds of provider."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from threadstore.schemas import ErrorCode

MIN_STARTUP_TIMEOUT_SECONDS = 30.0
"""The minimum start-up timeout of a provider, regardless of the call timeout."""


class ProviderRefusal(Exception):
    """The provider answered with one of the contract's error codes."""

    def __init__(self, code: ErrorCode, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message


class ProviderFault(Exception):
    """The provider raised an exception without a contract error code, or violated the protocol."""

    def __init__(self, summary: str, detail: str = "", *, is_fatal: bool = False) -> None:
        super().__init__(summary, detail)
        self.summary = summary
        self.detail = detail
        """Its traceback, or the tail of its standard error."""
        self.is_fatal = is_fatal
        """Whether the connection is unusable after this fault."""


class Connection(ABC):
    """One open instance of a provider. Any number of threads may call it at once."""

    @abstractmethod
    def call(self, operation: str, request: Any) -> Any:
        """Return the result, or raise `ProviderRefusal` or `ProviderFault`. It has no timeout."""

    @abstractmethod
    def close(self, timeout: float) -> None:
        """Shut the provider down gracefully, and abandon it after `timeout` seconds."""

    @abstractmethod
    def abandon(self) -> None:
        """Discard the instance immediately. A process is killed, with all its descendants."""

    def wait_until_closed(self, timeout: float) -> bool:
        """After `close` or `abandon`, return whether the instance has released its data within `timeout`."""
        return True

    def get_log_tail(self) -> str:
        """Return the end of the provider's standard error under a heading, if it is a separate process."""
        return ""


class Target(ABC):
    """A provider that can be opened any number of times. It can be sent to a worker with cloudpickle."""

    takes_python_values: bool
    """False over the wire, where rules about Python values do not apply."""

    def __init__(self, arguments: Sequence[str], paths: Sequence[Path] = ()) -> None:
        self.arguments = list(arguments)
        """The command-line arguments that specify this target. They may contain credentials."""
        self.label = self.arguments[-1]
        self.paths = list(paths)
        """The files and directories that the target names, which no report may overwrite."""
        self.working_directory = Path.cwd()
        """The initial directory of each provider process, even if an instance has since called `chdir`."""

    def load(self) -> None:  # noqa: B027
        """Import the provider's code on the calling thread, or raise `SetupError`."""

    @abstractmethod
    def open(self, timeout: float) -> Connection:
        """Return a new instance, or raise `SetupError`."""

    @abstractmethod
    def open_process(self, timeout: float) -> Connection:
        """Return a new instance in a separate process, which `abandon` kills."""


class HostedTarget(Target):
    """A target whose every instance runs in a child process, so that its code never enters this one."""

    takes_python_values = False

    def __init__(self, target: Target) -> None:
        super().__init__(target.arguments, target.paths)
        self._target = target

    def open(self, timeout: float) -> Connection:
        return self._target.open_process(timeout)

    def open_process(self, timeout: float) -> Connection:
        return self._target.open_process(timeout)
