"""One thread's log file, and the index of it that an instance keeps. The caller holds the scope's lock."""

import mmap
import os
import re
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from threadstore.reference.stores.file import durable_io
from threadstore.reference.stores.file.directory import is_log_of_key
from threadstore.reference.stores.file.frames import (
    Extent,
    Frame,
    build_frame,
    is_torn_tail,
    make_corrupt_error,
    read_frames,
)
from threadstore.reference.stores.planning.planner import Plan
from threadstore.reference.stores.planning.rows import Row, decode_record
from threadstore.reference.stores.support.indexes import RowIndex
from threadstore.schemas import StoreError, Thread

_HEADER = re.compile(rb'(\xef\xbb\xbf)?\s*\{"log":"[0-9a-f]{32}"\}\r?\n')
"""Allows for what an editor adds: a byte order mark, blank lines and carriage returns."""
_SLACK_BYTES = 64 * 1024
"""Dead bytes that a log may always contain, so that a small log is not compacted every few commits."""
_FRAME_BYTES = 2**20
"""The target size of a compacted frame. It trades buffer memory against repetitions of the root."""
_INDEX_FIELDS_BYTES = 64
"""The approximate size of a row's index fields in a trailer, excluding its ids."""


class ThreadLog(RowIndex):
    """The index of one log: its root, its rows, and the extent of each body."""

    def __init__(self, header: bytes) -> None:
        super().__init__()
        self.header = header
        """The first line. It is unique to the file, so an index is never used for another file."""
        self.root = b""
        self._revision = 0
        self._has_initial_state = False
        """Whether the frames that `create` wrote have all been read. Only the last of them has no rows."""
        self.end = len(header)
        self._extents: dict[int, Extent] = {}
        self._trailer_suffix: Extent | None = None
        """The end of the last trailer. None if the next `load` must verify the whole file."""
        self._live_bytes = 0
        self._is_name_flushed = False

    @classmethod
    def create(cls, path: Path, root: bytes, rows: Iterator[Row]) -> ThreadLog:
        """Atomically write a new log with `root` and `rows` at `path`, and return its index."""
        log = cls(b'{"log":"%b"}\n' % uuid.uuid4().hex.encode())
        revision = decode_record(root)["version"]["revision"]

        def build_chunks() -> Iterator[bytes]:
            yield log.header
            # Every frame repeats the root, so 8 times its size in rows limits that overhead to an eighth.
            for batch in _iterate_batches(rows, _FRAME_BYTES + 8 * len(root)):
                data, frame = build_frame(log.end, root, revision, (), batch)
                log._apply_frame(frame)
                yield data

        durable_io.replace_file(path, build_chunks())
        log._is_name_flushed = True
        return log

    @classmethod
    def load(cls, file: BinaryIO, cached_log: ThreadLog | None) -> ThreadLog:
        """Return the index of `file`, reading only what follows `cached_log` if the file still matches it.

        Raise `corrupt` for damage in what is read. `cached_log` stays consistent, and can be passed again.
        """
        header = _read_header(file)
        if cached_log and cached_log.header != header:
            cached_log = None  # it is the index of another file
        if cached_log and cached_log._trailer_suffix and cached_log._trailer_suffix.read_verified(file):
            cached_log._read_new_frames(file)
            return cached_log
        if not _HEADER.fullmatch(header):
            raise make_corrupt_error(file, "has a damaged header")
        log = cls(header)
        log._read_new_frames(file)
        if not log._has_initial_state:
            raise make_corrupt_error(file, "ends inside the state that it was created or compacted with")
        if not _is_root_of_file(decode_record(log.root), file):
            raise make_corrupt_error(file, "holds the thread of another key")
        if cached_log and log._revision < cached_log._revision:
            raise make_corrupt_error(file, f"no longer holds revision {cached_log._revision}")
        return log

    def read_body(self, file: BinaryIO, position: int) -> bytes:
        """Return the body of the row at `position`. Raise `corrupt` if its checksum differs."""
        extent = self._extents[position]
        if (body := extent.read_verified(file)) is None:
            self._trailer_suffix = None
            raise make_corrupt_error(file, f"has a damaged record at byte {extent.offset}")
        return body

    def append_plan(self, file: BinaryIO, plan: Plan) -> None:
        """Durably append `plan` as one frame, after moving away any torn tail."""
        if os.fstat(file.fileno()).st_size > self.end:
            self._move_torn_tail(file)
        if not self._is_name_flushed:
            # The process that renamed this file may have crashed before flushing the directory.
            durable_io.flush_directory(Path(file.name).parent)
            self._is_name_flushed = True
        # A trailer that lost only its line feed is complete.
        separator = b"" if os.pread(file.fileno(), 1, self.end - 1) == b"\n" else b"\n"
        removed = [row.position for row in plan.removed]
        revision = plan.thread["version"]["revision"]
        data, frame = build_frame(self.end + len(separator), plan.root, revision, removed, plan.written)
        durable_io.append_bytes(file.fileno(), self.end, separator + data)
        self._apply_frame(frame)

    def needs_compaction(self) -> bool:
        """Return whether the log exceeds twice its live size plus `_SLACK_BYTES`.

        This threshold keeps the amortised cost of a commit constant.
        """
        return self.end > 2 * (self._live_bytes + 2 * len(self.root)) + _SLACK_BYTES

    def compact_file(self, path: Path, file: BinaryIO) -> ThreadLog:
        """Replace the log with one that has only the live rows, and return its index."""
        # Verifies the whole file, so that compaction does not discard the evidence of damage.
        try:
            log = self.load(file, None)
        except StoreError:
            self._trailer_suffix = None
            raise
        rows = (
            log.rows[position]._replace(body=log.read_body(file, position)) for position in sorted(log.rows)
        )
        return self.create(path, log.root, rows)

    def _read_new_frames(self, file: BinaryIO) -> None:
        size = os.fstat(file.fileno()).st_size
        if self.end >= size:
            return
        for frame in read_frames(file, self.end):
            if not self._is_next_frame(frame):
                break
            self._apply_frame(frame)
        if not is_torn_tail(file, self.end):
            raise make_corrupt_error(file, f"is damaged after byte {self.end}")

    def _is_next_frame(self, frame: Frame) -> bool:
        """Detect whole frames that are missing, repeated or out of order, whose checksums are all valid."""
        revision_steps = (0, 1) if self._has_initial_state else (0,)  # `plant` repeats a revision
        if self.root and frame.revision - self._revision not in revision_steps:
            return False
        removed = set(frame.removed)
        return all(position in self.rows for position in removed) and all(
            row.position in removed or row.position not in self.rows for row, _ in frame.written
        )

    def _move_torn_tail(self, file: BinaryIO) -> None:
        """Move the bytes after `end` to the `.torn` file, as a log truncated by accident looks the same."""
        path = Path(file.name)
        file.seek(self.end)
        with get_torn_path(path).open("ab") as torn_file:
            torn_file.write(file.read() + b"\n")
            torn_file.flush()
            durable_io.flush_file(torn_file.fileno())
        durable_io.flush_directory(path.parent)
        os.ftruncate(file.fileno(), self.end)
        durable_io.flush_file(file.fileno())  # or a power failure could mix the old tail with the next frame

    def _apply_frame(self, frame: Frame) -> None:
        for position in frame.removed:
            self._live_bytes -= _estimate_row_bytes(self.rows[position], self._extents.pop(position))
        for row, extent in frame.written:
            self._extents[row.position] = extent
            self._live_bytes += _estimate_row_bytes(row, extent)
        self.apply_changes(frame.removed, (row for row, _ in frame.written))
        self.root, self._revision = frame.root, frame.revision
        self._has_initial_state |= not frame.written
        self._trailer_suffix, self.end = frame.trailer_suffix, frame.end


