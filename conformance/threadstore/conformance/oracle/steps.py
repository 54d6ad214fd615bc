"""A script: calls as data, with references wherever the provider chooses the value.

A request is Json with references in it, so a script can be shortened, simplified, saved, and replayed
against any provider.
"""

import pickle
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

import orjson

from threadstore.conformance.support.json_paths import map_leaves
from threadstore.schemas.faults import Path


@dataclass(frozen=True, slots=True)
class InstanceId:
    """The `threadInstanceId` of the request's key, or of the key `of`, which is `(scopeKey, threadId)`."""

    ref: Literal["instance"] = "instance"
    lives_back: int = 0
    """Which incarnation: 0 for the latest, 1 for the one before it."""
    of: tuple[str, str] | None = None
    spelling: Literal["exact", "swapcase", "prefix", "padded"] = "exact"
    """How the id is altered before it is sent."""


@dataclass(frozen=True, slots=True)
class Revision:
    """The latest revision of an incarnation, plus `offset`."""

    ref: Literal["revision"] = "revision"
    lives_back: int = 0
    of: tuple[str, str] | None = None
    offset: int = 0
    spelling: Literal["int", "float", "text", "fraction"] = "int"


@dataclass(frozen=True, slots=True)
class Token:
    """The `nextToken` that a step got for a family or for "list"; without that step, the latest one."""

    label: int
    slot: str
    ref: Literal["token"] = "token"


@dataclass(frozen=True, slots=True)
class LastReadValue:
    """The value that the latest read returned at `path`, in the provider's own types."""

    path: Path
    ref: Literal["echo"] = "echo"


@dataclass(frozen=True, slots=True)
class PythonValue:
    """A value that only Python can send, by its name in `python_values`."""

    name: str
    ref: Literal["python"] = "python"


Reference = InstanceId | Revision | Token | LastReadValue | PythonValue


def make_version_reference(
    instance: InstanceId | str | None = None, revision: Revision | None = None
) -> dict[str, Any]:
    """Return an `expectedVersion` made of references, by default to the current version."""
    return {"threadInstanceId": instance or InstanceId(), "revision": revision or Revision()}


CURRENT_VERSION = make_version_reference()

WAIT_STEPS = ("sleep", "awaitTick", "awaitExpiry")
PAUSE_STEPS = (*WAIT_STEPS, "reopen")
"""The steps that are not operations of the contract."""


@dataclass(slots=True)
class Step:
    """One operation or pause of a script. Its `label` stays the same when other steps are removed."""

    op: str
    request: Any
    label: int = 0
    instance: int = 0
    scribble: bool = False
    """Overwrite the request and the result after the call, to detect a provider that shares them."""
    past_limits: bool = False
    """The request exceeds `limits.*`, so the provider may refuse it as `invalid`."""
    spaced: bool = False
    """Pause afterwards, so that no later call shares its millisecond."""


def get_changes(step: Step) -> list[Any]:
    """Return the changes of a commit step, or an empty list for any other or a malformed step."""
    changes = step.request.get("changes") if step.op == "commit" else None
    return changes if isinstance(changes, list) else []


def count_changes(script: list[Step]) -> int:
    """Return the number of changes in all commits of `script`."""
    return sum(len(get_changes(step)) for step in script)


def find_references(value: Any, path: Path = ()) -> Iterator[tuple[Path, Reference]]:
    """Yield each reference in `value` with its path. A subtree that orjson can encode is skipped."""
    if isinstance(value, Reference):
        yield path, value
    elif isinstance(value, dict | list):
        try:
            orjson.dumps(value, option=orjson.OPT_PASSTHROUGH_DATACLASS)
        except TypeError:
            for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                yield from find_references(item, (*path, key))


def retag_step(step: Step, old_tag: str, new_tag: str) -> Step:
    """Return a copy of `step` with `new_tag` in place of `old_tag`.

    All tags have the same length, so they are replaced in the pickled bytes, with no traversal.
    """
    retagged_step: Step = pickle.loads(pickle.dumps(step).replace(old_tag.encode(), new_tag.encode()))
    return retagged_step


def map_step_strings(step: Step, map_string: Callable[[str, str], str]) -> Step:
    """Return `step` with each string, also in references, replaced by `map_string(text, field)`."""

    def map_leaf(leaf: Any, field: str) -> Any:
        if isinstance(leaf, InstanceId | Revision) and leaf.of:
            return replace(leaf, of=(map_string(leaf.of[0], "scopeKey"), map_string(leaf.of[1], "threadId")))
        return map_string(leaf, field) if isinstance(leaf, str) else leaf

    return replace(step, request=map_leaves(step.request, map_leaf))
