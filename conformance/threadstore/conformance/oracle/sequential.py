"""The oracle's entry point for scripts: one table from each operation to its check."""

from collections.abc import Callable
from typing import NamedTuple

from threadstore.conformance.oracle import listings, reads, writes
from threadstore.conformance.oracle.calls import ScriptCall
from threadstore.conformance.oracle.replies import OracleState
from threadstore.conformance.rules import Rule


class _OperationCheck(NamedTuple):
    """The check for one operation, and the rule that its calls serve by default."""

    check: Callable[[OracleState, ScriptCall], None]
    default_rule: Rule


_OPERATION_CHECKS = {
    "createThread": _OperationCheck(writes.check_create, Rule.THREAD_CREATE),
    "readThread": _OperationCheck(reads.check_read, Rule.READ_SELECTIVE),
    "commit": _OperationCheck(writes.check_commit, Rule.VERSION_ADVANCE),
    "deleteThread": _OperationCheck(writes.check_delete, Rule.THREAD_DELETE),
    "listThreads": _OperationCheck(listings.check_listing, Rule.LIST_SELECT),
    "advanceClock": _OperationCheck(writes.check_advance_clock, Rule.LEASE_CLOCK),
    "plant": _OperationCheck(writes.check_plant, Rule.TOLERANT_STRUCTURE),
}


def check_call(oracle: OracleState, call: ScriptCall) -> None:
    """Check a finished call against the model, and advance the model past it.

    Raises `Violation` if provider and model have diverged. Any other violation goes to `record_violation`.
    """
    _OPERATION_CHECKS[call.operation].check(oracle, call)


def get_default_rule(operation: str) -> Rule:
    """Return the rule that a call of `operation` serves, when nothing more is known about it."""
    return _OPERATION_CHECKS.get(operation, _OPERATION_CHECKS["readThread"]).default_rule
