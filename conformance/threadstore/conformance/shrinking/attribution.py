"""Attributes the failure of a minimised script to a rule.

Everything that remains after minimising is necessary for the failure. So a second thread in the script
indicates `identity.scope`, and an earlier refusal `atomic.rejected`, whichever call showed the violation.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal

from threadstore.conformance.oracle.steps import PAUSE_STEPS, LastReadValue, Step, get_changes
from threadstore.conformance.oracle.writes import CHANGE_RULES
from threadstore.conformance.rules import RULES, Rule
from threadstore.conformance.shrinking.canonical_forms import list_noncanonical_ids
from threadstore.conformance.shrinking.replays import Failure
from threadstore.conformance.support.json_paths import iterate_leaves
from threadstore.reference.model import get_changed_id, is_admission
from threadstore.schemas import FAMILIES
from threadstore.schemas.operations import MAX_PAGE_LIMIT

ReplayOutcome = Literal["fails", "passes", "refused"]
ReplayFunction = Callable[[list[Step]], ReplayOutcome]
"""Replays a variant of the script. It is "refused" if a step with `ADDED_STEP_LABEL` was validly refused."""

ADDED_STEP_LABEL = -1

_PAYLOAD_FIELDS = (
    "input",
    "output",
    "rawInput",
    "payload",
    "response",
    "value",
    "descriptor",
    "inputSchemaInput",
)
_BAG_FIELDS = ("metadata", "privateMetadata", "diagnostics", "trace", "toolMetadata", "providerMetadata")
_TEXT_FIELDS = ("text", "errorText", "title", "filename", "url")
_FREE_FORM_FIELDS = (
    *_PAYLOAD_FIELDS,
    *_BAG_FIELDS,
    *_TEXT_FIELDS,
    "user",
    "scope",
    "clientData",
    "clientTools",
)

# A minimised script that exceeds one of these still needs its size to fail, which indicates a `limits` rule.
_MAX_ORDINARY_CHANGE_COUNT = 40
_MAX_ORDINARY_STRING_LENGTH = 250
_MAX_ORDINARY_DEPTH = 20
_LARGE_STRING_LENGTH = 20_000
"""Several longer strings indicate a limit on a commit or a page, and not on one record."""
_MAX_SPLIT_CHANGE_COUNT = 12
"""Each split of a commit costs a replay."""


def attribute_failure(failure: Failure, replay: ReplayFunction) -> Rule:
    """Return the rule that a minimised failure most likely breaks."""
    attributor = _RuleAttributor(failure, replay)
    return next(attributor.iterate_certain_rules(), None) or next(
        attributor.iterate_likely_rules(), failure.violation.rule
    )


def attribute_without_replay(failure: Failure) -> Rule | None:
    """Return the rule that the script's requests alone indicate, even if it could not be minimised."""
    return next(_RuleAttributor(failure, lambda _: "fails").iterate_certain_rules(), None)