def get_torn_path(log_path: Path) -> Path:
    """Return the path of the file that preserves the torn tails of a log."""
    return log_path.with_suffix(".torn")


def find_last_root(path: Path) -> Thread | None:
    """Return the root in the last intact frame, searching from the end. None if the thread has none."""
    with path.open("rb") as file:
        first_frame_start = len(_read_header(file))
        if not first_frame_start:
            return None
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            trailer = content.rfind(b"\n[")
            while trailer >= 0:
                trailer = content.rfind(b"\n[", 0, trailer)
                start = first_frame_start if trailer < 0 else content.find(b"\n", trailer + 1) + 1
                if frame := next(read_frames(file, start), None):
                    root: Thread = decode_record(frame.root)
                    return root if _is_root_of_file(root, file) else None
    return None


def _is_root_of_file(root: Thread, file: BinaryIO) -> bool:
    return is_log_of_key(Path(file.name), root["scopeKey"], root["threadId"])


def _read_header(file: BinaryIO) -> bytes:
    header = b""
    while b"{" not in header and (line := file.readline()):
        header += line
    return header


def _estimate_row_bytes(row: Row, extent: Extent) -> int:
    ids = "".join((row.id, row.run_id or "", *row.message_ids))
    # Each message id adds two quotes and a comma.
    return extent.size + _INDEX_FIELDS_BYTES + len(ids.encode()) + 3 * len(row.message_ids)


def _iterate_batches(rows: Iterator[Row], batch_bytes: int) -> Iterator[list[Row]]:
    """Yield batches of `rows`, then an empty one, which marks the end and keeps `find_last_root` cheap."""
    batch, size = [], 0
    for row in rows:
        batch.append(row)
        size += len(row.body)
        if size > batch_bytes:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
    yield []
