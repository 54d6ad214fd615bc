"""The registry of the contract's rules. Rule ids are public and stable."""

from enum import Flag, StrEnum, auto
from fnmatch import fnmatchcase
from typing import Literal, Self

from threadstore.conformance.support.errors import SetupError
from threadstore.conformance.support.suggestions import suggest_name

Basis = Literal["M", "M+", "K"]

BASES: dict[Basis, str] = {
    "M": "PAI's data model states it",
    "M+": "the model states the guarantee, and this kit fixes the details",
    "K": "this kit fills a gap",
}


class Trait(Flag):
    """The properties of a rule that determine how the suites check it."""

    NONE = 0
    STATEFUL = auto()
    """Its directed checks depend on earlier writes, so they are repeated across the instances of a shared store."""
    RACE = auto()
    """A race can violate it. One run may miss a race, so its waiver is never reported as unnecessary."""
    OUTSIDE_HISTORIES = auto()
    """Generated histories exercise it only incidentally, so its verdict depends on its own checks."""
    SPECIAL_INPUT = auto()
    """Only unusual requests can violate it. Races send none, so no race failure is attributed to it."""
    SIZE = auto()
    """It demands that large requests succeed, so `unavailable` for such a request can break it."""
    PYTHON_ONLY = auto()
    """It concerns Python values, and does not apply over the wire."""


