"""Json accessors and transformations, for stores that change what they store or return."""

from collections.abc import Callable, Iterator
from typing import Any

from threadstore.schemas.values import JsonObject


def transform_json(value: Any, transform: Callable[[Any], Any]) -> Any:
    """Return a copy of `value` with `transform` applied to every nested value, innermost first."""
    if isinstance(value, dict):
        return transform({key: transform_json(item, transform) for key, item in value.items()})
    if isinstance(value, list):
        return transform([transform_json(item, transform) for item in value])
    return transform(value)


def find_fields(value: Any, path: str) -> Iterator[tuple[JsonObject, str]]:
    """Yield each object and key that the dotted `path` matches. A list matches through all of its items."""
    key, _, remaining_path = path.partition(".")
    for container in value if isinstance(value, list) else [value]:
        if isinstance(container, dict) and key in container:
            yield from find_fields(container[key], remaining_path) if remaining_path else [(container, key)]


def transform_at_path(record: JsonObject, path: str, transform: Callable[[Any], Any]) -> JsonObject:
    """Apply `transform` in place to every value under the dotted `path`, and return `record`."""
    for container, key in find_fields(record, path):
        container[key] = transform_json(container[key], transform)
    return record


def get_pai_metadata(envelope: JsonObject) -> JsonObject:
    """Return the PAI metadata of the envelope's message."""
    pai_metadata: JsonObject = envelope["message"]["metadata"]["pai"]
    return pai_metadata


def omit_keys(fields: JsonObject, *names: str) -> JsonObject:
    """Return a copy of `fields` without the keys in `names`."""
    return {name: value for name, value in fields.items() if name not in names}


def measure_depth(value: Any) -> int:
    """Return the nesting depth of `value`: 0 for a scalar, 1 for `[]`."""
    if not isinstance(value, dict | list):
        return 0
    return 1 + max(map(measure_depth, value.values() if isinstance(value, dict) else value), default=0)
