"""The record of one call to a provider, for both the sequential and the concurrent checks."""

import math
from dataclasses import dataclass
from typing import Any, Literal

from threadstore.conformance.oracle.steps import Step
from threadstore.reference.model import Rejection
from threadstore.schemas import ERROR_CODES, OPERATIONS, ErrorCode, Fault
from threadstore.schemas.values import JsonObject

Outcome = ErrorCode | Literal["success", "fault", "cancelled", "killed", "unanswered", "not sent"]
"""How a call ended. `fault` is an exception or a reply that the contract does not allow in any state."""

DISCARDED_RESULT = "<not kept>"
"""Replaces the result of an earlier call, which a replay can get again, to bound a history's memory."""

_FINAL_REFUSALS = frozenset(ERROR_CODES) - {"unavailable"}
_WRITE_OPERATIONS = frozenset(name for name, operation in OPERATIONS.items() if operation.is_write)


@dataclass(slots=True, eq=False)
class CallRecord:
    """One call and its outcome. Times are in ms on the kit's monotonic clock, taken outside the call."""

    operation: str
    request: Any
    instance: int = 0
    client: int = 0
    start_ms: float = 0
    end_ms: float = math.inf
    outcome: Outcome = "unanswered"
    result: Any = None
    message: str = ""
    """The provider's error message, if the call did not succeed."""
    detail: str = ""
    """The provider's traceback, or the end of its standard error."""
    lost_connection: bool = False
    """Whether the fault also ended the provider's process."""

    @property
    def succeeded(self) -> bool:
        return self.outcome == "success"

    @property
    def has_failed(self) -> bool:
        """Whether the provider answered with an error code or a fault."""
        return self.outcome == "fault" or self.outcome in ERROR_CODES

    @property
    def was_refused(self) -> bool:
        """Whether it got an error code after which nothing has changed."""
        return self.outcome in _FINAL_REFUSALS

    @property
    def is_indeterminate(self) -> bool:
        """Whether it is unknown if the call has taken effect, or will."""
        return self.outcome != "success" and self.outcome not in _FINAL_REFUSALS

    @property
    def is_write(self) -> bool:
        return self.operation in _WRITE_OPERATIONS

    @property
    def latest_effect_ms(self) -> float:
        """The latest time at which it can have taken effect."""
        return math.inf if self.is_indeterminate else self.end_ms

    @property
    def key(self) -> tuple[str, str]:
        """The scope key and thread id. A call on a whole scope has an empty thread id."""
        return self.request.get("scopeKey", ""), self.request.get("threadId", "")

    @property
    def root(self) -> JsonObject | None:
        """The thread in a well-formed result, if it has one."""
        return self.result.get("thread") if self.result else None

    @property
    def expected_version(self) -> tuple[str, int]:
        return get_version_pair(self.request["expectedVersion"])

    def overlaps(self, other: CallRecord) -> bool:
        """Return whether both calls were in progress at some instant."""
        return self.start_ms <= other.end_ms and other.start_ms <= self.end_ms


@dataclass(slots=True, eq=False, kw_only=True)
class ScriptCall(CallRecord):
    """A call that a step of a script made. `request` is the oracle's own copy, with references resolved."""

    step: Step
    faults: list[Fault]
    """The validation faults of the request."""

    @property
    def is_malformed(self) -> bool:
        return any(fault.must_refuse for fault in self.faults)

    def discard_result(self) -> None:
        """Free the result of a successful call."""
        if self.succeeded:
            self.result = DISCARDED_RESULT

    def list_fault_rejections(self) -> list[Rejection]:
        """Return a rejection for each fault that a provider must refuse."""
        return [Rejection("invalid", fault.rule, str(fault)) for fault in self.faults if fault.must_refuse]


def get_version_pair(version: JsonObject) -> tuple[str, int]:
    """Return a version in a form that can be a dict key."""
    return version["threadInstanceId"], int(version["revision"])
