"""Values that Json text cannot carry, by name, so that a saved script can still refer to them."""

import collections
import dataclasses
import datetime
import decimal
import enum
import fractions
import pathlib
import uuid
from collections.abc import Callable
from typing import Any

_PlainEnum = enum.Enum("_PlainEnum", {"MEMBER": "member"})
_StrEnum = enum.StrEnum("_StrEnum", {"MEMBER": "member"})
_IntEnum = enum.IntEnum("_IntEnum", {"MEMBER": 3})
_Point = dataclasses.make_dataclass("_Point", [("x", int, 1)])
_StrSubclass, _IntSubclass, _FloatSubclass, _ListSubclass = (
    type(f"_{base.__name__.title()}Subclass", (base,), {}) for base in (str, int, float, list)
)


def _make_cyclic_list() -> Any:
    cycle: list[Any] = []
    cycle.append(cycle)
    return cycle


def _make_cyclic_dict() -> Any:
    cycle: dict[str, Any] = {}
    cycle["inner"] = [cycle]
    return cycle


NON_JSON_VALUES: dict[str, Callable[[], Any]] = {
    "nan": lambda: float("nan"),
    "inf": lambda: float("inf"),
    "-inf": lambda: float("-inf"),
    "nan in a list": lambda: [1, {"k": [float("nan")]}],
    "nan in a tuple": lambda: (float("nan"),),
    "int key": lambda: {1: "one"},
    "None key": lambda: {None: "none"},
    "bool key": lambda: {True: "true"},
    "float key": lambda: {1.5: "half"},
    "tuple key": lambda: {(1, 2): "pair"},
    "bytes key": lambda: {b"k": "bytes"},
    "cyclic list": _make_cyclic_list,
    "cyclic dict": _make_cyclic_dict,
    "bytes": lambda: b"bytes",
    "bytearray": lambda: bytearray(b"bytes"),
    "set": lambda: {1},
    "frozenset": lambda: frozenset("a"),
    "datetime": lambda: datetime.datetime(2025, 1, 1, tzinfo=datetime.UTC),
    "date": lambda: datetime.date(2025, 1, 1),
    "Decimal": lambda: decimal.Decimal("1.5"),
    "Fraction": lambda: fractions.Fraction(1, 2),
    "complex": lambda: 1j,
    "UUID": lambda: uuid.UUID(int=1),
    "Path": lambda: pathlib.PurePosixPath("a"),
    "Enum": lambda: _PlainEnum.MEMBER,
    "dataclass": _Point,
    "range": lambda: range(2),
    "function": lambda: len,
    "object": object,
}

PYTHON_EDGE_VALUES: dict[str, Callable[[], Any]] = {
    "2**53": lambda: 2**53,
    "2**53+1": lambda: 2**53 + 1,
    "-(2**53+1)": lambda: -(2**53 + 1),
    "2**63+1": lambda: 2**63 + 1,
    "2**64+1": lambda: 2**64 + 1,
    "-(2**63+1)": lambda: -(2**63 + 1),
    "10**400": lambda: 10**400,
    "tuple": lambda: (1, ("a",), ()),
    "OrderedDict": lambda: collections.OrderedDict(b=1, a=2),
    "defaultdict": lambda: collections.defaultdict(list, a=[1]),
    "str subclass": lambda: _StrSubclass("text"),
    "int subclass": lambda: _IntSubclass(3),
    "float subclass": lambda: _FloatSubclass(1.5),
    "list subclass": lambda: _ListSubclass([1]),
    "StrEnum": lambda: _StrEnum.MEMBER,
    "IntEnum": lambda: _IntEnum.MEMBER,
}

ALIASED_VALUES: dict[str, Callable[[], Any]] = {"one object twice": lambda: [{"k": [1]}] * 2}
"""Valid Json, which a cycle check refuses if it mistakes a shared reference for a cycle."""

PYTHON_VALUES = NON_JSON_VALUES | PYTHON_EDGE_VALUES | ALIASED_VALUES
