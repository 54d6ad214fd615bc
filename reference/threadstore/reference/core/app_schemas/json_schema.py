"""An application schema that is given as a JSON Schema. It validates, and never alters a value."""

import json
import re
from collections.abc import Iterator
from typing import Any

from jsonschema import Draft202012Validator, SchemaError, ValidationError
from jsonschema.validators import validator_for
from referencing import Registry

from threadstore.reference.core.app_schemas.base import REQUIRED_REASON, Parsed, Problem, Schema
from threadstore.schemas import Json


class JsonSchema(Schema):
    """Validates with `jsonschema`, in the dialect that the schema declares or else Draft 2020-12."""

    def __init__(self, source: Any) -> None:
        dialect = validator_for(source, default=Draft202012Validator)
        try:
            dialect.check_schema(source)
        except SchemaError as error:
            raise ValueError(f"not a JSON Schema: {error.json_path}: {error.message}") from None
        # An empty registry: the default one fetches a remote $ref.
        self._validator = dialect(source, registry=Registry())

    def _get_definition(self) -> Any:
        return self._validator.schema

    def _parse(self, value: Json) -> Parsed:
        errors = self._validator.iter_errors(value)
        return Parsed(value, value, tuple(dict.fromkeys(p for e in errors for p in _list_problems(e))))


def _list_problems(error: ValidationError) -> Iterator[Problem]:
    """Yield an error's problems key by key, as a merge needs them. `jsonschema` reports the whole object."""
    path = tuple(error.absolute_path)
    if keys := _list_offending_keys(error):
        reason = REQUIRED_REASON if error.validator == "required" else "is not a known key"
        yield from (Problem((*path, key), reason) for key in keys)
        return
    # A keyword's value may be a whole subschema, so it is truncated to keep the message short.
    yield Problem(path, f"does not meet {error.validator}: {json.dumps(error.validator_value):.80}")
    if error.context:
        yield from _list_keys_invalid_in_every_alternative(error)


def _list_offending_keys(error: ValidationError) -> list[str]:
    """Return the missing or unknown keys that `error` is about, if it is about keys."""
    value: Any = error.instance
    rule: Any = error.validator_value
    schema: Any = error.schema
    if error.validator == "required":
        return [key for key in rule if key not in value]
    if error.validator == "additionalProperties":
        patterns = schema.get("patternProperties", ())
        undeclared_keys = [key for key in value if key not in schema.get("properties", ())]
        return [key for key in undeclared_keys if not any(re.search(pattern, key) for pattern in patterns)]
    if error.validator == "unevaluatedProperties":
        return [key for key in value if repr(key) in error.message]
    # A property of that name is also in the path of the value, and the keyword is not.
    is_about_name = "propertyNames" in error.schema_path and "propertyNames" not in error.path
    return [value] if is_about_name and isinstance(value, str) else []


def _list_keys_invalid_in_every_alternative(error: ValidationError) -> Iterator[Problem]:
    depth = len(error.absolute_path) + 1
    paths_by_alternative: dict[Any, set[Any]] = {}
    for cause in error.context:
        paths = paths_by_alternative.setdefault(tuple(cause.relative_schema_path)[:1], set())
        paths.update(problem.path[:depth] for problem in _list_problems(cause) if len(problem.path) >= depth)
    for path in sorted(set.intersection(*paths_by_alternative.values())):
        yield Problem(path, f"meets no alternative of {error.validator}")
