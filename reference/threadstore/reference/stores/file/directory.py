"""A file store's directory: its layout, format marker, initialisation and deletion.

File names are SHA-256 digests of the ids, so no id can traverse paths or collide, even on a case-insensitive
file system.
"""

import os
import re
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from hashlib import sha256
from pathlib import Path

import orjson

from threadstore.reference.stores.file import durable_io
from threadstore.reference.stores.file.lock import run_locked
from threadstore.reference.stores.planning.rows import FORMAT_VERSION, make_format_error, make_refusal_error
from threadstore.schemas import StoreError

JOURNAL = "changed"
LOG_NAME = re.compile(r"[0-9a-f]{64}\.jsonl")

_MARKER = "threadstore.json"
_SCOPES = "scopes"
_STORE_DIRECTORY = re.compile(rf"{_SCOPES}(/[0-9a-f]{{2}}(/[0-9a-f]{{64}})?)?")
_STORE_FILE = re.compile(
    rf"{re.escape(_MARKER)}|{_SCOPES}/[0-9a-f]{{2}}/[0-9a-f]{{64}}/"
    rf"({JOURNAL}|[0-9a-f]{{64}}\.(jsonl|tmp|torn|[0-9a-f]{{32}}\.damaged))"
)


def get_scope_path(directory: Path, scope_key: str) -> Path:
    """Return the path of the scope's directory in the store at `directory`."""
    name = _hash_id(scope_key)
    return directory.joinpath(_SCOPES, name[:2], name)


def get_log_path(scope_path: Path, thread_id: str) -> Path:
    """Return the path of the thread's log in `scope_path`."""
    return scope_path / f"{_hash_id(thread_id)}.jsonl"


def is_log_of_key(path: Path, scope_key: str, thread_id: str) -> bool:
    """Return whether `path` is the log path for `scope_key` and `thread_id`."""
    return path.stem == _hash_id(thread_id) and path.parent.name == _hash_id(scope_key)


@contextmanager
def translate_os_errors() -> Iterator[None]:
    """Convert an `OSError` to a `StoreError` with the code `unavailable`."""
    try:
        yield
    except OSError as error:
        prefix = f"{error.filename}: " if error.filename else ""
        raise StoreError("unavailable", f"{prefix}{error.strerror or error}") from error


def prepare_directory(directory: Path) -> None:
    """Check that `directory` is a store of this format, and set it up if it is missing or empty."""
    with translate_os_errors():
        if not directory.exists():
            durable_io.make_directory(directory)
        run_locked(directory, partial(_set_up_store, directory))


def reset_directory(directory: Path) -> None:
    """Delete the store in `directory`. Files beside its marker stay."""
    with translate_os_errors():
        if directory.exists():
            run_locked(directory, partial(_delete_store, directory))


def _set_up_store(directory: Path) -> None:
    version = _read_format_version(directory)
    if version is None:
        durable_io.replace_file(directory / _MARKER, [orjson.dumps({"format": FORMAT_VERSION}), b"\n"])
    elif version != FORMAT_VERSION:
        raise make_format_error(str(directory), version)
    durable_io.make_directory(directory / _SCOPES)


def _delete_store(directory: Path) -> None:
    if _read_format_version(directory) is None:
        return
    for path in (directory / _MARKER, directory / _SCOPES):
        _require_deletable(path, directory)
    with suppress(FileNotFoundError):
        shutil.rmtree(directory / _SCOPES)
    (directory / _MARKER).unlink()


def _require_deletable(path: Path, directory: Path) -> None:
    """Refuse if `path` is, or contains, a link or an entry that no store creates."""
    try:
        status = path.lstat()
    except FileNotFoundError:
        return
    name = path.relative_to(directory).as_posix()
    if stat.S_ISDIR(status.st_mode) and _STORE_DIRECTORY.fullmatch(name):
        for child in path.iterdir():
            _require_deletable(child, directory)
    elif stat.S_ISLNK(status.st_mode):
        raise make_refusal_error(f"{path} is a symbolic link, so its data would remain")
    elif not (stat.S_ISREG(status.st_mode) and _STORE_FILE.fullmatch(name)):
        raise make_refusal_error(f"{path} is not a store's file")
    elif status.st_nlink > 1:
        raise make_refusal_error(f"{path} has {status.st_nlink} hard links, so its data would remain")


def _read_format_version(directory: Path) -> int | None:
    """Return the marker's format version, or None for an empty directory."""
    marker = directory / _MARKER
    if marker.exists():
        with suppress(ValueError):
            match orjson.loads(marker.read_text("utf-8-sig")):
                case {"format": version, **other_keys} if type(version) is int and not other_keys:
                    return version
        raise make_refusal_error(f"{marker} is not a store's marker")
    ignored_names = ("lost+found", durable_io.get_temporary_path(marker).name)
    if any(name not in ignored_names and not name.startswith(".") for name in os.listdir(directory)):
        raise make_refusal_error(f"{directory} holds other files and no store")
    return None


def _hash_id(identifier: str) -> str:
    return sha256(identifier.encode()).hexdigest()
