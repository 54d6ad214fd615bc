"""Sends the steps of a script to the provider, one at a time, and has the oracle check every reply."""

import json
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from threadstore.conformance.execution.context import JobContext
from threadstore.conformance.execution.outages import InconclusiveError, confirm_persistent_outage
from threadstore.conformance.execution.recording import record_error
from threadstore.conformance.execution.resolver import ResolvedRequest, Resolver, UnresolvedReferenceError
from threadstore.conformance.oracle.calls import DISCARDED_RESULT, ScriptCall
from threadstore.conformance.oracle.clock import ClockModel
from threadstore.conformance.oracle.replies import OracleState
from threadstore.conformance.oracle.sequential import check_call
from threadstore.conformance.oracle.steps import PAUSE_STEPS, Step
from threadstore.conformance.oracle.violations import Violation, make_value_violation
from threadstore.conformance.records import key_of
from threadstore.conformance.results.findings import RunResults
from threadstore.conformance.rules import Rule, Trait
from threadstore.conformance.support.errors import OpenTimeoutError, SetupError
from threadstore.conformance.support.tags import generate_tag
from threadstore.conformance.support.timeouts import BULK_TIMEOUT_FACTOR
from threadstore.conformance.targets import ProviderFault, ProviderRefusal
from threadstore.reference.model import check_preconditions
from threadstore.schemas import FAMILIES, OPERATIONS, json_equal, parse_time
from threadstore.schemas.operations import MAX_PAGE_LIMIT
from threadstore.schemas.strict_json import make_strict_copy
from threadstore.schemas.values import JsonObject

_KEPT_RESULT_COUNT = 4
"""A replay recovers the other results. Keeping them all makes the garbage collector a run's main cost."""
_SPACING_SECONDS = 0.0015
"""Long enough for a clock in milliseconds to tick."""
_BULK_BYTES = 300_000
"""After a request of this size, the script's calls get the bulk timeout."""
_MAX_WAIT_MS = 5_000
"""The longest that a script waits for a real clock."""


