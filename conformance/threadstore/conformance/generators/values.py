"""JSON values that every provider must preserve, grouped by how backends tend to alter them.

Values that have a dedicated rule (U+0000, `json.edge`, the limits) are excluded from `VALUE_CLASSES`, so
that a waiver of that rule hides nothing else.
"""

import sys
from typing import Any

from threadstore.schemas.strict_json import MAX_SAFE_INTEGER


def make_nested_value(depth: int, kind: str = "mixed") -> Any:
    """Return containers nested `depth` deep, counting `[]` as 1."""
    value: Any = {"k": 1} if kind == "objects" else [1]
    for level in range(depth - 1):
        value = {"k": value} if kind == "objects" or (kind == "mixed" and level % 2) else [value]
    return value


# fmt: off
VALUE_CLASSES: dict[str, list[Any]] = {
    "blank text": ["", " ", "  both ends  ", "\tline one\n\nline two\n", "a\r\nb\rc", "\u00a0\u3000"],
    "control characters": [
        "".join(map(chr, range(1, 32))), "\x7f\x80\x9f", "\x1b[31mred\x1b[0m",
        "a\u2028b", "a\u2029b", "a\x85b", "a\x0bb\x0cc\x1cd\x1ee", "a\x1fb",
    ],
    "unicode": [
        "caf\u00e9 \u00ff", "cafe\u0301", "\u212b \ufb01 \uff21 \u00b2", "\u0130 \u0131 \u00df \u1e9e",
        "\u6f22\u5b57 \u05e2\u05d1 \u0639\u0631", "\U0001f600", "\U0001f468\u200d\U0001f467\ufe0f \U0010ffff",
        "\ufeffstarts with a byte order mark", "\ufffd", "\ufffe\uffff\ufdd0", "\ud7ff\ue000", "\u202eright\u200b\u00ad",
    ],
    "escapes": [
        "\\u0000", "\\ud800", "\\\\u0000 \\x00 \\0 \\n", "ends in a backslash\\", "\"double\" 'single' `back`",
        "'); DROP TABLE no_such_table; --", "%s %(k)s ? $1 :k @k %", "{0} {{k}} ${k} $& \\1", "$k", "$$NOW",
        "<b>&amp;</b> ]]> <!--", "%41+%00%", "a,b;c|d", "=?utf-8?q?x?=",
    ],
    "text like a date": [
        "2020-01-01T00:00:00.000+02:00", "2020-01-01T00:00:00.000Z", "2020-01-01T00:00:00Z",
        "2020-01-01 00:00:00.123456", "2020-01-01", "12:30:00", "/Date(0)/",
    ],
    "text like Json": [
        '{"a":1}', '{ "b": 1, "a": 2 }', "[]", "[1, 2]", '"quoted"', "123", "1.0", "007", "1e5", "-0", "12n",
        "true", "null", "NaN", "-Infinity", "undefined", "None", "[object Object]",
    ],
    "text like another type": [
        "0F8FAD5B-D9CB-469F-A165-70867728950E", "507f1f77bcf86cd799439011", "aGk=", "base64:aGk=", "\\x6869",
        "data:image/png;base64,iVBORw0KGgo=", "HTTPS://Example.test:443/a/../b?q=a b#", "sk-0123456789abcdefghij",
        "someone@example.test", "gz:H4sIAAAAAAAA",
    ],
    "whole numbers": [
        0, 1, -1, 256, 65_536, 16_777_217, 2**31 - 1, 2**31, -(2**31) - 1, 2**32 + 1, 1_735_689_600_000,
        10**15 + 1, MAX_SAFE_INTEGER, -MAX_SAFE_INTEGER,
    ],
    "doubles": [
        -0.0, 1.0, 0.1, -1.5, 0.30000000000000004, 1 / 3, 123456789.12345679, 4503599627370495.5, 1e-7, 1.0000000000000002,
        2.0**53, 2.0**63, -(2.0**64), 1e20, 1e21, 1e23, 1e39, 1e308, sys.float_info.max, sys.float_info.min, 5e-324,
    ],
    "empty and null": [
        None, False, True, {}, [], [[]], [{}], {"k": {}}, {"k": []}, {"k": None}, {"a": {"b": None}, "c": ""},
        [None], [None, 1, None], {"zero": 0, "no": False},
    ],
    "arrays": [[1, True, "1", 1.5, 0, False, None, ""], [3, 1, 2, 1, 3], ["only"], [[1, 2], [3], []], [["a", 1], ["b", 2]]],
    "keys": [
        {"": 1}, {"$a": 1}, {"a.b": 1, "a": {"b": 2}}, {"a\uff0eb": 1, "\uff04a": 2, "a%2Eb": 3, "a_b": 4, "~1": 5},
        {"__proto__": {"polluted": True}}, {"constructor": {"prototype": 1}, "toString": 2, "hasOwnProperty": 3},
        {"toJSON": 1, "then": 2, "length": 3}, {"__x__": 1}, {"_id": 1, "_private": 2, "_rev": 3},
        {"k": 1, "K": 2, "k ": 3, " k": 4}, {"\u00e9": 1, "e\u0301": 2, "\U0001f600": 3}, {"camelCase": 1, "snake_case": 2},
        {"0": "a", "1": "b"}, {"10": 1, "9": 2, "01": 3, "-1": 4, "1.0": 5, "true": 6, "null": 7},
        {'a"b': 1, "a\\b": 2, "a/b": 3, "a[0]": 4, "a\nb": 5, "*": 6, "a'b": 7, "\\u0000": 8}, {"k" * 240: 1},
    ],
    "keys like the contract's": [
        {"scopeKey": "other", "threadId": "other", "id": "other", "runId": "other", "version": 0, "revision": 0},
        {"createdAt": "2020-01-01T00:00:00Z", "updatedAt": 0, "expiresAt": "never", "timestamp": "2020-01-01"},
        {"position": 1, "seq": 2, "order": 3, "deleted": True, "status": "gone", "type": "text", "op": "delete"},
        {"k": {"pai": {"runId": "other"}}, "visibility": {"transcript": False, "context": False}, "lease": {}},
        {"password": "not a secret", "apiKey": "nor this", "token": "nor this", "error": "none", "privateMetadata": {}},
    ],
    "type markers": [
        {"$date": "2020-01-01T00:00:00Z"}, {"$ref": "c", "$id": 1}, {"$oid": "507f1f77bcf86cd799439011"},
        {"$numberLong": "1"}, {"$binary": {"base64": "aGk=", "subType": "00"}}, {"$set": {"a": 1}, "$undefined": True},
        {"__type__": "bytes", "data": "aGk="}, {"__type": "Date", "value": "2020-01-01T00:00:00Z"},
        {"__bytes__": "aGk="}, {"__datetime__": "2020-01-01T00:00:00"}, {"$bigint": "1"}, {"type": "Buffer", "data": [104]},
        {"lc": 1, "type": "constructor", "id": ["a", "B"], "kwargs": {}}, {"py/tuple": [1]}, {"S": "text"},
        {"json": {"k": 1}, "meta": {"values": {}}}, {"_type": "set", "$type": "set", "@type": "set", "values": [1]},
    ],
    "wide and deep": [list(range(130)), {f"k{number}": number for number in range(130)}, make_nested_value(8), "long " * 48],
}

