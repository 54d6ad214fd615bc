"""The parts of an AI SDK `UIMessage` as of `ai` 7.1.21, and the four reserved parts.

Unknown keys are legal everywhere but in a reserved part's `data`. Null never means absent.
The docstring of a class that is published would become a `description` in the JSON Schemas.
"""

from typing import Annotated, Literal, NotRequired

from threadstore.schemas.annotations import (
    Closed,
    DiscriminatedBy,
    Forbidden,
    Open,
    PrefixTag,
    make_bool_literal,
)
from threadstore.schemas.values import Bag, Count, Json, NonEmpty

RESERVED_PREFIX = "data-pai-"

Role = Literal["system", "user", "assistant"]
ProviderMetadata = dict[str, Bag]


class FromProvider(Open):
    """The base of parts that may carry the metadata of a model's provider."""

    providerMetadata: NotRequired[ProviderMetadata]


class UrlSource(FromProvider):
    type: Literal["source"]
    sourceType: Literal["url"]
    id: str
    url: str
    title: NotRequired[str]


class DocumentSource(FromProvider):
    type: Literal["source"]
    sourceType: Literal["document"]
    id: str
    mediaType: str
    title: str
    filename: NotRequired[str]


class Citation(Open):
    source: Annotated[UrlSource | DocumentSource, DiscriminatedBy("sourceType")]
    citedText: NotRequired[str]
    startIndex: NotRequired[Count]
    endIndex: NotRequired[Count]


class SteeringText(FromProvider):
    type: Literal["text"]
    text: str


class TextPart(SteeringText):
    state: NotRequired[Literal["streaming", "done"]]
    citations: NotRequired[list[Citation]]


class ReasoningPart(FromProvider):
    type: Literal["reasoning"]
    text: str
    id: NotRequired[str]
    state: NotRequired[Literal["streaming", "done"]]


class CustomPart(FromProvider):
    type: Literal["custom"]
    kind: str


class SourceUrlPart(FromProvider):
    type: Literal["source-url"]
    sourceId: str
    url: str
    title: NotRequired[str]


class SourceDocumentPart(FromProvider):
    type: Literal["source-document"]
    sourceId: str
    mediaType: str
    title: str
    filename: NotRequired[str]


class FilePart(FromProvider):
    type: Literal["file"]
    mediaType: str
    url: str
    filename: NotRequired[str]
    providerReference: NotRequired[dict[str, str]]


class ReasoningFilePart(FromProvider):
    type: Literal["reasoning-file"]
    mediaType: str
    url: str


class SteeringMessagePart(Open):
    type: Literal["steering-message"]
    id: str
    parts: list[Annotated[SteeringText | FilePart, DiscriminatedBy("type")]]


class TextOutput(Open):
    type: Literal["text"]
    value: str


class RunningToolResult(Open):
    type: Literal["tool-result"]
    toolCallId: str
    toolName: str
    output: TextOutput
    providerOptions: NotRequired[ProviderMetadata]


class StepStartPart(Open):
    type: Literal["step-start"]
    lateToolCallIds: NotRequired[list[str]]
    runningToolResults: NotRequired[list[RunningToolResult]]


class DataPart(Open):
    type: Annotated[str, PrefixTag("data-", excluded_prefix=RESERVED_PREFIX)]
    data: Json
    id: NotRequired[str]


class Approval(Open):
    """The fields that an approval has in every state."""

    id: str
    requestReason: NotRequired[str]
    signature: NotRequired[str]
    isAutomatic: NotRequired[bool]
    descriptor: NotRequired[Json]
    inputSchemaInput: NotRequired[Json]


class RequestedApproval(Approval):
    approved: NotRequired[Forbidden]
    reason: NotRequired[Forbidden]


class AnsweredApproval(Approval):
    approved: bool
    reason: NotRequired[str]


class GrantedApproval(Approval):
    approved: Annotated[bool, make_bool_literal(True)]
    reason: NotRequired[str]


class DeniedApproval(Approval):
    approved: Annotated[bool, make_bool_literal(False)]
    reason: NotRequired[str]


class ToolCall(Open):
    """The fields that a tool part has in every state."""

    toolCallId: str
    title: NotRequired[str]
    toolMetadata: NotRequired[Bag]
    providerExecuted: NotRequired[bool]
    callProviderMetadata: NotRequired[ProviderMetadata]


class StaticTool(ToolCall):
    """The base of calls whose `type` names the tool."""

    type: Annotated[str, PrefixTag("tool-")]


class DynamicTool(ToolCall):
    """The base of calls whose `toolName` names the tool."""

    type: Literal["dynamic-tool"]
    toolName: str
    dynamic: NotRequired[Annotated[bool, make_bool_literal(False)]]


