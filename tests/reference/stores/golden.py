"""The content of the stores in format-1/. They represent users' data: never regenerate them.

The thread at `KEY` has two commits: the second replaced "answer" and deleted a message before "note".
"""

from tests.reference.stores.records import KEY, make_message
from threadstore.conformance.records import queued_item, run

EDGE_CASE_TEXT = "nul \0, line separator \u2028, astral \U0001f600"
HIDDEN_KEY = {"scopeKey": KEY["scopeKey"], "threadId": "../Ünï/côde"}
METADATA = {"$a.b": [1e23, -0.5, 2**53 - 1, None, {}], "": EDGE_CASE_TEXT}
TIMES = dict.fromkeys(["createdAt", "updatedAt"], "2026-01-01T00:00:00.000Z")

MESSAGES = [
    make_message("question", run="first", is_input=True, **TIMES),
    make_message("answer", EDGE_CASE_TEXT, run="first", context=False, **TIMES),
    make_message("note", transcript=False, **TIMES),
]
RUNS = [run(KEY, "first", ["question"], **TIMES)]
QUEUED_ITEM = queued_item(
    KEY,
    "item",
    "second",
    messages=[make_message("waiting", run="second", is_input=True, **TIMES)],
    runContext={"operation": "send", "user": None, "scope": None},
    createdAt=TIMES["createdAt"],
)
