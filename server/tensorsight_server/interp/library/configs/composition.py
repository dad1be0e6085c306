"""Hydra's composition of one config out of many, by their defaults lists, as Hydra 1.1 and later do it.

A config's *package* is the place in the result where its content goes. Whatever is not understood raises
ConfigError, so that the whole config is unknown and no value that Hydra would replace is taken as fact.
"""

import posixpath
import re

from ....project.config_files import ConfigError
from ....values import NONE, Const, Unknown, Value
from ...core.constants import text_of
from ...core.containers import Entries
from ...core.machine import Machine
from ...core.objects import Object
from ..stdlib.builtins import content
from ..stdlib.files import config_text, file_to_read
from ..stdlib.paths import find_file
from . import nodes
from .loading import load_text
from .omegaconf import as_config, merge

STORED = "config store"  # with a config's path, the key in an entry point's world of a node and its package
_MAX_CONFIGS = 100
_HEADER = re.compile(r"(?:[ \t]*(?:#[ \t]*@.*)?\n)*?[ \t]*#[ \t]*@package[ \t]+(\S+)")
_SELF, _DEFAULTS = Const("_self_"), Const("defaults")

Package = tuple[str, ...]


class Composer:
    def __init__(self, m: Machine, folder: str, choices: dict[str, Value]) -> None:
        """`choices` are the options that override the defaults, by group."""
        self._m, self._folder, self._choices = m, folder, dict(choices)
        self._parts: list[tuple[Package, Value]] = []  # the last to be merged comes first
        self._loaded = 0

    def compose(self, name: str) -> Object:
        m = self._m
        self._include(name, None, ())
        whole = as_config(m, NONE)
        assert isinstance(whole, Object)
        for package, part in reversed(self._parts):
            for key in reversed(package):
                part = m.new_dict(Entries({Const(key): part}))
            nodes.merge_into(m, whole, part)
        nodes.pop(m, whole, Const("hydra"))
        return whole

    def _load(self, name: str) -> tuple[Object, str | None]:
        """The config, and the package that it asks for."""
        m, stem = self._m, name.removesuffix(".yaml")
        self._loaded += 1
        if self._loaded > _MAX_CONFIGS or "${" in name:
            raise ConfigError("its defaults lists are too long, or depend on each other")
        schema = content(m.root.world.get((STORED, stem), NONE))
        try:
            path = file_to_read(m, Const(posixpath.join(self._folder, f"{stem}.yaml")))
        except ConfigError:
            if not schema:
                raise
            config, package = nodes.as_node(m, schema[0]), text_of(schema[1])
        else:
            text = config_text(m, path)
            header = _HEADER.match(text.replace("\r\n", "\n"))
            config, package = as_config(m, load_text(m, text, "omegaconf", path)), header and header[1]
            if schema and isinstance(config, Object):
                config = merge(m, schema[0], config)
        if not isinstance(config, Object) or not nodes.is_node(config):
            raise ConfigError(config.reason if isinstance(config, Unknown) else f"`{name}` is not a config")
        return config, package

    def _include(self, name: str, explicit: Package | None, default: Package) -> None:
        config, header = self._load(name)
        is_default = header in (None, "_group_")
        package = explicit if explicit is not None else default if is_default else _package(header or "", ())
        if not nodes.is_dict(config):
            self._parts.append((package, config))
            return
        listed = nodes.stored(config).known.get(_DEFAULTS, NONE)
        if listed != NONE and not nodes.is_node(listed):
            raise ConfigError(f"the defaults list of `{name}` is not known")
        defaults = content(listed)
        nodes.store(
            self._m, config, Entries({k: v for k, v in nodes.stored(config).known.items() if k != _DEFAULTS})
        )
        for item in reversed(defaults if _SELF in defaults else (*defaults, _SELF)):
            if item == _SELF:
                self._parts.append((package, config))
            else:
                self._default(item, posixpath.dirname(name), package)

    def _default(self, item: Value, group: str, package: Package) -> None:
        """One item of a defaults list: `base`, `optional model@teacher: large` or `override /data: small`."""
        pairs = list(nodes.stored(item).known.items())
        key, option = pairs[0] if len(pairs) == 1 else (item, None)
        *keywords, written = (text_of(key) or "").split() or [""]
        relative, _, place = written.partition("@")
        if not relative:
            raise ConfigError("an item of a defaults list is not understood")
        path = posixpath.normpath(posixpath.join("/", group, relative))[1:]
        folder = posixpath.dirname(relative) if option is None else relative
        default = (*package, *filter(None, folder.split("/")))
        explicit = _package(place, package) if place else None
        if path.partition("/")[0] == "hydra":
            return
        if option is None:
            self._include(path, explicit, default)
            return
        target = default if explicit is None else explicit
        choice = path if target == tuple(path.split("/")) else f"{path}@{'.'.join(target)}"
        if "override" in keywords:
            self._choices.setdefault(choice, option)
            return
        option = self._choices.get(choice, option)
        for each in reversed(content(option) if nodes.is_node(option) else (option,) * (option != NONE)):
            name = text_of(each)
            if name is None or each == nodes.MISSING:
                raise ConfigError(f"`{path}` must be chosen on the command line")
            if "optional" not in keywords or self._exists(f"{path}/{name}"):
                self._include(f"{path}/{name}", explicit, default)

    def _exists(self, name: str) -> bool:
        if "${" in name:
            raise ConfigError("its defaults lists depend on each other")
        stem, m = name.removesuffix(".yaml"), self._m
        return (STORED, stem) in m.root.world or bool(
            find_file(m, posixpath.join(self._folder, f"{stem}.yaml"))
        )


def _package(text: str, parent: Package) -> Package:
    parts = tuple(text.split("."))
    if "_group_" in parts or "_name_" in parts:
        raise ConfigError("its packages are written for Hydra 1.0")
    return parts[1:] if parts[0] == "_global_" else parent if parts == ("_here_",) else parent + parts
