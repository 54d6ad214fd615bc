import copy
from random import Random

import pytest

from tests.conformance.reports.samples import (
    KEY,
    TAG,
    CallRecorder,
    make_counterexample,
    make_paging_failure,
    make_race_failure,
)
from tests.schemas.samples import DROP, apply_edit
from threadstore.conformance import records
from threadstore.conformance.records import insert, message
from threadstore.conformance.reports.calls import format_calls
from threadstore.conformance.reports.failure import format_failure
from threadstore.conformance.results.diffs import abbreviate_value

VERSION = {"threadInstanceId": "i", "revision": 2}
OTHER_KEY = {**KEY, "threadId": f"t2-{TAG}"}


def format_lines(calls):
    return [f"{call.request} -> {call.reply}" for call in format_calls(calls)]


def make_commit_call(*changes):
    return {"op": "commit", "request": {**KEY, "expectedVersion": VERSION, "changes": list(changes)}}


def test_failure_text_lists_calls_diff_detail_and_replay_command():
    failure = make_paging_failure()
    assert format_failure("page.complete", failure).split("\n\n")[1:] == [
        "  1. createThread t1 -> rev 0\n"
        '  2. commit t1 @rev 0: insert message "a", insert message "b", insert message "c" -> rev 1\n'
        '  3. readThread t1 messages(limit 2, desc) -> rev 1, ["c", "b"] +token\n'
        '  4. readThread t1 messages(limit 2, desc, token from 3) -> rev 1, ["a"]',
        '  At $.messages.items[0].message.id\n    expected  "a"\n    actual    "b"',
        "  From the provider:\n  | Traceback (most recent call last):\n"
        '  |   File "store.py", line 9, in read\n  | KeyError: 3',
        f"  Replay: {failure['replay']}",
    ]


@pytest.mark.parametrize(
    ("change", "expected_clause"),
    [
        (records.replace(records.run(KEY, "r1")), 'replace run "r1"'),
        (insert(records.run(KEY, "r", ["a"], status="failed")),
         'insert run "r" (inputs ["a"], status: "failed")'),
        (insert(message(KEY, "a", "r")), 'insert message "a" (input of run "r")'),
        (insert(message(KEY, "a", "r", producer="model", status="open")),
         'insert message "a" (model output of run "r", pai.status: "open")'),
        (insert(message(KEY, "a", context=False)), 'insert message "a" (hidden from context)'),
        (insert(message(KEY, "a", parts=[records.text_part("\0")])), r'insert message "a" (text: "\u0000")'),
        (insert(message(KEY, "a", parts=[])), 'insert message "a" (parts: [])'),
        (insert(message(OTHER_KEY, "a")), 'insert message "a" (threadId: t2)'),
        (insert(apply_edit(message(KEY, "a"), ("format",), DROP)), 'insert message "a" (no format)'),
        (insert(message(KEY, "a") | {"privateMetadata": {"a.b": 1.0}}),
         'insert message "a" (privateMetadata["a.b"]: 1.0)'),
        (insert(records.queued_item(KEY, "q", mode="steer")),
         'insert queued item "q" (run "q-run", message "q-input", mode: "steer")'),
        (insert(records.queued_item(KEY, "q", "r", messages=[message(KEY, "a"), message(KEY, "b", "other")])),
         'insert queued item "q" (run "r", message "a" (of no run), message "b" (input of run "other"))'),
        (records.delete("runs", "r") | {"why": None}, 'delete run "r" (why: null)'),
        (records.truncate("messages", "b"), 'truncate messages from "b"'),
        (records.update("title", status="waiting"), 'set status="waiting", unset title'),
        (records.update(), "update nothing"),
        (records.acquire("L", 1, "r"), 'acquire lease "L" for run "r" for 1 ms'),
        (records.acquire("L") | {"runId": "r"}, 'acquire lease "L" for 6 h (runId: "r")'),
        (records.renew("L", True), 'renew lease "L" (ttlMs: true)'),
        (records.require("L"), 'require lease "L"'),
        ({"op": "upsert"}, '{op: "upsert"}'),
    ],
)  # fmt: skip
def test_change_shows_only_non_default_fields(change, expected_clause):
    assert format_calls([make_commit_call(change)])[0].clauses == [expected_clause]


def iterate_paths(value, path=()):
    children = (
        value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    )
    for segment, child in children:
        yield (*path, segment)
        yield from iterate_paths(child, (*path, segment))


def make_sample_calls():
    item = records.queued_item(KEY, "q")
    changes = [insert(item), *records.admit(item), records.acquire("L", run_id="r"), records.renew("L")]
    return [
        {"op": "createThread", "request": records.new_thread(KEY, category="c")},
        {"op": "readThread", "request": {**KEY, "messages": {"limit": 1, "view": "raw", "token": "t"}}},
        {"op": "listThreads", "request": {"scopeKey": KEY["scopeKey"], "limit": 1, "parentThreadId": "p"}},
        {"op": "deleteThread", "request": {**KEY, "expectedVersion": VERSION}},
        {"op": "advanceClock", "request": {"scopeKey": KEY["scopeKey"], "ms": 5}},
        *map(
            make_commit_call,
            [*changes, records.truncate("runs", "r"), records.update("title", metadata={"k": 1})],
        ),
    ]


