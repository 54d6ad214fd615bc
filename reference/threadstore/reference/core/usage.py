"""Token usage: converts the AI SDK's usage object and sums counts (`state.usage`)."""

from collections.abc import Mapping
from typing import Any, cast

from threadstore.reference.core.values import require_shape
from threadstore.schemas import Json, Usage
from threadstore.schemas.strict_json import MAX_SAFE_INTEGER

NO_USAGE: Usage = {"inputTokens": 0, "outputTokens": 0, "totalTokens": 0}

_SDK_DETAIL_FIELDS = {
    "inputTokenDetails": ("cacheReadTokens", "cacheWriteTokens"),
    "outputTokenDetails": ("reasoningTokens",),
}


def parse_usage(value: Json) -> Usage:
    """Return the contract's `Usage` for a value of that type or of the SDK's `LanguageModelUsage`."""
    is_sdk_usage = isinstance(value, dict) and any(
        isinstance(value.get(key), dict) for key in _SDK_DETAIL_FIELDS
    )
    if not is_sdk_usage:
        require_shape(Usage, value, ("usage",))
        return cast(Usage, dict(value))
    counts = {name: value.get(name) for name in Usage.__annotations__}
    for details_key, names in _SDK_DETAIL_FIELDS.items():
        if isinstance(details := value.get(details_key), dict):
            counts |= {name: details[name] for name in names if name in details}
    # The SDK omits each count that the model's provider did not report.
    usage = cast(Usage, {**NO_USAGE, **{name: count for name, count in counts.items() if count is not None}})
    require_shape(Usage, usage, ("usage",))
    if counts["totalTokens"] is None:
        return add_usage(usage, {**NO_USAGE, "totalTokens": usage["inputTokens"] + usage["outputTokens"]})
    return usage


def add_usage(total: Mapping[str, Any], addend: Mapping[str, Any], factor: int = 1) -> Usage:
    """Return `total + factor * addend` for each count, limited to the largest valid `Count`."""
    return cast(
        Usage,
        {
            name: min(int(total.get(name, 0) + factor * addend.get(name, 0)), MAX_SAFE_INTEGER)
            for name in {**total, **addend}
        },
    )
