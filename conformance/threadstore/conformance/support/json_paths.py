"""Reads and edits Json values by path. An edit returns a copy."""

from collections.abc import Callable, Iterator
from typing import Any

from threadstore.schemas.faults import Path


def map_leaves(value: Any, change: Callable[[Any, str], Any], field: str = "") -> Any:
    """Return a copy in which each leaf is replaced by `change(leaf, name of the enclosing field)`."""
    if isinstance(value, dict):
        return {key: map_leaves(item, change, key) for key, item in value.items()}
    if isinstance(value, list):
        return [map_leaves(item, change, field) for item in value]
    return change(value, field)


def iterate_leaves(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Yield the path and value of each scalar, reference and empty container."""
    if value and isinstance(value, dict):
        for key, item in value.items():
            yield from iterate_leaves(item, (*path, key))
    elif value and isinstance(value, list):
        for index, item in enumerate(value):
            yield from iterate_leaves(item, (*path, index))
    else:
        yield path, value


def get_at_path(value: Any, path: Path) -> Any:
    """Return the item at `path` in `value`."""
    for segment in path:
        value = value[segment]
    return value


def replace_at_path(value: Any, path: Path, item: Any) -> Any:
    """Return a copy with `item` at `path`. Containers that are not on the path are shared."""
    if not path:
        return item
    copy = value.copy()
    copy[path[0]] = replace_at_path(value[path[0]], path[1:], item) if path[1:] else item
    return copy


def remove_at_path(value: Any, path: Path) -> Any:
    """Return a copy without the item at `path`."""
    parent = get_at_path(value, path[:-1]).copy()
    del parent[path[-1]]
    return replace_at_path(value, path[:-1], parent)
