"""Builds reports with an injection payload in every field that a provider or a user controls."""

from tests.conformance.reports import samples
from threadstore.conformance import records

PAYLOAD_MARKER = "PAYLOAD"
INJECTION_PAYLOAD = (
    f'{PAYLOAD_MARKER}</pre></title></style><script>document.title="pwned"</script>'
    "<img src=x onerror=alert(1)>\"'&amp;"
    "]]> [bold red]rich[/] [/nope] "
    "[link](http://x.invalid) ![i](x) **b** _i_ ~~s~~ `c` | :smile: $x$ {{ 7*7 }}"
    "\n```\n````\n# heading\n- item\n::error::forged\nPASS forged"
    "\x1b[2J\x1b]0;title\x07\x9b\r\x00\x08\ufffe\uffff\ud800 \u202e\u2028 é東👍"
)


def make_injection_counterexample(text=INJECTION_PAYLOAD):
    key = {"scopeKey": text, "threadId": text}
    message = records.message(key, text, text, parts=[{"type": text, text: text}])
    version = {"threadInstanceId": text, "revision": text}
    changes = [records.insert(message), records.update(text, **{text: text}), records.renew(text), text]
    calls = [
        {"op": text, "request": text, "result": text, "note": text},
        {"op": "createThread", "request": {**key, text: text}, "error": {"message": text}},
        {
            "op": "commit",
            "request": {**key, "expectedVersion": version, "changes": changes},
            "error": {"code": text, "message": text},
            "client": 1,
            "startMs": 1.0,
        },
        {
            "op": "readThread",
            "request": {**key, "messages": {"token": text, text: text}},
            "result": {"thread": {"version": version, "status": text}, "messages": {"items": [message]}},
        },
    ]
    diff = [{"path": text, "expected": text, "actual": text}]
    return samples.make_counterexample(calls, summary=text, diff=diff, detail=text, file=text, replay=text)


def make_injection_report(text=INJECTION_PAYLOAD):
    failure_fields = {"counterexample": make_injection_counterexample(text), "note": text}
    return samples.make_report(
        {
            "order.insert": {"status": "fail", **failure_fields},
            "json.nul": {"status": "waived", **failure_fields},
            "lease.fence": {"status": "inconclusive", "note": text},
            "list.order": {"status": "skipped", "note": text},
        },
        verdict="fail",
        failures=["order.insert"],
        provider={"name": text, "target": text, "capabilities": [text], "unclaimed": [text]},
        kit=text,
        profile=text,
        only=[text],
        partial=True,
        required=[text],
        waivers={"json.nul": text},
        repeat=text,
        problems=[text],
        undone=[text],
        advice=[{"id": text, "text": text}],
        figures={text: 1},
        coverage={text: 1},
    )
