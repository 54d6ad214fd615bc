"""Translates each intent, a rule of the state machine, into calls that suit the state of its thread."""

from collections.abc import Callable
from random import Random
from typing import Any

from threadstore.conformance import records
from threadstore.conformance.execution.session import Session
from threadstore.conformance.generators import probes
from threadstore.conformance.generators.malformed import make_malformed_change
from threadstore.conformance.oracle.steps import CURRENT_VERSION, InstanceId, Revision, make_version_reference
from threadstore.conformance.rules import Rule
from threadstore.conformance.suites.stateful.client import HistoryClient
from threadstore.conformance.suites.stateful.commit_generator import CommitGenerator
from threadstore.conformance.suites.stateful.edge_cases import EdgeCaseSender
from threadstore.conformance.suites.stateful.swarm import draw_swarm_configuration
from threadstore.conformance.suites.stateful.walks import PageWalker
from threadstore.conformance.support.json_paths import replace_at_path
from threadstore.reference import model
from threadstore.schemas import parse_time
from threadstore.schemas.operations import MAX_TTL_MS
from threadstore.schemas.values import JsonObject

ChangeSpecs = list[tuple[str | None, str | None]]
"""The op and family of each change to generate. None means a random one."""

_MAX_FAMILY_SIZE = 45
"""A larger family is truncated at the next commit, which bounds the cost of audit reads."""


