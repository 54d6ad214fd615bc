"""The error codes, and the exception with which a store refuses a request."""

from typing import Literal, get_args

ErrorCode = Literal[
    "invalid",
    "already_exists",
    "version_conflict",
    "not_found",
    "lease_held",
    "lease_lost",
    "invalid_token",
    "corrupt",
    "unavailable",
]
ERROR_CODES: tuple[ErrorCode, ...] = get_args(ErrorCode)


class StoreError(Exception):
    """A refused request. A write may have taken effect only if `code` is `unavailable`."""

    def __init__(self, code: ErrorCode, message: str = "") -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return f"{self.code}: {self.message}" if self.message else self.code