class Rule(StrEnum):
    """One requirement of the contract. Each row has its id, basis, traits, text and any capability it needs.

    A rule is equal to its id, so it can be used wherever a report or an option has the id.
    """

    basis: Basis
    traits: Trait
    text: str
    capability: str | None

    def __new__(
        cls, rule_id: str, basis: Basis, traits: Trait, text: str, capability: str | None = None
    ) -> Self:
        rule = str.__new__(cls, rule_id)
        rule._value_ = rule_id
        rule.basis, rule.traits, rule.text, rule.capability = basis, traits, text, capability
        return rule

    @property
    def id(self) -> str:
        """The id as a plain string, such as `order.replace`."""
        return self.value

    @property
    def area(self) -> str:
        """The part of the id before the dot."""
        return self.id.partition(".")[0]

    # fmt: off
    IDENTITY_SCOPE = "identity.scope", "M", Trait.NONE, "A record lives under its scope key and thread id. Nothing done under one key reveals or alters what is under another."
    IDENTITY_EXACT = "identity.exact", "K", Trait.SPECIAL_INPUT, "Every valid id can be used, and two ids are the same only if all their code points are."
    IDENTITY_CHILDREN = "identity.children", "K", Trait.NONE, "An id stands once in one family of one thread, and a second insert of it is `invalid`. Another family or thread may use the same id."
    THREAD_CREATE = "thread.create", "K", Trait.STATEFUL, "A new thread holds the request's fields, status `idle` and three zero token counts. It has no lease, error or children, and both its times are now. The provider picks the first revision and does not check `parentThreadId`. Creating it again is `already_exists` and changes nothing."
    THREAD_UPDATE = "thread.update", "K", Trait.STATEFUL, "`set` swaps each field that it names, whole. `unset` removes a field, whether or not it was there. All other fields stay: the provider does not sum usage or derive status from the lease."
    THREAD_DELETE = "thread.delete", "K", Trait.STATEFUL, "Deleting a thread removes its root and its three families, under any lease. Threads that call it their parent remain."
    VERSION_ADVANCE = "version.advance", "M+", Trait.STATEFUL | Trait.RACE, "Every successful commit raises the revision by exactly 1 and sets `updatedAt` to now, even when it changes nothing else. It returns the root as a read would. A read changes nothing."
    VERSION_CONFLICT = "version.conflict", "M", Trait.STATEFUL | Trait.RACE, "A commit or delete needs both the instance id and the revision of `expectedVersion` to match. When both do, it is never a conflict. When they do not, a well-formed request gets `version_conflict` whatever its changes are."
    VERSION_INCARNATION = "version.incarnation", "M", Trait.STATEFUL | Trait.RACE, "A key that is deleted and created again gets a `threadInstanceId` it has never had, and keeps nothing from before."
    ATOMIC_REJECTED = "atomic.rejected", "M", Trait.STATEFUL, "A refusal with any code but `unavailable` leaves everything as it was, and the store goes on working."
    ATOMIC_SEQUENCE = "atomic.sequence", "K", Trait.STATEFUL, "The changes of a commit apply one after another, and each sees the earlier ones. Only the outcome has to satisfy the topology."
    ORDER_INSERT = "order.insert", "M+", Trait.STATEFUL, "A family is read in the order of its inserts, regardless of ids and timestamps. A record that is deleted and inserted again comes last."
    ORDER_REPLACE = "order.replace", "M+", Trait.STATEFUL, "A replaced record keeps its position and none of its old value. Any valid record with its id can replace it. Replacing an id that the family lacks is `invalid`."
    ORDER_REMOVE = "order.remove", "M+", Trait.STATEFUL, "Delete and truncate take exactly the records they name from that one family, hidden ones included, and leave the rest in order. Naming an id that the family lacks is `invalid`."
    VISIBILITY_VIEWS = "visibility.views", "M", Trait.STATEFUL, "The `raw` view has every message. The `transcript` and `context` views have those whose flag of that name is true at present. The flags may be paired in all four ways."
    VISIBILITY_RUN = "visibility.run", "M", Trait.STATEFUL, "A query's `runId` keeps only the messages of the view whose facts carry that run id at present."
    READ_SELECTIVE = "read.selective", "M", Trait.NONE, "A read returns the pages it was asked for and no others. For a missing thread it returns `thread: null` without pages, or `invalid_token` if it was given a token."
    READ_SNAPSHOT = "read.snapshot", "M", Trait.RACE, "The root and every page of one read show the same committed version."
    PAGE_COMPLETE = "page.complete", "M+", Trait.STATEFUL, "A walk along `nextToken` gives every selected record once, in the requested order. A page holds at most `limit` items, and at least one while any remain. It carries a token whenever records remain; when none do, only a full page may carry one."
    PAGE_BOUND = "page.bound", "M+", Trait.STATEFUL | Trait.RACE, "A token belongs to one key, incarnation, family, view, run id and order. Used with any other, or if it is plainly not a token, it gets `invalid_token`. It still works when a default is spelled out or when it is used again. With a different limit it works or gets `invalid_token`."
    PAGE_MOVING = "page.moving", "K", Trait.STATEFUL | Trait.RACE, "Once the thread has changed, a token gets `invalid_token` or resumes at the place in insert order of the last record returned, even if that record has gone. Later inserts come after that place. So never reuse a position (`max + 1` does, after a truncate), or else bind tokens to the revision."
    TOPOLOGY_MESSAGES = "topology.messages", "M+", Trait.STATEFUL, "A message id stands once among a thread's stored and queued messages taken together. A run id in the facts of a stored message names a stored run."
    TOPOLOGY_RUNS = "topology.runs", "M+", Trait.STATEFUL, "Every id in a run's `inputMessageIds` names a stored message whose relation is `input` and whose run is that run. A `run` lease names a stored run, even after it expires. Other references go unchecked."
    TOPOLOGY_QUEUE = "topology.queue", "M+", Trait.STATEFUL, "The `runId` of a queued item differs from that of every stored run and every other item."
    ADMISSION_ATOMIC = "admission.atomic", "M", Trait.STATEFUL | Trait.RACE, "Admission is an ordinary commit that deletes the queued item, inserts its messages, inserts its run (or, to steer, replaces the active run) and updates the root. The messages end the transcript, and no reader finds them in both places or in neither."
    LEASE_EXCLUSIVE = "lease.exclusive", "M+", Trait.STATEFUL | Trait.RACE, "A thread holds one lease at most, and acquiring while one is live is `lease_held`. Acquiring sets `acquiredAt` to now and `expiresAt` to now plus `ttlMs`, and takes the place of an expired lease."
    LEASE_EXPIRY = "lease.expiry", "M+", Trait.STATEFUL, "A lease is live exactly while now is before `expiresAt`. After that it stays in the root until another replaces it."
    LEASE_HOLDER = "lease.holder", "M+", Trait.STATEFUL, "Renewing changes only `expiresAt`, to now plus `ttlMs`, even if that is earlier. Releasing removes the lease. Either is `lease_lost` unless it names the live lease; an expired one is cleared by acquiring and releasing in one commit."
    LEASE_FENCE = "lease.fence", "K", Trait.STATEFUL, "A commit with `requireLease` is `lease_lost` unless it names the live lease. A commit without a lease change goes through whoever holds the lease."
    LEASE_CLOCK = "lease.clock", "M+", Trait.STATEFUL | Trait.RACE, "Now comes from the provider's clock, once per operation, and for a write only after it has sole access to the thread. `observedAt` comes from the same clock. If the clock is behind the thread's `updatedAt`, a commit takes that as now, so `updatedAt` never goes back."
    JSON_FIXED_POINT = "json.fixed-point", "M", Trait.NONE, "Outside `json.edge`, every Json value is read back equal, and what was read can be written back with no effect. That covers all text, all keys (empty, `$a`, `a.b`, `__proto__`), empty containers, null, strings that resemble dates or JSON, all finite doubles, and whole numbers up to 2^53-1 either way."
    JSON_NUL = "json.nul", "K", Trait.OUTSIDE_HISTORIES | Trait.SPECIAL_INPUT, "A string value keeps its U+0000 characters."
    JSON_STRICT = "json.strict", "M", Trait.OUTSIDE_HISTORIES | Trait.SPECIAL_INPUT | Trait.PYTHON_ONLY, "Anything that is not Json is `invalid`. In Python that means NaN, infinities, keys that are not strings, cycles, bytes, sets, datetimes and all other objects."
    JSON_EDGE = "json.edge", "K", Trait.OUTSIDE_HISTORIES | Trait.SPECIAL_INPUT, "A lone surrogate, U+0000 in a key, a Python int past 2^53-1 either way, and anything past `limits.*` is refused as `invalid` or kept exactly, never altered. A Python tuple, or a subclass of a Json type, is refused as `invalid` or kept as the plain value."
    JSON_DETACHED = "json.detached", "K", Trait.PYTHON_ONLY, "The store does not modify a request, and modifying a request or a result after the call does not reach the store."
    VALIDATE_SHAPE = "validate.shape", "M+", Trait.SPECIAL_INPUT, "A request or record that does not fit its definition is `invalid`, the grammar of parts aside. So is a record or queued message under another key than the request's."
    VALIDATE_PARTS = "validate.parts", "M+", Trait.SPECIAL_INPUT, "A message that breaks the grammar is refused as `invalid` or kept exactly. The grammar grows within SDK major 7, so a provider does not have to know it."
    VALIDATE_QUEUED = "validate.queued", "M+", Trait.SPECIAL_INPUT, "A queued message is an input from `send` or `trigger`, carries its item's `runId`, and has no parts but `text`, `file` and `data-pai-attachment`."
    TOLERANT_PAYLOADS = "tolerant.payloads", "M", Trait.NONE, "A provider has no application schema. Any Json can be a tool's input or output, a data part, a payload or metadata, and comes back as it went in."
    TOLERANT_EVOLUTION = "tolerant.evolution", "M", Trait.OUTSIDE_HISTORIES, "A thread written through the reference core under one set of schemas, and read under another, comes back as stored, with a warning for each value that has drifted."
    TOLERANT_STRUCTURE = "tolerant.structure", "M+", Trait.OUTSIDE_HISTORIES | Trait.SPECIAL_INPUT, "A read that reaches a broken message, or ends right before it, fails with `corrupt` or returns it exactly, and never drops or repairs it. The root, the other families and other threads can still be read, and the thread can be deleted. A commit may fail with `corrupt`.", "plant"
    LIMITS_RECORD = "limits.record", "K", Trait.OUTSIDE_HISTORIES | Trait.SIZE, "A record may take 4 MiB, and a free-form value may nest 64 deep, counting `[]` as 1."
    LIMITS_COMMIT = "limits.commit", "K", Trait.OUTSIDE_HISTORIES | Trait.SIZE, "A request may have 1,000 changes and take 8 MiB. `truncate` and `deleteThread` work on 40,000 records."
    LIST_SELECT = "list.select", "K", Trait.STATEFUL | Trait.RACE, "A listing has the threads of its scope that match all its filters, and hidden ones only when `includeHidden` is true.", "list"
    LIST_ORDER = "list.order", "K", Trait.STATEFUL | Trait.RACE, "A listing puts the newest `updatedAt` first, with ties in any order, and pages as `page.complete` says. Its token belongs to one scope and set of filters, and survives every write. A walk shows each unchanged thread exactly once; it may miss or repeat a thread that changes meanwhile.", "list"
    CONCURRENT_LINEARIZABLE = "concurrent.linearizable", "M+", Trait.RACE | Trait.OUTSIDE_HISTORIES, "An instance accepts overlapping calls, and each takes effect at a single instant between its start and its reply. So exactly one wins among valid writes that race on one version, or among creates that race on one key."
    CONCURRENT_CANCEL = "concurrent.cancel", "K", Trait.RACE | Trait.OUTSIDE_HISTORIES, "A cancelled async Python commit takes full effect or none, possibly after the cancellation."
    SHARED_INSTANCES = "shared.instances", "K", Trait.RACE, "Every rule holds across instances, for tokens too, and several instances can open an empty backend at the same moment.", "shared"
    DURABLE_CRASH = "durable.crash", "K", Trait.RACE, "After a process is killed, a new instance has all acknowledged writes, has each unacknowledged write in full or not at all, and accepts more.", "durable"
    # fmt: on


