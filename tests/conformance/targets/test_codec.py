"""Seeded property tests of the line codec, against the standard library's parser."""

import json
import math
import struct
from decimal import Decimal
from random import Random

import pytest

from tests.schemas.test_values import generate_json, to_canonical_form
from threadstore.conformance.support.json_codec import DecodeError, decode_line, encode_line

SCALARS = [
    None,
    True,
    0,
    -1,
    0.1,
    2**53 - 1,
    2.0**60,
    1e20,
    5e-324,
    "",
    "\n\r\0\u2028",
    "😀",
    "\ud800",
    "1" * 20,
]


def reject_number(_):
    raise ValueError


def parse_finite_float(text):
    return float(text) if math.isfinite(float(text)) else reject_number(text)


def test_value_round_trips_as_one_line():
    random = Random(1)
    for _ in range(3000):
        value = generate_json(random, SCALARS)
        line = encode_line(value)
        assert line.decode().index("\n") == len(line.decode()) - 1
        assert repr(decode_line(line)) == repr(value)


def test_number_decodes_to_nearest_double_in_any_notation():
    random = Random(2)
    doubles = [struct.unpack("d", random.randbytes(8))[0] for _ in range(1000)]
    integers = [random.randrange(-(2**bits), 2**bits) for bits in range(40, 80) for _ in range(20)]
    for number in filter(
        math.isfinite, [*doubles, *integers, 2**53 - 1, 2**53, 2**53 + 1, 1152921504606847000]
    ):
        for text in (repr(number), f"{Decimal(number):f}", f"{Decimal(repr(number)):f}", f"{number:.25E}"):
            (decoded,) = decode_line(f"[{text}]".encode())
            assert decoded == float(number)
            assert type(decoded) is float or abs(decoded) < 2**53


def test_corrupted_line_is_rejected_only_if_invalid_json():
    random = Random(3)
    fragments = [
        b"",
        b'"',
        b"\\",
        b"{",
        b"]",
        b",",
        b"\xff",
        b"\xed\xa0\x80",
        b"\0",
        b"NaN",
        b"e999",
        b" ",
        b"0",
    ]
    rejected_count = 0
    for _ in range(5000):
        line = encode_line(generate_json(random, SCALARS))
        offset = random.randrange(len(line))
        line = line[:offset] + random.choice(fragments) + line[offset + random.randrange(3) :]
        try:
            expected = json.loads(line.decode(), parse_constant=reject_number, parse_float=parse_finite_float)
        except ValueError:
            rejected_count += 1
            with pytest.raises(DecodeError):
                decode_line(line)
        else:
            assert to_canonical_form(decode_line(line)) == to_canonical_form(expected)
    assert 1000 < rejected_count < 4500


@pytest.mark.parametrize("leaf", [b"1", b'"\\ud800"', b"1e+20"])
@pytest.mark.parametrize("depth", [300, 700])
def test_deeply_nested_values_round_trip(depth, leaf):
    line = b"[" * depth + leaf + b"]" * depth + b"\n"
    assert encode_line(decode_line(line)) == line


def test_excessive_nesting_is_rejected():
    with pytest.raises(DecodeError, match="nested too deep"):
        decode_line(b"[" * 10**6)
