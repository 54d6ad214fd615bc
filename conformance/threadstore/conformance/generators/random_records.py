"""Random valid records, with every field varied.

The probabilities only keep each alternative frequent. `threadstore selftest` shows whether a change matters.
"""

from random import Random
from typing import Any, get_args

from threadstore.conformance import records
from threadstore.conformance.generators.parts import PartGenerator, link_parts, list_part_names
from threadstore.conformance.generators.values import (
    EDGE_CASE_BAGS,
    EDGE_CASE_COUNTS,
    EDGE_CASE_TEXTS,
    EDGE_CASE_TIMES,
    EDGE_CASE_VALUES,
    WIDE_TEXT,
)
from threadstore.schemas.records import ORIGINS, RunStatus, ThreadStatus
from threadstore.schemas.values import JsonObject

_RUN_ORIGINS = [origin for origin, constraints in ORIGINS.items() if constraints.has_run]
_INPUT_ORIGINS = [origin for origin in ORIGINS if origin[1] == "input"]
_CLUSTERED_TIMES = [f"2025-01-01T00:00:0{second}.{ms:03}Z" for second in (0, 1, 2) for ms in (0, 0, 5, 999)]
_OPTIONAL_COUNTS = ("reasoningTokens", "cacheReadTokens", "cacheWriteTokens")
# Some pairs of these are equal in Python or under a loose comparison, but differ under the contract.
_LOOSELY_EQUAL_VALUES = [1, True, "1", 0, False, None, "", [], {}, {"a": 1}, {"b": 2}, [1], [1, 2], [2, 1]]


