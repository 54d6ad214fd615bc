"""The fast validator: strict JSON first, then the types, then the cross-field rules."""

from functools import cache
from typing import Any, cast

from pydantic import TypeAdapter, ValidationError
from pydantic_core import ErrorDetails

from threadstore.schemas.annotations import UNION_MEMBER_PREFIX
from threadstore.schemas.cross_field import CROSS_FIELD_RULES
from threadstore.schemas.errors import StoreError
from threadstore.schemas.faults import Fault, Path
from threadstore.schemas.operations import OPERATIONS
from threadstore.schemas.strict_json import make_strict_copy, try_fast_copy

_REASONS = {
    "missing": "is required",
    "extra_forbidden": "is not a known key",
    "dict_type": "must be an object",
    "list_type": "must be an array",
    "string_type": "must be a string",
    "bool_type": "must be true or false",
    "too_short": "must not be empty",
    "string_unicode": "has a lone surrogate",
}


def check_request[T](operation: str, request: T) -> T:
    """Return a deep copy of a well-formed `request`, or raise `StoreError` with the code `invalid`.

    A `json.edge` value also raises, except a member of a string or number enum, which becomes its value.
    """
    copy = try_fast_copy(request)
    copy, faults = make_strict_copy(request) if copy is None else (copy, [])
    faults = faults or find_shape_faults(OPERATIONS[operation].request, copy)
    if faults:
        raise StoreError("invalid", str(faults[0]))
    return cast(T, copy)


def find_faults(definition: Any, value: object) -> list[Fault]:
    """Return the faults of any Python `value` as an instance of `definition`, such as `Envelope`."""
    copy, faults = make_strict_copy(value)
    if any(fault.must_refuse for fault in faults):
        return faults
    return find_shape_faults(definition, copy) + faults


def find_shape_faults(definition: Any, value: object) -> list[Fault]:
    """Return the type and cross-field faults of a `value` that is known to be Json."""
    faults: list[Fault] = []
    try:
        get_type_adapter(definition).validator.validate_python(value)
    except ValidationError as error:
        faults = [_make_fault(details) for details in error.errors(include_url=False)]
        if any(fault.must_refuse for fault in faults):
            return faults
    if rules := CROSS_FIELD_RULES.get(definition):
        faults.extend(rules(value, ()))
    return faults


@cache
def get_type_adapter(definition: Any) -> TypeAdapter[Any]:
    """Return the cached pydantic `TypeAdapter` of `definition`."""
    return TypeAdapter(definition)


def _make_fault(details: ErrorDetails) -> Fault:
    location = details["loc"]
    path: Path = tuple(segment for segment in location if not str(segment).startswith(UNION_MEMBER_PREFIX))
    reason = _REASONS.get(details["type"]) or details["msg"].replace("Input should be", "must be")
    # In a part that is an object with a string `type`, any fault belongs to `validate.parts`.
    is_in_part = any(
        segment == "parts" and str(location[index + 2]).startswith(UNION_MEMBER_PREFIX)
        for index, segment in enumerate(location[:-2])
    )
    if details["type"] == "tag":
        value, field = details["input"], details["ctx"]["field"]
        if not isinstance(value, dict):
            reason = _REASONS["dict_type"]
        else:
            is_in_part = is_in_part or (path[-2:-1] == ("parts",) and isinstance(value.get(field), str))
            path = (*path, field)
            reason = reason if field in value else _REASONS["missing"]
    return Fault(path, reason, "validate.parts" if is_in_part else "validate.shape")
