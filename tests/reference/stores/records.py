"""The verifier's record builders with a default key, and a handle that keeps a thread's version."""

from itertools import batched

from threadstore.conformance import records
from threadstore.conformance.records import insert
from threadstore.conformance.records import truncate as truncate  # the benchmarks import it from here
from threadstore.schemas.operations import MAX_PAGE_LIMIT

KEY = {"scopeKey": "scope", "threadId": "thread"}
OTHER_KEY = {**KEY, "threadId": "other"}
LISTING = {"scopeKey": KEY["scopeKey"], "limit": 10}


def make_message(message_id, text="hello", *, key=KEY, run=None, is_input=False, **options):
    """Return an admin message, or the output or input of `run`."""
    producer = "model" if run and not is_input else None
    return records.message(
        key, message_id, run, producer=producer, parts=[records.text_part(text)], **options
    )


def make_run(run_id, inputs=(), *, key=KEY):
    return records.run(key, run_id, inputs)


def make_commit_request(root, *changes):
    return {**records.key_of(root), "expectedVersion": root["version"], "changes": list(changes)}


class Handle:
    """A new thread, and the version that its next write expects."""

    def __init__(self, store, key=KEY, **fields):
        self.store, self.key = store, key
        self.version = store.create_thread(records.new_thread(key, **fields))["thread"]["version"]

    def commit(self, *changes):
        request = {**self.key, "expectedVersion": self.version, "changes": list(changes)}
        thread = self.store.commit(request)["thread"]
        self.version = thread["version"]
        return thread

    def append(self, message_id, text="hello", **message_options):
        return self.commit(insert(make_message(message_id, text, key=self.key, **message_options)))

    def append_messages(self, count, text="hello", **message_options):
        messages = (
            make_message(f"m{index}", text, key=self.key, **message_options) for index in range(count)
        )
        for batch in batched(messages, 1000, strict=False):  # the most changes that the contract requires
            self.commit(*map(insert, batch))

    def refresh_version(self):
        self.version = self.store.read_thread(self.key)["thread"]["version"]

    def delete(self):
        self.store.delete_thread({**self.key, "expectedVersion": self.version})


def read_all_records(store, key=KEY, family="messages", **query):
    query = {"limit": MAX_PAGE_LIMIT, **query}
    items = []
    while True:
        page = store.read_thread({**key, family: query})[family]
        items += page["items"]
        if "nextToken" not in page:
            return items
        query["token"] = page["nextToken"]


def read_message_ids(store, key=KEY, **query):
    return [envelope["message"]["id"] for envelope in read_all_records(store, key, **query)]


def read_page(store, family="messages", **query):
    return store.read_thread({**KEY, family: {"limit": 2, **query}})[family]


def list_page(store, **query):
    return store.list_threads({"scopeKey": KEY["scopeKey"], "limit": 2, **query})
