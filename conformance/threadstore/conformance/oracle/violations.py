"""A reply, or a few replies together, that the contract does not allow."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from threadstore.conformance.oracle.calls import CallRecord
from threadstore.conformance.results.diffs import Description, Mismatch, collect_mismatches
from threadstore.conformance.rules import Rule
from threadstore.schemas.equality import find_differences
from threadstore.schemas.faults import Path


@dataclass(eq=False)
class Violation(Exception):
    """A broken rule as the oracle sees it.

    In a script it is raised once provider and model have diverged, and only recorded if the script can go on.
    """

    rule: Rule
    """A first attribution, from these calls alone. Shrinking may find that another rule is the cause."""
    symptom: str
    """What must stay the same while a script is minimised."""
    summary: str
    diff: list[Mismatch] = field(default_factory=list)
    """How the last of `calls` differs from what was expected."""
    detail: str = ""
    calls: Sequence[CallRecord] = ()
    """In a race, the few calls that cannot all be true. In a script, every call up to the wrong reply."""
    assumes_steady_clock: bool = False
    """A clock that happened to step back would explain it, so it counts only if it recurs."""
    calls_before: int = 0
    """How many calls its job had made when it occurred."""


ViolationHandler = Callable[[Violation], None]
"""Records a violation after which the script can go on."""


def make_value_violation(
    rule: Rule, symptom: str, summary: str, expected: object, actual: object, path: Path
) -> Violation:
    """Return a violation whose diff has the first differences between two values at `path` of a reply."""
    return Violation(rule, symptom, summary, collect_mismatches(find_differences(expected, actual, path)))


def describe_mismatch(path: Path, expected: str, actual: object) -> list[Mismatch]:
    """Return a diff whose expected side is a description, such as "an array"."""
    return [Mismatch(path, Description(expected), actual)]
