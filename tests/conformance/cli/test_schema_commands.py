"""`threadstore validate` and `threadstore schema`, and their documentation."""

import io
import json
import tracemalloc
from pathlib import Path
from random import Random

import pytest
from click.testing import CliRunner

from tests.code_blocks import extract_code_blocks
from tests.conformance.harness import run_threadstore_command
from tests.paths import ROOT
from tests.schemas.samples import DROP, ENVELOPE, ITEM, RUN, THREAD, VALID_SAMPLES, apply_edit
from tests.schemas.test_values import generate_json
from threadstore.conformance.cli import threadstore
from threadstore.conformance.file_validation import reader
from threadstore.conformance.file_validation.checking import RECORD_KINDS
from threadstore.conformance.file_validation.published import PUBLISHED_SCHEMAS
from threadstore.conformance.support.errors import SetupError

DOCUMENTATION = (ROOT / "docs/schemas.md").read_text("utf-8")
RECORDS = [THREAD, apply_edit(ENVELOPE, ("message", "parts", 0, "text"), "é\u2028\x85😀"), RUN, ITEM]
JSON_LINES = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in RECORDS)
NO_FAULTS_SUMMARY = "0 faults in 4 records (envelope 1, queued-item 1, run 1, thread 1)\n"


def run_command(*arguments):
    result = CliRunner().invoke(threadstore, arguments, standalone_mode=False, catch_exceptions=False)
    return result.return_value, result.output


def run_validate(content, *options):
    Path("f").write_bytes(content if isinstance(content, bytes) else content.encode())
    return run_command("validate", "f", *options)


def get_code_block(language):
    return extract_code_blocks(DOCUMENTATION, language)[0]


def test_documentation_examples_are_correct():
    Path("messages.jsonl").write_text(get_code_block("json"))
    command, _, output = get_code_block("console").partition("\n")
    assert run_command(*command.split()[2:]) == (1, output)
    exec(get_code_block("python"), {})
    list_result, print_result, write_result = (
        run_command(*line.split()[1:]) for line in get_code_block("sh").splitlines()
    )
    assert list_result[1].split() == list(PUBLISHED_SCHEMAS)
    assert write_result == (0, "")
    assert print_result == (0, Path("schemas/envelope.json").read_text())
    assert {file.stem for file in Path("schemas").iterdir()} == set(PUBLISHED_SCHEMAS)
    assert f"{reader.MAX_RECORD_CHARACTERS:,}" in DOCUMENTATION


CONTENT_BY_FORMAT = {
    "lines": JSON_LINES,
    "BOM and CRLF": "\ufeff" + JSON_LINES.replace("\n", "\r\n\r\n").rstrip(),
    "concatenated files": "\ufeff" + JSON_LINES.replace("\n", "\n\ufeff"),
    "UTF-16": JSON_LINES.encode("utf-16"),
    "array": json.dumps(RECORDS),
    "indented array": json.dumps(RECORDS, indent=2),
    "concatenated indented records": "\n".join(json.dumps(record, indent=2) for record in RECORDS),
}


@pytest.mark.parametrize("format_name", CONTENT_BY_FORMAT)
def test_all_input_formats_give_the_same_result(format_name):
    assert run_validate(CONTENT_BY_FORMAT[format_name]) == (0, NO_FAULTS_SUMMARY)


def test_validate_reads_standard_input():
    completed_process = run_threadstore_command("validate", input_text=f"{JSON_LINES}7")
    assert completed_process.returncode == 1
    assert completed_process.stdout.splitlines()[0] == "<stdin>:5: $: must be an object"


@pytest.mark.parametrize("kind", RECORD_KINDS)
def test_record_kind_is_inferred_with_one_key_missing(kind):
    record = VALID_SAMPLES[kind][0]
    incomplete_records = [apply_edit(record, (key,), DROP) for key in record]
    assert run_validate(json.dumps(incomplete_records))[1].endswith(f"({kind} {len(incomplete_records)})\n")


def test_fault_in_indented_json_reports_its_line_number():
    invalid_run = apply_edit(apply_edit(RUN, ("inputMessageIds", 1), 77), ("usage", "totalTokens"), DROP)
    text = json.dumps([THREAD, invalid_run], indent=2)
    exit_status, output = run_validate(text)
    reported_lines = [
        text.splitlines()[int(line.split(":")[1]) - 1].strip() for line in output.splitlines()[:-1]
    ]
    assert (exit_status, reported_lines) == (1, ["77", '"usage": {'])


@pytest.mark.parametrize(
    ("line", "expected_message"),
    [
        (b'{"runId": ', "is not JSON: the record is truncated"),
        (b'{"runId": "r"', "is not JSON: the record is truncated"),
        (b'{"runId": "r', "is not JSON: invalid control character"),
        (b"exported at noon", "is not JSON: expecting value"),
        (b"[info] exported at noon", "is not JSON: expecting value"),
        (b'{"runId": "\xe9"}', "is not UTF-8: it has the byte 0xe9"),
        (b'{"colour": 1}', "$: matches no record kind"),
        (
            json.dumps({**RUN, "metadata": {"a": float("nan")}}).encode(),
            "$.metadata.a: nan is not Json (run)",
        ),
        (json.dumps({**RUN, "\x1b[2J\n": 1}).encode(), '$["\\u001b[2J\\n"]: is not a known key (run)'),
    ],
)
def test_invalid_line_is_one_fault_and_validation_continues(line, expected_message):
    exit_status, output = run_validate(JSON_LINES.encode() + line + b"\n" + JSON_LINES.encode())
    fault, summary = output.splitlines()
    assert exit_status == 1
    assert fault.startswith(f"f:5: {expected_message}")
    assert "thread 2" in summary


