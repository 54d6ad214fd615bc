"""The published JSON Schemas are current, and give the validator's verdicts."""

import json
import re
import subprocess
from random import Random

import pytest
from jsonschema import Draft202012Validator

from tests.examples.typescript.conftest import example, node  # noqa: F401
from tests.paths import ROOT
from tests.schemas.samples import VALID_SAMPLES, apply_edit, generate_edits
from threadstore.conformance.file_validation.published import PUBLISHED_SCHEMAS, format_schema
from threadstore.schemas import DEFINITIONS
from threadstore.schemas.validation import find_shape_faults

SCHEMA_DIRECTORY = ROOT / "schemas" / "json"

# The reasons in the docs' list of what JSON Schema cannot state.
_SECTION = (ROOT / "docs/schemas.md").read_text("utf-8").partition("## What JSON Schema cannot state")[2]
INEXPRESSIBLE_REASONS = set(re.findall(r"`([a-z]+ [^`]+)`", _SECTION.partition("\n## ")[0]))

AJV_SCRIPT = """
const { Ajv2020 } = require("ajv/dist/2020.js");
const cases = JSON.parse(require("node:fs").readFileSync(0, "utf8"));
console.log(JSON.stringify(cases.map(([schema, values]) => {
  const validate = new Ajv2020({ strict: true }).compile(schema);
  return values.map((value) => validate(value));
})));
"""


def load_published_schema(name):
    return json.loads((SCHEMA_DIRECTORY / f"{name}.json").read_bytes())


def sample_mutations(name, max_count):
    edit_cases = [(value, *edit) for value in VALID_SAMPLES[name] for edit in generate_edits(value)]
    return [apply_edit(*case) for case in Random(name).sample(edit_cases, min(max_count, len(edit_cases)))]


def find_disagreements(name, values, verdicts):
    return [
        (value, faults)
        for value, verdict in zip(values, verdicts, strict=True)
        for faults in [find_shape_faults(DEFINITIONS[name], value)]
        if verdict != all(fault.reason in INEXPRESSIBLE_REASONS for fault in faults)
    ]


def test_published_files_match_generated_schemas():
    files = {file.stem: file.read_text("utf-8") for file in SCHEMA_DIRECTORY.iterdir()}
    assert sorted(files) == sorted(PUBLISHED_SCHEMAS)
    stale_names = [name for name in PUBLISHED_SCHEMAS if files[name] != format_schema(name)]
    assert not stale_names, "run `threadstore schema --write schemas/json`"


@pytest.mark.parametrize("name", DEFINITIONS)
def test_samples_are_valid(name):
    schema = Draft202012Validator(load_published_schema(name))
    for value in VALID_SAMPLES[name]:
        assert find_shape_faults(DEFINITIONS[name], value) == []
        schema.validate(value)


@pytest.mark.parametrize("max_count", [120, pytest.param(4000, marks=pytest.mark.exhaustive)])
@pytest.mark.parametrize("name", DEFINITIONS)
def test_jsonschema_agrees_with_validator(name, max_count):
    values = sample_mutations(name, max_count)
    verdicts = list(map(Draft202012Validator(load_published_schema(name)).is_valid, values))
    assert False in verdicts
    assert find_disagreements(name, values, verdicts)[:3] == []


@pytest.mark.node
def test_ajv_in_strict_mode_agrees_with_validator(example):  # noqa: F811
    values = {
        name: VALID_SAMPLES[name] + sample_mutations(name, 10**6) if name in VALID_SAMPLES else []
        for name in PUBLISHED_SCHEMAS
    }
    cases = json.dumps([(load_published_schema(name), values[name]) for name in PUBLISHED_SCHEMAS])
    completed_process = subprocess.run(
        ["node", "--input-type=commonjs", "-e", AJV_SCRIPT],
        cwd=example,
        input=cases,
        capture_output=True,
        text=True,
    )
    assert completed_process.stderr == ""
    for name, verdicts in zip(PUBLISHED_SCHEMAS, json.loads(completed_process.stdout), strict=True):
        assert find_disagreements(name, values[name], verdicts)[:3] == []
