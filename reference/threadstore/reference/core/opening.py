"""Creates and opens threads. These are the only operations that accept a scope key."""

import logging
import secrets
from collections.abc import Callable
from typing import Literal, TypedDict

from threadstore.reference.core import journal
from threadstore.reference.core.agent import Agent
from threadstore.reference.core.driver import Program, call_provider
from threadstore.reference.core.errors import CoreError, CoreWarning, WarningHandler
from threadstore.reference.core.input_validation import BagInput, InputValidator
from threadstore.reference.core.session import Retry, Session
from threadstore.reference.core.snapshot import read_snapshot
from threadstore.reference.core.values import require_shape
from threadstore.schemas import CreateRequest, Key, StoreError, Thread
from threadstore.schemas.operations import MAX_TTL_MS


class ThreadOptions(TypedDict, total=False):
    """The keyword arguments of `Core.create`."""

    metadata: BagInput
    private_metadata: BagInput
    title: str
    category: str
    parent_thread_id: str
    list_visibility: Literal["visible", "hidden"]
    direct_execution_allowed: bool
    """If false, the thread accepts `trigger` but neither `send` nor `regenerate`."""


def _log_warning(warning: CoreWarning) -> None:
    logging.getLogger(__package__).warning("thread %r: %s", warning.thread_id, warning)


def _generate_random_id() -> str:
    return secrets.token_hex(10)  # 80 bits, as an id need only be unique in its thread or scope


class Opener[StoreT]:
    """The configuration, and the create and open programs, that `Core` and `AsyncCore` share."""

    def __init__(
        self,
        store: StoreT,
        agent: Agent,
        *,
        on_warning: WarningHandler = _log_warning,
        new_id: Callable[[], str] = _generate_random_id,
        lease_ttl_ms: int = 60_000,
        retry: Retry | None = None,
    ) -> None:
        """Configure the core. `new_id` must return ids that are unique in a thread, across processes.

        `lease_ttl_ms` trades how long a run may pause against how soon a crashed one can be recovered.
        """
        if not 1 <= lease_ttl_ms <= MAX_TTL_MS:
            raise ValueError(f"lease_ttl_ms must be from 1 to {MAX_TTL_MS}, got {lease_ttl_ms}")
        self._store = store
        self._agent = agent
        self._on_warning = on_warning
        self._new_id = new_id
        self._lease_ttl_ms = lease_ttl_ms
        self._retry = retry or Retry()

    def _open_session(self, scope_key: str, thread_id: str) -> Program[Session]:
        key = _make_key(scope_key, thread_id)
        root = (yield from self._retry.run(lambda: read_snapshot(key, None, {}))).root
        if root["agent"] != self._agent.name:
            raise CoreError("not_allowed", f"thread {thread_id!r} belongs to the agent {root['agent']!r}")
        return self._make_session(key, root)

    def _create_session(
        self, scope_key: str, thread_id: str | None, options: ThreadOptions
    ) -> Program[Session]:
        key = _make_key(scope_key, self._new_id() if thread_id is None else thread_id)
        call_id = self._new_id()
        request = self._build_create_request(key, options, call_id)
        may_be_created = False

        def attempt_create() -> Program[Thread]:
            nonlocal may_be_created
            try:
                root: Thread = (yield from call_provider("create_thread", request))["thread"]
            except StoreError as error:
                may_be_created = may_be_created or error.code == "unavailable"
                if error.code != "already_exists" or not may_be_created:
                    raise
                root = (yield from read_snapshot(key, None, {})).root
                if not journal.was_created_by(root, call_id):
                    raise
            return root

        try:
            return self._make_session(key, (yield from self._retry.run(attempt_create)))
        except CoreError as error:
            if error.code == "unavailable":
                raise CoreError("outcome_unknown", "the store failed while creating the thread") from error
            raise

    def _build_create_request(self, key: Key, options: ThreadOptions, call_id: str) -> CreateRequest:
        if unknown_options := options.keys() - ThreadOptions.__optional_keys__:
            raise TypeError(f"create() got an unexpected keyword argument {min(unknown_options)!r}")
        validator = self._make_validator(key)
        private_metadata = validator.parse_bag(options.get("private_metadata"), name="private_metadata")
        request: CreateRequest = {
            "scopeKey": key["scopeKey"],
            "threadId": key["threadId"],
            "agent": self._agent.name,
            "directExecutionAllowed": options.get("direct_execution_allowed", True),
            "listVisibility": options.get("list_visibility", "visible"),
            "metadata": validator.parse_bag(options.get("metadata"), self._agent.thread_metadata),
            "privateMetadata": {**private_metadata, "pai": journal.build_initial_journal(call_id)},
        }
        if "title" in options:
            request["title"] = {
                "text": validator.convert_to_json(options["title"], ("title",)),
                "source": "user",
            }
        if "category" in options:
            request["category"] = options["category"]
        if "parent_thread_id" in options:
            request["parentThreadId"] = options["parent_thread_id"]
        require_shape(CreateRequest, request)
        return request

    def _make_validator(self, key: Key) -> InputValidator:
        return InputValidator(self._agent, key["threadId"], self._new_id, self._on_warning)

    def _make_session(self, key: Key, root: Thread) -> Session:
        instance_id = root["version"]["threadInstanceId"]
        return Session(key, instance_id, self._make_validator(key), self._retry, self._lease_ttl_ms)


def _make_key(scope_key: str, thread_id: str) -> Key:
    key: Key = {"scopeKey": scope_key, "threadId": thread_id}
    require_shape(Key, key)
    return key
