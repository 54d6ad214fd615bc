"""A benchmark thread in the provider, and checks of its contents against the generated conversation."""

from collections.abc import Iterator
from typing import Any

from threadstore.conformance import records
from threadstore.conformance.bench.conversation import (
    MESSAGES_PER_TURN,
    Conversation,
    format_message_id,
    format_run_id,
)
from threadstore.conformance.execution.context import JobContext
from threadstore.conformance.results.diffs import collect_mismatches, format_mismatches
from threadstore.conformance.results.foreign_data import ForeignDataMask
from threadstore.conformance.support.timeouts import BULK_TIMEOUT_FACTOR
from threadstore.conformance.targets import ProviderRefusal
from threadstore.schemas import json_equal
from threadstore.schemas.equality import find_differences
from threadstore.schemas.operations import MAX_PAGE_LIMIT
from threadstore.schemas.values import JsonObject

PAGE_SIZE = 50
"""The page size of the timed reads. Baselines record their durations, so it must not change."""
_MESSAGES_PER_COMMIT = 760
"""With their runs, these stay within the contract's 1,000 changes."""
_MESSAGES_PER_TRUNCATE = 30_000
"""With their runs, these stay within the 40,000 records that a provider must remove at once."""


class WrongResultError(Exception):
    """The provider's reply violates the contract, so its timings are invalid."""


def check_equal(subject: str, expected: object, actual: object) -> None:
    """Raise `WrongResultError`, naming `subject` and the first difference, unless the values are equal."""
    if not json_equal(expected, actual):
        mask = ForeignDataMask(expected)
        mask.mask_value(actual)  # finds any foreign record, whose numbers are then withheld too
        mismatch = format_mismatches(collect_mismatches(find_differences(expected, actual)), mask)[0]
        location = "" if mismatch["path"] == "$" else f" at {mismatch['path']}"
        raise WrongResultError(
            f"{subject}{location} should be {mismatch['expected']}, but is {mismatch['actual']}"
        )


