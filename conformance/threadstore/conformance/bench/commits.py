"""The commit scenarios. Each restores its thread afterwards, so that all samples start from one state."""

from threadstore.conformance import records
from threadstore.conformance.bench.conversation import CONTEXT_SIZE, format_run_id
from threadstore.conformance.bench.fixture import BenchmarkFixture
from threadstore.conformance.bench.plan import Point
from threadstore.conformance.bench.scenario import Sample
from threadstore.conformance.bench.thread import check_equal
from threadstore.conformance.records import LONG_TTL_MS, insert, replace, update
from threadstore.conformance.targets import ProviderRefusal
from threadstore.schemas import parse_time

_LEASE_ID = "worker"


def sample_append(fixture: BenchmarkFixture, point: Point, count: int = 1) -> Sample:
    """Time one commit that appends `count` messages."""
    thread = fixture.get_thread(point.messages)
    messages = [thread.conversation.make_answer() for _ in range(count)]
    changes = list(map(insert, messages))
    yield lambda: thread.commit(*changes)
    thread.check_last_messages(*messages)
    thread.truncate_from(messages[0])


def sample_batch(fixture: BenchmarkFixture, point: Point) -> Sample:
    """Time one commit that appends 100 messages."""
    return sample_append(fixture, point, 100)


def sample_stream(fixture: BenchmarkFixture, point: Point) -> Sample:
    """Time a replacement of the last message."""
    thread = fixture.get_thread(point.messages)
    last_message = thread.conversation.make_message(thread.size - 1)
    message_id = last_message["message"]["id"]
    streaming_message = thread.conversation.make_answer(replacing=message_id, status="open")
    change = replace(streaming_message)
    yield lambda: thread.commit(change)
    thread.check_root()
    newest_first = [streaming_message, thread.conversation.make_message(thread.size - 2)]
    check_equal("the end of the thread", newest_first, thread.read_records(2, order="desc"))
    thread.commit(replace(last_message))


def sample_admit(fixture: BenchmarkFixture, point: Point) -> Sample:
    """Time two commits: one enqueues an input, and one admits it."""
    thread = fixture.get_thread(point.messages)
    new_run_id = thread.conversation.make_id("run")
    question = thread.conversation.make_question(new_run_id)
    item_id = f"item-{new_run_id}"
    item = records.queued_item(thread.key, item_id, new_run_id) | {"messages": [question]}
    enqueue, admission = insert(item), records.admit(item)
    if thread.is_first_check("enqueue"):
        thread.commit(enqueue)
        check_equal("the queue", [item], thread.read_records(2, "queuedItems"))
        thread.commit(records.delete("queuedItems", item_id))

    def enqueue_and_admit() -> None:
        thread.commit(enqueue)
        thread.commit(*admission)

    yield enqueue_and_admit
    thread.check_last_messages(question)
    check_equal("the status", "running", thread.root["status"])
    check_equal("the queue", [], thread.read_records(1, "queuedItems"))
    last_run_ids = [run["runId"] for run in thread.read_records(1, "runs", order="desc")]
    check_equal("the last run's id", [new_run_id], last_run_ids)
    thread.truncate_from(question, records.delete("runs", new_run_id), update(status="idle"))


def sample_renew(fixture: BenchmarkFixture, point: Point) -> Sample:
    """Time a lease renewal."""
    thread = fixture.get_thread(point.messages)
    thread.commit(records.acquire(_LEASE_ID, run_id=format_run_id(thread.conversation.turn_count - 1)))
    change = records.renew(_LEASE_ID, 2 * LONG_TTL_MS)
    yield lambda: thread.commit(change)
    thread.check_root()
    check_equal("whether the thread has a lease", True, "lease" in thread.root)
    remaining_ms = parse_time(thread.root["lease"]["expiresAt"]) - parse_time(thread.root["updatedAt"])
    check_equal("the lease's remaining milliseconds", 2 * LONG_TTL_MS, remaining_ms)
    thread.commit(records.release(_LEASE_ID))


def sample_truncate(fixture: BenchmarkFixture, point: Point) -> Sample:
    """Time a truncation of the last 10 messages."""
    thread = fixture.get_thread(point.messages)
    messages = [thread.conversation.make_answer() for _ in range(10)]
    thread.commit(*map(insert, messages))
    if thread.is_first_check("truncate"):  # only once: a slow read would evict the CPU caches
        thread.check_last_messages(*messages)
    yield lambda: thread.truncate_from(messages[0])
    thread.check_last_messages()


def sample_conflict(fixture: BenchmarkFixture, point: Point) -> Sample:
    """Time the refusal of a commit with a stale version."""
    thread = fixture.get_thread(point.messages)
    stale_version = {**thread.root["version"], "revision": thread.revision - 1}
    change = insert(thread.conversation.make_answer())

    def commit_stale_version() -> str:
        try:
            thread.commit_at_version(stale_version, change)
        except ProviderRefusal as refusal:
            if refusal.code == "unavailable":
                raise
            return refusal.code
        return "success"

    check_equal("the outcome of a stale commit", "version_conflict", (yield commit_stale_version))
    thread.check_last_messages()


def sample_turn(fixture: BenchmarkFixture, point: Point) -> Sample:
    """Time a conversation turn: one context read and five commits."""
    thread = fixture.get_thread(point.messages)
    conversation = thread.conversation
    new_run_id = conversation.make_id("run")
    question = conversation.make_question(new_run_id)
    run = records.run(thread.key, new_run_id, [question["message"]["id"]])
    answer = conversation.make_answer(new_run_id)
    first_chunk, *later_chunks = (
        conversation.make_answer(new_run_id, answer["message"]["id"], status="open") for _ in range(3)
    )
    lease, fence = records.acquire(_LEASE_ID, run_id=new_run_id), records.require(_LEASE_ID)
    complete_run = replace(run | {"status": "completed"})
    commits = [
        [insert(question), insert(run), lease, update(status="running")],
        [fence, insert(first_chunk)],
        *([fence, replace(chunk)] for chunk in later_chunks),
        [replace(answer), complete_run, records.release(_LEASE_ID), update(status="idle")],
    ]

    def run_turn() -> object:
        context = thread.read_records(CONTEXT_SIZE, view="context")
        for changes in commits:
            root_during_turn = thread.root
            thread.commit(*changes)
        return context, root_during_turn

    context, root_during_turn = yield run_turn
    status_and_lease = [root_during_turn["status"], root_during_turn.get("lease", {}).get("leaseId")]
    check_equal("the status and the lease during the turn", ["running", _LEASE_ID], status_and_lease)
    check_equal("the context", conversation.make_messages(conversation.context_indexes), context)
    thread.check_last_messages(question, answer)
    check_equal("the last run", [complete_run["record"]], thread.read_records(1, "runs", order="desc"))
    check_equal("the status and the lease", ["idle", None], [thread.root["status"], thread.root.get("lease")])
    thread.truncate_from(question, records.delete("runs", new_run_id))
