"""The API for a provider's own test suite: per-rule tests, the state machine and Hypothesis strategies."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from threadstore.conformance.testing.per_rule import rule_tests

if TYPE_CHECKING:
    from threadstore.conformance.testing.machine import ThreadStoreMachine

__all__ = ["ThreadStoreMachine", "rule_tests"]


def __getattr__(name: str) -> Any:
    """Import `ThreadStoreMachine` lazily, so that collecting `rule_tests` does not import the verifier."""
    if name != "ThreadStoreMachine":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.machine"), name)
