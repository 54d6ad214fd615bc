"""The request and the result of each operation.

The docstring of a class that is published would become a `description` in the JSON Schemas.
"""

from typing import Annotated, Literal, NamedTuple, NotRequired, get_args

from pydantic import Field

from threadstore.schemas.annotations import (
    Closed,
    DiscardResult,
    DiscriminatedBy,
    Open,
    make_integer_validator,
)
from threadstore.schemas.errors import ErrorCode
from threadstore.schemas.records import (
    Envelope,
    Family,
    Key,
    ListVisibility,
    NewThread,
    QueuedItem,
    Run,
    SafeError,
    Thread,
    ThreadStatus,
    Title,
    Usage,
    Version,
)
from threadstore.schemas.values import Bag, Id, NonEmpty, Time

CONTRACT_VERSION = 1
MAX_PAGE_LIMIT = 1000
"""The contract's bound on the records in one page, and so on the work of one read."""
MAX_TTL_MS = 86_400_000
"""One day: the contract's bound on how long the lease of a crashed holder can block a thread."""
REFUSAL_CODE = -32000
"""The JSON-RPC error code of every refusal."""

Capability = Literal["list", "shared", "durable", "clock", "plant"]
CAPABILITIES: tuple[Capability, ...] = get_args(Capability)

View = Literal["raw", "transcript", "context"]
Order = Literal["asc", "desc"]
Ttl = Annotated[int, make_integer_validator(1, MAX_TTL_MS)]


class Empty(Closed):
    pass


class Description(Closed):
    name: str
    contract: Annotated[int, make_integer_validator(CONTRACT_VERSION, CONTRACT_VERSION)]
    capabilities: list[str]


class ThreadResult(Closed):
    thread: Thread


class Paging(Closed):
    """The base of requests for a page."""

    limit: Annotated[int, make_integer_validator(1, MAX_PAGE_LIMIT)]
    token: NotRequired[NonEmpty]


class Query(Paging):
    order: NotRequired[Order]


class MessageQuery(Query):
    view: NotRequired[View]
    runId: NotRequired[Id]


class ReadRequest(Key):
    messages: NotRequired[MessageQuery]
    runs: NotRequired[Query]
    queuedItems: NotRequired[Query]


class Page(Closed):
    """The base of pages. It has a token whenever records remain."""

    nextToken: NotRequired[NonEmpty]


class MessagePage(Page):
    items: list[Envelope]


class RunPage(Page):
    items: list[Run]


class QueuedItemPage(Page):
    items: list[QueuedItem]


class ThreadPage(Page):
    items: list[Thread]


class ReadResult(Closed):
    observedAt: Time
    thread: Thread | None
    messages: NotRequired[MessagePage]
    runs: NotRequired[RunPage]
    queuedItems: NotRequired[QueuedItemPage]


class ThreadFields(Closed, total=False):
    status: ThreadStatus
    title: Title
    error: SafeError
    usage: Usage
    category: Id
    listVisibility: ListVisibility
    directExecutionAllowed: bool
    metadata: Bag
    privateMetadata: Bag


Unsettable = Literal["title", "error", "category"]


class UpdateThread(Closed):
    op: Literal["updateThread"]
    set: NotRequired[ThreadFields]
    unset: NotRequired[list[Unsettable]]


class Insert(Closed):
    """The base of changes that append a record."""

    op: Literal["insert"]


class Replace(Closed):
    """The base of changes that overwrite a record and keep its position."""

    op: Literal["replace"]


class OfMessage(Closed):
    """The base of changes that carry a message."""

    family: Literal["messages"]
    record: Envelope


class OfRun(Closed):
    """The base of changes that carry a run."""

    family: Literal["runs"]
    record: Run


class OfQueuedItem(Closed):
    """The base of changes that carry a queued item."""

    family: Literal["queuedItems"]
    record: QueuedItem