@pytest.mark.parametrize("suffix", ["", ",", ",]", " {}]", ",{"])
def test_malformed_array_is_rejected(suffix):
    exit_status, output = run_validate(json.dumps(RECORDS)[:-1] + suffix)
    assert (exit_status, output[:16]) == (1, "f:1: is not JSON")


def test_json_edge_value_is_only_a_warning():
    exit_status, output = run_validate(json.dumps({**RUN, "metadata": {"a": "\ud800", "big": 10**20}}))
    assert exit_status == 0
    assert output == "f:1: warning: $.metadata.a: has a lone surrogate (run)\n0 faults in 1 record (run 1)\n"


def test_as_option_selects_the_schema():
    assert run_validate(json.dumps(VALID_SAMPLES["commit-request"]), "--as", "commit-request")[0] == 0
    assert run_validate(json.dumps(RUN), "--as", "thread")[0] == 1
    with pytest.raises(SetupError, match=r"did you mean envelope\?"):
        run_validate("{}", "--as", "envelop")


@pytest.mark.parametrize("content", ["", "\n\n", "[]"])
def test_input_without_records_is_an_error(content):
    exit_status, output = run_validate(content)
    assert (exit_status, "no records" in output) == (2, True)


def test_validation_continues_after_unreadable_file():
    Path("f").write_text(JSON_LINES, "utf-8")
    assert run_command("validate", "missing", "f") == (
        2,
        f"Error: cannot read missing: No such file or directory\n{NO_FAULTS_SUMMARY}",
    )


@pytest.mark.parametrize("depth", [300, 100_000])
def test_excessive_nesting_depth_is_an_error(depth):
    exit_status, output = run_validate(
        JSON_LINES + json.dumps(RUN).replace("{}", "[" * depth + "]" * depth, 1)
    )
    assert exit_status == 2
    assert output.startswith("Error: f:5: a record is nested more than 254 deep")


def test_excessive_record_size_is_an_error(monkeypatch):
    monkeypatch.setattr(reader, "MAX_RECORD_CHARACTERS", 200_000)
    assert run_validate(json.dumps({**RUN, "metadata": {"a": "x" * 190_000}}))[0] == 0
    assert run_validate(json.dumps({**RUN, "metadata": {"a": "x" * 210_000}})) == (
        2,
        "Error: f:1: a record is longer than 200,000 characters, which exceeds the limit\n",
    )


def test_single_line_array_is_streamed():
    run_validate(JSON_LINES)
    Path("f").write_text(json.dumps([{**RUN, "metadata": {"a": "x" * 10_000}}] * 1000))
    tracemalloc.start()
    try:
        assert run_command("validate", "f")[0] == 0
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()


def test_reader_result_is_independent_of_chunk_boundaries(monkeypatch):
    random = Random(1)
    scalars = [None, False, -1.5e-7, 12345, "😀\n", 'a"]', "\\"]
    for _ in range(1000):
        monkeypatch.setattr(reader, "_CHUNK_CHARACTERS", random.randint(1, 20))
        values = [generate_json(random, scalars) for _ in range(3)]
        text = json.dumps(values, indent=random.choice([None, 1]), ensure_ascii=random.random() < 0.5)
        records = list(reader.RecordReader(io.StringIO(text)))
        assert [record.value for record in records] == values
        for record in records:
            assert record.text.partition("\n")[0] in text.split("\n")[record.line - 1]
        truncated_records = list(reader.RecordReader(io.StringIO(text[: random.randrange(1, len(text))])))
        assert isinstance(truncated_records[-1], reader.NotJson)


def test_schema_reports_unwritable_directory_and_unknown_name():
    Path("existing-file").touch()
    with pytest.raises(SetupError, match="cannot write existing-file"):
        run_command("schema", "--write", "existing-file")
    with pytest.raises(SetupError, match="there is no schema 'zzz'; `threadstore schema` lists them"):
        run_command("schema", "zzz")


@pytest.mark.parametrize("content", ["", " \n", "[]"])
def test_file_without_records_is_reported_among_others(content):
    Path("empty").write_text(content)
    exit_status, output = run_validate(JSON_LINES, "empty")
    assert exit_status == 2
    assert "empty: there are no records to check" in output


@pytest.mark.parametrize("indent", [" ", "\t", "    "])
def test_indented_records_after_a_syntax_error_are_checked(indent):
    lines = ['{"id": "m1", invalid', '{"id": "m2", "role": "robot", "parts": []}']
    output = run_validate("".join(f"{indent}{line}\n" for line in lines))[1]
    assert [line.split(":")[1] for line in output.splitlines()[:-1]] == ["1", "2"]


def test_lines_skipped_after_a_syntax_error_are_named():
    _, output = run_validate('{"id": invalid\n[1]\n  {"id": "m2"}\n\n' + JSON_LINES)
    assert "lines 2 to 3 are not checked" in output


@pytest.mark.parametrize(("family", "record"), [("messages", ENVELOPE), ("runs", RUN), ("queuedItems", ITEM)])
@pytest.mark.parametrize("field", ["scopeKey", "threadId"])
def test_record_of_another_thread_in_a_read_result_is_a_fault(family, record, field):
    result = {"observedAt": THREAD["createdAt"], "thread": THREAD, family: {"items": [record]}}
    assert run_validate(json.dumps(result))[0] == 0
    exit_status, output = run_validate(json.dumps({**result, "thread": {**THREAD, field: "other"}}))
    assert exit_status == 1
    assert f"$.{family}.items[0].{field}: must be the {field} of the thread that holds it" in output
