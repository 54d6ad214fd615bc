"""Reads the thread state and the model context."""

import pickle
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, cast

from threadstore.reference.core import journal
from threadstore.reference.core.agent import Agent
from threadstore.reference.core.drift import find_drift, find_message_drift
from threadstore.reference.core.driver import Program
from threadstore.reference.core.errors import CoreWarning
from threadstore.reference.core.parts import get_core_metadata, get_pai_metadata
from threadstore.reference.core.projection import fold_message, project_queued_item, project_root, project_run
from threadstore.reference.core.session import Plan, Session
from threadstore.reference.core.snapshot import SCAN_ALL, ScanSpec, Snapshot, make_corrupt_error, scan_until
from threadstore.reference.core.state import StateMessage, ThreadState
from threadstore.schemas import Envelope, Key, Run


class _MessageSummary(NamedTuple):
    """A message's projection and warnings, and the fields that reference checks need."""

    id: str
    run_id: str | None
    is_input: bool
    view: bytes | None
    """Pickled, so that every state gets objects of its own. None if it is not in the transcript."""
    warnings: list[CoreWarning]


class RunSummary(NamedTuple):
    """A run's projection and warnings, and the fields that reference checks need."""

    id: str
    input_ids: list[str]
    steered_run_ids: list[str]
    """The run ids of the queued items that were steered into this run."""
    view: bytes
    warnings: list[CoreWarning]


@dataclass(frozen=True)
class _HistoryCache:
    """A thread's messages and runs at one revision, validated and projected."""

    revision: int
    messages: list[_MessageSummary]
    runs: list[RunSummary]


def get_state(session: Session) -> Program[ThreadState]:
    """Return the current state. After its first call, a handle reads only the records that changed."""
    return _read_state(session, session.history_cache)


def refresh(session: Session) -> Program[ThreadState]:
    """Return the current state, reading and validating every record again."""
    return _read_state(session, None)


def _read_state(session: Session, cache: _HistoryCache | None) -> Program[ThreadState]:
    snapshot, history = yield from session.retry.run(lambda: update_history_cache(session, cache))
    state, warnings = assemble_state(session.agent, snapshot, history)
    for warning in warnings:
        session.validator.warn(warning)
    return state


def update_history_cache(
    session: Session, cache: _HistoryCache | None
) -> Program[tuple[Snapshot, _HistoryCache]]:
    """Read what changed since `cache`, or every record if it is stale, and update the session's cache."""
    if cache:
        snapshot = yield from session.read_snapshot(
            messages=_scan_since_cached("messages", cache.messages),
            runs=_scan_since_cached("runs", cache.runs),
            queuedItems=SCAN_ALL,
        )
    if not cache or not journal.is_append_only_since(snapshot.root, cache.revision):
        cache = _HistoryCache(0, [], [])
        snapshot = yield from session.read_snapshot(messages=SCAN_ALL, runs=SCAN_ALL, queuedItems=SCAN_ALL)
    messages = [_summarize_message(session.agent, envelope) for envelope in snapshot.messages]
    runs = [_summarize_run(session.agent, run) for run in snapshot.runs]
    history = _HistoryCache(snapshot.revision, cache.messages[:-1] + messages, cache.runs[:-1] + runs)
    _validate_references(snapshot, history)
    session.history_cache = history
    return snapshot, history


def _scan_since_cached(family: str, summaries: list[_MessageSummary] | list[RunSummary]) -> ScanSpec:
    return scan_until(family, summaries[-1].id) if summaries else SCAN_ALL


def _summarize_message(agent: Agent, envelope: Envelope) -> _MessageSummary:
    message, pai_metadata = envelope["message"], get_pai_metadata(envelope)
    is_in_transcript = envelope["visibility"]["transcript"]
    view = pickle.dumps(fold_message(message)) if is_in_transcript else None
    warnings = find_message_drift(agent, envelope) if is_in_transcript else []
    return _MessageSummary(
        message["id"], pai_metadata.get("runId"), pai_metadata["relation"] == "input", view, warnings
    )


