"""`threadstore selftest`: evaluates the verifier on mutants and conforming variants."""

import os
from fnmatch import fnmatchcase
from random import Random

import click

from threadstore.conformance.settings.profiles import DEFAULT_PROFILE, PROFILES
from threadstore.conformance.support.errors import SetupError
from threadstore.conformance.support.streams import print_text


@click.command(short_help="Measure the kit on stores with known bugs.")
@click.argument("patterns", metavar="[NAME]...", nargs=-1)
@click.option(
    "--set",
    "variant_set",
    type=click.Choice(["mutants", "oddities"]),
    help="Run only the mutants, or only the conforming variants (oddities).",
)
@click.option("--histories-only", is_flag=True, help="Run only the state machine, on the sequential mutants.")
@click.option("--profile", type=click.Choice(list(PROFILES)), default=DEFAULT_PROFILE, show_default=True)
@click.option(
    "--sample",
    type=click.IntRange(1),
    metavar="N",
    help="Run a random sample of N stores, selected by --seed.",
)
@click.option("--seed", type=int, default=1, show_default=True, metavar="N")
@click.option(
    "--workers", type=click.IntRange(1, 64), metavar="N", help="Number of processes.  [default: CPU count]"
)
def selftest(
    patterns: tuple[str, ...],
    variant_set: str | None,
    histories_only: bool,
    profile: str,
    sample: int | None,
    seed: int,
    workers: int | None,
) -> int:
    """Run the verifier on model-written mutants, each with one bug, and on conforming variants.

    NAME is a glob over the store names. Exits 1 if a metric misses its target.
    """
    import multiprocessing
    from concurrent.futures import ProcessPoolExecutor
    from functools import partial

    from threadstore.conformance.runner.plan import ALL_SOURCES
    from threadstore.conformance.selftest.evaluation import (
        compute_metrics,
        evaluate_named_variant,
        format_heading,
        format_row,
        get_variants,
    )

    names = [
        name
        for name, variant in get_variants().items()
        if variant_set in (None, "mutants" if variant.rules else "oddities")
        and (not histories_only or (variant.rules and variant.is_sequential))
        and any(fnmatchcase(name, pattern) for pattern in patterns or ["*"])
    ]
    if not names:
        raise SetupError(f"no mutant or conforming variant matches {' '.join(patterns)!r}")
    if sample:
        names = sorted(Random(seed).sample(names, min(sample, len(names))))
    evaluate_variant = partial(
        evaluate_named_variant,
        profile=profile,
        seed=seed,
        sources=["histories"] if histories_only else ALL_SOURCES,
    )
    name_width = max(map(len, names))
    print_text(format_heading(name_width))
    outcomes = []
    with ProcessPoolExecutor(workers or os.cpu_count(), multiprocessing.get_context("spawn")) as pool:
        for outcome in pool.map(evaluate_variant, names):
            outcomes.append(outcome)
            print_text(format_row(outcome, name_width))
    metrics = compute_metrics(outcomes, histories_only=histories_only)
    print_text("\n" + "\n".join(f"{'ok    ' if is_met else 'MISSED'}  {text}" for text, is_met in metrics))
    return 0 if all(is_met for _, is_met in metrics) else 1
