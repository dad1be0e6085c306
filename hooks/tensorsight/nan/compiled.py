"""A compiled function shows none of its modules and ops. A replay runs it uncompiled, as one call."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Iterable
from typing import Any

from torch import Tensor, nn

from tensorsight.capture import frames
from tensorsight.capture.patches import Args, Kwargs
from tensorsight.capture.structures import ATOMS, is_record
from tensorsight.nan.sandbox import content_of

_REACH = 3
_MAX_NEIGHBOURS = 64


def modules_near(function: Any, args: Args, kwargs: Kwargs) -> list[nn.Module]:
    """Those that it is given, closes over or names, directly or by way of an object or another function."""
    found: dict[int, nn.Module] = {}
    level = [function, *args, *kwargs.values()]
    for _ in range(_REACH + 1):
        found.update({id(value): value for value in level if isinstance(value, nn.Module)})
        level = [neighbour for value in level for neighbour in _neighbours(value)]
    return list(found.values())


def _neighbours(value: Any) -> Iterable[Any]:
    if type(value) in ATOMS or isinstance(value, (Tensor, nn.Module)):
        return ()
    if inspect.ismethod(value):
        return value.__self__, value.__func__
    if isinstance(value, functools.partial):
        return value.func, *value.args, *value.keywords.values()
    if inspect.isfunction(value):
        named = value.__code__.co_names if frames.is_users(value.__code__.co_filename) else ()
        return [*map(content_of, value.__closure__ or ()), *map(value.__globals__.get, named)]
    if is_record(value.__class__) and len(vars(value)) <= _MAX_NEIGHBOURS:
        return [item for item in vars(value).values() if isinstance(item, nn.Module)]
    return ()
