"""Symbols for the settings of a class that nothing constructs."""

import re

from ...dims import SizeOrigin, symbol
from ...values import BOOL, FLOAT, Int, Unknown, Value
from ..core.machine import Machine
from ..core.objects import Object

_PLAINLY_A_SIZE = re.compile(r"(?!use_|has_|is_).*_(dim|size|channels|features|len|length|width|units)")
_FLAG = re.compile(
    r"(use|is|has|enable|with|do|add|no|return|output|tie)_.*|(.*_)?(bias|causal|training|flag)"
)
_FRACTION = re.compile(r"(.*_)?(p?drop(out)?|eps(ilon)?|rate|prob|lr|std|momentum|temperature|decay)(_.*)?")
_OTHER = re.compile(
    r"(.*_)?(act|activation|function|fn|type|name|mode|path|dir|device|dtype|cls|class|implementation)"
)


_ONE_NUMBER = re.compile(
    r"(n|num|d|dim)_\w+|(hidden|emb\w*|vocab|batch|block|head|model|intermediate|state|feature|latent)_size"
    r"|(\w+_)?(\w|n\w|dim|chan(nel)?s?|ch|features?|len|length|width|height|depth|units|heads|planes|filters"
    r"|hidden|embd?|rank|classes|vocab)"
)


def size_setting(
    m: Machine,
    label: str,
    origin: SizeOrigin | None,
    default: int | None = None,
    *,
    may_be_tuple: bool = False,
) -> Int:
    """Within one entry point, settings of one name are one size."""
    if label not in m.root.symbols:
        size = m.root.symbols[label] = symbol(label, origin, low=0 if default == 0 else 1)
        assert size.symbol
        m.root.settings[size.symbol], size.symbol.may_be_tuple = default, may_be_tuple
    return Int(m.root.symbols[label])


def setting_by_name(m: Machine, name: str, origin: SizeOrigin | None) -> Value:
    """Most settings are sizes; the rest can mostly be told by their names."""
    if not _PLAINLY_A_SIZE.fullmatch(name):
        if _FLAG.fullmatch(name):
            return BOOL
        if _FRACTION.fullmatch(name):
            return FLOAT
        if _OTHER.fullmatch(name) or name.startswith("_"):
            return Unknown(f"`{name}` is not given")
    return untyped_size(m, name, origin)


def untyped_size(m: Machine, name: str, origin: SizeOrigin | None) -> Int:
    return size_setting(m, name, origin, may_be_tuple=not _ONE_NUMBER.fullmatch(name))


def field_setting(m: Machine, config: Object, name: str, origin: SizeOrigin | None) -> Value:
    value = config.attributes[name] = setting_by_name(m, name, origin)
    return value
