"""The clients through which directed checks call a provider.

The oracle checks every call. A check also states literal expectations, so that no rule depends on the model
alone.
"""

from collections.abc import Iterable
from random import Random
from typing import Any

from threadstore.conformance import records
from threadstore.conformance.execution.checked_store import CheckedStore
from threadstore.conformance.execution.session import Session
from threadstore.conformance.generators.probes import generate_invalid_changes
from threadstore.conformance.oracle.calls import ScriptCall
from threadstore.conformance.oracle.steps import CURRENT_VERSION, Step, Token, get_changes
from threadstore.conformance.results.diffs import Mismatch, collect_mismatches
from threadstore.conformance.support.tags import make_scope_key
from threadstore.schemas import FAMILIES, ThreadStore, json_equal, parse_time, record_id
from threadstore.schemas.equality import find_differences
from threadstore.schemas.operations import CHANGE_CODES, MAX_PAGE_LIMIT
from threadstore.schemas.values import JsonObject

MISSING_THREAD_CODES = ("not_found", "version_conflict")

_LEASE_CODES = {
    "acquireLease": "lease_held",
    "renewLease": "lease_lost",
    "releaseLease": "lease_lost",
    "requireLease": "lease_lost",
}


class ExpectationError(Exception):
    """A literal expectation has failed."""

    def __init__(self, summary: str, diff: list[Mismatch]) -> None:
        super().__init__(summary)
        self.summary = summary
        self.diff = diff


class StepNotSentError(Exception):
    """A step does not apply to this provider, so the rest of the case has nothing to check."""


class StoreClient:
    """Sends a check's calls through a session, and counts the expectations that pass."""

    def __init__(self, session: Session, random: Random) -> None:
        self.session = session
        self.random = random
        self.profile = session.job_context.profile
        self.capabilities = session.job_context.capabilities
        self.scope = make_scope_key(session.tag)
        self.passed_expectation_count = 0

    def make_key(self, name: str = "t", scope: str = "a") -> JsonObject:
        """Return the key of thread `name` in `scope`, both with the session's tag."""
        return {"scopeKey": make_scope_key(self.session.tag, scope), "threadId": f"{name}-{self.session.tag}"}

    def create_thread(self, name: str = "t", scope: str = "a", **fields: Any) -> ThreadClient:
        """Create a thread with `fields` and return its client."""
        return self.bind_thread(self.make_key(name, scope)).create(**fields)

    def bind_thread(self, key: JsonObject) -> ThreadClient:
        """Return a client for `key`, whose thread need not exist."""
        return ThreadClient(self, key)

    def make_checked_store(self) -> ThreadStore:
        """Return the provider as a `ThreadStore` whose calls the oracle checks."""
        return CheckedStore(self.session)

    def expect_success(self, op: str, request: JsonObject, **call_options: Any) -> Any:
        """Send a call that must succeed, and return its result."""
        call = self.session.call(op, request, **call_options)
        self.expect_equal(_require_outcome(call), "success", f"the outcome of {op}")
        return call.result

    def expect_refusal(
        self, codes: str | tuple[str, ...], op: str, request: JsonObject, **call_options: Any
    ) -> None:
        """Send a call that must be refused with one of `codes`."""
        self._check_refusal_code(codes, self.session.call(op, request, **call_options))

    def allow_refusal(
        self, codes: str | tuple[str, ...], op: str, request: JsonObject, **call_options: Any
    ) -> ScriptCall:
        """Send a call that may succeed or be refused with one of `codes`, and return its record."""
        call = self.session.call(op, request, **call_options)
        if not call.succeeded:
            self._check_refusal_code(codes, call)
        return call

    def _check_refusal_code(self, codes: str | tuple[str, ...], call: ScriptCall) -> None:
        codes, outcome = (codes,) if isinstance(codes, str) else codes, _require_outcome(call)
        is_allowed = outcome in codes or (
            set(CHANGE_CODES).issuperset(codes) and outcome in _list_consequent_codes(call.step)
        )
        expected = outcome if is_allowed else " or ".join(codes)
        self.expect_equal(outcome, expected, f"the outcome of {call.step.op}")

    def expect_equal(self, actual: object, expected: object, description: str = "the reply") -> None:
        """Raise `ExpectationError` unless `actual` equals `expected` as Json."""
        if not json_equal(expected, actual):
            raise ExpectationError(
                f"{description} differs from the value that the rule requires",
                collect_mismatches(find_differences(expected, actual)),
            )
        self.passed_expectation_count += 1

    def advance_clock(self, ms: int, scope: str = "a") -> None:
        """Stop the clock of `scope` and advance it by `ms`."""
        self.expect_success("advanceClock", {"scopeKey": make_scope_key(self.session.tag, scope), "ms": ms})

    def sleep(self, ms: int) -> None:
        """Add a step that waits `ms` of real time."""
        self.session.call("sleep", {"ms": ms})

    def list_page(self, **request: Any) -> tuple[list[JsonObject], Token | None]:
        """Return one page of `listThreads`, and a reference to its `nextToken` if it has one."""
        items = self.expect_success(
            "listThreads", {"scopeKey": self.scope, "limit": MAX_PAGE_LIMIT, **request}
        )["items"]
        return items, self.session.tokens.get_reference(self.session.calls[-1].step.label, "list")

    def list_threads(self, **request: Any) -> list[JsonObject]:
        """Return the roots on all pages of a listing."""
        items, token = self.list_page(**request)
        while token:
            page_items, token = self.list_page(**{**request, "token": token})
            items = items + page_items
        return items

    def list_thread_names(self, **request: Any) -> list[str]:
        """Return the thread ids on all pages of a listing, without the session's tag."""
        return [
            root["threadId"].removesuffix(f"-{self.session.tag}") for root in self.list_threads(**request)
        ]


