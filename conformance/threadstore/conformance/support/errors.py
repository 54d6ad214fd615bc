"""The errors that stop a command before it can give a verdict."""


class SetupError(Exception):
    """A usage or set-up error (exit status 2). `detail` may hold the provider's traceback or log."""

    def __init__(self, message: str, detail: str = "") -> None:
        super().__init__(message, detail)
        self.message = message
        self.detail = detail

    def __str__(self) -> str:
        return f"{self.message}\n{self.detail}" if self.detail else self.message


class OpenTimeoutError(SetupError):
    """The factory did not return in time. It is still running, so it may yet open an instance."""


class UnsendableTargetError(SetupError):
    """The factory cannot be pickled, so no instance can be opened in another process."""


class UnsupportedRuntimeError(SetupError):
    """The provider needs a concurrency library that the kit cannot run in its own process."""
