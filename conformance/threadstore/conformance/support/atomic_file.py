"""Replaces a file in one step, so that a failed write leaves its previous content."""

import os
import secrets
import shutil
from contextlib import suppress
from pathlib import Path


def is_stream(path: Path) -> bool:
    """Return whether `path` is a device, a pipe or an open descriptor, which cannot be replaced."""
    is_descriptor = os.path.abspath(path).startswith(("/dev/std", "/dev/fd/", "/proc/self/fd/"))
    return is_descriptor or (path.exists() and not path.is_file())


def write_atomically(path: Path, text: str) -> None:
    """Write `text` to `path`, or to the file that it links to. Missing directories are created."""
    if is_stream(path):
        with path.open("a", encoding="utf-8") as stream:
            stream.write(text)
        return
    path = path.resolve()
    temporary_path = create_temporary_file(path)
    try:
        with suppress(FileNotFoundError):
            shutil.copymode(path, temporary_path)
        with temporary_path.open("w", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def create_temporary_file(path: Path) -> Path:
    """Create an empty file in the directory of `path`. Unlike `tempfile`, this applies the umask."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".threadstore-{secrets.token_hex(8)}.tmp")
    temporary_path.touch(exist_ok=False)
    return temporary_path
