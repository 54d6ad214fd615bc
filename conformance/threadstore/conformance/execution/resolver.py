"""Resolves the references in a step's request, into one copy for the provider and one for the oracle."""

from copy import deepcopy
from typing import Any, NamedTuple

import orjson

from threadstore.conformance.oracle.model_state import ModelState
from threadstore.conformance.oracle.python_values import PYTHON_VALUES
from threadstore.conformance.oracle.steps import InstanceId, LastReadValue, PythonValue, Revision, Step, Token
from threadstore.conformance.oracle.tokens import TokenRegistry
from threadstore.conformance.support.json_paths import get_at_path, map_leaves
from threadstore.schemas import OPERATIONS, Fault
from threadstore.schemas.strict_json import EXACT_TYPES, has_nul, make_strict_copy
from threadstore.schemas.validation import find_faults, find_shape_faults

_MISSING_VERSION: dict[str, Any] = {"threadInstanceId": "no-such-instance", "revision": 0}
_PAST_LIMITS_FAULT = Fault((), "is past the limits", "json.edge")


class UnresolvedReferenceError(Exception):
    """The step refers to a value that this run of the script does not have, so the step is skipped."""


class ResolvedRequest(NamedTuple):
    """Both copies of a request, with its validation faults and its encoded size."""

    for_provider: Any
    for_oracle: Any
    faults: list[Fault]
    byte_count: int


class Resolver:
    """Replaces references with the values that the provider has chosen in this session."""

    def __init__(self, model: ModelState, tokens: TokenRegistry, *, takes_python_values: bool) -> None:
        self._model = model
        self._tokens = tokens
        self._takes_python_values = takes_python_values
        self.last_read: tuple[Any, Any] = None, None
        """The latest read's result, in the provider's values and in the oracle's."""

    def resolve(self, step: Step) -> ResolvedRequest:
        """Return the request of `step` without references, or raise `UnresolvedReferenceError`."""
        definition = OPERATIONS[step.op].request
        limit_faults = [_PAST_LIMITS_FAULT] if step.past_limits else []
        # The model changes nothing in place, so its request can share all but the references with the step's.
        oracle_request = dict(step.request)
        for field, value in step.request.items():
            if type(value) is dict and (field == "expectedVersion" or "token" in value):
                oracle_request[field] = {
                    name: self._resolve_reference(step.request, item) for name, item in value.items()
                }
            elif field == "token":
                oracle_request[field] = self._resolve_reference(step.request, value)
        try:
            encoded = orjson.dumps(oracle_request, option=EXACT_TYPES)
        except TypeError:
            encoded = b""
        if encoded and not has_nul(encoded):
            faults = find_shape_faults(definition, oracle_request)
            return ResolvedRequest(orjson.loads(encoded), oracle_request, faults + limit_faults, len(encoded))
        provider_request, oracle_view = (
            self._resolve_all_references(step.request, copy_index) for copy_index in (0, 1)
        )
        faults = find_faults(definition, oracle_view)
        if not self._takes_python_values and any(fault.rule == "json.strict" for fault in faults):
            raise UnresolvedReferenceError  # the wire encoding would convert it to Json
        return ResolvedRequest(
            provider_request, make_strict_copy(oracle_view)[0], faults + limit_faults, len(encoded)
        )

    def _resolve_all_references(self, request: Any, copy_index: int) -> Any:
        """Return a deep copy without references. `copy_index` is 0 for the provider and 1 for the oracle."""

        def resolve_leaf(leaf: Any, field: str) -> Any:
            if isinstance(leaf, PythonValue):
                if not self._takes_python_values:
                    raise UnresolvedReferenceError
                return PYTHON_VALUES[leaf.name]()
            if isinstance(leaf, LastReadValue):
                try:
                    return deepcopy(get_at_path(self.last_read[copy_index], leaf.path))
                except LookupError, TypeError:
                    raise UnresolvedReferenceError from None
            return self._resolve_reference(request, leaf)

        return map_leaves(request, resolve_leaf)

    def _resolve_reference(self, request: Any, reference: object) -> Any:
        """Return the value of a token, instance id or revision reference, and any other value unchanged."""
        if isinstance(reference, Token):
            if issued_token := self._tokens.resolve_reference(reference):
                return issued_token.text
            raise UnresolvedReferenceError
        if isinstance(reference, (InstanceId, Revision)):
            last_versions = (
                self._model.find_history(*reference.of) if reference.of else self._model.get_history(request)
            ).last_versions
            version = (
                last_versions[-1 - reference.lives_back]
                if reference.lives_back < len(last_versions)
                else _MISSING_VERSION
            )
            if isinstance(reference, InstanceId):
                return _convert_instance_id(version["threadInstanceId"], reference.spelling)
            return _convert_revision(version["revision"] + reference.offset, reference.spelling)
        return reference


def _convert_instance_id(instance_id: str, spelling: str) -> str:
    if spelling == "exact":
        return instance_id
    return {"swapcase": instance_id.swapcase(), "prefix": instance_id[:-1], "padded": f"{instance_id} "}[
        spelling
    ]


def _convert_revision(revision: int, spelling: str) -> Any:
    if spelling == "int":
        return revision
    return {"float": float(revision), "text": str(revision), "fraction": revision + 0.5}[spelling]
