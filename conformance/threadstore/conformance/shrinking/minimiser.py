"""Reduces a failing script: its steps, then its changes, then its ids and values."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from threadstore.conformance.oracle.steps import CURRENT_VERSION, Step, count_changes, get_changes
from threadstore.conformance.records import key_of
from threadstore.conformance.shrinking.canonical_forms import (
    is_id_field,
    list_canonical_forms,
    list_ids,
    list_noncanonical_ids,
    make_canonical_id,
    replace_ids,
)
from threadstore.conformance.shrinking.ddmin import ddmin
from threadstore.conformance.support.json_paths import (
    get_at_path,
    iterate_leaves,
    remove_at_path,
    replace_at_path,
)
from threadstore.reference.model import get_changed_id
from threadstore.schemas.faults import Path

_NO_TEMPLATE = object()
_WORD_OR_TIME = re.compile(r"[A-Za-z-]{1,30}|[0-9-]{10}T[0-9:.]{12}Z")

# Each candidate costs a replay, so these limits trade a smaller counterexample against time.
_MAX_PASS_COUNT = 6
_MAX_SIMPLIFIED_CHANGE_COUNT = 500
"""A script that needs more changes fails because of their number, and each replay of it is slow."""
_MAX_SIMPLIFIED_ITEM_COUNT = 12
_MAX_SIMPLIFIED_DEPTH = 20
_MAX_PAIRWISE_STEP_COUNT = 14
"""Removing every pair of steps takes a quadratic number of replays."""
_MAX_DDMIN_TEXT_LENGTH = 200
"""A longer string is only truncated, by binary search."""

_MAX_MERGED_CHANGE_COUNT = 1000
"""The most that `limits.commit` requires a provider to accept."""


def minimise_script(script: list[Step], tag: str, still_fails: Callable[[list[Step]], bool]) -> list[Step]:
    """Return a smaller script that `still_fails`.

    `still_fails` may raise to end the search. The last script that it accepted is then the smallest.
    """
    minimiser = _Minimiser(script, tag, still_fails)
    minimiser.drop_unrelated_steps()
    for _ in range(_MAX_PASS_COUNT):
        previous_script = minimiser.script
        minimiser.drop_steps()
        minimiser.reset_flags()
        minimiser.drop_changes()
        if count_changes(minimiser.script) > _MAX_SIMPLIFIED_CHANGE_COUNT:
            break
        minimiser.drop_entities()
        if minimiser.script == previous_script:
            minimiser.fold_replacements()
            minimiser.simplify_values()
            minimiser.rename_ids()
        if minimiser.script == previous_script:
            break
    return minimiser.script


def merge_commits(script: list[Step], tag: str, still_fails: Callable[[list[Step]], bool]) -> None:
    """Merge adjacent commits while the script `still_fails`. The caller gets the result through that."""
    _Minimiser(script, tag, still_fails).merge_commits()


def _get_change_target(change: Any, op: str) -> tuple[str, str] | None:
    """Return the family and id of `change` if its op is `op`. The change may be malformed."""
    with suppress(LookupError, TypeError):
        return (change["family"], get_changed_id(change)) if change["op"] == op else None
    return None


class _Minimiser:
    """Applies reductions to `script`, and keeps each one after which it still fails."""

    def __init__(self, script: list[Step], tag: str, still_fails: Callable[[list[Step]], bool]) -> None:
        self.script = script
        self._tag = tag
        self._still_fails = still_fails

    def _try_script(self, candidate: list[Step]) -> bool:
        if candidate and candidate != self.script and self._still_fails(candidate):
            self.script = candidate
            return True
        return False

    def _try_request(self, index: int, request: Any) -> bool:
        return self._try_script(
            replace_at_path(self.script, (index,), replace(self.script[index], request=request))
        )

    def _try_value(self, index: int, path: Path, value: Any) -> bool:
        return self._try_request(index, replace_at_path(self.script[index].request, path, value))

    def drop_unrelated_steps(self) -> None:
        """Try removing all steps on other keys, and all reads, which are most of a typical script."""
        last_step = self.script[-1]
        for field in ("scopeKey", "threadId"):
            if key_value := last_step.request.get(field):
                self._try_script(
                    [step for step in self.script if step.request.get(field, key_value) == key_value]
                )
        self._try_script(
            [
                step
                for step in self.script
                if step is last_step or step.op not in ("readThread", "listThreads")
            ]
        )

    def drop_steps(self) -> None:
        ddmin(self.script, self._try_script)
        # A create and its delete, or a lease and its release, can only be removed together.
        if len(self.script) <= _MAX_PAIRWISE_STEP_COUNT:
            for first in reversed(range(len(self.script) - 2)):
                any(
                    self._try_script(
                        [step for index, step in enumerate(self.script) if index not in (first, second)]
                    )
                    for second in range(first + 1, len(self.script) - 1)
                )

    def reset_flags(self) -> None:
        default_flags: list[dict[str, Any]] = [{"scribble": False}, {"instance": 0}]
        for flag in default_flags:
            if not self._try_script([replace(step, **flag) for step in self.script]):
                for index in range(len(self.script)):
                    self._try_script(
                        replace_at_path(self.script, (index,), replace(self.script[index], **flag))
                    )

    def drop_changes(self) -> None:
        for index in reversed(range(len(self.script))):
            if len(changes := get_changes(self.script[index])) > 1:
                self._drop_items(index, ("changes",), changes, may_be_empty=False)

    def _drop_items(
        self, index: int, path: Path, items: list[Any], *, may_be_empty: bool = True
    ) -> list[Any]:
        return ddmin(items, lambda kept: (may_be_empty or bool(kept)) and self._try_value(index, path, kept))

    def drop_entities(self) -> None:
        """Try removing everything that mentions one id, as references depend on their record."""
        for kind, text in list_ids(self.script)[: 3 * _MAX_SIMPLIFIED_ITEM_COUNT]:
            candidate = []
            for step in self.script:
                changes = get_changes(step)
                if kind != "child":
                    candidate += (
                        [] if text in (step.request.get("scopeKey"), step.request.get("threadId")) else [step]
                    )
                elif not changes:
                    candidate.append(step)
                elif kept_changes := [
                    change for change in changes if all(leaf != text for _, leaf in iterate_leaves(change))
                ]:
                    candidate.append(replace(step, request={**step.request, "changes": kept_changes}))
            self._try_script(candidate)

    def fold_replacements(self) -> None:
        """Try turning an insert and a later replace into one insert of the final record."""
        for index in reversed(range(len(self.script))):
            for position, change in enumerate(get_changes(self.script[index])[:_MAX_SIMPLIFIED_ITEM_COUNT]):
                if _get_change_target(change, "replace") is None:
                    continue
                script = replace_at_path(
                    self.script,
                    (index,),
                    replace(
                        self.script[index],
                        request=replace_at_path(
                            self.script[index].request, ("changes", position, "op"), "insert"
                        ),
                    ),
                )
                insert_locations = (
                    (step_index, change_index)
                    for step_index in reversed(range(index + 1))
                    for change_index, other in enumerate(get_changes(self.script[step_index]))
                    if _get_change_target(other, "insert") == _get_change_target(change, "replace")
                )
                if location := next(insert_locations, None):
                    request = remove_at_path(script[location[0]].request, ("changes", location[1]))
                    script[location[0]] = replace(script[location[0]], request=request)
                    if self._try_script([step for step in script if step.request.get("changes") != []]):
                        return self.fold_replacements()
        return None

    def merge_commits(self) -> None:
        for index in reversed(range(len(self.script) - 1)):
            first, second = self.script[index : index + 2]
            if (
                get_changes(first)
                and get_changes(second)
                and len(get_changes(first) + get_changes(second)) <= _MAX_MERGED_CHANGE_COUNT
                and {**first.request, "changes": None} == {**second.request, "changes": None}
                and first.request.get("expectedVersion") == CURRENT_VERSION
            ):
                merged = replace(
                    second, request={**second.request, "changes": get_changes(first) + get_changes(second)}
                )
                self._try_script([*self.script[:index], merged, *self.script[index + 2 :]])

    def rename_ids(self) -> None:
        used_ids = {text for _, text in list_ids(self.script)}
        for number, typed_id in enumerate(
            list_noncanonical_ids(self.script)[: 2 * _MAX_SIMPLIFIED_ITEM_COUNT], 1
        ):
            # From both ends of the alphabet, for a bug that only needs ids in some order.
            for base_name in (f"a{number}", f"z{99 - number}", f"z{number}"):
                new_id = make_canonical_id(typed_id[0], base_name, self._tag)
                if new_id not in used_ids and self._try_script(replace_ids(self.script, {typed_id: new_id})):
                    break

    def simplify_values(self) -> None:
        for index in reversed(range(len(self.script))):
            step = self.script[index]
            if step.op == "readThread" and "threadId" in step.request and "scopeKey" in step.request:
                self._simplify_value(index, (), key_of(step.request))
            elif step.op in ("createThread", "listThreads"):
                self._simplify_value(index, (), _NO_TEMPLATE)
            elif "expectedVersion" in step.request:
                self._try_value(index, ("expectedVersion",), CURRENT_VERSION)
                for position in range(len(get_changes(step)))[:_MAX_SIMPLIFIED_ITEM_COUNT]:
                    self._simplify_value(index, ("changes", position), _NO_TEMPLATE)

    def _simplify_value(self, index: int, path: Path, template: Any) -> None:
        """Simplify one value towards `template`, or towards an empty value if there is none."""
        value = get_at_path(self.script[index].request, path)
        field = path[-1] if path else None
        is_root_field = template is _NO_TEMPLATE or field != "usage"
        canonical_forms = list_canonical_forms(value, field if is_root_field else None) or (
            [] if template is _NO_TEMPLATE else [template]
        )
        if any(value == form or self._try_value(index, path, form) for form in canonical_forms):
            return
        template = canonical_forms[-1] if canonical_forms else _NO_TEMPLATE
        if isinstance(value, dict):
            self._simplify_object(index, path, value, template if isinstance(template, dict) else {})
        elif isinstance(value, list):
            kept = self._drop_items(index, path, value)
            item_template = template[0] if isinstance(template, list) and template else _NO_TEMPLATE
            for position in range(len(kept))[:_MAX_SIMPLIFIED_ITEM_COUNT]:
                self._simplify_value(index, (*path, position), item_template)
        elif field == "limit":
            any(
                self._try_value(index, path, limit)
                for limit in (1, 2)
                if isinstance(value, int) and limit < value
            )
        elif (
            isinstance(value, str)
            and not any(map(is_id_field, path[-2:]))
            and not _WORD_OR_TIME.fullmatch(value)
        ):
            self._simplify_text(index, path, value)

    def _simplify_object(
        self, index: int, path: Path, value: dict[str, Any], template: dict[str, Any]
    ) -> None:
        removable_keys = [
            key for key in value if key not in template and key not in ("op", "family", "record")
        ]

        def try_keeping_keys(keys: list[str]) -> bool:
            candidate = self.script[index].request
            for key in removable_keys:
                if key not in keys and key in get_at_path(candidate, path):
                    candidate = remove_at_path(candidate, (*path, key))
            return self._try_request(index, candidate)

        if not try_keeping_keys([]):
            ddmin(removable_keys, try_keeping_keys)
        for key in list(get_at_path(self.script[index].request, path))[: 2 * _MAX_SIMPLIFIED_ITEM_COUNT]:
            if len(path) < _MAX_SIMPLIFIED_DEPTH:
                self._simplify_value(index, (*path, key), template.get(key, _NO_TEMPLATE))

    def _simplify_text(self, index: int, path: Path, text: str) -> None:
        if self._try_value(index, path, "x"):
            return
        if len(text) <= _MAX_DDMIN_TEXT_LENGTH:
            ddmin(text, lambda kept: self._try_value(index, path, "".join(kept)))
            return
        min_length, max_length = 1, len(text)
        while min_length < max_length:
            middle = (min_length + max_length) // 2
            if self._try_value(index, path, text[:middle]):
                max_length = middle
            else:
                min_length = middle + 1
