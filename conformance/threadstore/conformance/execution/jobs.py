"""The unit of work in a run: counted for progress, selected by `--only` and assigned to a worker."""

from collections.abc import Callable
from typing import NamedTuple

from threadstore.conformance.execution.context import JobContext
from threadstore.conformance.rules import Rule


class Job(NamedTuple):
    """A named function that checks some rules."""

    name: str
    """Unique, and shown to the user. It also seeds the job, so that no job depends on which others ran."""
    rules: tuple[Rule, ...]
    """The rules that cannot pass unless this job finishes."""
    run: Callable[[JobContext], None]
    required_capabilities: tuple[str, ...] = ()
    """The required capabilities. The job is skipped for a provider that lacks one."""
