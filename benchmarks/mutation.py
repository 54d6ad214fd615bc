"""Mutates the planner, paging and validation mechanically, with the kit as the only test.

    python benchmarks/mutation.py [--profile NAME] [--workers N] [TEXT ...]

TEXT selects mutants by description substring. mutation_equivalent.toml says why each known survivor breaks
no rule; any other survivor fails the command. A hang or a crash of the kit is inconclusive, not a kill.
The script requires `fork`.

mutmut would change the code in place, for the oracle too. Here only the store under test gets the mutated
copy, so the unmodified kit verifies it like any other provider.
"""

import argparse
import ast
import copy
import importlib
import multiprocessing
import os
import runpy
import signal
import sys
import tomllib
from collections import Counter
from collections.abc import Iterator
from functools import partial
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

from threadstore.conformance import RULES
from threadstore.conformance.results.report import EXIT_CODES
from threadstore.conformance.runner.run import run_verification
from threadstore.conformance.settings.options import Options
from threadstore.conformance.targets import resolve_target

MODULES = [
    *(f"threadstore.reference.stores.planning.{name}" for name in ("planner", "draft", "paging", "tokens")),
    *(f"threadstore.schemas.{name}" for name in ("cross_field", "validation")),
]
# One lock surrounds all this code, so races add nothing, and the 40,000 records only cost time.
RULES_CHECKED = [rule for rule in RULES if not rule.startswith(("concurrent.", "limits.commit"))]
TIMEOUT_SECONDS = 120
"""Ends a mutant that loops forever. It is generous, because a timeout is inconclusive and not a kill."""

OPERATOR_SWAPS = {
    ast.Eq: ast.NotEq,
    ast.NotEq: ast.Eq,
    ast.In: ast.NotIn,
    ast.NotIn: ast.In,
    ast.Is: ast.IsNot,
    ast.IsNot: ast.Is,
    ast.Lt: ast.LtE,
    ast.LtE: ast.Lt,
    ast.Gt: ast.GtE,
    ast.GtE: ast.Gt,
    ast.Add: ast.Sub,
    ast.Sub: ast.Add,
    ast.Mult: ast.Add,
}
CALL_SWAPS = {"min": "max", "max": "min", "any": "all", "all": "any"}


class Mutant(NamedTuple):
    """The source of one module with a single mutation."""

    module: str
    description: str
    source: str


def iter_mutations(node: ast.AST) -> Iterator[ast.AST]:
    """Yield the mutations of `node`."""
    match node:
        case ast.Compare(ops=[op]) if type(op) in OPERATOR_SWAPS:
            yield ast.Compare(node.left, [OPERATOR_SWAPS[type(op)]()], node.comparators)
        case ast.BinOp(op=op) if type(op) in OPERATOR_SWAPS:
            yield ast.BinOp(node.left, OPERATOR_SWAPS[type(op)](), node.right)
        case ast.BoolOp(values=values):
            for index in range(len(values)):
                remaining = values[:index] + values[index + 1 :]
                yield ast.BoolOp(node.op, remaining) if remaining[1:] else remaining[0]
        case ast.UnaryOp(op=ast.Not() | ast.USub()):
            yield node.operand
        case ast.IfExp():
            yield from (node.body, node.orelse)
        case ast.Constant(value=bool(value)):
            yield ast.Constant(not value)
        case ast.Constant(value=int(value)):
            yield ast.Constant(value + 1)
        case ast.Call(func=ast.Name(id=name)) if name in CALL_SWAPS:
            yield ast.Call(ast.Name(CALL_SWAPS[name], ast.Load()), node.args, node.keywords)
        case ast.Assign(targets=[ast.Name()], value=ast.Tuple(elts=items)):
            for index in range(len(items)):
                shortened_tuple = ast.Tuple(items[:index] + items[index + 1 :], ast.Load())
                yield ast.Assign(node.targets, shortened_tuple, lineno=node.lineno)
        case ast.Expr(value=ast.Call() | ast.Yield() | ast.YieldFrom()) | ast.Raise() | ast.Delete():
            yield ast.Pass()
        case ast.AugAssign() | ast.Break() | ast.Assign(targets=[ast.Subscript(), *_]):
            yield ast.Pass()


def iter_mutation_sites(node: ast.AST, scope: str, path: tuple = ()) -> Iterator[tuple[str, tuple, ast.AST]]:
    """Yield the function name, path and node of each mutation site, excluding error messages."""
    scope = node.name if isinstance(node, ast.FunctionDef) else scope
    if scope:
        yield scope, path, node
    if isinstance(node, ast.Raise | ast.JoinedStr | ast.Yield):
        return
    for field, value in ast.iter_fields(node):
        for index, child in enumerate(value) if isinstance(value, list) else [(None, value)]:
            if isinstance(child, ast.AST) and field not in ("annotation", "returns"):
                yield from iter_mutation_sites(child, scope, (*path, (field, index)))


