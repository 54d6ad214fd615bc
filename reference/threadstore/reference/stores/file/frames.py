"""The format of a thread's log, and the detection of a torn tail.

A log is JSON Lines: a header, then frames. A frame is the records of one commit, each an object on its own
line, and then a trailer, which is an array:

    ["CRC", {"thread": ROOT, "removed": [POSITION, ...], "written": [INDEX_FIELDS, ...]}]

The CRC-32 covers the records and the trailer's object. A frame is committed once its trailer is complete.
"""

import codecs
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, BinaryIO, NamedTuple
from zlib import crc32

import orjson

from threadstore.reference.stores.planning.rows import Row
from threadstore.schemas import StoreError

_TRAILER_START = len(b'["00000000",')
_TRAILER_SUFFIX_BYTES = 1024
"""Covers all of a typical trailer, and bounds the cost of rereading that of a large commit."""


class Extent(NamedTuple):
    """A range of the log, and the CRC-32 that it had when its frame was verified or written."""

    offset: int
    size: int
    checksum: int

    @classmethod
    def from_bytes(cls, offset: int, content: bytes) -> Extent:
        """Return the extent of `content` stored at `offset`."""
        return cls(offset, len(content), crc32(content))

    def read_verified(self, file: BinaryIO) -> bytes | None:
        """Return the range's content, or None if it has changed."""
        content = os.pread(file.fileno(), self.size, self.offset)
        return content if crc32(content) == self.checksum else None


class Frame(NamedTuple):
    """One commit's root and row changes, and the offset at which it ends in the log."""

    root: bytes
    revision: int
    removed: Sequence[int]
    written: Sequence[tuple[Row, Extent]]
    """Rows without their bodies, and the extent of each body."""
    trailer_suffix: Extent
    end: int


def build_frame(
    start: int, root: bytes, revision: int, removed: Sequence[int], rows: Iterable[Row]
) -> tuple[bytes, Frame]:
    """Return the bytes of a frame that begins at offset `start`, and its `Frame`."""
    lines, written, checksum = [], [], 0
    for row in rows:
        lines.append(row.body)
        written.append((Row(*row[:-1]), Extent.from_bytes(start, row.body)))
        checksum = crc32(row.body, checksum)
        start += len(row.body) + 1
    index_fields = [row[:-1] for row, _ in written]
    change = orjson.dumps({"thread": orjson.Fragment(root), "removed": removed, "written": index_fields})
    trailer = b'["%08x",%b]\n' % (crc32(change, checksum), change)
    frame = Frame(
        root, revision, removed, written, _locate_trailer_suffix(start, trailer), start + len(trailer)
    )
    return b"\n".join([*lines, trailer]), frame


def read_frames(file: BinaryIO, start: int) -> Iterator[Frame]:
    """Yield the frames from offset `start`, up to the first that is incomplete or damaged."""
    file.seek(start)
    extents: list[Extent] = []
    checksum, offset = 0, start
    for line in file:
        text = line.rstrip(b"\r\n")
        if text.startswith(b"["):
            change_json = text[_TRAILER_START:-1]
            if text != b'["%08x",%b]' % (crc32(change_json, checksum), change_json):
                return
            change = orjson.loads(change_json)
            if len(change["written"]) != len(extents):  # the CRC does not cover line feeds
                return
            yield _decode_frame(change, extents, _locate_trailer_suffix(offset, line), offset + len(line))
            extents, checksum = [], 0
        elif text:
            extents.append(Extent.from_bytes(offset, text))
            checksum = crc32(text, checksum)
        offset += len(line)


def is_torn_tail(file: BinaryIO, start: int) -> bool:
    """Return whether the bytes from `start` are a proper prefix of a frame, as after a partial append.

    Zero bytes are not: they may have overwritten acknowledged commits.
    """
    file.seek(start)
    return all(_is_record(line) or _is_incomplete_line(line) for line in file if line.strip(b"\r\n"))


def make_corrupt_error(file: BinaryIO, problem: str) -> StoreError:
    """Build the `corrupt` error that reports `problem` in `file`."""
    return StoreError("corrupt", f"{file.name} {problem}; it was left untouched")


def _decode_frame(change: Any, extents: list[Extent], trailer_suffix: Extent, end: int) -> Frame:
    rows = [
        Row._make([*index_fields[:-1], tuple(index_fields[-1]), b""]) for index_fields in change["written"]
    ]
    written = list(zip(rows, extents, strict=True))
    root = change["thread"]
    return Frame(
        orjson.dumps(root), root["version"]["revision"], change["removed"], written, trailer_suffix, end
    )


def _locate_trailer_suffix(offset: int, trailer: bytes) -> Extent:
    suffix = trailer[-_TRAILER_SUFFIX_BYTES:]
    return Extent.from_bytes(offset + len(trailer) - len(suffix), suffix)


def _is_record(line: bytes) -> bool:
    try:
        return isinstance(orjson.loads(line), dict)
    except orjson.JSONDecodeError:
        return False


def _is_incomplete_line(line: bytes) -> bool:
    """Return whether `line` ends the file in the middle of a record or trailer that is valid JSON so far."""
    if line.endswith(b"\n") or not line.startswith((b"{", b"[")):
        return False
    try:
        # The incremental decoder omits a final character that is incomplete.
        orjson.loads(codecs.getincrementaldecoder("utf-8")().decode(line))
    except UnicodeDecodeError:
        return False
    except orjson.JSONDecodeError as error:
        return error.msg == "unexpected end of data"
    return False
