from random import Random

import pytest

from threadstore.conformance.shrinking.ddmin import ddmin


@pytest.mark.parametrize("seed", range(30))
def test_ddmin_keeps_only_required_items(seed):
    random = Random(seed)
    items = list(range(random.randint(1, 300)))
    required_items = sorted(random.sample(items, min(len(items), random.randint(1, 4))))
    assert ddmin(items, lambda kept_items: set(required_items) <= set(kept_items)) == required_items


def test_ddmin_stops_early_when_failure_depends_on_item_count():
    candidates = []
    kept_items = ddmin(
        range(2000), lambda kept_items: candidates.append(kept_items) or len(kept_items) >= 1000
    )
    assert len(kept_items) == 1000
    assert len(candidates) < 30


@pytest.mark.parametrize("required_count", [101, 777, 999])
def test_ddmin_finds_minimum_item_count(required_count):
    assert len(ddmin(range(1000), lambda kept_items: len(kept_items) >= required_count)) == required_count


def test_ddmin_finds_scattered_required_items():
    required_items = set(range(3, 1000, 90))
    assert len(ddmin(range(1000), required_items.issubset)) == len(required_items)
