"""Generates seeded agent conversations, at about 1.2 KB per message."""

from collections.abc import Collection
from random import Random
from typing import Any

import orjson

from threadstore.conformance import records
from threadstore.schemas.values import JsonObject

MESSAGES_PER_TURN = 4
"""Messages in a run: a question, two tool steps and an answer."""
CONTEXT_SIZE = 20
"""Messages in the context view, at any thread size. They are spread evenly over the thread."""

_ANSWER_STEP = MESSAGES_PER_TURN - 1
_VARIANT_COUNT = 61
"""Distinct contents per step. It is coprime with the turn length, so every step uses all of them."""
_VOCABULARY = (
    "the of and to in is that for it with as on this by from be are not we you order invoice customer "
    "shipment refund search result table query report deploy service latency request error retry cache "
    'summary quarter revenue region forecast café naïve 東京 — 42 3.14 "quoted" `code` 👍 done.\n'
)
_WORDS = _VOCABULARY.split(" ")


class PartsPool:
    """Pregenerated message parts, stored as JSON so that each use gets new objects."""

    def __init__(self, seed: int) -> None:
        random = Random(f"{seed}/bench")
        steps = (_generate_question, _generate_tool_step, _generate_tool_step, _generate_answer)
        self._parts = [[orjson.dumps(step(random)) for _ in range(_VARIANT_COUNT)] for step in steps]

    def make_parts(self, step: int, variant: int) -> Any:
        """Return a new copy of the parts for `step` of a turn."""
        return orjson.loads(self._parts[step][variant % _VARIANT_COUNT])


class Conversation:
    """The expected contents of a thread, computed on demand to keep the kit's heap small."""

    def __init__(self, parts_pool: PartsPool, key: JsonObject, size: int) -> None:
        self._parts_pool = parts_pool
        self.key = key
        self.size = size
        self.turn_count = size // MESSAGES_PER_TURN
        """The last turn includes any remaining messages."""
        self.middle_turn = self.turn_count // 2
        stride = max(1, size // CONTEXT_SIZE)
        self.context_indexes = range(0, size, stride)[:CONTEXT_SIZE]
        self.edited_indexes: Collection[int] = ()
        """The indexes of the messages that currently differ from their original contents."""
        self._id_counter = 0

    def make_message(self, index: int) -> JsonObject:
        """Return the envelope at `index`."""
        turn = min(index // MESSAGES_PER_TURN, self.turn_count - 1)
        step = min(index - turn * MESSAGES_PER_TURN, _ANSWER_STEP)
        variant = index + (index in self.edited_indexes)
        message_id, is_in_context = format_message_id(index), index in self.context_indexes
        return self._make_envelope(message_id, format_run_id(turn), step, variant, context=is_in_context)

    def make_messages(self, indexes: range) -> list[JsonObject]:
        """Return the envelopes at `indexes`."""
        return [self.make_message(index) for index in indexes]

    def make_run(self, turn: int) -> JsonObject:
        """Return the completed run of `turn`."""
        inputs = [format_message_id(turn * MESSAGES_PER_TURN)]
        usage = records.usage(900)
        return records.run(self.key, format_run_id(turn), inputs, status="completed", usage=usage)

    def make_id(self, kind: str) -> str:
        """Return an unused id that contains `kind`."""
        self._id_counter += 1
        return f"new-{kind}-{self._id_counter}"

    def make_question(self, run: str) -> JsonObject:
        """Return a new user message in `run`."""
        return self._make_envelope(self.make_id("msg"), run, 0, self._id_counter)

    def make_answer(self, run: str | None = None, replacing: str | None = None, **fields: Any) -> JsonObject:
        """Return a new model message in `run` (default: the last), with the id `replacing` if given."""
        fresh_id = self.make_id("msg")
        run = run or format_run_id(self.turn_count - 1)
        return self._make_envelope(replacing or fresh_id, run, _ANSWER_STEP, self._id_counter, **fields)

    def _make_envelope(self, message_id: str, run: str, step: int, variant: int, **fields: Any) -> JsonObject:
        if step:
            fields |= {"producer": "model", "usage": records.usage(300)}
        parts = self._parts_pool.make_parts(step, variant)
        return records.message(self.key, message_id, run, parts=parts, **fields)


def format_message_id(index: int) -> str:
    """Return the id of the message at `index`."""
    return f"msg-{index:07}"


def format_run_id(turn: int) -> str:
    """Return the id of the run of `turn`."""
    return f"run-{turn:07}"


def _generate_text(random: Random, min_words: int, max_words: int) -> str:
    return " ".join(random.choices(_WORDS, k=random.randint(min_words, max_words)))


def _generate_question(random: Random) -> list[JsonObject]:
    return [records.text_part(_generate_text(random, 10, 70))]


def _generate_tool_step(random: Random) -> list[JsonObject]:
    hits = [
        {
            "id": random.getrandbits(30),
            "score": round(random.random(), 4),
            "title": _generate_text(random, 5, 12),
        }
        for _ in range(random.randint(2, 8))
    ]
    call = {
        "type": "tool-search",
        "toolCallId": f"call_{random.getrandbits(64):016x}",
        "state": "output-available",
        "input": {"query": _generate_text(random, 3, 8), "limit": 10},
        "output": {"hits": hits, "more": False},
    }
    return [{"type": "step-start"}, {"type": "reasoning", "text": _generate_text(random, 10, 40)}, call]


def _generate_answer(random: Random) -> list[JsonObject]:
    return [{"type": "step-start"}, records.text_part(_generate_text(random, 80, 150))]
