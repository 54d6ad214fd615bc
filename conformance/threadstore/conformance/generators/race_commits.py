"""Builds the commits that racing clients send, each from the client's last read of its thread.

They use plain ids and values, which no waiver affects. They need not be valid, because the oracle decides
the expected outcome. Many change only the root, one family or the lease, because stores have fast paths for
those cases.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from random import Random

from threadstore.conformance import records
from threadstore.conformance.records import LONG_TTL_MS, delete, insert, replace, truncate, update
from threadstore.reference.model import get_pai_metadata
from threadstore.schemas import FAMILIES, record_id
from threadstore.schemas.values import JsonObject

Changes = list[JsonObject]

SHORT_TTL_MS = 1
_MAX_QUEUED_ITEMS = 3
"""Bounds the queue, so that reads and the history stay small."""


@dataclass
class ThreadView:
    """A client's last known state of a thread."""

    root: JsonObject
    messages: list[JsonObject] = field(default_factory=list)
    runs: list[JsonObject] = field(default_factory=list)
    queue: list[JsonObject] = field(default_factory=list)

    @classmethod
    def from_read(cls, result: JsonObject) -> ThreadView:
        """Return the view that a `readThread` result describes."""
        return cls(result["thread"], *(result.get(family, {}).get("items", []) for family in FAMILIES))

    @property
    def key(self) -> JsonObject:
        return records.key_of(self.root)

    def make_versioned_key(self) -> JsonObject:
        """Return the thread's key with its version as `expectedVersion`."""
        return {**self.key, "expectedVersion": self.root["version"]}


class CommitBuilder:
    """Builds the changes of one commit. Each public method is a `CommitKind`."""

    def __init__(self, view: ThreadView, marker: str, random: Random) -> None:
        self._view = view
        self._key = view.key
        self._marker = marker
        self._random = random
        self._lease = view.root.get("lease")
        # Concurrent clients often pick the same id. The loser must get version_conflict, not invalid.
        self._record_id = random.choice((marker, f"r{int(view.root['version']['revision'])}"))

    def set_title(self) -> Changes:
        """Set the title and the metadata."""
        return [update(title={"text": self._marker, "source": "user"}, metadata={"by": self._marker})]

    def set_list_filters(self) -> Changes:
        """Set the fields that `listThreads` filters on."""
        is_hidden = self._random.random() < 0.3
        category = self._random.choice(("red", "blue"))
        return [update(category=category, listVisibility="hidden" if is_hidden else "visible")]

    def append_message(self) -> Changes:
        """Insert one message."""
        return [insert(self._make_message(self._record_id))]

    def write_all_families(self) -> Changes:
        """Change the root and every family."""
        run = records.run(self._key, f"{self._record_id}-turn", metadata={"by": self._marker})
        return [*self.set_title(), insert(run), *self.append_message(), *self.enqueue_item()]

    def replace_records(self) -> Changes:
        """Replace the last run and the last message."""
        changes = [replace({**run, "metadata": {"by": self._marker}}) for run in self._view.runs[-1:]]
        for envelope in self._view.messages[-1:]:
            visibility = {"transcript": not envelope["visibility"]["transcript"], "context": True}
            message = {**envelope["message"], "parts": [records.text_part(self._marker)]}
            changes.append(replace({**envelope, "visibility": visibility, "message": message}))
        return changes or self.append_message()

    def delete_message(self) -> Changes:
        """Delete a message that belongs to no run."""
        standalone_messages = [
            envelope for envelope in self._view.messages if "runId" not in get_pai_metadata(envelope)
        ]
        return (
            [delete("messages", self._random.choice(standalone_messages)["message"]["id"])]
            if standalone_messages
            else self.append_message()
        )

    def truncate_messages(self) -> Changes:
        """Truncate the messages, and delete the runs that are then unreferenced."""
        message_ids = [record_id("messages", envelope) for envelope in self._view.messages]
        if not message_ids:
            return self.write_all_families()
        kept_count = self._random.randrange(min(4, len(message_ids)))
        referenced_run_ids = {
            get_pai_metadata(envelope).get("runId") for envelope in self._view.messages[:kept_count]
        }
        changes = [truncate("messages", message_ids[kept_count])]
        for run in self._view.runs:
            input_ids = [
                message_id for message_id in run["inputMessageIds"] if message_id in message_ids[:kept_count]
            ]
            if run["runId"] not in referenced_run_ids and run["runId"] != (self._lease or {}).get("runId"):
                changes.append(delete("runs", run["runId"]))
            elif input_ids != run["inputMessageIds"]:
                changes.append(replace({**run, "inputMessageIds": input_ids}))
        return changes

    def enqueue_item(self) -> Changes:
        """Insert a queued item, deleting others to stay within `_MAX_QUEUED_ITEMS`."""
        item_id = f"{self._record_id}-item"
        item = records.queued_item(self._key, item_id, None, [f"{item_id}-1", f"{item_id}-2"])
        excess_items = self._view.queue[_MAX_QUEUED_ITEMS - 1 :]
        return [
            *(delete("queuedItems", excess_item["queueItemId"]) for excess_item in excess_items),
            insert(item),
        ]

    def recall_item(self) -> Changes:
        """Delete the first queued item."""
        return [
            delete("queuedItems", item["queueItemId"]) for item in self._view.queue[:1]
        ] or self.enqueue_item()

    def admit_item(self) -> Changes:
        """Admit the first queued item, into the last run or a new one."""
        if not self._view.queue:
            return self.enqueue_item()
        item, random_fraction = self._view.queue[0], self._random.random()
        if random_fraction < 0.25 and self._view.runs:
            return records.admit(item, steering=self._view.runs[-1])
        acquires_lease = random_fraction > 0.7 and not self._lease
        return records.admit(item) + (
            [records.acquire(self._marker, run_id=item["runId"])] if acquires_lease else []
        )

    def acquire_lease(self) -> Changes:
        """Acquire the lease."""
        return [records.acquire(self._marker, self._draw_ttl_ms())]

    def renew_lease(self) -> Changes:
        """Renew the lease, or acquire it if there is none."""
        return (
            [records.renew(self._lease["leaseId"], self._draw_ttl_ms())]
            if self._lease
            else self.acquire_lease()
        )

    def release_lease(self) -> Changes:
        """Release the lease, or acquire it if there is none."""
        return [records.release(self._lease["leaseId"])] if self._lease else self.acquire_lease()

    def append_with_fence(self) -> Changes:
        """Insert a message behind `requireLease`, or acquire the lease if there is none."""
        return (
            [records.require(self._lease["leaseId"]), *self.append_message()]
            if self._lease
            else self.acquire_lease()
        )

    def fail_after_writes(self) -> Changes:
        """Fail at the last change or the topology check, after a store may have written the other changes."""
        orphan = insert(records.message(self._key, f"{self._record_id}-orphan", "no-such-run"))
        invalid_changes = (delete("messages", "no-such-message"), records.require("no-such-lease"), orphan)
        return [*self.write_all_families(), self._random.choice(invalid_changes)]

    def append_batch(self) -> Changes:
        """Insert many messages."""
        return [
            *(insert(self._make_message(f"{self._record_id}-{index}")) for index in range(12)),
            *self.set_title(),
        ]

    def append_large_message(self) -> Changes:
        """Insert a message larger than a pipe or file buffer, mostly of multi-byte characters."""
        return [insert(self._make_message(self._record_id, f"{self._marker:語<30}" * 850)), *self.set_title()]

    def _make_message(self, message_id: str, text: str = "") -> JsonObject:
        is_in_transcript = self._random.random() < 0.8
        return records.message(
            self._key,
            message_id,
            parts=[records.text_part(text or self._marker)],
            transcript=is_in_transcript,
        )

    def _draw_ttl_ms(self) -> int:
        return self._random.choice((SHORT_TTL_MS, SHORT_TTL_MS + 1, LONG_TTL_MS))


