"""Streams records from JSON text: concatenated values, or the items of an array."""

import json
import re
from collections.abc import Generator, Iterator
from typing import IO, Any, NamedTuple

from threadstore.conformance.support.json_codec import parse_integer_as_double
from threadstore.schemas.strict_json import DEPTH_REASON

MAX_RECORD_CHARACTERS = 64 * 2**20
"""Bounds memory, at sixteen times the largest record of the contract."""

# NaN is accepted, so that the validator can name its path.
DECODER = json.JSONDecoder(parse_int=parse_integer_as_double)
_WHITESPACE = re.compile("[ \t\r\n\ufeff]*")
"""Files that were joined with `cat` have byte order marks in the middle."""

_CHUNK_CHARACTERS = 2**16
"""The minimum read size. It trades memory against the number of reads."""
_MAX_INDENT = 200
"""Bounds the text that is buffered while searching for the next record."""
_MAX_TOKEN_LENGTH = len("\\ud83d\\ude00")
_TRUNCATED_REASON = "is not JSON: the record is truncated"
_UNDECODABLE_BYTE = re.compile("[\udc80-\udcff]")


class Record(NamedTuple):
    """A parsed value, with its first line number and its source text."""

    line: int
    value: Any
    text: str


class NotJson(NamedTuple):
    """A syntax or encoding error in the input."""

    line: int
    reason: str


class _ParseFailure(NamedTuple):
    """A parse error after which the reader has not yet resynchronised."""

    line: int
    reason: str
    offset: int
    """The error's position relative to the start of the record."""


class LimitExceededError(Exception):
    """A record is too long or too deeply nested to be validated."""

    def __init__(self, line: int, reason: str) -> None:
        super().__init__(line, reason)
        self.line = line
        self.reason = reason


