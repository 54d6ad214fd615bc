"""Checks the paths of report files before a run, and writes the files after it."""

import json
import os
import re
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from importlib import import_module
from pathlib import Path

from threadstore.conformance.results.report import Report
from threadstore.conformance.settings.options import ReportFormat
from threadstore.conformance.support.atomic_file import create_temporary_file, is_stream, write_atomically
from threadstore.conformance.support.errors import SetupError

_SNIFFED_BYTES = 4096
"""How much of an existing file is read to detect its type."""
_REPORT_START = re.compile(
    rb'\A\{\s+"format": \d+,\s+"verdict"|"threadstore-bench"|<testsuites name="threadstore"|ThreadStore [cb]'
)


class OutputFiles:
    """The files that a run will write. None may be a file that the provider or the run itself needs."""

    def __init__(self, paths: Iterable[Path], protected_paths: Iterable[Path]) -> None:
        """Raise `SetupError` if a path cannot be written, or is among or inside `protected_paths`."""
        paths, protected_paths = list(paths), list(protected_paths)
        files = [path for path in paths if not is_stream(path)]
        if len({path.resolve() for path in files}) < len(files):
            raise SetupError("two reports would be written to one file")
        for path in paths:
            if any(_is_within(path, protected_path) for protected_path in protected_paths):
                raise SetupError(
                    f"cannot write {path}: the provider or this run reads it; choose another path"
                )
            _require_writable(path)
        self._signatures = {path: _get_signature(path) for path in files}

    def write_all(self, renderers: Mapping[Path, Callable[[], str]]) -> list[str]:
        """Write each file, whatever happens to the others, and return a message for each that failed."""
        errors = []
        for path, render in renderers.items():
            # The kit cannot know which files a factory uses, but the run has written to them.
            has_changed = path in self._signatures and self._signatures[path] != _get_signature(path)
            if has_changed and not _is_replaceable(path):
                errors.append(
                    f"cannot write {path}: it changed during the run, so it may hold the store's data"
                )
                continue
            try:
                write_atomically(path, render())
            except OSError as error:
                errors.append(f"cannot write {path}: {error.strerror}")
        return errors


def make_renderers(report: Report, paths: Mapping[ReportFormat, Path]) -> dict[Path, Callable[[], str]]:
    """Return, for each path, a function that renders the report in its format."""
    return {path: partial(_render_report, report, name) for name, path in paths.items()}


def _render_report(report: Report, format_name: ReportFormat) -> str:
    if format_name == "json":
        return json.dumps(report, indent=1) + "\n"
    text: str = getattr(import_module(f"{__package__}.{format_name}"), f"render_{format_name}")(report)
    return text


def _is_within(path: Path, protected_path: Path) -> bool:
    if os.path.exists(path) and os.path.exists(protected_path) and path.samefile(protected_path):
        return True
    return path.resolve().is_relative_to(protected_path.resolve())


def _require_writable(path: Path) -> None:
    try:
        if path.is_dir():
            raise SetupError(f"cannot write {path}: it is a directory")
        if is_stream(path):
            return
        if path.exists():
            with path.open("r+b") as file:
                if b"\0" in file.read(_SNIFFED_BYTES):
                    raise SetupError(f"cannot write {path}: it is a binary file, perhaps a database")
        create_temporary_file(path.resolve()).unlink()
    except OSError as error:
        raise SetupError(f"cannot write {path}: {error.strerror}") from None


def _is_replaceable(path: Path) -> bool:
    """Return whether the file is missing, or is a report that a concurrent run of the kit has written."""
    try:
        with path.open("rb") as file:
            return bool(_REPORT_START.search(file.read(_SNIFFED_BYTES)))
    except OSError:
        return True


def _get_signature(path: Path) -> tuple[int, int, int] | None:
    """Return what changes when a file is written or replaced, or None if there is no file."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns
