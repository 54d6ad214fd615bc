"""Tracks the threads that a run has created, and deletes them."""

import re
import time
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from threadstore.conformance.support.tags import TAG_LENGTH
from threadstore.conformance.targets import ProviderFault, ProviderRefusal
from threadstore.schemas import Key, find_faults

_TAGGED_SCOPE = re.compile(f"ts-[a-z]{{{TAG_LENGTH}}}", re.IGNORECASE)
_RETRY_DELAYS_SECONDS = (0.1, 0.5, 2.0)
"""Before each further pass over threads that got `unavailable`. Together they outlast a short throttle."""
_MAX_CONSECUTIVE_OUTAGES = 10
"""After this many, a pass ends, because each call to a backend that is down may take seconds."""

CallFunction = Callable[[str, dict[str, Any]], Any]


class ThreadKey(NamedTuple):
    """The key of a thread that the kit tried to create."""

    scope_key: str
    thread_id: str

    def to_request(self) -> dict[str, Any]:
        """Return the key as the fields of a request."""
        return {"scopeKey": self.scope_key, "threadId": self.thread_id}

    @property
    def is_malformed(self) -> bool:
        """A correct store refuses such a key, so it holds no user's data."""
        return bool(find_faults(Key, self.to_request()))

    @property
    def is_tagged(self) -> bool:
        """Whether the scope key has the form that the kit generates."""
        return bool(_TAGGED_SCOPE.search(self.scope_key))


class LedgerEntry(NamedTuple):
    """A change to a ledger, for its copy in a parent process."""

    key: ThreadKey
    may_exist: bool


class ThreadLedger:
    """The keys that may hold a thread of this run. A key is removed only when a read finds no thread."""

    def __init__(self, on_change: Callable[[LedgerEntry], None] = lambda entry: None) -> None:
        self._on_change = on_change
        self._pending: dict[ThreadKey, None] = {}
        """To delete after the current job."""
        self._deferred: dict[ThreadKey, None] = {}
        """To delete at the end of the run."""

    @property
    def keys(self) -> list[ThreadKey]:
        return list(self._deferred | self._pending)

    def add_key(self, key: ThreadKey) -> None:
        """Call before creating a thread, so that it is deleted however the job ends."""
        if key not in self._pending:
            self._pending[key] = None
            self._on_change(LedgerEntry(key, may_exist=True))

    def apply_entry(self, entry: LedgerEntry) -> None:
        """Copy a change from a child process's ledger. What the child leaves is deleted at the end."""
        if entry.may_exist:
            self._deferred[entry.key] = None
        else:
            self._deferred.pop(entry.key, None)
        self._on_change(entry)

    def recheck_pending_keys(self) -> None:
        """Read the pending keys again at the end, because a create with no reply may take effect late."""
        self._deferred |= self._pending

    def delete_pending_threads(self, call: CallFunction) -> None:
        """Try once to delete each thread of the current job, and defer those that remain."""
        for key in list(self._pending):
            needs_recheck = key in self._deferred
            self._deferred[key] = self._pending.pop(key)
            if _delete_thread(call, key) == "deleted" and not needs_recheck:
                self.apply_entry(LedgerEntry(key, may_exist=False))

    def delete_all_threads(self, call: CallFunction) -> None:
        """Delete every remaining thread, and repeat until several passes in a row have deleted none."""
        self._deferred |= self._pending
        self._pending.clear()
        delays = list(_RETRY_DELAYS_SECONDS)
        while key_count := len(self._deferred):
            had_outage = self._delete_deferred_threads(call)
            if len(self._deferred) < key_count:
                delays = list(_RETRY_DELAYS_SECONDS)
            elif delays:
                time.sleep(delays.pop(0) * had_outage)
            else:
                return

    def _delete_deferred_threads(self, call: CallFunction) -> bool:
        """Make one pass, and return whether any call got `unavailable`."""
        had_outage, consecutive_outages = False, 0
        for key in list(self._deferred):
            outcome = _delete_thread(call, key)
            if outcome == "deleted":
                self.apply_entry(LedgerEntry(key, may_exist=False))
            else:
                self._deferred[key] = self._deferred.pop(key)  # so that the next pass starts with others
            consecutive_outages = consecutive_outages + 1 if outcome == "unavailable" else 0
            had_outage = had_outage or outcome == "unavailable"
            if consecutive_outages >= _MAX_CONSECUTIVE_OUTAGES:
                break
        return had_outage


def _delete_thread(call: CallFunction, key: ThreadKey) -> Literal["deleted", "unavailable", "failed"]:
    """Delete the thread at `key`. The outcome is "deleted" only if a read then finds none of the kit's."""
    version = None
    try:
        if (version := _read_version(call, key)) is not None:
            call("deleteThread", {**key.to_request(), "expectedVersion": version})
            version = _read_version(call, key)
    except (ProviderRefusal, ProviderFault, TypeError, KeyError) as error:
        if version is None and key.is_malformed:
            return "deleted"
        # A process that has died is restarted by the next call, which is slow too.
        is_outage = (
            error.code == "unavailable"
            if isinstance(error, ProviderRefusal)
            else isinstance(error, ProviderFault) and error.is_fatal
        )
        return "unavailable" if is_outage else "failed"
    return "deleted" if version is None else "failed"


def _read_version(call: CallFunction, key: ThreadKey) -> Any:
    thread = call("readThread", key.to_request())["thread"]
    # A provider that ignores scopes may have answered with a user's real thread.
    is_kit_thread = thread and (
        thread["scopeKey"] == key.scope_key or _TAGGED_SCOPE.search(thread["scopeKey"])
    )
    return thread["version"] if is_kit_thread else None
