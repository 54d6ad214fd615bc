"""The Hypothesis state machine as a standalone test, which users can extend."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, ClassVar

from threadstore.conformance.execution.checked_store import CheckedStore
from threadstore.conformance.execution.context import RunHalted
from threadstore.conformance.generators.hypothesis_setup import (
    make_generation_settings,
    reseed_global_generators,
)
from threadstore.conformance.reports.failure import format_failure
from threadstore.conformance.runner.description import describe_provider
from threadstore.conformance.runner.job_loop import open_verification
from threadstore.conformance.runner.publishing import make_counterexample
from threadstore.conformance.runner.run import preserve_caller_state, warn_of_leftovers
from threadstore.conformance.settings.options import Options
from threadstore.conformance.suites.stateful.machine import STEP_COUNT, HistoryMachine
from threadstore.conformance.support.redaction import Redactor, redact_document
from threadstore.conformance.support.text import format_terminal_text
from threadstore.conformance.targets import Target, resolve_target
from threadstore.schemas import ThreadStore


class ThreadStoreMachine(HistoryMachine):
    """Checks a provider against the oracle with generated histories.

    Subclass it, set `target` to a factory or any TARGET, and collect its `TestCase`. Custom rules and
    invariants can call `self.store`, whose calls the oracle checks, with `self.keys`.
    """

    target: ClassVar[Callable[[], Any] | str | Target]
    runs_steps_immediately = True

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.TestCase.settings = make_generation_settings(max_examples=20, stateful_step_count=STEP_COUNT)

    def __init__(self) -> None:
        target, options = resolve_target(type(self).target), Options()
        with ExitStack() as exit_stack:
            ledger = exit_stack.enter_context(preserve_caller_state(target, options))
            exit_stack.callback(warn_of_leftovers, ledger, target)
            reseed_global_generators()
            verification = exit_stack.enter_context(open_verification(target, options, ledger))
            describe_provider(verification)
            self._job_context = exit_stack.enter_context(verification.open_job())
            super().__init__(self._job_context)
            self._exit_stack = exit_stack.pop_all()
        self.store: ThreadStore = CheckedStore(self.trial.session)

    @property
    def keys(self) -> list[dict[str, str]]:
        """The keys that the history has used so far. Some may have no thread."""
        return self.trial.session.model.list_keys()

    @property
    def provider(self) -> Any:
        """The Python store, whose calls the oracle does not check, or None for a command target."""
        return getattr(self._job_context.instances.get_instance(), "store", None)

    def teardown(self) -> None:
        job_context, inconclusive_reasons = self._job_context, []
        with self._exit_stack:
            try:
                super().teardown()
            except RunHalted as error:
                inconclusive_reasons.append(f"the run is inconclusive: {error}")
        redact = Redactor(job_context.target.arguments)
        messages = [
            format_failure(finding.rule, redact_document(make_counterexample(finding), redact))
            for finding in job_context.results.findings
        ]
        inconclusive_reasons += [
            f"{rule} is inconclusive: {reason}"
            for rule, reason in job_context.results.inconclusive_reasons.items()
        ]
        messages += redact_document(inconclusive_reasons, redact)
        if messages:
            raise AssertionError(format_terminal_text("\n\n".join(messages)))
