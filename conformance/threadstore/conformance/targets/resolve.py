"""Resolves a target specification to a `Target`."""

import importlib
import inspect
import pkgutil
import re
import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any
from urllib.parse import unquote

from threadstore.conformance.settings.options import Options
from threadstore.conformance.support.errors import SetupError
from threadstore.conformance.support.suggestions import suggest_name
from threadstore.conformance.targets.base import Target
from threadstore.conformance.targets.command import command_target
from threadstore.conformance.targets.exceptions import describe_error, format_provider_traceback
from threadstore.conformance.targets.importing import add_import_directory, import_file, import_from_directory
from threadstore.conformance.targets.python import Factory, PythonTarget

_TARGET_FORMS_HINT = "give module:factory, file.py:factory, a store URL, or --command"


def resolve_target(target: str | Factory | Target) -> Target:
    """Return the target for `package.module:factory`, `path/to/file.py:factory`, a store URL or a factory."""
    if isinstance(target, Target):
        return target
    if not isinstance(target, str):
        function = target.func if isinstance(target, partial) else target
        qualified_name = getattr(function, "__qualname__", type(function).__name__)
        name = f"{getattr(function, '__module__', '')}:{qualified_name}"
        resolved = PythonTarget(_require_factory(target, "the target"), [name])
        if "<" in name or function is not target:
            resolved.arguments = ["TARGET"]  # no command line can name a closure
        return resolved
    if re.match(r"[\w+.-]+://", target):
        return PythonTarget(partial(_open_url, target), [target], _list_url_paths(target))
    return _NamedTarget(_NamedFactory(target, Path.cwd()))


def _list_url_paths(url: str) -> list[Path]:
    """Return the files of a SQLite store, or the directory of a file store."""
    scheme, _, path = unquote(url).partition(":///")
    if scheme.lower() == "sqlite":
        return [Path(path + suffix).absolute() for suffix in ("", "-wal", "-shm", "-journal")]
    return [Path("/", path)] if scheme.lower() == "file" else []


def _open_url(url: str) -> Any:
    from threadstore.reference import open_store

    return open_store(url)


@dataclass(frozen=True)
class _NamedFactory:
    """A factory that is pickled by name, and imported again in the receiving process."""

    name: str
    base_directory: Path

    def __call__(self) -> Any:
        return self.load()()

    def load(self) -> Factory:
        source, _, attributes = self.name.rpartition(":")
        if self.name.endswith(".py") and not source.endswith(".py"):
            source, attributes = self.name, ""
        is_module = all(part.replace("-", "_").isidentifier() for part in source.split("."))
        if not (is_module or source.endswith(".py")):
            raise SetupError(f"{self.name!r} is not a target; {_TARGET_FORMS_HINT}")
        candidate: Any = self._import_source(source)
        if not attributes:
            example = next(iter(_list_factory_names(candidate)), "factory")
            raise SetupError(f"the factory name is missing; use, for example, {source}:{example}")
        for attribute in attributes.split("."):
            if not hasattr(candidate, attribute):
                factories = ", ".join(_list_factory_names(candidate)[:6])
                hint = suggest_name(attribute, dir(candidate)) or (factories and f"; it has {factories}")
                raise SetupError(f"{source} has no {attribute!r}{hint}")
            candidate, source = getattr(candidate, attribute), attribute
        return _require_factory(candidate, self.name)

    def _import_source(self, source: str) -> ModuleType:
        try:
            return self._import_file(source) if source.endswith(".py") else self._import_module(source)
        except SetupError, KeyboardInterrupt:
            raise
        except BaseException as error:
            reason, detail = describe_error(error), format_provider_traceback(error)
            raise SetupError(f"cannot import {source}: {reason}", detail) from None

    def _import_file(self, source: str) -> ModuleType:
        file = (self.base_directory / Path(source).expanduser()).resolve()
        if not file.is_file():
            sibling_names = [sibling.name for sibling in file.parent.glob("*.py")]
            raise SetupError(f"there is no file {source}{suggest_name(file.name, sibling_names)}")
        for directory in (file.parent, self.base_directory):
            add_import_directory(directory, prepend=False)
        return import_file(file)

    def _import_module(self, source: str) -> ModuleType:
        names = source.split(".")
        local_path = self.base_directory.joinpath(*names)
        if local_path.with_suffix(".py").is_file() or (local_path / "__init__.py").is_file():
            return import_from_directory(self.base_directory, names)
        add_import_directory(self.base_directory, prepend=False)
        try:
            return importlib.import_module(source)
        except ModuleNotFoundError as error:
            if not f"{source}.".startswith(f"{error.name}."):
                raise  # the module exists, but one of its imports is missing
            package, _, missing_name = str(error.name).rpartition(".")
        search_paths = getattr(sys.modules.get(package), "__path__", []) if package else None
        hint = suggest_name(missing_name, (module.name for module in pkgutil.iter_modules(search_paths)))
        location = f"in {package}" if package else "here or among the installed packages"
        raise SetupError(f"there is no module {missing_name!r} {location}{hint}")


class _NamedTarget(PythonTarget):
    """A factory given as `module:name` or `file.py:name`. Nothing is imported until `load` or `open`."""

    def __init__(self, factory: _NamedFactory) -> None:
        module = factory.name.rpartition(":")[0]
        file = module if module.endswith(".py") else f"{module.replace('.', '/')}.py"
        super().__init__(factory, [factory.name], [factory.base_directory / file])

    def load(self) -> None:
        assert isinstance(self.factory, _NamedFactory)
        self.factory.load()


def _require_factory(candidate: Any, name: str) -> Factory:
    if not callable(candidate):
        raise SetupError(
            f"{name} is a {type(candidate).__name__}, not a factory; "
            "specify a function or class that creates a store"
        )
    if required_names := _list_required_parameters(candidate):
        raise SetupError(f"{name} needs {', '.join(required_names)}; a factory takes no arguments")
    factory: Factory = candidate
    return factory


def _list_required_parameters(function: Any) -> list[str]:
    try:
        # A decorator may supply the arguments of the wrapped function.
        parameters = inspect.signature(function, follow_wrapped=False).parameters.values()
    except TypeError, ValueError:
        return []
    return [
        parameter.name
        for parameter in parameters
        if parameter.default is parameter.empty
        and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    ]


def _list_factory_names(module: Any) -> list[str]:
    """Return the names of the public functions and store classes in `module` that take no arguments."""
    return [
        name
        for name, value in (vars(module) if isinstance(module, ModuleType) else {}).items()
        if not name.startswith("_")
        and (inspect.isfunction(value) or (inspect.isclass(value) and hasattr(value, "describe")))
        and value.__module__ == module.__name__
        and not _list_required_parameters(value)
    ]


def get_configured_target(options: Options) -> Target:
    """Return the provider that `options.target` or `options.command` names."""
    if options.command is not None:
        return command_target(options.command)
    if options.target is None:
        raise SetupError("name a provider: module:factory, file.py:factory, a store URL, or --command")
    return resolve_target(options.target)
