"""Parses the beginning of a JSON text, as the AI SDK does with a tool input that is still streaming."""

import math
import re
from decimal import Decimal
from typing import Any

from pydantic_core import from_json

from threadstore.reference.core.values import map_numbers
from threadstore.schemas.strict_json import MAX_SAFE_INTEGER

_STRING = re.compile(r'"(?:[^"\\]|\\.)*+"')
_TRUNCATED_LITERAL = re.compile(r"(?<![a-z])(?:t|tr|tru|f|fa|fal|fals|n|nu|nul)\Z")
_TRUNCATED_NUMBER = re.compile(r"(?<=\d)(?:\.|[eE][+-]?)\Z")


def parse_partial_json(text: str) -> Any:
    """Parse a prefix of a JSON text. Keep a truncated literal or number, as the SDK does."""
    if '"' not in _STRING.sub("", text):
        # The slices cover the longest match (`fals`, `e+`) and the character that the lookbehind tests.
        if truncated := _TRUNCATED_LITERAL.search(text[-5:]):
            text = text.removesuffix(truncated[0]) + {"t": "true", "f": "false", "n": "null"}[truncated[0][0]]
        text = text[:-3] + _TRUNCATED_NUMBER.sub("", text[-3:])
    return map_numbers(
        from_json(text, allow_partial="trailing-strings", allow_inf_nan=False), _round_to_double
    )


def _round_to_double(number: float) -> float | None:
    """Return what JavaScript sends for a number that it has parsed: a double, or null for an overflow."""
    if abs(number) <= MAX_SAFE_INTEGER:
        return number
    double = float(Decimal(number))
    return double if math.isfinite(double) else None
