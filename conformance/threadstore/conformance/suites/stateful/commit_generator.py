"""Generates commits against the model: valid ones, and ones with a single fault."""

from collections import Counter, deque
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from threadstore.conformance import records
from threadstore.conformance.generators.probes import generate_invalid_changes, list_record_ids
from threadstore.conformance.records import HOUR_MS, key_of
from threadstore.conformance.suites.stateful.swarm import SwarmConfiguration
from threadstore.conformance.support.json_paths import get_at_path, iterate_leaves, replace_at_path
from threadstore.reference import model
from threadstore.reference.model import State, get_changed_id, get_pai_metadata
from threadstore.schemas import Envelope, QueuedItem, Run, find_faults
from threadstore.schemas.operations import MAX_TTL_MS
from threadstore.schemas.values import JsonObject

_DEFINITIONS = {"messages": Envelope, "runs": Run, "queuedItems": QueuedItem}
_FAMILY_OPS = ("insert", "insert", "insert", "replace", "replace", "delete", "truncate")
_LEASE_OPS = ("acquireLease", "renewLease", "releaseLease", "requireLease")
_WEIGHTED_OPS = (*_FAMILY_OPS * 2, "updateThread", "updateThread", "lease", "lease")


class CommitGenerator:
    """Generates the changes of one history, biased towards recently used ids."""

    def __init__(self, swarm: SwarmConfiguration) -> None:
        self._swarm = swarm
        self._record_generator = swarm.record_generator
        self._random = swarm.record_generator.random
        self.recent_ids: deque[str] = deque(swarm.ids[:1], maxlen=8)
        """Ids that were recently written, removed or refused, which are likeliest to expose a stale index."""
        self._id_counter = 0
        self._fault_counts: Counter[tuple[str, ...]] = Counter()
        self.allows_short_leases = False
        self.preferred_query: JsonObject = {}
        """A query that most generated messages should match."""

    def _draw_boolean(self, probability: float) -> bool:
        return self._random.random() < probability

    def draw_id(self) -> str:
        """Return a recent id or one from the swarm's pool."""
        return self._random.choice(self.recent_ids if self._draw_boolean(0.4) else self._swarm.ids)

    def draw_unused_id(self, *used_ids: object) -> str:
        """Return an id that is in none of `used_ids`."""
        for _ in range(3):
            record_id = self.draw_id()
            if not any(record_id in container for container in used_ids):  # type: ignore[operator]
                return record_id
        self._id_counter += 1
        return f"n{self._id_counter * 7 % 1009}"

    def _choose_id(self, ids: list[str]) -> str:
        """Return one of `ids`, biased towards the first, the last and the recent ones."""
        recent_ids = [record_id for record_id in self.recent_ids if record_id in ids]
        return self._random.choice(self._random.choice((ids, ids, ids[-1:], ids[:1], recent_ids or ids)))

    def list_stored_ids(self, state: State) -> list[str]:
        """Return the recent ids, and the ids in the last records of each family."""
        stored_ids = [
            record_id
            for family, rows in state.families.items()
            for row in list(rows.values())[-6:]
            for record_id in list_record_ids(family, row.record)
        ]
        return [*self.recent_ids, *stored_ids]

    def record_recent_ids(self, state: State, changes: list[JsonObject]) -> None:
        """Add the ids that a sample of `changes` affects to `recent_ids`."""
        for change in self._random.sample(changes, min(3, len(changes))):
            if "family" in change:
                rows = state.families[change["family"]]
                old_row = rows.get(get_changed_id(change))
                last_row = rows[next(reversed(rows))] if old_row and change["op"] == "truncate" else None
                for record in filter(
                    None, (last_row and last_row.record, old_row and old_row.record, change.get("record"))
                ):
                    self.recent_ids.extend(list_record_ids(change["family"], record))

    def generate_change(
        self,
        state: State,
        now: str,
        op: str | None = None,
        family: str | None = None,
        *,
        unconstrained: bool = False,
    ) -> JsonObject:
        """Return a change that applies to `state`. If `unconstrained`, its ids may conflict with `state`."""
        op = op or self._random.choice(_WEIGHTED_OPS)
        if op == "updateThread":
            return self._record_generator.generate_update()
        if op == "lease":
            return self._generate_lease_change(state, now, unconstrained=unconstrained)
        family = family or self._random.choice(self._swarm.families)
        rows = state.families[family]
        if op == "insert" or not (rows or unconstrained):
            used_ids = (
                rows,
                _list_queued_message_ids(state) if family == "messages" else _list_queued_run_ids(state),
            )
            record_id = (
                self.draw_id()
                if unconstrained and self._draw_boolean(0.5)
                else self.draw_unused_id(*used_ids[: 1 if unconstrained else 2])
            )
            return records.insert(self.generate_record(state, family, record_id, unconstrained=unconstrained))
        record_id = (
            self.draw_id()
            if not rows or (unconstrained and self._draw_boolean(0.3))
            else self._choose_id(list(rows))
        )
        if op != "replace":
            return (
                records.delete(family, record_id) if op == "delete" else records.truncate(family, record_id)
            )
        new_record = self.generate_record(state, family, record_id, unconstrained=unconstrained)
        return records.replace(
            self._make_replacement(family, rows[record_id].record, new_record)
            if record_id in rows
            else new_record
        )

    def generate_record(
        self, state: State, family: str, record_id: str, *, unconstrained: bool = False
    ) -> JsonObject:
        """Return a record of `family`. If `unconstrained`, its references may be invalid."""
        random, key = self._random, key_of(state.root)
        messages, runs = state.families["messages"], state.families["runs"]
        if family == "messages":
            run_id = (
                None if self._draw_boolean(0.3) else self._draw_run_id(state, unconstrained=unconstrained)
            )
            preferred_query = self.preferred_query if self._draw_boolean(0.7) else {}
            envelope = self._record_generator.generate_message(
                key, record_id, preferred_query.get("runId", run_id), is_input=self._draw_boolean(0.4)
            )
            if preferred_query.get("view", "raw") != "raw":
                envelope["visibility"][preferred_query["view"]] = True
            return envelope
        if family == "runs":
            run_message_ids = [
                message_id
                for message_id, row in messages.items()
                if get_pai_metadata(row.record).get("runId") == record_id
            ]
            input_ids = [
                message_id
                for message_id in run_message_ids
                if unconstrained or get_pai_metadata(messages[message_id].record)["relation"] == "input"
            ]
            input_ids = random.sample(
                input_ids, random.randint(0, len(input_ids)) if self._draw_boolean(0.3) else len(input_ids)
            )
            extra_ids = [self.draw_id()] if unconstrained and self._draw_boolean(0.5) else []
            return self._record_generator.generate_run(
                key, record_id, list(dict.fromkeys(input_ids + extra_ids))
            )
        other_items = [item for item in state.get_records(family) if item["queueItemId"] != record_id]
        used_ids = {
            *messages,
            *(envelope["message"]["id"] for item in other_items for envelope in item["messages"]),
        }
        message_ids: list[str] = []
        for _ in range(random.choice((1, 1, 2, 3))):
            message_ids.append(
                self.draw_id()
                if unconstrained and self._draw_boolean(0.3)
                else self.draw_unused_id(used_ids, message_ids)
            )
        run_id = (
            self.draw_id()
            if unconstrained and self._draw_boolean(0.5)
            else self.draw_unused_id(runs, [item["runId"] for item in other_items])
        )
        return self._record_generator.generate_queued_item(key, record_id, run_id, message_ids)

    def _draw_run_id(self, state: State, *, unconstrained: bool) -> str | None:
        runs = list(state.families["runs"])
        if unconstrained and self._draw_boolean(0.5):
            return self.draw_id()
        return self._choose_id(runs) if runs else (self.draw_id() if self._draw_boolean(0.3) else None)

    def _make_replacement(self, family: str, old_record: JsonObject, new_record: JsonObject) -> JsonObject:
        """Return `new_record`, or `old_record` with at most one field changed, for providers that diff."""
        if self._draw_boolean(0.4):
            return new_record
        if self._draw_boolean(0.15):
            return old_record
        paths = [path[: self._random.randint(1, 5)] for path, _ in iterate_leaves(new_record)]
        for path in self._random.sample(paths, 6):
            with suppress(LookupError, TypeError, AttributeError):
                modified_record: JsonObject = replace_at_path(old_record, path, get_at_path(new_record, path))
                if (
                    "parts" not in path[:-1]
                    and modified_record != old_record
                    and not find_faults(_DEFINITIONS[family], modified_record)
                ):
                    return modified_record
        return new_record

    def _generate_lease_change(self, state: State, now: str, *, unconstrained: bool) -> JsonObject:
        random, live_lease = self._random, model.get_live_lease(state.root, now)
        op = random.choice(_LEASE_OPS if unconstrained else _LEASE_OPS[1:] if live_lease else _LEASE_OPS[:1])
        current_lease_id = state.root.get("lease", {}).get("leaseId")
        lease_id = (
            current_lease_id
            if current_lease_id and ((live_lease and not unconstrained) or self._draw_boolean(0.5))
            else self.draw_id()
        )
        ttl_ms: Any = random.choice((2 * HOUR_MS, 3 * HOUR_MS + 1, 5 * HOUR_MS + 999, MAX_TTL_MS))
        if self.allows_short_leases and self._draw_boolean(0.5):
            ttl_ms = random.choice((1, 2, 999, 1000, 30_001)) if self._swarm.has_stopped_clock else 1
        ttl_ms = float(ttl_ms) if self._draw_boolean(0.05) else ttl_ms
        if op == "acquireLease":
            return records.acquire(
                lease_id,
                ttl_ms,
                self._draw_run_id(state, unconstrained=unconstrained) if self._draw_boolean(0.6) else None,
            )
        return records.renew(lease_id, ttl_ms) if op == "renewLease" else {"op": op, "leaseId": lease_id}

    def generate_valid_commit(
        self, state: State, now: str, change_specs: list[tuple[str | None, str | None]]
    ) -> list[JsonObject]:
        """Return a change for each op and family in `change_specs`, then changes that repair the topology."""
        changes: list[JsonObject] = []
        for op, family in change_specs:
            changes.append(self.generate_change(state, now, op, family))
            state = model.apply_changes(state, changes[-1:], now)[0]
        for _ in range(3 if changes else 0):
            if not any(model.check_topology(state)):
                break
            repairs = list(self._generate_repairs(state))
            changes += repairs
            state = model.apply_changes(state, repairs, now)[0]
        return changes

    def _generate_repairs(self, state: State) -> Iterator[JsonObject]:
        key, messages, runs = key_of(state.root), state.families["messages"], state.families["runs"]
        leased_run_id = state.root.get("lease", {}).get("runId")
        referenced_run_ids = {
            get_pai_metadata(row.record).get("runId"): None for row in messages.values()
        } | {leased_run_id: None}
        for run_id in referenced_run_ids:
            if run_id is None or run_id in runs:
                continue
            if run_id == leased_run_id or self._draw_boolean(0.5):
                yield records.insert(self.generate_record(state, "runs", run_id))
                continue
            for message_id, row in messages.items():
                if get_pai_metadata(row.record).get("runId") == run_id:
                    yield (
                        records.delete("messages", message_id)
                        if self._draw_boolean(0.6)
                        else records.replace(self._record_generator.generate_message(key, message_id))
                    )
        for run_id, row in runs.items():
            metadata_by_id = {
                message_id: get_pai_metadata(messages[message_id].record)
                for message_id in row.record["inputMessageIds"]
                if message_id in messages
            }
            input_ids = [
                message_id
                for message_id, pai_metadata in metadata_by_id.items()
                if (pai_metadata["relation"], pai_metadata.get("runId")) == ("input", run_id)
            ]
            if input_ids != row.record["inputMessageIds"]:
                yield records.replace({**row.record, "inputMessageIds": input_ids})
        used_run_ids, used_message_ids = set(runs), set(messages)
        for item in state.get_records("queuedItems"):
            message_ids = [envelope["message"]["id"] for envelope in item["messages"]]
            if item["runId"] in used_run_ids or len(set(message_ids) - used_message_ids) < len(message_ids):
                yield records.delete("queuedItems", item["queueItemId"])
            else:
                used_run_ids.add(item["runId"])
                used_message_ids.update(message_ids)

    def generate_dependent_changes(self, state: State, family: str) -> list[JsonObject]:
        """Return changes to the last records of `family`, each of which depends on the earlier ones."""
        ids, changes = list(state.families[family])[-2:], []
        candidate_ids = [*ids, *(f"t{state.inserted + offset}" for offset in range(3))]
        for _ in range(self._random.randint(3, 8)):
            record_id = self._random.choice(candidate_ids)
            op = (
                self._random.choice(("replace", "delete", "truncate", "truncate"))
                if record_id in ids
                else "insert"
            )
            if op in ("insert", "replace"):
                plain_record = records.record(family, key_of(state.root), record_id)
                parent_path = ("message", "metadata", "pai") if family == "messages" else ()
                changes.append(
                    {
                        **records.insert(
                            replace_at_path(
                                plain_record,
                                (*parent_path, "createdAt"),
                                self._record_generator.generate_time(),
                            )
                        ),
                        "op": op,
                    }
                )
                ids += [record_id] * (op == "insert")
            elif op == "delete":
                changes.append(records.delete(family, ids.pop(ids.index(record_id))))
            else:
                changes.append(records.truncate(family, record_id))
                del ids[ids.index(record_id) :]
        return changes

    def generate_invalid_commit(self, state: State, now: str) -> list[JsonObject]:
        """Return an invalid commit, preferring a single fault of the least used kind."""
        valid_changes = self.generate_valid_commit(
            state, now, [(None, None)] * self._random.choice((0, 1, 1, 1, 2, 4))
        )
        state = model.apply_changes(state, valid_changes, now)[0] if valid_changes else state
        self.record_recent_ids(state, valid_changes)
        probe_changes = list(
            generate_invalid_changes(state, self._random.choice(self.list_stored_ids(state)))
        )
        sampled_probes = (
            self._random.sample(probe_changes, min(2, len(probe_changes))) if self._draw_boolean(0.5) else []
        )
        candidates: list[tuple[bool, int, int, tuple[str, ...], JsonObject, State]] = []
        for change in sampled_probes or [
            self.generate_change(state, now, unconstrained=True) for _ in range(4)
        ]:
            next_state, rejections = model.apply_commit(state, [change], now)
            if rejections:
                fault_kind: tuple[str, ...] = (
                    change["op"],
                    change.get("family", ""),
                    rejections[0].rule,
                    rejections[0].reason[-12:],
                )
                candidates.append(
                    (
                        len(rejections) > 1,
                        self._fault_counts[fault_kind],
                        len(candidates),
                        fault_kind,
                        change,
                        next_state,
                    )
                )
        if not candidates:
            return [
                *valid_changes,
                records.delete(self._random.choice(self._swarm.families), "never-inserted"),
            ]
        *_, fault_kind, change, next_state = min(candidates)
        self._fault_counts[fault_kind] += 1
        return [
            *valid_changes,
            change,
            *([self.generate_change(next_state, now)] if self._draw_boolean(0.25) else []),
        ]


def _list_queued_message_ids(state: State) -> list[str]:
    return [
        envelope["message"]["id"]
        for item in state.get_records("queuedItems")
        for envelope in item["messages"]
    ]


def _list_queued_run_ids(state: State) -> list[str]:
    return [item["runId"] for item in state.get_records("queuedItems")]
