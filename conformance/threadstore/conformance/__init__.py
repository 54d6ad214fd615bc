"""Verifies that a provider conforms to the contract. Exports load lazily, to keep the import fast."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from threadstore.conformance.results.report import Report
    from threadstore.conformance.rules import RULES
    from threadstore.conformance.runner.api import verify
    from threadstore.conformance.support.errors import SetupError
    from threadstore.conformance.targets import command_target

__all__ = ["RULES", "Report", "SetupError", "command_target", "verify"]

_EXPORT_MODULES = {
    "RULES": "rules",
    "Report": "results.report",
    "SetupError": "support.errors",
    "command_target": "targets",
    "verify": "runner.api",
}


def __getattr__(name: str) -> Any:
    if name not in _EXPORT_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_EXPORT_MODULES[name]}"), name)
