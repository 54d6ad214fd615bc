"""Keeps data that the kit did not write out of its findings.

A provider with a bug may return a real user's record, and reports are published. So a reply is shown by
allow-list: a string appears only if the kit sent it, the contract defines it, or it is a damaged copy of one
that the kit sent. Equal strings get equal placeholders, so a masked history still shows its violation.
"""

import datetime
import decimal
import html
import json
import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import Any
from urllib.parse import unquote

from threadstore.conformance.records import DEFAULT_TIME
from threadstore.schemas import ERROR_CODES, OPERATIONS, json_schema
from threadstore.schemas.equality import ABSENT
from threadstore.schemas.faults import Path

_ID_FIELDS = frozenset({"scopeKey", "threadId", "queueItemId", "runId", "id"})
_FREE_FORM_FIELDS = frozenset({"metadata", "privateMetadata", "parts", "runContext"})
_TOKEN_FIELDS = frozenset({"token", "nextToken"})
_TIME_LIKE = re.compile(r"\d{4}-\d\d-\d\d(?:[T ][\d:.]+(?:Z|[+-][\d:]+)?)?")
_FIELD_NAME = re.compile(r"[A-Za-z_$]\w{0,39}", re.ASCII)
_PART_TYPE_PREFIX = re.compile("tool-|data-|")

_MAX_DEPTH = 150
"""More than any value that a store must keep, and less than the recursion limit."""
_MIN_TRUNCATED_ID_LENGTH = 16
"""A shorter prefix of one of the kit's ids could equal a real id by chance."""
_MIN_SCRUBBED_LENGTH = 4
"""Replacing shorter strings would corrupt the words of a message."""


