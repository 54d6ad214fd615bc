"""The stored records: a thread's root and its three ordered families.

The docstring of a class that is published would become a `description` in the JSON Schemas.
"""

from typing import Annotated, Any, Literal, NamedTuple, NotRequired, get_args

from pydantic import Field

from threadstore.schemas.annotations import Closed, DiscriminatedBy, Open, make_integer_validator
from threadstore.schemas.grammar import Part, Role
from threadstore.schemas.values import Bag, Count, Id, Json, Time

Family = Literal["messages", "runs", "queuedItems"]
FAMILIES: tuple[Family, ...] = get_args(Family)

ThreadStatus = Literal["idle", "running", "waiting"]
RunStatus = Literal["running", "waiting", "completed", "failed", "stopped"]
ListVisibility = Literal["visible", "hidden"]
Producer = Literal["send", "trigger", "model", "lifecycle", "admin"]
Relation = Literal["input", "output", "context", "standalone"]
RunOperation = Literal["send", "trigger", "regenerate"]


class Key(Closed):
    scopeKey: Id
    threadId: Id


class Version(Closed):
    threadInstanceId: Id
    revision: Count


class Usage(Closed):
    inputTokens: Count
    outputTokens: Count
    totalTokens: Count
    reasoningTokens: NotRequired[Count]
    cacheReadTokens: NotRequired[Count]
    cacheWriteTokens: NotRequired[Count]


class SafeError(Closed):
    code: Id
    message: str
    runId: NotRequired[Id]


class Title(Closed):
    text: str
    source: Literal["user", "generated"]


class LeaseTerm(Closed):
    """The fields that both kinds of lease have."""

    leaseId: Id
    acquiredAt: Time
    expiresAt: Time


class RunLease(LeaseTerm):
    kind: Literal["run"]
    runId: Id


class AdminLease(LeaseTerm):
    kind: Literal["admin"]


Lease = Annotated[RunLease | AdminLease, DiscriminatedBy("kind")]


class NewThread(Key):
    agent: Id
    directExecutionAllowed: bool
    listVisibility: ListVisibility
    metadata: Bag
    privateMetadata: Bag
    parentThreadId: NotRequired[Id]
    category: NotRequired[Id]
    title: NotRequired[Title]


class Thread(NewThread):
    version: Version
    status: ThreadStatus
    lease: NotRequired[Lease]
    error: NotRequired[SafeError]
    usage: Usage
    createdAt: Time
    updatedAt: Time


class Facts(Closed):
    producer: Producer
    relation: Relation
    runId: NotRequired[Id]
    status: Literal["open", "committed"]
    createdAt: Time
    updatedAt: Time
    usage: NotRequired[Usage]
    diagnostics: NotRequired[Bag]


class Origin(NamedTuple):
    """The constraints that a producer and relation put on a message's role, run id and status."""

    roles: tuple[str, ...]
    has_run: bool
    statuses: tuple[str, ...] = ("committed",)


ORIGINS: dict[tuple[str, str], Origin] = {
    ("send", "input"): Origin(("user",), has_run=True),
    ("trigger", "input"): Origin(("user",), has_run=True),
    ("model", "output"): Origin(("assistant",), has_run=True, statuses=("open", "committed")),
    ("lifecycle", "context"): Origin(get_args(Role), has_run=True),
    ("lifecycle", "output"): Origin(("assistant",), has_run=True),
    ("admin", "standalone"): Origin(get_args(Role), has_run=False),
}


class MessageMetadata(Open):
    """The application's keys stand beside `pai`."""

    pai: Facts


class Message(Open):
    id: Id
    role: Role
    parts: list[Part]
    metadata: MessageMetadata


class Format(Closed):
    kind: Literal["ai-sdk-ui-message"]
    sdkMajor: Annotated[int, make_integer_validator(7, 7)]


class Visibility(Closed):
    transcript: bool
    context: bool


class Envelope(Key):
    format: Format
    visibility: Visibility
    privateMetadata: Bag
    message: Message


class RunContext(Closed):
    operation: Literal["send", "trigger"]
    user: Json
    scope: Json
    clientData: NotRequired[Json]
    clientTools: NotRequired[list[Json]]
    trace: NotRequired[Bag]


class Admission(Closed):
    queueItemId: NotRequired[Id]
    regeneratedFromRunId: NotRequired[Id]
    runContext: NotRequired[RunContext]


class Run(Key):
    runId: Id
    initiator: Literal["user", "system"]
    operation: RunOperation
    inputMessageIds: list[Id]
    status: RunStatus
    createdAt: Time
    updatedAt: Time
    endedAt: NotRequired[Time]
    metadata: Bag
    privateMetadata: Bag
    usage: Usage
    error: NotRequired[SafeError]
    admission: NotRequired[Admission]


QUEUED_PART_TYPES = ("text", "file", "data-pai-attachment")


class QueuedItem(Key):
    queueItemId: Id
    runId: Id
    messages: Annotated[list[Envelope], Field(min_length=1)]
    mode: Literal["queue", "steer"]
    runContext: RunContext
    createdAt: Time


Record = Envelope | Run | QueuedItem


def record_id(family: str, record: Any) -> str:
    """Return the id of `record` within `family`."""
    if family == "messages":
        identifier: str = record["message"]["id"]
    else:
        identifier = record["runId" if family == "runs" else "queueItemId"]
    return identifier
