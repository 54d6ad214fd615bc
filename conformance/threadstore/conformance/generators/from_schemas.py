"""Generates values from the published schemas with `hypothesis-jsonschema`.

That library is slow and does not support recursive schemas, so callers pass small definitions, request few
values, and validate the output again.
"""

from typing import Any

from hypothesis import given

from threadstore.conformance.generators.hypothesis_setup import make_generation_settings, use_seeded_backend
from threadstore.conformance.support.json_paths import iterate_leaves
from threadstore.schemas.strict_json import make_strict_copy
from threadstore.schemas.values import JsonObject

_MAX_DEPTH = 12
"""Far below the contract's nesting limit, which `limits.record` covers."""


def generate_values(
    schema: JsonObject, definitions: dict[str, JsonObject], count: int, random_seed: int
) -> list[Any]:
    """Return up to `count` values of `schema`, excluding those that a dedicated rule covers."""
    values: list[Any] = []

    with use_seeded_backend(random_seed) as backend:
        from hypothesis_jsonschema import from_schema  # importing it already writes a cache

        @make_generation_settings(max_examples=count + 1, backend=backend)
        @given(from_schema(_inline_references(schema, definitions)))
        def collect_value(value: Any) -> None:
            values.append(value)

        collect_value()
    return [value for value in values[1:] if _is_plain_value(value)]  # the first example is always empty


def _inline_references(schema: Any, definitions: dict[str, JsonObject]) -> Any:
    if isinstance(schema, list):
        return [_inline_references(item, definitions) for item in schema]
    if not isinstance(schema, dict):
        return schema
    if "$ref" in schema:
        return _inline_references(definitions[schema["$ref"].rpartition("/")[2]], definitions)
    return {
        key: _inline_references(item, definitions)
        for key, item in schema.items()
        if key not in ("$defs", "$schema")
    }


def _is_plain_value(value: Any) -> bool:
    """Return whether `value` is strict JSON, at most `_MAX_DEPTH` deep, and free of U+0000."""
    return not make_strict_copy(value)[1] and not any(
        len(path) > _MAX_DEPTH or (isinstance(leaf, str) and "\0" in leaf)
        for path, leaf in iterate_leaves(value)
    )
