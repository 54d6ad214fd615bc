"""The contract's values: Json, Bag, Id, Time and Count."""

from typing import Annotated, Any

from pydantic_core import core_schema

from threadstore.schemas.annotations import CustomValidator, make_integer_validator
from threadstore.schemas.strict_json import MAX_SAFE_INTEGER

MAX_ID_LENGTH = 200
"""In code points. The contract bounds it so that several ids fit in one entry of a database index."""

# `strict_json` validates the whole request, so these two types need no recursive check.
Json = Any
Bag = dict[str, Json]
JsonObject = dict[str, Any]
"""Any JSON object whose shape the type checker does not track."""

Count = Annotated[int, make_integer_validator(0, MAX_SAFE_INTEGER)]

Id = Annotated[
    str,
    CustomValidator(
        core_schema.str_schema(strict=True, max_length=MAX_ID_LENGTH, pattern=r"^[^\x00-\x1f\x7f]+$"),
        f"must be an id: 1 to {MAX_ID_LENGTH} code points, with no control character or lone surrogate",
        {
            "type": "string",
            "minLength": 1,
            "maxLength": MAX_ID_LENGTH,
            "not": {"type": "string", "pattern": r"[\u0000-\u001f\u007f\ud800-\udfff]"},
        },
    ),
]


def _require_non_empty(text: str) -> str:
    if not text:
        raise ValueError
    return text


NonEmpty = Annotated[
    str,
    CustomValidator(
        # A length constraint would refuse lone surrogates, which belong to `json.edge`.
        core_schema.no_info_after_validator_function(_require_non_empty, core_schema.str_schema(strict=True)),
        "must be a non-empty string",
        {"type": "string", "minLength": 1},
    ),
]

_YEAR = "(?:[0-9]{3}[1-9]|[0-9]{2}[1-9]0|[0-9][1-9]00|[1-9]000)"
_MULTIPLE_OF_FOUR = "(?:0[48]|[2468][048]|[13579][26])"
_DAY = "(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1[0-9]|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31)"
_LEAP_DAY = f"(?:[0-9]{{2}}{_MULTIPLE_OF_FOUR}|{_MULTIPLE_OF_FOUR}00)-02-29"
_TIME = rf"^(?:{_YEAR}-{_DAY}|{_LEAP_DAY})T(?:[01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9]\.[0-9]{{3}}Z$"

Time = Annotated[
    str,
    CustomValidator(
        core_schema.str_schema(strict=True, pattern=_TIME),
        "must be a real UTC instant, written YYYY-MM-DDTHH:MM:SS.mmmZ",
        # `maxLength` rejects a trailing newline, which `$` accepts in some regex dialects.
        {"type": "string", "maxLength": 24, "pattern": _TIME},
    ),
]
