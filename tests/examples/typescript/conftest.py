import shutil
import subprocess

import pytest

from tests.examples.typescript.project import EXAMPLE_DIRECTORY, read_minimum_node_major
from tests.paths import ROOT
from tests.shell import run_shell_checked


@pytest.fixture(scope="session")
def node():
    """Skip the test unless PATH has npm and a Node.js version that the example supports."""
    minimum_major = read_minimum_node_major()
    requirement = f"needs Node.js {minimum_major} or later and npm on PATH"
    if not shutil.which("node") or not shutil.which("npm"):
        pytest.skip(f"{requirement}; then run `pytest -m node`")
    version = subprocess.check_output(["node", "--print", "process.versions.node"], text=True).strip()
    if int(version.partition(".")[0]) < minimum_major:
        pytest.skip(f"{requirement}; found Node.js {version}")


@pytest.fixture(scope="session")
def example(node, tmp_path_factory):
    """Return an installed copy of the example, with the schemas at the original relative path."""
    root = tmp_path_factory.mktemp("checkout")
    shutil.copytree(ROOT / "schemas" / "json", root / "schemas" / "json")
    example_directory = root / EXAMPLE_DIRECTORY.relative_to(ROOT)
    shutil.copytree(
        EXAMPLE_DIRECTORY,
        example_directory,
        ignore=shutil.ignore_patterns("node_modules", "*.db*", "threadstore-*"),
    )
    run_shell_checked("npm ci", example_directory)
    return example_directory
