"""The subjects that peers.py compares: threadstore stores, peer libraries and minimal database writes.

Each subject has `append`, and `undo_appends` to check and undo its appends. All of them flush before they
acknowledge. Methods are async so that one event loop times them all; only SQLiteSession and
`AsyncStoreSubject` run outside the loop's thread.
"""

import asyncio
import json
import random
import sqlite3
import uuid
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from functools import partial
from itertools import batched, chain
from pathlib import Path
from typing import Any

from threadstore.conformance import records
from threadstore.reference import AsyncStore, PlannedStore

_WORDS = "the agent reads a thread and answers with what its tools found in files or tables".split()  # noqa: SIM905
_RANDOM = random.Random(1)
_TEXTS = [" ".join(_RANDOM.choices(_WORDS, k=300))[:760] for _ in range(64)]
MAX_APPEND_COUNT = 20
"""The most appends before `undo_appends`. These messages are built in advance, outside the timed section."""
_MAX_CHANGE_COUNT = 1000
"""The most changes that the contract requires a commit to accept."""


def make_envelope(key: dict[str, str], index: int) -> Any:
    """Return a model message of 1.2 KB. It belongs to a run, so that the topology check does a lookup."""
    parts = [records.text_part(_TEXTS[index % len(_TEXTS)])]
    return records.message(key, f"m{index}", "run", producer="model", parts=parts)


def check_equal(actual: object, expected: object) -> None:
    """Exit with an error unless `actual` equals `expected`."""
    if actual != expected:
        raise SystemExit(f"incorrect benchmark result: expected {expected!r:.200}, got {actual!r:.200}")


def _check_synchronous_full(connection: sqlite3.Connection) -> None:
    """Exit unless `synchronous` is 2 (FULL), the level at which a commit survives a power cut."""
    check_equal(connection.execute("PRAGMA synchronous").fetchone()[0], 2)


class BenchmarkSubject:
    """One thread of `size` messages in a system under test."""

    def __init__(self, size: int) -> None:
        self.key = {"scopeKey": "benchmark", "threadId": uuid.uuid4().hex}
        self.size = self.count = size
        self._prebuilt_envelopes = [
            make_envelope(self.key, size + offset) for offset in range(MAX_APPEND_COUNT)
        ]

    def take_next_envelope(self) -> Any:
        """Return the next prebuilt message, and count it as appended."""
        self.count += 1
        return self._prebuilt_envelopes[self.count - 1 - self.size]

    def make_history(self) -> list[Any]:
        """Return the thread's initial messages."""
        return [make_envelope(self.key, index) for index in range(self.size)]

    async def append(self) -> None:
        """Append one message."""
        raise NotImplementedError

    async def read_last(self, count: int) -> list[Any]:
        """Return the last `count` messages, oldest first."""
        raise NotImplementedError

    async def read_all(self) -> list[Any]:
        """Return all messages."""
        raise NotImplementedError

    async def undo_appends(self) -> None:
        """Check that the appended messages were stored, and remove them."""
        raise NotImplementedError


class StoreSubject(BenchmarkSubject):
    """A threadstore reference store, called synchronously."""

    def __init__(self, store: PlannedStore, size: int) -> None:
        super().__init__(size)
        self._store = store
        self._version = store.create_thread(records.new_thread(self.key))["thread"]["version"]
        envelopes = (make_envelope(self.key, index) for index in range(size))
        changes = map(records.insert, chain([records.run(self.key, "run")], envelopes))
        for batch in batched(changes, _MAX_CHANGE_COUNT, strict=False):
            self._version = store.commit(self._make_commit(*batch))["thread"]["version"]

    async def append(self) -> None:
        await self._commit(records.insert(self.take_next_envelope()))

    async def read_last(self, count: int) -> list[Any]:
        result = await self._call("read_thread", {**self.key, "messages": {"limit": count, "order": "desc"}})
        return result["messages"]["items"][::-1]

    async def read_all(self) -> list[Any]:
        result = await self._call("read_thread", {**self.key, "messages": {"limit": self.size}})
        return result["messages"]["items"]

    async def undo_appends(self) -> None:
        if self.count > self.size:
            check_equal(await self.read_last(1), [make_envelope(self.key, self.count - 1)])
            await self._commit(records.truncate("messages", f"m{self.size}"))
            self.count = self.size

    def _make_commit(self, *changes: Any) -> Any:
        return {**self.key, "expectedVersion": self._version, "changes": list(changes)}

    async def _commit(self, change: Any) -> None:
        self._version = (await self._call("commit", self._make_commit(change)))["thread"]["version"]

    async def _call(self, method_name: str, request: Any) -> Any:
        return getattr(self._store, method_name)(request)


class AsyncStoreSubject(StoreSubject):
    """A threadstore reference store, called through `AsyncStore`."""

    def __init__(self, adapter: AsyncStore, size: int) -> None:
        super().__init__(adapter.store, size)
        self._adapter = adapter

    async def _call(self, method_name: str, request: Any) -> Any:
        return await getattr(self._adapter, method_name)(request)


class SessionSubject(BenchmarkSubject):
    """The OpenAI Agents SDK's SQLiteSession, storing the same envelopes."""

    @classmethod
    async def create(cls, exit_stack: ExitStack, path: Path | str, size: int) -> SessionSubject:
        """Return a subject whose session at `path` holds `size` messages."""
        from agents import SQLiteSession

        self = cls(size)
        self.session = SQLiteSession(self.key["threadId"], path)
        exit_stack.callback(self.session.close)
        _check_synchronous_full(self.session._get_connection())
        await self.session.add_items(self.make_history())
        return self

    session: Any

    async def append(self) -> None:
        await self.session.add_items([self.take_next_envelope()])

    async def read_last(self, count: int) -> list[Any]:
        return list(await self.session.get_items(count))

    async def read_all(self) -> list[Any]:
        return list(await self.session.get_items())

    async def undo_appends(self) -> None:
        while self.count > self.size:
            self.count -= 1
            check_equal(await self.session.pop_item(), make_envelope(self.key, self.count))


