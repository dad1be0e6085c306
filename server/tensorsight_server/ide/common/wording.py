"""Abstract values in the few words that fit a hint or the first line of a hover."""

from tensorsight_server.dims import Dim
from tensorsight_server.interp import ModuleInfo
from tensorsight_server.values import Const, Int, Mapping, Repeated, Seq, Tensor, Value, show_shape

MAX_ITEMS = 6


def summary(value: Value) -> str | None:
    """`[B, T]` for a tensor, `([B, T], None)` for a tuple with one in it, and None for anything else."""
    if isinstance(value, Tensor):
        return show_shape(value.shape)
    if isinstance(value, Repeated) and (item := summary(value.item)):
        return f"{value.count} × {item}"
    if isinstance(value, Seq) and any(map(summary, value.items)):
        items = [_item(item) for item in value.items]
        if value.fields:
            return f"({_listed([f'{name}={item}' for name, item in zip(value.fields, items, strict=False)])})"
        if len(items) > 2 and len(set(items)) == 1:
            return f"{len(items)} × {items[0]}"
        return f"list({_listed(items)})" if value.kind == "list" else f"({_listed(items)})"
    if isinstance(value, Mapping) and any(summary(item) for _, item in value.items):
        return f"dict({_listed([f'{_key(key)}={_item(item)}' for key, item in value.items])})"
    return None


def says_something(value: Value) -> bool:
    """Whether a summary would tell more than `[...]` or `[?, ?]`."""
    match value:
        case Tensor():
            return not value.shape or any(isinstance(a, Dim) and not a.is_unknown for a in value.shape)
        case Repeated():
            return says_something(value.item)
        case Seq():
            return any(map(says_something, value.items))
        case Mapping():
            return any(says_something(item) for _, item in value.items)
    return False


def module_line(module: ModuleInfo) -> str:
    return f"{module.name}({module.settings})" if module.settings else module.name


def count(number: Dim | int) -> str:
    value = number if isinstance(number, int) else number.value
    return str(number) if value is None else f"{value:,}"


def _item(value: Value) -> str:
    match value:
        case Const(None | True | False as plain):
            return str(plain)
        case Int(dim):
            return str(dim)
    return summary(value) or "?"


def _key(key: Value) -> str:
    return str(key.value) if isinstance(key, Const) else _item(key)


def _listed(items: list[str]) -> str:
    return ", ".join(items if len(items) <= MAX_ITEMS else [*items[:MAX_ITEMS], "..."])
