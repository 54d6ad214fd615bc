"""Pydantic annotations that enforce the contract identically in the validator and in JSON Schema."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypedDict, get_args, get_origin, get_type_hints

from pydantic import AfterValidator, ConfigDict, GetCoreSchemaHandler, GetJsonSchemaHandler, with_config
from pydantic.json_schema import JsonSchemaValue
from pydantic_core import CoreSchema, core_schema

UNION_MEMBER_PREFIX = "\0arm:"
"""Marks a union member's name in a pydantic error location, so that a fault's path can omit it."""


@with_config(ConfigDict(strict=True, extra="forbid"))
class Closed(TypedDict):
    """The base of objects that reject unknown keys."""


@with_config(ConfigDict(strict=True, extra="ignore"))
class Open(TypedDict):
    """The base of objects that allow unknown keys."""


@dataclass(frozen=True, eq=False)
class CustomValidator:
    """A validator that reports every failure as `reason`, with its equivalent JSON Schema."""

    validator: CoreSchema
    reason: str
    json_schema: JsonSchemaValue

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        return core_schema.custom_error_schema(self.validator, "contract", custom_error_message=self.reason)

    def __get_pydantic_json_schema__(
        self, schema: CoreSchema, handler: GetJsonSchemaHandler
    ) -> JsonSchemaValue:
        return dict(self.json_schema)


def make_integer_validator(minimum: int, maximum: int) -> CustomValidator:
    """Return a validator of whole numbers from `minimum` to `maximum`, which include `1.0` but not `true`."""

    def require_integral_float(value: object) -> object:
        if isinstance(value, float) and value.is_integer() and minimum <= value <= maximum:
            return value
        raise ValueError

    validator = core_schema.union_schema(
        [
            core_schema.int_schema(strict=True, ge=minimum, le=maximum),
            core_schema.no_info_plain_validator_function(require_integral_float),
        ],
        mode="left_to_right",
    )
    if minimum == maximum:
        return CustomValidator(validator, f"must be {minimum}", {"const": minimum})
    reason = f"must be a whole number from {minimum} to {maximum}"
    return CustomValidator(validator, reason, {"type": "integer", "minimum": minimum, "maximum": maximum})


def make_bool_literal(flag: bool) -> CustomValidator:
    """Return a validator that accepts only `flag`. Pydantic's `Literal[True]` also accepts 1."""
    validator = core_schema.chain_schema(
        [core_schema.bool_schema(strict=True), core_schema.literal_schema([flag])]
    )
    return CustomValidator(validator, f"must be {str(flag).lower()}", {"const": flag})


Forbidden = Annotated[
    None, CustomValidator(core_schema.is_instance_schema(CustomValidator), "must be absent here", {"not": {}})
]


DiscardResult = AfterValidator(lambda validated: None)
"""Drops the validated copy, as retaining those of a large commit triggers full garbage collections."""


@dataclass(frozen=True)
class PrefixTag:
    """A discriminator value that matches by prefix. The enclosing union does the run-time check."""

    prefix: str
    excluded_prefix: str = ""

    def matches(self, tag: str) -> bool:
        """Return whether `tag` starts with `prefix` and not with `excluded_prefix`."""
        return tag.startswith(self.prefix) and not (
            self.excluded_prefix and tag.startswith(self.excluded_prefix)
        )

    def __get_pydantic_json_schema__(
        self, schema: CoreSchema, handler: GetJsonSchemaHandler
    ) -> JsonSchemaValue:
        excluded = (
            {"not": {"type": "string", "pattern": f"^{self.excluded_prefix}"}} if self.excluded_prefix else {}
        )
        return {"type": "string", "pattern": f"^{self.prefix}", **excluded}


class DiscriminatedBy:
    """Selects a union member by discriminator fields, so that faults are reported for that member alone."""

    def __init__(self, *fields: str) -> None:
        self._fields = fields

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        return self._build_union_schema(list(get_args(source)), handler)

    def _build_union_schema(self, members: list[Any], handler: GetCoreSchemaHandler) -> CoreSchema:
        if len(members) == 1:
            return handler.generate_schema(members[0])
        field, groups = self._group_by_discriminator(members)
        labels = {tag: f"{tag.prefix}*" if isinstance(tag, PrefixTag) else tag for tag in groups}
        literal_members = {
            tag: UNION_MEMBER_PREFIX + label for tag, label in labels.items() if isinstance(tag, str)
        }
        prefix_members = [
            (tag, UNION_MEMBER_PREFIX + label) for tag, label in labels.items() if isinstance(tag, PrefixTag)
        ]

        def select_member(value: Any) -> str | None:
            try:
                return literal_members[value[field]]
            except KeyError, TypeError:
                tag = value.get(field) if isinstance(value, dict) else None
            if not isinstance(tag, str):
                return None
            return next((member for prefix_tag, member in prefix_members if prefix_tag.matches(tag)), None)

        return core_schema.tagged_union_schema(
            {
                UNION_MEMBER_PREFIX + labels[tag]: self._build_union_schema(group, handler)
                for tag, group in groups.items()
            },
            select_member,
            custom_error_type="tag",
            custom_error_message=f"must be one of {', '.join(labels.values())}",
            custom_error_context={"field": field},
        )

    def _group_by_discriminator(self, members: list[Any]) -> tuple[str, dict[str | PrefixTag, list[Any]]]:
        """Return the first field that distinguishes some of `members`, and the members by its value."""
        hints = [get_type_hints(member, include_extras=True) for member in members]
        for field in self._fields:
            if all(field in hint for hint in hints):
                groups: dict[str | PrefixTag, list[Any]] = {}
                for member, hint in zip(members, hints, strict=True):
                    tag = get_args(hint[field])[0 if get_origin(hint[field]) is Literal else 1]
                    groups.setdefault(tag, []).append(member)
                if len(groups) > 1:
                    return field, groups
        raise TypeError(f"none of the fields {self._fields} discriminates between {members}")
