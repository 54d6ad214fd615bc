"""Opening and resetting a store by URL. A driver is imported only when its scheme is used."""

import re
from importlib import import_module
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from threadstore.reference.stores.memory import MemoryStore
from threadstore.reference.stores.planning.base import PlannedStore
from threadstore.schemas import StoreError

_URL_FORMATS = "memory://, sqlite:///FILE, file:///DIR, postgresql://HOST/DB or mongodb://HOST/DB"

_BACKENDS = {
    "sqlite": ("sqlite", "SQLiteStore"),
    "file": ("file", "FileStore"),
    "postgresql": ("postgres", "PostgresStore"),
    "postgres": ("postgres", "PostgresStore"),
    "mongodb": ("mongodb", "MongoStore"),
    "mongodb+srv": ("mongodb", "MongoStore"),
}


def open_store(url: str) -> PlannedStore:
    """Open the store at `url`, and initialise it if it is new. Use it in a `with` block, or close it."""
    store_class, location = _resolve_url(url)
    store: PlannedStore = store_class() if location is None else store_class(location)
    return store


def reset_store(url: str) -> None:
    """Destroy a store of any format. Close all of its instances first.

    Raise `unavailable` and change nothing if that would destroy other data, or remove only a link.
    """
    store_class, location = _resolve_url(url)
    if location is not None:
        store_class.reset(location)


def _resolve_url(url: str) -> tuple[Any, Path | str | None]:
    # Errors quote only the scheme, because the rest may contain a password. Its limit keeps them short.
    url_match = re.fullmatch(r"([A-Za-z][A-Za-z0-9+.-]{0,30})://(.*)", url, re.DOTALL)
    if not url_match:
        raise _make_url_error(
            f"the value is not a store URL; use {_URL_FORMATS}, or name a factory of your own"
        )
    scheme, rest = url_match[1].lower(), url_match[2]
    if scheme == "memory":
        if rest:
            raise _make_url_error("memory:// takes no host, path or query parameter")
        return MemoryStore, None
    if scheme not in _BACKENDS:
        raise _make_url_error(
            f"there is no store for {scheme}://; use {_URL_FORMATS}, or name a factory of your own"
        )
    location = _parse_path(scheme, rest) if scheme in ("sqlite", "file") else f"{scheme}://{rest}"
    module, class_name = _BACKENDS[scheme]
    try:
        return getattr(import_module(f"{__package__}.{module}"), class_name), location
    except ImportError as error:
        install_hint = (
            f": pip install 'threadstore-conformance[{module}]'" if isinstance(location, str) else ""
        )
        raise StoreError(
            "unavailable", f"{scheme}:// needs {error.name or 'its driver'}{install_hint}"
        ) from None


def _parse_path(scheme: str, rest: str) -> Path:
    if "?" in rest or "#" in rest:
        raise _make_url_error(
            f"{scheme}:// takes no query parameter or fragment; in a path, write ? as %3F and # as %23"
        )
    host, _, path = rest.partition("/")
    path = unquote(path, errors="surrogateescape")
    if host or not path or "\0" in path:
        expected_format = (
            "sqlite:///relative.db or sqlite:////absolute.db"
            if scheme == "sqlite"
            else "file:///absolute/dir"
        )
        raise _make_url_error(f"{scheme}:// takes a path and no host: {expected_format}")
    if path == ":memory:":
        raise _make_url_error("for a store in memory, use memory://")
    return Path(path if scheme == "sqlite" else f"/{path}").absolute()


def _make_url_error(reason: str) -> StoreError:
    return StoreError("invalid", reason)
