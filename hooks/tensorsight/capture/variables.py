"""What the user's code calls an object, by the variables of the running frames. No user code runs."""

from __future__ import annotations

import ast
import dis
import functools
import inspect
import itertools
import sys
import types
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from tensorsight import torch_private
from tensorsight.capture import frames
from tensorsight.capture.objects import is_module, is_tensor, own_attributes, stored_attribute

MAX_ITEMS = 64  # a longer container is data
MAX_OBJECTS = 5_000  # looked into at each depth
_OPAQUE = (type, types.ModuleType, types.FunctionType, str, int, float)

_Named = tuple[str, Any]


def variables_of(frame: types.FrameType) -> dict[str, Any]:
    """A copy. Before Python 3.13 the frame keeps one too, which would keep its tensors alive."""
    snapshot = frame.f_locals
    variables, code = dict(snapshot), frame.f_code
    is_unshared = type(snapshot) is dict and sys.getrefcount(snapshot) == 3  # else the user has `locals()`
    # A frame that is being traced may have its copy written back, and what is missing would be unbound.
    if is_unshared and frame.f_trace is None and code.co_flags & inspect.CO_OPTIMIZED:
        for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
            snapshot.pop(name, None)
    return variables


def value_of(node: ast.AST, scope: Mapping[str, Any]) -> Any:
    """The value of a name, or of a chain of attributes and constant keys. None if code would have to run."""
    if isinstance(node, ast.Name):
        return scope.get(node.id)
    if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Constant):
        container = value_of(node.value, scope)
        return dict.get(container, node.slice.value) if issubclass(type(container), dict) else None
    if not isinstance(node, ast.Attribute):
        return None
    owner = value_of(node.value, scope)
    return None if owner is None else stored_attribute(owner, node.attr)


def own_frames() -> list[types.FrameType]:
    """The running frames of the user's own files, not those of libraries; the outermost first."""
    return [frame for frame in frames.outward(sys._getframe()) if frames.is_own(frame.f_code.co_filename)][
        ::-1
    ]


def variable_for(*targets: object) -> str | None:
    """`opt_d`, `self.actor` or `nets[0]`, for any of these objects. It can take milliseconds.

    A parameter or a loop variable is the last resort, since it stands for one object after another.
    """
    wanted, stack = set(map(id, targets)), own_frames()
    scopes = [(variables_of(frame), passing_names(frame.f_code)) for frame in stack]
    scopes += [(dict(frame.f_globals), frozenset()) for frame in stack if _needs_globals(frame, stack)]
    named = [(name, value, name in passing) for scope, passing in scopes for name, value in scope.items()]
    named = [item for item in named if type(item[0]) is str and item[0][:1] != "_"]
    lasting = [(name, value) for name, value, is_passing in named if not is_passing]
    selves = [(name, value) for name, value, _ in reversed(named) if name == "self"]
    passing = [(name, value) for name, value, is_passing in named if is_passing and name != "self"]
    members = _members([*selves, *lasting, *passing], wanted)
    return next(
        (name for name, value in itertools.chain(lasting, members, passing) if id(value) in wanted), None
    )


def _needs_globals(frame: types.FrameType, stack: list[types.FrameType]) -> bool:
    """Whether it is the first of its file. If that is the top level, its variables are the globals."""
    first = next(other for other in stack if other.f_globals is frame.f_globals)
    return frame is first and bool(frame.f_code.co_flags & inspect.CO_OPTIMIZED)


@functools.lru_cache(maxsize=64)
def passing_names(code: types.CodeType) -> frozenset[str]:
    """The parameters of a function, and the variables of its `for` loops."""
    names, in_target = set(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]), False
    for instruction in dis.get_instructions(code):
        stores = instruction.opname.startswith("STORE_")
        if in_target and stores:
            stored = instruction.argval
            names.update(stored if isinstance(stored, tuple) else [stored])
        unpacks = instruction.opname.startswith(("UNPACK_", "EXTENDED_ARG"))
        in_target = instruction.opname == "FOR_ITER" or (in_target and (stores or unpacks))
    return frozenset(names)


def _members(owners: list[_Named], wanted: Collection[int]) -> Iterator[_Named]:
    """Attributes and items, and then theirs."""
    for _ in range(2):
        distinct = {id(value): (name, value) for name, value in reversed(owners) if id(value) not in wanted}
        owners = [owner for owner in owners if distinct.get(id(owner[1]), ("",))[0] == owner[0]]
        owners = [(name + part, item) for name, owner in owners[:MAX_OBJECTS] for part, item in _parts(owner)]
        yield from owners


def _parts(owner: Any) -> list[_Named]:
    kind = type(owner)
    if issubclass(kind, _OPAQUE) or is_tensor(owner):
        return []
    if kind in (list, tuple):
        return [(f"[{at}]", item) for at, item in enumerate(owner)] if len(owner) <= MAX_ITEMS else []
    if issubclass(kind, dict):
        items = list(dict.items(owner)) if dict.__len__(owner) <= MAX_ITEMS else []
        return [(f"[{key!r}]", item) for key, item in items if type(key) in (str, int)]
    attributes = own_attributes(owner)
    if is_module(owner) and "_modules" in attributes:
        attributes = {**attributes, **dict(torch_private.own_members(owner)[0].items())}
    public = [
        (name, item) for name, item in list(attributes.items()) if type(name) is str and name[:1] != "_"
    ]
    return [(f"[{name}]" if name.isdigit() else f".{name}", item) for name, item in public]
