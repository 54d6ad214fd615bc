"""`verify()` restores the global state of the calling process."""

import os
import random
import signal
import sys
from pathlib import Path
from types import ModuleType

import pytest
from hypothesis import settings
from hypothesis.configuration import set_hypothesis_home_dir, storage_directory
from hypothesis.internal.conjecture.providers import AVAILABLE_PROVIDERS

from tests.conformance.harness import run_quick_verification
from threadstore.conformance import SetupError
from threadstore.conformance.generators.from_schemas import generate_values

PROVIDER_SOURCE = """
import os
from threadstore.reference import MemoryStore

def open_store():
    os.chdir("provider")
    return MemoryStore()

def fail_to_open():
    os.chdir("provider")
    raise OSError("no database")
"""


def snapshot_host_state():
    return {
        "sys.path": list(sys.path),
        "import hooks": [*sys.path_hooks, *sys.meta_path],
        "working directory": os.getcwd(),
        "random state": random.getstate(),
        "signal handlers": [
            signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
        ],
        "switch interval": sys.getswitchinterval(),
        "tracer": sys.gettrace(),
        "os._exit": os._exit,
        "hypothesis": [storage_directory().path, settings.default, dict(AVAILABLE_PROVIDERS)],
    }


@pytest.fixture(autouse=True)
def provider_file(tmp_path):
    Path("provider").mkdir()
    Path("provider/host_state_store.py").write_text(PROVIDER_SOURCE)
    previous_directory = storage_directory().path
    set_hypothesis_home_dir(tmp_path / "hypothesis-home")
    yield
    set_hypothesis_home_dir(previous_directory)


def test_run_restores_the_process():
    state_before = snapshot_host_state()
    report = run_quick_verification("provider/host_state_store.py:open_store", only="lease.exclusive")
    assert report["verdict"] == "pass"
    assert snapshot_host_state() == state_before
    assert [path.name for path in Path().iterdir()] == ["provider"]


def test_setup_error_restores_the_process():
    state_before = snapshot_host_state()
    with pytest.raises(SetupError, match="no database"):
        run_quick_verification("provider/host_state_store.py:fail_to_open")
    assert snapshot_host_state() == state_before


def test_values_drawn_from_a_schema_depend_on_the_seed_alone(monkeypatch):
    schema = {"type": "array", "items": {"type": "string"}}
    first_values, other_seed_values = (generate_values(schema, {}, 20, seed) for seed in (1, 2))
    # Hypothesis collects constants from the source files of imported modules.
    Path("constants_module.py").write_text(f"CONSTANTS = {[f'constant {index}' for index in range(500)]}")
    module = ModuleType("constants_module")
    module.__file__ = os.path.abspath("constants_module.py")
    monkeypatch.setitem(sys.modules, "constants_module", module)
    assert generate_values(schema, {}, 20, 1) == first_values != other_seed_values
