"""Converts arbitrary provider values to Json of bounded size for reports."""

import json
import math
from collections.abc import Iterable
from contextlib import suppress
from copy import deepcopy
from itertools import islice, zip_longest
from typing import Any, NamedTuple

from threadstore.conformance.results.foreign_data import ForeignDataMask
from threadstore.conformance.results.report import DiffLine
from threadstore.conformance.support.text import shorten_text
from threadstore.schemas.equality import ABSENT, Difference
from threadstore.schemas.faults import Path, format_path

_MAX_TEXT_LENGTH = 400
"""This limit and those below trade the detail of a report against its size."""
_MAX_ITEM_COUNT = 40
_MAX_DEPTH = 24
_MAX_DIFF_LINES = 6
_DIFF_WIDTH = 160


class Description(str):
    """Kit-generated text in a `Mismatch`. It is printed verbatim, whereas a value is quoted."""


class Mismatch(NamedTuple):
    """A difference between a reply and what was expected. It holds raw values until it is formatted."""

    path: Path
    expected: Any
    actual: Any
    label: str = "{}"
    """The heading in a report, in which `{}` stands for the path."""


def abbreviate_value(value: object, depth: int = 0) -> Any:
    """Return a copy with long text, long containers and deep nesting truncated, and non-Json described."""
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, str):
        text = str.__str__(value)
        return text if len(text) <= _MAX_TEXT_LENGTH else f"{text[:60]}<... {len(text):,} characters in all>"
    if isinstance(value, int):
        return int(value) if value.bit_length() < 1024 else f"<an int of {value.bit_length()} bits>"
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else f"<{value}>"
    if not isinstance(value, dict | list):
        return f"<{type(value).__name__} {shorten_text(_format_repr(value), 80)}>"
    if depth >= _MAX_DEPTH:
        return "<... nested deeper>"
    truncation_marker = [f"<... {len(value):,} in all>"] if len(value) > _MAX_ITEM_COUNT else []
    if isinstance(value, list):
        return [abbreviate_value(item, depth + 1) for item in value[:_MAX_ITEM_COUNT]] + truncation_marker
    abbreviated = {
        abbreviate_value(key)
        if isinstance(key, str)
        else f"<{type(key).__name__} {_format_repr(key)}>": abbreviate_value(item, depth + 1)
        for key, item in islice(value.items(), _MAX_ITEM_COUNT)
    }
    return abbreviated | dict.fromkeys(truncation_marker)


def _format_repr(value: object) -> str:
    try:
        return repr(value)
    except Exception:
        return "?"


def format_value(value: object) -> str:
    """Return `value` as one line of ASCII, so that homoglyphs are distinguishable."""
    if isinstance(value, Description):
        return str(value)
    return "absent" if value is ABSENT else shorten_text(json.dumps(abbreviate_value(value)), _DIFF_WIDTH)


def collect_mismatches(differences: Iterable[Difference]) -> list[Mismatch]:
    """Return the first few differences. Actual values are copied, because a check may overwrite a reply."""
    mismatches = []
    for path, expected, actual in islice(differences, _MAX_DIFF_LINES):
        with suppress(Exception):  # a provider may return an object that cannot be copied
            actual = deepcopy(actual)
        mismatches.append(Mismatch(path, expected, actual))
    return mismatches


def format_mismatches(mismatches: Iterable[Mismatch], mask: ForeignDataMask | None) -> list[DiffLine]:
    """Return the lines of a report's diff. `mask` is None if the values are masked already."""
    return [_format_mismatch(_mask_mismatch(mismatch, mask) if mask else mismatch) for mismatch in mismatches]


def _mask_mismatch(mismatch: Mismatch, mask: ForeignDataMask) -> Mismatch:
    path, expected, actual, label = mismatch
    mask.add_sent_value(expected)
    masked_path = mask.mask_path(path)
    if not isinstance(actual, Description):
        # A path may lead into a foreign record, where even a number or a time is someone's data.
        is_foreign = masked_path != path or (mask.has_foreign_record and not isinstance(actual, dict | list))
        masked = mask.mask_value(actual, path, is_foreign=is_foreign)
        actual = Description("<withheld>") if is_foreign and masked != actual else masked
    return Mismatch(masked_path, expected, actual, label)


def _format_mismatch(mismatch: Mismatch) -> DiffLine:
    path, expected, actual, label = mismatch
    heading = label.format(format_path(path))
    if (
        isinstance(expected, str)
        and isinstance(actual, str)
        and format_value(expected) == format_value(actual)
    ):
        pairs = enumerate(zip_longest(expected, actual))
        start = max(0, next((index for index, (left, right) in pairs if left != right), 0) - 10)
        heading += f" from character {start:,}"
        expected, actual = expected[start : start + 40], actual[start : start + 40]
    return {"path": heading, "expected": format_value(expected), "actual": format_value(actual)}
