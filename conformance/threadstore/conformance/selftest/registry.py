"""The stores that the verifier is measured on, and the decorators that register them."""

import inspect
import pkgutil
import re
import zlib
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from threadstore.conformance.rules import Rule
from threadstore.conformance.selftest.base import DirectoryStore, Store
from threadstore.conformance.selftest.base.adapters import AsyncAdapter, StoreAdapter, open_directly

type ProviderFactory = Callable[[], Any]

_VARIANT_PACKAGES = ("mutants", "race_mutants", "conforming")
_ASYNC_MUTANT_INTERVAL = 15
"""One mutant in this many is async. An async call is several times slower, so most are not."""


@dataclass(frozen=True)
class StoreVariant:
    """A mutant, which has one bug, or a conforming variant, which is unusual but correct."""

    name: str
    """Unique, in kebab-case."""
    description: str
    rules: tuple[str, ...]
    """The rules that a correct report may name first. Empty for a conforming variant."""
    make_factory: Callable[[Path], ProviderFactory]
    """Given an empty directory, returns a factory that cloudpickle can send to a child process."""
    is_sequential: bool = True
    """False if the bug needs overlapping calls or a kill."""
    needs_bulk: bool = False
    """Whether the bug needs many records, many calls or megabytes."""


_variants: list[StoreVariant] = []


def mutant[T: type[Store]](*rules: Rule, bulk: bool = False, clock: bool | None = None) -> Callable[[T], T]:
    """Register a subclass of `Store` with one bug, which breaks one of `rules`.

    A hash of the class's name decides whether it is async and, unless `clock` is given, whether it claims
    that capability. So the catalogue covers each combination without a label on each mutant.
    """

    def register(store_class: T) -> T:
        name_hash = zlib.crc32(store_class.__name__.encode())
        claims_clock = name_hash % 2 == 0 if clock is None else clock
        adapter = open_directly if name_hash % _ASYNC_MUTANT_INTERVAL else AsyncAdapter
        make_factory = partial(_make_store_factory, store_class, claims_clock, adapter)
        return _register_class(store_class, rules, make_factory, needs_bulk=bulk)

    return register


def race_mutant[T: type](*rules: Rule) -> Callable[[T], T]:
    """Register a provider class, constructed from a directory, whose bug needs the concurrent suite."""
    return lambda provider_class: _register_class(
        provider_class, rules, partial(partial, provider_class), is_sequential=False
    )


def conforming_variant[T: type[Store]](
    *, clock: bool = True, adapter: StoreAdapter = open_directly
) -> Callable[[T], T]:
    """Register a correct subclass of `Store`. Its factory returns `adapter(store)`."""
    return lambda store_class: _register_class(
        store_class, (), partial(_make_store_factory, store_class, clock, adapter)
    )


def list_mutants() -> list[StoreVariant]:
    """Return the model-written stores that have one bug each, sorted by name."""
    return [variant for variant in _load_variants() if variant.rules]


def list_conforming_variants() -> list[StoreVariant]:
    """Return the correct stores with unusual but permitted behaviour, sorted by name."""
    return [variant for variant in _load_variants() if not variant.rules]


def _load_variants() -> list[StoreVariant]:
    for name in _VARIANT_PACKAGES:
        package = import_module(f"..{name}", __name__)
        for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
            import_module(module.name)
    return sorted(_variants, key=lambda variant: variant.name)


def _register_class[T: type](
    store_class: T, rules: tuple[str, ...], make_factory: Callable[[Path], ProviderFactory], **traits: bool
) -> T:
    name = re.sub(r"(?<!^)(?=[A-Z])", "-", store_class.__name__).lower()
    _variants.append(StoreVariant(name, inspect.getdoc(store_class) or name, rules, make_factory, **traits))
    return store_class


def _make_store_factory(
    store_class: type[Store], clock: bool, adapter: StoreAdapter, directory: Path
) -> ProviderFactory:
    def open_store() -> Any:
        if issubclass(store_class, DirectoryStore):
            return closing(store_class(directory, clock=clock))
        return adapter(store_class(clock=clock))

    return open_store
