"""The weakest evidence for an input's shape: comments, docstrings and well-known names."""

import ast
from collections.abc import Sequence

from ...dims import Dim, SizeOrigin, symbol
from ...syntax.mentions import mentions
from ...syntax.outline import parameters
from ...values import Rest, Shape, Tensor
from ..core.frames import Frame
from ..core.machine import Machine
from ..core.objects import Function
from ..core.sites import locate
from .known_names import BATCH, PER_SAMPLE, usual_axes
from .shape_comments import parameter_shape, stated_shapes

_ON_IMAGES = ("Conv2d", "ConvTranspose2d", "Pool2d", "pool2d", "conv2d")


def guess_input(m: Machine, function: Function, parameter: ast.arg, tensor: Tensor) -> bool:
    """Teaches the entry point a shape for an input whose rank is still open. Returns whether there is one.

    Axes that are known already, but have no name, take the guess's.
    """
    shape = m.root.facts.shape(tensor.shape)
    rest, module = tensor.with_shape(shape).rest, function.scope.module
    if m.only_reports or not module.parsed:
        return False
    axes = parameter_shape(parameter, function.node, module.parsed.source)
    source = "a comment" if axes else "its name"
    axes = axes or (_conventional(function, parameter.arg, shape) if shape else None)
    if not axes or (len(axes) < len(shape) - 1 if rest else len(axes) != len(shape)):
        return False
    at = shape.index(rest) if rest else len(shape)
    origin = SizeOrigin(locate(module, parameter), "guessed")
    for axis, label in [*zip(shape[:at], axes, strict=False), *zip(shape[:at:-1], axes[::-1], strict=False)]:
        root = axis.symbol if isinstance(axis, Dim) else None
        if root and root.free and not root.label and label.isidentifier() and label != "_":
            if label in m.root.symbols and not BATCH.fullmatch(label):
                m.root.guess = (
                    m.root.guess or f"the sizes that `{parameter.arg}` shares are taken from {source}"
                )
            m.root.facts.learn_size(root, _size(m, label, origin))
    if rest is None:
        return False
    middle = axes[at : at + len(axes) - len(shape) + 1]
    m.root.facts.learn_axes(rest, tuple(_size(m, axis, origin) for axis in middle))
    m.root.guess = m.root.guess or f"the shape of `{parameter.arg}` is taken from {source}"
    return True


def guess_from_comments(m: Machine, frames: Sequence[Frame]) -> bool:
    """Teaches the rank of an open input from a comment on a tensor made from it. Returns whether any did."""
    facts, parsed = m.root.facts, m.module.parsed
    before = len(facts.axes)
    for frame in frames if parsed and not m.only_reports else ():
        stated = stated_shapes(frame.function.node, parsed.source) if frame.function and parsed else {}
        for node, value in frame.values or () if stated and not frame.original else ():
            if node in stated and isinstance(value, Tensor):
                tensor = value.with_shape(facts.shape(value.shape))
                if (rest := tensor.rest) and rest.free and len(stated[node]) >= len(tensor.shape) - 1:
                    at, origin = tensor.shape.index(rest), SizeOrigin(locate(m.module, node), "guessed")
                    labels = stated[node][at : at + len(stated[node]) - len(tensor.shape) + 1]
                    facts.learn_axes(rest, tuple(_size(m, label, origin) for label in labels))
                    m.root.guess = m.root.guess or "the number of an input's axes is taken from a comment"
    return len(facts.axes) > before


def works_on_images(function: Function) -> bool:
    """Whether it, or its class, convolves or pools over two axes."""
    home = (function.scope.owner and function.scope.owner.node) or function.node
    return any(call.endswith(_ON_IMAGES) for call in mentions(home).calls)


def _conventional(function: Function, name: str, known: Shape) -> list[str] | None:
    names = {node.arg for node, _ in parameters(function.node)}
    is_projected = function.name == "forward" and isinstance(known[-1], Dim)
    for trio in (("query", "key", "value"), ("q", "k", "v")):
        if is_projected and name in trio and names.issuperset(trio):
            return ["B", "T" if name == trio[0] else "S", "_"]
    if name == "hidden_states" and works_on_images(function):
        return ["B", "C", "H", "W"]
    if PER_SAMPLE.fullmatch(name) and len(known) <= 2 and isinstance(known[-1], Rest):
        return ["B"]
    if name == "attention_mask" and "input_ids" in names:
        return ["B", "T"]
    return usual_axes(name)


def _size(m: Machine, label: str, origin: SizeOrigin) -> Dim:
    if label == "1":
        return Dim(1, None, origin, guessed=True)
    if label == "_" or not label.isidentifier():
        return symbol(None, origin, free=True, guessed=True)
    if label not in m.root.symbols:
        m.root.symbols[label] = symbol(label, origin, free=True, guessed=True)
    return m.root.symbols[label]
