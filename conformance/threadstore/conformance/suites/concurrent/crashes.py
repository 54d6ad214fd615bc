"""Kills the provider's process during and just after each kind of write, and reads the surviving data.

The calls to all successive processes form one history, in which a call that a kill interrupted has an
indeterminate outcome.
"""

import time
from contextlib import suppress
from itertools import count
from random import Random

from threadstore.conformance.generators.race_commits import CommitBuilder, CommitKind, ThreadView
from threadstore.conformance.oracle.calls import CallRecord
from threadstore.conformance.suites.concurrent import client_operations
from threadstore.conformance.suites.concurrent.rounds import (
    NoProgressError,
    RaceClient,
    RaceRound,
    RoundAborted,
)
from threadstore.conformance.support.errors import SetupError
from threadstore.conformance.targets import Connection
from threadstore.schemas.values import JsonObject

# Several writers with several keys each keep a write in flight at almost any instant of a kill.
_WRITER_COUNT = 3
_KEYS_PER_WRITER = 3
_MAX_EXTRA_WRITES = 40
"""Bounds the writes that a client sends while it waits for a delayed kill."""
_COMMIT_KINDS_BY_NAME: dict[str, tuple[CommitKind, ...]] = {
    "turn": (
        CommitBuilder.write_all_families,
        CommitBuilder.write_all_families,
        CommitBuilder.append_message,
        CommitBuilder.replace_records,
        CommitBuilder.fail_after_writes,
    ),
    "large": (
        CommitBuilder.append_large_message,
        CommitBuilder.append_large_message,
        CommitBuilder.append_batch,
    ),
    "admission": (CommitBuilder.admit_item,),
    "truncation": (CommitBuilder.truncate_messages,),
    "lease": (CommitBuilder.renew_lease, CommitBuilder.release_lease),
}
_WRITE_KINDS = ("create", "delete", *_COMMIT_KINDS_BY_NAME)

Write = tuple[str, JsonObject]


def run_crashes(race_round: RaceRound) -> None:
    """Kill the provider repeatedly, and check its recovery each time.

    Any three consecutive rounds kill twice during each kind of write, and once just after it.
    """
    kinds = Random(race_round.seed).sample(_WRITE_KINDS, len(_WRITE_KINDS))
    plan = [(kind, (index + race_round.index) % 3 != 2) for index, kind in enumerate(kinds)]
    plan = race_round.random.sample(plan, min(len(plan), race_round.job_context.profile.scale_count(20)))
    harness = _CrashHarness(race_round)
    try:
        harness.open_process()
        harness.check_recovery()
        for kill_index, (kind, is_in_flight) in enumerate(plan):
            harness.kill_during_writes(kind, is_in_flight)
            if kill_index == 2:  # kill again as soon as the provider has restarted
                harness.open_process()
                with suppress(NoProgressError):  # `check_recovery` attributes a persistent stall
                    harness.kill_during_writes("turn", is_in_flight=True, with_tokens=False)
            harness.check_recovery()
    finally:
        harness.close_process()


