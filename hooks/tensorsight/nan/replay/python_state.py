"""Saves the Python state that a replay's code can change, and puts it back.

There is no list of places where state may live. As each frame of the user's code is entered, we save what
that code can reach: its arguments, its closure and the globals that it names; from those, the items of
containers and the attributes that it names. What it calls gets the same treatment in its turn.

Another thread may change the same objects meanwhile. If there is one, only those attributes are put back that
the replayed code assigns, and only those containers that it could have changed.
"""

from __future__ import annotations

import contextlib
import dis
import functools
import gc
import sys
import threading
from collections import ChainMap, OrderedDict, UserDict, UserList, defaultdict, deque
from collections.abc import Callable, Iterable
from types import BuiltinMethodType, CellType, CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any, Literal, NamedTuple

from torch import Tensor, nn

from tensorsight import torch_private
from tensorsight.capture import frames, measure
from tensorsight.capture.objects import ABSENT, is_module, is_tensor
from tensorsight.capture.structures import ATOMS, MAX_ITEMS
from tensorsight.nan.replay import snapshots
from tensorsight.nan.replay.outlets import Outlet, is_outlet
from tensorsight.step.held import MAX_COPY_BYTES, buffer_types, owned
from tensorsight.step.randomness import Source

REACH = 8  # references that one frame's code is followed along

_SETTERS = frozenset({"setattr", "delattr", "vars", "globals", "__dict__", "__setattr__"})
_MUTATORS = {name for cls in (list, OrderedDict, set, deque) for name in vars(cls) if name[0] != "_"}
_MUTATORS -= {"get", "keys", "values", "items", "copy", "count", "index"}
_MUTATORS |= {"fill", "subtract", "shuffle", "heappush", "heappop", "insort", "copyto", "put", "at"}
# The other objects of the standard library, such as loggers and locks, belong to all threads.
_NOT_DATA = sys.stdlib_module_names - {"types", "argparse", "collections", "_thread"} | {"tensorsight"}


_Trait = Literal["gets by string", "sets by string", "changes items"]


class _Uses(NamedTuple):
    """What one function's code does, as far as its instructions show."""

    stores: frozenset[str]  # attributes and globals
    rebinds_closure: bool
    traits: frozenset[_Trait]


@functools.lru_cache(maxsize=1024)
def _uses_of(code: CodeType) -> _Uses:
    instructions = list(dis.get_instructions(code))
    writes = [item for item in instructions if item.opname.startswith(("STORE_", "DELETE_"))]
    is_augmented = any(item.opname == "BINARY_OP" and item.argrepr.endswith("=") for item in instructions)
    sets_items = any(item.opname.endswith(("SUBSCR", "SLICE")) for item in writes)
    traits: dict[_Trait, bool] = {
        "gets by string": not (_SETTERS | {"getattr"}).isdisjoint(code.co_names),
        "sets by string": not _SETTERS.isdisjoint(code.co_names),
        "changes items": is_augmented or sets_items or not _MUTATORS.isdisjoint(code.co_names),
    }
    return _Uses(
        frozenset(item.argval for item in writes if item.opname.endswith(("ATTR", "GLOBAL"))),
        any(item.opname.endswith("DEREF") and item.argval in code.co_freevars for item in writes),
        frozenset(filter(traits.__getitem__, traits)),
    )


