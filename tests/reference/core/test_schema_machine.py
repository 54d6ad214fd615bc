"""Merges and tool calls on one thread whose schemas keep changing."""

from typing import Annotated, Literal

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule
from pydantic import AfterValidator, Field, SecretStr, TypeAdapter, create_model

from tests.reference.core.machines import run_machine
from tests.reference.core.support import UNTYPED_AGENT, CoreHarness, make_tool_step
from threadstore.reference.core import Agent, CoreError, Tool

# Each stored string has this prefix, so that any quotation of one is found.
MARKER = "private"
words = st.integers(0, 99).map(lambda number: f"{MARKER}{number}")
tagged_models = [create_model(tag, kind=(Literal[tag], ...)) for tag in ("email", "phone")]
# By name: a field's type, and values that are valid for it.
FIELD_TYPES = {
    "text": (str, words),
    "digits": (Annotated[str, AfterValidator(lambda text: str(int(text)))], st.just("12")),
    "secret": (SecretStr, words),
    "set": (set[str], st.lists(words, min_size=6, max_size=12)),
    "nested sets": (list[frozenset[int]], st.lists(st.permutations([0, 1, 8, 9]), max_size=2)),
    "counts": (dict[str, int], st.dictionaries(words, st.integers(0, 9), max_size=2)),
    "labels": (dict[str, str], st.fixed_dictionaries({"kind": words, f"{MARKER}key": words})),
    "tagged": (
        Annotated[tagged_models[0] | tagged_models[1], Field(discriminator="kind")],
        st.just({"kind": "email"}),
    ),
}
schema_options = {
    "required_key": st.sampled_from(["port", "harbour"]),
    "type_name": st.sampled_from(list(FIELD_TYPES)),
}


class SchemaMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.harness, self.call_count = CoreHarness(), 0
        self.metadata = {"port": MARKER, "value": MARKER}
        self.run = self.harness.create_thread(UNTYPED_AGENT, metadata=self.metadata).send("go")
        self.change_schemas("port", "text")

    @rule(**schema_options)
    def change_schemas(self, required_key, type_name):
        self.required_key, self.type_name = required_key, type_name
        self.field_type, self.values = FIELD_TYPES[type_name]
        bag = create_model("Metadata", **{required_key: (str, ...)}, value=(self.field_type, ...))
        agent = Agent("ferry", tools={"book": Tool(input=self.field_type)}, thread_metadata=bag)
        self.thread = self.harness.open_thread(agent)

    def write_valid_value(self, write):
        """Return whether `write` was accepted. Only a secret may be rejected."""
        try:
            write()
        except CoreError as error:
            assert self.type_name == "secret", f"valid value rejected: {error}"
            return False
        return True

    def assert_intact(self, native, value):
        assert native == TypeAdapter(self.field_type).validate_python(value), "value not intact"

    @rule(data=st.data())
    def merge_valid_value(self, data):
        value = data.draw(self.values)
        if self.write_valid_value(lambda: self.thread.merge_metadata({"value": value})):
            self.metadata["value"] = stored = self.harness.read_records()["thread"]["metadata"]["value"]
            self.assert_intact(TypeAdapter(self.field_type).validate_python(stored), value)

    @rule(value=words)
    def merge_required_key(self, value):
        self.thread.merge_metadata({self.required_key: value})
        self.metadata[self.required_key] = value

    @rule(patch=st.sampled_from([{"typo": 1}, {"value": None}]))
    def merge_bad_key(self, patch):
        with pytest.raises(CoreError, match="invalid") as exception_info:
            self.thread.merge_metadata(patch)
        assert MARKER not in str(exception_info.value), "error quotes a stored value"

    @rule(data=st.data(), should_change=st.booleans(), **schema_options)
    def execute_tool(self, data, should_change, **options):
        self.call_count += 1
        value, call_id = data.draw(self.values), f"c{self.call_count}"
        step = make_tool_step(call_id, input=value)
        if not self.write_valid_value(lambda: self.thread.record_step(self.run, step)):
            return
        self.assert_intact(self.thread.begin_tool(self.run, call_id).input, value)
        if should_change:
            self.change_schemas(**options)
            try:
                self.thread.begin_tool(self.run, call_id)
            except CoreError as error:
                assert error.code == "tool_input_invalid"
                assert MARKER not in str(error), "error quotes a stored value"

    @invariant()
    def check_read(self):
        assert self.thread.get_state()["thread"]["metadata"] == self.metadata
        assert MARKER not in repr(self.harness.warnings), "warning quotes a stored value"
        self.harness.warnings.clear()


@pytest.mark.parametrize("example_count", [30, pytest.param(400, marks=pytest.mark.slow)])
def test_values_under_changing_schemas(example_count):
    run_machine(SchemaMachine, example_count, step_count=20)
