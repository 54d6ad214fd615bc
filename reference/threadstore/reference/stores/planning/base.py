"""The operations of a store, implemented on three abstract storage methods."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable
from functools import partial
from typing import Any, ClassVar, Protocol, Self

from threadstore.reference.stores.planning.paging import Listing, Selection, list_page, read_page
from threadstore.reference.stores.planning.planner import (
    Plan,
    get_referenced_names,
    new_thread,
    plan_commit,
    require_version,
)
from threadstore.reference.stores.planning.rows import Lookups, Name, encode_record
from threadstore.reference.stores.planning.tokens import make_invalid_token_error
from threadstore.schemas import (
    CONTRACT_VERSION,
    FAMILIES,
    Capability,
    CommitRequest,
    CreateRequest,
    DeleteRequest,
    Description,
    Empty,
    Key,
    ListRequest,
    PlantRequest,
    ReadRequest,
    ReadResult,
    StoreError,
    Thread,
    ThreadPage,
    ThreadResult,
    check_request,
    format_time,
)


class Snapshot(Protocol):
    """One committed version of one key."""

    thread: Thread | None
    """A newly decoded root, because it is returned to the caller."""
    now: int
    """The store's clock, in milliseconds since 1970."""

    def scan(self, selection: Selection) -> Iterable[tuple[int, bytes]]:
        """Return the position and body of each selected row, in order."""


class Transaction(Lookups, Protocol):
    """Exclusive write access to one key. It takes at most one `apply` or `erase`, as its last call."""

    thread: Thread | None
    now: int

    def apply(self, plan: Plan) -> None:
        """Apply `plan` atomically. Create the thread if `thread` is None."""

    def erase(self) -> None:
        """Remove the root and every row."""


class PlannedStore(ABC):
    """A provider whose subclasses implement only storage. As a context manager, it closes on exit."""

    name: ClassVar[str]
    capabilities: ClassVar[tuple[Capability, ...]] = ("list", "shared", "durable", "plant")

    @abstractmethod
    def read[T](self, key: Key, work: Callable[[Snapshot], T]) -> T:
        """Call `work` with a snapshot of `key`. `work` may be called again after a transient failure."""

    @abstractmethod
    def write[T](self, key: Key, names: Collection[Name], work: Callable[[Transaction], T]) -> T:
        """Call `work` with a transaction on `key`, and return once the change is committed.

        `work` may be called again after a transient failure. `names` is its first look-up, for prefetching.
        """

    @abstractmethod
    def roots[T](self, listing: Listing, work: Callable[[Iterable[bytes]], T]) -> T:
        """Call `work` with the JSON of each root that `listing` selects, in order."""

    @abstractmethod
    def close(self) -> None:
        """Release the store's connections and other resources."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def describe(self, request: Empty, /) -> Description:
        """Return the provider's name, contract version and capabilities."""
        check_request("describe", request)
        return {"name": self.name, "contract": CONTRACT_VERSION, "capabilities": list(self.capabilities)}

    def create_thread(self, request: CreateRequest, /) -> ThreadResult:
        """Create a thread and return its root, or raise `already_exists`."""
        request = check_request("createThread", request)

        def insert_thread(transaction: Transaction) -> ThreadResult:
            if transaction.thread is not None:
                raise make_already_exists_error()
            plan = new_thread(request, transaction.now)
            transaction.apply(plan)
            return {"thread": plan.thread}

        return self.write(request, (), insert_thread)

    def read_thread(self, request: ReadRequest, /) -> ReadResult:
        """Return the root and the requested pages, all of one version."""
        validated_request: Any = check_request("readThread", request)

        def read_snapshot(snapshot: Snapshot) -> ReadResult:
            result: Any = {"observedAt": format_time(snapshot.now), "thread": snapshot.thread}
            for family in FAMILIES:
                if query := validated_request.get(family):
                    if snapshot.thread is not None:
                        result[family] = read_page(snapshot.thread, family, query, snapshot.scan)
                    elif "token" in query:
                        raise make_invalid_token_error()
            return result  # type: ignore[no-any-return]

        return self.read(validated_request, read_snapshot)

    def commit(self, request: CommitRequest, /) -> ThreadResult:
        """Apply all changes atomically if the version is `expectedVersion`, and return the new root."""
        request = check_request("commit", request)
        names = get_referenced_names(request)
        return self.write(request, names, partial(perform_commit, request, names))

    def delete_thread(self, request: DeleteRequest, /) -> Empty:
        """Delete the thread and its records if its version is `expectedVersion`."""
        request = check_request("deleteThread", request)

        def erase_thread(transaction: Transaction) -> Empty:
            require_version(transaction.thread, request["expectedVersion"])
            transaction.erase()
            return {}

        return self.write(request, (), erase_thread)

    def list_threads(self, request: ListRequest, /) -> ThreadPage:
        """Return a page of the scope's roots, most recently updated first."""
        return list_page(check_request("listThreads", request), self.roots)

    def plant(self, request: PlantRequest, /) -> Empty:
        """Overwrite a message without validation, so that a test can read corrupt data."""
        request = check_request("plant", request)
        names: list[Name] = [("messages", request["messageId"])]

        def overwrite_message(transaction: Transaction) -> Empty:
            if (thread := transaction.thread) is None:
                raise StoreError("not_found", "there is no such thread")
            rows = [row for row in transaction.holders(names) if row.family == "messages"]
            if not rows:
                raise StoreError("invalid", f"{request['messageId']!r} is not in messages")
            planted_row = rows[0]._replace(body=encode_record(request["envelope"]))
            transaction.apply(Plan(thread, encode_record(thread), rows, [planted_row]))
            return {}

        return self.write(request, names, overwrite_message)


def perform_commit(request: CommitRequest, names: list[Name], transaction: Transaction) -> ThreadResult:
    """Plan the validated `request` and apply it in `transaction`."""
    plan = plan_commit(transaction.thread, request, transaction.now, transaction, names)
    transaction.apply(plan)
    return {"thread": plan.thread}


def make_already_exists_error() -> StoreError:
    """Build the error for `createThread` on an existing key."""
    return StoreError("already_exists", "the key holds a thread")
