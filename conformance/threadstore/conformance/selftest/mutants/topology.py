"""References that are not checked, or are checked too strictly."""

from threadstore.conformance.rules import Rule
from threadstore.conformance.selftest.base import IndexKey, Row, Store, Thread, Transaction, Write
from threadstore.conformance.selftest.editing import get_pai_metadata
from threadstore.conformance.selftest.mutants.patterns import StaleIndex, UncheckedWrite
from threadstore.conformance.selftest.registry import mutant
from threadstore.schemas import StoreError
from threadstore.schemas.values import JsonObject


@mutant(Rule.TOPOLOGY_MESSAGES)
class InsertIgnoresQueuedIds(Store):
    """A message may be stored while a queued item holds its id."""

    def check_message_not_queued(self, thread: Thread, message: Row) -> None:
        pass


@mutant(Rule.TOPOLOGY_MESSAGES)
class OnlyFirstQueuedMessageChecked(Store):
    """Only the first message of an item is checked against the stored ones."""

    def check_queued_ids_not_stored(self, thread: Thread, item: Row) -> None:
        first_key = "queued_message_id", item.get_index_values("queued_message_id")[0]
        super().check_queued_ids_not_stored(thread, item._replace(index_keys=(first_key,)))


@mutant(Rule.TOPOLOGY_MESSAGES)
class ItemMayRepeatMessageId(Store):
    """The ids of an item's messages go into a set before they are checked."""

    def make_index_keys(self, family: str, record: JsonObject) -> list[IndexKey]:
        return list(dict.fromkeys(super().make_index_keys(family, record)))


@mutant(Rule.TOPOLOGY_MESSAGES)
class ReplacedItemHoldsOldIds(StaleIndex):
    """The message ids that a replace removes from an item stay reserved."""

    op, index = "replace", "queued_message_id"


@mutant(Rule.TOPOLOGY_QUEUE)
class TruncatedItemKeepsRunId(StaleIndex):
    """The run id of a truncated item stays reserved."""

    op, index = "truncate", "reserved_run_id"


@mutant(Rule.TOPOLOGY_MESSAGES)
class TruncatedMessagePinsRun(StaleIndex):
    """A run cannot be removed after its messages were truncated."""

    op, index = "truncate", "referenced_run_id"


@mutant(Rule.TOPOLOGY_RUNS)
class FormerInputStaysPinned(StaleIndex):
    """A message cannot be removed after a replace took it out of its run's inputs."""

    op, index = "replace", "input_message_id"


@mutant(Rule.TOPOLOGY_QUEUE, Rule.TOPOLOGY_MESSAGES)
class ItemReplaceUnchecked(UncheckedWrite):
    """A replaced item is not checked against the rest of the thread."""

    op, family = "replace", "queuedItems"


@mutant(Rule.TOPOLOGY_MESSAGES)
class RunTruncateUnchecked(UncheckedWrite):
    """Runs may be truncated while messages reference them."""

    op, family = "truncate", "runs"


@mutant(Rule.TOPOLOGY_RUNS)
class RunReplaceUnchecked(UncheckedWrite):
    """A replaced run may list anything as its inputs."""

    op, family = "replace", "runs"


@mutant(Rule.TOPOLOGY_RUNS)
class TruncateChecksOnlyNamedMessage(Store):
    """Of the messages that a truncate removes, only the one that it names is checked for being an input."""

    def check_write(self, transaction: Transaction, write: Write) -> None:
        truncated_row = write.old if (write.op, write.family) == ("truncate", "messages") else None
        if not truncated_row or any(
            change.get("fromId") == truncated_row.key for change in transaction.changes
        ):
            super().check_write(transaction, write)


@mutant(Rule.TOPOLOGY_RUNS)
class ReplacedInputUnchecked(Store):
    """A run's input may be replaced by a message that is not its input."""

    def check_input_references(self, thread: Thread, message_id: str) -> None:
        if not self.find_row(thread, "messages", message_id):
            super().check_input_references(thread, message_id)


@mutant(Rule.TOPOLOGY_MESSAGES)
class LifecycleRunUnchecked(Store):
    """The run id of a lifecycle message is not checked as a foreign key."""

    def make_index_keys(self, family: str, record: JsonObject) -> list[IndexKey]:
        index_keys = super().make_index_keys(family, record)
        if family == "messages" and get_pai_metadata(record)["producer"] == "lifecycle":
            return [(name, value) for name, value in index_keys if name != "referenced_run_id"]
        return index_keys


@mutant(Rule.TOPOLOGY_RUNS)
class OutputCountsAsInput(Store):
    """A run may list any of its messages as an input."""

    def is_run_input(self, thread: Thread, message_id: str, run_id: str) -> bool:
        return message_id in thread.tables["messages"].lookup_keys("referenced_run_id", run_id)


@mutant(Rule.TOPOLOGY_RUNS)
class InputOfAnyRunCounts(Store):
    """A run may list another run's input."""

    def is_run_input(self, thread: Thread, message_id: str, run_id: str) -> bool:
        message = self.find_row(thread, "messages", message_id)
        return bool(message and message.get_index_values("input_of_run_id"))


@mutant(Rule.TOPOLOGY_RUNS)
class ExpiredLeaseFreesRun(Store):
    """The run that an expired lease names may be removed."""

    def check_leased_run(self, transaction: Transaction) -> None:
        if self.get_live_lease(transaction, "commit"):
            super().check_leased_run(transaction)


@mutant(Rule.TOPOLOGY_RUNS)
class ForerunnerMustExist(Store):
    """`regeneratedFromRunId` is a foreign key, though no rule requires that."""

    def check_run_inputs(self, thread: Thread, run: Row) -> None:
        super().check_run_inputs(thread, run)
        previous_run_id = self.decode_record("runs", run).get("admission", {}).get("regeneratedFromRunId")
        if previous_run_id and not self.find_row(thread, "runs", previous_run_id):
            raise StoreError("invalid", "regeneratedFromRunId does not exist")


@mutant(Rule.TOPOLOGY_QUEUE)
class SteerMayShareRunId(Store):
    """A steering item may have the id of a stored run."""

    def check_reserved_id_not_stored(self, thread: Thread, item: Row) -> None:
        if self.decode_record("queuedItems", item)["mode"] != "steer":
            super().check_reserved_id_not_stored(thread, item)


@mutant(Rule.TOPOLOGY_QUEUE)
class ItemsMayShareRunId(Store):
    """Two items may have one run id."""

    def check_reserved_id_unique(self, thread: Thread, item: Row) -> None:
        pass


@mutant(Rule.TOPOLOGY_QUEUE)
class RunMayTakeReservedId(Store):
    """A run may be inserted with the run id of an item that stays queued."""

    def check_run_not_reserved(self, thread: Thread, run: Row) -> None:
        pass
