"""A thread's three families during a commit, represented as a difference from the stored rows."""

from collections import Counter
from collections.abc import Iterable
from heapq import heappop, heappush

from threadstore.reference.stores.planning.rows import Lookups, Name, Row
from threadstore.schemas import Family, StoreError


class Draft:
    """The rows that a commit has written and removed so far."""

    def __init__(self, lookups: Lookups, names: Iterable[Name]) -> None:
        self._lookups = lookups
        self._stored: dict[Name, Row | None] = {}
        self._truncate_positions: dict[Family, int] = {}
        self._written_heaps: dict[Family, list[tuple[int, str]]] = {}
        """A max-heap of the written positions, for each family that has been truncated."""
        self.removed: dict[Name, Row] = {}
        self.written: dict[Name, Row] = {}
        self._fetch_holders(names)

    def find_row(self, family: Family, record_id: str) -> Row | None:
        """Return the current row with `record_id` in `family`, or None."""
        name = (family, record_id)
        if row := self.written.get(name):
            return row
        row = self._get_live_holder(name)
        return row if row and row.family == family else None

    def put_row(self, row: Row) -> None:
        """Record `row` as written."""
        self.written[row.family, row.id] = row
        if row.family in self._written_heaps:
            heappush(self._written_heaps[row.family], (-row.position, row.id))

    def remove_row(self, row: Row) -> None:
        """Record `row` as removed, or discard it if this commit wrote it."""
        name = (row.family, row.id)
        if not self.written.pop(name, None):
            self.removed[name] = row

    def truncate_from(self, first_row: Row) -> None:
        """Remove `first_row` and all later rows. `finish_commit` fetches the stored ones, once per family."""
        family, position = first_row.family, first_row.position
        self._truncate_positions[family] = min(position, self._truncate_positions.get(family, position))
        if family not in self._written_heaps:
            family_rows = (row for row in self.written.values() if row.family == family)
            self._written_heaps[family] = sorted((-row.position, row.id) for row in family_rows)
        heap = self._written_heaps[family]
        while heap and -heap[0][0] >= position:
            name = (family, heappop(heap)[1])
            if (row := self.written.get(name)) and row.position >= position:
                del self.written[name]

    def finish_commit(self, leased_run_id: str | None) -> None:
        """Add the truncated rows to `removed`, and raise `invalid` if the topology is violated."""
        for family, position in self._truncate_positions.items():
            for row in self._lookups.tail(family, position):
                self._stored[family, row.id] = self.removed[family, row.id] = row
        self._check_topology(leased_run_id)

    def _check_topology(self, leased_run_id: str | None) -> None:
        """Check the constraints that involve a written or removed row. The others held before the commit."""
        self._check_names()
        for row in self.written.values():
            if row.family == "messages" and row.run_id and not self.find_row("runs", row.run_id):
                raise _make_topology_error(
                    f"message {row.id!r} names the run {row.run_id!r}, which is not stored"
                )
            if row.family == "runs":
                self._check_inputs(row, row.message_ids)
        if self.removed:
            self._check_removed_inputs()
            self._check_removed_runs()
        # A lease that the commit neither acquired nor could have orphaned was never looked up.
        if (
            leased_run_id
            and ("runs", leased_run_id) in self._stored
            and not self.find_row("runs", leased_run_id)
        ):
            raise _make_topology_error(f"the lease names the run {leased_run_id!r}, which is not stored")

    def _check_names(self) -> None:
        used_names: set[Name] = set()
        for row in self.written.values():
            for name in row.names:
                if name in used_names or self._get_live_holder(name):
                    kind = "run" if name[0] == "runs" else "message"
                    raise _make_topology_error(
                        f"the {kind} id {name[1]!r} would be a duplicate in the thread and its queue"
                    )
                used_names.add(name)

    def _check_inputs(self, run: Row, message_ids: Iterable[str]) -> None:
        for message_id in message_ids:
            message = self.find_row("messages", message_id)
            if not (message and message.is_input and message.run_id == run.id):
                raise _make_topology_error(
                    f"run {run.id!r} lists {message_id!r}, which is not a stored input of that run"
                )

    def _check_removed_inputs(self) -> None:
        run_ids = {row.run_id for row in self.removed.values() if row.is_input and row.run_id}
        self._fetch_holders(("runs", run_id) for run_id in run_ids if ("runs", run_id) not in self._stored)
        for run_id in run_ids:
            if run := self.find_row("runs", run_id):
                self._check_inputs(
                    run, (input_id for input_id in run.message_ids if ("messages", input_id) in self.removed)
                )

    def _check_removed_runs(self) -> None:
        removed_run_ids = [name[1] for name in self.removed if name[0] == "runs" and name not in self.written]
        if removed_run_ids:
            removed_message_counts = Counter(
                row.run_id for row in self.removed.values() if row.family == "messages"
            )
            expected_count = sum(removed_message_counts[run_id] for run_id in removed_run_ids)
            if self._lookups.count_messages(removed_run_ids, expected_count + 1) > expected_count:
                # Three ids keep the message short, as a truncate may remove thousands of runs.
                displayed_ids = ", ".join(map(repr, removed_run_ids[:3])) + (
                    ", ..." if len(removed_run_ids) > 3 else ""
                )
                raise _make_topology_error(
                    f"a stored message would still name a removed run ({displayed_ids})"
                )

    def _get_live_holder(self, name: Name) -> Row | None:
        row = self._stored[name]
        if row is None or (row.family, row.id) in self.removed:
            return None
        return row if row.position < self._truncate_positions.get(row.family, row.position + 1) else None

    def _fetch_holders(self, names: Iterable[Name]) -> None:
        if requested_names := dict.fromkeys(names):
            self._stored.update(requested_names)
            for row in self._lookups.holders(requested_names):
                for name in row.names:
                    self._stored[name] = row


def _make_topology_error(reason: str) -> StoreError:
    return StoreError("invalid", reason)
