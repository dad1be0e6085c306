"""`pathlib` and `os.path`, on known texts. They lead to the project's configs and data files."""

import os.path
from collections.abc import Callable
from functools import partial
from pathlib import Path, PurePath
from typing import Any

from ....values import BOOL, Const, Seq, Value
from ...core.constants import TEXT, constant, text_of
from ...core.machine import Machine
from ...core.natives import ALIASES, NATIVES, PROPERTIES, gives, members, model_class, native
from ...core.objects import OPAQUE, PATH_TEXT, External, Object
from ...core.sequences import some_items
from .instances import instance_of

PATH = "pathlib.Path"
_MOVED = "<working folder>"  # present in an entry point's world once it has changed directory

model_class("os.PathLike")
model_class(PATH, "os.PathLike")
ALIASES.update(dict.fromkeys(members("pathlib", "PurePath PosixPath PurePosixPath"), PATH))
gives(BOOL, *members(PATH, "exists is_file is_dir __eq__"), *members("os.path", "exists isfile isdir"))


def path_text(value: Value | None) -> str | None:
    return text_of(value.attributes.get(PATH_TEXT) if isinstance(value, Object) else value)


def _computed(function: Callable[..., Any], *args: Value) -> Any:
    """None unless every part is known, and fits."""
    texts = list(map(path_text, args))
    try:
        return None if None in texts else function(*texts)
    except (TypeError, ValueError):
        return None


def _text(result: object) -> Value:
    return TEXT if result is None else constant(str(result))


def _path(result: object) -> Object:
    return instance_of(External(PATH), {PATH_TEXT: _text(result), OPAQUE: BOOL})


def working_folders(m: Machine) -> list[Path]:
    """Where the script may be run from: its own folder, and those above it within the workspace."""
    *_, first = m.frame.stack()
    script, roots = first.scope.module.path, m.imports.project.roots
    return [script.parent, *(each for each in script.parent.parents if any(map(each.is_relative_to, roots)))]


def find_file(m: Machine, name: str) -> Path | None:
    """The one file that this name can mean. Files outside the workspace are never looked at."""
    folders = working_folders(m)
    if name.endswith(".py") or "\0" in name or (_MOVED in m.root.world and not os.path.isabs(name)):
        return None
    places = dict.fromkeys(Path(os.path.normpath(folder / name)) for folder in folders)
    allowed = [
        place for place in places if any(map(place.is_relative_to, (folders[0], *m.imports.project.roots)))
    ]
    found = [place for place in allowed if m.imports.note_data(m.frame.scope.module, place)]
    return found[0] if len(found) == 1 else None


def _working_folder(m: Machine) -> Path | None:
    folders = working_folders(m)
    return None if folders[1:] or _MOVED in m.root.world else folders[0]


def _absolute(m: Machine, name: str) -> str | None:
    if os.path.isabs(name):
        return os.path.normpath(name)
    folder = _working_folder(m)
    found = os.path.normpath(folder / name) if folder else os.path.splitext(name)[1] and find_file(m, name)
    return str(found) if found else None


@native("os.chdir")
def change_folder(m: Machine, path: Value) -> Value:
    m.root.world[_MOVED] = path
    return Const(None)


@native("os.getcwd", "hydra.utils.get_original_cwd")
def current_folder(m: Machine) -> Value:
    return _text(_working_folder(m))


@native(f"{PATH}.cwd")
def current_path(m: Machine) -> Value:
    return _path(_working_folder(m))


@native(*members("os.path", "abspath realpath"), "hydra.utils.to_absolute_path")
def absolute_text(m: Machine, path: Value) -> Value:
    return _text(_computed(partial(_absolute, m), path))


@native(*members(PATH, "resolve absolute"))
def absolute_path(m: Machine, path: Value, strict: Value = BOOL) -> Value:
    return _path(_computed(partial(_absolute, m), path))


@native(PATH, *members(PATH, "joinpath __truediv__"))
def joined_path(m: Machine, *parts: Value) -> Value:
    return _path(_computed(PurePath, *parts))


@native(f"{PATH}.__rtruediv__")
def prefixed_path(m: Machine, path: Value, start: Value) -> Value:
    return joined_path(m, start, path)


@native("os.path.splitext")
def split_suffix(m: Machine, path: Value) -> Value:
    parts = _computed(os.path.splitext, path)
    return constant(parts) if parts else Seq((TEXT, TEXT))


def _parents(m: Machine, path: Object) -> Value:
    found = _computed(lambda text: tuple(PurePath(text).parents), path)
    return Seq(some_items(_path(None)) if found is None else tuple(map(_path, found)))


def _without_home(text: str) -> str | None:
    return None if text.startswith("~") else text


def _model(function: Callable[..., Any], wrap: Callable[[object], Value]) -> Callable[..., Value]:
    return lambda m, *args: wrap(_computed(function, *args))


for _name in ("join", "dirname", "basename", "normpath"):
    NATIVES[f"os.path.{_name}"] = _model(getattr(os.path, _name), _text)
for _name in ("name", "stem", "suffix"):
    PROPERTIES[f"{PATH}.{_name}"] = _model(
        partial(lambda at, text: getattr(PurePath(text), at), _name), _text
    )
PROPERTIES[f"{PATH}.parent"] = _model(lambda text: PurePath(text).parent, _path)
PROPERTIES[f"{PATH}.parents"] = _parents
NATIVES[f"{PATH}.with_name"] = _model(lambda text, name: PurePath(text).with_name(name), _path)
NATIVES[f"{PATH}.with_suffix"] = _model(lambda text, suffix: PurePath(text).with_suffix(suffix), _path)
NATIVES[f"{PATH}.expanduser"] = _model(_without_home, _path)
NATIVES["os.path.expanduser"] = _model(_without_home, _text)
NATIVES["os.fspath"] = NATIVES[f"{PATH}.as_posix"] = _model(str, _text)
