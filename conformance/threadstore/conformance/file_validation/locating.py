"""Maps a path in a record to a line number in the record's source text."""

import re
from bisect import bisect_left

from threadstore.conformance.file_validation.reader import DECODER, Record
from threadstore.schemas.faults import Path

_PUNCTUATION = re.compile(r"[\s:,]*")


class Locator:
    """Finds line numbers in one record, scanning each container at most once."""

    def __init__(self, record: Record) -> None:
        self._record = record
        self._newline_offsets = [match.start() for match in re.finditer("\n", record.text)]
        self._member_offsets: dict[int, dict[str | int, int]] = {}

    def get_line_number(self, path: Path) -> int:
        """Return the line number of `path`. For a missing key, return that of the parent object."""
        offset = 0
        for segment in path if self._newline_offsets else ():
            if offset not in self._member_offsets:
                self._member_offsets[offset] = self._scan_container(offset)
            if segment not in self._member_offsets[offset]:
                break
            offset = self._member_offsets[offset][segment]
        return self._record.line + bisect_left(self._newline_offsets, offset)

    def _scan_container(self, start: int) -> dict[str | int, int]:
        text = self._record.text
        member_offsets: dict[str | int, int] = {}
        offset = start + 1
        while text[start] in "{[" and text[offset := self._skip_punctuation(offset)] not in "}]":
            name: str | int = len(member_offsets)
            if text[start] == "{":
                name, offset = DECODER.raw_decode(text, offset)
            member_offsets[name] = offset = self._skip_punctuation(offset)
            offset = DECODER.raw_decode(text, offset)[1]
        return member_offsets

    def _skip_punctuation(self, offset: int) -> int:
        punctuation = _PUNCTUATION.match(self._record.text, offset)
        assert punctuation
        return punctuation.end()