NUL_TEXTS = ["a\0b", "\0", "ends\0", "\0starts", "\\\0 \\u0000 \0\0 \ufffd \u2400"]

JSON_EDGE_VALUES: list[Any] = [
    "\ud83d", "a\udc00b", "\ude00\ud83d", "\U0001f600\ud83d", {"\ud800": 1}, {"a\0b": 1, "ab": 2}, {"\0": 1},
]
# fmt: on

WIDE_TEXT = "\u00e9\U0001f600\u6f22\u00e9"
"""11 bytes in UTF-8, so that when it is repeated, some chunk boundary falls inside a character."""

EDGE_CASE_VALUES = [value for values in VALUE_CLASSES.values() for value in values]
EDGE_CASE_TEXTS = [value for value in EDGE_CASE_VALUES if isinstance(value, str)]
EDGE_CASE_BAGS = [value for value in EDGE_CASE_VALUES if isinstance(value, dict)]

# fmt: off
EDGE_CASE_TIMES = [
    "0001-01-01T00:00:00.000Z", "0099-12-31T23:59:59.999Z", "1582-10-10T00:00:00.001Z", "1969-12-31T23:59:59.999Z",
    "1970-01-01T00:00:00.000Z", "2000-02-29T12:00:00.010Z", "2024-02-29T00:00:00.100Z", "2025-03-09T02:30:00.000Z",
    "2038-01-19T03:14:08.000Z", "2263-01-01T00:00:00.123Z", "9999-12-31T23:59:59.999Z",
]
# fmt: on
EDGE_CASE_COUNTS = [0, 1, 7.0, 2**15, 2**24 + 1, 2**31, 2**32 + 1, MAX_SAFE_INTEGER]
