"""Checks that a walk through `listThreads` returns each unchanged thread once and in order."""

from collections.abc import Iterator, Mapping, Sequence

from threadstore.conformance.oracle.calls import CallRecord
from threadstore.conformance.oracle.concurrent.history import Observation, make_race_violation
from threadstore.conformance.oracle.concurrent.timeline import Timeline
from threadstore.conformance.oracle.pages import find_listing_problem
from threadstore.conformance.oracle.violations import Violation
from threadstore.conformance.rules import Rule
from threadstore.reference import model
from threadstore.schemas.values import JsonObject

Walk = list[CallRecord]


def group_walks(calls: Sequence[CallRecord]) -> list[Walk]:
    """Group the successful listings into walks, by the tokens that each client followed."""
    walks: list[Walk] = []
    walks_by_token: dict[tuple[int, str | None], Walk] = {}
    for call in calls:
        if call.operation == "listThreads" and call.result:
            if "token" not in call.request:
                walks.append(walk := [])
            elif not (walk := walks_by_token.pop((call.client, call.request["token"]), [])):
                continue
            walk.append(call)
            walks_by_token[call.client, call.result.get("nextToken")] = walk
    return walks


def iterate_observations(walk: Walk) -> Iterator[Observation]:
    """Yield each listed root. A provider may serve a whole walk from a snapshot taken at its start."""
    for page in walk:
        assert page.result
        for root in page.result["items"]:
            yield Observation(page, root, walk[0].start_ms)


def check_walk(walk: Walk, timelines: Mapping[str, Timeline], calls: Sequence[CallRecord]) -> None:
    """Raise `Violation` if the walk is wrong. `timelines` are those of the walk's scope, by thread id."""
    request, last_page = walk[0].request, walk[-1]
    assert last_page.result

    def make_violation(rule: Rule, summary: str, thread_id: str, page: CallRecord) -> Violation:
        writes = [
            call for call in calls if call.is_write and not call.was_refused and call.start_ms <= page.end_ms
        ]
        thread_writes = [write for write in writes if write.key == (request["scopeKey"], thread_id)]
        concurrent_writes = [write for write in writes if write.end_ms >= walk[0].start_ms]
        earlier_pages = walk[: walk.index(page)]
        return make_race_violation(
            rule, summary, [*thread_writes[-1:], *earlier_pages[-1:], *concurrent_writes[-2:], page]
        )

    unchanged_roots: dict[str, JsonObject] = {}
    for thread_id, timeline in timelines.items():
        interval = timeline.find_stable_interval(walk[0].start_ms, last_page.end_ms)
        if interval and interval.state and model.is_listed(interval.state.root, request):
            unchanged_roots[thread_id] = interval.state.root
    unchanged_observations = []
    for observation in iterate_observations(walk):
        page, root, _ = observation
        if not model.is_listed(root, request):
            summary = f"a listing showed {root['threadId']!r}, which its filters exclude"
            raise make_violation(Rule.LIST_SELECT, summary, root["threadId"], page)
        if root["threadId"] in unchanged_roots:
            unchanged_observations.append(observation)
    listed_roots = [observation.root for observation in unchanged_observations]
    is_complete = "nextToken" not in last_page.result
    if problem := find_listing_problem(
        listed_roots, list(unchanged_roots.values()), frozenset(), is_complete
    ):
        pages = [
            listed.call for listed in unchanged_observations if listed.root["threadId"] == problem.thread_id
        ]
        summary = f"the listing {problem.description}: {problem.thread_id!r}"
        raise make_violation(Rule.LIST_ORDER, summary, problem.thread_id, pages[-1] if pages else last_page)
