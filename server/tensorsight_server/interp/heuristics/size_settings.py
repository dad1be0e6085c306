"""Symbols for the settings of a class that nothing constructs."""

from ...dims import SizeOrigin, symbol
from ...values import BOOL, FLOAT, Int, Unknown, Value
from ..core.machine import Machine
from ..core.objects import FIELDS, External, Object
from .known_names import FLAG, FRACTION, KERNEL, NOT_A_NUMBER, ONE_NUMBER, PLAINLY_A_SIZE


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


def odd_setting(m: Machine, label: str, origin: SizeOrigin | None, default: int | None) -> Int:
    """A size that is taken to be odd, so that a padding of half of it keeps the input's size."""
    half = size_setting(m, f"({label}//2)", origin, default and default // 2).dim
    return Int((2 * half + 1).as_guess().named(label, origin, m.module))


def setting_by_name(m: Machine, name: str, origin: SizeOrigin | None) -> Value:
    """Most settings are sizes; the rest can mostly be told by their names."""
    if not PLAINLY_A_SIZE.fullmatch(name):
        if FLAG.fullmatch(name):
            return BOOL
        if FRACTION.fullmatch(name):
            return FLOAT
        if NOT_A_NUMBER.fullmatch(name) or name.startswith("_"):
            return Unknown(f"`{name}` is not given")
    return untyped_size(m, name, origin)


def untyped_size(m: Machine, name: str, origin: SizeOrigin | None) -> Int:
    if KERNEL.fullmatch(name) and not m.only_reports:
        return odd_setting(m, name, origin, None)
    return size_setting(m, name, origin, may_be_tuple=not ONE_NUMBER.fullmatch(name))


def field_setting(m: Machine, config: Object, name: str, origin: SizeOrigin | None) -> Value:
    value = config.attributes[name] = setting_by_name(m, name, origin)
    return value


def is_open_config(value: Value) -> bool:
    """Whether it is a made-up config of no class, which has any field that is asked for."""
    return isinstance(value, Object) and FIELDS in value.attributes and value.cls == External("object")


def is_untyped_setting(m: Machine, value: Value) -> bool:
    """Whether it was made a size for want of anything that says what it is."""
    root = value.dim.symbol if isinstance(value, Int) else None
    return root is not None and root.may_be_tuple and root in m.root.settings
