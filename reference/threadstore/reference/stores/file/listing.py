"""Listing a scope's directory without reading all of it each time. The caller holds the scope's lock.

An instance that lists keeps an index in memory, and a journal in the directory tells it which logs have
changed since. The journal only matters to running processes, so it is never flushed.
"""

import os
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from threadstore.reference.stores.file.directory import JOURNAL, LOG_NAME, get_log_path
from threadstore.reference.stores.file.log import find_last_root
from threadstore.reference.stores.planning.paging import Listing, Summary
from threadstore.reference.stores.planning.rows import encode_record
from threadstore.reference.stores.support.indexes import ScopeIndex
from threadstore.schemas import Thread

_MAX_JOURNAL_BYTES = 2**20
"""A larger journal is deleted, which costs each listing instance one rescan."""
_HEADER_BYTES = 33
"""A UUID in hexadecimal, and a line feed."""


def record_change(log: Path) -> None:
    """Append `log` to the journal. Call it before the change, so a crash leaves at worst an extra entry."""
    journal = log.with_name(JOURNAL)
    try:
        descriptor = os.open(journal, os.O_WRONLY | os.O_APPEND)
    except FileNotFoundError:
        return  # no instance has an index to update
    line, is_recorded = f"{log.name}\n".encode(), False
    try:
        with suppress(OSError):
            if os.fstat(descriptor).st_size < _MAX_JOURNAL_BYTES:
                is_recorded = os.write(descriptor, line) == len(line)
    finally:
        os.close(descriptor)
    if not is_recorded:
        journal.unlink()


class _StaleIndexError(Exception):
    """A log changed with no journal entry, by damage or repair. The index has been corrected."""


class ScopeListing(ScopeIndex):
    """Lists a damaged log by its last intact root, and omits a log that has none."""

    def __init__(self, directory: Path) -> None:
        super().__init__()
        self._directory = directory
        self._header = b""
        self._journal_offset = 0
        self._thread_ids_by_log: dict[str, str] = {}

    def refresh_index(self) -> None:
        """Reindex the logs named by new journal entries, or all logs if the journal is new or invalid."""
        header, journal_offset, changed_names = b"", 0, None
        # If the journal cannot be written, every listing is a rescan.
        with suppress(OSError), (self._directory / JOURNAL).open("a+b", buffering=0) as journal:
            if not journal.tell():
                journal.write(f"{uuid.uuid4().hex}\n".encode())
            header, journal_offset = os.pread(journal.fileno(), _HEADER_BYTES, 0), journal.tell()
            if header == self._header and header.endswith(b"\n"):
                journal.seek(self._journal_offset)
                changed_names = set(journal.read().decode(errors="replace").split())
        if changed_names is None or not all(map(LOG_NAME.fullmatch, changed_names)):
            changed_names = {
                *self._thread_ids_by_log,
                *filter(LOG_NAME.fullmatch, os.listdir(self._directory)),
            }
        for name in changed_names:
            self._index_log(self._directory / name)
        self._header, self._journal_offset = header, journal_offset

    def list_roots[T](self, listing: Listing, callback: Callable[[Iterable[bytes]], T]) -> T:
        """Call `callback` with the roots that `listing` selects. Retry if the index was stale."""
        while True:
            with suppress(_StaleIndexError):
                return callback(self._read_roots(listing))

    def _read_roots(self, listing: Listing) -> Iterator[bytes]:
        for summary in self.select_summaries(listing):
            root = self._index_log(get_log_path(self._directory, summary.thread_id))
            if root is None or Summary.of(root) != summary:
                raise _StaleIndexError
            yield encode_record(root)

    def _index_log(self, path: Path) -> Thread | None:
        """Update the index from the log at `path`, and return the root to list."""
        try:
            root = find_last_root(path)
        except FileNotFoundError:
            root = None
        if root is not None:
            self._thread_ids_by_log[path.name] = root["threadId"]
            self.put_summary(Summary.of(root))
        elif path.name in self._thread_ids_by_log:
            self.discard_summary(self._thread_ids_by_log.pop(path.name))
        return root
