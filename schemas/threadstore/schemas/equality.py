"""The contract's equality: `1` equals `1.0`, `true` is not `1`, key order is ignored, absent is not null."""

from collections.abc import Iterator
from enum import Enum
from typing import Any, NamedTuple

import orjson

from threadstore.schemas.faults import Path
from threadstore.schemas.strict_json import MAX_SAFE_INTEGER


class Absent(Enum):
    """The type of the sentinel for a missing key or index."""

    ABSENT = "absent"


ABSENT = Absent.ABSENT


class Difference(NamedTuple):
    """A path at which two values differ, and the value of each there."""

    path: Path
    expected: Any
    actual: Any


def json_equal(expected: object, actual: object) -> bool:
    """Return whether two values are equal as the contract defines it."""
    try:
        # `==` equates True with 1, and the encoder equates a tuple with a list; together they are exact.
        if expected == actual and (
            orjson.dumps(expected) == orjson.dumps(actual)
            or _encode_sorted(expected) == _encode_sorted(actual)
        ):
            return True
    except Exception:  # a provider may return any object
        pass
    return next(find_differences(expected, actual), None) is None


def find_differences(expected: object, actual: object, path: Path = ()) -> Iterator[Difference]:
    """Yield each difference between `expected` and `actual`, in document order."""
    # Iterative, as a stored value may nest deeper than Python's recursion limit.
    pending = [Difference(path, expected, actual)]
    while pending:
        pair = path, left, right = pending.pop()
        if isinstance(left, dict) and isinstance(right, dict):
            pending.extend(
                Difference(
                    (*path, key if isinstance(key, str) else repr(key)),
                    left.get(key, ABSENT),
                    right.get(key, ABSENT),
                )
                for key in reversed({**left, **right})
            )
        elif isinstance(left, list) and isinstance(right, list):
            pending.extend(
                Difference((*path, index), _get_item(left, index), _get_item(right, index))
                for index in reversed(range(max(len(left), len(right))))
            )
        elif not _is_equal_scalar(left, right):
            yield pair


def _encode_sorted(value: object) -> bytes:
    return orjson.dumps(value, option=orjson.OPT_SORT_KEYS)


def _get_item(items: list[Any], index: int) -> Any:
    return items[index] if index < len(items) else ABSENT


def _is_equal_scalar(expected: object, actual: object) -> bool:
    if expected is None or isinstance(expected, bool) or isinstance(actual, bool):
        return expected is actual
    if isinstance(expected, str):
        return isinstance(actual, str) and expected == actual
    if not isinstance(expected, int | float) or not isinstance(actual, int | float):
        return False
    if isinstance(expected, int) and abs(expected) > MAX_SAFE_INTEGER:
        return isinstance(actual, int) and expected == actual  # json.edge: kept as the same int
    try:
        return float(expected) == float(actual)
    except OverflowError:
        return False
