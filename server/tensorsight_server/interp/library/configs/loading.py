"""`yaml`, `json` and `tomllib`: a config file becomes the dicts and lists that the program would get."""

from collections.abc import Callable
from pathlib import Path

from ....dims import Dim, SizeOrigin
from ....project.config_files import MAX_CONFIG_DEPTH, ConfigError, Format, PlacedInt, parse_config
from ....syntax.spans import FileSpan
from ....values import NONE, Int, Seq, Unknown, Value
from ...core.budget import MAX_ITEMS
from ...core.constants import constant, text_of
from ...core.containers import Dict, Entries, List
from ...core.machine import Machine
from ...core.natives import NATIVES, members, native
from ...core.objects import External, Object
from ...core.sequences import compact
from ...python.assignment import name_size
from ..stdlib.files import config_text, file_to_read

_YAML_LOADERS = [
    External(f"yaml.{c}{kind}Loader") for c in ("", "C") for kind in ("", "Safe", "Full", "Unsafe")
]
_YAML_LOADERS += [External(f"yaml.loader.{kind}Loader") for kind in ("", "Safe", "Full", "Unsafe")]


def load_file(m: Machine, source: Value, kind: Format) -> Value:
    try:
        path = file_to_read(m, source)
        return load_text(m, config_text(m, path), kind, path)
    except ConfigError as error:
        return Unknown(str(error))


def load_text(m: Machine, text: str, kind: Format, path: Path | None = None) -> Value:
    try:
        data = parse_config(text, kind)
    except ConfigError as error:
        m.path.may_raise()
        return Unknown(f"{f'`{path.name}`' if path else 'the text'} is not read: {error}")
    here = m.site.location

    def convert(held: object, key: object, owner: object, depth: int) -> Value:
        if isinstance(held, PlacedInt) or type(held) is int:
            place = FileSpan(path, held.span) if isinstance(held, PlacedInt) and path else None
            origin = SizeOrigin(place, "is set here") if place else SizeOrigin(here, "is read here")
            number = constant(held.number if isinstance(held, PlacedInt) else held)
            if not isinstance(number, Int):
                return number
            label = key if isinstance(key, str) and key.isidentifier() else ""
            return Int(name_size(Dim(number.dim.form, None, origin), label, origin, owner))
        if depth > MAX_CONFIG_DEPTH:
            return Unknown("it is nested too deeply")
        if isinstance(held, list | tuple):
            items = compact(tuple(convert(item, None, owner, depth + 1) for item in held))
            return m.new_list(items) if isinstance(held, list) else Seq(items)
        if isinstance(held, dict):
            keys = [name.number if isinstance(name, PlacedInt) else name for name in held]
            if len(keys) > MAX_ITEMS or not all(isinstance(name, str | int | float | None) for name in keys):
                return m.new_dict(Entries({}, Unknown("its keys are too many, or not plain")))
            pairs = zip(keys, held.values(), strict=True)
            return m.new_dict(
                Entries({constant(name): convert(item, name, held, depth + 1) for name, item in pairs})
            )
        return (
            constant(held)
            if isinstance(held, str | float | bool | None)
            else Unknown("its YAML tag is not followed")
        )

    return convert(data, None, None, 0)


def _load(m: Machine, source: Value, kind: Format) -> Value:
    """From an open file or a text."""
    if (text := text_of(source)) is not None:
        return load_text(m, text, kind)
    if isinstance(source, Object):
        return load_file(m, source, kind)
    m.path.may_raise()
    return source if isinstance(source, Unknown) else Unknown("the text is not known")


@native("yaml.safe_load", "yaml.full_load", "yaml.unsafe_load", "yaml.load")
def load_yaml(m: Machine, stream: Value, Loader: Value = NONE) -> Value:
    if Loader != NONE and Loader not in _YAML_LOADERS:
        m.path.may_raise()
        return Unknown("its YAML loader is not followed")
    return _load(m, stream, "yaml")


@native("json.load", "json.loads")
def load_json(m: Machine, source: Value, /, *, object_hook: Value = NONE) -> Value:
    data = _load(m, source, "json")
    return data if object_hook == NONE else each_dict(m, data, lambda held: m.call(object_hook, (held,)))


def each_dict(m: Machine, value: Value, change: Callable[[Value], Value], depth: int = 0) -> Value:
    """A copy of nested dicts and lists in which each dict is changed, the innermost first."""
    if not isinstance(value, Dict | List):
        return value
    m.budget.spend()
    if depth > MAX_CONFIG_DEPTH:
        return Unknown("it is nested too deeply")
    if isinstance(value, List):
        return m.new_list(tuple(each_dict(m, item, change, depth + 1) for item in value.items))
    known = {key: each_dict(m, held, change, depth + 1) for key, held in value.entries.known.items()}
    return change(m.new_dict(Entries(known, value.entries.others)))


NATIVES.update(dict.fromkeys(members("tomllib tomli toml", "loads"), lambda m, text: _load(m, text, "toml")))
NATIVES.update(
    dict.fromkeys(members("tomllib tomli toml", "load"), lambda m, file: load_file(m, file, "toml"))
)
