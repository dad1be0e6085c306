"""Hydra's entry points, and `instantiate`. A script is taken to run with no arguments."""

import os.path
from pathlib import Path

from ....project.config_files import ConfigError
from ....values import FALSE, NONE, TRUE, Const, Seq, Unknown, Value
from ...core.constants import text_of
from ...core.containers import ANY_KEYWORDS, Dict, Entries, ItemRun, Keywords, List
from ...core.machine import Machine
from ...core.natives import members, model_class, native
from ...core.objects import Context, External, Native, Object
from ...python.functions import innermost
from ...python.scopes import import_module
from ..stdlib.builtins import content
from ..stdlib.instances import instance_of
from ..stdlib.paths import path_text
from . import nodes
from .composition import STORED, Composer
from .loading import load_text
from .omegaconf import as_config, sets_arguments, update

_STORE = "hydra.core.config_store.ConfigStore"
_FOLDER = "config folder"  # the key, in an entry point's world, of where `compose` looks
_HERE, _NO_OVERRIDES = Const("."), Seq(())
_MAX_DEPTH = 16
_SPECIAL = ("_target_", "_partial_", "_args_", "_recursive_", "_convert_")

model_class(_STORE)


def _beside(script: Path, config_path: Value) -> Value:
    relative = "" if config_path == NONE else path_text(config_path)
    return (
        Unknown("its folder is not known")
        if relative is None
        else Const(os.path.join(script.parent, relative))
    )


def _composed(m: Machine, folder: Value, config_name: Value, overrides: Value = _NO_OVERRIDES) -> Value:
    place, name, texts = path_text(folder), text_of(config_name), list(map(text_of, m.items(overrides)))
    if place is None or name is None or None in texts:
        return Unknown("the config's name, folder or overrides are not known")
    pairs = [text.partition("=")[::2] for text in texts if text]
    groups = [
        key for key in dict(pairs) if os.path.isdir(os.path.join(place, key.lstrip("+").partition("@")[0]))
    ]
    if any(key.startswith("~") for key, _ in pairs) or any(key.startswith("+") for key in groups):
        return Unknown("its overrides add or delete parts")
    values = {key: load_text(m, text, "omegaconf") for key, text in pairs}
    try:
        config = Composer(m, place, {key: nodes.as_node(m, values.pop(key)) for key in groups}).compose(name)
    except ConfigError as error:
        return Unknown(f"the config is not composed: {error}")
    for key, value in values.items():
        is_known = (
            key.startswith("+")
            or not isinstance(value, Const)
            or not nodes.is_node(nodes.select(m, config, key))
        )
        if not is_known:
            return Unknown(f"`{key}` is chosen from configs that were not found")
        update(m, config, Const(key.lstrip("+")), value)
    return config


@native("hydra.main")
def main(
    m: Machine, config_path: Value = _HERE, config_name: Value = NONE, version_base: Value = NONE
) -> Value:
    def decorate(m: Machine, task: Value) -> Value:
        def run(m: Machine, cfg_passthrough: Value = NONE) -> Value:
            site, function = m.site.with_operands(()), innermost(task)
            if cfg_passthrough != NONE:
                return m.call(task, (cfg_passthrough,), {}, site)
            config: Value = Unknown("the script handles its command line itself")
            if function and not sets_arguments(m):
                config = _composed(m, _beside(function.scope.module.path, config_path), config_name)
            m.call(task, (config,), {}, site)
            return NONE

        return Native(run, task)

    return Native(decorate)


@native("hydra.initialize", "hydra.experimental.initialize")
def initialise(m: Machine, config_path: Value = _HERE, *args: Value, **options: Value) -> Value:
    m.trail.write(m.root.world, _FOLDER, _beside(m.frame.scope.module.path, config_path))
    return Context()


@native("hydra.initialize_config_dir")
def initialise_folder(m: Machine, config_dir: Value, *args: Value, **options: Value) -> Value:
    m.trail.write(m.root.world, _FOLDER, config_dir)
    return Context()


@native("hydra.compose", "hydra.experimental.compose")
def compose(m: Machine, config_name: Value = NONE, overrides: Value = NONE) -> Value:
    folder = m.root.world.get(_FOLDER, NONE)
    return _composed(m, folder, config_name, _NO_OVERRIDES if overrides == NONE else overrides)


