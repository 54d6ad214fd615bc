"""The shared and durable base store: every instance replays one write log in a directory."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from threadstore.conformance.selftest.base.store import Store
from threadstore.conformance.selftest.base.tables import Row, Thread, Write
from threadstore.schemas.values import JsonObject


class DirectoryStore(Store):
    """A store backed by a log in SQLite, which provides locking and atomic appends.

    A log entry is JSON Lines: a header, then one line per row.
    """

    def __init__(self, directory: Path, *, clock: bool) -> None:
        super().__init__(clock=clock)
        self.directory = directory
        self.last_entry_numbers: dict[str, int] = {}
        # Every call takes the write lock, so the timeout is long: contention must not fail a correct store.
        self.connection = sqlite3.connect(
            directory / "log.db", timeout=60, isolation_level=None, check_same_thread=False
        )
        self.connection.executescript("""
            PRAGMA synchronous = OFF;
            BEGIN IMMEDIATE;
            CREATE TABLE IF NOT EXISTS log (number INTEGER PRIMARY KEY, scope TEXT, entry TEXT);
            CREATE INDEX IF NOT EXISTS by_scope ON log (scope);
            COMMIT;
        """)

    def close(self) -> None:
        """Close the database connection."""
        with self.lock:
            self.connection.close()

    def get_capabilities(self) -> list[str]:
        return [*super().get_capabilities(), "shared", "durable"]

    @contextmanager
    def lock_scope(self, operation: str, scope: str) -> Iterator[None]:
        with self.lock, self.connection:
            self.connection.execute("BEGIN IMMEDIATE")
            self.replay_new_entries(operation, scope)
            yield

    def replay_new_entries(self, operation: str, scope: str) -> None:
        """Apply the scope's log entries that this instance has not yet applied."""
        query = "SELECT number, entry FROM log WHERE scope = ? AND number > ? ORDER BY number"
        last_number = self.last_entry_numbers.get(scope, 0)
        for entry_number, entry in self.connection.execute(query, (scope, last_number)).fetchall():
            header, *rows = self.parse_log_entry(entry)
            self.replay_log_entry(scope, header, rows)
            self.last_entry_numbers[scope] = entry_number

    def parse_log_entry(self, entry: str) -> list[JsonObject]:
        """Return the decoded lines of `entry`."""
        return [self.decode_json(line.encode()) for line in entry.split("\n")]

    def replay_log_entry(self, scope: str, header: JsonObject, rows: list[JsonObject]) -> None:
        """Apply one entry, without logging it again: a clock change, a thread deletion or a save."""
        if "clock" in header:
            super().stop_clock(scope, header["clock"])
            return
        thread_id = header["threadId"]
        key = self.make_thread_key(scope, thread_id)
        thread = self.threads.get(key) or self.make_thread(scope, thread_id)
        if "root" not in header:
            super().drop_thread(thread)
            return
        for line in rows:
            self.replay_row(thread, line)
        super().save_thread(thread, header["root"], ())

    def replay_row(self, thread: Thread, line: JsonObject) -> None:
        """Apply one logged row write or removal."""
        table, new = thread.tables[line["family"]], None
        if "data" in line:
            index_keys = tuple((name, value) for name, value in line["index_keys"])
            new = Row(line["key"], line["position"], line["data"].encode(), index_keys, line["is_planted"])
            table.counter = max(table.counter, new.position)
        self.apply_write(thread, Write("replay", line["family"], table.rows.get(line["key"]), new))

    def append_log_entry(self, scope: str, lines: list[JsonObject]) -> None:
        """Append `lines` to the log as one entry."""
        entry = b"\n".join(map(self.encode_json, lines)).decode()
        cursor = self.connection.execute("INSERT INTO log (scope, entry) VALUES (?, ?)", (scope, entry))
        self.last_entry_numbers[scope] = cursor.lastrowid or 0

    def make_entry_header(self, thread: Thread) -> JsonObject:
        """Return the first line of the entry that saves `thread`."""
        return {"threadId": thread.id, "root": self.load_root(thread)}

    def make_row_lines(self, writes: Sequence[Write]) -> list[JsonObject]:
        """Return one log line for each write."""
        lines: list[JsonObject] = []
        for _, family, old, new in writes:
            if new:
                lines.append({**new._asdict(), "family": family, "data": new.data.decode()})
            elif old:
                lines.append({"family": family, "key": old.key})
        return lines

    def save_thread(self, thread: Thread, root: JsonObject, writes: Sequence[Write]) -> None:
        super().save_thread(thread, root, writes)
        self.append_log_entry(thread.scope, [self.make_entry_header(thread), *self.make_row_lines(writes)])

    def drop_thread(self, thread: Thread) -> None:
        super().drop_thread(thread)
        self.append_log_entry(thread.scope, [{"threadId": thread.id}])

    def stop_clock(self, scope: str, time_ms: int) -> None:
        super().stop_clock(scope, time_ms)
        self.append_log_entry(scope, [{"clock": time_ms}])