class IntentInterpreter:
    """Executes the intents of one history."""

    def __init__(self, session: Session, random: Random) -> None:
        self._session = session
        self._random = random
        self._swarm = draw_swarm_configuration(random, session.job_context, session.tag)
        self._client = HistoryClient(session, self._swarm)
        self._commit_generator = CommitGenerator(self._swarm)
        self._walker = PageWalker(self._client, self._commit_generator.draw_id, self._interleave_write)
        self._broken_rules = session.job_context.broken_rules

    def get_key(self, choice: int) -> JsonObject:
        """Return the key for `choice`. Half of all choices select the first, so that its history is long."""
        keys = self._swarm.keys
        return keys[choice // 2 % len(keys) if choice % 2 else 0]

    def start_history(self) -> None:
        """Stop the clocks if configured, and populate the first two threads."""
        if self._swarm.has_stopped_clock:
            for scope_key in dict.fromkeys(key["scopeKey"] for key in self._swarm.keys):
                self._client.call("advanceClock", {"scopeKey": scope_key, "ms": 0})
        for key in self._swarm.keys[:2]:
            self._commit_valid_changes(key, [("insert", None)] * self._random.choice((1, 3, 8)))

    def finish_history(self) -> None:
        """Read every thread in full, and list the first scope."""
        for key in self._swarm.keys:
            self._client.audit_thread(key)
        if "list" in self._session.job_context.capabilities:
            self._walker.list_threads(self._swarm.keys[0], randomize=False)

    def _commit_valid_changes(self, key: JsonObject, change_specs: ChangeSpecs) -> None:
        state = self._client.get_or_create_state(key)
        self._commit_generator.allows_short_leases = (
            self._swarm.has_stopped_clock or self._can_wait_for_clock()
        )
        truncations = [
            ("truncate", family) for family, rows in state.families.items() if len(rows) > _MAX_FAMILY_SIZE
        ]
        self._send_changes(
            key,
            self._commit_generator.generate_valid_commit(
                state, self._client.get_current_time(state), [*truncations, *change_specs]
            ),
        )

    def _can_wait_for_clock(self) -> bool:
        """Return whether the clock is fine-grained. Only directed checks wait for a coarse one."""
        observations = self._session.job_context.observations
        return bool(observations.has_fine_clock) and not observations.clock_stalled

    def _send_changes(self, key: JsonObject, changes: list[JsonObject]) -> None:
        self._commit_generator.record_recent_ids(self._client.get_or_create_state(key), changes)
        self._client.commit(key, changes)

    def _check_indexes(self, key: JsonObject) -> None:
        """Sometimes read and probe, because only a filtered read or a later write exposes a stale index."""
        if self._client.draw_boolean(0.3):
            self._walker.read_random_pages(key)
        if self._client.draw_boolean(0.25):
            self._probe_indexes(key)

    def _probe_indexes(self, key: JsonObject) -> None:
        state, recent_ids = (
            self._client.get_or_create_state(key),
            list(dict.fromkeys(self._commit_generator.recent_ids)),
        )
        probe_changes = [
            change for record_id in recent_ids for change in probes.generate_invalid_changes(state, record_id)
        ]
        for change in self._random.sample(probe_changes, min(len(probe_changes), 6)):
            self._client.call("commit", {**key, "expectedVersion": CURRENT_VERSION, "changes": [change]})
        state = self._client.get_or_create_state(key)
        if self._client.draw_boolean(0.3):
            changes = probes.make_id_releases(state)
        else:
            changes = probes.make_id_claims(
                state,
                self._random.sample(recent_ids, min(len(recent_ids), 4)),
                queued=self._client.draw_boolean(0.3),
            )
        if changes:
            self._client.commit(key, changes)

    def _interleave_write(self, key: JsonObject, family: str | None) -> None:
        """Write between two pages of `family`, or of a listing if `family` is None."""
        if family is None and self._client.draw_boolean(0.3):
            self.recreate_thread(key, is_during_walk=True)
        elif family is None:
            self._commit_valid_changes(key, [("updateThread", None)])
        elif self._client.draw_boolean(0.1) and (
            ids := list(self._client.get_or_create_state(key).families[family])
        ):
            self._send_changes(key, [records.truncate(family, ids[0])])
            self._commit_valid_changes(key, [("insert", family)] * 2)
        elif self._client.draw_boolean(0.015):
            self._churn_records(key, family)
        else:
            self._commit_valid_changes(
                key,
                [(op, family) for op in self._random.choices(_INTERLEAVED_OPS, k=self._random.randint(1, 3))],
            )

    def _churn_records(self, key: JsonObject, family: str) -> None:
        """Insert and remove many records, to trigger a provider's compaction, caches and counters."""
        state, record_count = self._client.get_or_create_state(key), self._random.choice((20, 70, 150, 300))
        ids = [f"c{state.inserted + offset}" for offset in range(record_count)]
        self._client.commit(
            key, [records.insert(records.record(family, key, record_id)) for record_id in ids]
        )
        self._walker.read_random_pages(key)
        kept_count = self._random.choice((0, 2))
        removal = (
            [records.delete(family, record_id) for record_id in ids[:-2]]
            if kept_count
            else [records.truncate(family, ids[0])]
        )
        self._client.commit(key, removal)

    def append_records(self, key: JsonObject) -> None:
        """Insert records into one family."""
        family = self._random.choice(self._swarm.families)
        for _ in range(self._random.randint(1, 3)):
            self._commit_valid_changes(key, [("insert", family)] * self._random.choice((1, 1, 2, 4)))
        self._check_indexes(key)

    def replace_records(self, key: JsonObject) -> None:
        """Replace records."""
        for _ in range(self._random.randint(1, 3)):
            self._commit_valid_changes(key, [("replace", None)])
            self._check_indexes(key)

    def remove_records(self, key: JsonObject) -> None:
        """Delete or truncate records, then insert others."""
        family = self._random.choice(self._swarm.families)
        self._commit_valid_changes(key, [(self._random.choice(("delete", "truncate")), family)])
        self._check_indexes(key)
        self._commit_valid_changes(
            key, [("insert", None if self._client.draw_boolean(0.3) else family)] * self._random.randint(1, 3)
        )

    def commit_batch(self, key: JsonObject) -> None:
        """Commit several random changes at once."""
        family = self._random.choice((None, self._random.choice(self._swarm.families)))
        self._commit_valid_changes(key, [(None, family)] * self._random.choice((2, 2, 3, 4, 6, 12)))
        self._check_indexes(key)

    def try_dependent_changes(self, key: JsonObject) -> None:
        """Commit changes that depend on earlier changes of the same commit."""
        family = self._random.choice(self._swarm.families)
        for _ in range(4):
            self._client.commit(
                key,
                self._commit_generator.generate_dependent_changes(
                    self._client.get_or_create_state(key), family
                ),
            )

    def update_root(self, key: JsonObject) -> None:
        """Update fields of the root, and sometimes list the scope."""
        for _ in range(self._random.randint(1, 3)):
            self._commit_valid_changes(key, [("updateThread", None)] * self._random.choice((1, 1, 2, 3)))
        if "list" in self._session.job_context.capabilities and self._client.draw_boolean(0.4):
            self._walker.list_threads(key)

    def use_lease(self, key: JsonObject) -> None:
        """Commit valid and invalid lease changes, mixed with other changes."""
        for _ in range(self._random.randint(2, 5)):
            state = self._client.get_or_create_state(key)
            if self._client.draw_boolean(0.4):
                changes = [
                    self._commit_generator.generate_change(
                        state, self._client.get_current_time(state), "lease", unconstrained=True
                    )
                ]
                changes += self._commit_generator.generate_valid_commit(
                    state, self._client.get_current_time(state), [(None, None)] * self._random.randrange(2)
                )
                self._send_changes(key, changes[:: self._random.choice((1, -1))])
            else:
                change_specs: ChangeSpecs = [("lease", None)] * self._random.choice((1, 1, 2, 3))
                change_specs += [(None, None)] * self._random.choice((0, 0, 1, 2))
                self._commit_valid_changes(key, self._random.sample(change_specs, len(change_specs)))
            if self._swarm.has_stopped_clock and self._client.draw_boolean(0.4):
                self.pass_time(key)

    def pass_time(self, key: JsonObject) -> None:
        """Advance the clock or wait for it to tick, then commit."""
        state = self._client.get_or_create_state(key)
        if self._swarm.has_stopped_clock:
            advance_ms = self._random.choice((0, 1, 1000, MAX_TTL_MS))
            if (lease := state.root.get("lease")) and self._client.draw_boolean(0.8):
                advance_ms = (
                    parse_time(lease["expiresAt"])
                    - parse_time(self._client.get_current_time(state))
                    + self._random.randint(-1, 1)
                )
            self._client.call(
                "advanceClock", {"scopeKey": key["scopeKey"], "ms": min(max(advance_ms, 0), MAX_TTL_MS)}
            )
        elif self._can_wait_for_clock():
            self._session.call("awaitTick", key)
        self._commit_valid_changes(key, [(None, None)])

    def queue_and_admit(self, key: JsonObject) -> None:
        """Queue an item and admit one."""
        if not self._client.get_or_create_state(key).families["queuedItems"] or self._client.draw_boolean(
            0.5
        ):
            self._commit_valid_changes(key, [("insert", "queuedItems")])
        if self._client.draw_boolean(0.3):
            self._commit_valid_changes(key, [(None, None)])
        state = self._client.get_or_create_state(key)
        if not (queue := state.get_records("queuedItems")):
            return
        item, runs = self._random.choice(queue), state.get_records("runs")
        changes = records.admit(item, self._random.choice(runs) if runs and item["mode"] == "steer" else None)
        if self._client.draw_boolean(0.3):
            self._random.shuffle(changes)
        if self._client.draw_boolean(0.4):  # commit a subset of the admission's changes first
            self._send_changes(
                key, self._random.sample(changes, self._random.choice((1, 1, len(changes) - 1)))
            )
        self._send_changes(key, changes)
        self._check_indexes(key)

    def stream_message(self, key: JsonObject) -> None:
        """Replace one open message repeatedly, then mark it committed."""
        state = self._client.get_or_create_state(key)
        if not state.families["runs"]:
            return self._commit_valid_changes(key, [("insert", "runs")])
        record_id = self._commit_generator.draw_unused_id(state.families["messages"])
        envelope = records.message(
            key, record_id, next(reversed(state.families["runs"])), producer="model", status="open"
        )
        self._send_changes(key, [records.insert(envelope)])
        for length in range(1, self._random.randint(2, 5)):
            envelope = replace_at_path(
                envelope, ("message", "parts"), [records.text_part("w" * length)] * self._random.randint(0, 2)
            )
            self._send_changes(key, [records.replace(envelope)])
        return self._send_changes(
            key,
            [
                records.replace(
                    replace_at_path(envelope, ("message", "metadata", "pai", "status"), "committed")
                )
            ],
        )

    def make_rejected_commits(self, key: JsonObject) -> None:
        """Send well-formed commits that the model rejects."""
        for _ in range(self._random.randint(1, 3)):
            state = self._client.get_or_create_state(key)
            self._send_changes(
                key,
                self._commit_generator.generate_invalid_commit(state, self._client.get_current_time(state)),
            )
        self._check_indexes(key)

    def send_stale_write(self, key: JsonObject) -> None:
        """Send a commit or a delete with a wrong `expectedVersion`."""
        if Rule.VERSION_CONFLICT in self._broken_rules:
            return self._walker.read_random_pages(key)
        random, state = self._random, self._client.get_or_create_state(key)
        other_key = random.choice(self._swarm.keys)
        other_key_pair = other_key["scopeKey"], other_key["threadId"]
        wrong_version = random.choice(
            [
                make_version_reference(revision=Revision(offset=random.choice((-1, -1, -2, -5, 1, 2)))),
                make_version_reference(InstanceId(lives_back=random.randint(1, 2))),
                make_version_reference(InstanceId(lives_back=1), Revision(lives_back=1)),
                make_version_reference(
                    InstanceId(of=other_key_pair), random.choice((Revision(), Revision(of=other_key_pair)))
                ),
                make_version_reference(InstanceId(spelling="swapcase")),
            ]
        )
        if self._client.draw_boolean(0.25):
            return self._client.call_and_audit("deleteThread", {**key, "expectedVersion": wrong_version})
        now = self._client.get_current_time(state)
        sent_changes = [
            call.step.request["changes"]
            for call in self._session.calls[-6:]
            if call.step.op == "commit"
            and call.request["threadId"] == key["threadId"]
            and call.request["scopeKey"] == key["scopeKey"]
        ]
        change_factories: list[Callable[[], Any]] = [
            lambda: self._commit_generator.generate_valid_commit(state, now, [(None, None)]),
            lambda: self._commit_generator.generate_invalid_commit(state, now),
            lambda: [self._commit_generator.generate_change(state, now, "lease", unconstrained=True)],
            lambda: self._commit_generator.generate_valid_commit(state, now, [(None, None)]) * 2,
            lambda: (
                sent_changes[-1] if sent_changes else [records.update()]
            ),  # as a client that retries would
        ]
        return self._client.commit(key, random.choice(change_factories)(), wrong_version)

    def make_malformed_write(self, key: JsonObject) -> None:
        """Send a malformed commit and invalid queries, then the valid commit."""
        state = self._client.get_or_create_state(key)
        changes = self._commit_generator.generate_valid_commit(
            state, self._client.get_current_time(state), [(None, None)] * self._random.randint(1, 3)
        )
        if not self._broken_rules & {Rule.VALIDATE_SHAPE, Rule.VALIDATE_QUEUED, Rule.VALIDATE_PARTS}:
            change_index = self._random.randrange(len(changes))
            malformed_change = make_malformed_change(changes[change_index], self._random)
            self._client.commit(key, replace_at_path(changes, (change_index,), malformed_change))
            if self._client.draw_boolean(0.3):
                update = self._swarm.record_generator.generate_update()
                self._client.commit(key, [{**update, "unset": list(update.get("set", ()))[-1:]}])
        self._walker.send_invalid_queries(key)
        self._send_changes(key, changes)

    def recreate_thread(self, key: JsonObject, *, is_during_walk: bool = False) -> None:
        """Delete the thread, make calls on its key, and usually create it again."""
        self._client.get_or_create_state(key)
        if self._client.draw_boolean(0.3):
            self._client.create_thread(key)
        self._client.call_and_audit("deleteThread", {**key, "expectedVersion": CURRENT_VERSION})
        if self._client.draw_boolean(0.3):
            self._client.commit(key, [records.update(status="running")])
        if self._client.draw_boolean(0.3):
            self._walker.read_random_pages(key)
        if "list" in self._session.job_context.capabilities and not is_during_walk:
            self._walker.list_threads(key, randomize=self._client.draw_boolean(0.6))
        if self._client.draw_boolean(0.8) and Rule.VERSION_INCARNATION not in self._broken_rules:
            self._commit_valid_changes(key, [(None, None)] * self._random.randint(1, 4))
            self._check_indexes(key)

    def read_pages(self, key: JsonObject) -> None:
        """Send random queries."""
        for _ in range(self._random.randint(2, 5)):
            self._walker.read_random_pages(key)

    def walk_pages(self, key: JsonObject) -> None:
        """Walk the pages of one family, first inserting records if too few match."""
        family = self._random.choice(("messages", "messages", *self._swarm.families))
        query = self._walker.generate_query(key, family, (1, 1, 2, 3))
        state = self._client.get_or_create_state(key)
        self._commit_generator.preferred_query = query
        if len(model.select_rows(state, family, query)) < 4:
            self._commit_valid_changes(key, [("insert", family)] * 7)
        self._walker.walk_pages(key, family, query)
        self._commit_generator.preferred_query = {}

    def list_threads(self, key: JsonObject) -> None:
        """Walk listings, or pages if the provider lacks the `list` capability."""
        if "list" not in self._session.job_context.capabilities:
            return self.walk_pages(key)
        for thread_key in self._swarm.keys:
            self._client.get_or_create_state(thread_key)
        if self._client.draw_boolean(0.3) and Rule.IDENTITY_SCOPE not in self._broken_rules:
            self._add_siblings(key)
        for _ in range(2):
            self._walker.list_threads(key)
        return None

    def _add_siblings(self, key: JsonObject) -> None:
        """Create threads that match the same filters, so that a filtered listing has several pages."""
        root = self._client.get_or_create_state(key).root
        filter_fields = {field: root.get(field, root["agent"]) for field in model.LIST_FILTERS[1:]}
        for _ in range(3 if len(self._swarm.keys) < 8 else 0):
            self._swarm.keys.append({**key, "threadId": f"s{len(self._swarm.keys)}-{self._session.tag}"})
            self._client.call_and_audit(
                "createThread", records.new_thread(self._swarm.keys[-1], **filter_fields)
            )

    def inject_edge_cases(self, key: JsonObject) -> None:
        """Send edge cases, or a plain batch of changes."""
        if self._client.draw_boolean(0.5):
            EdgeCaseSender(self._client, self._walker).send_edge_cases(key)
        else:
            self.commit_batch(key)

    def reopen_provider(self, key: JsonObject) -> None:
        """Commit, on rare occasions after reopening the provider, which can be slow."""
        if (
            not self._swarm.has_stopped_clock
            and self._session.job_context.may_reopen
            and Rule.DURABLE_CRASH not in self._broken_rules
            and self._client.draw_boolean(
                0.25 if self._session.job_context.target.takes_python_values else 0.03
            )
        ):
            self._session.call("reopen", {})
        self._commit_valid_changes(key, [(None, None)] * 2)
        self._check_indexes(key)


_INTERLEAVED_OPS = ("insert", "insert", "replace", "delete", "truncate")
