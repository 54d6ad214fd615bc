"""Builds records that hold one value in every field that accepts it."""

from typing import Any, NamedTuple

from threadstore.conformance import records
from threadstore.schemas.values import JsonObject

WRITE_PATHS = (
    "created root",
    "updated root",
    "message",
    "run",
    "queued item",
    "replacement",
    "admitted input",
    "listing",
)
"""The code paths through which such a record is written and read back."""


class ValuePlacement(NamedTuple):
    """Builds records around `value`. Text fields hold it if it is a string; a Bag holds it under a key."""

    key: JsonObject
    value: Any
    as_bag: bool = False
    """Whether `value`, an object, is used as the whole Bag."""
    only_placement: str = ""
    """If not empty, the only placement that receives `value`."""

    def _get_json(self, placement: str) -> Any:
        return self.value if self.only_placement in ("", placement) else "plain"

    def _get_text(self, placement: str) -> Any:
        return self._get_json(placement) if isinstance(self.value, str) else "plain"

    def _get_bag(self, placement: str) -> Any:
        return (
            self.value
            if self.as_bag and self.only_placement in ("", placement)
            else {"k": self._get_json(placement)}
        )

    def make_create_request(self) -> JsonObject:
        """Return a `createThread` request that holds the value."""
        return records.new_thread(
            self.key,
            metadata=self._get_bag("thread metadata"),
            privateMetadata=self._get_bag("thread private metadata"),
            title={"text": self._get_text("title"), "source": "user"},
        )

    def make_update(self) -> JsonObject:
        """Return an `updateThread` change that holds the value."""
        fields = self.make_create_request()
        return records.update(
            **{field: fields[field] for field in ("metadata", "privateMetadata", "title")},
            error={"code": "failed", "message": self._get_text("thread error")},
        )

    def _make_envelope(
        self, message_id: str, run_id: str | None, parts: list[JsonObject], prefix: str
    ) -> JsonObject:
        diagnostics = self._get_bag(f"{prefix}diagnostics")
        envelope = records.message(self.key, message_id, run_id, parts=parts, diagnostics=diagnostics)
        envelope["privateMetadata"] = self._get_bag(f"{prefix}message private metadata")
        envelope["message"]["metadata"].update(self._get_bag(f"{prefix}message metadata"))
        envelope["message"]["fromALaterSdk"] = self._get_json(f"{prefix}unknown message key")
        return envelope

    def make_message(self, message_id: str) -> JsonObject:
        """Return a message envelope that holds the value in its parts and metadata."""
        get_json, get_text = self._get_json, self._get_text
        succeeded_fields = {
            "state": "output-available",
            "input": get_json("tool input"),
            "output": get_json("tool output"),
        }
        failed_fields = {
            "state": "output-error",
            "rawInput": get_json("raw input"),
            "errorText": get_text("tool error"),
        }
        suspension = {
            "name": "ask",
            "state": "resolved",
            "payload": get_json("payload"),
            "response": get_json("response"),
        }
        tool_data = {"channel": "progress", "value": get_json("tool data")}
        parts = [
            {
                "type": "text",
                "text": get_text("text"),
                "providerMetadata": {"acme": self._get_bag("provider metadata")},
            },
            {
                "type": "reasoning",
                "text": get_text("reasoning"),
                "fromALaterSdk": get_json("unknown part key"),
            },
            {"type": "tool-search", "toolCallId": "c1", **succeeded_fields},
            {"type": "dynamic-tool", "toolName": "fetch", "toolCallId": "c2", **failed_fields},
            {"type": "data-chart", "data": get_json("data part")},
            {
                "type": "file",
                "mediaType": "text/plain",
                "url": get_text("url"),
                "filename": get_text("filename"),
            },
            {"type": "data-pai-suspension", "id": "p1", "data": {"toolCallId": "c1", **suspension}},
            {"type": "data-pai-tool-data", "id": "p2", "data": {"toolCallId": "c1", **tool_data}},
        ]
        return self._make_envelope(message_id, None, parts, "")

    def _make_run_context(self, prefix: str) -> JsonObject:
        return {
            "operation": "send",
            "user": self._get_json(f"{prefix} user"),
            "scope": self._get_json(f"{prefix} scope"),
            "clientData": self._get_json(f"{prefix} client data"),
            "clientTools": [self._get_json(f"{prefix} client tools")],
            "trace": self._get_bag(f"{prefix} trace"),
        }

    def make_run(self, run_id: str) -> JsonObject:
        """Return a run that holds the value."""
        return records.run(
            self.key,
            run_id,
            metadata=self._get_bag("run metadata"),
            privateMetadata=self._get_bag("run private metadata"),
            error={"code": "failed", "message": self._get_text("run error")},
            admission={"runContext": self._make_run_context("admission")},
        )

    def make_queued_item(self, item_id: str) -> JsonObject:
        """Return a queued item that holds the value."""
        item = records.queued_item(self.key, item_id, runContext=self._make_run_context("queued"))
        parts = [records.text_part(self._get_text("queued text"))]
        return {
            **item,
            "messages": [self._make_envelope(f"{item_id}-input", item["runId"], parts, "queued ")],
        }

    def make_family_records(self, record_id: str) -> list[JsonObject]:
        """Return a message, a run and a queued item, each with the id `record_id`."""
        return [self.make_message(record_id), self.make_run(record_id), self.make_queued_item(record_id)]


# fmt: off
ROOT_PLACEMENTS = ("thread metadata", "thread private metadata", "title", "thread error")
RECORD_PLACEMENTS = (
    "text", "tool input", "tool output", "raw input", "tool error", "data part", "payload", "response", "tool data",
    "provider metadata", "unknown part key", "unknown message key", "diagnostics", "message metadata",
    "message private metadata", "run metadata", "run private metadata", "run error", "admission user",
    "admission client tools", "admission trace", "queued user", "queued scope", "queued client data",
    "queued client tools", "queued trace", "queued text", "queued message metadata", "queued message private metadata",
    "queued diagnostics",
)
# fmt: on
