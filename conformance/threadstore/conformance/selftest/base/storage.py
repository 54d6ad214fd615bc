"""Keys, clocks, encoding and indexes."""

from collections.abc import Hashable, Sequence
from typing import Any

import orjson

from threadstore.conformance.selftest.base.tables import IndexKey, Row, Thread, Write
from threadstore.conformance.selftest.editing import get_pai_metadata
from threadstore.schemas import now_ms
from threadstore.schemas.values import JsonObject


class StorageLayer:
    """Holds the threads in memory as encoded rows with secondary indexes."""

    def __init__(self) -> None:
        self.threads: dict[Hashable, Thread] = {}
        self.stopped_clocks: dict[str, int] = {}
        self.cache: dict[Any, Any] = {}
        """Store-wide state of subclasses."""

    def get_real_time_ms(self) -> int:
        """Return the store's wall-clock time."""
        return now_ms()

    def get_scope_time_ms(self, scope: str) -> int:
        """Return the scope's stopped time if it has one, else the wall-clock time."""
        return self.stopped_clocks[scope] if scope in self.stopped_clocks else self.get_real_time_ms()

    def stop_clock(self, scope: str, time_ms: int) -> None:
        """Fix the scope's clock at `time_ms`."""
        self.stopped_clocks[scope] = time_ms

    def make_thread_key(self, scope: str, thread_id: str) -> Hashable:
        """Return the key under which a thread is stored."""
        return scope, thread_id

    def make_thread(self, scope: str, thread_id: str) -> Thread:
        """Return an empty, unsaved thread."""
        return Thread(self.make_thread_key(scope, thread_id), scope, thread_id)

    def find_thread(self, operation: str, request: JsonObject) -> Thread | None:
        """Return the thread that `request` names, if it exists."""
        return self.threads.get(self.make_thread_key(request["scopeKey"], request["threadId"]))

    def make_row_key(self, family: str, record_id: str) -> str:
        """Return the primary key for a record id."""
        return record_id

    def find_row(self, thread: Thread, family: str, record_id: str) -> Row | None:
        """Return the row for `record_id`, if it exists."""
        return thread.tables[family].rows.get(self.make_row_key(family, record_id))

    def encode_json(self, value: Any) -> bytes:
        """Serialise a Json value."""
        return orjson.dumps(value)

    def decode_json(self, data: bytes) -> Any:
        """Parse a Json value."""
        return orjson.loads(data)

    def encode_record(self, op: str, family: str, record: JsonObject) -> bytes:
        """Return the bytes that the change `op` stores for `record`."""
        return self.encode_json(record)

    def decode_record(self, family: str, row: Row) -> JsonObject:
        """Return the record that `row` stores."""
        record: JsonObject = self.decode_json(row.data)
        return record

    def encode_root(self, root: JsonObject) -> bytes:
        """Return the bytes to store for `root`."""
        return self.encode_json(root)

    def load_root(self, thread: Thread) -> JsonObject:
        """Return a decoded copy of the thread's root."""
        root: JsonObject = self.decode_json(thread.root)
        return root

    def make_index_keys(self, family: str, record: JsonObject) -> list[IndexKey]:
        """Return the secondary index keys of `record`."""
        if family == "runs":
            return [("input_message_id", message_id) for message_id in record["inputMessageIds"]]
        if family == "queuedItems":
            id_keys = [("queued_message_id", envelope["message"]["id"]) for envelope in record["messages"]]
            return [("reserved_run_id", record["runId"]), *id_keys]
        index_keys = [("view", view) for view in ("transcript", "context") if record["visibility"][view]]
        if run_id := get_pai_metadata(record).get("runId"):
            # Reads and topology checks use separate indexes, so that a mutant can corrupt just one.
            index_keys += [("run", run_id), ("referenced_run_id", run_id)]
            if get_pai_metadata(record)["relation"] == "input":
                index_keys.append(("input_of_run_id", run_id))
        return index_keys

    def should_remove_index_key(self, write: Write, index_name: str) -> bool:
        """Return whether `write` removes its old row from the index `index_name`."""
        return True

    def should_add_index_key(self, write: Write, index_name: str) -> bool:
        """Return whether `write` adds its new row to the index `index_name`."""
        return True

    def apply_write(self, thread: Thread, write: Write) -> None:
        """Update the table and its secondary indexes."""
        table = thread.tables[write.family]
        table.replace_row(write.old, write.new)
        if write.old:
            for index_name, value in write.old.index_keys:
                if self.should_remove_index_key(write, index_name):
                    table.lookup_keys(index_name, value).discard(write.old.key)
        if write.new:
            for index_name, value in write.new.index_keys:
                if self.should_add_index_key(write, index_name):
                    table.index.setdefault((index_name, value), set()).add(write.new.key)

    def move_row(self, thread: Thread, family: str, row: Row, position: Any) -> None:
        """Give `row` a new `position`, outside any transaction. Only mutants do this."""
        self.apply_write(thread, Write("move", family, row, row._replace(position=position)))

    def save_thread(self, thread: Thread, root: JsonObject, writes: Sequence[Write]) -> None:
        """Store `root` and make the thread visible. `writes` are already applied to the tables."""
        thread.root = self.encode_root(root)
        self.threads[thread.key] = thread

    def drop_thread(self, thread: Thread) -> None:
        """Remove `thread` from the store."""
        self.threads.pop(thread.key, None)
