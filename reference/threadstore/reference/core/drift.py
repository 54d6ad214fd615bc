"""Tolerant reads and merges: `core.drift` and `core.merge`."""

from collections.abc import Collection, Sequence

from threadstore.reference.core.agent import Agent
from threadstore.reference.core.app_schemas.base import ANY_SCHEMA, Parsed, Problem, Schema, format_problems
from threadstore.reference.core.errors import CoreError, CoreWarning, ValueKind
from threadstore.reference.core.parts import get_app_metadata, get_parts, omit_keys, select_keys
from threadstore.reference.core.values import make_invalid_error
from threadstore.schemas import Envelope, Json, Key
from threadstore.schemas.faults import Path, format_path
from threadstore.schemas.values import JsonObject

_METADATA_PATH = ("metadata",)


def find_drift(
    schema: Schema,
    value: Json,
    value_kind: ValueKind,
    record: Key,
    record_id: str,
    path: Path = _METADATA_PATH,
) -> list[CoreWarning]:
    """Return one warning if `schema` would reject or alter `value`, otherwise none."""
    if schema is ANY_SCHEMA or not (problems := schema.find_drift(value)):
        return []
    reason = format_problems(schema.redact_problems(problems))
    return [CoreWarning(value_kind, record["threadId"], record_id, format_path(path), reason)]


def find_message_drift(agent: Agent, envelope: Envelope) -> list[CoreWarning]:
    """Return the drift warnings for a message's metadata and parts."""
    message = envelope["message"]
    metadata = get_app_metadata(message["metadata"])
    warnings = find_drift(agent.message_metadata, metadata, "message-metadata", envelope, message["id"])
    for slot in agent.iterate_slots(get_parts(message)):
        warnings += find_drift(
            slot.schema, slot.container[slot.key], slot.value_kind, envelope, message["id"], slot.path
        )
    return warnings


def merge_bag(schema: Schema, stored: JsonObject, patch: JsonObject, remove: Collection[str]) -> JsonObject:
    """Return `stored` with the parsed `patch` applied and `remove` deleted. Other keys stay as stored."""
    merged = omit_keys({**stored, **patch}, *remove)
    patch, changed_keys = omit_keys(patch, *remove), {*patch, *remove}
    drifted_keys: set[str | int] = set()
    # The second attempt omits the drifted keys, which lets the validators of the whole object run.
    for _ in range(2):
        candidate = omit_keys(merged, *drifted_keys)
        parsed = schema.parse(candidate)
        if not parsed.problems:
            problems = schema.find_round_trip_problems(candidate, parsed)
            _raise_for_problems(
                schema, [problem for problem in problems if _is_under_keys(problem, changed_keys)], patch
            )
            # A problem in another key may hide one in the patch.
            merged |= _parse_patch_alone(schema, patch) if problems else _select_patch_values(parsed, patch)
            # A removed key that has a default goes back to it.
            return merged | {key: parsed.json[key] for key in remove if key in parsed.json}
        existing_problems = schema.parse(omit_keys(stored, *drifted_keys)).problems
        new_problems = [
            problem
            for problem in parsed.problems
            if _is_under_keys(problem, changed_keys) or problem not in existing_problems
        ]
        _raise_for_problems(schema, new_problems, patch)
        drifted_keys |= {problem.path[0] for problem in parsed.problems if problem.path}
    return merged | _parse_patch_alone(schema, patch)


def _parse_patch_alone(schema: Schema, patch: JsonObject) -> JsonObject:
    """Parse each key of `patch` by its own field, independently of the drifted keys of its bag."""
    errors = []
    for patch_schema in schema.patch_schemas if patch else ():
        parsed = patch_schema.parse(patch)
        try:
            problems = parsed.problems or patch_schema.find_round_trip_problems(patch, parsed)
            _raise_for_problems(patch_schema, problems, patch)
            return _select_patch_values(parsed, patch)
        except CoreError as error:
            errors.append(error)
    if errors:
        raise errors[0]
    return {}


def _select_patch_values(parsed: Parsed, patch: JsonObject) -> JsonObject:
    """Return the parsed values of the patch's keys. Raise for a key that the parse has dropped."""
    if unknown_keys := patch.keys() - parsed.json.keys():
        raise make_invalid_error((*_METADATA_PATH, min(unknown_keys)), "is not a key of the schema")
    return select_keys(parsed.json, *patch)


def _raise_for_problems(schema: Schema, problems: Sequence[Problem], patch: JsonObject) -> None:
    """Raise if there are problems. One outside the patch concerns stored values, so it is redacted."""
    if problems:
        stored_problems = schema.redact_problems(
            tuple(problem for problem in problems if not _is_under_keys(problem, patch))
        )
        patch_problems = [problem for problem in problems if _is_under_keys(problem, patch)]
        raise make_invalid_error(_METADATA_PATH, format_problems((*patch_problems, *stored_problems)))


def _is_under_keys(problem: Problem, keys: Collection[str]) -> bool:
    return bool(problem.path) and problem.path[0] in keys