class _RuleAttributor:
    """Yields candidate rules for one failure. Only the first is used, so later replays do not run."""

    def __init__(self, failure: Failure, replay: ReplayFunction) -> None:
        self.violation = failure.violation
        self.symptom = failure.violation.symptom
        self.script = failure.script
        self.calls = failure.calls
        self.earlier_calls, self.last_call = failure.calls[:-1], failure.calls[-1]
        self.replay = replay
        commits = [call for call in self.calls if call.step.op == "commit" and not call.is_malformed]
        self.commits = [call for call in commits if call.succeeded or call is self.last_call]
        self.changes = [change for call in self.commits for change in call.request["changes"]]
        self.ops = [change["op"] for change in self.changes]

    def _has_step(self, op: str) -> bool:
        return any(step.op == op for step in self.script)

    def iterate_certain_rules(self) -> Iterator[Rule]:
        """Yield the rules that special requests indicate: `plant`, malformed ones, or U+0000."""
        if self.symptom == "request changed":
            yield Rule.JSON_DETACHED
        if self._has_step("plant"):
            yield Rule.TOLERANT_STRUCTURE
        if self.last_call.faults:
            yield RULES[
                next(
                    (fault for fault in self.last_call.faults if fault.must_refuse), self.last_call.faults[0]
                ).rule
            ]
        for call in self.earlier_calls:
            if call.faults and call.succeeded:
                yield RULES[call.faults[0].rule]
        if any(isinstance(leaf, str) and "\0" in leaf for _, leaf in self._iterate_request_leaves()):
            yield Rule.JSON_NUL

    def iterate_likely_rules(self) -> Iterator[Rule]:
        """Yield the other candidate rules, the most likely first."""
        if self.symptom.startswith("untimely"):
            yield self.violation.rule
        if any(step.scribble for step in self.script):
            yield Rule.JSON_DETACHED
        if len({step.instance for step in self.script}) > 1:
            yield Rule.SHARED_INSTANCES
        yield from self._iterate_value_rules()
        if self._has_step("reopen"):
            yield Rule.DURABLE_CRASH
        if self.violation.rule == Rule.PAGE_BOUND and "against" in self.symptom:
            yield Rule.PAGE_BOUND
        for call in self.earlier_calls:
            if call.has_failed and call.step.op != "readThread":
                yield Rule.THREAD_CREATE if call.step.op == "createThread" else Rule.ATOMIC_REJECTED
        if self.last_call.step.op == "listThreads":
            yield self.violation.rule
        yield from self._iterate_key_rules()
        if "against" in self.symptom:
            yield from self._iterate_rejection_rules()
        yield from self._iterate_state_rules()

    def _iterate_request_leaves(self) -> Iterator[tuple[tuple[str | int, ...], Any]]:
        return (leaf for call in self.calls for leaf in iterate_leaves(call.request))

    def _iterate_value_rules(self) -> Iterator[Rule]:
        if any(len(get_changes(step)) > _MAX_ORDINARY_CHANGE_COUNT for step in self.script):
            if (
                self.last_call.step.op != "readThread"
                or any(call.has_failed for call in self.earlier_calls)
                or "truncate" in self.ops
            ):
                yield Rule.LIMITS_COMMIT
            yield from self._iterate_state_rules()  # the values of a large commit are not simplified
        string_lengths = [
            len(leaf)
            for path, leaf in self._iterate_request_leaves()
            if isinstance(leaf, str) and "token" not in path
        ]
        if (
            max(string_lengths, default=0) > _MAX_ORDINARY_STRING_LENGTH
            or max((len(path) for path, _ in self._iterate_request_leaves()), default=0) > _MAX_ORDINARY_DEPTH
        ):
            has_several_large_strings = sum(length > _LARGE_STRING_LENGTH for length in string_lengths) > 1
            if not has_several_large_strings:
                yield Rule.LIMITS_RECORD
            yield Rule.PAGE_COMPLETE if self.symptom == "items" else Rule.LIMITS_COMMIT
        if list_noncanonical_ids(self.script):
            yield Rule.IDENTITY_EXACT
        if any(
            isinstance(leaf, LastReadValue)
            for step in self.script
            for _, leaf in iterate_leaves(step.request)
        ):
            yield Rule.JSON_FIXED_POINT
        has_failed = self.last_call.has_failed
        is_about_values = "against" not in self.symptom and not self.symptom.endswith(
            ("lease", "version", "At")
        )
        if is_about_values and self.replay(self._map_requests(_ValueSimplifier().simplify_value)) == "passes":
            has_part_payload = any(
                "parts" in path and set(path) & {*_PAYLOAD_FIELDS, "data"}
                for path, _ in self._iterate_request_leaves()
            )
            yield Rule.TOLERANT_PAYLOADS if has_failed and has_part_payload else Rule.JSON_FIXED_POINT
        if any(
            path[-3:-2] == ("parts",) and path[-1] == "type" and leaf != "text"
            for path, leaf in self._iterate_request_leaves()
        ):
            yield Rule.TOLERANT_PAYLOADS if has_failed or self.symptom == "content" else self.violation.rule

    def _map_requests(self, map_request: Callable[[Any], Any]) -> list[Step]:
        return [replace(step, request=map_request(step.request)) for step in self.script]

    def _iterate_key_rules(self) -> Iterator[Rule]:
        thread_requests = [call.request for call in self.calls if "threadId" in call.request]
        keys = [(request["scopeKey"], request["threadId"]) for request in thread_requests]
        if len(set(keys)) > 1:
            if any("parentThreadId" in request for request in thread_requests) and self._has_step(
                "deleteThread"
            ):
                yield Rule.THREAD_DELETE
            inserted_ids = [get_changed_id(change) for change in self.changes if change["op"] == "insert"]
            if len(set(inserted_ids)) < len(inserted_ids) and self.ops[-1] == "insert":
                yield Rule.IDENTITY_CHILDREN
            yield Rule.IDENTITY_SCOPE
        if any(call.step.op == "deleteThread" and call.succeeded for call in self.earlier_calls):
            creates = [call for call in self.calls if call.step.op == "createThread"]
            if sum(call.succeeded for call in creates) > 1:
                yield Rule.VERSION_INCARNATION
            yield Rule.VERSION_CONFLICT if "against" in self.symptom else Rule.THREAD_DELETE

    def _iterate_rejection_rules(self) -> Iterator[Rule]:
        """Yield the rule of the model's rejection, unless the order of the changes causes the failure."""
        if not self.violation.rule.startswith(("topology", "version")) and self._needs_one_commit:
            yield Rule.ATOMIC_SEQUENCE
        yield self.violation.rule

    def _iterate_state_rules(self) -> Iterator[Rule]:
        symptom, request = self.symptom, self.last_call.request
        if self.violation.assumes_steady_clock or "clock" in symptom or "time" in symptom:
            yield self.violation.rule
        if symptom.endswith(("version_conflict", "not_found")):
            yield Rule.VERSION_CONFLICT
        if self.last_call.step.op == "readThread" and symptom != "content" and not symptom.startswith("root"):
            yield from self._iterate_query_rules(
                [request[family] for family in FAMILIES if family in request]
            )
        if not self.commits:
            yield Rule.THREAD_CREATE if symptom.startswith("root") else self.violation.rule
        if self.last_call.step.op == "deleteThread":
            yield Rule.THREAD_DELETE
        if symptom in ("root version", "root updatedAt", "root createdAt"):
            yield Rule.VERSION_ADVANCE
        if (
            symptom == "root lease"
            and str(self.violation.diff[0].path[-1]).endswith("At")
            and self._is_small_time_difference()
        ):
            yield Rule.LEASE_CLOCK
        if any(is_admission(call.request["changes"]) for call in self.commits) and self._needs_one_commit:
            yield Rule.ADMISSION_ATOMIC
        if self._needs_one_commit:
            yield Rule.ATOMIC_SEQUENCE
        if "lease" in symptom:
            yield from self._iterate_lease_rules()
        if symptom.startswith("root"):
            yield Rule.THREAD_UPDATE
        if symptom == "content":
            yield Rule.ORDER_REPLACE if "replace" in self.ops else Rule.JSON_FIXED_POINT
        if symptom == "items":
            yield from self._iterate_order_rules()
        if symptom == "commit refused with invalid":
            yield from self._iterate_false_rejection_rules()

    def _is_small_time_difference(self) -> bool:
        """Return whether a lease time differs so little that a second clock reading explains it."""
        mismatch = self.violation.diff[0]
        return (
            str(mismatch.expected)[:18] == str(mismatch.actual)[:18]
            and self.last_call.step.op == "commit"
            and not any(step.op in PAUSE_STEPS or step.op == "advanceClock" for step in self.script)
        )

    def _iterate_query_rules(self, queries: list[Any]) -> Iterator[Rule]:
        if self.symptom != "items" or any("token" in query for query in queries):
            yield self.violation.rule
        if self.violation.rule.startswith(("visibility", "page")):
            yield self.violation.rule
        if any(query != {"limit": MAX_PAGE_LIMIT} for query in queries):
            yield Rule.PAGE_COMPLETE
        if len(queries) > 1:
            yield Rule.READ_SELECTIVE

    def _iterate_lease_rules(self) -> Iterator[Rule]:
        lease_ops = [op for op in self.ops if op.endswith("Lease")]
        has_time_passed = self._has_step("advanceClock") or self._has_step("awaitExpiry")
        if has_time_passed and (len(lease_ops) < 2 or self.last_call.has_failed):
            yield Rule.LEASE_EXPIRY
        if self.last_call.has_failed and not any(
            "leaseId" in change for change in get_changes(self.last_call.step)
        ):
            yield Rule.LEASE_FENCE
        if lease_ops:
            yield Rule.THREAD_UPDATE if self.ops[-1] == "updateThread" else CHANGE_RULES[lease_ops[-1]]

    def _iterate_order_rules(self) -> Iterator[Rule]:
        for op in reversed(self.ops):
            if op in ("replace", "delete", "truncate"):
                yield Rule.ORDER_INSERT if op != "replace" and self.ops[-1] == "insert" else CHANGE_RULES[op]
        yield Rule.ORDER_INSERT

    def _iterate_false_rejection_rules(self) -> Iterator[Rule]:
        """Yield the rules that the provider may have misapplied to refuse a valid commit as `invalid`."""
        record_changes = [change for change in self.changes if "record" in change]
        families = {change["family"] for change in record_changes}
        if (
            any(change["record"].get("inputMessageIds") for change in record_changes)
            or "acquireLease" in self.ops
        ):
            yield Rule.TOPOLOGY_RUNS
        if any(
            "runId" in change["record"].get("error", ()) or change["record"].get("admission")
            for change in record_changes
        ):
            yield Rule.TOPOLOGY_RUNS
        if len({get_changed_id(change) for change in record_changes}) == 1 and len(families) > 1:
            yield Rule.IDENTITY_CHILDREN
        if "queuedItems" in families and len(record_changes) > 1:
            is_about_messages = "messages" in families or any(
                change["op"] == "replace" for change in record_changes
            )
            yield (
                Rule.TOPOLOGY_MESSAGES
                if is_about_messages and "runs" not in families
                else Rule.TOPOLOGY_QUEUE
            )
        if len(families) > 1:
            yield Rule.TOPOLOGY_MESSAGES
        if len(record_changes) == 1 and families == {"queuedItems"}:
            yield Rule.TOLERANT_PAYLOADS  # a single canonical item has nothing else to reject

    @cached_property
    def _needs_one_commit(self) -> bool:
        """Whether splitting a commit removes the failure, or a valid, unsplittable commit is refused."""
        if len(self.changes) > _MAX_SPLIT_CHANGE_COUNT:
            return False
        split_outcomes = [
            self.replay(_split_commit(self.script, index, split_index))
            for index, call in enumerate(self.calls)
            if call in self.commits
            for split_index in range(1, len(call.request["changes"]))
        ]
        last_step_outcomes = split_outcomes[len(split_outcomes) - len(get_changes(self.last_call.step)) + 1 :]
        is_validated_too_early = (
            self.symptom == "commit refused with invalid" and "refused" in last_step_outcomes
        )
        return "passes" in split_outcomes or is_validated_too_early