@pytest.mark.parametrize("replacement", [DROP, None, "other", 7, [], {"x": 1}, False])
def test_every_request_modification_changes_output(replacement):
    """Format both calls together, because scopes and incarnations are labelled only if there are several."""
    for call in make_sample_calls():
        for path in iterate_paths(call["request"]):
            modified_call = {**call, "request": apply_edit(call["request"], path, replacement)}
            if modified_call != call:
                first, second = format_lines([call, modified_call])
                assert first != second, path


def test_invalid_value_at_any_path_is_formatted_without_error():
    random = Random(1)
    invalid_values = [
        None,
        True,
        -1,
        1e308,
        10**400,
        float("nan"),
        "",
        "\ud800",
        [],
        [[]],
        [None],
        {},
        {"": {}},
    ]
    recorder = CallRecorder()
    recorder.create_thread()
    recorder.commit(insert(records.queued_item(KEY, "q")), insert(message(KEY, "a")), records.acquire("L"))
    recorder.read_thread(messages={"limit": 1}, runs={"limit": 1}, queuedItems={"limit": 1})
    recorder.record_call("listThreads", {"scopeKey": KEY["scopeKey"], "limit": 1})
    calls = [*recorder.calls, *make_sample_calls()]
    for call in calls:
        for path in iterate_paths(call):
            if path[0] in ("request", "result"):
                replacements = invalid_values if len(path) == 1 else [DROP, *invalid_values]
                for replacement in random.sample(replacements, 4):
                    modified_call = apply_edit(call, path, replacement)
                    text = format_failure("validate.shape", make_counterexample([modified_call]))
                    assert f"1. {call['op']}" in text
                    assert text.isascii()


@pytest.mark.parametrize(
    "pair",
    [
        ("caf\u00e9", "cafe\u0301"),
        ("a", "\u0430"),
        ("a", "a "),
        ("a", "a\u200b"),
        ("t1", f"t1-{TAG}"),
        ("\U0001f600", "\ud83d\ude00"),
        ("x" * 100 + "a" + "x" * 99, "x" * 100 + "b" + "x" * 99),
    ],
)
@pytest.mark.parametrize("field", ["scopeKey", "threadId"])
def test_distinct_keys_are_formatted_differently(pair, field):
    prefix = KEY["scopeKey"] if field == "scopeKey" else ""
    formatted_lines = format_lines(
        [{"op": "readThread", "request": {**KEY, field: prefix + name}} for name in pair]
    )
    assert formatted_lines[0] != formatted_lines[1]
    assert all(line.isascii() and len(line) < 120 for line in formatted_lines)


def test_tag_is_omitted_from_keys():
    keys = [KEY, {"scopeKey": f"ts-{TAG}-b", "threadId": f"t2-{TAG}"}]
    calls = [{"op": "readThread", "request": key, "result": {"thread": None}} for key in keys]
    assert format_lines(calls) == ["readThread a/t1 -> no thread", "readThread b/t2 -> no thread"]


def test_incarnations_are_labelled_when_key_has_two():
    recorder = CallRecorder()
    old_version = recorder.create_thread()["thread"]["version"]
    recorder.record_call("deleteThread", {**KEY, "expectedVersion": old_version})
    recorder.create_thread()
    recorder.commit(records.update(), version=old_version)
    assert format_lines(recorder.calls) == [
        "createThread t1 -> rev 0 of incarnation 1",
        "deleteThread t1 @rev 0 of incarnation 1 -> ok",
        "createThread t1 -> rev 0 of incarnation 2",
        "commit t1 @rev 0 of incarnation 1: update nothing "
        "-> version_conflict (the instance id is not the thread's)",
    ]


@pytest.mark.parametrize("transform", [abbreviate_value, copy.copy])
def test_large_values_are_replaced_by_counts(transform):
    large_message = message(KEY, "m", parts=[records.text_part("x" * 10_000)])
    calls = [transform(make_commit_call(*[insert(large_message)] * 1000))] * 70
    text = format_failure("limits.commit", make_counterexample(calls))
    assert "(10,000 chars)" in text
    assert "... 11 more calls" in text
    clauses = format_calls(calls[:1])[0].clauses
    assert f"... {1000 - (len(clauses) - 1):,} more" in clauses


def test_similar_commits_are_collapsed_only_when_large():
    def format_batches(batch_size):
        batches = [[insert(message(KEY, f"m{batch}-{n}")) for n in range(batch_size)] for batch in range(10)]
        calls = [abbreviate_value(make_commit_call(*changes)) for changes in batches]
        return format_failure("limits.commit", make_counterexample(calls))

    assert "... 8 more similar commits" in format_batches(100)
    assert [f'"m{batch}-0"' in format_batches(100) for batch in (0, 5, 9)] == [True, False, True]
    assert all(f'"m{batch}-0"' in format_batches(2) for batch in range(10))


def test_long_call_wraps_only_between_fields():
    fields = {f"key{number}": 'one, "two", three' for number in range(10)}
    call = make_commit_call(insert(records.run(KEY, "r", metadata=fields)))
    text = format_failure("order.insert", make_counterexample([call]))
    assert max(map(len, text.split("\n"))) < 105
    assert text.count(r'"one, \"two\", three"') == 10


def test_timeline_shows_overlapping_calls():
    failure = make_race_failure()
    # The third call starts only 0.0001 ms after the second ends, and their bars must not overlap.
    failure["calls"][2].update(startMs=2.6001, endMs=900.0)
    bars = [line for line in format_failure("concurrent.linearizable", failure).split("\n") if "|=" in line]
    first, second, read = ((bar.index("|"), bar.rindex("|")) for bar in bars)
    assert first[0] < second[0] < first[1] < second[1] < read[0]