class RecordGenerator:
    """Generates random valid records and field values."""

    def __init__(
        self,
        random: Random,
        *,
        edge_case_probability: float = 0.3,
        optional_probability: float = 0.4,
        labels: list[str] | None = None,
    ) -> None:
        """Set the probabilities of an edge-case value and of an optional field."""
        self.random = random
        self.long_text_probability = 0.0
        """Providers often have a separate code path for long text."""
        self._edge_case_probability = edge_case_probability
        self._optional_probability = optional_probability
        self._labels = labels or ["x", "y", "z"]
        self._part_generator = PartGenerator(random, self.generate_text, self.generate_value)

    def _draw_boolean(self, probability: float) -> bool:
        return self.random.random() < probability

    def generate_label(self) -> str:
        """Return one of a few ids, so that equal values are frequent."""
        return self.random.choice(self._labels)

    def generate_text(self) -> str:
        """Return a string: an edge case, a long text or a short word."""
        if self._draw_boolean(self._edge_case_probability):
            return self.random.choice(EDGE_CASE_TEXTS)
        if self.long_text_probability and self._draw_boolean(self.long_text_probability):
            return self.random.choice(("abcd", "dcba", WIDE_TEXT)) * self.random.choice(
                (150, 700, 2300, 17_000)
            )
        return f"w{self.random.randrange(1000)}"

    def generate_value(self) -> Any:
        """Return a JSON value."""
        if not self._draw_boolean(self._edge_case_probability):
            return (
                self.generate_text()
                if self._draw_boolean(0.6)
                else {self.random.choice("ab"): self.generate_text()}
            )
        value = self.random.choice(EDGE_CASE_VALUES if self._draw_boolean(0.6) else _LOOSELY_EQUAL_VALUES)
        return self.random.choice((value, value, value, [value], {"a": value}))

    def generate_bag(self) -> JsonObject:
        """Return a JSON object, which is often empty."""
        if not self._draw_boolean(self._optional_probability):
            return {}
        if self._draw_boolean(self._edge_case_probability / 2):
            return self.random.choice(EDGE_CASE_BAGS)
        return {key: self.generate_value() for key in self.random.sample("abc", self.random.randint(1, 2))}

    def generate_time(self) -> str:
        """Return a Time: an edge case, or one of a few that are close or equal."""
        return self.random.choice(
            EDGE_CASE_TIMES if self._draw_boolean(self._edge_case_probability / 2) else _CLUSTERED_TIMES
        )

    def _generate_count(self) -> Any:
        return (
            self.random.choice(EDGE_CASE_COUNTS)
            if self._draw_boolean(self._edge_case_probability)
            else self.random.randrange(4)
        )

    def _generate_optional_fields(self, **factories: Any) -> JsonObject:
        """Return a random subset of the fields in `factories`, each with a generated value."""
        return {
            field: factory()
            for field, factory in factories.items()
            if self._draw_boolean(self._optional_probability)
        }

    def generate_usage(self) -> JsonObject:
        """Return a Usage."""
        counts = {field: self._generate_count() for field in records.usage()}
        return counts | self._generate_optional_fields(
            **dict.fromkeys(_OPTIONAL_COUNTS, self._generate_count)
        )

    def generate_error(self) -> JsonObject:
        """Return a SafeError."""
        return {
            "code": self.generate_label(),
            "message": self.generate_text(),
            **self._generate_optional_fields(runId=self.generate_label),
        }

    def generate_title(self) -> JsonObject:
        """Return a Title."""
        return {"text": self.generate_text(), "source": self.random.choice(("user", "generated"))}

    def generate_parts(self, *, queued: bool = False) -> list[JsonObject]:
        """Return the parts of a message, restricted to those that a queued item allows if `queued`."""
        if not self._draw_boolean(self._optional_probability):
            return [records.text_part(self.generate_text())]
        names = self.random.choices(list_part_names(queued=queued), k=self.random.randint(1, 3))
        return link_parts(
            [self._part_generator.generate_part(name, self._optional_probability) for name in names]
        )

    def generate_all_parts(self, optional_probability: float, *, queued: bool = False) -> list[JsonObject]:
        """Return a part of every kind. `optional_probability` is the probability of each optional field."""
        return link_parts(
            [
                self._part_generator.generate_part(name, optional_probability)
                for name in list_part_names(queued=queued)
            ]
        )

    def generate_message(
        self,
        key: JsonObject,
        message_id: str,
        run_id: str | None = None,
        *,
        is_input: bool = False,
        queued: bool = False,
    ) -> JsonObject:
        """Return a message envelope, which is standalone if `run_id` is None."""
        random = self.random
        origin = ("admin", "standalone")
        if run_id is not None:
            origin = random.choice(_INPUT_ORIGINS if is_input or queued else _RUN_ORIGINS)
        role = random.choice(ORIGINS[origin].roles)
        envelope = records.message(
            key,
            message_id,
            run_id,
            producer=origin[0],
            relation=origin[1],
            status=random.choice(ORIGINS[origin].statuses),
            parts=[]
            if role == "assistant" and self._draw_boolean(0.1)
            else self.generate_parts(queued=queued),
            transcript=self._draw_boolean(0.6),
            context=self._draw_boolean(0.6),
            createdAt=self.generate_time(),
            updatedAt=self.generate_time(),
            **self._generate_optional_fields(usage=self.generate_usage, diagnostics=self.generate_bag),
        )
        envelope["privateMetadata"] = self.generate_bag()
        envelope["message"]["role"] = role
        envelope["message"]["metadata"].update(self.generate_bag())
        if self._draw_boolean(self._optional_probability / 4):
            envelope["message"]["fromALaterSdk"] = self.generate_value()
        return envelope

    def generate_run_context(self) -> JsonObject:
        """Return a RunContext."""
        return {
            "operation": self.random.choice(("send", "trigger")),
            "user": self.generate_value(),
            "scope": self.generate_value(),
            **self._generate_optional_fields(
                clientData=self.generate_value,
                clientTools=lambda: [self.generate_value() for _ in range(self.random.randrange(3))],
                trace=self.generate_bag,
            ),
        }

    def _generate_admission(self) -> JsonObject:
        return self._generate_optional_fields(
            queueItemId=self.generate_label,
            regeneratedFromRunId=self.generate_label,
            runContext=self.generate_run_context,
        )

    def generate_run(self, key: JsonObject, run_id: str, input_ids: list[str]) -> JsonObject:
        """Return a run whose `inputMessageIds` are `input_ids`."""
        return records.run(
            key,
            run_id,
            input_ids,
            initiator=self.random.choice(("user", "system")),
            operation=self.random.choice(("send", "trigger", "regenerate")),
            status=self.random.choice(get_args(RunStatus)),
            createdAt=self.generate_time(),
            updatedAt=self.generate_time(),
            metadata=self.generate_bag(),
            privateMetadata=self.generate_bag(),
            **self._generate_optional_fields(
                usage=self.generate_usage,
                endedAt=self.generate_time,
                error=self.generate_error,
                admission=self._generate_admission,
            ),
        )

    def generate_queued_item(
        self, key: JsonObject, item_id: str, run_id: str, message_ids: list[str]
    ) -> JsonObject:
        """Return a queued item with one message for each of `message_ids`."""
        return {
            **key,
            "queueItemId": item_id,
            "runId": run_id,
            "messages": [
                self.generate_message(key, message_id, run_id, queued=True) for message_id in message_ids
            ],
            "mode": self.random.choice(("queue", "steer")),
            "runContext": self.generate_run_context(),
            "createdAt": self.generate_time(),
        }

    def generate_create_request(self, key: JsonObject, parent_ids: list[str]) -> JsonObject:
        """Return a `createThread` request, whose parent, if any, is one of `parent_ids`."""
        return records.new_thread(
            key,
            agent=self.generate_label(),
            directExecutionAllowed=self._draw_boolean(0.5),
            listVisibility="hidden" if self._draw_boolean(0.25) else "visible",
            metadata=self.generate_bag(),
            privateMetadata=self.generate_bag(),
            **self._generate_optional_fields(
                category=self.generate_label,
                title=self.generate_title,
                parentThreadId=lambda: self.random.choice(parent_ids),
            ),
        )

    def generate_update(self) -> JsonObject:
        """Return an `updateThread` change."""
        random = self.random
        factories: dict[str, Any] = {
            "status": lambda: random.choice(get_args(ThreadStatus)),
            "title": self.generate_title,
            "error": self.generate_error,
            "usage": self.generate_usage,
            "category": self.generate_label,
            "listVisibility": lambda: random.choice(("visible", "hidden")),
            "directExecutionAllowed": lambda: self._draw_boolean(0.5),
            "metadata": self.generate_bag,
            "privateMetadata": self.generate_bag,
        }
        fields = {
            field: factories[field]()
            for field in random.sample(list(factories), random.choice((0, 1, 1, 2, 3, 6)))
        }
        unset = [
            field
            for field in ("title", "error", "category")
            if field not in fields and self._draw_boolean(0.2)
        ]
        change = records.update(*unset, **fields)
        return {"set": {}, "unset": [], **change} if self._draw_boolean(0.2) else change
