"""The message metadata of a stream, which the AI SDK may deliver in several chunks."""

from threadstore.reference.core.app_schemas.base import REQUIRED_REASON
from threadstore.reference.core.errors import CoreError
from threadstore.reference.core.input_validation import InputValidator
from threadstore.schemas import Json, json_equal
from threadstore.schemas.equality import ABSENT
from threadstore.schemas.values import JsonObject


class StreamMetadata:
    """Merges `messageMetadata` values and parses the result.

    A required key may arrive as late as the `finish` chunk. Until then `parsed` keeps its last valid value,
    so that the text can be stored.
    """

    def __init__(self, validator: InputValidator, message_id: str, initial: Json) -> None:
        self.parsed: JsonObject = {}
        self.incomplete_error: CoreError | None = None
        self._validator = validator
        self._message_id = message_id
        self._received: Json = None
        self._parsed_source: JsonObject = {}
        self.merge_value(initial)

    def merge_value(self, value: object) -> None:
        """Merge one chunk's metadata. Raise, and change nothing, if it is invalid and not just incomplete."""
        validator, schema = self._validator, self._validator.agent.message_metadata
        received = _merge_objects(
            self._received, validator.convert_to_json(value, ("metadata",), self._message_id)
        )
        bag = validator.wrap_metadata(received, self._message_id)
        try:
            parsed = validator.parse_message_metadata(bag, self.parsed)
        except CoreError as error:
            problems = schema.parse(bag).problems
            # A later chunk can also satisfy a constraint on the whole object, which has an empty path.
            if "pai" in bag or not problems or any(p.path and p.reason != REQUIRED_REASON for p in problems):
                raise
            self._received, self.incomplete_error = received, error
            return
        # A key that this chunk left alone keeps the defaults that were generated inside it.
        for key in parsed.keys() & self.parsed.keys() & self._parsed_source.keys() & bag.keys():
            if json_equal(self._parsed_source[key], bag[key]):
                parsed[key] = self.parsed[key]
        self._received, self._parsed_source, self.parsed, self.incomplete_error = received, bag, parsed, None


def _merge_objects(base: Json, overrides: Json) -> Json:
    if not isinstance(base, dict) or not isinstance(overrides, dict):
        return overrides
    return {**base, **{key: _merge_objects(base.get(key), value) for key, value in overrides.items()}}


def apply_metadata_changes(stored: JsonObject, previous: JsonObject, current: JsonObject) -> JsonObject:
    """Return `stored` with the stream's changes from `previous` to `current`.

    A key that another write has changed stays as stored. Otherwise the result would depend on
    when the flush occurs.
    """
    merged: JsonObject = {}
    for key in stored | current:
        versions = [bag.get(key, ABSENT) for bag in (stored, previous, current)]
        stored_value, previous_value, current_value = versions
        if all(isinstance(version, dict) for version in versions):
            merged[key] = apply_metadata_changes(stored_value, previous_value, current_value)
        else:
            merged[key] = current_value if json_equal(stored_value, previous_value) else stored_value
    return {key: value for key, value in merged.items() if value is not ABSENT}
