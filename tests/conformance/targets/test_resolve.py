"""Tests the resolution of target specifications in common project layouts."""

import subprocess
import sys

import cloudpickle
import pytest

from tests.conformance.targets.helpers import TIMEOUT_SECONDS
from threadstore.conformance.support.errors import SetupError
from threadstore.conformance.targets import resolve_target

STORE_SOURCE = """
class Store:
    def describe(self, request):
        return NAME
    @classmethod
    def create(cls):
        return cls()
def make_store():
    return Store()
"""
MODULE_SOURCE = f"NAME = 'mine'\n{STORE_SOURCE}"
NAME_SOURCE = "NAME = 'mine'"
RELATIVE_IMPORT_SOURCE = f"from .names import NAME\n{STORE_SOURCE}"

LAYOUTS = [
    ("mine:Store.create", {"mine.py": MODULE_SOURCE}),
    ("deep/my-store.v2.py:make_store", {"deep/my-store.v2.py": MODULE_SOURCE}),
    ("queue.py:Store", {"queue.py": f"from queue import SimpleQueue\n{MODULE_SOURCE}"}),
    ("queue:Store", {"queue.py": MODULE_SOURCE}),
    ("dbm.py:Store", {"dbm.py": f"from dbm import whichdb\n{MODULE_SOURCE}"}),
    ("jinja2.py:Store", {"jinja2.py": f"from jinja2 import Template\n{MODULE_SOURCE}"}),
    ("mine.py:Store", {"mine.py": f"from schemas import NAME\n{STORE_SOURCE}", "schemas.py": NAME_SOURCE}),
    ("mine.py:Store", {"mine.py": f"import graphlib\n{MODULE_SOURCE}", "graphlib.py": "1 / 0"}),
    (
        "app/mine.py:Store",
        {"app/mine.py": f"from names import NAME\n{STORE_SOURCE}", "names.py": NAME_SOURCE},
    ),
    ("app/mine.py:Store", {"app/mine.py": RELATIVE_IMPORT_SOURCE, "app/names.py": NAME_SOURCE}),
    ("app.mine:Store", {"app/mine.py": RELATIVE_IMPORT_SOURCE, "app/names.py": NAME_SOURCE}),
    (
        "email.mine:Store",
        {"email/mine.py": f"from . import NAME\n{STORE_SOURCE}", "email/__init__.py": NAME_SOURCE},
    ),
    ("app/__init__.py:Store", {"app/__init__.py": RELATIVE_IMPORT_SOURCE, "app/names.py": NAME_SOURCE}),
    (
        "src/app/db/mine.py:Store",
        {
            "src/app/db/mine.py": f"from app import NAME\nfrom .. import NAME\n{STORE_SOURCE}",
            "src/app/db/__init__.py": "",
            "src/app/__init__.py": NAME_SOURCE,
        },
    ),
    (
        "mine.py:Store",
        {"mine.py": STORE_SOURCE.replace("NAME", "__import__('late').NAME"), "late.py": NAME_SOURCE},
    ),
]


@pytest.mark.parametrize(("name", "files"), LAYOUTS)
def test_project_layout_loads_in_process_and_in_a_host(write_project, register_connection, name, files):
    write_project(files)
    target = resolve_target(name)
    assert register_connection(target.open(TIMEOUT_SECONDS)).call("describe", {}) == "mine"
    assert register_connection(target.open_process(TIMEOUT_SECONDS)).call("describe", {}) == "mine"


def test_files_with_same_name_load_as_separate_modules(write_project, register_connection):
    write_project({f"{name}/store.py": f"NAME = {name!r}\n{STORE_SOURCE}" for name in "ab"})
    targets = [resolve_target(f"{name}/store.py:Store") for name in "aba"]
    connections = [register_connection(target.open(TIMEOUT_SECONDS)) for target in targets]
    connections += [register_connection(target.open_process(TIMEOUT_SECONDS)) for target in targets]
    assert [connection.call("describe", {}) for connection in connections] == list("abaaba")


def test_pickled_target_opens_in_worker_process(write_project):
    write_project({"mine.py": MODULE_SOURCE})
    worker_script = "import pickle, sys; print(pickle.load(sys.stdin.buffer).open(60).call('describe', {}))"
    pickled_target = cloudpickle.dumps(resolve_target("mine.py:Store"))
    output = subprocess.check_output([sys.executable, "-c", worker_script], input=pickled_target, cwd="..")
    assert output.strip() == b"mine"


@pytest.mark.parametrize(
    ("name", "expected_message"),
    [
        ("mine", "'mine' is not a target; give module:factory, file.py:factory, a store URL, or --command"),
        ("node provider.js", "is not a target"),
        ("mine.py", "the factory name is missing; use, for example, mine.py:Store"),
        ("mien.py:Store", "there is no file mien.py; did you mean mine.py?"),
        ("minee:Store", "no module 'minee' here or among the installed packages; did you mean mine?"),
        ("json.decodr:Store", "there is no module 'decodr' in json; did you mean decoder?"),
        ("mine.py:makestore", "mine.py has no 'makestore'; did you mean make_store?"),
        ("mine.py:factory", "mine.py has no 'factory'; it has Store, make_store"),
        ("mine:Store.creat", "Store has no 'creat'; did you mean create?"),
        ("mine:NAME", "mine:NAME is a str, not a factory"),
        ("mine:Store.describe", "needs self, request; a factory takes no arguments"),
    ],
)
def test_invalid_target_raises_single_line_error(write_project, name, expected_message):
    write_project({"mine.py": MODULE_SOURCE})
    with pytest.raises(SetupError) as exception_info:
        resolve_target(name).load()
    assert expected_message in str(exception_info.value)
    assert "\n" not in str(exception_info.value)


@pytest.mark.parametrize("name", ["broken", "broken.py"])
@pytest.mark.parametrize(
    ("code", "expected_message"),
    [("import no_driver", "No module named"), ("def", "SyntaxError"), ("raise SystemExit", "Exit")],
)
def test_import_error_shows_only_provider_frames(write_project, name, code, expected_message):
    write_project({"broken.py": code})
    with pytest.raises(SetupError, match=f"cannot import {name}: .*{expected_message}") as exception_info:
        resolve_target(f"{name}:Store").load()
    detail = exception_info.value.detail
    assert detail.count('File "') == detail.count('broken.py", line 1') == 1


def test_url_opens_reference_store(register_connection):
    target = resolve_target("memory://")
    for open_connection in (target.open, target.open_process):
        assert register_connection(open_connection(TIMEOUT_SECONDS)).call("describe", {})["contract"] == 1
