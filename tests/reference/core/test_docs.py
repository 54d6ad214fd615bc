import re
import runpy
from typing import get_args

from tests.paths import ROOT
from threadstore.reference.core import ThreadHandle
from threadstore.reference.core.errors import CoreErrorCode

PAGE = (ROOT / "docs/core.md").read_text("utf-8")
RULE_ID = r"(?:core|state)\.[a-z-]+"
RULE_ROWS = dict(re.findall(rf"^- `({RULE_ID})`:(.*)", PAGE, re.MULTILINE))


def test_doc_samples_run():
    samples = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
    assert len(samples) == 4
    exec("\n".join(samples), {"__name__": "samples"})


def test_doc_page_names_every_operation_and_error():
    names = [name for name in dir(ThreadHandle) if not name.startswith("_")] + list(get_args(CoreErrorCode))
    assert [name for name in names if not re.search(f"`{name}[(`]", PAGE)] == []


def test_rules_link_to_existing_tests():
    assert len(RULE_ROWS) == 16
    for rule_id, row in RULE_ROWS.items():
        links = re.findall(r"\[`(\w+)`\]\(\.\./(.*?)\)", row)
        assert links, rule_id
        for test_name, path in links:
            assert f"\ndef {test_name}(" in (ROOT / path).read_text("utf-8"), test_name


def test_cited_rules_are_defined():
    directories = ("conformance", "reference", "schemas")
    sources = [path for directory in directories for path in (ROOT / directory).rglob("*.py")]
    # A citation is in backticks, which tells it from a module or an attribute.
    cited_ids = {
        rule_id for path in sources for rule_id in re.findall(f"`({RULE_ID})`", path.read_text("utf-8"))
    }
    assert {"core.entry", "state.usage"} <= cited_ids <= RULE_ROWS.keys()


def test_conversation_example_prints_expected_output(capsys):
    runpy.run_path(str(ROOT / "examples/conversation.py"), run_name="__main__")
    lines = capsys.readouterr().out.splitlines()
    value_kinds = ["tool-input", "tool-output", "suspension-payload", "suspension-response"]
    assert [line.partition(":")[0] for line in lines[1:5]] == value_kinds
    assert lines[6:8] == ["assistant: ({'port': 'Oban'}, 4711)", "     user: A window seat, please"]
    assert lines[-1] == "['completed', 'failed', 'completed'] 13 tokens"