class RecordReader:
    """Iterates over records, buffering one at a time. The stream must decode with `surrogateescape`."""

    def __init__(self, stream: IO[str]) -> None:
        self._stream = stream
        self._buffer = ""
        self._position = 0
        self._line = 1
        self._column = 0

    def __iter__(self) -> Iterator[Record | NotJson]:
        while self._peek_character() == "[":
            if not (yield from self._read_array_items()):
                return
        while self._peek_character():
            if isinstance(result := self._read_value(), _ParseFailure):
                yield self._skip_invalid_record(result)
            else:
                yield result

    def _read_array_items(self) -> Generator[Record | NotJson, None, bool]:
        """Yield an array's items, and return False if a syntax error made the rest unreadable."""
        self._advance_to(self._position + 1)
        while self._peek_character() != "]":
            if isinstance(result := self._read_value(), _ParseFailure):
                yield NotJson(result.line, f"{result.reason}; the rest is not checked")
                return False
            yield result
            line = self._line
            if self._peek_character() == ",":
                self._advance_to(self._position + 1)
                if self._peek_character() == "]":
                    yield NotJson(line, "is not JSON: a comma follows the array's last item")
            elif self._peek_character() != "]":
                yield NotJson(line, "is not JSON: a comma or ] must come next; the rest is not checked")
                return False
        self._advance_to(self._position + 1)
        return True

    def _read_value(self) -> Record | NotJson | _ParseFailure:
        while True:
            try:
                value, end = DECODER.raw_decode(self._buffer, self._position)
            except RecursionError:
                raise LimitExceededError(self._line, f"a record {DEPTH_REASON}") from None
            except json.JSONDecodeError as error:
                may_be_incomplete = (
                    len(self._buffer) - error.pos <= _MAX_TOKEN_LENGTH or "Unterminated" in error.msg
                )
                if not (may_be_incomplete and self._extend_buffer()):
                    return self._make_parse_failure(error)
            else:
                may_be_partial_number = type(value) in (int, float) and len(self._buffer) - end <= len("e+")
                if not (may_be_partial_number and self._extend_buffer()):
                    return self._consume_record(value, end)

    def _consume_record(self, value: Any, end: int) -> Record | NotJson:
        record = Record(self._line, value, self._buffer[self._position : end])
        self._advance_to(end)
        if not record.text.isascii() and (byte := _UNDECODABLE_BYTE.search(record.text)):
            line = record.line + record.text.count("\n", 0, byte.start())
            return NotJson(line, f"is not UTF-8: it has the byte 0x{ord(byte[0]) - 0xDC00:02x}")
        return record

    def _make_parse_failure(self, error: json.JSONDecodeError) -> _ParseFailure:
        parsed_text = self._buffer[self._position : error.pos]
        if error.pos == len(self._buffer):
            return _ParseFailure(
                self._line + parsed_text.rstrip().count("\n"), _TRUNCATED_REASON, len(parsed_text)
            )
        reason = error.msg[0].lower() + re.sub("( starting)? at$", "", error.msg[1:])
        excerpt = json.dumps(self._buffer[error.pos : error.pos + 20])
        return _ParseFailure(
            self._line + parsed_text.count("\n"), f"is not JSON: {reason} at {excerpt}", len(parsed_text)
        )

    def _skip_invalid_record(self, failure: _ParseFailure) -> NotJson:
        """Skip to the next line that starts an object at no deeper indent, and report the skipped lines."""
        indent = min(self._column, _MAX_INDENT)
        record_start = re.compile(f"\n[ \t\ufeff]{{0,{indent}}}+(?={{)")
        # In JSON Lines, the parser may have parsed the next line as a continuation of this one.
        has_crossed_record = record_start.search(
            self._buffer, self._position, self._position + failure.offset + 1
        )
        line, reason = (
            (self._line, _TRUNCATED_REASON) if has_crossed_record else (failure.line, failure.reason)
        )
        last_skipped_line = line
        while True:
            match = record_start.search(self._buffer, self._position)
            end = match.start() if match else max(self._position, len(self._buffer) - indent - 1)
            last_skipped_line = self._skip_text(end) or last_skipped_line
            if match:
                break
            if not self._extend_buffer():
                last_skipped_line = self._skip_text(len(self._buffer)) or last_skipped_line
                break
        if last_skipped_line > line:
            reason += f"; lines {line + 1} to {last_skipped_line} are not checked"
        return NotJson(line, reason)

    def _skip_text(self, end: int) -> int | None:
        """Advance to `end`, and return the last line before it that is not blank, if any."""
        text = self._buffer[self._position : end].rstrip()
        last_line = self._line + text.count("\n") if text else None
        self._advance_to(end)
        return last_line

    def _peek_character(self) -> str:
        """Return the next non-whitespace character, or an empty string at the end of the input."""
        while True:
            whitespace = _WHITESPACE.match(self._buffer, self._position)
            assert whitespace
            self._advance_to(whitespace.end())
            if self._position < len(self._buffer) or not self._extend_buffer():
                return self._buffer[self._position : self._position + 1]

    def _advance_to(self, position: int) -> None:
        self._line += self._buffer.count("\n", self._position, position)
        line_start = self._buffer.rfind("\n", self._position, position) + 1
        self._column = position - line_start if line_start else self._column + position - self._position
        self._position = position

    def _extend_buffer(self) -> bool:
        """Double the buffered text, so that a long record is parsed only a logarithmic number of times."""
        buffered_text = self._buffer[self._position :]
        if len(buffered_text) > MAX_RECORD_CHARACTERS:
            raise LimitExceededError(
                self._line, f"a record is longer than {MAX_RECORD_CHARACTERS:,} characters"
            )
        size = min(max(_CHUNK_CHARACTERS, len(buffered_text)), MAX_RECORD_CHARACTERS + 1 - len(buffered_text))
        chunk = self._stream.read(size) if "\n" in buffered_text else self._stream.readline(size)
        if chunk:
            self._buffer, self._position = buffered_text + chunk, 0
        return bool(chunk)