def iter_mutants(module: str) -> Iterator[Mutant]:
    """Yield every mutant of `module`."""
    tree = ast.parse(Path(importlib.import_module(module).__file__).read_text("utf-8"))
    for scope, path, node in iter_mutation_sites(tree, ""):
        for mutation in iter_mutations(node):
            parent = mutated = copy.deepcopy(tree)
            for field, index in path[:-1]:
                parent = getattr(parent, field) if index is None else getattr(parent, field)[index]
            field, index = path[-1]
            displayed_node = parent if isinstance(node, ast.Constant) else node
            before = ast.unparse(displayed_node)
            if index is None:
                setattr(parent, field, mutation)
            else:
                getattr(parent, field)[index] = mutation
            after = ast.unparse(parent if isinstance(node, ast.Constant) else mutation)
            # The excerpts are cut to fit a line. mutation_equivalent.toml depends on this length.
            description = f"{module.rpartition('.')[2]}.{scope}: {before[:90]} -> {after[:90]}"
            yield Mutant(module, description.replace("\n", " "), ast.unparse(mutated))


def import_mutated_store(mutant: Mutant) -> type:
    """Return the store class from a second import, in which the mutant replaces its module."""
    original_get_code = SourceFileLoader.get_code

    def get_code(loader: SourceFileLoader, name: str):
        if name == mutant.module:
            return compile(mutant.source, name, "exec")
        return original_get_code(loader, name)

    reloaded_prefixes = ("threadstore.reference.stores", mutant.module.rpartition(".")[0])
    with patch.dict(sys.modules), patch.object(SourceFileLoader, "get_code", get_code):
        for name in [name for name in sys.modules if name.startswith(reloaded_prefixes)]:
            del sys.modules[name]
        # The memory store has indexes, and so no use for `Selection.matches`; the example scans with it.
        if mutant.description.startswith("paging.matches"):
            del sys.modules["threadstore.reference"]
            return runpy.run_path(str(Path(__file__).parents[1] / "examples/planned_store.py"))["DictStore"]
        return importlib.import_module("threadstore.reference.stores.memory").MemoryStore


def verify_mutant(mutant: Mutant, profile: str) -> str:
    """Return the mutant's verdict from a child process that stops at the first violation, unminimised."""
    if (child := os.fork()) == 0:
        status = EXIT_CODES["inconclusive"]
        try:
            signal.alarm(TIMEOUT_SECONDS)
            options = Options().override(
                profile=profile, seed=1, only=RULES_CHECKED, fail_fast=True, failures=None
            )
            with patch("threadstore.conformance.shrinking.shrinker._MINIMISING_BUDGET", 0):
                report = run_verification(
                    resolve_target(import_mutated_store(mutant)), options, sources=["directed", "histories"]
                )
            status = EXIT_CODES[report["verdict"]]
        finally:
            os._exit(status)
    exit_code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return {code: verdict for verdict, code in EXIT_CODES.items()}.get(exit_code, "inconclusive")


def evaluate_mutant(mutant: Mutant, known_equivalent: set[str], profile: str) -> str:
    """Return the `quick` verdict, or that of `profile` if a mutant survives without a known reason."""
    verdict = verify_mutant(mutant, "quick")
    is_final = verdict == "fail" or mutant.description in known_equivalent or profile == "quick"
    return verdict if is_final else verify_mutant(mutant, profile)


def main() -> int:
    """Verify the selected mutants, and return 1 if one survives without a known reason."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("texts", nargs="*")
    parser.add_argument("--profile", default="standard")
    parser.add_argument("--workers", type=int, default=os.cpu_count())
    arguments = parser.parse_args()
    reasons = tomllib.loads(Path(__file__).with_name("mutation_equivalent.toml").read_text("utf-8"))
    known_equivalent = {description for group in reasons["equivalent"] for description in group["mutants"]}
    selected_mutants = [
        mutant
        for module in MODULES
        for mutant in iter_mutants(module)
        if any(text in mutant.description for text in arguments.texts or [""])
    ]
    if verify_mutant(Mutant("threadstore.reference.stores.unchanged", "", ""), "quick") != "pass":
        raise SystemExit("the store fails without any mutation")
    counts: Counter[str] = Counter()
    with multiprocessing.get_context("fork").Pool(arguments.workers) as pool:
        evaluate = partial(evaluate_mutant, known_equivalent=known_equivalent, profile=arguments.profile)
        for mutant, verdict in zip(selected_mutants, pool.imap(evaluate, selected_mutants), strict=True):
            survivor_label = "equivalent" if mutant.description in known_equivalent else "SURVIVED"
            label = {"fail": "killed", "pass": survivor_label}.get(verdict, "inconclusive")
            counts[label] += 1
            if label != "killed":
                print(f"{label:<12} {mutant.description}", flush=True)
    print(
        f"{counts['killed']} of {len(selected_mutants)} killed; {counts['inconclusive']} inconclusive; "
        f"{counts['SURVIVED']} survive unexplained"
    )
    return 1 if counts["SURVIVED"] else 0


if __name__ == "__main__":
    sys.exit(main())
