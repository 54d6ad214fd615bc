"""Derives each rule's status and the verdict from the results of a run."""

from collections import Counter
from importlib.metadata import version

from threadstore.conformance.execution.context import FAILED_FAST
from threadstore.conformance.oracle.coverage import list_situations
from threadstore.conformance.results.findings import Finding
from threadstore.conformance.results.report import REPORT_FORMAT, Report, RuleResult, Status, Verdict
from threadstore.conformance.rules import ADVICE, RULES, Rule, Trait
from threadstore.conformance.runner.state import RunState
from threadstore.conformance.settings.options import Options
from threadstore.conformance.suites.directed.json_values import VALUE_COVERAGE_KEYS
from threadstore.schemas import CAPABILITIES, CONTRACT_VERSION, format_time, now_ms

_MAX_LISTED_JOB_KINDS = 8
"""Keeps the note on unfinished jobs short enough to read."""


def build_report(
    state: RunState, target_label: str, options: Options, seconds: float
) -> tuple[Report, list[Finding]]:
    """Return the unredacted report without its counterexamples, and the finding of each failed rule."""
    results, description, unfinished_jobs = state.results, state.description, state.unfinished_jobs
    capabilities = frozenset(description.capabilities)
    evaluator = _RuleEvaluator(state, options)
    rules = [evaluator.build_result(rule) for rule in RULES.values()]
    failed_ids = {rule["id"] for rule in rules if rule["status"] == "fail"}
    findings = [finding for finding in evaluator.findings.values() if finding.rule in failed_ids]

    problems = [description.problem] if description.problem else []
    if not state.halt_reason or capabilities:
        missing_capabilities = [name for name in options.require if name not in capabilities]
        problems += [
            f"the capability {name} is required, and the provider does not claim it"
            for name in missing_capabilities
        ]
    problems += [
        f"the waiver of {rule_id} is no longer needed, so remove it: {reason}"
        for rule_id, reason in evaluator.unnecessary_waivers.items()
    ]
    verdict: Verdict = "pass"
    if findings or problems:
        verdict = "fail"
    elif (
        unfinished_jobs
        or state.was_process_lost
        or not any(rule["status"] in ("pass", "waived") for rule in rules)
        or any(rule["status"] == "inconclusive" for rule in rules)
    ):
        verdict = "inconclusive"
    value_situations = [
        name for name in VALUE_COVERAGE_KEYS if "list" in capabilities or not name.endswith("listing")
    ]
    report: Report = {
        "format": REPORT_FORMAT,
        "verdict": verdict,
        "kit": version("threadstore-conformance"),
        "contract": CONTRACT_VERSION,
        "provider": {
            "name": description.name,
            "target": target_label,
            "capabilities": description.capabilities,
            "unclaimed": [name for name in CAPABILITIES if name not in capabilities],
        },
        "date": format_time(now_ms()),
        "seed": options.seed,
        "profile": options.profile,
        "only": options.only,
        "partial": bool(unfinished_jobs) or len(options.selected_rules) < len(RULES),
        "required": options.require,
        "waivers": options.waivers,
        "repeat": "",
        "calls": results.call_count,
        "seconds": round(seconds, 2),
        "rules": rules,
        "failures": [finding.rule.id for finding in findings],
        "problems": problems,
        "undone": _describe_unfinished_jobs(state, evaluator.halt_reason),
        "notes": [*results.notes, *evaluator.notes],
        "advice": [{"id": name, "text": text} for name, text in ADVICE.items() if name in results.advice],
        "figures": dict(results.figures),
        "coverage": {
            name: results.coverage[name] for name in (*list_situations(capabilities), *value_situations)
        },
    }
    if results.internal_errors:
        report["internalErrors"] = list(dict.fromkeys(results.internal_errors))
    return report, findings


class _RuleEvaluator:
    """Computes the result of each rule, and collects unnecessary waivers and notes as it does."""

    def __init__(self, state: RunState, options: Options) -> None:
        self._results = state.results
        self._capabilities = state.description.capabilities
        self._options = options
        self._unfinished_rules = set(Rule)
        if state.job_rules is not None:
            self._unfinished_rules = {
                rule for name in state.unfinished_jobs for rule in state.job_rules[name]
            }
        self.halt_reason = state.halt_reason or "a job ended early"
        self.unnecessary_waivers: dict[str, str] = {}
        self.notes: list[str] = []
        self.findings: dict[Rule, Finding] = {}
        # A broken rule outside --only is reported only if it blocked the checks of a selected rule.
        selected_rules = options.selected_rules
        blockers = {
            blocker for rule in selected_rules for blocker in self._results.blockers.get(RULES[rule], ())
        }
        for finding in self._results.findings:
            if finding.rule in selected_rules | blockers:
                self.findings.setdefault(finding.rule, finding)

    def build_result(self, rule: Rule) -> RuleResult:
        status, note = self._compute_status(rule)
        if (reason := self._options.waivers.get(rule)) and (
            status == "fail" or rule.id in self._options.selected_rules
        ):
            if status == "pass" and Trait.RACE in rule.traits:
                self.notes.append(f"{rule.id} is waived and held in this run, which may have missed a race")
            elif status == "pass" or (status == "skipped" and rule not in self._unfinished_rules):
                self.unnecessary_waivers[rule.id] = "the rule holds" if status == "pass" else note
            status, note = "waived", reason
        check_count = 0 if status == "skipped" else self._results.check_counts[rule] + (rule in self.findings)
        result: RuleResult = {"id": rule.id, "basis": rule.basis, "status": status, "checks": check_count}
        return {**result, "note": note} if note else result

    def _compute_status(self, rule: Rule) -> tuple[Status, str]:
        results = self._results
        blockers = sorted(results.blockers.get(rule, ()))
        if rule in self.findings:
            return "fail", ""
        if rule.id not in self._options.selected_rules:
            return "skipped", "not chosen by --only"
        if rule.capability and rule.capability not in self._capabilities:
            return "skipped", f"the provider does not claim {rule.capability}"
        if rule in results.inapplicable_reasons and not results.check_counts[rule]:
            return "skipped", results.inapplicable_reasons[rule]
        if rule in results.inconclusive_reasons:
            return "inconclusive", results.inconclusive_reasons[rule]
        if unwaived_blockers := [blocker for blocker in blockers if blocker not in self._options.waivers]:
            return "inconclusive", f"cannot be checked until {unwaived_blockers[0]} is fixed"
        if rule in self._unfinished_rules:
            return "skipped" if self.halt_reason == FAILED_FAST else "inconclusive", self.halt_reason
        if not results.check_counts[rule]:
            return (
                "inconclusive",
                f"the waived {blockers[0]} blocks all its checks" if blockers else "no check of it ran",
            )
        return (
            "pass",
            f"some of its checks were blocked by the waived {', '.join(blockers)}" if blockers else "",
        )


def _describe_unfinished_jobs(state: RunState, halt_reason: str) -> list[str]:
    if not (unfinished_jobs := state.unfinished_jobs):
        return [halt_reason] if state.was_process_lost else []
    kinds = Counter(
        name.partition(":")[0] if "." in name.partition(":")[0] else name.split()[0]
        for name in unfinished_jobs
    )
    kinds_text = ", ".join(list(kinds)[:_MAX_LISTED_JOB_KINDS]) + (
        f" and {len(kinds) - _MAX_LISTED_JOB_KINDS} more" if len(kinds) > _MAX_LISTED_JOB_KINDS else ""
    )
    return [
        f"{len(unfinished_jobs)} of {len(state.job_rules or ())} jobs ({kinds_text}), because {halt_reason}"
    ]
