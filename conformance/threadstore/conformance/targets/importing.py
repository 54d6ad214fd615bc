"""Imports a user's file as Python would run it, without shadowing any other module."""

import importlib
import re
import sys
import sysconfig
import zlib
from importlib import machinery, util
from pathlib import Path
from types import ModuleType

_RELATIVE_IMPORT = re.compile(rb"^[ \t]*from[ \t]+(\.+)", re.MULTILINE)


def import_file(file: Path) -> ModuleType:
    """Import `file`, under its qualified name if it is in a package, so that relative imports work."""
    relative_level = max(map(len, _RELATIVE_IMPORT.findall(file.read_bytes())), default=0)
    root = file.parents[min(relative_level, len(file.parents) - 1)]
    while (root / "__init__.py").is_file() and root != root.parent:
        root = root.parent
    name_parts = list(file.relative_to(root).with_suffix("").parts)
    return import_from_directory(root, name_parts[:-1] if file.stem == "__init__" else name_parts)


def import_from_directory(root: Path, name_parts: list[str]) -> ModuleType:
    """Import the module at the path `name_parts` below `root`, even if another module has the same name."""
    top_level_name = name_parts[0]
    is_package = (root / top_level_name / "__init__.py").is_file() or len(name_parts) > 1
    file = root / top_level_name / "__init__.py" if is_package else root / f"{top_level_name}.py"
    # In a file named redis.py, `import redis` must resolve to the installed package.
    has_conflict = "." in top_level_name or _has_name_conflict(
        top_level_name, file, check_installed=not file.is_file() or not is_package
    )
    add_import_directory(root, prepend=not has_conflict)
    if has_conflict:
        top_level_name = f"{top_level_name.replace('.', '_')}_{zlib.crc32(bytes(file)):08x}"
        if top_level_name not in sys.modules:
            _load_module_as(top_level_name, file)
    return importlib.import_module(".".join([top_level_name, *name_parts[1:]]))


def add_import_directory(directory: Path, *, prepend: bool) -> None:
    """Add `directory` to `sys.path`: last, or with `prepend` directly after the standard library."""
    entry, stdlib_directory = str(directory), sysconfig.get_path("stdlib")
    index = sys.path.index(stdlib_directory) + 1 if stdlib_directory in sys.path else 0
    while index < len(sys.path) and sys.path[index].endswith(("lib-dynload", "DLLs")):
        index += 1
    if prepend and entry in sys.path[index:]:
        sys.path.remove(entry)
    if entry not in sys.path:
        sys.path.insert(index if prepend else len(sys.path), entry)
    importlib.invalidate_caches()


def _has_name_conflict(name: str, file: Path, *, check_installed: bool) -> bool:
    if name in sys.modules:
        spec = sys.modules[name].__spec__
    elif name in sys.stdlib_module_names:
        return True
    elif not check_installed or (spec := util.find_spec(name)) is None or spec.origin is None:
        return False
    if spec is None:
        return True
    module_files = [
        spec.origin,
        *(f"{directory}/__init__.py" for directory in spec.submodule_search_locations or ()),
    ]
    return file.resolve() not in [Path(module_file).resolve() for module_file in module_files if module_file]


def _load_module_as(name: str, file: Path) -> None:
    if file.is_file():
        spec = util.spec_from_file_location(name, file)
        assert spec
    else:
        spec = machinery.ModuleSpec(name, None)
        spec.submodule_search_locations = [str(file.parent)]
    module = sys.modules[name] = util.module_from_spec(spec)
    try:
        if spec.loader:
            spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
