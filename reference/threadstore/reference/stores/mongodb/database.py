"""Access to a MongoDB database: the client, the collection's initialisation, and the retry policy."""

import random
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any
from urllib.parse import parse_qsl

from pymongo import MongoClient, ReadPreference, WriteConcern, errors
from pymongo.client_session import ClientSession
from pymongo.collection import Collection
from pymongo.read_concern import ReadConcern
from pymongo.uri_parser import parse_uri

from threadstore.reference.stores.mongodb.documents import FOREIGN_DOCUMENTS, INDEXES, Document
from threadstore.reference.stores.planning.rows import FORMAT_VERSION, make_format_error, make_refusal_error
from threadstore.reference.stores.support.process_local import ProcessLocal
from threadstore.reference.stores.support.server_errors import make_server_error
from threadstore.schemas import StoreError

COLLECTION = "threadstore_data"

_OVERFLOW_ERROR_CODE = 15
"""The server's code for a document that BSON cannot hold."""
_RETRY_TIMEOUT_SECONDS = 30
"""How long a transaction is retried. It equals the lock timeout of the other stores."""
_IDLE_TIMEOUT_SECONDS = 3
"""The idle time after which a transaction is aborted. It trades recovery time against needless retries."""
_URL_DEFAULTS = {"serverSelectionTimeoutMS": 4000, "connectTimeoutMS": 4000, "socketTimeoutMS": 60_000}
"""A server that is down fails a call quickly. The socket timeout outlasts the wait for a majority."""
_MAJORITY = WriteConcern("majority", wtimeout=_RETRY_TIMEOUT_SECONDS * 1000, j=True)
_SNAPSHOT = ReadConcern("snapshot")

_UNSAFE_COLLECTION_OPTIONS = {
    # No query can override it for `_id`, whose unique index always has the collection's collation.
    "collation": "under which different ids can be equal",
    "capped": "which discards old documents",
    "timeseries": "which allows no transactions",
    "viewOn": "which allows no writes",
}

_NO_REPLICA_SET_MESSAGE = (
    "the server is not a replica set, which transactions need: "
    "start mongod with --replSet rs0, then run rs.initiate() once in mongosh"
)


class Database:
    """A per-process client for the store's collection."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._collection = ProcessLocal(partial(_connect_collection, url))
        try:
            with _translate_errors(url):
                _require_replica_set(self._client)
                _prepare_collection(self.collection)
        except BaseException:
            self.close()
            raise

    @property
    def collection(self) -> Collection[Document]:
        """The store's collection, on this process's client."""
        return self._collection.get_value()

    @property
    def _client(self) -> MongoClient[Document]:
        return self.collection.database.client

    @contextmanager
    def open_snapshot(self) -> Iterator[ClientSession]:
        """Yield a snapshot session, and convert driver errors to `StoreError`."""
        try:
            with self._client.start_session(snapshot=True) as session:
                yield session
        except errors.PyMongoError as error:
            raise _convert_error(self._url, error) from error

    def run_transaction[T](self, callback: Callable[[ClientSession], T]) -> T:
        """Run `callback` in a transaction, and retry transient errors with backoff.

        The driver's `with_transaction` would wait two minutes for a server that is down.
        """
        start_time = time.monotonic()
        idle_since: dict[object, float] = {}
        while True:
            try:
                with self._client.start_session(causal_consistency=False) as session:
                    return _attempt_transaction(session, callback)
            except errors.DocumentTooLarge:
                raise StoreError("invalid", "a record and its ids exceed MongoDB's 16 MiB limit") from None
            except errors.PyMongoError as error:
                elapsed_seconds = time.monotonic() - start_time
                is_transient = error.has_error_label("TransientTransactionError")
                is_server_down = isinstance(error, errors.ServerSelectionTimeoutError)
                if is_server_down or not is_transient or elapsed_seconds > _RETRY_TIMEOUT_SECONDS:
                    raise _convert_error(self._url, error) from error
            # A brief conflict is usually with a live writer, and does not justify listing the sessions.
            if elapsed_seconds > 0.5:
                self._abort_abandoned_transactions(idle_since)
            # Jitter separates the writers. The cap bounds how long a freed thread stays unused.
            time.sleep(random.SystemRandom().uniform(0.001, min(0.002 + elapsed_seconds / 2, 0.25)))

    def close(self) -> None:
        """Close this process's client."""
        self._collection.close_value(lambda collection: collection.database.client.close())

    def _abort_abandoned_transactions(self, idle_since: dict[object, float]) -> None:
        """Abort this store's transactions that have been idle for `_IDLE_TIMEOUT_SECONDS`.

        The transaction of a killed process would block its thread for a minute or more. An owner that was
        only slow retries its transaction.
        """
        session_filter = {"type": "idleSession", "appName": _get_app_name(self.collection.database.name)}
        pipeline: list[Document] = [{"$currentOp": {"idleSessions": True}}, {"$match": session_filter}]
        now = time.monotonic()
        # Where these commands are not allowed, the server's own time limit frees the thread.
        with suppress(errors.PyMongoError):
            for idle_session in self._client.admin.aggregate(pipeline):
                transaction = idle_session["transaction"]
                progress = (
                    idle_session["lsid"]["id"],
                    transaction["parameters"]["txnNumber"],
                    transaction["timeActiveMicros"],
                )
                if now - idle_since.setdefault(progress, now) > _IDLE_TIMEOUT_SECONDS:
                    self._client.admin.command("killSessions", [{"id": idle_session["lsid"]["id"]}])