class NoOutcome(Open):
    """The base of the states that allow neither `output` nor `errorText`."""

    output: NotRequired[Forbidden]
    errorText: NotRequired[Forbidden]


class InputStreaming(NoOutcome):
    """The state of a call whose input is incomplete."""

    state: Literal["input-streaming"]
    input: NotRequired[Json]
    approval: NotRequired[Forbidden]
    rawInput: NotRequired[str]
    inputEncoding: NotRequired[Literal["json", "text"]]


class InputAvailable(NoOutcome):
    """The state of a call whose input is complete."""

    state: Literal["input-available"]
    input: Json
    approval: NotRequired[Forbidden]


class ApprovalRequested(NoOutcome):
    """The state of a call that waits for an approval."""

    state: Literal["approval-requested"]
    input: Json
    approval: RequestedApproval


class ApprovalResponded(NoOutcome):
    """The state of a call whose approval is answered."""

    state: Literal["approval-responded"]
    input: Json
    approval: AnsweredApproval


class OutputAvailable(Open):
    """The state of a call that has an output, which may be preliminary."""

    state: Literal["output-available"]
    input: Json
    output: Json
    errorText: NotRequired[Forbidden]
    approval: NotRequired[GrantedApproval]
    preliminary: NotRequired[bool]
    resultProviderMetadata: NotRequired[ProviderMetadata]


class OutputError(Open):
    """The state of a call that has failed."""

    state: Literal["output-error"]
    input: NotRequired[Json]
    output: NotRequired[Forbidden]
    errorText: str
    approval: NotRequired[GrantedApproval]
    rawInput: NotRequired[Json]
    resultProviderMetadata: NotRequired[ProviderMetadata]


class OutputDenied(NoOutcome):
    """The state of a call that has ended because its approval was denied."""

    state: Literal["output-denied"]
    input: Json
    approval: DeniedApproval


# fmt: off
class StaticInputStreaming(StaticTool, InputStreaming): ...
class StaticInputAvailable(StaticTool, InputAvailable): ...
class StaticApprovalRequested(StaticTool, ApprovalRequested): ...
class StaticApprovalResponded(StaticTool, ApprovalResponded): ...
class StaticOutputAvailable(StaticTool, OutputAvailable): ...
class StaticOutputError(StaticTool, OutputError): ...
class StaticOutputDenied(StaticTool, OutputDenied): ...
class DynamicInputStreaming(DynamicTool, InputStreaming): ...
class DynamicInputAvailable(DynamicTool, InputAvailable): ...
class DynamicApprovalRequested(DynamicTool, ApprovalRequested): ...
class DynamicApprovalResponded(DynamicTool, ApprovalResponded): ...
class DynamicOutputAvailable(DynamicTool, OutputAvailable): ...
class DynamicOutputError(DynamicTool, OutputError): ...
class DynamicOutputDenied(DynamicTool, OutputDenied): ...
# fmt: on


class ToolData(Closed):
    toolCallId: str
    channel: str
    value: Json


class Suspension(Closed):
    toolCallId: str
    name: str
    state: Literal["pending", "resolved", "cancelled"]
    payload: Json
    response: NotRequired[Json]


class ReasoningSummary(Closed):
    reasoningId: str
    text: str


class Attachment(Closed):
    attachmentId: str
    mediaType: str
    filename: NotRequired[str]


class ToolDataPart(Open):
    type: Literal["data-pai-tool-data"]
    id: NonEmpty
    data: ToolData


class SuspensionPart(Open):
    type: Literal["data-pai-suspension"]
    id: NonEmpty
    data: Suspension


class ReasoningSummaryPart(Open):
    type: Literal["data-pai-reasoning-summary"]
    id: NonEmpty
    data: ReasoningSummary


class AttachmentPart(Open):
    type: Literal["data-pai-attachment"]
    id: NonEmpty
    data: Attachment


Part = Annotated[
    TextPart
    | ReasoningPart
    | CustomPart
    | SourceUrlPart
    | SourceDocumentPart
    | FilePart
    | ReasoningFilePart
    | SteeringMessagePart
    | StepStartPart
    | DataPart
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
    | DynamicOutputDenied
    | ToolDataPart
    | SuspensionPart
    | ReasoningSummaryPart
    | AttachmentPart,
    DiscriminatedBy("type", "state"),
]


class UIMessage(Open):
    """A message as the SDK knows it, with no facts."""

    id: str
    role: Role
    parts: list[Part]
    metadata: NotRequired[Json]


def is_tool_type(part_type: str) -> bool:
    """Return whether `part_type` is the type of a static or dynamic tool part."""
    return part_type == "dynamic-tool" or part_type.startswith("tool-")
