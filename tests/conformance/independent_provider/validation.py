"""Request validation, built from small predicates."""

import math
import re
from datetime import datetime

MAX_INT = 2**53 - 1
SURROGATE_PATTERN = re.compile("[\ud800-\udfff]")
ID_PATTERN = re.compile("[^\x00-\x1f\x7f]{1,200}")
TIME_PATTERN = re.compile(r"\d{4}-\d\d-\d\dT([01]\d|2[0-3]):\d\d:\d\d\.\d{3}Z", re.ASCII)


def is_json(value, depth=0):
    value_type = type(value)
    if value_type is str:
        return value.isascii() or not SURROGATE_PATTERN.search(value)
    if depth > 150:  # above the 64 levels of limits.record; also stops cycles
        return False
    if value_type is dict:
        return all(
            type(key) is str and is_json(key) and is_json(element, depth + 1)
            for key, element in value.items()
        )
    if value_type is list:
        return all(is_json(element, depth + 1) for element in value)
    if value_type is int:
        return abs(value) <= MAX_INT
    return math.isfinite(value) if value_type is float else value is None or value_type is bool


def make_type_check(value_type):
    return lambda value: type(value) is value_type


def make_enum_check(*names):
    return lambda value: value in names


def make_integer_check(minimum, maximum):
    return lambda value: type(value) in (int, float) and minimum <= value <= maximum and value == int(value)


def make_array_check(is_element, min_length=0):
    return lambda value: type(value) is list and len(value) >= min_length and all(map(is_element, value))


def make_object_check(required, optional=None, rule=None, is_closed=True):
    field_checks = required | (optional or {})

    def is_valid_object(value):
        if type(value) is not dict or not required.keys() <= value.keys():
            return False
        has_valid_fields = all(
            field_checks[key](element) if key in field_checks else not is_closed
            for key, element in value.items()
        )
        return has_valid_fields and (rule is None or rule(value))

    return is_valid_object


def accept_any(_):
    return True


def is_id(value):
    return type(value) is str and ID_PATTERN.fullmatch(value) is not None


def is_time(value):
    try:
        return bool(TIME_PATTERN.fullmatch(value) and datetime.fromisoformat(value[:-1]))
    except TypeError, ValueError:
        return False


def is_token(value):
    return type(value) is str and value != ""


# (producer, relation) -> the required role, if any
ROLES = {
    ("send", "input"): "user",
    ("trigger", "input"): "user",
    ("model", "output"): "assistant",
    ("lifecycle", "context"): None,
    ("lifecycle", "output"): "assistant",
    ("admin", "standalone"): None,
}


def has_consistent_pai_metadata(message):
    pai_metadata = message["metadata"]["pai"]
    pair = pai_metadata["producer"], pai_metadata["relation"]
    return (
        pair in ROLES
        and ROLES[pair] in (None, message["role"])
        and ("runId" in pai_metadata) == (pair[0] != "admin")
        and (pai_metadata["status"] == "committed" or pair[0] == "model")
    )


def has_only_input_messages(item):
    for envelope in item["messages"]:
        pai_metadata = envelope["message"]["metadata"]["pai"]
        if pai_metadata["relation"] != "input" or pai_metadata["runId"] != item["runId"]:
            return False
        if any(
            part["type"] not in ("text", "file", "data-pai-attachment")
            for part in envelope["message"]["parts"]
        ):
            return False
    return True


