"""Builds sample reports from calls recorded on a real store."""

from threadstore.conformance import records
from threadstore.conformance.rules import RULES
from threadstore.reference.model_store import ModelStore
from threadstore.schemas import OPERATIONS, StoreError

TAG = "abcdefghij"
KEY = {"scopeKey": f"ts-{TAG}-a", "threadId": "t1"}


class CallRecorder:
    def __init__(self):
        self.store = ModelStore()
        self.calls = []
        self.version = None

    def record_call(self, op, request):
        call = {"op": op, "request": request}
        self.calls.append(call)
        try:
            call["result"] = getattr(self.store, OPERATIONS[op].method)(request)
        except StoreError as error:
            call["error"] = {"code": error.code, "message": error.message}
            return None
        if thread := call["result"].get("thread"):
            self.version = thread["version"]
        return call["result"]

    def create_thread(self, key=KEY, **fields):
        return self.record_call("createThread", records.new_thread(key, **fields))

    def commit(self, *changes, version=None):
        return self.record_call(
            "commit", {**KEY, "expectedVersion": version or self.version, "changes": list(changes)}
        )

    def read_thread(self, **queries):
        return self.record_call("readThread", {**KEY, **queries})


def make_counterexample(calls, **fields):
    return {"summary": "the page is wrong", "calls": calls, "diff": [], "callsBefore": 7, **fields}


def make_paging_failure():
    recorder = CallRecorder()
    recorder.create_thread()
    recorder.commit(*(records.insert(records.message(KEY, name)) for name in "abc"))
    first = recorder.read_thread(messages={"limit": 2, "order": "desc"})
    recorder.read_thread(messages={"limit": 2, "order": "desc", "token": first["messages"]["nextToken"]})
    return make_counterexample(
        recorder.calls,
        diff=[{"path": "$.messages.items[0].message.id", "expected": '"a"', "actual": '"b"'}],
        detail='Traceback (most recent call last):\n  File "store.py", line 9, in read\nKeyError: 3',
        file="failures/page.complete.json",
        replay="threadstore replay failures/page.complete.json " + "some/long/subdir/" * 8 + "store.py:Store",
    )


def make_race_failure():
    recorder = CallRecorder()
    version = recorder.create_thread()["thread"]["version"]
    winning_result = recorder.commit(records.insert(records.message(KEY, "a")))
    recorder.commit(records.insert(records.message(KEY, "b")), version=version)
    recorder.read_thread(messages={"limit": 10})
    _, first, second, read = recorder.calls
    del second["error"]
    first.update(client=0, startMs=1.0, endMs=2.5)
    second.update(client=1, startMs=1.2, endMs=2.6, result=winning_result)
    read.update(client=0, startMs=3.0, endMs=3.1)
    return make_counterexample([first, second, read], summary="two commits won from revision 0")


def make_report(rule_overrides=None, **fields):
    """Return a passing report, with `rule_overrides` applied to its rules."""
    rules = [
        {"id": rule.id, "basis": rule.basis, "status": "pass", "checks": 120}
        | (
            {"status": "skipped", "checks": 0, "note": "durable is not claimed"}
            if rule.capability == "durable"
            else {}
        )
        | (rule_overrides or {}).get(rule.id, {})
        for rule in RULES.values()
    ]
    return {
        "format": 1,
        "verdict": "pass",
        "kit": "0.1.0",
        "contract": 1,
        "provider": {
            "name": "acme-redis",
            "target": "store.py:Store",
            "capabilities": ["list", "shared", "clock", "plant"],
            "unclaimed": ["durable"],
        },
        "date": "2026-03-02T09:30:00.000Z",
        "seed": 42,
        "profile": "standard",
        "only": [],
        "partial": False,
        "required": [],
        "waivers": {},
        "repeat": "threadstore verify store.py:Store --seed 42",
        "calls": 51234,
        "seconds": 9.25,
        "rules": rules,
        "failures": [],
        "problems": [],
        "undone": [],
        "advice": [],
        "figures": {"histories": 240, "overlapping calls": 3100},
        "coverage": {"truncate at the first record": 31, "lease taken over": 4, "never seen": 0},
        **fields,
    }


def make_failing_report():
    inconclusive_fields = {"status": "inconclusive", "note": "commit did not answer within 10 s"}
    return make_report(
        {
            "page.complete": {"status": "fail", "counterexample": make_paging_failure()},
            "concurrent.linearizable": {"status": "fail", "counterexample": make_race_failure()},
            "json.nul": {"status": "waived", "note": "jsonb cannot hold it"},
            **{rule: inconclusive_fields for rule in RULES if rule.startswith(("lease.", "limits."))},
        },
        verdict="fail",
        failures=["concurrent.linearizable", "page.complete"],
        waivers={"json.nul": "jsonb cannot hold it"},
        problems=["durable is required, but not claimed"],
        undone=["12 of 240 histories"],
        advice=[{"id": "advice.key-order", "text": "Object keys come back in another order."}],
        partial=True,
    )
