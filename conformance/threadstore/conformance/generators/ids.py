"""Valid ids that backends tend to alter, and groups of distinct ids that they tend to treat as equal."""

from threadstore.schemas.values import MAX_ID_LENGTH


def _make_wide_id(count: int, start: int) -> str:
    """Return `count` incompressible four-byte characters, to test limits on file names and index keys."""
    return "".join(chr(0x20000 + (start + index * index * 7919) % 0xA000) for index in range(count))


# A provider that mistakes an id for a path can do no harm with /dev/null/t.
# fmt: off
EDGE_CASE_IDS = [
    ".", "..", "../t", "a/b", "a\\b", "/dev/null/t", ".hidden", "t.", "t.json", "t.tmp", "t.lock", "CON", "~", "-rf",
    "a:b", "a|b", "a,b", "a;b", "a#b", "a=b&c", "a.b", "a b", " ", " a ", "a+b", "a@b", "{a}", "(a", "[a-z]", "*", "?",
    "%", "_", "%2F", "%s", "$a", "$", "^a$", "'", '"', "\\", "a\\u0000", "a'--", "<a>&",
    "__proto__", "constructor", "toString", "_id", "messages", "runs", "root", "index", "default", "raw",
    "0", "-1", "1.0", "007", "1e3", "null", "true", "false", "undefined", "None", "NaN", "[]", '{"a":1}',
    "2020-01-01T00:00:00.000Z", "0F8FAD5B-D9CB-469F-A165-70867728950E", "507f1f77bcf86cd799439011", "UPPER",
    "\u00e9", "e\u0301", "\u0130\u00df", "\u6f22\u5b57", "\U0001f600", "\U0010ffff", "\uffff", "\ufffd", "\ufeffa",
    "a\u2028b", "a\x85b", "a\x80\x9f", "\u00a0", "a\u200b", "a" * MAX_ID_LENGTH, "\u00e9" * MAX_ID_LENGTH,
    "%/" * (MAX_ID_LENGTH // 2), _make_wide_id(MAX_ID_LENGTH, 1),
]

CONFUSABLE_IDS = [
    ["ab", "AB", "Ab"],
    ["a", "a ", " a", "a.", "a\u00a0"],
    ["a", "ab", "a:b", "a/b", "a-", "a\U0010ffff", "a\uffff"],
    ["a_b", "a-b", "a:b", "a/b", "a b", "a.b", "a+b", "a\\b", "ab"],
    ["a%", "a_", "a*", "a?", "a.", "a[b]", "a.*", "ab"],
    ["a/b", "a%2Fb", "a%2fb", "a%252Fb", "a//b", "a/./b", "a/b/"],
    ["a:b", "a\\:b", "a::b", "a%3Ab", "a\\\\:b"],
    ["\u00e9", "e\u0301", "e", "\u00c9", "\u00e8", "?", "\\u00e9"],
    ["ss", "\u00df", "\uff53\uff53", "s\u200bs", "s\u00ads", "\u017fs"],
    ["\U0001f600", "\U0001f601", "\ufffd", "\uf600", "??"],
    ["1", "01", "1.0", "+1", "1e0", "1 ", "10", "\u0661"],
    ["9007199254740992", "9007199254740993", "0e1", "0e2", "0"],
    ["0f8fad5b-d9cb-469f-a165-70867728950e", "0F8FAD5B-D9CB-469F-A165-70867728950E", "0f8fad5bd9cb469fa16570867728950e"],
    ["a" * 199 + "b", "a" * 199 + "c", "a" * 199, "b" + "a" * 199, "a" * 100 + "b" + "a" * 99, "a" * 200],
    [_make_wide_id(199, 1) + "a", _make_wide_id(199, 1) + "b"],
    # Pairs that collide under Java's hashCode, CRC-32, a byte sum, and case-insensitive Base64 file names.
    ["Aa", "BB", "plumless", "buckeroo", "ab", "ba", "aaa", "aaG"],
]

INVALID_TOKENS = ["not a token", "!", "\u2603", "e30", "W10=", "bnVsbA==", "{}", "null"]

SEPARATORS = [":", "/", "|", "#", "-", "_", ".", ",", " ", "@", ";", "\\", "~", "+", "$", "::", "__", "--", '","', ""]
# fmt: on
