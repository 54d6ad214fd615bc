"""`ThreadState`: the client-visible state of a thread.

The docstring of a class that is published would become a `description` in the JSON Schemas.
"""

from typing import Annotated, Literal, NotRequired

from threadstore.schemas import Id, Json, SafeError, Time, Title, Usage, Version, grammar
from threadstore.schemas.annotations import Closed, DiscriminatedBy, Open
from threadstore.schemas.records import ListVisibility, MessageMetadata, RunStatus, ThreadStatus
from threadstore.schemas.values import Bag


class ToolDatum(Closed):
    id: str
    channel: str
    value: Json


class SuspensionState(Closed):
    id: str
    name: str
    state: Literal["pending", "resolved", "cancelled"]
    payload: Json
    response: NotRequired[Json]


class ToolExtras(Closed):
    toolData: NotRequired[list[ToolDatum]]
    suspensions: NotRequired[list[SuspensionState]]


class SummaryState(Closed):
    id: str
    text: str


class ReasoningExtras(Closed):
    summaries: list[SummaryState]


class FileExtras(Closed):
    id: str
    attachmentId: str


class FoldedTool(Open):
    """The base of tool parts that contain their tool data and suspensions."""

    pai: NotRequired[ToolExtras]


class FoldedReasoning(grammar.ReasoningPart):
    pai: NotRequired[ReasoningExtras]


class FoldedFile(grammar.FilePart):
    pai: NotRequired[FileExtras]


# These repeat the grammar's tool parts, as a type checker cannot follow classes that a loop creates.
# fmt: off
class StaticInputStreaming(grammar.StaticInputStreaming, FoldedTool): ...
class StaticInputAvailable(grammar.StaticInputAvailable, FoldedTool): ...
class StaticApprovalRequested(grammar.StaticApprovalRequested, FoldedTool): ...
class StaticApprovalResponded(grammar.StaticApprovalResponded, FoldedTool): ...
class StaticOutputAvailable(grammar.StaticOutputAvailable, FoldedTool): ...
class StaticOutputError(grammar.StaticOutputError, FoldedTool): ...
class StaticOutputDenied(grammar.StaticOutputDenied, FoldedTool): ...
class DynamicInputStreaming(grammar.DynamicInputStreaming, FoldedTool): ...
class DynamicInputAvailable(grammar.DynamicInputAvailable, FoldedTool): ...
class DynamicApprovalRequested(grammar.DynamicApprovalRequested, FoldedTool): ...
class DynamicApprovalResponded(grammar.DynamicApprovalResponded, FoldedTool): ...
class DynamicOutputAvailable(grammar.DynamicOutputAvailable, FoldedTool): ...
class DynamicOutputError(grammar.DynamicOutputError, FoldedTool): ...
class DynamicOutputDenied(grammar.DynamicOutputDenied, FoldedTool): ...
# fmt: on

StatePart = Annotated[
    grammar.TextPart
    | FoldedReasoning
    | grammar.CustomPart
    | grammar.SourceUrlPart
    | grammar.SourceDocumentPart
    | FoldedFile
    | grammar.ReasoningFilePart
    | grammar.SteeringMessagePart
    | grammar.StepStartPart
    | grammar.DataPart
    | StaticInputStreaming
    | StaticInputAvailable
    | StaticApprovalRequested
    | StaticApprovalResponded
    | StaticOutputAvailable
    | StaticOutputError
    | StaticOutputDenied
    | DynamicInputStreaming
    | DynamicInputAvailable
    | DynamicApprovalRequested
    | DynamicApprovalResponded
    | DynamicOutputAvailable
    | DynamicOutputError
    | DynamicOutputDenied,
    DiscriminatedBy("type", "state"),
]


class StateMessage(Open):
    """A `UIMessage` with no reserved parts: what they held is under `pai` in the parts that they refer to."""

    id: Id
    role: grammar.Role
    parts: list[StatePart]
    metadata: MessageMetadata


class ThreadHead(Closed):
    threadId: Id
    agent: Id
    version: Version
    status: ThreadStatus
    listVisibility: ListVisibility
    parentThreadId: NotRequired[Id]
    category: NotRequired[Id]
    title: NotRequired[Title]
    metadata: Bag
    createdAt: Time
    updatedAt: Time


class DroppedItem(Closed):
    queueItemId: Id
    runId: Id
    reason: Literal["run-failed"]


class RunState(Closed):
    runId: Id
    initiator: Literal["user", "system"]
    operation: Literal["send", "trigger", "regenerate"]
    inputMessageIds: list[Id]
    status: RunStatus
    createdAt: Time
    updatedAt: Time
    endedAt: NotRequired[Time]
    metadata: Bag
    usage: Usage
    error: NotRequired[SafeError]
    queueItemId: NotRequired[Id]
    regeneratedFromRunId: NotRequired[Id]
    dropped: NotRequired[list[DroppedItem]]


class QueueItemState(Closed):
    queueItemId: Id
    runId: Id
    mode: Literal["queue", "steer"]
    messages: list[StateMessage]
    createdAt: Time


class QueueState(Closed):
    items: list[QueueItemState]


class Capabilities(Closed):
    """What the thread would accept now."""

    canSend: bool
    canStop: bool
    canRegenerate: bool
    canAnswer: bool


class ThreadState(Closed):
    """One version of a thread, as a client sees it."""

    thread: ThreadHead
    messages: list[StateMessage]
    runs: list[RunState]
    activeRunId: Id | None
    queue: QueueState
    usage: Usage
    capabilities: Capabilities
    error: SafeError | None


class PendingAction(Closed):
    """A suspension or a client tool call that a waiting run needs an answer to."""

    kind: Literal["suspension", "client-tool"]
    runId: Id
    messageId: Id
    toolCallId: str
    toolName: str
    input: Json
    suspensionId: NotRequired[str]
    name: NotRequired[str]
    payload: NotRequired[Json]


class Turn(Closed):
    """Neighbouring messages of one run, or admin messages, which have none."""

    run: RunState | None
    messages: list[StateMessage]
