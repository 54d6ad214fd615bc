"""The stored form of a record: opaque JSON, and the index fields that look-ups and filters need."""

from collections.abc import Collection, Iterable
from typing import Any, NamedTuple, Protocol

import orjson

from threadstore.schemas import Family, StoreError

FORMAT_VERSION = 1
"""The version of every store's physical layout."""

MAX_RECORD_BYTES = 15 * 2**20
"""The same for every store, so that a thread can move between them. MongoDB's document limit bounds it."""

Name = tuple[Family, str]
"""A family and an id. At most one row of a thread holds each name."""


class Row(NamedTuple):
    """A record's JSON body and index fields."""

    family: Family
    id: str
    position: int
    """Increases in insert order, and is never reused in the same incarnation."""
    run_id: str | None = None
    """The run of a message, or the run that a queued item will start."""
    is_input: bool = False
    transcript: bool = False
    context: bool = False
    message_ids: tuple[str, ...] = ()
    """The inputs of a run, or the messages of a queued item."""
    body: bytes = b""
    """The record as UTF-8 JSON. A look-up may omit it."""

    @classmethod
    def of(cls, family: Family, record: Any, position: int) -> Row:
        """Return the row for `record` at `position` in `family`."""
        body = encode_record(record)
        if family == "messages":
            message, visibility = record["message"], record["visibility"]
            pai_metadata = message["metadata"]["pai"]
            run_id, is_input = pai_metadata.get("runId"), pai_metadata["relation"] == "input"
            transcript, context = visibility["transcript"], visibility["context"]
            return cls(family, message["id"], position, run_id, is_input, transcript, context, (), body)
        if family == "runs":
            input_ids = tuple(record["inputMessageIds"])
            return cls(family, record["runId"], position, message_ids=input_ids, body=body)
        queued_ids = tuple(envelope["message"]["id"] for envelope in record["messages"])
        return cls(
            family, record["queueItemId"], position, record["runId"], message_ids=queued_ids, body=body
        )

    @property
    def reserved(self) -> list[Name]:
        """The names that a queued item reserves for its admission."""
        if self.family != "queuedItems" or self.run_id is None:
            return []
        return [("runs", self.run_id), *(("messages", message_id) for message_id in self.message_ids)]

    @property
    def names(self) -> list[Name]:
        """The row's own name, followed by those that it reserves."""
        own_name = (self.family, self.id)
        return [own_name, *self.reserved] if self.family == "queuedItems" else [own_name]


class Lookups(Protocol):
    """The planner's queries on a thread's state before the commit. Results may be in any order."""

    def holders(self, names: Collection[Name]) -> Iterable[Row]:
        """Return the rows whose `Row.names` include any of `names`."""

    def tail(self, family: Family, position: int) -> Iterable[Row]:
        """Return the rows of `family` at or after `position`."""

    def count_messages(self, run_ids: Collection[str], limit: int) -> int:
        """Return the number of stored messages of the runs `run_ids`. Counting may stop at `limit`."""


def encode_record(record: object) -> bytes:
    """Return `record` as UTF-8 JSON. Raise `invalid` if it exceeds `MAX_RECORD_BYTES`."""
    body = orjson.dumps(record)
    if len(body) > MAX_RECORD_BYTES:
        raise StoreError("invalid", f"a record of {len(body):,} bytes exceeds the limit of 15 MiB")
    # The encoder's buffer is several times the size of the text, which matters to a store that keeps it.
    return memoryview(body).tobytes()


def decode_record(body: bytes) -> Any:
    """Parse a stored body. Raise `corrupt` if it is not JSON."""
    try:
        return orjson.loads(body)
    except orjson.JSONDecodeError as error:
        raise make_invalid_json_error(error) from None


def make_invalid_json_error(error: Exception) -> StoreError:
    """Build the `corrupt` error for a stored body that failed to parse."""
    return StoreError("corrupt", f"a stored record is not JSON: {error}")


def make_refusal_error(reason: str) -> StoreError:
    """Build the error for a backend that a store must neither open nor reset."""
    return StoreError("unavailable", f"{reason}; it was left untouched")


def make_format_error(location: str, version: object) -> StoreError:
    """Build the error for a backend at `location` whose format `version` is unsupported."""
    return make_refusal_error(
        f"{location} has storage format {version}, and this release reads format {FORMAT_VERSION}"
    )
