"""`threadstore bench`: measures the latency and throughput of providers."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from threadstore.conformance.bench.plan import DEFAULT_MAX_SLOWDOWN, BenchmarkPlan
from threadstore.conformance.cli.options import (
    FILE,
    SECONDS,
    config_option,
    list_input_paths,
    load_options,
    print_outputs,
    timeout_option,
)
from threadstore.conformance.support.errors import SetupError

_FACTOR = click.FloatRange(min=1, min_open=True)


def _parse_counts(context: click.Context, parameter: click.Parameter, text: str) -> tuple[int, ...]:
    try:
        return tuple(int(field) for field in text.split(","))
    except ValueError:
        raise SetupError(f"--{parameter.name} must be comma-separated whole numbers, got {text!r}") from None


def _make_counts_option[F: Callable[..., Any]](name: str, help_text: str) -> Callable[[F], F]:
    default = ",".join(map(str, getattr(BenchmarkPlan, name)))
    return click.option(
        f"--{name}",
        default=default,
        metavar="N,...",
        callback=_parse_counts,
        show_default=True,
        help=help_text,
    )


@click.command()
@click.argument("targets", nargs=-1, metavar="[TARGET]...")
@click.option(
    "--command",
    "commands",
    multiple=True,
    metavar="TEXT",
    help="Also measure the provider that this command starts. Repeatable.",
)
@config_option
@_make_counts_option("sizes", "Numbers of messages in the measured thread.")
@_make_counts_option("others", "Numbers of other threads in the store.")
@_make_counts_option("clients", "Numbers of concurrent clients, up to 16.")
@click.option(
    "--only", multiple=True, metavar="GLOB", help="Run only the scenarios that match GLOB. Repeatable."
)
@click.option(
    "--seconds",
    type=SECONDS,
    metavar="SECONDS",
    default=BenchmarkPlan.seconds,
    help=f"Measurement time per scenario and size.  [default: {BenchmarkPlan.seconds}]",
)
@click.option(
    "--seed",
    type=int,
    default=BenchmarkPlan.seed,
    show_default=True,
    help="Random seed for the generated messages.",
)
@timeout_option
@click.option("--json", "json_file", type=FILE, help="Write the results as JSON, for use with --baseline.")
@click.option("--html", "html_file", type=FILE, help="Write an HTML report with plots.")
@click.option("--baseline", type=FILE, help="Fail on a regression against this earlier --json file.")
@click.option(
    "--max-slowdown",
    type=_FACTOR,
    metavar="FACTOR",
    help=f"Largest accepted slowdown against --baseline.  [default: {DEFAULT_MAX_SLOWDOWN}]",
)
@click.option(
    "--max-growth",
    type=_FACTOR,
    metavar="FACTOR",
    help="Fail if a cost grows by more than FACTOR with size.",
)
def bench(
    targets: tuple[str, ...],
    commands: tuple[str, ...],
    config_file: Path | None,
    timeout: float | None,
    json_file: Path | None,
    html_file: Path | None,
    baseline: Path | None,
    max_slowdown: float | None,
    max_growth: float | None,
    **plan_options: Any,
) -> int:
    """Measure the commit and read latency of one or more providers.

    Exits 0 on a pass, 1 on an incorrect result or an exceeded limit, 2 on a set-up error, and 3 if the run
    is inconclusive.
    """
    import json

    from threadstore.conformance.bench.baseline import load_baseline
    from threadstore.conformance.bench.gate import Gate
    from threadstore.conformance.bench.html import render_bench_html
    from threadstore.conformance.bench.terminal import print_results
    from threadstore.conformance.cli.supervised_bench import run_supervised_bench
    from threadstore.conformance.reports.files import OutputFiles
    from threadstore.conformance.results.report import EXIT_CODES
    from threadstore.conformance.targets import command_target, resolve_target
    from threadstore.conformance.targets.resolve import get_configured_target

    if any(math.isnan(number or 0) for number in (max_slowdown, max_growth, plan_options["seconds"])):
        raise SetupError("--seconds, --max-slowdown and --max-growth must not be nan")
    if max_slowdown and not baseline:
        raise SetupError("--max-slowdown needs --baseline")
    paths = [path.resolve() for path in (json_file, html_file, baseline) if path]
    if len(set(paths)) < len(paths):
        raise SetupError("--json, --html and --baseline must be different files")
    options = load_options(config_file, {"timeout": timeout})
    plan = BenchmarkPlan(**plan_options, timeout=options.timeout)
    gate = Gate(
        load_baseline(baseline) if baseline else None, max_slowdown or DEFAULT_MAX_SLOWDOWN, max_growth
    )
    selected_targets = [*map(resolve_target, targets), *map(command_target, commands)] or [
        get_configured_target(options)
    ]
    input_paths = [
        *(path for target in selected_targets for path in target.paths),
        *list_input_paths(config_file),
    ]
    output_files = OutputFiles(filter(None, [json_file, html_file]), input_paths)

    if (results := run_supervised_bench(selected_targets, plan, gate, options)) is None:
        return EXIT_CODES["inconclusive"]
    renderers = {
        json_file: lambda: json.dumps(results, indent=1) + "\n",
        html_file: lambda: render_bench_html(results),
    }
    write_errors = output_files.write_all({path: render for path, render in renderers.items() if path})
    return print_outputs(lambda: print_results(results), write_errors, EXIT_CODES[results["verdict"]])
