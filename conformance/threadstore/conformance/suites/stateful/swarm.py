"""Swarm testing: each history uses a random subset of features, which finds more bugs than a uniform mix."""

from dataclasses import dataclass
from random import Random

from threadstore.conformance.execution.context import JobContext
from threadstore.conformance.generators.ids import CONFUSABLE_IDS, EDGE_CASE_IDS, SEPARATORS
from threadstore.conformance.generators.random_records import RecordGenerator
from threadstore.conformance.rules import Rule
from threadstore.conformance.support.tags import make_scope_key
from threadstore.schemas import FAMILIES
from threadstore.schemas.values import JsonObject

_VALUE_RULES = {Rule.JSON_FIXED_POINT, Rule.TOLERANT_PAYLOADS}


@dataclass
class SwarmConfiguration:
    """The keys, ids, features and probabilities of one history."""

    keys: list[JsonObject]
    ids: list[str]
    """A small pool that all threads and families share, so that ids collide."""
    families: list[str]
    record_generator: RecordGenerator
    audit_probability: float
    """The probability of a read after a write. A read can hide a bug by filling or flushing a cache."""
    has_stopped_clock: bool
    mutates_after_call: bool
    instance_count: int


def draw_swarm_configuration(random: Random, job_context: JobContext, tag: str) -> SwarmConfiguration:
    """Return a random configuration that avoids broken rules, so that the other rules are still checked."""
    broken_rules, capabilities = job_context.broken_rules, job_context.capabilities
    uses_edge_case_ids = (
        not broken_rules & {Rule.IDENTITY_EXACT, Rule.IDENTITY_SCOPE} and random.random() < 0.25
    )
    ids = random.sample("abcdefghijkl", random.choice((4, 6, 8, 12)))
    if Rule.IDENTITY_EXACT not in broken_rules and random.random() < 0.15:
        # A pool of 4 makes confusable ids collide often.
        ids = list(random.choice(CONFUSABLE_IDS[:3]))[:4]
    if uses_edge_case_ids:
        ids = list(dict.fromkeys([*random.choice(CONFUSABLE_IDS), *random.sample(EDGE_CASE_IDS, 4)]))
    keys = _draw_keys(random, tag, ids if uses_edge_case_ids else [])
    if Rule.IDENTITY_SCOPE in broken_rules:
        keys = keys[:1]
    edge_case_probability = 0 if broken_rules & _VALUE_RULES else random.choice((0, 0.1, 0.5))
    optional_probability = (
        0 if Rule.TOLERANT_PAYLOADS in broken_rules else random.choice((0.05, 0.2, 0.2, 0.5))
    )
    record_generator = RecordGenerator(
        random,
        edge_case_probability=edge_case_probability,
        optional_probability=optional_probability,
        labels=ids[:2],
    )
    record_generator.long_text_probability = (
        0.1 if Rule.LIMITS_RECORD not in broken_rules and random.random() < 0.1 else 0
    )
    return SwarmConfiguration(
        keys=keys,
        ids=ids,
        families=[*FAMILIES, *[random.choice(FAMILIES)] * random.choice((0, 1, 6))],
        record_generator=record_generator,
        audit_probability=random.choice((1, 1, 0.6, 0.2)),
        has_stopped_clock="clock" in capabilities and random.random() < 0.5,
        mutates_after_call=Rule.JSON_DETACHED not in broken_rules and random.random() < 0.15,
        instance_count=random.choice((1, 2, 3))
        if "shared" in capabilities and Rule.SHARED_INSTANCES not in broken_rules
        else 1,
    )


def _draw_keys(random: Random, tag: str, edge_case_ids: list[str]) -> list[JsonObject]:
    main_scope, other_scope = make_scope_key(tag), make_scope_key(tag, random.choice(("b", "ab")))
    thread_ids = edge_case_ids[:4] or [f"t-{tag}", f"t-{tag}-u", f"u-{tag}", f"v-{tag}"]
    other_keys = [(other_scope, thread_ids[0]), *((main_scope, thread_id) for thread_id in thread_ids[1:])]
    if edge_case_ids and len(thread_ids[0]) < 100:
        separator = random.choice(SEPARATORS)
        other_keys += [
            (f"{main_scope}{separator}b", thread_ids[0]),
            (main_scope, f"b{separator}{thread_ids[0]}"),
        ]
    selected_keys = dict.fromkeys(
        [(main_scope, thread_ids[0]), *random.sample(other_keys, random.choice((1, 1, 2, 4)))]
    )
    return [{"scopeKey": scope, "threadId": thread_id} for scope, thread_id in selected_keys]
