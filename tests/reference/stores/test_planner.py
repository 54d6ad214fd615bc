"""The planner's cost. The verifier checks its results, in test_certified.py."""

import pytest

from tests.reference.stores.records import KEY, make_commit_request, make_message, make_run
from threadstore.conformance.records import (
    acquire,
    delete,
    insert,
    new_thread,
    queued_item,
    replace,
    truncate,
    update,
)
from threadstore.reference import plan_commit
from threadstore.reference.stores.planning import planner
from threadstore.reference.stores.support.indexes import RowIndex
from threadstore.schemas import StoreError


class CountingIndex(RowIndex):
    def __init__(self, size):
        super().__init__()
        self.thread = planner.new_thread(new_thread(KEY), 0).thread
        self.lookup_count = self.row_count = 0
        self.commit(
            insert(make_message("input", run="old", is_input=True)),
            insert(make_run("old", ["input"])),
            *(insert(make_message(f"m{index}", run="old")) for index in range(size)),
            *(insert(make_run(f"r{index}")) for index in range(size)),
            *(
                insert(queued_item(KEY, f"q{index}", f"next{index}", [f"held{index}"]))
                for index in range(size)
            ),
            *(insert(make_message(f"last{index}", run="r1")) for index in range(3)),
        )
        self.lookup_count = self.row_count = 0

    def commit(self, *changes):
        plan = plan_commit(self.thread, make_commit_request(self.thread, *changes), 0, self)
        self.apply_changes([row.position for row in plan.removed], plan.written)
        self.thread = plan.thread

    def holders(self, names):
        return self._record_lookup(super().holders(names))

    def tail(self, family, position):
        return self._record_lookup(super().tail(family, position))

    def count_messages(self, run_ids, limit):
        return len(self._record_lookup(range(min(limit, super().count_messages(run_ids, limit)))))

    def _record_lookup(self, rows):
        self.lookup_count += 1
        self.row_count += len(rows)
        return rows


ADMISSION = [
    delete("queuedItems", "q0"),
    insert(make_message("held0", run="next0", is_input=True)),
    insert(make_run("next0", ["held0"])),
]

COMMITS = {
    "root only": ([update()], 0, 0),
    "append": ([insert(make_message("new", run="old"))], 1, 1),
    "a hundred appends": ([insert(make_message(f"new{index}")) for index in range(100)], 1, 0),
    "replace": ([replace(make_message("m0", "longer", run="old"))], 1, 2),
    "admit": (ADMISSION, 1, 1),
    "truncate": ([truncate("messages", "last0")], 2, 4),
    "truncate step by step": ([truncate("messages", f"last{index}") for index in (2, 1, 0)], 2, 6),
    "remove a run": ([truncate("messages", "last0"), delete("runs", "r1")], 3, 8),
}


@pytest.mark.parametrize("size", [5, 500])
@pytest.mark.parametrize("name", COMMITS)
def test_look_ups_do_not_grow_with_the_thread(name, size):
    changes, lookup_count, row_count = COMMITS[name]
    thread = CountingIndex(size)
    thread.commit(*changes)
    assert (thread.lookup_count, thread.row_count) == (lookup_count, row_count)


@pytest.mark.parametrize("changes", [[delete("runs", "old")], [delete("messages", "input")]])
def test_refusal_does_not_scan_messages_of_run(changes):
    thread = CountingIndex(500)
    with pytest.raises(StoreError, match=r"invalid: .*'old'"):
        thread.commit(*changes)
    assert thread.row_count == 2


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        (lambda: [update()] * (planner.MAX_CHANGES + 1), "100,000 changes"),
        (lambda: [insert(make_message("big", "x" * 15 * 2**20))], "15 MiB"),
        (lambda: [insert(make_message(f"big{index}", "x" * 13 * 2**20)) for index in range(5)], "64 MiB"),
    ],
)
def test_commit_exceeding_limit_is_refused(changes, reason):
    with pytest.raises(StoreError, match=f"invalid: .*{reason}"):
        CountingIndex(5).commit(*changes())


def test_updated_at_is_monotonic_when_clock_steps_back():
    thread = planner.new_thread(new_thread(KEY), 5000).thread
    request = make_commit_request(thread, acquire("l", ttl_ms=1))
    planned_root = plan_commit(thread, request, 0, RowIndex()).thread
    assert planned_root["updatedAt"] == planned_root["lease"]["acquiredAt"] == "1970-01-01T00:00:05.000Z"
    assert "lease" not in thread