CommitKind = Callable[[CommitBuilder], Changes]

EDIT_COMMIT_KINDS: tuple[CommitKind, ...] = (
    CommitBuilder.set_title,
    CommitBuilder.append_message,
    CommitBuilder.write_all_families,
    CommitBuilder.replace_records,
    CommitBuilder.delete_message,
    CommitBuilder.truncate_messages,
)
QUEUE_COMMIT_KINDS: tuple[CommitKind, ...] = (
    CommitBuilder.enqueue_item,
    CommitBuilder.admit_item,
    CommitBuilder.recall_item,
)
LEASE_COMMIT_KINDS: tuple[CommitKind, ...] = (
    CommitBuilder.renew_lease,
    CommitBuilder.release_lease,
    CommitBuilder.append_with_fence,
)
"""The commit kinds that need a live lease."""
ALL_COMMIT_KINDS = (
    *EDIT_COMMIT_KINDS,
    *QUEUE_COMMIT_KINDS,
    CommitBuilder.acquire_lease,
    *LEASE_COMMIT_KINDS,
    CommitBuilder.fail_after_writes,
    CommitBuilder.append_batch,
    CommitBuilder.append_large_message,
)


def make_populated_view(root: JsonObject, marker: str) -> ThreadView:
    """Return a view with records in every family, so that every commit kind applies."""
    key = records.key_of(root)
    messages = [records.message(key, f"{marker}-{index}") for index in range(2)]
    return ThreadView(
        root, messages, [records.run(key, f"{marker}-run")], [records.queued_item(key, f"{marker}-item")]
    )
