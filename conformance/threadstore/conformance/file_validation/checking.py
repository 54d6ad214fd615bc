"""Validates the records of exported files."""

import io
import json
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from threadstore.conformance.file_validation.locating import Locator
from threadstore.conformance.file_validation.published import PUBLISHED_SCHEMAS
from threadstore.conformance.file_validation.reader import LimitExceededError, NotJson, Record, RecordReader
from threadstore.schemas import find_faults
from threadstore.schemas.strict_json import DEPTH_REASON

RECORD_KINDS = ("thread", "envelope", "run", "queued-item", "ui-message", "read-thread-result")
"""The record kinds that can be inferred from a record's keys."""

_KEYS_BY_KIND: dict[str, frozenset[str]] = {
    kind: frozenset(PUBLISHED_SCHEMAS[kind].__annotations__) - {"scopeKey", "threadId"}
    for kind in RECORD_KINDS
}


class Diagnostic(NamedTuple):
    """An error or warning, with its line number."""

    line: int
    text: str


class FileChecker:
    """Validates files, and accumulates the counts of their records and faults."""

    def __init__(self, kind: str | None) -> None:
        self._kind = kind
        self.record_counts: Counter[str] = Counter()
        self.fault_count = 0

    def check_file(self, file: io.BufferedReader) -> Iterator[Diagnostic]:
        """Yield a diagnostic for each fault in `file`."""
        encoding = json.detect_encoding(file.peek(4)[:4])
        with io.TextIOWrapper(file, encoding, errors="surrogateescape") as text:
            yield from self._check_records(RecordReader(text))

    def _check_records(self, reader: RecordReader) -> Iterator[Diagnostic]:
        for record in reader:
            if isinstance(record, NotJson):
                self.fault_count += 1
                yield Diagnostic(*record)
            elif kind := self._kind or _infer_kind(record.value):
                self.record_counts[kind] += 1
                yield from self._check_record(record, kind)
            else:
                self.fault_count += 1
                is_object = isinstance(record.value, dict)
                reason = "matches no record kind; specify one with --as"
                yield Diagnostic(record.line, f"$: {reason if is_object else 'must be an object'}")

    def _check_record(self, record: Record, kind: str) -> Iterator[Diagnostic]:
        if not (faults := find_faults(PUBLISHED_SCHEMAS[kind], record.value)):
            return
        if any(fault.reason == DEPTH_REASON for fault in faults):
            raise LimitExceededError(record.line, f"a record {DEPTH_REASON}")
        locator = Locator(record)
        for fault in faults:
            # A store may keep such a value, so an export may have it; but another store may refuse it.
            is_edge_case = fault.rule == "json.edge"
            self.fault_count += not is_edge_case
            yield Diagnostic(
                locator.get_line_number(fault.path), f"{'warning: ' if is_edge_case else ''}{fault} ({kind})"
            )


def _infer_kind(value: Any) -> str | None:
    """Return the kind that shares the most keys with `value`, which classifies even an invalid record."""
    if not isinstance(value, dict):
        return None
    shared_key_counts = {kind: len(keys.intersection(value)) for kind, keys in _KEYS_BY_KIND.items()}
    best_kind = max(shared_key_counts, key=shared_key_counts.__getitem__)
    return best_kind if shared_key_counts[best_kind] > 1 else None
