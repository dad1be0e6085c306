"""Names an unknown variable or attribute that is used as a size, as in `view(B, self.heads, -1)`."""

import ast

from ...dims import SizeOrigin, symbol
from ...syntax.outline import callee_name
from ...values import Int, Unknown, Value
from ..core.containers import Items
from ..core.machine import Machine
from ..core.objects import Object
from ..core.sites import locate
from .assignment import bind
from .conditions import peek

# With several positional arguments, each is one size. A layer class has its sizes first.
_ALL_SIZES = ("view", "reshape", "expand", "repeat", "zeros", "ones", "empty", "randn", "rand")
_TWO_SIZES = ("Linear", "Embedding", "Conv1d", "Conv2d", "Conv3d")


def with_named_sizes(m: Machine, call: ast.Call, args: Items) -> Items:
    """The call's arguments. The new symbols are guesses, so nothing is reported of them."""
    name = callee_name(call)
    count = len(args) if name in _ALL_SIZES else 2 if name in _TWO_SIZES else 0
    may_take_tensor = name == "reshape" and len(args) == 2  # `torch.reshape(x, shape)`
    is_spread = ast.Starred in map(type, call.args)
    if m.only_reports or may_take_tensor or is_spread or not 1 < len(args) == len(call.args):
        return args
    return tuple(
        _named(m, node, value) if at < count and isinstance(value, Unknown) else value
        for at, (node, value) in enumerate(zip(call.args, args, strict=False))
    )


def _named(m: Machine, node: ast.expr, value: Unknown) -> Value:
    is_local = isinstance(node, ast.Name) and m.frame.function and node.id in m.frame.scope.variables
    if not is_local and not isinstance(node, ast.Attribute):
        return value
    if isinstance(known := peek(m, node), Int):  # an earlier argument was the same variable
        return known
    origin = SizeOrigin(locate(m.frame.scope.module, node))
    size = Int(symbol(callee_name(node).lstrip("_") or None, origin, guessed=True))
    if isinstance(node, ast.Name):
        bind(m, node.id, size)
    elif isinstance(node, ast.Attribute) and isinstance(owner := peek(m, node.value), Object):
        m.trail.write(owner.attributes, node.attr, size)
    return size
