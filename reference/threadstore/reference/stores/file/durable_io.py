"""Writes that survive a power failure."""

import fcntl
import os
import sys
from collections.abc import Iterable
from pathlib import Path


def flush_file(descriptor: int) -> None:
    """Flush a file to stable storage. On macOS, `fsync` does not flush the drive's cache."""
    if sys.platform == "darwin":
        fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
    else:
        os.fsync(descriptor)


def flush_directory(directory: Path) -> None:
    """Flush the entries of `directory` to stable storage."""
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        flush_file(descriptor)
    finally:
        os.close(descriptor)


def make_directory(directory: Path) -> None:
    """Create `directory` and its missing parents durably."""
    if not directory.parent.exists():
        make_directory(directory.parent)
    directory.mkdir(exist_ok=True)
    flush_directory(directory.parent)


def get_temporary_path(path: Path) -> Path:
    """Return the temporary path that `replace_file` uses for `path`."""
    return path.with_suffix(".tmp")


def replace_file(path: Path, chunks: Iterable[bytes]) -> None:
    """Atomically replace `path` with the concatenation of `chunks`. The caller holds the lock."""
    temporary_path = get_temporary_path(path)
    try:
        with temporary_path.open("wb") as file:
            file.writelines(chunks)
            file.flush()
            flush_file(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
    flush_directory(path.parent)


def append_bytes(descriptor: int, end: int, data: bytes) -> None:
    """Write `data` at `end`, the file's size, and flush. Any exception restores that size."""
    try:
        written_bytes = 0
        while written_bytes < len(data):
            written_bytes += os.pwrite(descriptor, memoryview(data)[written_bytes:], end + written_bytes)
        flush_file(descriptor)
    except BaseException:
        os.ftruncate(descriptor, end)
        raise
