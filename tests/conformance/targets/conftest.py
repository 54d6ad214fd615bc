import sys

import pytest

from tests.conformance.targets.helpers import SCRIPTED_PROVIDER_COMMAND, TIMEOUT_SECONDS, make_command_target


@pytest.fixture
def register_connection():
    """Yield a function that registers a connection, to be abandoned after the test."""
    connections = []
    yield lambda connection: connections.append(connection) or connection
    for connection in connections:
        connection.abandon()


@pytest.fixture
def scripted_provider(register_connection):
    return register_connection(make_command_target(*SCRIPTED_PROVIDER_COMMAND).open(TIMEOUT_SECONDS))


@pytest.fixture
def write_project(tmp_path, monkeypatch):
    """Yield a function that writes files to the working directory, and unload their modules afterwards."""
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])

    def write_files(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text, "utf-8")
        return tmp_path

    yield write_files
    module_specs = {
        name: str(vars(module).get("__spec__")) for name, module in sys.modules.copy().items() if module
    }
    for name, spec_text in module_specs.items():
        if str(tmp_path) in spec_text:
            del sys.modules[name]
