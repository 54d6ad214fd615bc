"""Sends edge-case values, invalid messages and large records during a history.

An input is skipped once its rule is known to be broken, so that a waiver of that rule hides nothing else.
"""

from typing import Any

from threadstore.conformance import records
from threadstore.conformance.generators.broken_parts import BROKEN_PARTS, CORRUPTIONS
from threadstore.conformance.generators.placements import RECORD_PLACEMENTS, ROOT_PLACEMENTS, ValuePlacement
from threadstore.conformance.generators.values import JSON_EDGE_VALUES, NUL_TEXTS, make_nested_value
from threadstore.conformance.oracle.python_values import NON_JSON_VALUES, PYTHON_EDGE_VALUES
from threadstore.conformance.oracle.steps import CURRENT_VERSION, PythonValue
from threadstore.conformance.rules import Rule
from threadstore.conformance.suites.stateful.client import HistoryClient
from threadstore.conformance.suites.stateful.walks import PageWalker
from threadstore.conformance.support.json_paths import replace_at_path
from threadstore.schemas import Envelope, find_faults
from threadstore.schemas.records import ORIGINS
from threadstore.schemas.values import JsonObject


class EdgeCaseSender:
    """Sends the inputs that have a dedicated rule."""

    def __init__(self, client: HistoryClient, walker: PageWalker) -> None:
        self._client = client
        self._walker = walker
        self._random = client.random
        self._job_context = client.session.job_context

    def send_edge_cases(self, key: JsonObject) -> None:
        """Send three kinds of edge case, then delete the thread: `CommitGenerator` needs plain records."""
        self._client.get_or_create_state(key)
        senders = {
            **dict.fromkeys(
                (Rule.JSON_NUL, Rule.JSON_EDGE, Rule.JSON_STRICT, Rule.LIMITS_RECORD), self._send_edge_value
            ),
            **dict.fromkeys(
                (Rule.VALIDATE_PARTS, Rule.VALIDATE_SHAPE, Rule.VALIDATE_QUEUED), self._send_invalid_message
            ),
            Rule.TOLERANT_STRUCTURE: self._inject_corruption,
        }
        # `plant` comes last, because a provider may refuse any commit after it.
        for rule in sorted(self._random.sample(list(senders), 3), key=list(senders).index):
            if rule not in self._job_context.broken_rules:
                senders[rule](key, rule)
        self._client.audit_thread(key)
        self._client.call_and_audit("deleteThread", {**key, "expectedVersion": CURRENT_VERSION})

    def _send_edge_value(self, key: JsonObject, rule: str) -> None:
        takes_python_values = self._job_context.target.takes_python_values
        values_by_rule: dict[str, list[Any]] = {
            Rule.JSON_NUL: NUL_TEXTS,
            Rule.JSON_EDGE: [
                *JSON_EDGE_VALUES,
                *map(PythonValue, PYTHON_EDGE_VALUES if takes_python_values else ()),
            ],
            Rule.JSON_STRICT: [*map(PythonValue, NON_JSON_VALUES if takes_python_values else ())],
            Rule.LIMITS_RECORD: [
                make_nested_value(61, "arrays"),
                make_nested_value(61, "objects"),
                "w" * 300,
                "w" * 70_000,
            ],
        }
        for _ in range(2 if values_by_rule[rule] else 0):
            placement_name = self._random.choice((*ROOT_PLACEMENTS * 2, *RECORD_PLACEMENTS, *[""] * 8))
            placement = ValuePlacement(
                key, self._random.choice(values_by_rule[rule]), only_placement=placement_name
            )
            record_id = f"h{self._client.get_or_create_state(key).inserted}"
            self._client.commit(
                key, [placement.make_update(), *map(records.insert, placement.make_family_records(record_id))]
            )

    def _send_invalid_message(self, key: JsonObject, rule: str) -> None:
        random, state = self._random, self._client.get_or_create_state(key)
        for index in range(3):
            record_id = f"h{state.inserted}-{index}"
            envelope = self._client.swarm.record_generator.generate_message(
                key, record_id, record_id, queued=rule == Rule.VALIDATE_QUEUED and index > 0
            )
            if rule == Rule.VALIDATE_PARTS:
                envelope = replace_at_path(envelope, ("message", "parts"), random.choice(BROKEN_PARTS))
            else:
                producer, relation = random.choice(list(ORIGINS))
                pai_path = ("message", "metadata", "pai")
                modifications = [
                    (("message", "role"), random.choice(("user", "assistant", "system"))),
                    ((*pai_path, "status"), "open"),
                ]
                modifications += [
                    ((*pai_path, "producer"), producer),
                    ((*pai_path, "relation"), relation),
                    ((*pai_path, "runId"), "other"),
                ]
                envelope = replace_at_path(envelope, *random.choice(modifications))
            changes = [records.insert(records.run(key, record_id)), records.insert(envelope)]
            if rule == Rule.VALIDATE_QUEUED:
                item = records.queued_item(key, record_id, record_id)
                item["messages"] = [*item["messages"][: random.randrange(2)], envelope]
                changes = [records.insert(item)]
                if self._client.draw_boolean(0.5):
                    changes = [records.insert(records.queued_item(key, record_id)), records.replace(item)]
            self._client.commit(key, changes)

    def _inject_corruption(self, key: JsonObject, rule: str) -> None:
        envelopes = [
            candidate
            for candidate in self._client.get_or_create_state(key).get_records("messages")
            if not find_faults(Envelope, candidate)
        ]
        # Skip messages with other edge-case values, which a provider need not accept through `plant`.
        envelopes = [candidate for candidate in envelopes if "fromALaterSdk" not in candidate["message"]]
        if "plant" not in self._job_context.capabilities or not envelopes:
            return
        envelope = self._random.choice(envelopes)
        corrupted_envelope = self._random.choice(CORRUPTIONS)(envelope)
        self._client.call(
            "plant", {**key, "messageId": envelope["message"]["id"], "envelope": corrupted_envelope}
        )
        self._walker.clear_saved_queries()
        for _ in range(3):
            self._walker.read_random_pages(key)
        self._client.call("readThread", {**key, "runs": {"limit": 5}, "queuedItems": {"limit": 5}})
        if "list" in self._job_context.capabilities:
            self._walker.list_threads(key, randomize=False)
