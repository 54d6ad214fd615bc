"""Abbreviates the identifiers that the calls of one counterexample share: keys, incarnations and tokens."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from threadstore.conformance.reports.values import ValueFormatter
from threadstore.conformance.results.report import Call
from threadstore.conformance.support.tags import TAG_LENGTH
from threadstore.schemas import FAMILIES

_SCOPE_PREFIX = re.compile(f"ts-([a-z]{{{TAG_LENGTH}}})-")


def get_nested_value(value: Any, *path: str) -> Any:
    """Return the value at `path`, or None if a key is missing or a parent is not a dict."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


class IdentifierFormatter:
    """Formats identifiers consistently across the calls of one counterexample."""

    def __init__(self, calls: list[Call]) -> None:
        self.format_value = ValueFormatter()
        self._calls = calls
        requests = [call["request"] for call in calls]
        scopes = _list_unique_strings(get_nested_value(request, "scopeKey") for request in requests)
        self._tags = {match[1] for scope in scopes if (match := _SCOPE_PREFIX.search(scope))}
        self._scope_labels = _abbreviate_names(scopes, lambda scope: _SCOPE_PREFIX.sub("", scope, 1))
        self._thread_labels = _abbreviate_names(
            _list_unique_strings(get_nested_value(request, "threadId") for request in requests),
            self._remove_tag,
        )
        self._incarnation_labels = _label_incarnations(calls)

    def format_scope(self, scope: Any) -> str:
        """Return a scope key without the run's prefix, if that is unambiguous."""
        return self.format_value.format_name(
            self._scope_labels.get(scope, scope) if isinstance(scope, str) else scope
        )

    def format_thread(self, thread_id: Any) -> str:
        """Return a thread id without the run's tag, if that is unambiguous."""
        if isinstance(thread_id, str) and thread_id not in self._thread_labels:
            abbreviation = self._remove_tag(thread_id)
            self._thread_labels[thread_id] = (
                thread_id if abbreviation in self._thread_labels.values() else abbreviation
            )
        return self.format_value.format_name(
            self._thread_labels[thread_id] if isinstance(thread_id, str) else thread_id
        )

    def format_key(self, scope: Any, thread_id: Any) -> str:
        """Return `scope/thread`, or only the thread if all calls use the same scope."""
        if isinstance(scope, str) and list(self._scope_labels) == [scope]:
            return self.format_thread(thread_id)
        return f"{self.format_scope(scope)}/{self.format_thread(thread_id)}"

    def format_version(self, version: Any) -> str:
        """Return the revision, followed by the incarnation if incarnations are labelled."""
        instance_id = get_nested_value(version, "threadInstanceId")
        if not isinstance(instance_id, str) or set(version) != {"threadInstanceId", "revision"}:
            return f"version {self.format_value(version)}"
        revision = f"rev {self.format_value(version['revision'])}"
        if instance_id not in self._incarnation_labels:
            return revision
        return f"{revision} of {self._incarnation_labels[instance_id] or self.format_value(instance_id)}"

    def format_token(self, token: Any, call_number: int, family: str | None = None) -> str:
        """Describe a token by the last call before `call_number` that returned it."""
        for earlier_number in range(call_number - 1, 0, -1) if isinstance(token, str) else ():
            result = self._calls[earlier_number - 1].get("result")
            if token in (
                get_nested_value(result, "nextToken"),
                get_nested_value(result, family or "", "nextToken"),
            ):
                return f"token from {earlier_number}"
            for other_family in FAMILIES:
                if get_nested_value(result, other_family, "nextToken") == token:
                    return f"{other_family} token from {earlier_number}"
        return f"token {self.format_value(token)}"

    def _remove_tag(self, thread_id: str) -> str:
        stem, dash, tag = thread_id.rpartition("-")
        return stem if dash and tag in self._tags else thread_id


def _list_unique_strings(values: Iterable[Any]) -> list[str]:
    return list(dict.fromkeys(value for value in values if isinstance(value, str)))


def _abbreviate_names(names: list[str], shorten: Callable[[str], str]) -> dict[str, str]:
    """Map each name to its abbreviation, or to itself if the abbreviation is ambiguous."""
    use_counts = Counter(form for name in names for form in {name, shorten(name)})
    return {name: shorten(name) if use_counts[shorten(name)] == 1 else name for name in names}


def _label_incarnations(calls: list[Call]) -> dict[str, str]:
    """Return a label for each instance id, but only if some key has several ids or is created twice."""
    instance_ids_by_key: dict[tuple[str, ...], set[str]] = defaultdict(set)
    create_counts: Counter[tuple[str, ...]] = Counter()
    all_instance_ids: list[str] = []
    for call in calls:
        key = tuple(
            part
            for name in ("scopeKey", "threadId")
            for part in _list_unique_strings([get_nested_value(call["request"], name)])
        )
        versions = (
            get_nested_value(call["request"], "expectedVersion"),
            get_nested_value(call.get("result"), "thread", "version"),
        )
        instance_ids = _list_unique_strings(
            get_nested_value(version, "threadInstanceId") for version in versions
        )
        instance_ids_by_key[key].update(instance_ids)
        all_instance_ids += instance_ids
        create_counts[key] += call["op"] == "createThread" and "result" in call
    if all(
        len(instance_ids) < 2 and create_counts[key] < 2 for key, instance_ids in instance_ids_by_key.items()
    ):
        return {}
    return {
        instance_id: f"incarnation {number}"
        for number, instance_id in enumerate(_list_unique_strings(all_instance_ids), 1)
    }
