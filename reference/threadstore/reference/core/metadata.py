"""Setting the title, and merging the metadata of a thread, a run or a message."""

from collections.abc import Collection
from typing import Literal, cast

from pydantic import BaseModel

from threadstore.reference.core.app_schemas.base import ANY_SCHEMA
from threadstore.reference.core.changes import edit_message, replace_run, update_root
from threadstore.reference.core.drift import find_drift, merge_bag
from threadstore.reference.core.driver import Program
from threadstore.reference.core.errors import CoreError
from threadstore.reference.core.input_validation import BagInput
from threadstore.reference.core.parts import get_app_metadata
from threadstore.reference.core.session import Plan, Session
from threadstore.reference.core.snapshot import Snapshot, scan_until
from threadstore.reference.core.values import dump_model, make_invalid_error
from threadstore.schemas import Bag, Envelope, Family, Run, record_id
from threadstore.schemas.records import MessageMetadata
from threadstore.schemas.values import JsonObject


def set_title(session: Session, text: str, source: Literal["user", "generated"] = "user") -> Program[None]:
    """Set the title. A `generated` title never replaces a `user` title."""
    title = session.validator.convert_to_json({"text": text, "source": source}, ("title",))

    def build_plan(snapshot: Snapshot) -> Plan[None]:
        keeps_user_title = (
            source == "generated" and "title" in snapshot.root and snapshot.root["title"]["source"] == "user"
        )
        return Plan(None, [] if keeps_user_title else [update_root(title=title)])

    return session.transact(build_plan)


def merge_metadata(session: Session, patch: BagInput, *, remove: Collection[str] = ()) -> Program[Bag]:
    """Set the top-level keys in `patch`, delete those in `remove`, and return the thread's metadata."""
    schema, patch_values = session.agent.thread_metadata, _convert_patch(session, patch, remove)

    def build_plan(snapshot: Snapshot) -> Plan[Bag]:
        root = snapshot.root
        merged = merge_bag(schema, root["metadata"], patch_values, remove)
        warnings = find_drift(schema, merged, "thread-metadata", root, root["threadId"])
        return Plan(merged, [update_root(metadata=merged)], warnings)

    return session.transact(build_plan)


def merge_run_metadata(
    session: Session, run_id: str, patch: BagInput, *, remove: Collection[str] = ()
) -> Program[Bag]:
    """Merge like `merge_metadata` into the metadata of a run that has started."""
    schema, patch_values = session.agent.run_metadata, _convert_patch(session, patch, remove)

    def build_plan(snapshot: Snapshot) -> Plan[Bag]:
        run = _require_scanned_record(snapshot.runs, "runs", run_id)
        merged = merge_bag(schema, run["metadata"], patch_values, remove)
        warnings = find_drift(schema, merged, "run-metadata", run, run_id)
        return Plan(merged, [replace_run(snapshot, {**run, "metadata": merged})], warnings)

    return session.transact(build_plan, runs=scan_until("runs", run_id))


def merge_message_metadata(
    session: Session, message_id: str, patch: BagInput, *, remove: Collection[str] = ()
) -> Program[Bag]:
    """Merge like `merge_metadata` into the metadata of a stored message."""
    schema, patch_values = session.agent.message_metadata, _convert_patch(session, patch, remove)

    def build_plan(snapshot: Snapshot) -> Plan[Bag]:
        envelope = _require_scanned_record(snapshot.messages, "messages", message_id)
        stored = envelope["message"]["metadata"]
        merged = merge_bag(schema, get_app_metadata(stored), patch_values, remove)
        metadata = cast(MessageMetadata, {**merged, "pai": {**stored["pai"]}})
        changes = edit_message(snapshot, envelope, lambda message: message.update({"metadata": metadata}))
        return Plan(merged, changes, find_drift(schema, merged, "message-metadata", envelope, message_id))

    return session.transact(build_plan, messages=scan_until("messages", message_id))


def merge_private_metadata(
    session: Session, patch: BagInput, *, remove: Collection[str] = ()
) -> Program[Bag]:
    """Merge like `merge_metadata` into the private metadata, which has no schema."""
    patch_values = _convert_patch(session, patch, remove)

    def build_plan(snapshot: Snapshot) -> Plan[Bag]:
        merged = merge_bag(
            ANY_SCHEMA, get_app_metadata(snapshot.root["privateMetadata"]), patch_values, remove
        )
        return Plan(merged, [update_root(privateMetadata=merged)])

    return session.transact(build_plan)


def private_metadata(session: Session) -> Program[Bag]:
    """Return the thread's private metadata, which clients never see."""
    return session.transact(lambda snapshot: Plan(get_app_metadata(snapshot.root["privateMetadata"])))


def _convert_patch(session: Session, patch: BagInput, remove: Collection[str]) -> JsonObject:
    if isinstance(remove, str):
        raise make_invalid_error(("remove",), "must be a list of keys")
    if isinstance(patch, BaseModel):
        patch = dump_model(patch, ("metadata",), exclude_unset=True)
    return session.validator.parse_bag(patch)


def _require_scanned_record[T: (Envelope, Run)](tail: list[T], family: Family, target_id: str) -> T:
    """Return the record `target_id`, which is first in `tail` if the backward scan found it."""
    if not tail or record_id(family, tail[0]) != target_id:
        raise CoreError("not_found", f"{target_id!r} is not among the thread's {family}")
    return tail[0]
