"""`threadstore verify`: checks a provider against the contract."""

import time
from functools import partial
from pathlib import Path
from typing import Any

import click

from threadstore.conformance.cli.options import (
    FILE,
    SECONDS,
    add_target_options,
    list_input_paths,
    load_options,
    print_outputs,
    timeout_option,
)
from threadstore.conformance.settings.profiles import DEFAULT_PROFILE, MAX_WORKERS, PROFILES
from threadstore.conformance.support.errors import SetupError

_DIRECTORY = click.Path(file_okay=False, path_type=Path)


@click.command(short_help="Check a provider against the contract.")
@add_target_options
@click.option(
    "--profile", type=click.Choice(list(PROFILES)), help=f"Amount of testing.  [default: {DEFAULT_PROFILE}]"
)
@click.option("--seed", type=int, metavar="N", help="Random seed, to reproduce a run.  [default: random]")
@click.option(
    "--only", multiple=True, metavar="GLOB", help="Check only the rules that match GLOB, such as 'lease.*'."
)
@click.option("--fail-fast/--no-fail-fast", default=None, help="Stop at the first broken rule.")
@timeout_option
@click.option(
    "--max-time",
    type=SECONDS,
    metavar="SECONDS",
    help="Stop the run after SECONDS and report the checks that did not complete.",
)
@click.option(
    "--workers",
    type=click.IntRange(1, MAX_WORKERS),
    metavar="N",
    help="Number of worker processes. More than 1 needs the capability shared.",
)
@click.option("--require", multiple=True, metavar="NAMES", help="Fail unless these capabilities are claimed.")
@click.option(
    "--waive", multiple=True, metavar="RULE=REASON", help="Do not fail the run for a violation of RULE."
)
@click.option(
    "--counterexamples",
    type=_DIRECTORY,
    help="Replay the counterexamples in DIRECTORY first.  [default: threadstore-counterexamples]",
)
@click.option(
    "--failures",
    type=_DIRECTORY,
    help="Save new counterexamples in DIRECTORY.  [default: threadstore-failures]",
)
@click.option("--json", "json_file", type=FILE, help="Write the report as JSON.")
@click.option("--junit", type=FILE, help="Write the report as JUnit XML.")
@click.option("--markdown", type=FILE, help="Write the report as Markdown, for a CI job summary.")
@click.option("--html", type=FILE, help="Write the report as a self-contained HTML page.")
def verify(config_file: Path | None, **flags: Any) -> int:
    """Check TARGET: package.module:factory, path/to/file.py:factory, or a store URL.

    Exits 0 on a pass, 1 if a rule is broken, 2 on a usage or set-up error, and 3 if inconclusive.
    """
    from threadstore.conformance.targets.resolve import get_configured_target

    waivers = dict(map(_parse_waiver, flags.pop("waive")))
    flags["require"] = tuple(
        name.strip() for names in flags["require"] for name in names.split(",") if name.strip()
    )
    options = load_options(config_file, flags)
    options = options.override(waivers=options.waivers | waivers)
    target = get_configured_target(options)

    from threadstore.conformance.cli.supervised_run import execute_supervised
    from threadstore.conformance.reports.files import OutputFiles, make_renderers
    from threadstore.conformance.reports.terminal import print_report
    from threadstore.conformance.results.report import EXIT_CODES
    from threadstore.conformance.runner.plan import make_plan
    from threadstore.conformance.runner.publishing import publish_report
    from threadstore.conformance.support.redaction import redact_setup_errors

    start_time, plan = time.monotonic(), make_plan(options)
    input_paths = [*target.paths, *list_input_paths(config_file), *(saved.path for saved in plan.saved)]
    output_files = OutputFiles(options.report_paths.values(), input_paths)
    with redact_setup_errors(target.arguments):
        state, ledger = execute_supervised(target, plan)
    report = publish_report(state, target, options, ledger.keys, time.monotonic() - start_time)
    write_errors = output_files.write_all(make_renderers(report, options.report_paths))
    return print_outputs(partial(print_report, report), write_errors, EXIT_CODES[report["verdict"]])


def _parse_waiver(text: str) -> tuple[str, str]:
    rule_id, _, reason = text.partition("=")
    if not reason:
        raise SetupError(f"a waiver needs a reason: --waive '{rule_id}=REASON'")
    return rule_id, reason