# fmt: off
class InsertMessage(Insert, OfMessage): ...
class InsertRun(Insert, OfRun): ...
class InsertQueuedItem(Insert, OfQueuedItem): ...
class ReplaceMessage(Replace, OfMessage): ...
class ReplaceRun(Replace, OfRun): ...
class ReplaceQueuedItem(Replace, OfQueuedItem): ...
# fmt: on


class Delete(Closed):
    op: Literal["delete"]
    family: Family
    id: Id


class Truncate(Closed):
    op: Literal["truncate"]
    family: Family
    fromId: Id


class AcquireLease(Closed):
    """The base of changes that acquire a lease."""

    op: Literal["acquireLease"]
    leaseId: Id
    ttlMs: Ttl


class AcquireRunLease(AcquireLease):
    kind: Literal["run"]
    runId: Id


class AcquireAdminLease(AcquireLease):
    kind: Literal["admin"]


class RenewLease(Closed):
    op: Literal["renewLease"]
    leaseId: Id
    ttlMs: Ttl


class ReleaseLease(Closed):
    op: Literal["releaseLease"]
    leaseId: Id


class RequireLease(Closed):
    op: Literal["requireLease"]
    leaseId: Id


Change = Annotated[
    UpdateThread
    | InsertMessage
    | InsertRun
    | InsertQueuedItem
    | ReplaceMessage
    | ReplaceRun
    | ReplaceQueuedItem
    | Delete
    | Truncate
    | AcquireRunLease
    | AcquireAdminLease
    | RenewLease
    | ReleaseLease
    | RequireLease,
    DiscriminatedBy("op", "family", "kind"),
]


class DeleteRequest(Key):
    expectedVersion: Version


class CommitRequest(DeleteRequest):
    changes: Annotated[list[Annotated[Change, DiscardResult]], Field(min_length=1)]


class ListRequest(Paging):
    scopeKey: Id
    includeHidden: NotRequired[bool]
    agent: NotRequired[Id]
    category: NotRequired[Id]
    parentThreadId: NotRequired[Id]


class AdvanceClockRequest(Closed):
    scopeKey: Id
    ms: Annotated[int, make_integer_validator(0, MAX_TTL_MS)]


class PlantRequest(Key):
    messageId: Id
    envelope: Bag


class ErrorData(Open):
    code: ErrorCode


class WireError(Open):
    """A refusal as the `error` member of a JSON-RPC reply."""

    code: Annotated[int, make_integer_validator(REFUSAL_CODE, REFUSAL_CODE)]
    message: str
    data: ErrorData


CreateRequest = NewThread


class Operation(NamedTuple):
    """An operation's Python method, types and error codes."""

    method: str
    """The name of the Python method."""
    request: type
    result: type
    capability: Capability | None = None
    """The capability that a provider must claim for the operation to be called."""
    is_write: bool = False
    """Whether success creates a version of a thread, or removes the thread."""
    state_codes: tuple[ErrorCode, ...] = ()
    """The codes that a correct store can return for a well-formed request, depending on its state."""


_VERSION_CODES: tuple[ErrorCode, ...] = ("version_conflict", "not_found")
CHANGE_CODES: tuple[ErrorCode, ...] = ("invalid", "lease_held", "lease_lost")
"""The codes for a commit that has the right version and a change that cannot apply."""

OPERATIONS: dict[str, Operation] = {
    "describe": Operation("describe", Empty, Description),
    "createThread": Operation(
        "create_thread", CreateRequest, ThreadResult, is_write=True, state_codes=("already_exists",)
    ),
    "readThread": Operation("read_thread", ReadRequest, ReadResult, state_codes=("invalid_token",)),
    "commit": Operation(
        "commit", CommitRequest, ThreadResult, is_write=True, state_codes=(*_VERSION_CODES, *CHANGE_CODES)
    ),
    "deleteThread": Operation(
        "delete_thread", DeleteRequest, Empty, is_write=True, state_codes=_VERSION_CODES
    ),
    "listThreads": Operation("list_threads", ListRequest, ThreadPage, "list"),
    "advanceClock": Operation("advance_clock", AdvanceClockRequest, Empty, "clock"),
    "plant": Operation("plant", PlantRequest, Empty, "plant"),
}
