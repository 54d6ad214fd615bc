"""Fast checks of the registered variants. `threadstore selftest` checks their verdicts."""

import asyncio
import inspect
import re
from contextlib import AsyncExitStack

import cloudpickle
import pytest

from threadstore.conformance import records
from threadstore.conformance.rules import RULES
from threadstore.conformance.selftest.registry import list_conforming_variants, list_mutants

SEQUENTIAL_MUTANTS = [variant for variant in list_mutants() if variant.is_sequential]
MUTANTS_FAILING_FIRST_COMMIT = {"create-returns-other-version"}

KEY = {"scopeKey": "scope", "threadId": "thread"}
MESSAGE = records.message(KEY, "m")


def test_names_are_unique_and_descriptions_are_one_line():
    variants = [*list_mutants(), *list_conforming_variants()]
    assert len({variant.name for variant in variants}) == len(variants)
    assert len({variant.description for variant in variants}) == len(variants)
    for variant in variants:
        assert re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", variant.name)
        assert re.fullmatch(r".+", variant.description)


def test_mutants_name_up_to_three_rules_and_cover_all_rules():
    assert all(1 <= len(variant.rules) <= 3 for variant in list_mutants())
    assert {rule for variant in list_mutants() for rule in variant.rules} == set(RULES)
    first_rules = {variant.rules[0] for variant in SEQUENTIAL_MUTANTS}
    assert first_rules == {rule for rule in RULES if not rule.startswith("concurrent.")}


async def write_and_read_message(factory):
    async with AsyncExitStack() as stack:
        store = factory()
        if hasattr(store, "__aenter__"):
            store = await stack.enter_async_context(store)
        elif hasattr(store, "__enter__"):
            store = stack.enter_context(store)

        async def call_method(method, request):
            result = getattr(store, method)(request)
            return await result if inspect.isawaitable(result) else result

        version = (await call_method("create_thread", records.new_thread(KEY)))["thread"]["version"]
        insert = records.insert(MESSAGE)
        await call_method("commit", {**KEY, "expectedVersion": version, "changes": [insert]})
        return (await call_method("read_thread", {**KEY, "messages": {"limit": 5}}))["messages"]


@pytest.mark.parametrize(
    "variant", [*SEQUENTIAL_MUTANTS, *list_conforming_variants()], ids=lambda variant: variant.name
)
def test_pickled_factory_opens_store_that_writes_and_reads_message(variant, tmp_path):
    factory = cloudpickle.loads(cloudpickle.dumps(variant.make_factory(tmp_path)))
    if variant.name in MUTANTS_FAILING_FIRST_COMMIT:
        with pytest.raises(Exception, match="version_conflict"):
            asyncio.run(write_and_read_message(factory))
    else:
        assert asyncio.run(write_and_read_message(factory)) == {"items": [MESSAGE]}
