"""The journal of the core's commits, stored under `pai` in the thread's private metadata.

    creation     the id of the call that created the thread
    revision     the revision that the core's latest commit made
    commits      the ids of the commits up to that one, with null for another writer's
    rewrittenAt  the last revision that did more to messages and runs than append, or replace the last one

The ids show whether a commit that raised `unavailable` was applied. `rewrittenAt` validates a reader's cache.
"""

from threadstore.reference.core.errors import CoreError
from threadstore.reference.core.parts import get_core_metadata
from threadstore.schemas import Thread
from threadstore.schemas.values import JsonObject

# Trades the size of every commit against how many later commits an unconfirmed one can be resolved after.
MAX_COMMIT_IDS = 32


def get_revision(root: Thread) -> int:
    """Return the revision of `root` as an int."""
    return int(root["version"]["revision"])


def build_initial_journal(call_id: str) -> JsonObject:
    """Return the journal of a thread that the call `call_id` creates."""
    return {"creation": call_id}


def was_created_by(root: Thread, call_id: str) -> bool:
    """Return whether the call `call_id` created the thread."""
    return get_core_metadata(root).get("creation") == call_id


def build_next_journal(root: Thread, commit_id: str, is_rewrite: bool) -> JsonObject:
    """Return the journal that the commit `commit_id` stores on top of `root`."""
    journal, current_revision = get_core_metadata(root), get_revision(root)
    foreign_commit_count = current_revision - int(journal.get("revision", current_revision))
    commits = [*journal.get("commits", ()), *[None] * min(foreign_commit_count, MAX_COMMIT_IDS), commit_id]
    if is_rewrite:
        rewritten_at = current_revision + 1
    elif foreign_commit_count:  # A commit that bypassed the core may have rewritten any record.
        rewritten_at = current_revision
    else:
        rewritten_at = journal.get("rewrittenAt", current_revision)
    return {
        **journal,
        "revision": current_revision + 1,
        "commits": commits[-MAX_COMMIT_IDS:],
        "rewrittenAt": rewritten_at,
    }


def was_commit_applied(root: Thread, commit_id: str, at_revision: int) -> bool:
    """Return whether `commit_id` produced `at_revision`, which the thread has already reached."""
    journal = get_core_metadata(root)
    age = int(journal.get("revision", -1)) - at_revision
    if journal and age < 0:
        return False
    if not 0 <= age < len(journal.get("commits", ())):
        raise CoreError(
            "outcome_unknown",
            f"a commit raised unavailable, and the journal does not cover revision {at_revision}",
        )
    return bool(journal["commits"][-1 - age] == commit_id)


def is_append_only_since(root: Thread, since_revision: int) -> bool:
    """Return whether the messages and runs of `since_revision`, except the last of each, are unchanged."""
    journal, current_revision = get_core_metadata(root), get_revision(root)
    return current_revision == since_revision or (
        journal.get("revision") == current_revision
        and journal["rewrittenAt"] <= since_revision < current_revision
    )
