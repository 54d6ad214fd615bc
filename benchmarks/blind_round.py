"""Scores the verifier on bugs that were written from the contract alone, without access to the checks.

    python benchmarks/blind_round.py DIRECTORY [--seed N] [NAME ...]

DIRECTORY has two modules. `bugs.BUGS` maps each name to a factory and the rules that its bug breaks.
`variants.VARIANTS` maps each name to the factory of a correct store.
"""

import argparse
import sys
from importlib import import_module

from threadstore.conformance.runner.plan import ALL_SOURCES
from threadstore.conformance.selftest.evaluation import evaluate_variant, format_heading, format_row
from threadstore.conformance.selftest.registry import StoreVariant


def main() -> int:
    """Evaluate each store, print the scores, and return 0 if every verdict is correct."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory")
    parser.add_argument("names", nargs="*")
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_intermixed_args()
    sys.path.insert(0, str(arguments.directory))
    variants = import_module("variants").VARIANTS
    stores = {**import_module("bugs").BUGS, **{name: (factory, ()) for name, factory in variants.items()}}
    name_width = max(map(len, stores))
    print(format_heading(name_width))
    outcomes = []
    for name in arguments.names or stores:
        factory, rules = stores[name]
        variant = StoreVariant(name, "", tuple(rules), lambda _, factory=factory: factory)
        outcomes.append(evaluate_variant(variant, "standard", arguments.seed, ALL_SOURCES))
        print(format_row(outcomes[-1], name_width), flush=True)
    bugs = [outcome for outcome in outcomes if outcome.expected]
    attributed_count = sum(outcome.rule in outcome.expected for outcome in bugs)
    conforming = [outcome for outcome in outcomes if not outcome.expected]
    print(f"\nbugs caught: {sum(outcome.has_expected_verdict for outcome in bugs)} of {len(bugs)}")
    print(f"first rule is one that the author named: {attributed_count}")
    pass_count = sum(outcome.has_expected_verdict for outcome in conforming)
    print(f"correct stores passed: {pass_count} of {len(conforming)}")
    return 0 if all(outcome.has_expected_verdict for outcome in outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
