"""Referential integrity, checked only for the records that a commit wrote."""

from threadstore.conformance.selftest.base.storage import StorageLayer
from threadstore.conformance.selftest.base.tables import Row, Thread, Transaction, Write
from threadstore.schemas import StoreError


class TopologyLayer(StorageLayer):
    """Checks the `topology.*` rules. Each check raises `invalid` on a violation."""

    def check_topology(self, transaction: Transaction) -> None:
        """Check every written id, and the lease."""
        for write in transaction.writes:
            self.check_write(transaction, write)
        self.check_leased_run(transaction)

    def check_write(self, transaction: Transaction, write: Write) -> None:
        """Check the final state of the written id, which later changes in the commit may have altered."""
        written_row = write.new or write.old
        assert written_row
        thread, key = transaction.thread, written_row.key
        row = thread.tables[write.family].rows.get(key)
        if write.family == "messages":
            self.check_input_references(thread, key)
            if row:
                self.check_message_not_queued(thread, row)
                self.check_message_run(thread, row)
        elif write.family == "runs" and row:
            self.check_run_inputs(thread, row)
            self.check_run_not_reserved(thread, row)
        elif write.family == "runs":
            self.check_run_unreferenced(thread, key)
        elif row:
            self.check_queued_ids_unique(thread, row)
            self.check_queued_ids_not_stored(thread, row)
            self.check_reserved_id_unique(thread, row)
            self.check_reserved_id_not_stored(thread, row)

    def check_message_not_queued(self, thread: Thread, message: Row) -> None:
        """Check that no queued item contains the message's id."""
        if thread.tables["queuedItems"].lookup_keys("queued_message_id", message.key):
            raise StoreError("invalid", f"message {message.key!r} is also queued")

    def check_message_run(self, thread: Thread, message: Row) -> None:
        """Check that the message's run is stored."""
        for run_id in message.get_index_values("referenced_run_id"):
            if not self.find_row(thread, "runs", run_id):
                raise StoreError("invalid", f"a message references missing run {run_id!r}")

    def check_run_unreferenced(self, thread: Thread, run_id: str) -> None:
        """Check that no message references the removed run `run_id`."""
        if thread.tables["messages"].lookup_keys("referenced_run_id", run_id):
            raise StoreError("invalid", f"a message references removed run {run_id!r}")

    def check_input_references(self, thread: Thread, message_id: str) -> None:
        """Check that the message is an input of every run that lists `message_id`."""
        for run_id in thread.tables["runs"].lookup_keys("input_message_id", message_id):
            if not self.is_run_input(thread, message_id, run_id):
                raise StoreError("invalid", f"run {run_id!r} requires message {message_id!r} as an input")

    def check_run_inputs(self, thread: Thread, run: Row) -> None:
        """Check that every id in the run's `inputMessageIds` is an input of that run."""
        for message_id in run.get_index_values("input_message_id"):
            if not self.is_run_input(thread, message_id, run.key):
                raise StoreError("invalid", f"message {message_id!r} is not an input of run {run.key!r}")

    def is_run_input(self, thread: Thread, message_id: str, run_id: str) -> bool:
        """Return whether `message_id` is a stored input message of `run_id`."""
        input_keys = thread.tables["messages"].lookup_keys("input_of_run_id", run_id)
        return self.make_row_key("messages", message_id) in input_keys

    def check_run_not_reserved(self, thread: Thread, run: Row) -> None:
        """Check that no queued item has the run's id."""
        if thread.tables["queuedItems"].lookup_keys("reserved_run_id", run.key):
            raise StoreError("invalid", f"run id {run.key!r} is reserved by a queued item")

    def check_queued_ids_unique(self, thread: Thread, item: Row) -> None:
        """Check that each of the item's message ids occurs once in the queue."""
        queued_message_ids = item.get_index_values("queued_message_id")
        if len(set(queued_message_ids)) < len(queued_message_ids):
            raise StoreError("invalid", f"queued item {item.key!r} has a duplicate message id")
        for message_id in queued_message_ids:
            if thread.tables["queuedItems"].lookup_keys("queued_message_id", message_id) - {item.key}:
                raise StoreError("invalid", f"message id {message_id!r} is in another queued item")

    def check_queued_ids_not_stored(self, thread: Thread, item: Row) -> None:
        """Check that none of the item's message ids is stored."""
        for message_id in item.get_index_values("queued_message_id"):
            if self.find_row(thread, "messages", message_id):
                raise StoreError("invalid", f"queued message {message_id!r} is also stored")

    def check_reserved_id_unique(self, thread: Thread, item: Row) -> None:
        """Check that no other item has the item's run id."""
        for run_id in item.get_index_values("reserved_run_id"):
            if thread.tables["queuedItems"].lookup_keys("reserved_run_id", run_id) - {item.key}:
                raise StoreError("invalid", f"run id {run_id!r} is reserved by another queued item")

    def check_reserved_id_not_stored(self, thread: Thread, item: Row) -> None:
        """Check that no stored run has the item's run id."""
        for run_id in item.get_index_values("reserved_run_id"):
            if self.find_row(thread, "runs", run_id):
                raise StoreError("invalid", f"reserved run id {run_id!r} belongs to a stored run")

    def check_leased_run(self, transaction: Transaction) -> None:
        """Check that the lease's run, if it names one, is stored."""
        run_id = transaction.root.get("lease", {}).get("runId")
        if run_id and not self.find_row(transaction.thread, "runs", run_id):
            raise StoreError("invalid", f"the lease references missing run {run_id!r}")