def _split_commit(script: list[Step], index: int, split_index: int) -> list[Step]:
    step, changes = script[index], get_changes(script[index])
    first_step = replace(
        step, request={**step.request, "changes": changes[:split_index]}, label=ADDED_STEP_LABEL
    )
    second_step = replace(step, request={**step.request, "changes": changes[split_index:]})
    return [*script[:index], first_step, second_step, *script[index + 1 :]]


class _ValueSimplifier:
    """Replaces each free-form key and value with a placeholder, and equal ones with the same one."""

    def __init__(self) -> None:
        self._placeholders: dict[str, str] = {}

    def simplify_value(self, value: Any, field: object = None, *, is_free_form: bool = False) -> Any:
        is_free_form = field != "pai" and (
            is_free_form or (field in _FREE_FORM_FIELDS and not _is_title(value))
        )
        is_free_form = is_free_form or (field == "message" and isinstance(value, str))
        if isinstance(value, dict) and (value or not is_free_form or field in _FREE_FORM_FIELDS):
            is_data_part = str(value.get("type")).startswith("data-") and not value["type"].startswith(
                "data-pai-"
            )
            return {
                self._get_placeholder(key) if is_free_form and key != "pai" else key: self.simplify_value(
                    item, key, is_free_form=is_free_form or (is_data_part and key == "data")
                )
                for key, item in value.items()
            }
        if isinstance(value, list) and (value or not is_free_form or field == "clientTools"):
            return [self.simplify_value(item, is_free_form=is_free_form) for item in value]
        return self._get_placeholder(value) if is_free_form else value

    def _get_placeholder(self, value: object) -> str:
        return self._placeholders.setdefault(repr(value), f"w{len(self._placeholders)}")


def _is_title(value: object) -> bool:
    return isinstance(value, dict) and set(value) == {"text", "source"}
