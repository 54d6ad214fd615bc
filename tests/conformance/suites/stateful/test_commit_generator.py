from random import Random

from threadstore.conformance import records
from threadstore.conformance.generators.random_records import RecordGenerator
from threadstore.conformance.suites.stateful.commit_generator import CommitGenerator
from threadstore.conformance.suites.stateful.swarm import SwarmConfiguration
from threadstore.reference import model
from threadstore.schemas import FAMILIES, CommitRequest, find_faults

KEY = {"scopeKey": "s", "threadId": "t"}
VERSION = {"threadInstanceId": "i", "revision": 0}
NOW = records.DEFAULT_TIME


def test_generated_commits_are_well_formed_and_mostly_have_intended_validity():
    """Even an invalid commit must be well formed: JSON-RPC cannot send a non-JSON value to a provider."""
    swarm = SwarmConfiguration(
        keys=[KEY],
        ids=list("abcd"),
        families=list(FAMILIES),
        record_generator=RecordGenerator(Random(1), edge_case_probability=0.9, optional_probability=0.5),
        audit_probability=1,
        has_stopped_clock=False,
        mutates_after_call=False,
        instance_count=1,
    )
    generator, state = CommitGenerator(swarm), model.create_state(records.new_thread(KEY), VERSION, NOW)
    accepted_count = refused_count = 0
    for _ in range(500):
        invalid_changes = generator.generate_invalid_commit(state, NOW)
        changes = generator.generate_valid_commit(
            state, NOW, [("replace", "queuedItems"), ("replace", None), (None, None)]
        )
        request = {**KEY, "expectedVersion": VERSION, "changes": invalid_changes + changes}
        assert find_faults(CommitRequest, request) == []
        refused_count += bool(model.apply_commit(state, invalid_changes, NOW)[1])
        next_state, rejections = model.apply_commit(state, changes, NOW)
        if not rejections:
            state, accepted_count = next_state, accepted_count + 1
    assert min(accepted_count, refused_count) > 450