@native(f"{_STORE}.instance")
def config_store(m: Machine) -> Value:
    return instance_of(External(_STORE), {})


@native(f"{_STORE}.store")
def store(
    m: Machine,
    owner: Value,
    name: Value,
    node: Value,
    group: Value = NONE,
    package: Value = NONE,
    provider: Value = NONE,
) -> Value:
    path = "/".join(filter(None, map(text_of, (group, name))))
    m.trail.write(m.root.world, (STORED, path.removesuffix(".yaml")), Seq((as_config(m, node), package)))
    return NONE


@native(*members("hydra.utils", "get_class get_method get_object"))
def locate(m: Machine, path: Value) -> Value:
    parts = (text_of(path) or "").removeprefix("builtins.").split(".")
    if not all(map(str.isidentifier, parts)):
        return Unknown("its `_target_` is not known") if isinstance(path, Const) else path
    if not parts[1:]:
        return External(parts[0])
    *_, first = m.frame.stack()
    found = first.scope.module if parts[0] == "__main__" else import_module(m, first.scope.module, parts[0])
    for name in parts[1:]:
        found = m.attribute(found, name)
    return found


@native("hydra.utils.instantiate", "hydra.utils.call")
def instantiate(m: Machine, config: Value, /, *args: Value, **kwargs: Value) -> Value:
    site = m.site.with_operands(())

    def build(node: Value, given: Keywords, args: tuple[Value, ...], convert: Value, depth: int) -> Value:
        if isinstance(node, ItemRun) or depth > _MAX_DEPTH:
            return Unknown("it is built from a config that is not followed")
        if not nodes.is_node(node):
            return node
        m.budget.spend()
        is_plain = convert not in (NONE, Const("none"))
        if not nodes.is_dict(node):
            items = (nodes.read(m, node, held) for held in content(node))
            built = m.new_list(
                tuple(
                    each if isinstance(each, ItemRun) else build(each, {}, (), convert, depth + 1)
                    for each in items
                )
            )
            return built if is_plain else nodes.as_node(m, built)
        entries = nodes.stored(node)
        named = {text_of(key): held for key, held in entries.known.items()}
        if entries.others or ANY_KEYWORDS in given:
            return entries.others or given[ANY_KEYWORDS]
        fields = {
            key: nodes.read(m, node, held) for key, held in named.items() if key and key not in given
        } | given
        target, is_partial, positional, recursive, own = (fields.pop(key, NONE) for key in _SPECIAL)
        convert = convert if own == NONE else own
        is_plain = convert not in (NONE, Const("none"))
        if None in named or recursive not in (NONE, TRUE, FALSE) or is_partial not in (NONE, TRUE, FALSE):
            return node if target == NONE and not is_plain else Unknown("how it is built is not known")
        for key, value in fields.items():
            if recursive != FALSE:
                fields[key] = build(value, {}, (), convert, depth + 1)
            elif is_plain:
                fields[key] = nodes.as_plain(m, value, resolve=True)
        if target == NONE:
            made = m.new_dict(Entries({Const(key): value for key, value in fields.items()}))
            return made if is_plain else nodes.as_node(m, made)
        args = (
            args or m.items(build(positional, {}, (), convert, depth + 1))
            if args or positional != NONE
            else ()
        )
        if is_partial == TRUE:
            return m.call(External("functools.partial"), (locate(m, target), *args), fields, site)
        return m.call(locate(m, target), args, fields, site)

    root = nodes.as_node(m, config, nodes.parent_of(config))
    if not isinstance(root, Object) or not nodes.is_node(root):
        return (
            config
            if config == NONE
            else m.call(config if isinstance(config, Unknown) else nodes.CHANGED, args, kwargs, site)
        )
    nested = {
        key: value for key, value in kwargs.items() if isinstance(value, Dict | List) or nodes.is_node(value)
    }
    if nodes.is_dict(root):
        resolved = {Const(key): nodes.as_plain(m, value, resolve=True) for key, value in nested.items()}
        nodes.merge_into(m, root, m.new_dict(Entries(dict(resolved.items()))))
    return build(root, {key: value for key, value in kwargs.items() if key not in nested}, args, NONE, 0)