class ForeignDataMask:
    """Replaces what the kit did not send with placeholders such as `<withheld 1>`."""

    def __init__(self, *sent_values: object) -> None:
        self.has_foreign_record = False
        """Whether a masked value contained a record whose id the kit did not send."""
        self._sent_strings: set[str] = set()
        self._unindexed_strings: list[str] = []
        self._normalized_index = "\n"
        self._placeholders: dict[str, str] = {}
        self._token_names: dict[str, str] = {}
        self.add_sent_value(sent_values)

    def add_sent_value(self, value: object) -> None:
        """Allow the strings in `value`, except those that were withheld: a client may write back a leak."""
        strings = {
            text
            for text in _iterate_strings(value)
            if not (text in self._sent_strings or text in self._placeholders or text in self._token_names)
        }
        self._sent_strings |= strings
        self._unindexed_strings += strings

    def mask_value(self, value: Any, path: Path = (), *, is_foreign: bool = False) -> Any:
        """Return a masked copy of the value at `path` of a reply. `is_foreign` keeps only its shape."""
        return self._mask(value, path, is_foreign, frozenset())

    def mask_path(self, path: Path) -> Path:
        """Return `path` with the foreign keys of free-form values replaced."""
        return tuple(
            self._mask_key(segment, path[:index]) if isinstance(segment, str) else segment
            for index, segment in enumerate(path)
        )

    def scrub_text(self, text: str) -> str:
        """Replace each string that was withheld from a reply where it also occurs in a provider's message."""
        for original in sorted(self._placeholders, key=len, reverse=True):
            if len(original) >= _MIN_SCRUBBED_LENGTH and original in text:
                text = re.sub(rf"(?<!\w){re.escape(original)}(?!\w)", self._placeholders[original], text)
        return text

    def _mask(self, value: Any, path: Path, is_foreign: bool, ancestors: frozenset[int]) -> Any:
        if value is None or value is ABSENT or isinstance(value, bool):
            return value
        if isinstance(value, str):
            return self._mask_string(str.__str__(value), path, is_foreign)
        if isinstance(value, int | float):
            return 0 if is_foreign and path[-1:] != ("sdkMajor",) else value
        if not isinstance(value, dict | list):
            is_scalar = isinstance(value, datetime.date | decimal.Decimal)
            return value if is_scalar and not is_foreign else f"<{type(value).__name__}>"
        if id(value) in ancestors or len(ancestors) > _MAX_DEPTH:
            return "<nested too deep>"
        ancestors |= {id(value)}
        if isinstance(value, list):
            return [
                self._mask(item, (*path, index), is_foreign, ancestors) for index, item in enumerate(value)
            ]
        if not is_foreign and self._is_foreign_record(value, path):
            is_foreign = self.has_foreign_record = True
        masked = {}
        for key, item in value.items():
            name = key if isinstance(key, str) else repr(key)
            is_foreign_id = name not in _get_contract_strings() and self._is_foreign_record(item, path)
            masked_name = self._withhold(name) if is_foreign_id else self._mask_key(name, path)
            masked[masked_name] = self._mask(
                item, (*path, name), is_foreign or masked_name != name, ancestors
            )
        return masked

    def _mask_key(self, key: str, parent_path: Path) -> str:
        """Outside free-form values, a key such as `_id` is part of the store's layout and not user data."""
        is_layout = _FREE_FORM_FIELDS.isdisjoint(parent_path) and _FIELD_NAME.fullmatch(key)
        return key if is_layout or self._is_own_string(key) else self._withhold(key)

    def _mask_string(self, text: str, path: Path, is_foreign: bool) -> str:
        field = path[-1] if path and _FREE_FORM_FIELDS.isdisjoint(path) else None
        if field in _TOKEN_FIELDS and text and text not in self._sent_strings:
            # A token often encodes the id of a record.
            return self._token_names.setdefault(text, f"<token {len(self._token_names) + 1}>")
        if _TIME_LIKE.fullmatch(text) and path and str(path[-1]).endswith("At"):
            return DEFAULT_TIME if is_foreign else text
        if is_foreign:
            is_allowed = text in self._sent_strings or text in _get_contract_strings()
        else:
            is_allowed = field == "threadInstanceId" or self._is_own_string(text, is_id=field in _ID_FIELDS)
        if is_allowed:
            return text
        prefix = _PART_TYPE_PREFIX.match(text) if path[-1:] == ("type",) else None
        return (prefix[0] if prefix else "") + self._withhold(text)

    def _withhold(self, text: str) -> str:
        return self._placeholders.setdefault(text, f"<withheld {len(self._placeholders) + 1}>")

    def _is_foreign_record(self, value: object, path: Path) -> bool:
        if not isinstance(value, dict) or not _FREE_FORM_FIELDS.isdisjoint(path):
            return False
        message = value.get("message")
        ids = [value.get(field) for field in _ID_FIELDS - {"id"}]
        ids.append(message.get("id") if isinstance(message, dict) else None)
        return any(isinstance(text, str) and not self._is_own_string(text, is_id=True) for text in ids)

    def _is_own_string(self, text: str, *, is_id: bool = False) -> bool:
        """Return whether the kit sent `text`, perhaps in another case, normal form, escaping or length."""
        if text in self._sent_strings or text in _get_contract_strings():
            return True
        if text in self._placeholders:
            return False
        for variant in {text, html.unescape(text), unquote(text)}:
            normalized = _normalize(variant)
            may_be_truncated = not is_id or len(normalized) >= _MIN_TRUNCATED_ID_LENGTH
            if f"\n{normalized}{'' if may_be_truncated else '\n'}" in self._get_normalized_index():
                return True
        with suppress(ValueError, RecursionError):  # a value that was encoded twice
            return not is_id and all(map(self._sent_strings.__contains__, _iterate_strings(json.loads(text))))
        return False

    def _get_normalized_index(self) -> str:
        """Return the normalized sent strings, one on each line. Most findings never need it."""
        while self._unindexed_strings:
            strings, self._unindexed_strings = self._unindexed_strings, []
            variants = {variant for text in strings for variant in (text, json.dumps(text))}
            self._normalized_index += "".join(f"{_normalize(variant)}\n" for variant in variants)
        return self._normalized_index


def _normalize(text: str) -> str:
    """Return the letters and digits of `text`, without case or accents."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKD", text).casefold())


def _iterate_strings(value: object) -> Iterator[str]:
    """Yield every key and string in `value`, and the text of every number."""
    pending, visited_ids = [value], set()
    while pending:
        item = pending.pop()
        if isinstance(item, str | int | float):
            yield item if isinstance(item, str) else json.dumps(item)
        elif isinstance(item, dict | list | tuple) and id(item) not in visited_ids:
            visited_ids.add(id(item))
            pending += [*item, *item.values()] if isinstance(item, dict) else item


@cache
def _get_contract_strings() -> frozenset[str]:
    """Return the field names, enumeration values and error codes that the contract defines."""
    contract_strings = {*ERROR_CODES, "success"}
    pending: list[Any] = [json_schema(OPERATIONS[name].result) for name in ("readThread", "listThreads")]
    pending.append(json_schema(OPERATIONS["commit"].request))
    while pending:
        schema = pending.pop()
        if isinstance(schema, dict):
            contract_strings.update(schema.get("properties", ()))
            contract_strings.update(_iterate_strings([schema.get("enum"), schema.get("const")]))
            pending += schema.values()
        elif isinstance(schema, list):
            pending += schema
    return frozenset(contract_strings)
