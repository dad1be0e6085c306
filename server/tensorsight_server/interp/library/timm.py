"""timm's table of default settings, which importing the package fills. The rest of timm is read as source."""

import ast
from functools import partial

from ...values import NONE, Const, Unknown, Value
from ..core.constants import text_of
from ..core.containers import Dict
from ..core.machine import Machine
from ..core.natives import REPLACED, native
from ..core.objects import Module
from ..python.scopes import in_isolation, lookup

_NOT_FOUND = Unknown("the model's default settings were not found")
_SOURCES = [Const(name) for name in ("url", "file", "hf_hub_id")]

REPLACED.add("timm.get_pretrained_cfg")


@native("timm.get_pretrained_cfg")
def pretrained_settings(m: Machine, model_name: Value, allow_unregistered: Value = NONE) -> Value:
    """From the `default_cfgs` of the file that is building the model. Only its own entries are evaluated."""
    name = text_of(model_name)
    homes = (frame.scope.module for frame in m.frame.stack())
    home = next((module for module in homes if "default_cfgs" in (module.scope.bindings or ())), None)
    if name is None or home is None or m.path.is_isolated:
        return _NOT_FOUND
    entries = _entries(m, home, name)
    weighted = [key for key, settings in entries.items() if _has_weights(settings)]
    marked = [key for key in entries if key.endswith("*") or (key == name and key in weighted)]
    chosen = entries[(marked or weighted or list(entries))[0]] if entries else None
    if not isinstance(chosen, Dict) or chosen.entries.others:
        return _NOT_FOUND
    fields = {text_of(key) or "": held for key, held in chosen.entries.known.items()}
    return m.call(lookup(m, "PretrainedCfg"), (), fields)


def _entries(m: Machine, home: Module, name: str) -> dict[str, Value | None]:
    """Those for this name, with any tag unless it has one."""
    statement, *others = (home.scope.bindings or {})["default_cfgs"]
    table = next((node for node in ast.walk(statement) if isinstance(node, ast.Dict)), None)
    if table is None or others:
        return {}
    return {
        key.value: in_isolation(m, home.scope, partial(m.evaluate, value))
        for key, value in zip(table.keys, table.values, strict=True)
        if isinstance(key, ast.Constant) and isinstance(key.value, str)
        if name in (key.value.rstrip("*"), key.value.partition(".")[0])
    }


def _has_weights(settings: Value | None) -> bool:
    known = settings.entries.known if isinstance(settings, Dict) else {}
    return any(text_of(known.get(source)) for source in _SOURCES)
