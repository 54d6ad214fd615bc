"""Encodes and decodes one JSON value per line, losslessly."""

import json
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import orjson

from threadstore.conformance.support.text import shorten_text
from threadstore.schemas.strict_json import MAX_SAFE_INTEGER

MAX_LINE_BYTES = 256 * 2**20
"""Thirty-two times the largest request of the contract."""

_DIGITS_TO_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)
_LONG_NUMBER = b"0" * len(str(MAX_SAFE_INTEGER))


class DecodeError(ValueError):
    """A line cannot be decoded. The message is a predicate, such as `is not UTF-8`."""


def encode_line(value: Any) -> bytes:
    """Return the newline-terminated encoding of `value`, which must be valid Json."""
    try:
        return orjson.dumps(value, option=orjson.OPT_APPEND_NEWLINE)
    except TypeError:  # a lone surrogate, a huge int or deep nesting
        return json.dumps(value, allow_nan=False, separators=(",", ":")).encode() + b"\n"


def decode_line(line: bytes) -> Any:
    """Parse a line, reading every number as the nearest double. An integer beyond 2^53-1 becomes a float."""
    if _LONG_NUMBER not in line.translate(_DIGITS_TO_ZEROS):
        try:
            return orjson.loads(line)
        except orjson.JSONDecodeError:
            pass  # orjson also rejects lone surrogates, which `_DECODER` accepts
    try:
        return _DECODER.decode(line.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise DecodeError(f"is not UTF-8 (byte 0x{error.object[error.start]:02x} at {error.start})") from None
    except json.JSONDecodeError as error:
        raise DecodeError(f"is not JSON ({error.msg.removesuffix(' at')} at column {error.colno})") from None
    except RecursionError:
        raise DecodeError("is nested too deep to read") from None


def parse_integer_as_double(digits: str) -> int | float:
    """Return the nearest double to `digits`, as an int if it is a safe integer."""
    number = float(digits)
    return int(number) if abs(number) <= MAX_SAFE_INTEGER else number


def _parse_finite_number(parse: Callable[[str], float], text: str) -> float:
    if not math.isfinite(number := parse(text)):
        raise DecodeError(f"has {shorten_text(text, 30)}, which is not a finite double")
    return number


_DECODER = json.JSONDecoder(
    parse_int=partial(_parse_finite_number, parse_integer_as_double),
    parse_float=partial(_parse_finite_number, float),
    parse_constant=partial(_parse_finite_number, float),
)
