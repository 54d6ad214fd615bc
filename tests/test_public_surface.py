"""The names, commands and options of earlier releases still exist."""

import inspect
import tomllib
from annotationlib import Format
from importlib.metadata import entry_points
from pathlib import Path
from pkgutil import resolve_name

import pytest

from threadstore.conformance.cli import threadstore

SURFACE = tomllib.loads(Path(__file__).with_name("public_surface.toml").read_text("utf-8"))


@pytest.mark.parametrize(("owner_name", "names"), SURFACE["attributes"].items(), ids=SURFACE["attributes"])
def test_attributes_exist(owner_name, names):
    owner = resolve_name(owner_name)
    assert [name for name in names.split() if not hasattr(owner, name)] == []


@pytest.mark.parametrize(("function_name", "names"), SURFACE["parameters"].items(), ids=SURFACE["parameters"])
def test_parameters_exist(function_name, names):
    signature = inspect.signature(resolve_name(function_name), annotation_format=Format.STRING)
    assert set(names.split()) <= signature.parameters.keys()


@pytest.mark.parametrize(
    ("name", "options"), SURFACE["command-options"].items(), ids=SURFACE["command-options"]
)
def test_command_options_exist(name, options):
    parameters = threadstore.get_command(None, name).params
    assert set(options.split()) <= {option for parameter in parameters for option in parameter.opts}


@pytest.mark.parametrize("group", ["console_scripts", "pytest11"])
def test_entry_point_loads(group):
    [entry_point] = entry_points(group=group, name="threadstore")
    assert entry_point.load()
