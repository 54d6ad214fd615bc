"""An open provider and the benchmark's threads, under a scope key generated for the run."""

import traceback
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from random import Random
from typing import Any

from threadstore.conformance.bench.conversation import MESSAGES_PER_TURN, Conversation, PartsPool
from threadstore.conformance.bench.plan import Point
from threadstore.conformance.bench.thread import Thread, WrongResultError
from threadstore.conformance.execution.context import JobContext, VerificationContext, find_full_disk_error
from threadstore.conformance.execution.ledger import ThreadLedger
from threadstore.conformance.records import insert, new_thread, record
from threadstore.conformance.settings.options import Options
from threadstore.conformance.settings.profiles import DEFAULT_PROFILE, PROFILES
from threadstore.conformance.support.errors import SetupError
from threadstore.conformance.support.tags import generate_tag, make_scope_key
from threadstore.conformance.support.timeouts import CallTimeoutError, run_with_timeouts
from threadstore.conformance.targets import ProviderFault, ProviderRefusal, Target
from threadstore.schemas import FAMILIES, OPERATIONS, find_faults

_SHAPE_ERRORS = (AttributeError, LookupError, TypeError)
"""The exceptions that accessing a malformed reply raises."""


class MeasurementError(Exception):
    """The provider cannot be measured any further."""

    def __init__(self, message: str, detail: str = "", *, is_wrong: bool) -> None:
        super().__init__(f"{message}\n{detail}".rstrip())
        self.message = message
        self.detail = detail
        self.is_wrong = is_wrong
        """Whether the provider violated the contract, as opposed to timing out or being unavailable."""


class BenchmarkFixture:
    """Opens one provider instance, whatever its capabilities, and shares it among all clients."""

    def __init__(self, target: Target, seed: int, timeout: float, ledger: ThreadLedger) -> None:
        self.target = target
        self._tag = generate_tag()
        self.scope_key = make_scope_key(self._tag, "bench")
        self.threads: dict[str, Thread] = {}
        self.client_futures: list[Future[Any]] = []
        """The concurrent clients that may still be calling."""
        self.is_closing = False
        self.random = Random(seed)
        self._verification = VerificationContext(target, Options(seed=seed, timeout=timeout), ledger)
        self._job_context = JobContext(self._verification, PROFILES[DEFAULT_PROFILE], may_reopen=False)
        self._parts_pool = PartsPool(seed)
        self._is_instance_lost = False
        self.call = self._job_context.call_provider
        self.name = target.label
        self.capabilities: list[str] = []
        self.is_async = False
        """Whether each call is dispatched to the thread of the provider's event loop."""

    def open(self) -> None:
        """Load the target and open its instance."""
        self.target.load()
        self._job_context.instances.get_instance()

    def load_description(self) -> None:
        """Set `name`, `capabilities` and `is_async` from the provider."""
        description = self.call("describe", {})
        self.name = str(description["name"])
        self.capabilities = list(map(str, description["capabilities"]))
        self.is_async = getattr(self._job_context.instances.get_instance(), "is_async", False)

    def get_thread(self, size: int, name: str = "main") -> Thread:
        """Return the thread with this `size` and `name`, creating it on first use."""
        thread_id = f"{name}-{size}-{self._tag}"
        if thread_id not in self.threads:
            key = {"scopeKey": self.scope_key, "threadId": thread_id}
            self._job_context.track_thread(self.scope_key, thread_id)
            self.threads[thread_id] = Thread(self._job_context, Conversation(self._parts_pool, key, size))
            self.threads[thread_id].create_and_populate()
        return self.threads[thread_id]

    def set_up(self, point: Point) -> None:
        """Create the point's thread, and `point.others` threads of one turn each."""
        for index in range(point.others):
            self.get_thread(MESSAGES_PER_TURN, f"other{index}")
        self.get_thread(point.messages)

    def run_step[T](self, activity: str, callback: Callable[[], T]) -> T:
        """Run `callback` with a timeout on each call, and convert any failure to `MeasurementError`."""
        detail, is_wrong = "", True
        try:
            return run_with_timeouts(callback)
        except CallTimeoutError as error:
            reason, detail, is_wrong = str(error), self._job_context.instances.get_log_tail(), False
            self._is_instance_lost = True
        except ProviderRefusal as refusal:
            reason = f"refused with {refusal.code}: {refusal.message}"
            is_wrong = refusal.code != "unavailable"
        except ProviderFault as fault:
            reason, detail = fault.summary, fault.detail
            self._is_instance_lost = fault.is_fatal
        except WrongResultError as error:
            reason = str(error)
        except _SHAPE_ERRORS:
            if not (reason := self._find_malformed_reply()):
                reason = "a bug in threadstore, not in the store"
                detail, is_wrong = traceback.format_exc(), False
        if full_disk := find_full_disk_error(f"{reason}\n{detail}"):
            reason, is_wrong = f"the store's disk is full ({full_disk})", False
        raise MeasurementError(f"{activity}: {reason}", detail, is_wrong=is_wrong)

    def _find_malformed_reply(self) -> str:
        """Validate one reply of each operation, as timed calls cannot, and return the first fault."""
        key = {"scopeKey": self.scope_key, "threadId": f"probe-{generate_tag()}"}
        self._job_context.track_thread(self.scope_key, key["threadId"])

        def call_and_validate(operation: str, request: Any) -> Any:
            result = self.call(operation, request)
            for fault in find_faults(OPERATIONS[operation].result, result):
                if fault.must_refuse:
                    raise WrongResultError(f"{operation}: {fault}")
            return result

        try:
            call_and_validate("describe", {})
            version = call_and_validate("createThread", new_thread(key))["thread"]["version"]
            changes = [insert(record(family, key, name)) for family in FAMILIES for name in "ab"]
            call_and_validate("commit", {**key, "expectedVersion": version, "changes": changes})
            call_and_validate("readThread", {**key, **{family: {"limit": 1} for family in FAMILIES}})
            if "list" in self.capabilities:
                call_and_validate("listThreads", {"scopeKey": self.scope_key, "limit": 1})
        except WrongResultError as error:
            return f"a reply does not have the contract's shape: {error}"
        except ProviderRefusal, ProviderFault, CallTimeoutError:
            pass
        return ""

    def close(self) -> None:
        """Delete the benchmark's threads. Any that cannot be deleted stay in the ledger."""
        self.is_closing = True
        wait(self.client_futures, self._job_context.timeout)
        if self._is_instance_lost:
            self._job_context.abandon_instances()
        try:
            with suppress(MeasurementError, SetupError):
                self.run_step("clean-up", self._truncate_threads)
        finally:
            self._verification.close()

    def _truncate_threads(self) -> None:
        for thread in self.threads.values():
            with suppress(ProviderRefusal, ProviderFault, *_SHAPE_ERRORS):
                thread.truncate_for_deletion()
