"""The report of a run, which is also its certificate. `--json` writes exactly this."""

from typing import Literal, NotRequired

from threadstore.conformance.rules import Basis
from threadstore.schemas import Json
from threadstore.schemas.annotations import Open

REPORT_FORMAT = 1

Verdict = Literal["pass", "fail", "inconclusive"]
Status = Literal["pass", "fail", "inconclusive", "skipped", "waived"]

EXIT_CODES: dict[Verdict, int] = {"pass": 0, "fail": 1, "inconclusive": 3}


class CallError(Open):
    """The error of a call that did not succeed."""

    code: NotRequired[str]
    """Absent when the provider did not refuse, but raised an exception, timed out or exited."""
    message: str


class Call(Open):
    """One call and its reply. Long values are truncated; the saved counterexample has them in full."""

    op: str
    request: Json
    result: NotRequired[Json]
    error: NotRequired[CallError]
    instance: NotRequired[int]
    note: NotRequired[str]
    client: NotRequired[int]
    """With `startMs` and `endMs`, only where calls overlapped."""
    startMs: NotRequired[float]
    endMs: NotRequired[float]


class DiffLine(Open):
    """A difference at one path of the last reply. Both sides are display text, such as `"a"` or `absent`."""

    path: str
    expected: str
    actual: str


class Counterexample(Open):
    """The calls that break a rule, and how the last reply differs from the expected one."""

    summary: str
    calls: list[Call]
    diff: list[DiffLine]
    detail: NotRequired[str]
    """The provider's traceback, or the tail of its standard error."""
    callsBefore: int
    """How many calls the run had made when the failure occurred."""
    file: NotRequired[str]
    replay: NotRequired[str]
    """The command that replays the file."""


class RuleResult(Open):
    """The status of one rule, and the number of checks that it rests on."""

    id: str
    basis: Basis
    status: Status
    checks: int
    note: NotRequired[str]
    """Why it is skipped, inconclusive or waived."""
    counterexample: NotRequired[Counterexample]


class Provider(Open):
    """The provider under test, and the capabilities that it does and does not claim."""

    name: str
    target: str
    capabilities: list[str]
    unclaimed: list[str]


class Advice(Open):
    """An observation that fails no run."""

    id: str
    text: str


class Report(Open):
    """The result of one run, with the options that reproduce it."""

    format: int
    verdict: Verdict
    kit: str
    contract: int
    provider: Provider
    date: str
    """When the run ended, as a Time."""
    seed: int
    profile: str
    only: list[str]
    partial: bool
    """True if `only`, `--fail-fast` or `--max-time` left part of the profile out."""
    required: list[str]
    waivers: dict[str, str]
    """The reason for each waived rule."""
    repeat: str
    """The command that repeats the run."""
    calls: int
    seconds: float
    rules: list[RuleResult]
    failures: list[str]
    """The ids of the failed rules, in the recommended order of fixing."""
    problems: list[str]
    """What fails the gate without breaking a rule: a missing capability, an unnecessary waiver."""
    undone: list[str]
    """The jobs that did not finish, and why."""
    notes: NotRequired[list[str]]
    """What the run left out, where that does not change the verdict."""
    leftovers: NotRequired[str]
    """Present if threads of the run may remain in the store. It has the command that deletes them."""
    internalErrors: NotRequired[list[str]]
    """The tracebacks of bugs in the kit, which make the run inconclusive."""
    advice: list[Advice]
    figures: dict[str, int]
    """Counts by name, such as histories, overlapping calls and kills."""
    coverage: dict[str, int]
    """How often the run reached each situation that the contract describes."""
