"""The Python API of the verifier."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from threadstore.conformance.results.report import Report
from threadstore.conformance.runner.run import run_verification
from threadstore.conformance.settings.options import DEFAULT_FAILURES_DIRECTORY, Options
from threadstore.conformance.settings.profiles import DEFAULT_PROFILE, DEFAULT_TIMEOUT_SECONDS
from threadstore.conformance.targets import Target, resolve_target


def verify(
    factory: Callable[[], Any] | str | Target,
    *,
    profile: str = DEFAULT_PROFILE,
    seed: int | None = None,
    only: str | Sequence[str] = (),
    fail_fast: bool = False,
    timeout: float = DEFAULT_TIMEOUT_SECONDS,
    max_time: float | None = None,
    workers: int = 1,
    require: str | Sequence[str] = (),
    waivers: Mapping[str, str] | None = None,
    counterexamples: str | os.PathLike[str] | None = None,
    failures: str | os.PathLike[str] | None = DEFAULT_FAILURES_DIRECTORY,
) -> Report:
    """Verify a provider and return the report that `threadstore verify --json` writes.

    `factory` may also be any TARGET of the command, or `command_target("node provider.js")`. The
    keywords are the command's flags; `failures=None` saves no file. A broken rule is in the report,
    and only a usage or set-up fault raises, as `SetupError`.
    """
    options = Options().override(
        profile=profile,
        only=only,
        fail_fast=fail_fast,
        timeout=timeout,
        max_time=max_time,
        workers=workers,
        require=require,
        waivers=waivers or {},
        counterexamples=counterexamples,
        failures=failures,
        **({} if seed is None else {"seed": seed}),
    )
    return run_verification(resolve_target(factory), options)
