"""Turns what a run or a kernel recorded of real objects into abstract values that inference starts from."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tensorsight.trace.records import ObservedCall
from tensorsight_server.dims import Dim
from tensorsight_server.interp import LiveModule, LiveName, ObservedModule, Seeds
from tensorsight_server.rules.ops.placement import device_of
from tensorsight_server.values import DTYPES, Const, Mapping, Seq, Tensor, Unknown, Value, lift

MAX_DEPTH = 12


def seeds_of(calls: Iterable[tuple[Path, ObservedCall]]) -> Seeds:
    return Seeds(
        tuple(
            ObservedModule(path, call.cls, *map(_values_of, (call.arguments, call.attributes, call.inputs)))
            for path, call in calls
        )
    )


def value_of(data: Any, depth: int = 0) -> Value:
    """`data` is JSON as docs/trace-format.md describes it. Anything else is an unknown value."""
    match data if depth < MAX_DEPTH else {}:
        case None | bool() | int() | float() | str():
            return lift(data)
        case {"tensor": [*sizes], "dtype": str(dtype), "device": str(device)} if all(map(_is_size, sizes)):
            return Tensor(tuple(map(Dim, sizes)), DTYPES.get(dtype), device_of(Const(device), None))
        case {"list": [*items]}:
            return Seq(tuple(value_of(item, depth + 1) for item in items), "list")
        case {"tuple": [*items]}:
            return Seq(tuple(value_of(item, depth + 1) for item in items))
        case {"dict": dict(items)}:
            return Mapping(tuple((Const(key), value) for key, value in _values_of(items, depth + 1).items()))
        case {"name": str(name)}:
            return LiveName(name)
        case {"object": str(name), "fields": dict(fields)}:
            return LiveModule(name, _values_of(fields, depth + 1), {}, {})
    return Unknown("the run did not record this value")


def _values_of(fields: dict[str, Any], depth: int = 0) -> dict[str, Value]:
    return {name: value_of(data, depth) for name, data in fields.items()}


def _is_size(size: object) -> bool:
    return type(size) is int and size >= 0
