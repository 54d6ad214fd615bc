"""Formats values and lists as short ASCII text in which distinct values remain distinguishable."""

import json
import re
from collections.abc import Callable, Sequence
from typing import Any

from threadstore.conformance.support.text import escape_unprintable

_NON_PRINTABLE_ASCII = re.compile("[^\x20-\x7e]")
# The truncation markers that `abbreviate_value` writes.
_TRUNCATED_LIST_MARKER = re.compile(r"<\.\.\. ([0-9][0-9,]{0,14}) in all>")
_TRUNCATED_TEXT_MARKER = re.compile(r"<\.\.\. ([0-9,]+) characters in all>$")
_MAX_STRING_LENGTH = 60
"""This limit and those below trade the detail of a call against the length of its line."""
_MAX_ITEM_COUNT = 12
_MAX_DEPTH = 6
_MAX_VALUE_WIDTH = 240


def escape_non_ascii(text: str) -> str:
    """Escape every character outside printable ASCII, because it may be invisible or a homoglyph."""
    return _NON_PRINTABLE_ASCII.sub(lambda match: _escape_code_point(ord(match[0])), text)


def _escape_code_point(code_point: int) -> str:
    return f"\\u{code_point:04x}" if code_point <= 0xFFFF else f"\\U{code_point:08x}"


def escape_line(text: str) -> str:
    """Escape control characters and newlines, so that `text` cannot forge a line of the kit's output."""
    return escape_unprintable(text).replace("\n", "\\n")


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by `noun`, pluralised with `s`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def split_head_and_tail(
    items: Sequence[Any], max_count: int = _MAX_ITEM_COUNT
) -> tuple[Sequence[Any], int, Sequence[Any]]:
    """Return the leading items, the number of omitted items, and the trailing items."""
    if len(items) <= max_count:
        return items, 0, ()
    if isinstance(items[-1], str) and (marker := _TRUNCATED_LIST_MARKER.fullmatch(items[-1])):
        return items[: max_count // 2], int(marker[1].replace(",", "")) - max_count // 2, ()
    head, tail = items[: max_count // 2], items[-(max_count // 2 - 1) :]
    return head, len(items) - len(head) - len(tail), tail


def abbreviate_items(
    items: Sequence[Any], format_item: Callable[[Any], str] = str, max_count: int = _MAX_ITEM_COUNT
) -> list[str]:
    """Return the formatted items, with a count in place of the middle ones if there are over `max_count`."""
    head, omitted_count, tail = split_head_and_tail(items, max_count)
    return [
        *map(format_item, head),
        *([f"... {omitted_count:,} more"] if omitted_count else []),
        *map(format_item, tail),
    ]


class ValueFormatter:
    """Formats the values of one counterexample. Long strings with the same abbreviation are numbered."""

    def __init__(self) -> None:
        self._strings_by_abbreviation: dict[str, list[str]] = {}

    def __call__(self, value: Any, remaining_width: int = _MAX_VALUE_WIDTH, depth: int = 0) -> str:
        if isinstance(value, str):
            return self._format_string(value)
        if isinstance(value, list | dict):
            return self._format_container(value, remaining_width, depth)
        if isinstance(value, int) and value.bit_length() > 200:
            return f"<a whole number of {value.bit_length():,} bits>"
        if value is None or isinstance(value, int | float):
            return json.dumps(value)
        return f"<{escape_non_ascii(type(value).__name__)}>"

    def format_name(self, value: Any) -> str:
        """Format `value`, without quotes if it is an unambiguous identifier."""
        is_identifier = isinstance(value, str) and re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]{0,39}", value)
        return value if is_identifier and value not in ("null", "true", "false") else self(value)

    def _format_string(self, text: str) -> str:
        if len(text) <= _MAX_STRING_LENGTH:
            return _quote_string(text)
        if marker := _TRUNCATED_TEXT_MARKER.search(text):
            abbreviation = f"{_quote_string(text[:24])}... ({marker[1]} chars"
        else:
            abbreviation = f"{_quote_string(text[:24])}...{_quote_string(text[-12:])} ({len(text):,} chars"
        variants = self._strings_by_abbreviation.setdefault(abbreviation, [])
        if text not in variants:
            variants.append(text)
        return (
            f"{abbreviation}, variant {variants.index(text) + 1})"
            if text != variants[0]
            else f"{abbreviation})"
        )

    def _format_container(self, value: list[Any] | dict[Any, Any], remaining_width: int, depth: int) -> str:
        opening, closing = "[]" if isinstance(value, list) else "{}"
        if value and depth >= _MAX_DEPTH:
            return f"{opening}...{closing}"
        if isinstance(value, list) and len(value) > _MAX_ITEM_COUNT:
            items = abbreviate_items(value, lambda item: self(item, remaining_width // 6, depth + 1), 6)
            return f"[{', '.join(items)}]"
        formatted_items: list[str] = []
        for item in value:
            if remaining_width <= 0:
                formatted_items.append(f"... {len(value) - len(formatted_items):,} more")
                break
            if isinstance(value, dict):
                formatted_items.append(
                    f"{self.format_name(item)}: {self(value[item], remaining_width, depth + 1)}"
                )
            else:
                formatted_items.append(self(item, remaining_width, depth + 1))
            remaining_width -= len(formatted_items[-1]) + 2
        return f"{opening}{', '.join(formatted_items)}{closing}"


def _quote_string(text: str) -> str:
    return escape_non_ascii(json.dumps(text, ensure_ascii=False))
