"""The weakest evidence for an input's shape: comments, docstrings and well-known names."""

import ast
import re

from ...dims import Dim, SizeOrigin, symbol
from ...syntax.comments import comments
from ...syntax.mentions import mentions
from ...syntax.outline import FunctionNode, parameters
from ...syntax.source import Source
from ...values import Shape, Tensor
from ..core.machine import Machine
from ..core.objects import Function
from ..core.sites import locate
from .known_names import INPUT_SHAPES

_ON_IMAGES = ("Conv2d", "ConvTranspose2d", "Pool2d", "pool2d", "conv2d")
_LEAD_IN = r"(?:\([^)\n]*?(?=shape)|\([^)\n]*\)\s*:|[:=-]|\s)[^(\[\n]{0,60}"
_AXES = r"[(\[]\s*((?:[\w*+/. -]{1,24},\s*){1,7}[\w*+/. -]{1,24}),?\s*[)\]]"


def guess_input(m: Machine, function: Function, parameter: ast.arg, tensor: Tensor) -> bool:
    """Teaches the entry point a shape for an input whose rank is still open. Returns whether there is one."""
    shape = m.root.facts.shape(tensor.shape)
    rest, module = tensor.with_shape(shape).rest, function.scope.module
    if rest is None or m.only_reports or not module.parsed:
        return False
    axes = _commented_shape(module.parsed.source, function.node, parameter)
    source = "a comment" if axes else "its name"
    axes = axes or _conventional(function, parameter.arg, shape)
    if not axes or len(axes) < len(shape) - 1:
        return False
    at = shape.index(rest)
    origin = SizeOrigin(locate(module, parameter), "guessed")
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
    home = function.scope.owner and function.scope.owner.node
    if name == "hidden_states" and home and any(call.endswith(_ON_IMAGES) for call in mentions(home).calls):
        return ["B", "C", "H", "W"]
    if name == "attention_mask" and "input_ids" in names:
        return ["B", "T"]
    return next((axes.split() for pattern, axes in INPUT_SHAPES if pattern.fullmatch(name)), None)


def _size(m: Machine, label: str, origin: SizeOrigin) -> Dim:
    if label == "1":
        return Dim(1, None, origin, guessed=True)
    if label == "_" or not label.isidentifier():
        return symbol(None, origin, free=True, guessed=True)
    if label not in m.root.symbols:
        m.root.symbols[label] = symbol(label, origin, free=True, guessed=True)
    return m.root.symbols[label]


def _commented_shape(source: Source, function: FunctionNode, parameter: ast.arg) -> list[str] | None:
    """The axes that a comment or the docstring gives for a parameter, as in `# x: (B, T, C)`."""
    if isinstance(function, ast.Lambda):
        return None
    name = re.escape(parameter.arg)
    code = next((statement for statement in function.body if not _is_docstring(statement)), function.body[-1])
    remarks = comments(source, lines=range(function.lineno, max(code.lineno, function.lineno + 1)))
    prose = [remark.text for remark in remarks.values() if remark.is_alone]
    prose += (ast.get_docstring(function, clean=False) or "").split("\n")
    on_line = [node for node, _ in parameters(function) if node.lineno == parameter.lineno]
    beside = remarks.get(parameter.lineno) if on_line[-1] is parameter else None
    patterns = [
        (rf"(?m)^[\s#*-]*(?::param\s+)?`?{name}`?(?:\.shape)?\s*{_LEAD_IN}{_AXES}", prose),
        (rf"^#[^(\[\n]{{0,20}}{_AXES}", [beside.text] if beside else []),
    ]
    for pattern, lines in patterns:
        if found := re.search(pattern, "\n".join(line[:300] for line in lines)):
            axes = [axis.strip() for axis in found[1].split(",")]
            if not any(
                axis in ("optional", "int", "float", "Tensor", "torch.Tensor")
                or "..." in axis
                or axis[:1] == "*"
                for axis in axes
            ):
                return axes
    return None


def _is_docstring(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
