"""Times the history checker on 100,000 overlapping calls, and fails past 10 s or 1 GiB."""

import resource
import sys
import time
from random import Random

import click

from threadstore.conformance import records
from threadstore.conformance.generators.race_commits import (
    EDIT_COMMIT_KINDS,
    LEASE_COMMIT_KINDS,
    QUEUE_COMMIT_KINDS,
    CommitBuilder,
    ThreadView,
)
from threadstore.conformance.oracle.calls import CallRecord
from threadstore.conformance.oracle.concurrent.checker import check_history
from threadstore.conformance.oracle.concurrent.history import count_overlapping
from threadstore.reference import open_store
from threadstore.schemas import FAMILIES, OPERATIONS, StoreError

_COMMIT_KINDS = (
    *EDIT_COMMIT_KINDS,
    *QUEUE_COMMIT_KINDS,
    *LEASE_COMMIT_KINDS,
    CommitBuilder.acquire_lease,
    CommitBuilder.fail_after_writes,
)
_CLIENT_COUNT = 8
_POLLING_CLIENT = _CLIENT_COUNT
_MAX_SECONDS, _MAX_MIB = 10, 1024
"""The project's goals for the default 100,000 calls."""


def make_history(calls: int, keys: int) -> list[CallRecord]:
    """Return a linearizable history. Half of the calls poll the last message; the rest read, then write."""
    random, store = Random(0), open_store("memory://")
    views: dict[int, ThreadView | None] = {}
    history = []
    for index in range(calls):
        client = random.randrange(_CLIENT_COUNT)
        key = {"scopeKey": "s", "threadId": f"t{random.randrange(keys)}"}
        if random.random() < 0.5:
            client = _POLLING_CLIENT
            op, request = "readThread", key | {"messages": {"limit": 1, "order": "desc"}}
        elif client not in views:
            op, request = "readThread", key | {family: {"limit": 100} for family in FAMILIES}
        elif (view := views.pop(client)) is None:
            op, request = "createThread", records.new_thread(key)
        elif random.random() < 0.01:
            op, request = "deleteThread", view.make_versioned_key()
        else:
            is_long = len(view.messages) > 4  # short threads keep each read, and so the history, small
            build_changes = CommitBuilder.truncate_messages if is_long else random.choice(_COMMIT_KINDS)
            changes = build_changes(CommitBuilder(view, f"w{index}", random))
            op, request = "commit", view.make_versioned_key() | {"changes": changes}
        # Each call's interval is widened to overlap its neighbours.
        call = CallRecord(op, request, 0, client, index - 2 * random.random(), index + 2 * random.random())
        try:
            call.result, call.outcome = getattr(store, OPERATIONS[op].method)(request), "success"
        except StoreError as refusal:
            call.outcome = refusal.code
        if op == "readThread" and call.result and client != _POLLING_CLIENT:
            views[client] = ThreadView.from_read(call.result) if call.root else None
        history.append(call)
    return history


def _get_peak_mib() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


@click.command(help=__doc__)
@click.option("--calls", default=100_000, show_default=True)
@click.option("--keys", default=1, show_default=True, help="How many threads the calls are spread over.")
def main(calls: int, keys: int) -> None:
    """Check one generated history, and exit with 1 if it is rejected or a limit is exceeded."""
    history = make_history(calls, keys)
    initial_mib, start_time = _get_peak_mib(), time.process_time()
    violation = check_history(history)
    seconds = time.process_time() - start_time
    peak_mib = _get_peak_mib()
    click.echo(
        f"{calls:,} calls on {keys:,} keys, {count_overlapping(history):,} overlapping: "
        f"{seconds:.1f} s of CPU, {peak_mib - initial_mib:.0f} MiB, "
        f"and {peak_mib:.0f} MiB with the history itself"
    )
    if violation:
        sys.exit(f"the checker rejected a linearizable history: {violation.summary}")
    sys.exit(seconds >= _MAX_SECONDS or peak_mib >= _MAX_MIB)


if __name__ == "__main__":
    main()
