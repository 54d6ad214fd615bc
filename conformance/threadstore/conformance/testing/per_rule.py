"""One pytest test per rule. The tests share one run, so their results match `threadstore verify`."""

import hashlib
import inspect
import json
from collections.abc import Callable
from contextlib import chdir, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from threadstore.conformance.pytest_plugin import NOTE_PROPERTY
from threadstore.conformance.rules import RULES
from threadstore.conformance.support.errors import SetupError
from threadstore.conformance.support.text import format_terminal_text

if TYPE_CHECKING:
    from threadstore.conformance.results.report import Report
    from threadstore.conformance.targets import Target

_RULE_PARAMETER = "threadstore_rule"


def rule_tests(
    target: Callable[[], Any] | str | Target | None = None, *, fixture: str | None = None, **options: Any
) -> Callable[..., None]:
    """Return a test parametrised by rule id, for use as `test_contract = rule_tests(MyStore)`.

    `target` is a factory or any TARGET of the command. Alternatively, `fixture` names a fixture that returns
    one. With neither, the target comes from the configuration file. `options` are the keyword arguments of
    `verify`, and override that file.
    """
    if target is not None and fixture is not None:
        raise TypeError(
            'pass target or fixture, not both: rule_tests(MyStore) or rule_tests(fixture="factory")'
        )
    outcome_by_group_id: dict[str, Report | str] = {}

    def test_rule(request: pytest.FixtureRequest, threadstore_rule: str, **fixtures: Any) -> None:
        __tracebackhide__ = True
        group_id = _get_group_id(request.node)
        collected_ids = [
            item.callspec.params[_RULE_PARAMETER]  # type: ignore[attr-defined]
            for item in request.session.items
            if _get_group_id(item) == group_id
        ]
        if group_id not in outcome_by_group_id:
            provider = fixtures[fixture] if fixture else target
            outcome_by_group_id[group_id] = _run_once_across_workers(
                request, group_id, lambda: _verify_rules(provider, options, collected_ids, request)
            )
        _report_rule_outcome(outcome_by_group_id[group_id], threadstore_rule, collected_ids)

    parameter_names = ["request", _RULE_PARAMETER, *filter(None, [fixture])]
    parameters = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in parameter_names]
    test_rule.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    parametrised_test: Callable[..., None] = pytest.mark.parametrize(_RULE_PARAMETER, list(RULES))(test_rule)
    return parametrised_test


def _get_group_id(item: pytest.Item) -> str:
    """Return the node id without the rule id, which the tests of one run share, or "" for another test."""
    callspec = getattr(item, "callspec", None)
    if callspec is None or _RULE_PARAMETER not in callspec.params:
        return ""
    return item.nodeid.replace(callspec.params[_RULE_PARAMETER], "")


def _run_once_across_workers(
    request: pytest.FixtureRequest, group_id: str, create_report: Callable[[], Report | str]
) -> Report | str:
    """Call `create_report` in one xdist worker only, as a provider may not support two processes."""
    if not hasattr(request.config, "workerinput"):
        return create_report()
    from filelock import FileLock

    shared_directory: Path = request.getfixturevalue("tmp_path_factory").getbasetemp().parent
    outcome_path = shared_directory / f"threadstore-{hashlib.sha256(group_id.encode()).hexdigest()[:16]}.json"
    with FileLock(outcome_path.with_suffix(".lock")):
        if not outcome_path.exists():
            outcome_path.write_text(json.dumps(create_report()))
        outcome: Report | str = json.loads(outcome_path.read_text())
    return outcome


def _verify_rules(
    provider: Any, overrides: dict[str, Any], collected_ids: list[str], request: pytest.FixtureRequest
) -> Report | str:
    """Run the verifier and return its report, or the message of a set-up error."""
    from threadstore.conformance.reports.files import OutputFiles, make_renderers
    from threadstore.conformance.runner.run import run_verification
    from threadstore.conformance.settings.config import find_config_tables, load_config, rebase_paths
    from threadstore.conformance.targets import resolve_target
    from threadstore.conformance.targets.resolve import get_configured_target

    flags = {name: request.config.getoption(f"threadstore_{name}", None) for name in ("profile", "seed")}
    # As for `verify`, None means that an option is not set, except that `failures=None` saves no file.
    option_overrides = {
        name: value for name, value in overrides.items() if value is not None or name == "failures"
    }
    option_overrides |= {name: value for name, value in flags.items() if value is not None}
    try:
        directory = next(
            (path for path in request.path.parents if find_config_tables(path)), request.config.rootpath
        )
        options = load_config(directory=directory)
        # A configured target may name relative paths of its own, which only the working directory resolves.
        with chdir(directory) if provider is None else nullcontext():
            options = rebase_paths(options, directory).override(**option_overrides)
            if len(collected_ids) < len(RULES):
                if not (
                    selected_ids := [
                        rule_id for rule_id in collected_ids if rule_id in options.selected_rules
                    ]
                ):
                    pytest.skip("not selected by the `only` option")
                options = options.override(only=selected_ids)
            target = get_configured_target(options) if provider is None else resolve_target(provider)
            output_files = OutputFiles(
                options.report_paths.values(), [*target.paths, *find_config_tables(directory)]
            )
            report = run_verification(target, options)
            write_errors = output_files.write_all(make_renderers(report, options.report_paths))
    except SetupError as error:
        return "\n".join([str(error), *getattr(error, "__notes__", ())])
    for note in filter(None, [report.get("leftovers"), *report["notes"]]):
        request.node.user_properties.append((NOTE_PROPERTY, format_terminal_text(note)))
    report["problems"] += write_errors
    return report


def _report_rule_outcome(outcome: Report | str, rule_id: str, collected_ids: list[str]) -> None:
    """Fail, xfail or skip the test of `rule_id`. Each cause fails one test and skips the rest it affects."""
    __tracebackhide__ = True
    from threadstore.conformance.reports.failure import format_failure

    is_first = rule_id == collected_ids[0]
    if isinstance(outcome, str):
        if is_first:
            pytest.fail(format_terminal_text(outcome), pytrace=False)
        pytest.skip("the provider could not be set up")
    rules = {rule["id"]: rule for rule in outcome["rules"]}
    rule = rules[rule_id]
    failed_rule_ids = [
        other_id
        for other_id in outcome["failures"]
        if other_id == rule_id or (is_first and other_id not in collected_ids)
    ]
    messages = [format_failure(other_id, rules[other_id]["counterexample"]) for other_id in failed_rule_ids]
    for problem in outcome["problems"]:
        if (
            next((other_id for other_id in collected_ids if f" {other_id} " in problem), collected_ids[0])
            == rule_id
        ):
            messages.append(format_terminal_text(problem))
    note = format_terminal_text(rule.get("note", ""))
    if outcome["verdict"] == "inconclusive":
        # Only the first test with each inconclusive reason fails.
        first_rule_id_by_reason = {
            rules[other_id].get("note"): other_id
            for other_id in reversed(collected_ids)
            if rules[other_id]["status"] == "inconclusive"
        }
        if rule_id in (first_rule_id_by_reason.values() if first_rule_id_by_reason else collected_ids[:1]):
            messages.append(
                f"{rule_id} is inconclusive: {note or format_terminal_text('; '.join(outcome['undone']))}"
            )
    if messages:
        messages += [*outcome.get("internalErrors", ()), f"Repeat: {outcome['repeat']}"]
        pytest.fail(format_terminal_text("\n\n".join(messages)), pytrace=False)
    if rule["status"] == "waived":
        pytest.xfail(f"waived: {note}")
    if rule["status"] != "pass":
        pytest.skip(note)
