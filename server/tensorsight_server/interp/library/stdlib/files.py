"""Opening files. One is taken to hold what it holds now, unless the script itself writes one of that name."""

import os.path
from pathlib import Path

from ....project.config_files import MAX_CONFIG_SIZE, ConfigError
from ....values import NONE, Const, Unknown, Value
from ...core.constants import TEXT, text_of
from ...core.machine import Machine
from ...core.natives import gives, members, model_class, native
from ...core.objects import OPAQUE, External, Object
from ...core.sequences import some_items
from .instances import instance_of
from .paths import PATH, find_file, path_text

_FILE, _OPENED = "io.IOBase", "<opened>"
_READ = Const("r")
_CONFIG_SUFFIXES = (".yaml", ".yml", ".json", ".toml")

model_class(_FILE)
gives(NONE, *members(_FILE, "__exit__ close write flush"))


def file_name(source: Value) -> str | None:
    """Of a text, a path, or a file of which nothing has been read."""
    return path_text(source.attributes.get(_OPENED, source) if isinstance(source, Object) else source)


def note_written(m: Machine, target: Value) -> None:
    if name := file_name(target):
        m.root.world["written", os.path.basename(name)] = target


def file_to_read(m: Machine, source: Value) -> Path:
    """Raises ConfigError, with the reason, unless it is a file of the workspace."""
    m.path.may_raise()
    name = file_name(source)
    if name is None:
        raise ConfigError(source.reason if isinstance(source, Unknown) else "the file's name is not known")
    if ("written", os.path.basename(name)) in m.root.world:
        raise ConfigError(f"the script itself writes `{os.path.basename(name)}`")
    path = find_file(m, name)
    if path is None or not (os.path.isfile(path) or isinstance(m.imports.project.stamp(path), str)):
        raise ConfigError(f"the workspace has no `{name}`, or more than one")
    return path


def config_text(m: Machine, path: Path) -> str:
    """Raises ConfigError."""
    stamp = m.imports.project.stamp(path)
    if stamp is None or (len(stamp) if isinstance(stamp, str) else stamp[1]) > MAX_CONFIG_SIZE:
        raise ConfigError(f"`{path.name}` is larger than {MAX_CONFIG_SIZE:,} bytes")
    try:
        return (
            stamp.removeprefix("\ufeff") if isinstance(stamp, str) else path.read_text(encoding="utf-8-sig")
        )
    except (OSError, UnicodeError) as error:
        raise ConfigError(f"`{path.name}` cannot be read as UTF-8") from error


@native("open", "io.open", "codecs.open", f"{PATH}.open")
def open_file(m: Machine, file: Value, mode: Value = _READ, *args: Value, **options: Value) -> Value:
    m.path.may_raise()
    if set(text_of(mode) or "w") - set("rbt"):
        note_written(m, file)
    return instance_of(External(_FILE), {_OPENED: file, OPAQUE: NONE})


@native(f"{_FILE}.__enter__")
def entered(m: Machine, file: Object) -> Value:
    return file


@native(*members(_FILE, "readline __next__ seek"))
def advance(m: Machine, file: Object, *args: Value) -> Value:
    m.trail.write(file.attributes, _OPENED, Unknown("a part of the file has been read"))
    return Unknown("it is read from a file")


@native(*members(_FILE, "__iter__ readlines"))
def lines(m: Machine, file: Object) -> Value:
    return m.new_list(some_items(advance(m, file)))


@native(f"{_FILE}.read", f"{PATH}.read_text")
def read_text(m: Machine, source: Value, /, **options: Value) -> Value:
    """Only a config's text is read. A data file's stays unknown."""
    try:
        if (file_name(source) or "").endswith(_CONFIG_SUFFIXES):
            return Const(config_text(m, file_to_read(m, source)))
    except ConfigError as error:
        return Unknown(str(error))
    m.path.may_raise()
    return Unknown("it is read from a file")


@native(*members(PATH, "write_text write_bytes"))
def write(m: Machine, path: Value, *args: Value, **options: Value) -> Value:
    note_written(m, path)
    return Unknown("it is the number of bytes written")


@native(*members("shutil", "copy copy2 copyfile move"), *members("os", "rename replace"))
def copy_file(m: Machine, src: Value, dst: Value, **options: Value) -> Value:
    m.path.may_raise()
    note_written(m, dst)
    return TEXT
