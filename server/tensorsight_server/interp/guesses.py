"""The weakest evidence for an input's shape: comments, docstrings and well-known names."""

import ast
import re

from ..dims import Dim, Origin, symbol
from ..values import Shape, Tensor
from .functions import parameters
from .machine import Machine, locate
from .objects import Function
from .usage import commented_shape

# No use of these can show how many axes they have, so there is nothing to wait for.
IDS = re.compile(r"(\w+_)?(input|token|token_type|position)_ids")
_CONVENTIONS = [
    (re.compile(r"(decoder|encoder)_\w*ids"), "B S"),
    (IDS, "B T"),
    (re.compile(r"idx|ids|tokens"), "B T"),
    (re.compile(r"encoder_hidden_states"), "B S _"),
    (re.compile(r"hidden_states|inputs_embeds"), "B T _"),
    (re.compile(r"pixel_values|imgs?|images?"), "B C H W"),
]


def guess_input(m: Machine, function: Function, parameter: ast.arg, tensor: Tensor) -> bool:
    """Teaches the entry point a shape for an input whose rank is still open. Returns whether there is one."""
    shape = m.root.facts.shape(tensor.shape)
    rest, module = tensor.with_shape(shape).rest, function.scope.module
    if rest is None or m.only_reports or not module.parsed:
        return False
    axes = commented_shape(module.parsed.source, function.node, parameter)
    source = "a comment" if axes else "its name"
    axes = axes or _conventional(function, parameter.arg, shape)
    if not axes or len(axes) < len(shape) - 1:
        return False
    at = shape.index(rest)
    origin = Origin(locate(module, parameter), "guessed")
    m.root.facts.learn_axes(
        rest, tuple(_size(m, axis, origin) for axis in axes[at : at + len(axes) - len(shape) + 1])
    )
    for axis, label in [*zip(shape[:at], axes, strict=False), *zip(shape[:at:-1], axes[::-1], strict=False)]:
        root = axis.symbol if isinstance(axis, Dim) else None
        if root and root.free and not root.label and label.isidentifier() and label != "_":
            m.root.facts.learn_size(root, _size(m, label, origin))
    m.root.guess = m.root.guess or f"the shape of `{parameter.arg}` is taken from {source}"
    return True


def _conventional(function: Function, name: str, known: Shape) -> list[str] | None:
    names = {node.arg for node, _ in parameters(function.node)}
    is_projected = function.name == "forward" and isinstance(known[-1], Dim)
    for trio in (("query", "key", "value"), ("q", "k", "v")):
        if is_projected and name in trio and names.issuperset(trio):
            return ["B", "T" if name == trio[0] else "S", "_"]
    if name == "attention_mask" and "input_ids" in names:
        return ["B", "T"]
    return next((axes.split() for pattern, axes in _CONVENTIONS if pattern.fullmatch(name)), None)


def _size(m: Machine, label: str, origin: Origin) -> Dim:
    if label == "1":
        return Dim(1, None, origin, guessed=True)
    if label == "_" or not label.isidentifier():
        return symbol(None, origin, free=True, guessed=True)
    if label not in m.root.symbols:
        m.root.symbols[label] = symbol(label, origin, free=True, guessed=True)
    return m.root.symbols[label]
