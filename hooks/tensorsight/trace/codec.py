"""Records to JSON and back, driven by their type annotations.

The JSON is strict: non-finite floats are the strings "nan", "inf" and "-inf". Fields at their default are
left out. A trace may come from anywhere, so decoding checks every type and builds nothing but records.
"""

from __future__ import annotations

import dataclasses
import functools
import json
import math
import types
import typing
from collections.abc import Callable
from typing import Any, Literal

from tensorsight.trace.records import INFERENCE, LATER_NAN, RECORD_TYPES, NanSource, Record, Sample

_TYPE_NAMES = {cls: name for name, cls in RECORD_TYPES.items()}
_CLASSES = RECORD_TYPES | {LATER_NAN: NanSource, INFERENCE: Sample}
_PLAIN = {str, int, bool, type(None)}  # a large sample has too many of these to make a call for each
_ENCODER = json.JSONEncoder(separators=(",", ":"), allow_nan=False, check_circular=False)
_Decoder = Callable[[Any], Any]


class DamagedLineError(ValueError):
    """A line is not a record of the type that it claims."""


def to_json(value: Any, *, defaults: bool = False) -> Any:
    """Plain JSON data for a record or any part of one; `defaults` keeps the fields that are at theirs."""
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if isinstance(value, (tuple, list)):
        return [item if type(item) in _PLAIN else to_json(item, defaults=defaults) for item in value]
    if value is None or isinstance(value, (str, int)):
        return value
    if isinstance(value, dict):
        return {str(key): to_json(item, defaults=defaults) for key, item in value.items()}
    data = {}
    for name, default in _defaults(value.__class__):
        item = getattr(value, name)
        if defaults or (item is not default and item != default):
            is_plain = type(item) in _PLAIN or (type(item) is float and math.isfinite(item))
            data[name] = item if is_plain else to_json(item, defaults=defaults)
    return data


def encode(record: Record) -> bytes:
    """One line of a log, with its newline."""
    data = {"type": _type_name(record), **to_json(record)}
    return _ENCODER.encode(data).encode() + b"\n"


def _type_name(record: Record) -> str:
    if isinstance(record, NanSource) and record.number:
        return LATER_NAN
    return INFERENCE if isinstance(record, Sample) and record.inference else _TYPE_NAMES[type(record)]


def parse(line: bytes) -> dict[str, Any]:
    """The JSON object on a line, with its fields unchecked."""
    try:
        data = json.loads(line)
    except (ValueError, RecursionError) as error:
        raise DamagedLineError(str(error)) from None
    if not isinstance(data, dict) or not isinstance(data.get("type"), str):
        raise DamagedLineError("not a record")
    return data


def decode(line: bytes) -> Record | None:
    """The record on a line, or None for a type that a later release added."""
    data = parse(line)
    cls: Any = _CLASSES.get(data["type"])
    if cls is None:
        return None
    try:
        return _decoder(cls)(data)
    except (TypeError, ValueError, OverflowError, RecursionError) as error:
        raise DamagedLineError(str(error)) from None


@functools.cache
def _defaults(cls: Any) -> list[tuple[str, Any]]:
    return [
        (field.name, field.default_factory() if callable(field.default_factory) else field.default)
        for field in dataclasses.fields(cls)
    ]


@functools.cache
def _decoder(hint: Any) -> _Decoder:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if hint is float:
        return _decode_float
    if hint in (int, bool, str):
        return functools.partial(_expect, hint)
    if origin is dict:
        entry = to_json if arguments[1] is Any else _decoder(arguments[1])
        return lambda value: {key: entry(item) for key, item in _expect(dict, value).items()}
    if origin is Literal:
        return lambda value: arguments[arguments.index(value)]
    if origin is tuple:
        item = _decoder(arguments[0])
        return lambda value: tuple(map(item, _expect(list, value)))
    if origin in (types.UnionType, typing.Union):
        present = _decoder(arguments[0])
        return lambda value: None if value is None else present(value)
    fields = {name: _decoder(field) for name, field in typing.get_type_hints(hint).items()}
    return lambda value: hint(
        **{name: fields[name](item) for name, item in _expect(dict, value).items() if name in fields}
    )


def _expect(cls: type, value: Any) -> Any:
    if type(value) is not cls:
        raise TypeError(f"expected {cls.__name__}, got {type(value).__name__}")
    return value


def _decode_float(value: Any) -> float:
    if type(value) in (float, int) or value in ("nan", "inf", "-inf"):
        return float(value)
    raise TypeError(f"expected a number, got {type(value).__name__}")
