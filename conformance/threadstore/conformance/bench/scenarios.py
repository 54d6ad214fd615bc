"""The scenario registry for the CLI and pytest-benchmark, and the points at which each is measured."""

from fnmatch import fnmatchcase

from threadstore.conformance.bench import commits, concurrent_scenarios, reads
from threadstore.conformance.bench.plan import BenchmarkPlan, Point
from threadstore.conformance.bench.scenario import Scenario
from threadstore.conformance.support.errors import SetupError

_REGISTRY = [
    Scenario("append", "commit", "Append one message", commits.sample_append),
    Scenario("stream", "commit", "Replace the last message, as streaming does", commits.sample_stream),
    Scenario("batch", "commit", "Append 100 messages in one commit", commits.sample_batch),
    Scenario("admit", "commit", "Enqueue an input, then admit it", commits.sample_admit),
    Scenario("renew", "commit", "Renew a lease", commits.sample_renew),
    Scenario("truncate", "commit", "Truncate the last 10 messages", commits.sample_truncate),
    Scenario("conflict", "commit", "Refuse a commit with a stale version", commits.sample_conflict),
    Scenario("turn", "commit", "A conversation turn: a context read and five commits", commits.sample_turn),
    Scenario("root", "read", "Read the root only", reads.sample_root),
    Scenario("last-50", "read", "Read the last 50 messages", reads.sample_last_page),
    Scenario("after-write", "read", "Read the last 50 straight after an append", reads.sample_after_write),
    Scenario(
        "context", "read", "Read a context of 20 messages, with all others hidden", reads.sample_context
    ),
    Scenario("deep-page", "read", "Read 50 messages from a token near the end", reads.sample_deep_page),
    Scenario("by-run", "read", "Read the 4 messages of one run", reads.sample_by_run),
    Scenario("whole", "read", "Read the whole thread", reads.sample_whole, "in proportion"),
    Scenario("list", "read", "List the 10 newest threads", reads.sample_listing, "not measured", "list"),
    Scenario(
        "append-apart",
        "clients",
        "Each client appends to its own thread",
        concurrent_scenarios.sample_append_apart,
    ),
    Scenario(
        "append-together",
        "clients",
        "All append to one thread, with retries",
        concurrent_scenarios.sample_append_together,
    ),
    Scenario(
        "read-apart",
        "clients",
        "Each client reads the last 50 of its own thread",
        concurrent_scenarios.sample_read_apart,
    ),
    Scenario(
        "read-together",
        "clients",
        "All read the last 50 of one thread",
        concurrent_scenarios.sample_read_together,
    ),
    Scenario(
        "round-trip", "transport", "A call that touches no data", reads.sample_round_trip, "not measured"
    ),
    Scenario("decoding", "transport", "The kit decodes 50 messages", reads.sample_decoding, "not measured"),
]

SCENARIOS = {
    scenario.name: scenario._replace(sample=reads.add_stale_read_check(scenario.sample))
    if scenario.is_read_only
    else scenario
    for scenario in _REGISTRY
}


def list_phases(plan: BenchmarkPlan) -> list[list[Point]]:
    """Return the points to measure, in one phase per value of `plan.others`.

    Only the last phase has the long threads, which would otherwise fill a store that is meant to be small.
    """
    scenarios = _select_scenarios(plan.only)
    *smaller_other_counts, max_other_count = plan.others
    min_size = plan.sizes[0]
    gated_names = [scenario.name for scenario in scenarios if scenario.is_gated]
    phases = [[Point(name, min_size, others) for name in gated_names] for others in smaller_other_counts]
    last_phase = []
    for scenario in scenarios:
        if scenario.kind == "clients":
            last_phase += [Point(scenario.name, min_size, max_other_count, count) for count in plan.clients]
        else:
            sizes = [min_size] if scenario.size_scaling == "not measured" else plan.sizes
            last_phase += [Point(scenario.name, size, max_other_count) for size in sizes]
    return [*phases, last_phase]


def _select_scenarios(patterns: tuple[str, ...]) -> list[Scenario]:
    selected_names: set[str] = set()
    for pattern in patterns or ("*",):
        if not (names := {name for name in SCENARIOS if fnmatchcase(name, pattern)}):
            raise SetupError(f"no scenario matches {pattern!r}; they are {', '.join(SCENARIOS)}")
        selected_names |= names
    return [scenario for scenario in _REGISTRY if scenario.name in selected_names]
