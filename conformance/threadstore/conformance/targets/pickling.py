"""Serialises a Python value together with the import state that another process needs to load it."""

import pickle
import sys
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location
from types import ModuleType
from typing import Any

import cloudpickle


def serialize_value(value: object) -> bytes:
    """Return `value` pickled with `sys.path` and the files of the loaded modules."""
    return pickle.dumps((sys.path, _get_module_files(), cloudpickle.dumps(value)))


def deserialize_value(payload: bytes) -> Any:
    """Restore the import state in a payload from `serialize_value`, and return its value."""
    path, module_files, pickled_value = pickle.loads(payload)
    sys.path[:] = dict.fromkeys([*path, *sys.path])
    _FALLBACK_FINDER.module_files.update(module_files)
    if _FALLBACK_FINDER not in sys.meta_path:
        sys.meta_path.append(_FALLBACK_FINDER)
    return pickle.loads(pickled_value)


def _get_module_files() -> dict[str, str | None]:
    """Return the file of each loaded module, or None for a namespace package."""
    return {
        name: vars(module).get("__file__")
        for name, module in sys.modules.copy().items()
        if type(module) is ModuleType and name.partition(".")[0] not in sys.stdlib_module_names
    }


class _SenderModuleFinder(MetaPathFinder):
    """Finds modules that the sender loaded from outside `sys.path`, such as pytest's test modules."""

    def __init__(self) -> None:
        self.module_files: dict[str, str | None] = {}

    def find_spec(self, fullname: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if fullname not in self.module_files:
            return None
        if file := self.module_files[fullname]:
            return spec_from_file_location(fullname, file)
        return ModuleSpec(fullname, None, is_package=True)


_FALLBACK_FINDER = _SenderModuleFinder()
