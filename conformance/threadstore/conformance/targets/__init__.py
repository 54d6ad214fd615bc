"""Sync, async and subprocess providers behind one call interface."""

from threadstore.conformance.targets.base import (
    Connection,
    HostedTarget,
    ProviderFault,
    ProviderRefusal,
    Target,
)
from threadstore.conformance.targets.command import command_target
from threadstore.conformance.targets.resolve import resolve_target

__all__ = [
    "Connection",
    "HostedTarget",
    "ProviderFault",
    "ProviderRefusal",
    "Target",
    "command_target",
    "resolve_target",
]