class PythonState:
    """`has_made` tells the replay's own tensors. `draws` hears of a global generator that is within reach."""

    def __init__(self, has_made: Callable[[Tensor], bool], draws: Callable[[Source], None]) -> None:
        self._has_made, self._draws = has_made, draws
        self._undo = contextlib.ExitStack()
        self._saved: dict[int, Any] = {}  # by the id of an object, which its undoing keeps alive
        self._owners: set[int] = set()  # of the attributes that are saved
        self._seen: defaultdict[object, set[int]] = defaultdict(set)  # the objects that some code has reached
        self._names: set[str] = set()  # of all the code so far: a caller goes on with what a callee returns
        self._stores: set[str] = set()
        self._changed: set[int] = set()  # the objects that may have changed in any part
        self._inner_code: set[int] = set()  # of functions that the replayed code defines
        self._closures: list[tuple[int, FrameType, dict[str, Any]]] = []
        self._cells: dict[int, tuple[int, CellType, Any]] = {}
        self._frames = self._array_bytes = 0
        others = set(threading.enumerate()) - {threading.current_thread()}
        self.is_alone = all(thread.name.startswith("tensorsight-") for thread in others)

    def restore(self) -> None:
        self._find_cells()
        for _, cell, content in self._cells.values():
            cell.cell_contents = content
        self._undo.close()
        for kept in self._saved, self._cells, self._closures:
            kept.clear()

    def look_again(self) -> None:
        """The modules have been given other attributes."""
        self._seen.clear()

    def enter(self, frame: FrameType, callers: Iterable[FrameType]) -> None:
        """From a trace function, inside `Unobserved`. `callers` may go on with what the frame returns."""
        code, uses, variables = frame.f_code, _uses_of(frame.f_code), frame.f_locals
        traits = uses.traits.union(*[_uses_of(caller.f_code).traits for caller in callers])
        self._names.update(code.co_names)
        if "gets by string" in uses.traits:
            self._names.update(item for item in code.co_consts if type(item) is str)
        self._stores |= uses.stores
        self._inner_code.update(id(item) for item in code.co_consts if type(item) is CodeType)
        self._save_closure(frame, variables, uses)
        own = snapshots.Attributes(frame.f_globals, is_globals=True)
        level = [*variables.values(), *self._attributes(own, code.co_names, "sets by string" in uses.traits)]
        met, seen = dict[int, object](), self._seen[code, traits]
        for _ in range(REACH):
            fresh = {id(value): value for value in level if type(value) not in ATOMS and id(value) not in met}
            met |= fresh
            level = [item for key in fresh.keys() - seen for item in self._visit(fresh[key], traits)]
            seen.update(key for key in fresh if key in self._saved or key in self._owners)
            if frames.is_installed(code.co_filename):  # its `getattr` would lead through all its objects
                traits -= {"gets by string"}

    def save_tensor(self, tensor: Tensor) -> None:
        """Which memory it stands for, and in what shape. Its elements are saved when an op writes to them."""
        is_plain = type(tensor) in (Tensor, nn.Parameter) and measure.is_dense(tensor)
        if is_plain and id(tensor) not in self._saved and not self._has_made(tensor):
            self._saved[id(tensor)] = None
            self._undo.callback(_point_back, tensor, tensor.data)

    def _visit(self, value: Any, traits: frozenset[_Trait]) -> Iterable[Any]:
        """Save one object, and give those that it leads to."""
        cls = type(value)
        if is_tensor(value):
            self.save_tensor(value)
            return ()
        if cls in (MethodType, BuiltinMethodType):
            if cls is BuiltinMethodType and value.__name__ in _MUTATORS:
                self._changed.add(id(value.__self__))
            return [value.__self__]
        if cls is functools.partial:
            return [value.func, *value.args, *value.keywords.values()]
        if (source := snapshots.global_source(value)) is not None:
            self._draws(source)
        elif id(value) not in self._saved and (restore := snapshots.of_generator(value)) is not None:
            self._changed.add(id(value))
            self._keep(value, restore)
        found = self._items(value, changes="changes items" in traits)
        if not (cls.__dictoffset__ or hasattr(cls, "__slots__") or issubclass(cls, threading.local)):
            return found
        if not _holds_state(value):
            named = vars(value) if cls is ModuleType else {}  # as from `np` to `np.random.rand`
            return found + [
                item
                for name in self._names & named.keys()
                if callable(item := named[name]) or type(item) is ModuleType
            ]
        members = snapshots.Attributes(value)
        is_instance = not issubclass(cls, (type, ModuleType))
        is_wrapper = issubclass(cls, (UserDict, UserList, ChainMap))  # its methods are not followed
        names = (
            list(members.read())
            if is_wrapper or (is_instance and "gets by string" in traits)
            else self._names
        )
        if is_module(value) and "_modules" in members.table:  # torch's own code changes these
            children, *tensors = torch_private.own_members(value)
            found += dict(children.items()).values()
            for table in (children, *tensors) if members.key not in self._saved else ():
                found += self._items(table, changes=True)
        found += self._attributes(members, names, "sets by string" in traits or is_module(value))
        return found + list(type.mro(value if issubclass(cls, type) else cls))

    def _items(self, value: Any, *, changes: bool) -> list[Any]:
        if issubclass(type(value), tuple):
            return list(tuple.__iter__(value)) if tuple.__len__(value) <= MAX_ITEMS else []
        base = snapshots.container_type(value)
        if base is None and not (changes and type(value) in buffer_types()[1:]):
            return []
        self._changed.update([id(value)] * changes)
        if base is None:
            self._save_array(value)
            return []
        is_short = base.__len__(value) <= MAX_ITEMS
        items = (
            snapshots.items_of(value, base) if is_short or (changes and id(value) not in self._saved) else ()
        )
        if id(value) not in self._saved and (is_short or changes) and not self._has_new_tensor(items):
            self._keep(value, snapshots.of_container(value, base, items))
            is_dict = issubclass(base, dict)
            for at, item in enumerate(items if is_short and (is_dict or base is list) else ()):
                if is_outlet(item):
                    self._changed.add(id(value))
                    base.__setitem__(value, items[at - 1] if is_dict else at, Outlet(item))
        return list(items) if is_short else []

    def _save_array(self, value: Any) -> None:
        fits = self._array_bytes + value.nbytes <= MAX_COPY_BYTES
        if id(value) not in self._saved and fits and value.flags.writeable and owned(value) is value:
            self._array_bytes += value.nbytes
            self._keep(value, snapshots.of_array(value))

    def _keep(self, value: object, restore: snapshots.Restore) -> None:
        self._saved[id(value)] = None
        self._undo.callback(lambda: (self.is_alone or id(value) in self._changed) and restore())

    def _attributes(self, members: snapshots.Attributes, names: Iterable[str], sets_any: bool) -> list[Any]:
        """Save them all, and give those with these names."""
        now = members.read()
        self._changed.update([members.key] * sets_any)
        if members.key not in self._saved and (
            is_module(members.owner) or not self._has_new_tensor(now.values())
        ):
            self._saved[members.key] = now
            self._owners.add(id(members.owner))
            self._undo.callback(self._restore_attributes, members, now)
        named, earlier = now.keys() & names, self._saved.get(members.key) or {}
        for name in named:
            if is_outlet(now[name]) and now[name] is earlier.get(name):  # else the replay has made it
                self._stores.add(name)
                members.write(name, Outlet(now[name]))
        return [now[name] for name in named]

    def _restore_attributes(self, members: snapshots.Attributes, earlier: dict[str, Any]) -> None:
        members.restore(earlier, None if self.is_alone or members.key in self._changed else self._stores)

    def _has_new_tensor(self, items: Iterable[Any]) -> bool:
        """Then the replay has made their holder too, and saving that would keep its activations alive."""
        return any(is_tensor(item) and measure.is_dense(item) and self._has_made(item) for item in items)

    def _save_closure(self, frame: FrameType, variables: dict[str, Any], uses: _Uses) -> None:
        self._find_cells()
        if id(frame.f_code) not in self._inner_code:
            closure = {name: variables.get(name, ABSENT) for name in frame.f_code.co_freevars}
            outlets = {name: Outlet(value) for name, value in closure.items() if is_outlet(value)}
            if outlets or uses.rebinds_closure:
                self._frames += 1
                self._closures.append((self._frames, frame, closure))
                variables.update(outlets)

    def _find_cells(self) -> None:
        """A frame shows its function and cells only once it has ended. The earliest content counts."""
        waiting, self._closures = self._closures, []
        for order, frame, closure in waiting:
            functions = [item for item in gc.get_referents(frame) if type(item) is FunctionType]
            if (
                function := next((item for item in functions if item.__code__ is frame.f_code), None)
            ) is None:
                self._closures.append((order, frame, closure))
                continue
            for cell, content in zip(function.__closure__ or (), closure.values(), strict=True):
                if content is not ABSENT and order < self._cells.get(id(cell), (order + 1,))[0]:
                    self._cells[id(cell)] = order, cell, content


def _holds_state(value: object) -> bool:
    """Whether its attributes can be the user's to change."""
    cls = type(value)
    if issubclass(cls, ModuleType):
        file = snapshots.Attributes(value).table.get("__file__")
        return value is sys.modules.get("__main__") or (
            type(file) is str and frames.is_users(file) and not frames.is_standard(file)
        )
    if cls is FunctionType:
        return frames.is_users(value.__code__.co_filename)  # type: ignore[attr-defined]
    home = str(vars(value if issubclass(cls, type) else cls).get("__module__", cls.__module__))
    return home.partition(".")[0] not in _NOT_DATA or home.startswith("tensorsight.demo")


def _point_back(tensor: Tensor, earlier: Tensor) -> None:
    with torch_private.Unobserved():
        if (tensor.data_ptr(), tensor.shape, tensor.stride()) != (
            earlier.data_ptr(),
            earlier.shape,
            earlier.stride(),
        ):
            tensor.data = earlier