class LangGraphSubject(BenchmarkSubject):
    """LangGraph's default message list on SqliteSaver. Its cheapest append is `update_state`."""

    def __init__(self, exit_stack: ExitStack, path: Path, size: int) -> None:
        from langgraph.checkpoint.sqlite import SqliteSaver
        from langgraph.graph import START, MessagesState, StateGraph

        super().__init__(size)
        connection = sqlite3.connect(path, check_same_thread=False)
        exit_stack.callback(connection.close)
        _check_synchronous_full(connection)
        builder = StateGraph(MessagesState).add_node("model", lambda state: {}).add_edge(START, "model")
        self._graph = builder.compile(checkpointer=SqliteSaver(connection))
        self._config = {"configurable": {"thread_id": self.key["threadId"]}}
        self._update_state([self._convert_message(envelope) for envelope in self.make_history()])

    async def append(self) -> None:
        self._update_state([self._convert_message(self.take_next_envelope())])

    async def undo_appends(self) -> None:
        from langchain_core.messages import RemoveMessage

        check_equal(len(self._graph.get_state(self._config).values["messages"]), self.count)
        self._update_state([RemoveMessage(id=f"m{index}") for index in range(self.size, self.count)])
        self.count = self.size

    def _update_state(self, messages: list[Any]) -> None:
        self._graph.update_state(self._config, {"messages": messages}, as_node="model")

    @staticmethod
    def _convert_message(stored: Any) -> Any:
        message = stored["message"]
        return {"role": "assistant", "id": message["id"], "content": message["parts"][0]["text"]}


class BarePostgres(BenchmarkSubject):
    """A compare-and-set and an insert in one transaction, on one connection, with no checks."""

    def __init__(self, connection: Any, size: int) -> None:
        super().__init__(size)
        self._connection, self._revision = connection, 0
        connection.execute("CREATE TABLE roots (id text PRIMARY KEY, revision bigint)")
        connection.execute("CREATE TABLE items (thread text, n bigint, body text, PRIMARY KEY (thread, n))")
        connection.execute("INSERT INTO roots VALUES ('t', 0)")
        rows = [(index, json.dumps(envelope)) for index, envelope in enumerate(self.make_history())]
        connection.cursor().executemany("INSERT INTO items VALUES ('t', %s, %s)", rows)

    async def append(self) -> None:
        execute, index = self._connection.execute, self.count
        with self._connection.transaction():
            compare_and_set = "UPDATE roots SET revision = revision + 1 WHERE id = 't' AND revision = %s"
            check_equal(execute(compare_and_set, [self._revision]).rowcount, 1)
            execute("INSERT INTO items VALUES ('t', %s, %s)", [index, json.dumps(self.take_next_envelope())])
        self._revision += 1

    async def undo_appends(self) -> None:
        deleted = self._connection.execute("DELETE FROM items WHERE thread = 't' AND n >= %s", [self.size])
        check_equal(deleted.rowcount, self.count - self.size)
        self.count = self.size


class BareMongo(BenchmarkSubject):
    """A compare-and-set and an insert in a snapshot transaction with a majority write."""

    def __init__(self, client: Any, size: int) -> None:
        super().__init__(size)
        self._client, self._revision = client, 0
        database = client.get_default_database()
        self._roots, self._items = database.roots, database.items
        self._roots.insert_one({"_id": "t", "revision": 0})
        self._items.insert_many(
            {"_id": index, "body": json.dumps(envelope)} for index, envelope in enumerate(self.make_history())
        )

    async def append(self) -> None:
        from pymongo import WriteConcern
        from pymongo.read_concern import ReadConcern

        with (
            self._client.start_session() as session,
            session.start_transaction(ReadConcern("snapshot"), WriteConcern("majority", j=True)),
        ):
            root_filter = {"_id": "t", "revision": self._revision}
            updated = self._roots.update_one(root_filter, {"$inc": {"revision": 1}}, session=session)
            check_equal(updated.matched_count, 1)
            document = {"_id": self.count, "body": json.dumps(self.take_next_envelope())}
            self._items.insert_one(document, session=session)
        self._revision += 1

    async def undo_appends(self) -> None:
        deleted = self._items.delete_many({"_id": {"$gte": self.size}})
        check_equal(deleted.deleted_count, self.count - self.size)
        self.count = self.size


class ConcurrentSubject(BenchmarkSubject):
    """Concurrent clients, each with its own thread. One call runs a burst from every client."""

    BURST_SIZE = 10
    """Calls per client. It must not exceed `MAX_APPEND_COUNT`."""

    def __init__(self, clients: list[Any]) -> None:
        self._clients = clients

    async def append(self) -> None:
        await asyncio.gather(*(self._run_burst(client.append) for client in self._clients))

    async def read_last_50(self) -> None:
        """Read the last 50 messages, in a burst from every client."""
        await asyncio.gather(*(self._run_burst(partial(client.read_last, 50)) for client in self._clients))

    async def undo_appends(self) -> None:
        for client in self._clients:
            await client.undo_appends()

    async def _run_burst(self, call: Callable[[], Awaitable[object]]) -> None:
        for _ in range(self.BURST_SIZE):
            await call()
