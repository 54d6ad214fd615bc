"""Inspects the Python objects that Pydantic builds, to find what their JSON form drops or reorders."""

import dataclasses
import json
from collections import deque
from collections.abc import Iterator, Mapping, Set
from typing import Any

from pydantic import BaseModel, RootModel, Secret, SecretBytes, SecretStr
from pydantic_core import to_jsonable_python

from threadstore.schemas import Json
from threadstore.schemas.faults import Path

_SECRET_TYPES = (Secret, SecretBytes, SecretStr)
_SECRET_MASK = str(SecretStr("secret"))


def _get_children(native: Any) -> dict[Any, Any] | None:
    """Return a container's members by their key or index in JSON, or None for a leaf."""
    match native:
        case RootModel():
            return _get_children(native.root) or {0: native.root}
        case BaseModel():
            names = type(native).model_fields
            fields = {get_json_key(native, name): vars(native).get(name) for name in names}
            return fields | (native.model_extra or {})
        case Mapping():
            return dict(native)
        case list() | tuple() | deque():
            return dict(enumerate(native))
        case Set():
            return dict(enumerate(sorted(native, key=_make_unordered_key)))
    if dataclasses.is_dataclass(native):
        return {field.name: getattr(native, field.name, None) for field in dataclasses.fields(native)}
    return None


def get_json_key(model: BaseModel, field_name: str) -> str:
    """Return the key under which `model` serialises a field."""
    field = type(model).model_fields.get(field_name)
    return (field and field.serialization_alias) or field_name


def _iterate_descendants(native: Any) -> Iterator[Any]:
    """Yield `native` and every object in it once, even if a validator has linked them in a cycle."""
    pending = [native]
    visited: dict[int, Any] = {}
    while pending:
        if id(current := pending.pop()) not in visited:
            yield visited.setdefault(id(current), current)
            pending.extend((_get_children(current) or {}).values())


def _find_secrets(native: Any) -> list[Any]:
    return [node for node in _iterate_descendants(native) if isinstance(node, _SECRET_TYPES)]


def is_secret_masked(native: Any, serialized: Json) -> bool:
    """Return whether `serialized` holds the mask of a secret in `native` instead of its value."""
    masks = {mask for secret in _find_secrets(native) for mask in (str(secret), _SECRET_MASK) if mask}
    return bool(masks) and any(
        isinstance(node, str) and node in masks for node in _iterate_descendants(serialized)
    )


def has_mask_as_secret(native: Any) -> bool:
    """Return whether a secret in `native` has Pydantic's mask as its value, so the real value is lost."""
    return any(
        node.get_secret_value() in (_SECRET_MASK, _SECRET_MASK.encode()) for node in _find_secrets(native)
    )


def find_changed_paths(
    original: Any, reparsed: Any, path: Path = (), ancestor_ids: tuple[int, ...] = ()
) -> Iterator[Path]:
    """Yield the paths at which `reparsed` does not reproduce `original`.

    Model fields that took their default are skipped, because the caller supplied nothing there to lose.
    """
    if id(original) in ancestor_ids or isinstance(original, Iterator):  # Serialising consumed the iterator.
        return
    children, reparsed_children = _get_children(original), _get_children(reparsed)
    if children is None or reparsed_children is None or type(original) is not type(reparsed):
        if not _is_equivalent(original, reparsed):
            yield path
        return
    default_keys = set()
    if isinstance(original, BaseModel):
        unset_names = type(original).model_fields.keys() - original.model_fields_set
        default_keys = {get_json_key(original, name) for name in unset_names}
    for key in children | reparsed_children:
        child_path = (*path, key if isinstance(key, int) else str(key))
        if key not in children or key not in reparsed_children:
            yield child_path
        elif key not in default_keys or _find_secrets(children[key]):
            yield from find_changed_paths(
                children[key], reparsed_children[key], child_path, (*ancestor_ids, id(original))
            )


def _is_equivalent(original: Any, reparsed: Any) -> bool:
    """Compare two leaves. Equal JSON forms suffice, as for a tuple or a date in an untyped field."""
    try:
        if original == reparsed:
            return True
    except ValueError:  # An array type compares element by element.
        pass
    return not _find_secrets(original) and _make_unordered_key(original) == _make_unordered_key(reparsed)


def contains_set(native: Any) -> bool:
    """Return whether `native` contains a set at any depth."""
    return any(
        isinstance(node.root if isinstance(node, RootModel) else node, Set)
        for node in _iterate_descendants(native)
    )


def align_arrays(value: Json, template: Json) -> Json:
    """Return `value` with the items of each array in the order that they have in `template`.

    An array with an item that `template` lacks keeps its order.
    """
    if isinstance(value, dict) and isinstance(template, dict):
        return {key: align_arrays(item, template.get(key)) for key, item in value.items()}
    if not isinstance(value, list) or not isinstance(template, list):
        return value
    indexes: dict[str, deque[int]] = {}
    for index, item in enumerate(template):
        indexes.setdefault(_make_unordered_key(item), deque()).append(index)
    items_by_index = {}
    for item in value:
        if not (candidates := indexes.get(_make_unordered_key(item))):
            return value
        items_by_index[candidates.popleft()] = item
    return [align_arrays(items_by_index[index], template[index]) for index in sorted(items_by_index)]


def _make_unordered_key(native: Any) -> str:
    """Return text that is equal for values whose JSON forms differ only in the order of items or keys."""

    def sort_recursively(value: Json) -> Json:
        if isinstance(value, dict):
            return {key: sort_recursively(value[key]) for key in sorted(value)}
        if isinstance(value, list):
            return sorted(map(sort_recursively, value), key=json.dumps)
        return int(value) if isinstance(value, float) and value.is_integer() else value

    return json.dumps(
        sort_recursively(to_jsonable_python(native, bytes_mode="hex", fallback=_describe_unknown))
    )


def _describe_unknown(native: object) -> str:
    """Represent an object that Pydantic cannot serialise. One without `__eq__` cannot be compared."""
    return type(native).__name__ if type(native).__eq__ is object.__eq__ else repr(native)
