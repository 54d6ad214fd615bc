"""The interface of an application schema, and the formatting of its violations."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple

from threadstore.reference.core.native_values import find_changed_paths
from threadstore.reference.core.values import LOSSY_REASON, make_invalid_error
from threadstore.schemas import Json, json_equal
from threadstore.schemas.equality import ABSENT, find_differences
from threadstore.schemas.faults import Path, format_path
from threadstore.schemas.values import JsonObject

REQUIRED_REASON = "is required"
_MAX_REPORTED_PROBLEMS = 3  # Keeps a message to about one line.


class Problem(NamedTuple):
    """One violation of a schema. Pass it through `Schema.redact_problems` if the value is a stored one."""

    path: Path
    reason: str
    """Names the violated constraint, and never quotes the value."""
    detail: str = ""
    """The validator's own message, which may quote the value."""


class Parsed(NamedTuple):
    """The result of parsing a value: its Json and native forms, or its problems."""

    json: Json = None
    native: Any = None
    """The Python object for the application, such as a model instance."""
    problems: tuple[Problem, ...] = ()


class Schema:
    """A schema that accepts any Json unchanged. Subclasses add validation."""

    def parse(self, value: Json) -> Parsed:
        """Parse `value`. An exception in a validator is returned as a problem."""
        try:
            return self._parse(value)
        except Exception as error:  # A validator may raise on a value stored under an earlier schema.
            return Parsed(problems=(Problem((), f"the schema raised {type(error).__name__}"),))

    def _parse(self, value: Json) -> Parsed:
        return Parsed(value, value)

    def load_native(self, value: Json) -> Any:
        """Return a new native object for a valid `value`. Serialising may have consumed `Parsed.native`."""
        return value

    def canonicalize(self, value: Json, path: Path) -> Json:
        """Return the value to store: the parse of `value`, which loses nothing and parses to itself."""
        parsed = self.parse(value)
        if problems := parsed.problems or self.find_round_trip_problems(value, parsed):
            raise make_invalid_error(path, format_problems(problems))
        return parsed.json

    def find_round_trip_problems(self, value: Json, parsed: Parsed) -> tuple[Problem, ...]:
        """Return the reasons why `parsed.json`, the parse of `value`, cannot be stored."""
        if json_equal(value, parsed.json):
            return ()
        reparsed = self.parse(parsed.json)
        if problems := _find_drift(reparsed, parsed.json):
            prefix = "the schema does not keep its own output: "
            return tuple(Problem(problem.path, prefix + problem.reason) for problem in problems)
        changed_paths = find_changed_paths(parsed.native, reparsed.native)
        return tuple(Problem(path, LOSSY_REASON) for path in changed_paths)

    def find_drift(self, stored: Json) -> tuple[Problem, ...]:
        """Return the ways in which the schema would reject or alter `stored`."""
        return _find_drift(self.parse(stored), stored)

    def is_parse_of(self, stored: Json, value: Json) -> bool:
        """Return whether `stored` is what `value` parses to, apart from defaults.

        A default such as a random idempotency key differs in each parse, so equality cannot tell.
        """
        if json_equal(value, stored):
            return True
        parsed = self.parse(value)
        if parsed.problems:
            return False
        # Only a model records which fields took a default. Elsewhere a second parse reveals them.
        default_paths = {
            difference.path for difference in find_differences(parsed.json, self.parse(value).json)
        }
        default_paths.update(self._find_unset_paths(parsed.native))
        return all(
            any(difference.path[:length] in default_paths for length in range(len(difference.path) + 1))
            for difference in find_differences(parsed.json, stored)
        )

    def _find_unset_paths(self, native: Any) -> list[Path]:
        """Return the JSON paths of the model fields in `native` that took their default."""
        return []

    def get_explicit_keys(self, bag: JsonObject) -> set[str]:
        """Return the keys that `bag` sets, as opposed to those that its parse fills with defaults."""
        return set(bag)

    @cached_property
    def patch_schemas(self) -> list[Schema]:
        """The alternative schemas that parse some keys of a bag without the other keys."""
        return [ANY_SCHEMA]

    def redact_problems(self, problems: tuple[Problem, ...]) -> tuple[Problem, ...]:
        """Return `problems` without stored data. A key that the schema does not name is data too."""

        def redact_segment(segment: str | int) -> str | int:
            return segment if isinstance(segment, int) or segment in self._declared_names else "*"

        return tuple(Problem(tuple(map(redact_segment, path)), reason) for path, reason, _ in problems)

    @cached_property
    def _declared_names(self) -> frozenset[str]:
        return frozenset(_iterate_strings(self._get_definition()))

    def _get_definition(self) -> Any:
        return None


def _find_drift(parsed: Parsed, stored: Json) -> tuple[Problem, ...]:
    """Return how `parsed`, the parse of `stored`, rejects or alters it."""
    # In this order, as a large double may come back from a provider as an int.
    if parsed.problems or json_equal(parsed.json, stored):
        return parsed.problems
    return tuple(
        Problem(path, f"would be {'added' if old is ABSENT else 'dropped' if new is ABSENT else 'changed'}")
        for path, new, old in find_differences(parsed.json, stored)
    )


def _iterate_strings(definition: Any) -> Iterator[str]:
    if isinstance(definition, str):
        yield definition
    elif isinstance(definition, Mapping | list | tuple):
        for item in definition.items() if isinstance(definition, Mapping) else definition:
            yield from _iterate_strings(item)


ANY_SCHEMA = Schema()


class Undeclared(Schema):
    """The schema of a name that the agent does not declare. It rejects every value."""

    def __init__(self, description: str) -> None:
        self._problem = Problem((), f"the agent declares no {description}")

    def _parse(self, value: Json) -> Parsed:
        return Parsed(problems=(self._problem,))


def format_problems(problems: tuple[Problem, ...]) -> str:
    """Return one line that lists the first `_MAX_REPORTED_PROBLEMS` problems and counts the rest."""
    messages = sorted(((problem.path, problem.detail or problem.reason) for problem in problems), key=str)
    descriptions = [
        f"{format_path(path).removeprefix('$').removeprefix('.')}: {message}" if path else message
        for path, message in messages[:_MAX_REPORTED_PROBLEMS]
    ]
    omitted_count = len(problems) - len(descriptions)
    return "; ".join(descriptions) + (f"; and {omitted_count} more" if omitted_count else "")