class Thread:
    """A client for one thread that tracks its expected root and revision."""

    def __init__(self, job_context: JobContext, conversation: Conversation) -> None:
        self.call = job_context.call_provider
        self.conversation = conversation
        self.key = conversation.key
        self.size = conversation.size
        self.root: JsonObject = {}
        """The root that the last write returned."""
        self.revision = 0
        """The expected revision."""
        self._stored_count = 0
        self._completed_checks: set[str] = set()
        self._deep_cursor: tuple[int, str] | None = None

    def create_and_populate(self) -> None:
        """Create the thread and insert the conversation's runs and messages."""
        self.root = self.call("createThread", records.new_thread(self.key))["thread"]
        self.revision = self.root["version"]["revision"]
        for start in range(0, self.size, _MESSAGES_PER_COMMIT):
            end = min(start + _MESSAGES_PER_COMMIT, self.size)
            turns = range(start // MESSAGES_PER_TURN, end // MESSAGES_PER_TURN)
            runs = map(self.conversation.make_run, turns)
            messages = self.conversation.make_messages(range(start, end))
            self.commit(*map(records.insert, [*runs, *messages]), timeout_factor=BULK_TIMEOUT_FACTOR)
            self._stored_count = end

    def truncate_for_deletion(self) -> None:
        """Truncate the thread until any conforming provider can delete it in one call."""
        starts = range(_MESSAGES_PER_TRUNCATE, self._stored_count - MESSAGES_PER_TURN, _MESSAGES_PER_TRUNCATE)
        for start in reversed(starts):
            self.root = self.read()["thread"]
            truncate_messages = records.truncate("messages", format_message_id(start))
            truncate_runs = records.truncate("runs", format_run_id(start // MESSAGES_PER_TURN))
            self.commit(truncate_messages, truncate_runs, timeout_factor=BULK_TIMEOUT_FACTOR)

    def is_first_check(self, check_name: str) -> bool:
        """Return whether this is the first call with `check_name`, for a check too costly to repeat."""
        is_new = check_name not in self._completed_checks
        self._completed_checks.add(check_name)
        return is_new

    def commit(self, *changes: JsonObject, timeout_factor: float = 1) -> None:
        """Commit `changes` at the tracked version, and update the expected root and revision."""
        self.root = self.commit_at_version(self.root["version"], *changes, timeout_factor=timeout_factor)
        self.revision += 1

    def commit_at_version(self, version: JsonObject, *changes: JsonObject, timeout_factor: float = 1) -> Any:
        """Commit `changes` at `version` and return the new root, without tracking it."""
        request = {**self.key, "expectedVersion": version, "changes": list(changes)}
        return self.call("commit", request, 0, timeout_factor)["thread"]

    def read(self, **queries: JsonObject) -> Any:
        """Return the `readThread` result for `queries`."""
        return self.call("readThread", {**self.key, **queries})

    def read_records(self, count: int, family: str = "messages", **query: Any) -> list[JsonObject]:
        """Return the first `count` records of a query, following page tokens as needed."""
        query.setdefault("limit", count)
        items: list[JsonObject] = []
        for page in self.iter_pages(count, family, query):
            items += page
        return items[:count]

    def iter_pages(self, count: int, family: str, query: JsonObject) -> Iterator[list[JsonObject]]:
        """Yield pages until they total `count` records or there is no next token."""
        while count > 0:
            page = self._read_page(family, query)
            yield page["items"]
            if "nextToken" not in page:
                return
            count -= len(page["items"])
            query = {**query, "token": page["nextToken"]}
            del page  # free it before the next read

    def _read_page(self, family: str, query: JsonObject) -> Any:
        if (page := self.call("readThread", {**self.key, family: query}).get(family)) is None:
            raise WrongResultError(f"the readThread result of an existing thread has no {family} page")
        if not ("nextToken" in page) <= len(page["items"]) <= query["limit"]:
            raise WrongResultError(f"a page with a limit of {query['limit']} has {len(page['items'])} items")
        return page

    def get_deep_cursor(self) -> tuple[int, str]:
        """Return an index near the end, and a token for it that is valid with a limit of `PAGE_SIZE`."""
        if self._deep_cursor is None or not self._is_token_valid(self._deep_cursor[1]):
            # Large pages are faster, but a token may be bound to its limit.
            self._deep_cursor = self._find_deep_cursor(min(max(self.size // 10, PAGE_SIZE), MAX_PAGE_LIMIT))
            if not self._is_token_valid(self._deep_cursor[1]):
                self._deep_cursor = self._find_deep_cursor(PAGE_SIZE)
        return self._deep_cursor

    def _find_deep_cursor(self, limit: int) -> tuple[int, str]:
        index = 0
        query: JsonObject = {"limit": limit}
        while index + limit <= self.size - PAGE_SIZE:
            page = self._read_page("messages", query)
            index += len(page["items"])
            if "nextToken" not in page:
                raise WrongResultError(f"pagination over {self.size:,} messages ends after {index:,}")
            query = {"limit": limit, "token": page["nextToken"]}
        return index, query["token"]

    def _is_token_valid(self, token: str) -> bool:
        try:
            self._read_page("messages", {"limit": PAGE_SIZE, "token": token})
        except ProviderRefusal as refusal:
            if refusal.code != "invalid_token":
                raise
            return False
        return True

    def toggle_edits(self) -> None:
        """Toggle an edit to one message in each page that a scenario reads."""
        conversation = self.conversation
        edit_indexes = {
            0,
            conversation.middle_turn * MESSAGES_PER_TURN,
            self._deep_cursor[0] if self._deep_cursor else 0,
            self.size - 1,
        }
        indexes = sorted(conversation.edited_indexes or edit_indexes)
        conversation.edited_indexes = () if conversation.edited_indexes else edit_indexes
        self.commit(*(records.replace(conversation.make_message(index)) for index in indexes))

    def check_root(self, root: Any = None) -> None:
        """Check the tracked revision, and that `root` (default: a new read) equals the tracked root."""
        check_equal("the revision", self.revision, self.root["version"]["revision"])
        check_equal("the root", self.root, self.read()["thread"] if root is None else root)

    def check_last_messages(self, *added: JsonObject) -> None:
        """Check that the thread ends with the conversation's last message followed by `added`."""
        self.check_root()
        newest_first = [*reversed(added), self.conversation.make_message(self.size - 1)]
        check_equal("the end of the thread", newest_first, self.read_records(len(newest_first), order="desc"))

    def truncate_from(self, first_added: JsonObject, *changes: JsonObject) -> None:
        """Truncate the messages from `first_added` onwards, and apply `changes` in the same commit."""
        self.commit(records.truncate("messages", first_added["message"]["id"]), *changes)