class _CrashHarness:
    """Owns the keys of one round, and the provider process that currently serves them."""

    def __init__(self, race_round: RaceRound) -> None:
        self._race_round = race_round
        self._job_context = race_round.job_context
        self._keys = [
            [race_round.make_key(f"t{writer_index}{index}") for index in range(_KEYS_PER_WRITER)]
            for writer_index in range(_WRITER_COUNT)
        ]
        self._continuation_requests: dict[str, JsonObject] = {}
        self._process: Connection | None = None
        self._instance_numbers = count(1)
        self._killed_at_ms: float | None = None
        self._has_surviving_instance = (
            race_round.index % 3 == 2 and "shared" in self._job_context.capabilities
        )
        if race_round.injects_faults:
            race_round.instances.clear()
            self._job_context.instances.close_all()

    def open_process(self) -> None:
        """Start a provider process if none is running. After a kill, retry until the timeout."""
        if self._process or not self._race_round.injects_faults:
            return
        deadline = time.monotonic() + self._job_context.timeout
        for attempt in count():
            start_ms = self._race_round.get_elapsed_ms()
            try:
                self._process = self._job_context.instances.open_process()
                self._race_round.instances = {next(self._instance_numbers): self._process}
                return
            except SetupError as error:
                if self._killed_at_ms is None:
                    raise
                if attempt and time.monotonic() > deadline:
                    message = f"keeps failing after a kill: {error.message}"
                    failure = CallRecord(
                        "open",
                        {},
                        0,
                        0,
                        start_ms,
                        self._race_round.get_elapsed_ms(),
                        "fault",
                        message=message,
                    )
                    failure.detail = error.detail
                    self._race_round.calls.append(failure)
                    raise RoundAborted from None
                time.sleep(0.1)

    def close_process(self) -> None:
        """Close the provider process, if one is running."""
        if self._process:
            self._process.close(self._job_context.timeout)

    def check_recovery(self) -> None:
        """Read every thread after a kill, and write to each."""
        try:
            if self._has_surviving_instance and self._killed_at_ms is not None:
                self._race_round.instances = {0: self._job_context.instances.get_instance()}
            else:
                self.open_process()
            self._read_and_write_threads()
        except NoProgressError:
            if self._killed_at_ms is None:
                raise
            self._retry_on_new_instance()
        self.open_process()
        if self._has_surviving_instance and self._race_round.injects_faults:
            self._job_context.instances.get_instance()

    def _read_and_write_threads(self) -> None:
        async def run_client(client: RaceClient) -> None:
            keys = self._keys[client.index]
            continuation_requests = [
                request for key in keys if (request := self._continuation_requests.pop(key["threadId"], None))
            ]
            for key in keys:
                await client_operations.read_full_thread(client, key)
            await client.wait_at_barrier()
            if client.index == 0:
                await client_operations.follow_listing(client, keys[0], limit=5, includeHidden=True)
            await client.wait_at_barrier()
            for key in keys:
                await client_operations.fence_pending_commits(client, key)
            for request in continuation_requests:
                await client.call("readThread", request)

        self._race_round.run_clients(*[run_client] * _WRITER_COUNT)

    def _retry_on_new_instance(self) -> None:
        """Retry on a new instance. Only a stall that recurs there counts as a fault."""
        self._replace_process()
        try:
            self._read_and_write_threads()
        except NoProgressError as stall:
            assert self._killed_at_ms is not None
            calls_since_kill = [call for call in self._race_round.calls if call.start_ms > self._killed_at_ms]
            has_written = any(call.is_write and call.succeeded for call in calls_since_kill)
            if not stall.stalled_calls or (has_written and not self._can_create_thread()):
                raise
            stall.record_fault("after a kill, in one new instance after another", self._job_context.timeout)
            raise RoundAborted from None

    def _can_create_thread(self) -> bool:
        async def create_probe_thread(client: RaceClient) -> None:
            await client_operations.create_populated_thread(
                client, self._race_round.make_key("probe", "probe")
            )

        try:
            self._race_round.run_clients(create_probe_thread)
        except NoProgressError:
            return False
        return True

    def _replace_process(self) -> None:
        if self._process:
            self._process.abandon()
        self._process = None
        self._job_context.abandon_instances()
        self.open_process()

    def kill_during_writes(self, kind: str, is_in_flight: bool, with_tokens: bool = True) -> None:
        """Send concurrent writes of `kind`. Kill during them if `is_in_flight`, otherwise after them."""
        race_round = self._race_round
        writes: list[list[Write]] = [[] for _ in range(_WRITER_COUNT)]

        async def prepare_client(client: RaceClient) -> None:
            for key in self._keys[client.index]:
                writes[client.index] += await self._prepare_writes(client, key, kind, with_tokens)

        race_round.run_clients(*[prepare_client] * _WRITER_COUNT)
        write_count = sum(map(len, writes))
        reply_counter, kill_reply_number = (
            count(1),
            race_round.random.randint(1, max(1, write_count // 2)) if is_in_flight else write_count,
        )

        async def run_writer(client: RaceClient) -> None:
            root = None
            for operation, request in writes[client.index]:
                call = await client.call(operation, request)
                root = call.root or root
                if next(reply_counter) == kill_reply_number:
                    if is_in_flight:
                        await client.pause()
                    self._kill_process()
                if race_round.is_killing:
                    return
            # Keep writing, so that a kill that is delayed by machine load still interrupts a write.
            for _ in range(_MAX_EXTRA_WRITES if is_in_flight and race_round.injects_faults else 0):
                if root and not race_round.is_killing:
                    root = (
                        await client_operations.send_commit(client, ThreadView(root), CommitBuilder.set_title)
                    ).root

        async def run_reader(client: RaceClient) -> None:
            """Read during the writes, because any state that a read returned must survive the kill."""
            for keys in self._keys:
                if not race_round.is_killing:
                    await client.call("readThread", keys[0])

        first_call_index = len(race_round.calls)
        race_round.run_clients(*[run_writer] * _WRITER_COUNT, run_reader)
        if race_round.is_killing:
            self._process, self._killed_at_ms, race_round.is_killing = (
                None,
                race_round.get_elapsed_ms(),
                False,
            )
            interrupted_write = any(
                call.outcome == "killed" and call.is_write for call in race_round.calls[first_call_index:]
            )
            self._job_context.results.figures.update({"kills": 1, "amid a write": int(interrupted_write)})

    async def _prepare_writes(
        self, client: RaceClient, key: JsonObject, kind: str, with_token: bool
    ) -> list[Write]:
        if (view := await client_operations.read_full_thread(client, key)) is None:
            return [("createThread", client_operations.make_create_request(client, key))]
        if with_token and len(view.messages) > 1:
            query = {"limit": len(view.messages) - 1}
            call = await client.call("readThread", {**key, "messages": query})
            if token := client_operations.get_next_token(call, "messages"):
                self._continuation_requests[key["threadId"]] = {**key, "messages": {**query, "token": token}}
        if kind == "delete":
            return [("deleteThread", view.make_versioned_key())]
        if kind == "create":
            await client.call_with_retry("deleteThread", view.make_versioned_key())
            return [("createThread", client_operations.make_create_request(client, key))]
        return [
            (
                "commit",
                client_operations.make_commit_request(
                    client, view, client.random.choice(_COMMIT_KINDS_BY_NAME[kind])
                ),
            )
        ]

    def _kill_process(self) -> None:
        if self._process:
            self._race_round.is_killing = True
            self._process.abandon()
