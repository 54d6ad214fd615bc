import itertools
import uuid
from contextlib import contextmanager

import pytest
from pydantic import BaseModel, Field, SecretStr

from tests.reference.core.providers import InstrumentedStore
from threadstore.conformance.records import text_part
from threadstore.reference.core import Agent, Core, CoreError, Retry, Suspension, Tool
from threadstore.schemas import FAMILIES

SCOPE = "SECRET-scope"
KEY = {"scopeKey": SCOPE, "threadId": "t"}
TTL_MS = 60_000


class Trip(BaseModel):
    port: str
    seats: int = 1


BOOK_TOOL = Tool(
    input=Trip,
    output=int,
    channels={"progress": float},
    suspensions={"confirm": Suspension(payload=str, response=bool)},
)
FERRY_AGENT = Agent(
    "ferry", tools={"book": BOOK_TOOL, "locate": Tool(output=str, on_client=True)}, data={"fare": int}
)
UNTYPED_AGENT = Agent("ferry")


class Login(BaseModel):
    token: SecretStr


class Payment(BaseModel):
    amount: int
    idempotency_key: str = Field(default_factory=lambda: uuid.uuid4().hex)


class Feedback(BaseModel):
    model: str = ""
    rating: int = 0
    trace_id: str = Field(default_factory=lambda: uuid.uuid4().hex)


# Each of its object schemas generates a different default in every parse.
PAYMENT_AGENT = Agent(
    "ferry",
    tools={"pay": Tool(input=Payment, output=int, suspensions={"confirm": Suspension()})},
    data={"receipt": Payment},
    message_metadata=Feedback,
)


def make_tool_part(call_id="c1", tool="book", **fields):
    return {
        "type": f"tool-{tool}",
        "toolCallId": call_id,
        "state": "input-available",
        "input": {"port": "Oban"},
    } | fields


def make_tool_step(*arguments, **fields):
    return {"parts": [make_tool_part(*arguments, **fields)]}


def make_text_message(message_id, text):
    return {"id": message_id, "parts": [text_part(text)]}


def make_usage(input_token_count):
    return {"inputTokens": input_token_count, "outputTokens": 1, "totalTokens": input_token_count + 1}


def list_texts(messages):
    return [part["text"] for message in messages for part in message["parts"] if part["type"] == "text"]


@contextmanager
def expect_core_error(code, match=None):
    with pytest.raises(CoreError, match=match) as exception_info:
        yield
    assert exception_info.value.code == code, exception_info.value


class CoreHarness:
    """One store with a stopped clock, and the warnings of every handle on it."""

    def __init__(self, inner=None, wrap_store=lambda store: store):
        self.store = InstrumentedStore(inner)
        self.inner = self.store.inner
        self.warnings = []
        self.provider = wrap_store(self.store)
        self._ids = (f"id{number}" for number in itertools.count())
        self.elapsed_ms = 0
        self.advance_clock(0)

    def make_core(self, agent=FERRY_AGENT, provider=None, core_class=Core):
        return core_class(
            provider or self.provider,
            agent,
            on_warning=self.warnings.append,
            new_id=self._ids.__next__,
            lease_ttl_ms=TTL_MS,
            retry=Retry(attempts=6, first_delay=0),
        )

    def create_thread(self, agent=FERRY_AGENT, **options):
        return self.make_core(agent).create(SCOPE, "t", **options)

    def open_thread(self, agent=FERRY_AGENT):
        return self.make_core(agent).open(SCOPE, "t")

    def advance_clock(self, ms):
        self.elapsed_ms += ms
        self.inner.advance_clock({"scopeKey": SCOPE, "ms": ms})

    def read_records(self):
        result = self.inner.read_thread(KEY | {family: {"limit": 1000} for family in FAMILIES})
        return {name: value.get("items", value) for name, value in result.items() if isinstance(value, dict)}

    def commit_changes(self, *changes):
        """Commit `changes` directly to the store, bypassing the core."""
        version = self.inner.read_thread(KEY)["thread"]["version"]
        self.inner.commit({**KEY, "expectedVersion": version, "changes": list(changes)})

    @contextmanager
    def expect_error_without_write(self, code, match=None):
        records_before = self.read_records()
        with expect_core_error(code, match):
            yield
        assert self.read_records() == records_before