class Session:
    """One run of one script. Its keys all carry its `tag`, so it starts from an empty store."""

    def __init__(
        self,
        job_context: JobContext,
        subject: Rule | None = None,
        *,
        is_replay: bool = False,
        last_label: int = 0,
    ) -> None:
        """`subject` is the rule that the script checks. A replay adds nothing to the job's counts."""
        self.job_context = job_context
        self.subject = subject
        self.results = RunResults() if is_replay else job_context.results
        self.tag = generate_tag()
        self.calls: list[ScriptCall] = []
        self.violations: list[Violation] = []
        self.sent_bytes = 0
        self.timeout_factor = 1.0
        self.choose_instance: Callable[[], int] = lambda: 0
        self.clock = ClockModel(job_context.observations, self._record_violation)
        self._oracle = OracleState(self.results, self._record_violation, self.clock)
        self.model, self.tokens = self._oracle.model, self._oracle.tokens
        self._is_replay = is_replay
        self._last_label = last_label
        self._resolver = Resolver(
            self.model, self.tokens, takes_python_values=job_context.target.takes_python_values
        )

    @property
    def script(self) -> list[Step]:
        return [call.step for call in self.calls]

    @property
    def has_bulk_timeout(self) -> bool:
        return self.timeout_factor >= BULK_TIMEOUT_FACTOR

    def call(
        self, operation: str, request: Any, *, scribble: bool = False, past_limits: bool = False
    ) -> ScriptCall:
        """Add a step to the script and run it. If it does not apply, the outcome is "not sent"."""
        instance = 0 if operation in ("sleep", "reopen") else self.choose_instance()
        step = Step(operation, request, self._last_label + 1, instance, scribble, past_limits)
        return self.run_step(step) or _make_unsent_call(step)

    def run_step(self, step: Step) -> ScriptCall | None:
        """Return the step's call, or None if it does not apply. Raise a `Violation` that ends the script."""
        if not self._is_replay:
            self.job_context.raise_if_halted()
        self._last_label = max(self._last_label, step.label)
        try:
            if step.op in PAUSE_STEPS:
                return self._run_pause(step)
            return self._run_operation(step) if self._is_applicable(step) else None
        except UnresolvedReferenceError:
            return None
        except Violation as violation:
            if violation not in self.violations:
                self._record_violation(violation)
            raise

    def read_full_thread(self, key: JsonObject, *, scribble: bool = False) -> None:
        """Read the root and all three families, so that the oracle compares the whole thread."""
        queries: JsonObject = {family: {"limit": MAX_PAGE_LIMIT} for family in FAMILIES}
        while queries:
            call = self.call("readThread", {**key, **queries}, scribble=scribble)
            queries = {
                family: {"limit": MAX_PAGE_LIMIT, "token": token}
                for family in queries
                if (token := self.tokens.get_reference(call.step.label, family))
            }

    def delete_threads(self) -> None:
        """Delete the script's threads, first at the model's versions, as a broken provider may not read."""
        for key in self.model.list_keys():
            if state := self.model.get_history(key).state:
                with suppress(ProviderRefusal, ProviderFault):
                    request = {**key, "expectedVersion": dict(state.root["version"])}
                    self.job_context.call_provider(
                        "deleteThread", request, timeout_factor=self.timeout_factor
                    )
        self.job_context.delete_threads()

    def release_memory(self) -> None:
        """Free the script at once. A session is part of a cycle, and would wait for a full collection."""
        self.calls.clear()
        self.violations.clear()
        self.model.scopes.clear()
        self.model.last_written = None
        self.tokens.clear()

    def _is_applicable(self, step: Step) -> bool:
        if step.op == "plant" and check_preconditions(
            self.model.get_history(step.request).state, step.op, step.request
        ):
            return False
        capability = OPERATIONS[step.op].capability
        return capability is None or capability in self.job_context.capabilities

    def _run_operation(self, step: Step) -> ScriptCall:
        resolved = self._resolver.resolve(step)
        call = ScriptCall(step.op, resolved.for_oracle, step.instance, step=step, faults=resolved.faults)
        self.calls.append(call)
        if len(self.calls) > _KEPT_RESULT_COUNT and not (self._is_replay or self.violations):
            self.calls[-1 - _KEPT_RESULT_COUNT].discard_result()
        self.sent_bytes += resolved.byte_count
        if resolved.byte_count > _BULK_BYTES:
            self.timeout_factor = max(self.timeout_factor, BULK_TIMEOUT_FACTOR)
        if step.op == "createThread":
            scope_key, thread_id = call.request.get("scopeKey"), call.request.get("threadId")
            if isinstance(scope_key, str) and isinstance(thread_id, str):
                self.job_context.track_thread(scope_key, thread_id)
        self._send_request(call, resolved.for_provider)
        if step.spaced:
            time.sleep(_SPACING_SECONDS)
        self.results.call_count += 1
        check_call(self._oracle, call)
        if step.op == "readThread" and call.succeeded:
            self._resolver.last_read = call.result, self._oracle.expected_read
        if self.job_context.target.takes_python_values:
            self._check_detachment(call, resolved)
        return call

    def _send_request(self, call: ScriptCall, request: Any) -> None:
        step, job_context = call.step, self.job_context
        instance = step.instance if "shared" in job_context.capabilities else 0
        try:
            call.result = job_context.call_provider(step.op, request, instance, self.timeout_factor)
            call.outcome = "success"
        except (ProviderRefusal, ProviderFault) as error:
            record_error(call, error)
        if call.lost_connection:
            job_context.observations.crash_count += not self._is_replay
            job_context.abandon_instances()
        elif call.outcome == "unavailable":
            confirm_persistent_outage(
                job_context,
                lambda: job_context.call_provider(
                    step.op, self._resolver.resolve(step).for_provider, instance, self.timeout_factor
                ),
                f"{step.op} answered unavailable: {call.message}",
                self._count_written_bytes(call),
                is_about_size=step.past_limits or bool(self.subject and Trait.SIZE in self.subject.traits),
                is_replay=self._is_replay,
            )

    def _count_written_bytes(self, failed_call: ScriptCall) -> int:
        """Return the size of all writes to the failed call's thread, which may be stored together."""
        requests = [
            call.request
            for call in self.calls
            if call.operation in ("createThread", "commit")
            and call.request.get("threadId") == failed_call.request.get("threadId")
            and (call.succeeded or call is failed_call)
        ]
        return len(json.dumps(requests, default=repr))

    def _check_detachment(self, call: ScriptCall, resolved: ResolvedRequest) -> None:
        """Check that the request is unchanged. For a `scribble` step, then overwrite it and the result."""
        sent_request = resolved.for_provider
        if call.faults and any(fault.rule == "json.strict" for fault in call.faults):
            return
        if sent_request != call.request and not json_equal(call.request, make_strict_copy(sent_request)[0]):
            summary = f"{call.operation} changed the request that it was given"
            self._record_violation(
                make_value_violation(
                    Rule.JSON_DETACHED, "request changed", summary, call.request, sent_request, ()
                )
            )
        if call.step.scribble:
            self.results.check_counts[Rule.JSON_DETACHED] += 1
            result = call.result
            if call.succeeded:
                call.result = make_strict_copy(result)[0] if self._is_replay else DISCARDED_RESULT
                self._resolver.last_read = None, None
            _overwrite_containers(sent_request)
            _overwrite_containers(result)

    def _run_pause(self, step: Step) -> ScriptCall | None:
        job_context = self.job_context
        if step.op.startswith("await"):
            return self._wait_for_clock(step)
        if step.op == "reopen" and "durable" not in job_context.capabilities:
            return None
        if step.op == "reopen" and not job_context.may_reopen:
            job_context.has_skipped_reopen = True
            return None
        self.calls.append(_make_unsent_call(step))
        if step.op == "sleep":
            time.sleep(step.request["ms"] / 1000)
        else:
            self._reopen_provider()
        return self.calls[-1]

    def _reopen_provider(self) -> None:
        self.job_context.instances.close_all()
        if "shared" not in self.job_context.capabilities:
            self.tokens.clear()
        try:
            self.job_context.instances.get_instance()
        except OpenTimeoutError as error:
            raise InconclusiveError(error.message) from None
        except SetupError as error:
            summary = f"a new instance does not open on the data: {error.message}"
            raise Violation(Rule.DURABLE_CRASH, "does not open", summary, detail=error.detail) from None

    def _wait_for_clock(self, step: Step) -> ScriptCall | None:
        """Read until the provider's own clock has passed the thread's `updatedAt` or its lease's end."""
        state, observations = self.model.get_history(step.request).state, self.job_context.observations
        if state is None or self.clock.is_stopped(step.request["scopeKey"]):
            return None
        updated_ms = parse_time(state.root["updatedAt"])
        target_ms = updated_ms + 1
        if step.op == "awaitExpiry" and "lease" in state.root:
            target_ms = parse_time(state.root["lease"]["expiresAt"])
        if target_ms - updated_ms > _MAX_WAIT_MS:
            return None
        read_step = Step("readThread", key_of(step.request), step.label, step.instance)
        start_time = time.monotonic()
        deadline = (
            start_time + (target_ms - updated_ms + (0 if observations.clock_stalled else _MAX_WAIT_MS)) / 1000
        )
        # The number of polls depends on timing, so they are neither counted nor kept.
        call_count, checks = self.results.call_count, self.results.check_counts.copy()
        while True:
            poll_time = time.monotonic()
            call = self._run_operation(read_step)
            if (remaining_ms := target_ms - parse_time(call.result["observedAt"])) <= 0:
                break
            if poll_time > deadline:
                observations.clock_stalled = True
                raise InconclusiveError(
                    f"the provider's clock is stopped at {call.result['observedAt']}, or runs far too slowly"
                )
            self.calls.pop()
            time.sleep(min(0.05, max(remaining_ms / 1000, (poll_time - start_time) / 4)))
        self.results.call_count, self.results.check_counts = call_count + 1, checks
        call.step = step
        return call

    def _record_violation(self, violation: Violation) -> None:
        violation.calls, violation.calls_before = list(self.calls), self.results.call_count
        self.violations.append(violation)


def _make_unsent_call(step: Step) -> ScriptCall:
    return ScriptCall(step.op, step.request, outcome="not sent", step=step, faults=[])


def _overwrite_containers(value: Any) -> None:
    """Empty every dict and list in `value`, as a caller that reuses its objects might."""
    if not isinstance(value, dict | list):
        return
    for item in value.values() if isinstance(value, dict) else value:
        if isinstance(item, dict | list):
            _overwrite_containers(item)
    with suppress(Exception):  # a result may be read-only
        value.clear()
        if isinstance(value, dict):
            value["scribbled"] = True
        else:
            value.append("scribbled")