RULES: dict[str, Rule] = {rule.id: rule for rule in Rule}

ADVICE: dict[str, str] = {
    "advice.key-order": "Object keys come back in another order, which defeats prompt caches.",
    "advice.grammar": "Messages that break the grammar, such as with an unknown part or a dangling reference, are accepted.",
    "advice.clock-steps": "The provider's clock was seen to step back, so a wrong time counts only if every replay shows it.",
    "advice.clock-skew": "The provider's clock is minutes or more away from this machine's.",
}


def find_rule(rule_id: str) -> Rule:
    """Return the rule with an id that a user gave, or raise `SetupError` with a suggestion."""
    if rule_id not in RULES:
        raise SetupError(f"there is no rule {rule_id!r}{_suggest_rule(rule_id)}")
    return RULES[rule_id]


def match_rule_ids(pattern: str) -> list[str]:
    """Return the ids of the rules that a glob matches, or raise `SetupError` if there are none."""
    rule_ids = [rule_id for rule_id in RULES if fnmatchcase(rule_id, pattern)]
    if not rule_ids:
        raise SetupError(f"no rule matches {pattern!r}{_suggest_rule(pattern)}")
    return rule_ids


def _suggest_rule(unknown_name: str) -> str:
    area_patterns = [f"{area}.*" for area in dict.fromkeys(rule.area for rule in Rule)]
    return suggest_name(unknown_name, [*RULES, *area_patterns]) or "; `threadstore rules` lists them"
