"""Makes a history's calls, and the reads that audit its writes."""

from typing import Any

from threadstore.conformance.execution.session import Session
from threadstore.conformance.oracle.calls import ScriptCall
from threadstore.conformance.oracle.steps import CURRENT_VERSION
from threadstore.conformance.suites.stateful.swarm import SwarmConfiguration
from threadstore.reference.model import State
from threadstore.schemas.values import JsonObject


class HistoryClient:
    """Calls the provider as a `SwarmConfiguration` specifies."""

    def __init__(self, session: Session, swarm: SwarmConfiguration) -> None:
        self.session = session
        self.swarm = swarm
        self.random = swarm.record_generator.random
        if swarm.instance_count > 1:
            session.choose_instance = lambda: self.random.randrange(swarm.instance_count)

    def draw_boolean(self, probability: float) -> bool:
        """Return True with the given `probability`."""
        return self.random.random() < probability

    def call(self, operation: str, request: JsonObject) -> ScriptCall:
        """Make one call, and mutate its objects afterwards if the configuration says so."""
        return self.session.call(operation, request, scribble=self.swarm.mutates_after_call)

    def audit_thread(self, key: JsonObject) -> None:
        """Read the whole thread, so that the oracle compares it with the model."""
        should_mutate = self.swarm.mutates_after_call and self.draw_boolean(0.25)
        self.session.read_full_thread(key, scribble=should_mutate)

    def get_or_create_state(self, key: JsonObject) -> State:
        """Return the model state of the thread, creating the thread if it does not exist."""
        if self.session.model.get_history(key).state is None:
            self.create_thread(key)
        state = self.session.model.get_history(key).state
        assert state is not None
        return state

    def get_current_time(self, state: State) -> str:
        """Return the latest known time of the clock that applies to `state`."""
        clock, scope_key = self.session.clock, state.root["scopeKey"]
        known_time = clock.get_exact_time(scope_key) or (
            "" if clock.is_stopped(scope_key) else clock.latest_time
        )
        return max(known_time, str(state.root["updatedAt"]))

    def create_thread(self, key: JsonObject) -> None:
        """Send a random `createThread` request for `key`."""
        thread_ids = [other_key["threadId"] for other_key in self.swarm.keys]
        request = self.swarm.record_generator.generate_create_request(key, thread_ids)
        self.call_and_audit(
            "createThread",
            {**request, "parentThreadId": thread_ids[0]} if self.draw_boolean(0.3) else request,
        )

    def commit(self, key: JsonObject, changes: list[Any], version: JsonObject = CURRENT_VERSION) -> None:
        """Commit `changes` at `version`, and audit the result."""
        self.call_and_audit("commit", {**key, "expectedVersion": version, "changes": changes})

    def call_and_audit(self, operation: str, request: JsonObject) -> None:
        """Send a write, then at random read its thread, its scope's listing and another thread.

        The reads detect partial effects of a refused write, and effects of a write on other threads.
        """
        call = self.call(operation, request)
        key = {"scopeKey": request["scopeKey"], "threadId": request["threadId"]}
        if self.draw_boolean(
            self.swarm.audit_probability if call.succeeded else max(0.8, self.swarm.audit_probability)
        ):
            self.audit_thread(key)
        if "list" in self.session.job_context.capabilities and self.draw_boolean(
            self.swarm.audit_probability * 0.1
        ):
            self.call("listThreads", {"scopeKey": key["scopeKey"], "limit": 1000, "includeHidden": True})
        other_keys = [other_key for other_key in self.swarm.keys if other_key != key]
        if other_keys and self.draw_boolean(
            self.swarm.audit_probability * (1 if operation == "deleteThread" else 0.3)
        ):
            self.audit_thread(self.random.choice(other_keys))
        # On a real clock, the state of a 1 ms lease is indeterminate until its expiry has been observed.
        has_short_lease = call.succeeded and any(
            change.get("ttlMs") == 1 for change in request.get("changes", ())
        )
        if has_short_lease and not self.swarm.has_stopped_clock:
            self.session.call("awaitExpiry", key)
