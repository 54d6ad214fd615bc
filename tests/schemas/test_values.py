"""Time, copying and equality, each compared with a simple reference implementation."""

import builtins
import itertools
from datetime import UTC, datetime
from random import Random

import pytest

from tests.schemas.samples import DROP, apply_edit, iterate_nodes
from threadstore.schemas import Time, find_faults, format_time, json_equal, parse_time
from threadstore.schemas.equality import ABSENT, find_differences
from threadstore.schemas.strict_json import MAX_DEPTH, make_strict_copy, try_fast_copy

SCALARS = [None, True, False, 0, 1, 0.0, -0.0, 1.0, 0.1, 2**53 - 1, 2.0**53 - 1, 1e300, "", "1", "é", "\0"]


def generate_json(random, scalars=SCALARS, depth=3):
    kind, size = random.random(), random.randrange(4)
    if depth == 0 or kind < 0.3:
        return random.choice(scalars)
    items = [generate_json(random, scalars, depth - 1) for _ in range(size)]
    return items if kind < 0.6 else dict(zip(random.sample(["a", "b", "", "1"], size), items, strict=True))


def to_canonical_form(value):
    if isinstance(value, dict):
        return "object", sorted((key, to_canonical_form(item)) for key, item in value.items())
    if isinstance(value, list):
        return "array", [to_canonical_form(item) for item in value]
    return ("number", float(value)) if type(value) in (int, float) else ("other", repr(value))


def get_value_at(value, path):
    return dict(iterate_nodes(value)).get(path, ABSENT)


def is_valid_datetime(*fields):
    try:
        return bool(datetime(*fields))
    except ValueError:
        return False


def test_time_accepts_exactly_valid_instants():
    years = [0, 1, 4, 100, 400, 1900, 2000, 2023, 2024, 9999]
    dates = [*itertools.product(years, range(14), range(33)), *((year, 2, 29) for year in range(10_000))]
    times_of_day = itertools.product(range(26), [0, 59, 60], [0, 59, 60])
    for fields in [
        *((*date, 0, 0, 0) for date in dates),
        *((2024, 1, 1, *time_of_day) for time_of_day in times_of_day),
    ]:
        text = "{:04}-{:02}-{:02}T{:02}:{:02}:{:02}.000Z".format(*fields)
        assert (not find_faults(Time, text)) == is_valid_datetime(*fields), text


@pytest.mark.parametrize(
    "suffix", ["00Z", "00.0Z", "00.000000Z", "00.000z", "00.000+00:00", "00.000Z\n", "00.٠٠٠Z"]
)
def test_time_rejects_other_formats(suffix):
    assert find_faults(Time, f"2024-01-01T00:00:{suffix}")


def test_time_conversion_round_trips():
    random = Random(1)
    first, last = -62_135_596_800_000, 253_402_300_799_999
    for ms in [first, -1, 0, last, *(random.randint(first, last) for _ in range(1000))]:
        text = format_time(ms)
        assert not find_faults(Time, text)
        assert parse_time(text) == ms
        assert round(datetime.fromisoformat(text).astimezone(UTC).timestamp() * 1000) == ms


def test_copy_is_exact_and_shares_no_container():
    random = Random(2)
    for _ in range(2000):
        value = generate_json(random)
        copy, faults = make_strict_copy(value)
        assert (repr(copy), faults) == (repr(value), [])
        copy_ids, original_ids = (
            {id(node) for _, node in iterate_nodes(root) if isinstance(node, dict | list)}
            for root in (copy, value)
        )
        assert not copy_ids & original_ids


def test_each_fault_is_reported_at_its_path():
    random = Random(3)
    rules_by_value = {
        float("inf"): "json.strict",
        b"": "json.strict",
        "\ud800": "json.edge",
        2**64: "json.edge",
    }
    for _ in range(2000):
        value = generate_json(random, [*SCALARS, *rules_by_value])
        expected = [
            (path, rules_by_value[node])
            for path, node in iterate_nodes(value)
            if not isinstance(node, dict | list) and node in rules_by_value
        ]
        assert [(fault.path, fault.rule) for fault in make_strict_copy(value)[1]] == expected


@pytest.mark.skipif(not hasattr(builtins, "frozendict"), reason="needs Python 3.15")
@pytest.mark.parametrize("sibling", [[], (), "\0"])
def test_frozendict_is_refused_regardless_of_siblings(sibling):
    value = {"frozen": builtins.frozendict(a=1), "sibling": sibling}
    assert try_fast_copy(value) is None
    assert [fault.path for fault in make_strict_copy(value)[1] if fault.must_refuse] == [("frozen",)]


@pytest.mark.parametrize("leaf", ["fast path", "\0 forces the slow path"])
@pytest.mark.parametrize("wrap", [lambda node: [node], lambda node: {"a": node}])
def test_depth_limit_is_exact(leaf, wrap):
    value = leaf
    for depth in range(1, MAX_DEPTH + 3):
        value = wrap(value)
        assert bool(make_strict_copy(value)[1]) == (depth > MAX_DEPTH)


def test_equality_and_differences_match_reference_implementation():
    random = Random(4)
    verdicts = []
    for _ in range(3000):
        left = right = generate_json(random)
        for _ in range(random.randrange(3)):
            path, old_value = random.choice(list(iterate_nodes(right)))
            reordered = dict(reversed(old_value.items())) if isinstance(old_value, dict) else old_value
            right = apply_edit(
                right, path, random.choice([*SCALARS[:8], [], {}, reordered, DROP if path else 0])
            )
        actual_differences = list(find_differences(left, right))
        verdicts.append(to_canonical_form(left) == to_canonical_form(right))
        assert json_equal(left, right) == json_equal(right, left) == (not actual_differences) == verdicts[-1]
        for path, expected, actual in actual_differences:
            assert (get_value_at(left, path), get_value_at(right, path)) == (expected, actual)
            assert to_canonical_form(expected) != to_canonical_form(actual)
    assert 500 < sum(verdicts) < 2500


@pytest.mark.parametrize(
    ("expected", "actual", "is_equal"),
    [
        ([1], (1,), False),
        ({"a": None}, {}, False),
        ({"1": 1}, {1: 1}, False),
        (None, float("nan"), False),
        (2**60, 2.0**60, False),
        (2.0**60, 2**60, True),
        (1e308, 10**400, False),
        ("\ud800", "\ud800", True),
    ],
)
def test_equality_of_edge_and_non_json_values(expected, actual, is_equal):
    assert json_equal(expected, actual) is is_equal
