"""Recurring bug patterns. A subclass sets class attributes to select where the bug applies."""

from typing import Any

from threadstore.conformance.selftest.base import Store, Transaction, Write
from threadstore.conformance.selftest.editing import omit_keys, transform_at_path
from threadstore.schemas.values import JsonObject


class StaleIndex(Store):
    """The change `op` leaves stale entries in the secondary index `index`."""

    op: str
    index: str

    def should_remove_index_key(self, write: Write, index_name: str) -> bool:
        return (write.op, index_name) != (self.op, self.index)


class UnboundToken(Store):
    """The tokens of `family` are not bound to `unbound_field`."""

    unbound_field: str
    family = "messages"

    def hash_binding(self, binding: JsonObject) -> str:
        if binding["family"] == self.family:
            binding = omit_keys(binding, self.unbound_field)
        return super().hash_binding(binding)


class UncheckedWrite(Store):
    """The topology check skips `op` writes to `family`."""

    op: str
    family: str

    def check_write(self, transaction: Transaction, write: Write) -> None:
        if (write.op, write.family) != (self.op, self.family):
            super().check_write(transaction, write)


class TransformsValues(Store):
    """Transforms every value under `path` in `family`, which may also be `root` or `list`."""

    family: str
    path: str
    ops: tuple[str, ...] = ("insert", "replace")

    def transform_value(self, value: Any) -> Any:
        """Return the replacement for any Json value."""
        if isinstance(value, dict):
            return self.transform_object(value)
        return self.transform_text(value) if isinstance(value, str) else value

    def transform_object(self, fields: JsonObject) -> Any:
        """Return the replacement for an object."""
        return fields

    def transform_text(self, text: str) -> Any:
        """Return the replacement for a string."""
        return text

    def transform_record(self, family: str, record: JsonObject) -> JsonObject:
        """Return `record`, transformed in place if `family` is the selected one."""
        return transform_at_path(record, self.path, self.transform_value) if family == self.family else record

    def encode_record(self, op: str, family: str, record: JsonObject) -> bytes:
        if op in self.ops:
            record = self.transform_record(family, record)
        return super().encode_record(op, family, record)

    def encode_root(self, root: JsonObject) -> bytes:
        return super().encode_root(self.transform_record("root", root))

    def load_listed_root(self, entry: JsonObject) -> JsonObject:
        return self.transform_record("list", super().load_listed_root(entry))