def _list_consequent_codes(step: Step) -> set[str]:
    """Return the codes that the other changes of a commit can get when one change fails."""
    changes = [change for change in get_changes(step) if isinstance(change, dict)]
    if len(changes) < 2:
        return set()
    # A failed change can leave the topology broken, which is `invalid`.
    return {"invalid"} | {
        _LEASE_CODES[op] for change in changes if (op := str(change.get("op"))) in _LEASE_CODES
    }


def _require_outcome(call: ScriptCall) -> str:
    if call.outcome == "not sent":
        raise StepNotSentError(call.step.op)
    return call.outcome


class ThreadClient:
    """Sends the calls for one key. Writes expect the current version unless `version` is passed."""

    def __init__(self, client: StoreClient, key: JsonObject) -> None:
        self.client = client
        self.key = key

    def create(self, **fields: Any) -> ThreadClient:
        """Create the thread with `fields`, and return this client."""
        self.client.expect_success("createThread", records.new_thread(self.key, **fields))
        return self

    def make_commit_request(self, *changes: Any, version: Any = CURRENT_VERSION) -> JsonObject:
        """Return a `commit` request for `changes`."""
        return {**self.key, "expectedVersion": version, "changes": list(changes)}

    def commit(self, *changes: JsonObject, version: Any = CURRENT_VERSION) -> JsonObject:
        """Commit `changes`, which must succeed, and return the new root."""
        root: JsonObject = self.client.expect_success(
            "commit", self.make_commit_request(*changes, version=version)
        )["thread"]
        return root

    def expect_commit_refusal(
        self, codes: str | tuple[str, ...], *changes: Any, version: Any = CURRENT_VERSION
    ) -> None:
        """Send a commit that must be refused with one of `codes`."""
        self.client.expect_refusal(codes, "commit", self.make_commit_request(*changes, version=version))

    def insert_records(self, family: str, *ids: str) -> JsonObject:
        """Insert default records with `ids` into `family` in one commit, and return the new root."""
        return self.commit(*(records.insert(records.record(family, self.key, name)) for name in ids))

    def populate_families(self, *ids: str) -> JsonObject:
        """Insert default records with `ids` into every family in one commit, and return the new root."""
        new_records = [records.record(family, self.key, name) for family in FAMILIES for name in ids]
        return self.commit(*map(records.insert, new_records))

    def delete(self) -> None:
        """Delete the thread, which must succeed."""
        self.client.expect_equal(
            self.client.expect_success("deleteThread", {**self.key, "expectedVersion": CURRENT_VERSION}), {}
        )

    def read(self, **queries: Any) -> JsonObject:
        """Return the result of `readThread` with `queries`."""
        result: JsonObject = self.client.expect_success("readThread", {**self.key, **queries})
        return result

    def read_root(self) -> Any:
        """Read and return the root, or None if the thread does not exist."""
        return self.read()["thread"]

    def check_full_thread(self) -> None:
        """Read the whole thread, so that the oracle compares it with the model."""
        self.client.session.read_full_thread(self.key)

    def probe_invalid_changes(self, record_ids: Iterable[str]) -> None:
        """Send each change to `record_ids` that is invalid in the current state, and expect `invalid`."""
        state = self.client.session.model.get_history(self.key).state
        assert state is not None
        for name in dict.fromkeys(record_ids):
            for change in generate_invalid_changes(state, name):
                self.expect_commit_refusal("invalid", change)

    def get_next_token(self, family: str) -> Token | None:
        """Return a reference to the `nextToken` of `family` in the latest call's result, if it has one."""
        session = self.client.session
        return session.tokens.get_reference(session.calls[-1].step.label, family)

    def read_records(self, family: str, **query: Any) -> list[JsonObject]:
        """Return the records on all pages of a query."""
        items: list[JsonObject] = []
        query = {"limit": MAX_PAGE_LIMIT, **query}
        while True:
            items += self.read(**{family: query})[family]["items"]
            if not (token := self.get_next_token(family)):
                return items
            query = {**query, "token": token}

    def expect_ids(self, family: str, expected_ids: Any, **query: Any) -> None:
        """Expect the pages of a query to hold exactly `expected_ids`, in order."""
        actual_ids = [record_id(family, record) for record in self.read_records(family, **query)]
        self.client.expect_equal(actual_ids, list(expected_ids), f"the sequence of ids in {family}")

    def await_tick(self) -> None:
        """Wait, or advance a stopped clock, until now is later than the thread's `updatedAt`."""
        if self.client.session.clock.is_stopped(self.key["scopeKey"]):
            self.client.expect_success("advanceClock", {"scopeKey": self.key["scopeKey"], "ms": 1})
        else:
            self.client.session.call("awaitTick", self.key)

    def await_expiry(self) -> None:
        """Wait, or advance a stopped clock, until the thread's lease has expired."""
        if self.client.session.clock.is_stopped(self.key["scopeKey"]):
            result = self.read()
            remaining_ms = parse_time(result["thread"]["lease"]["expiresAt"]) - parse_time(
                result["observedAt"]
            )
            self.client.expect_success(
                "advanceClock", {"scopeKey": self.key["scopeKey"], "ms": max(0, remaining_ms)}
            )
        else:
            self.client.session.call("awaitExpiry", self.key)
