"""Counterexample files: saving, loading and replaying them. Format 1 is read by every later release."""

import hashlib
import json
import os
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from threadstore.conformance.execution.context import JobContext
from threadstore.conformance.execution.jobs import Job
from threadstore.conformance.oracle.steps import PythonValue, Step, find_references, retag_step
from threadstore.conformance.rules import Rule, Trait, find_rule
from threadstore.conformance.settings.options import DEFAULT_COUNTEREXAMPLES_DIRECTORY
from threadstore.conformance.shrinking.history_evidence import validate_evidence
from threadstore.conformance.shrinking.script_evidence import load_script
from threadstore.conformance.suites.concurrent.jobs import find_replay_obstacle, replay_race
from threadstore.conformance.suites.concurrent.opening import OPENING_JOB_NAME
from threadstore.conformance.suites.concurrent.races import RACES
from threadstore.conformance.suites.directed import CHECKS
from threadstore.conformance.suites.trial import ScriptTrial
from threadstore.conformance.support.atomic_file import write_atomically
from threadstore.conformance.support.errors import SetupError
from threadstore.schemas import OPERATIONS

COUNTEREXAMPLE_FORMAT = 1
MAX_FILE_BYTES = 256 << 20
"""Bounds memory, because the file is read whole."""
_MAX_INDENTED_LENGTH = 100_000
"""Longer evidence is too long to read anyway, and indentation would only enlarge the file."""


class SavedCounterexample(NamedTuple):
    """A validated counterexample file."""

    path: Path
    rule: Rule
    evidence: dict[str, Any]
    script: list[Step]
    """The evidence as steps, if it is a script."""


def save_counterexample(document: dict[str, Any], directory: Path) -> Path:
    """Write `document` and return its path. The name has a digest, so only the same failure overwrites it."""
    evidence = json.dumps(document["evidence"])
    digest = hashlib.sha256(evidence.replace(document["evidence"].get("tag", "\0"), "").encode()).hexdigest()
    path = directory / f"{document['rule']}-{digest[:8]}.json"
    indent = 1 if len(evidence) < _MAX_INDENTED_LENGTH else None
    write_atomically(path, json.dumps({"format": COUNTEREXAMPLE_FORMAT, **document}, indent=indent) + "\n")
    return path


def load_counterexamples(directory: Path | None) -> tuple[list[SavedCounterexample], list[str]]:
    """Return the counterexamples in `directory` and below it, and a note for each other file there."""
    if directory is None and not os.path.lexists(DEFAULT_COUNTEREXAMPLES_DIRECTORY):
        return [], []
    directory = directory or DEFAULT_COUNTEREXAMPLES_DIRECTORY
    if not directory.is_dir():
        raise SetupError(f"there is no directory {directory} to replay counterexamples from")

    def raise_read_error(error: OSError) -> None:
        raise SetupError(f"cannot read {error.filename}: {error.strerror}")

    walk = directory.walk(on_error=raise_read_error)
    paths = sorted(parent / name for parent, _, names in walk for name in names if not name.startswith("."))
    return (
        [load_counterexample(path) for path in paths if path.suffix.lower() == ".json"],
        [
            f"{path} was not replayed, because it is not a .json file"
            for path in paths
            if path.suffix.lower() != ".json"
        ],
    )


