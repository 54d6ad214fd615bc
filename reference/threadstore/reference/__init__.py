"""The reference implementations: five stores behind `open_store`, the planner API, and the model."""

from threadstore.reference.model_store import ModelStore
from threadstore.reference.stores.asynchronous import AsyncStore, open_async_store
from threadstore.reference.stores.memory import MemoryStore
from threadstore.reference.stores.planning.base import PlannedStore, Snapshot, Transaction
from threadstore.reference.stores.planning.paging import Listing, Selection, Summary
from threadstore.reference.stores.planning.planner import Plan, new_thread, plan_commit
from threadstore.reference.stores.planning.rows import Lookups, Name, Row
from threadstore.reference.stores.urls import open_store, reset_store

__all__ = [
    "AsyncStore",
    "Listing",
    "Lookups",
    "MemoryStore",
    "ModelStore",
    "Name",
    "Plan",
    "PlannedStore",
    "Row",
    "Selection",
    "Snapshot",
    "Summary",
    "Transaction",
    "new_thread",
    "open_async_store",
    "open_store",
    "plan_commit",
    "reset_store",
]
