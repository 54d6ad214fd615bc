"""Validation faults and their JSON paths."""

import json
from typing import Literal, NamedTuple

Path = tuple[str | int, ...]
FaultRule = Literal["validate.shape", "validate.parts", "validate.queued", "json.strict", "json.edge"]

_MAX_DISPLAYED_KEY_LENGTH = 60
"""Keys have no length limit, so longer ones are truncated to keep a message readable."""


class Fault(NamedTuple):
    """A validation error: its path, its reason and the rule that it violates."""

    path: Path
    reason: str
    rule: FaultRule

    @property
    def must_refuse(self) -> bool:
        """Whether a provider must refuse the value. If not, it may also store the value exactly."""
        return self.rule not in ("validate.parts", "json.edge")

    def __str__(self) -> str:
        return f"{format_path(self.path)}: {self.reason}"


def format_path(path: Path) -> str:
    """Return `path` as a one-line JSON path, such as `$.changes[0].record["a.b"]`."""
    return "$" + "".join(map(_format_segment, path))


def _format_segment(segment: str | int) -> str:
    if isinstance(segment, int):
        return f"[{segment}]"
    if len(segment) > _MAX_DISPLAYED_KEY_LENGTH:
        segment = segment[:_MAX_DISPLAYED_KEY_LENGTH] + "..."
    return f".{segment}" if segment.isascii() and segment.isidentifier() else f"[{json.dumps(segment)}]"
