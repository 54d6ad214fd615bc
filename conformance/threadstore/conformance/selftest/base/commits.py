"""A commit, from the version check to the rollback."""

from typing import Any

from threadstore.conformance.selftest.base.tables import Row, Thread, Transaction, Write
from threadstore.conformance.selftest.base.topology import TopologyLayer
from threadstore.schemas import StoreError, format_time, parse_time, record_id
from threadstore.schemas.values import JsonObject


class CommitLayer(TopologyLayer):
    """Applies a commit's changes in order, and undoes them if any check fails."""

    def handle_commit(self, request: JsonObject) -> JsonObject:
        """Apply all of the request's changes or none, and return the new root."""
        thread = self.require_thread_at_version("commit", request)
        transaction = self.begin_transaction(thread, request["changes"])
        try:
            self.apply_changes(transaction)
            self.check_topology(transaction)
            self.advance_version(transaction)
            self.save_thread(transaction.thread, transaction.root, transaction.writes)
        except Exception:
            self.roll_back(transaction)
            raise
        self.run_post_commit_hook(transaction)
        return {"thread": self.make_commit_result(transaction)}

    def require_thread_at_version(self, operation: str, request: JsonObject) -> Thread:
        """Return the thread, or raise `not_found` or `version_conflict`."""
        thread = self.find_thread(operation, request)
        if thread is None:
            raise StoreError("not_found")
        version = self.load_root(thread)["version"]
        if not self.is_expected_version(operation, version, request["expectedVersion"]):
            raise StoreError("version_conflict")
        return thread

    def is_expected_version(self, operation: str, actual: JsonObject, expected: JsonObject) -> bool:
        """Return whether the stored version satisfies `expectedVersion`."""
        return actual == expected

    def begin_transaction(self, thread: Thread, changes: list[JsonObject]) -> Transaction:
        """Return a transaction with its own copy of the thread's root."""
        root = self.load_root(thread)
        return Transaction(thread, root, self.get_commit_time_ms(root), changes)

    def get_commit_time_ms(self, root: JsonObject) -> int:
        """Return the scope's time, or the root's `updatedAt` if that is later."""
        return max(self.get_scope_time_ms(root["scopeKey"]), parse_time(root["updatedAt"]))

    def apply_changes(self, transaction: Transaction) -> None:
        """Apply the transaction's changes in order."""
        for change in transaction.changes:
            self.apply_change(transaction, change)

    def apply_change(self, transaction: Transaction, change: JsonObject) -> None:
        """Dispatch `change` by its `op`."""
        match change["op"]:
            case "updateThread":
                self.set_fields(transaction, change.get("set", {}))
                self.unset_fields(transaction, change.get("unset", []))
            case "insert":
                self.insert_record(transaction, change["family"], change["record"])
            case "replace":
                self.replace_record(transaction, change["family"], change["record"])
            case "delete":
                self.delete_record(transaction, change["family"], change["id"])
            case "truncate":
                self.truncate_family(transaction, change["family"], change["fromId"])
            case "acquireLease":
                self.acquire_lease(transaction, change)
            case "renewLease":
                self.renew_lease(transaction, change)
            case "releaseLease":
                self.release_lease(transaction, change)
            case "requireLease":
                self.check_lease_holder(transaction, change)

    def advance_version(self, transaction: Transaction) -> None:
        """Increment the revision and set `updatedAt`."""
        transaction.root["version"]["revision"] += 1
        transaction.root["updatedAt"] = format_time(transaction.now_ms)

    def roll_back(self, transaction: Transaction) -> None:
        """Undo the transaction's writes, newest first."""
        for write in reversed(transaction.writes):
            self.undo_write(transaction, write)

    def undo_write(self, transaction: Transaction, write: Write) -> None:
        """Apply the inverse of `write`."""
        self.apply_write(transaction.thread, Write("undo", write.family, write.new, write.old))

    def run_post_commit_hook(self, transaction: Transaction) -> None:
        """Do nothing. Subclasses override this to run maintenance after a successful commit."""

    def make_commit_result(self, transaction: Transaction) -> JsonObject:
        """Return the root that a successful commit responds with."""
        return self.load_root(transaction.thread)

    def set_fields(self, transaction: Transaction, fields: JsonObject) -> None:
        """Overwrite the given fields of the root."""
        transaction.root.update(fields)

    def unset_fields(self, transaction: Transaction, names: list[str]) -> None:
        """Remove the named fields from the root."""
        for name in names:
            transaction.root.pop(name, None)

    def insert_record(self, transaction: Transaction, family: str, record: JsonObject) -> None:
        """Append `record` to `family`."""
        self.check_id_unused(transaction, family, record_id(family, record))
        row = self.make_row("insert", family, record, self.allocate_position(transaction, family, record))
        self.apply_undoable_write(transaction, Write("insert", family, None, row))

    def replace_record(self, transaction: Transaction, family: str, record: JsonObject) -> None:
        """Overwrite the record that has the id of `record`."""
        old = self.require_row(transaction, family, record_id(family, record))
        position = self.get_replacement_position(transaction, family, old, record)
        row = self.make_row("replace", family, record, position)
        self.apply_undoable_write(transaction, Write("replace", family, old, row))

    def delete_record(self, transaction: Transaction, family: str, target_id: str) -> None:
        """Remove the record `target_id`."""
        row = self.require_row(transaction, family, target_id)
        self.apply_undoable_write(transaction, Write("delete", family, row, None))

    def truncate_family(self, transaction: Transaction, family: str, target_id: str) -> None:
        """Remove the record `target_id` and all later records."""
        first = self.require_row(transaction, family, target_id)
        for row in reversed(self.list_truncated_rows(transaction, family, first)):
            self.apply_undoable_write(transaction, Write("truncate", family, row, None))

    def list_truncated_rows(self, transaction: Transaction, family: str, first: Row) -> list[Row]:
        """Return `first` and all later rows."""
        return [first, *transaction.thread.tables[family].scan_rows(first.position)]

    def check_id_unused(self, transaction: Transaction, family: str, target_id: str) -> None:
        """Raise `invalid` if `family` contains `target_id`."""
        if self.find_row(transaction.thread, family, target_id):
            raise StoreError("invalid", f"id {target_id!r} already exists in {family}")

    def require_row(self, transaction: Transaction, family: str, target_id: str) -> Row:
        """Return the row `target_id`, or raise `invalid`."""
        row = self.find_row(transaction.thread, family, target_id)
        if row is None:
            raise StoreError("invalid", f"id {target_id!r} does not exist in {family}")
        return row

    def allocate_position(self, transaction: Transaction, family: str, record: JsonObject) -> Any:
        """Return a position greater than any that the table has used."""
        table = transaction.thread.tables[family]
        table.counter += 1
        return table.counter

    def get_replacement_position(
        self, transaction: Transaction, family: str, old: Row, record: JsonObject
    ) -> Any:
        """Return the position of the row that replaces `old`."""
        return old.position

    def make_row(self, op: str, family: str, record: JsonObject, position: Any) -> Row:
        """Return `record` as an encoded row with its index keys."""
        key = self.make_row_key(family, record_id(family, record))
        index_keys = tuple(self.make_index_keys(family, record))
        return Row(key, position, self.encode_record(op, family, record), index_keys)

    def apply_undoable_write(self, transaction: Transaction, write: Write) -> None:
        """Apply `write` and add it to the transaction's undo log."""
        transaction.writes.append(write)
        self.apply_write(transaction.thread, write)

    def is_lease_live(self, transaction: Transaction, op: str, lease: JsonObject) -> bool:
        """Return whether `lease` is unexpired at the transaction's time."""
        return transaction.now_ms < parse_time(lease["expiresAt"])

    def get_live_lease(self, transaction: Transaction, op: str) -> JsonObject | None:
        """Return the root's lease if it is unexpired."""
        lease: JsonObject | None = transaction.root.get("lease")
        return lease if lease and self.is_lease_live(transaction, op, lease) else None

    def compute_expiry_ms(self, transaction: Transaction, change: JsonObject) -> int:
        """Return the transaction's time plus the change's `ttlMs`."""
        return transaction.now_ms + int(change["ttlMs"])

    def check_no_live_lease(self, transaction: Transaction, change: JsonObject) -> None:
        """Raise `lease_held` if the thread has a live lease."""
        if self.get_live_lease(transaction, change["op"]):
            raise StoreError("lease_held")

    def is_lease_holder(self, change: JsonObject, lease: JsonObject) -> bool:
        """Return whether `change` names `lease`."""
        return bool(change["leaseId"] == lease["leaseId"])

    def check_lease_holder(self, transaction: Transaction, change: JsonObject) -> None:
        """Raise `lease_lost` unless `change` names the live lease."""
        lease = self.get_live_lease(transaction, change["op"])
        if not lease or not self.is_lease_holder(change, lease):
            raise StoreError("lease_lost")

    def acquire_lease(self, transaction: Transaction, change: JsonObject) -> None:
        """Apply an `acquireLease` change."""
        self.check_no_live_lease(transaction, change)
        transaction.root["lease"] = {
            **{name: change[name] for name in ("kind", "leaseId", "runId") if name in change},
            "acquiredAt": format_time(transaction.now_ms),
            "expiresAt": format_time(self.compute_expiry_ms(transaction, change)),
        }

    def renew_lease(self, transaction: Transaction, change: JsonObject) -> None:
        """Apply a `renewLease` change."""
        self.check_lease_holder(transaction, change)
        transaction.root["lease"]["expiresAt"] = format_time(self.compute_expiry_ms(transaction, change))

    def release_lease(self, transaction: Transaction, change: JsonObject) -> None:
        """Apply a `releaseLease` change."""
        self.check_lease_holder(transaction, change)
        del transaction.root["lease"]
