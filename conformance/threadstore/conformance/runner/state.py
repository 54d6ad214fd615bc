"""What a run has found so far. It can be sent to another process, which can finish the run or report it."""

from dataclasses import dataclass, field

from threadstore.conformance.results.findings import RunResults
from threadstore.conformance.rules import Rule
from threadstore.conformance.runner.description import ProviderDescription


@dataclass
class RunState:
    """All that a report needs, with credentials not yet masked."""

    description: ProviderDescription
    results: RunResults = field(default_factory=RunResults)
    job_rules: dict[str, tuple[Rule, ...]] | None = None
    """The rules of each planned job, by name. None until `describe` has been answered."""
    current_job: str = ""
    halt_reason: str = ""
    was_process_lost: bool = False
    """The process that ran the provider died or froze, so the run cannot pass even if every job finished."""
    needs_new_process: bool = False
    """The provider no longer opens in the process that ran it, which may still hold its lock."""
    environment: dict[str, str] = field(default_factory=dict)
    """The variables that the provider saw, which it may have loaded from a file, for redaction."""

    @property
    def unfinished_jobs(self) -> list[str]:
        return [name for name in self.job_rules or () if name not in self.results.finished_jobs]