is_string, is_boolean, is_bag, is_count = (
    make_type_check(str),
    make_type_check(bool),
    make_type_check(dict),
    make_integer_check(0, MAX_INT),
)
KEY = {"scopeKey": is_id, "threadId": is_id}
BAGS = {"metadata": is_bag, "privateMetadata": is_bag}
TIMES = {"createdAt": is_time, "updatedAt": is_time}
is_version = make_object_check({"threadInstanceId": is_id, "revision": is_count})
is_usage = make_object_check(
    dict.fromkeys(("inputTokens", "outputTokens", "totalTokens"), is_count),
    dict.fromkeys(("reasoningTokens", "cacheReadTokens", "cacheWriteTokens"), is_count),
)
is_safe_error = make_object_check({"code": is_id, "message": is_string}, {"runId": is_id})
is_title = make_object_check({"text": is_string, "source": make_enum_check("user", "generated")})
is_list_visibility = make_enum_check("visible", "hidden")
is_pai_metadata = make_object_check(
    {"producer": is_string, "relation": is_string, "status": make_enum_check("open", "committed"), **TIMES},
    {"runId": is_id, "usage": is_usage, "diagnostics": is_bag},
)
is_message = make_object_check(
    {
        "id": is_id,
        "role": make_enum_check("system", "user", "assistant"),
        "parts": make_array_check(make_object_check({"type": is_string}, is_closed=False)),
        "metadata": make_object_check({"pai": is_pai_metadata}, is_closed=False),
    },
    rule=has_consistent_pai_metadata,
    is_closed=False,
)
is_envelope = make_object_check(
    {
        **KEY,
        "format": make_object_check(
            {"kind": make_enum_check("ai-sdk-ui-message"), "sdkMajor": make_integer_check(7, 7)}
        ),
        "visibility": make_object_check({"transcript": is_boolean, "context": is_boolean}),
        "privateMetadata": is_bag,
        "message": is_message,
    }
)
is_run_context = make_object_check(
    {"operation": make_enum_check("send", "trigger"), "user": accept_any, "scope": accept_any},
    {"clientData": accept_any, "clientTools": make_type_check(list), "trace": is_bag},
)
is_run = make_object_check(
    {
        **KEY,
        **BAGS,
        **TIMES,
        "runId": is_id,
        "initiator": make_enum_check("user", "system"),
        "operation": make_enum_check("send", "trigger", "regenerate"),
        "inputMessageIds": lambda value: make_array_check(is_id)(value) and len(set(value)) == len(value),
        "status": make_enum_check("running", "waiting", "completed", "failed", "stopped"),
        "usage": is_usage,
    },
    {
        "endedAt": is_time,
        "error": is_safe_error,
        "admission": make_object_check(
            {}, {"queueItemId": is_id, "regeneratedFromRunId": is_id, "runContext": is_run_context}
        ),
    },
)
is_queued_item = make_object_check(
    {
        **KEY,
        "queueItemId": is_id,
        "runId": is_id,
        "messages": make_array_check(is_envelope, 1),
        "mode": make_enum_check("queue", "steer"),
        "runContext": is_run_context,
        "createdAt": is_time,
    },
    rule=has_only_input_messages,
)
RECORDS = {"messages": is_envelope, "runs": is_run, "queuedItems": is_queued_item}
is_family = make_enum_check(*RECORDS)
is_settable_fields = make_object_check(
    {},
    {
        **BAGS,
        "status": make_enum_check("idle", "running", "waiting"),
        "title": is_title,
        "error": is_safe_error,
        "usage": is_usage,
        "category": is_id,
        "listVisibility": is_list_visibility,
        "directExecutionAllowed": is_boolean,
    },
)
is_record_change = make_object_check(
    {"op": is_string, "family": is_family, "record": is_bag},
    rule=lambda change: RECORDS[change["family"]](change["record"]),
)
LEASE = {"op": is_string, "leaseId": is_id}
TTL = {"ttlMs": make_integer_check(1, 86_400_000)}
CHANGES = {
    "updateThread": make_object_check(
        {"op": is_string},
        {"set": is_settable_fields, "unset": make_array_check(make_enum_check("title", "error", "category"))},
        lambda change: set(change.get("set", ())).isdisjoint(change.get("unset", ())),
    ),
    "insert": is_record_change,
    "replace": is_record_change,
    "delete": make_object_check({"op": is_string, "family": is_family, "id": is_id}),
    "truncate": make_object_check({"op": is_string, "family": is_family, "fromId": is_id}),
    "acquireLease": make_object_check(
        {**LEASE, **TTL, "kind": make_enum_check("run", "admin")},
        {"runId": is_id},
        lambda change: ("runId" in change) == (change["kind"] == "run"),
    ),
    "renewLease": make_object_check(LEASE | TTL),
    "releaseLease": make_object_check(LEASE),
    "requireLease": make_object_check(LEASE),
}


def is_change(change):
    return (
        is_bag(change)
        and is_string(change.get("op"))
        and change["op"] in CHANGES
        and CHANGES[change["op"]](change)
    )


LIMIT = {"limit": make_integer_check(1, 1000)}
PAGING = {"order": make_enum_check("asc", "desc"), "token": is_token}
FILTERS = dict.fromkeys(("agent", "category", "parentThreadId"), is_id)
REQUESTS = {
    "describe": make_object_check({}),
    "create": make_object_check(
        {
            **KEY,
            **BAGS,
            "agent": is_id,
            "directExecutionAllowed": is_boolean,
            "listVisibility": is_list_visibility,
        },
        {"parentThreadId": is_id, "category": is_id, "title": is_title},
    ),
    "read": make_object_check(
        KEY,
        {
            "messages": make_object_check(
                LIMIT, {**PAGING, "view": make_enum_check("raw", "transcript", "context"), "runId": is_id}
            ),
            "runs": make_object_check(LIMIT, PAGING),
            "queuedItems": make_object_check(LIMIT, PAGING),
        },
    ),
    "commit": make_object_check(
        {**KEY, "expectedVersion": is_version, "changes": make_array_check(is_change, 1)}
    ),
    "delete": make_object_check({**KEY, "expectedVersion": is_version}),
    "list": make_object_check(
        {"scopeKey": is_id, **LIMIT}, {"token": is_token, "includeHidden": is_boolean, **FILTERS}
    ),
    "clock": make_object_check({"scopeKey": is_id, "ms": make_integer_check(0, 86_400_000)}),
    "plant": make_object_check({**KEY, "messageId": is_id, "envelope": is_bag}),
}
