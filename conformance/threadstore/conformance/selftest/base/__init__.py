"""A correct store made of small methods, so that a mutant or a conforming variant overrides just one.

It shares no code with the oracle or the planner. Each layer extends the previous one:
storage, topology, commits, paging, listing, store and, for data on disk, directory.
"""

from threadstore.conformance.selftest.base.directory import DirectoryStore
from threadstore.conformance.selftest.base.store import Store
from threadstore.conformance.selftest.base.tables import IndexKey, Row, Table, Thread, Transaction, Write

__all__ = ["DirectoryStore", "IndexKey", "Row", "Store", "Table", "Thread", "Transaction", "Write"]