def _attempt_transaction[T](session: ClientSession, callback: Callable[[ClientSession], T]) -> T:
    session.start_transaction(_SNAPSHOT, _MAJORITY, ReadPreference.PRIMARY)
    try:
        result = callback(session)
    except StoreError:
        # A refusal has written nothing, but its reads are confirmed only when the transaction commits.
        _commit_transaction(session)
        raise
    _commit_transaction(session)
    return result


def _commit_transaction(session: ClientSession) -> None:
    """Commit. After an unknown outcome, retry only the commit, which the server applies at most once."""
    for retries_left in (2, 1, 0):  # few, as each attempt can wait for the whole `wtimeout`
        try:
            session.commit_transaction()
            return
        except errors.PyMongoError as error:
            is_outcome_unknown = error.has_error_label("UnknownTransactionCommitResult")
            is_server_down = isinstance(error, errors.ServerSelectionTimeoutError)
            if is_server_down or not is_outcome_unknown or not retries_left:
                raise


def reset_collection(url: str) -> None:
    """Drop the collection, if it holds a store and nothing else."""
    collection = _connect_collection(url)
    with _translate_errors(url), collection.database.client as client:
        _require_replica_set(client)
        if _read_format_version(collection) is None:
            return
        if "viewOn" in collection.options():
            raise make_refusal_error(f"{COLLECTION} is a view, so its data would remain")
        if collection.find_one(FOREIGN_DOCUMENTS, {"_id": True}):
            raise make_refusal_error(
                f"the collection {COLLECTION} also holds documents that are not a store's"
            )
        collection.drop()


@contextmanager
def _translate_errors(url: str) -> Iterator[None]:
    try:
        yield
    except errors.PyMongoError as error:
        raise _convert_error(url, error) from None


def _connect_collection(url: str) -> Collection[Document]:
    """Create a client. Its read preference and its read and write concerns override the URL's."""
    try:
        parsed = parse_uri(url)
    except (errors.PyMongoError, ValueError, OSError) as error:
        reason = str(error)
        if reason.startswith("Unknown option"):  # the driver does not name the option
            names = ", ".join(name for name, _ in parse_qsl(url.rpartition("?")[2]))
            reason = f"the URL has an unknown query parameter among: {names}"
        raise StoreError("invalid", make_server_error("MongoDB", url, reason).message) from None
    if not (name := parsed["database"]):
        raise StoreError("invalid", "the URL names no database: mongodb://HOST/DB")
    url_options = {option.lower() for option in parsed["options"]}
    options: dict[str, Any] = {
        key: value for key, value in _URL_DEFAULTS.items() if key.lower() not in url_options
    }
    with _translate_errors(url):
        client: MongoClient[Document] = MongoClient(
            url,
            appname=_get_app_name(name),
            read_preference=ReadPreference.PRIMARY,
            readConcernLevel="local",
            **options,
        )
        return client.get_database(name, write_concern=_MAJORITY)[COLLECTION]


def _get_app_name(database: str) -> str:
    return f"threadstore:{database}"


def _require_replica_set(client: MongoClient[Document]) -> None:
    try:
        hello = client.admin.command("hello")
    except errors.ServerSelectionTimeoutError:
        servers = client.topology_description.server_descriptions().values()
        if not any(server.server_type_name == "RSGhost" for server in servers):
            raise
        hello = {}
    if "setName" not in hello and hello.get("msg") != "isdbgrid":
        raise StoreError("unavailable", _NO_REPLICA_SET_MESSAGE)


def _read_format_version(collection: Collection[Document]) -> int | None:
    """Return the store's format version, or None if the collection is empty."""
    # In this order, as the marker is the first thing that an instance writes.
    first_document = collection.find_one({}, {"_id": True})
    match collection.find_one("format"):
        case {"schema": int(version)}:
            return version
    if first_document:
        raise make_refusal_error(f"the collection {COLLECTION} is not a store's")
    return None


def _prepare_collection(collection: Collection[Document]) -> None:
    options = collection.options()
    for option, consequence in _UNSAFE_COLLECTION_OPTIONS.items():
        if options.get(option):
            raise make_refusal_error(
                f"the collection {COLLECTION} has the option {option}, {consequence}; "
                "copy its documents to a collection without options"
            )
    version = _read_format_version(collection)
    if version is None:
        with suppress(errors.DuplicateKeyError):
            collection.insert_one({"_id": "format", "schema": FORMAT_VERSION})
    elif version != FORMAT_VERSION:
        raise make_format_error(f"the database {collection.database.name}", version)
    collection.create_indexes(INDEXES)


def _convert_error(url: str, error: errors.PyMongoError) -> StoreError:
    reason, code = str(error), getattr(error, "code", None)
    if isinstance(error, errors.BulkWriteError) and (write_errors := error.details["writeErrors"]):
        reason, code = write_errors[0]["errmsg"], write_errors[0]["code"]
    for detail_prefix in (" (configured timeouts", ", Timeout: ", ", full error: "):
        reason = reason.partition(detail_prefix)[0]
    store_error = make_server_error("MongoDB", url, reason)
    return StoreError("invalid", store_error.message) if code == _OVERFLOW_ERROR_CODE else store_error
