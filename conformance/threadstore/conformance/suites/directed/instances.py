"""`shared.instances` and `durable.crash`, checked sequentially and without killing a process."""

from threadstore.conformance.execution.context import JobContext
from threadstore.conformance.records import (
    acquire,
    admit,
    delete,
    insert,
    message,
    queued_item,
    release,
    renew,
    replace,
    run,
    truncate,
    update,
)
from threadstore.conformance.rules import Rule, Trait
from threadstore.conformance.suites.directed.clients import StoreClient
from threadstore.conformance.suites.directed.registry import CHECKS, Check, check
from threadstore.schemas import FAMILIES


def _list_stateful_checks(job_context: JobContext) -> list[Check]:
    return [
        candidate
        for candidate in CHECKS
        if Trait.STATEFUL in candidate.rule.traits
        and not (candidate.is_expensive or candidate.uses_core or candidate.rule in job_context.broken_rules)
        and job_context.capabilities.issuperset(candidate.needs)
    ]


@check(Rule.SHARED_INSTANCES, _list_stateful_checks, is_sampled=True)
def any_instance_serves_any_call(client: StoreClient, stateful_check: Check) -> None:
    client.session.choose_instance = lambda: client.random.randrange(2)
    stateful_check.call_function(
        client, client.random.choice(stateful_check.get_cases(client.session.job_context))
    )


@check(Rule.DURABLE_CRASH)
def every_write_type_survives_reopening(client: StoreClient) -> None:
    """Make each write the last of its thread, so that no later write persists it as a side effect."""
    threads = []
    for index in range(18):
        thread = client.create_thread(f"n{index}", category="old")
        key = thread.key
        thread.populate_families(*"abc")
        thread.commit(acquire("l", run_id="a"))
        writes = [
            *([remove(family, "b")] for family in FAMILIES for remove in (delete, truncate)),
            [replace(message(key, "a", "a", context=False))],
            [replace(run(key, "a", status="failed"))],
            [replace(queued_item(key, "a", "moved", ["moved"]))],
            admit(queued_item(key, "b")),
            [renew("l", 7_200_001)],
            [release("l")],
            [update("category", listVisibility="hidden")],
            [update()],
            [delete("messages", "a"), insert(message(key, "a"))],
        ]
        if index < len(writes):
            thread.commit(*writes[index])
        elif index == len(writes):
            thread.expect_commit_refusal("invalid", insert(message(key, "d")), insert(message(key, "a")))
        else:
            thread.delete()
        if index > len(writes) + 1:
            thread.create()
        threads.append((thread, thread.read_root()))
    client.session.call("reopen", {})
    if "list" in client.capabilities:
        client.list_threads(includeHidden=True)
        client.list_threads(category="old")
    for thread, root in threads:
        client.expect_equal(thread.read_root(), root)
        thread.check_full_thread()
        if root is None:
            thread.create()
        thread.read_records("messages", view="context")
        client.allow_refusal(
            "invalid", "commit", thread.make_commit_request(insert(message(thread.key, "c-input")))
        )
        thread.populate_families("later")
        thread.check_full_thread()
