"""The layer above a provider: schema validation, the thread lifecycle and the client-visible state."""

from threadstore.reference.core.admin import Lock
from threadstore.reference.core.agent import Agent, Suspension, Tool
from threadstore.reference.core.errors import CoreError, CoreWarning
from threadstore.reference.core.handles import AsyncCore, AsyncThreadHandle, Core, ThreadHandle
from threadstore.reference.core.session import Retry
from threadstore.reference.core.state import PendingAction, RunState, StateMessage, ThreadState, Turn
from threadstore.reference.core.streaming.recorder import StreamResult
from threadstore.reference.core.tickets import Caller, Ticket
from threadstore.reference.core.tools import ToolCall
from threadstore.reference.core.views import pending_action, turns

__all__ = [
    "Agent",
    "AsyncCore",
    "AsyncThreadHandle",
    "Caller",
    "Core",
    "CoreError",
    "CoreWarning",
    "Lock",
    "PendingAction",
    "Retry",
    "RunState",
    "StateMessage",
    "StreamResult",
    "Suspension",
    "ThreadHandle",
    "ThreadState",
    "Ticket",
    "Tool",
    "ToolCall",
    "Turn",
    "pending_action",
    "turns",
]