def _summarize_run(agent: Agent, run: Run) -> RunSummary:
    warnings = find_drift(agent.run_metadata, run["metadata"], "run-metadata", run, run["runId"])
    steered_run_ids = get_core_metadata(run).get("steeredRunIds", [])
    return RunSummary(
        run["runId"], run["inputMessageIds"], steered_run_ids, pickle.dumps(project_run(run)), warnings
    )


def _validate_references(snapshot: Snapshot, history: _HistoryCache) -> None:
    """Raise `corrupt` for a duplicate id or a dangling reference (`core.structure`)."""
    queue, key = snapshot.queue, snapshot.key
    queued_ids = [envelope["message"]["id"] for item in queue for envelope in item["messages"]]
    run_ids = [run.id for run in history.runs]
    _require_unique_ids(key, "message", [*(message.id for message in history.messages), *queued_ids])
    _require_unique_ids(key, "run", [*run_ids, *(item["runId"] for item in queue)])
    _require_unique_ids(key, "queued item", [item["queueItemId"] for item in queue])
    lease = snapshot.root.get("lease")
    leased_run_id = lease["runId"] if lease and lease["kind"] == "run" else None
    referenced_run_ids = {message.run_id for message in history.messages} | {leased_run_id}
    if missing_run_ids := referenced_run_ids - {None, *run_ids}:
        raise make_corrupt_error(key, f"run {min(map(str, missing_run_ids))!r} is referred to but missing")
    run_ids_by_input = {message.id: message.run_id for message in history.messages if message.is_input}
    for run in history.runs:
        for input_id in run.input_ids:
            if run_ids_by_input.get(input_id) != run.id:
                raise make_corrupt_error(
                    key, f"run {run.id!r} lists {input_id!r}, which is not an input of that run"
                )


def _require_unique_ids(key: Key, record_kind: str, ids: list[str]) -> None:
    if len(set(ids)) != len(ids):
        raise make_corrupt_error(key, f"duplicate {record_kind} id {Counter(ids).most_common(1)[0][0]!r}")


def assemble_state(
    agent: Agent, snapshot: Snapshot, history: _HistoryCache
) -> tuple[ThreadState, list[CoreWarning]]:
    """Return the `ThreadState` and all of its drift warnings."""
    root = snapshot.root
    queue = [project_queued_item(agent, item) for item in snapshot.queue]
    has_input = any(message.is_input for message in history.messages)
    state = {
        **project_root(snapshot, has_input, (run.id for run in history.runs)),
        "messages": [pickle.loads(message.view) for message in history.messages if message.view],
        "runs": [pickle.loads(run.view) for run in history.runs],
        "queue": {"items": [view for view, _ in queue]},
    }
    groups: Iterable[list[CoreWarning]] = (
        find_drift(agent.thread_metadata, root["metadata"], "thread-metadata", root, root["threadId"]),
        *(message.warnings for message in history.messages),
        *(run.warnings for run in history.runs),
        *(warnings for _, warnings in queue),
    )
    return cast(ThreadState, state), [warning for group in groups for warning in group]


def model_context(session: Session) -> Program[list[StateMessage]]:
    """Return the messages that the model should see, for the SDK's `convertToModelMessages`."""

    def build_plan(snapshot: Snapshot) -> Plan[list[StateMessage]]:
        messages = [fold_message(envelope["message"]) for envelope in snapshot.messages]
        _require_unique_ids(snapshot.key, "message", [message["id"] for message in messages])
        warnings = [
            warning
            for envelope in snapshot.messages
            for warning in find_message_drift(session.agent, envelope)
        ]
        return Plan(messages, warnings=warnings)

    return session.transact(build_plan, messages=SCAN_ALL._replace(view="context"))
