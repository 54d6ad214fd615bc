"""Reads options from `threadstore.toml`, or from `[tool.threadstore]` in `pyproject.toml`."""

import os
import re
import tomllib
from pathlib import Path
from typing import Any

from threadstore.conformance.settings.options import (
    DEFAULT_COUNTEREXAMPLES_DIRECTORY,
    OPTION_KEYS,
    Options,
    parse_options,
)
from threadstore.conformance.support.errors import SetupError

MAX_CONFIG_BYTES = 1 << 20
"""Far larger than any real configuration; it bounds the memory that a wrong path can consume."""

_SIMILAR_TABLE_NAME = re.compile(r"thread[-_]?stores?([-_]conformance)?", re.IGNORECASE)


def load_config(path: Path | None = None, directory: Path = Path()) -> Options:
    """Return the options in `path`, or else in whichever of the two files `directory` has."""
    tables = find_config_tables(directory) if path is None else {path: _read_table(path)}
    if len(tables) > 1:
        raise SetupError("both threadstore.toml and [tool.threadstore] in pyproject.toml exist; keep one")
    if not tables:
        return Options()
    path, table = tables.popitem()
    try:
        return _parse_table(table)
    except SetupError as error:
        raise SetupError(f"{path}: {error}") from None


def find_config_tables(directory: Path) -> dict[Path, Any]:
    """Return the files in `directory` that configure the kit, each with its table."""
    paths = (directory / "threadstore.toml", directory / "pyproject.toml")
    # A link to a missing file is reported, where `exists` would skip it.
    return {
        path: table for path in paths if os.path.lexists(path) and (table := _read_table(path)) is not None
    }


def rebase_paths(options: Options, directory: Path) -> Options:
    """Return `options` with its relative paths, including defaults, resolved against `directory`."""
    paths = {name: value for name, value in options if isinstance(value, Path)}
    if (directory / DEFAULT_COUNTEREXAMPLES_DIRECTORY).exists():
        paths.setdefault("counterexamples", DEFAULT_COUNTEREXAMPLES_DIRECTORY)
    return options.override(**{name: os.path.relpath(directory / path) for name, path in paths.items()})


def _read_table(path: Path) -> Any:
    """Return the kit's table in a file, or None for a pyproject.toml that has none."""
    try:
        if path.stat().st_size > MAX_CONFIG_BYTES:
            raise SetupError(f"{path} is larger than 1 MiB, the limit for a configuration file")
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise SetupError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise SetupError(f"{path} is not UTF-8, which TOML requires") from None
    except (ValueError, RecursionError) as error:
        raise SetupError(f"{path} is not valid TOML: {error}") from None
    tools = document["tool"] if isinstance(document.get("tool"), dict) else {}
    for name in [*document, *(f"tool.{name}" for name in tools if name != "threadstore")]:
        if _SIMILAR_TABLE_NAME.fullmatch(name.removeprefix("tool.")):
            raise SetupError(f"{path}: the table [{name}] is not read; name it [tool.threadstore]")
    if "threadstore" not in tools:
        return None if path.name == "pyproject.toml" else document
    for key in document:
        if key in OPTION_KEYS or (key != "tool" and path.name == "threadstore.toml"):
            raise SetupError(
                f"{path}: the key {key!r} is outside [tool.threadstore]; move it into that table"
            )
    return tools["threadstore"]


def _parse_table(table: Any) -> Options:
    if table is None:
        raise SetupError("there is no [tool.threadstore] table")
    if isinstance(table, dict) and isinstance(table.get("waivers"), dict):
        for key in table["waivers"]:
            if key in OPTION_KEYS and not (key == "json" and isinstance(table["waivers"][key], dict)):
                raise SetupError(f"{key} is inside the waivers table; move it above that table")
        table = {**table, "waivers": _join_dotted_keys(table["waivers"])}
    return parse_options(table)


def _join_dotted_keys(waivers: dict[str, Any]) -> dict[str, Any]:
    """Flatten nested tables, because TOML parses an unquoted `json.nul` as the key `nul` in a table."""
    joined = {}
    for key, value in waivers.items():
        if isinstance(value, dict) and value and "." not in key:
            joined.update({f"{key}.{name}": reason for name, reason in value.items()})
        else:
            joined[key] = value
    return joined