def load_counterexample(path: Path) -> SavedCounterexample:
    """Return the counterexample at `path`, or raise `SetupError`."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise SetupError("it is larger than 256 MiB, the limit for a counterexample")
        return _parse_counterexample(path, json.loads(path.read_bytes()))
    except OSError as error:
        raise SetupError(f"cannot read {path}: {error.strerror}") from None
    except RecursionError:
        raise SetupError(f"{path} is nested too deeply to be a counterexample") from None
    except ValueError as error:
        raise SetupError(f"{path} is not JSON: {error}") from None
    except SetupError as error:
        raise SetupError(f"{path}: {error}") from None


def _parse_counterexample(path: Path, document: Any) -> SavedCounterexample:
    if not isinstance(document, dict) or not isinstance(document.get("evidence"), dict):
        is_report = isinstance(document, dict) and "rules" in document
        raise SetupError(
            "it is not a counterexample"
            + (", but a report; use the `file` of a failed rule" if is_report else "")
        )
    if document.get("format") != COUNTEREXAMPLE_FORMAT:
        raise SetupError(
            f"it has format {document.get('format')!r:.20}, and this release reads {COUNTEREXAMPLE_FORMAT}"
        )
    evidence, script = document["evidence"], []
    match evidence.get("kind"):
        case "script":
            script = load_script(evidence)
        case "concurrent":
            validate_evidence(evidence)
        case "check":
            pass
        case unknown_kind:
            raise SetupError(f"its evidence is of an unknown kind, {unknown_kind!r:.40}")
    return SavedCounterexample(path, find_rule(str(document.get("rule"))), evidence, script)


def make_replay_job(saved: SavedCounterexample) -> Job:
    """Return the job that replays `saved`. It is skipped if the provider lacks a required capability."""
    return Job(
        f"replay {saved.path}",
        (saved.rule,),
        partial(_run_replay_job, saved),
        _get_required_capabilities(saved),
    )


def _get_required_capabilities(saved: SavedCounterexample) -> tuple[str, ...]:
    if saved.evidence["kind"] == "check":
        return tuple(filter(None, [saved.rule.capability]))
    if saved.evidence["kind"] == "script":
        return ()
    if saved.evidence["job"] == OPENING_JOB_NAME:
        return ("shared",)
    if (race := RACES.get(saved.evidence["job"])) is None:
        raise SetupError(f"{saved.path} is from a job that this release lacks: {saved.evidence['job']!r:.60}")
    return race.required_capabilities


def _find_missing_feature(saved: SavedCounterexample, job_context: JobContext) -> str | None:
    """Return what keeps a part of the counterexample from being sent to this provider, if anything."""
    required_capabilities = {OPERATIONS[step.op].capability for step in saved.script if step.op in OPERATIONS}
    required_capabilities |= {"durable" for step in saved.script if step.op == "reopen"}
    required_capabilities |= {"shared" for step in saved.script if step.instance}
    if missing_capabilities := sorted(
        capability
        for capability in required_capabilities
        if capability and capability not in job_context.capabilities
    ):
        return f"the capability {missing_capabilities[0]}"
    sends_python_values = any(
        step.scribble
        or any(isinstance(reference, PythonValue) for _, reference in find_references(step.request))
        for step in saved.script
    )
    is_python_rule = Trait.PYTHON_ONLY in saved.rule.traits
    if (sends_python_values or is_python_rule) and not job_context.target.takes_python_values:
        return "a Python provider"
    return None


def _run_replay_job(saved: SavedCounterexample, job_context: JobContext) -> None:
    """Replay `saved`, and report whatever still fails to `job_context`."""
    job_context.results.figures["saved counterexamples replayed"] += 1
    if feature := _find_missing_feature(saved, job_context):
        job_context.results.notes.append(f"{saved.path} was not replayed in full, because it needs {feature}")
    finding_count = len(job_context.results.findings)
    _replay_evidence(saved, job_context)
    for finding in job_context.results.findings[finding_count:]:
        finding.file = str(saved.path) if finding.rule == saved.rule else ""


def _replay_evidence(saved: SavedCounterexample, job_context: JobContext) -> None:
    match saved.evidence["kind"]:
        case "script":
            _replay_script(saved, job_context)
        case "concurrent":
            if skip_reason := find_replay_obstacle(job_context, saved.evidence):
                job_context.results.notes.append(f"{saved.path} was not replayed, because {skip_reason}")
            elif finding := replay_race(job_context, saved.evidence):
                job_context.report_finding(finding)
        case _:
            # The expected values are in the check's code. Checks may be renamed, so match by rule.
            for check in CHECKS:
                if check.rule == saved.rule and job_context.capabilities.issuperset(check.needs):
                    check.run(job_context)


def _replay_script(saved: SavedCounterexample, job_context: JobContext) -> None:
    def run_steps(trial: ScriptTrial) -> None:
        for step in saved.script:
            trial.session.run_step(retag_step(step, saved.evidence["tag"], trial.session.tag))

    for _ in range(int(saved.evidence["tries"])):
        trial = ScriptTrial(job_context, saved.rule)
        trial.run_callback(partial(run_steps, trial))
        if trial.report_failures(expected_symptom=saved.evidence["symptom"]) or trial.has_ended:
            return
