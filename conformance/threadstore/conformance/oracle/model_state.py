"""The model's state for every key that a script has used."""

from dataclasses import dataclass, field
from typing import Any

from threadstore.reference.model import State
from threadstore.schemas.values import JsonObject


@dataclass(slots=True, eq=False)
class KeyHistory:
    """The current and earlier states of one key."""

    state: State | None = None
    last_versions: list[JsonObject] = field(default_factory=list)
    """The last version of each incarnation, oldest first."""
    roots: list[JsonObject] = field(default_factory=list)
    """Every root that the key has had."""
    planted: list[JsonObject] = field(default_factory=list)
    """The envelopes that `plant` has written."""
    has_unread_refusal: bool = False
    """The last write was refused, and no read has yet shown that it changed nothing."""

    def record_state(self, state: State) -> None:
        """Make `state` the current one, after a create or a commit."""
        if self.state is None:
            self.last_versions.append(state.root["version"])
        self.state = state
        self.last_versions[-1] = state.root["version"]
        self.roots.append(state.root)

    def list_planted_positions(self) -> list[int]:
        """Return the positions of the planted messages that are still stored."""
        rows = self.state.families["messages"].values() if self.state and self.planted else ()
        return [row.position for row in rows if any(row.record is planted for planted in self.planted)]


class ModelState:
    """The history of each key, by scope key and thread id."""

    def __init__(self) -> None:
        self.scopes: dict[str, dict[str, KeyHistory]] = {}
        self.last_written: KeyHistory | None = None
        """The key of the latest write, until a read of another key has checked for side effects."""

    def find_history(self, scope_key: Any, thread_id: Any) -> KeyHistory:
        """Return the key's history, or an empty one. The key may be malformed."""
        try:
            return self.scopes[scope_key][thread_id]
        except KeyError, TypeError:
            return KeyHistory()

    def get_history(self, request: Any) -> KeyHistory:
        """Return the history of the key that `request` names, or an empty one."""
        return self.find_history(request.get("scopeKey"), request.get("threadId"))

    def add_history(self, request: JsonObject) -> KeyHistory:
        """Return the history of the key that `request` names, and register it if it is new."""
        return self.scopes.setdefault(request["scopeKey"], {}).setdefault(request["threadId"], KeyHistory())

    def list_keys(self) -> list[JsonObject]:
        """Return every key that has held a thread."""
        return [
            {"scopeKey": scope_key, "threadId": thread_id}
            for scope_key, threads in self.scopes.items()
            for thread_id in threads
        ]
