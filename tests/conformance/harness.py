import os
import subprocess
from pathlib import Path

from tests.conformance.targets.helpers import KIT_COMMAND
from tests.paths import ROOT
from threadstore.conformance import verify

PROVIDERS_PATH = Path(__file__).with_name("providers.py")
BUGGY_TARGET = f"{ROOT / 'examples/buggy_store.py'}:BuggyStore"
QUICK_FLAGS = ("--profile", "quick", "--seed", "1", "--timeout", "60")
ALL_REPORT_FLAGS = ("--json", "r.json", "--junit", "r.xml", "--markdown", "r.md", "--html", "r.html")


def run_quick_verification(factory, **options):
    return verify(factory, **{"profile": "quick", "seed": 1, "timeout": 60, **options})


def get_rules_by_id(report):
    return {rule["id"]: rule for rule in report["rules"]}


def list_rules_with_status(report, status):
    return [rule["id"] for rule in report["rules"] if rule["status"] == status]


def run_threadstore_command(*arguments, input_text=None, **environment):
    return subprocess.run(
        [*KIT_COMMAND, *map(str, arguments)],
        input=input_text,
        capture_output=True,
        encoding="utf-8",
        timeout=600,
        env=os.environ | environment,
    )
