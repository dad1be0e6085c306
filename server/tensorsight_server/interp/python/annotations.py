"""Shape annotations: jaxtyping's `Float[Tensor, "B T D"]` and torchtyping's `TensorType["B", "T"]`."""

import ast
import re
from typing import NamedTuple

from ...dims import DIFFERENT, Dim, SizeOrigin, compare, symbol, unknown_size
from ...rules.core.wording import describe_shape
from ...syntax.outline import dotted_name, once_per_node
from ...syntax.parse import parse_expression
from ...values import DTYPES, Axis, Rest, Tensor, Unknown, Value
from ..core.machine import Machine
from ..core.reporting import report_error
from ..core.sites import locate

_FAMILIES = re.compile(r"(B?Float|U?Int|Complex)\d*|Shaped|Bool|Num|Real|Inexact|Integer")
_OPERATIONS = {
    ast.Add: Dim.__add__,
    ast.Sub: Dim.__sub__,
    ast.Mult: Dim.__mul__,
    ast.FloorDiv: Dim.__floordiv__,
}


class DeclaredShape(NamedTuple):
    family: str
    axes: list[str]
    is_array: bool


def declared_shape(annotation: ast.expr | None) -> DeclaredShape | None:
    return _declared(annotation) if annotation else None


@once_per_node
def _declared(annotation: ast.expr) -> DeclaredShape | None:
    match annotation:
        case ast.Constant(str(text)) if "[" in text:
            return declared_shape(parse_expression(text))
        case ast.BinOp(left, ast.BitOr(), ast.Constant(None)):
            return declared_shape(left)
        case ast.Subscript(head, inner):
            name = (dotted_name(head) or "").rpartition(".")[2]
            items = inner.elts if isinstance(inner, ast.Tuple) else [inner]
            if name == "Optional":
                return declared_shape(inner)
            if name == "TensorType":
                return DeclaredShape(
                    "",
                    [_axis_text(item) for item in items if not isinstance(item, ast.Name | ast.Attribute)],
                    False,
                )
            last = items[-1] if len(items) == 2 else None
            if isinstance(last, ast.Constant) and isinstance(last.value, str) and _FAMILIES.fullmatch(name):
                return DeclaredShape(
                    name, last.value.split(), (dotted_name(items[0]) or "").endswith("ndarray")
                )
    return None


def _axis_text(node: ast.expr) -> str:
    node = node.lower if isinstance(node, ast.Slice) and node.lower else node
    return ("..." if node.value is ... else str(node.value)) if isinstance(node, ast.Constant) else "_"


def refine(m: Machine, annotation: ast.expr, value: Value, place: ast.AST) -> Value:
    """The value with what the annotation adds: names for known sizes, and sizes where none were known."""
    declared = declared_shape(annotation)
    if declared is None or sum(map(_is_variadic, declared.axes)) > 1:
        return value
    origin = SizeOrigin(locate(m.frame.scope.module, place), "from the annotation")
    value = m.current(value)
    if isinstance(value, Tensor) and value.dims is not None:
        _name_axes(m, declared.axes, value, origin, place)
        return value
    shape = tuple(_axis(m, text, origin) for text in declared.axes)
    if isinstance(value, Tensor):
        if len(value.shape) == 1 and value.rest and not value.rest.label:
            m.root.facts.learn_axes(value.rest, shape)
        refined = value.with_shape(shape)
        refined.layout, refined.guessed = None, False
        return refined
    assert isinstance(value, Unknown)
    return Tensor(shape, DTYPES.get(declared.family.lower()), kind="array" if declared.is_array else "tensor")


def _is_variadic(text: str) -> bool:
    return text == "..." or ("*" in text[:2] and text.lstrip("#").startswith("*"))


def _known(m: Machine, label: str) -> Dim | None:
    return next((alias for alias in m.frame.aliases if alias.name == label), None)


def _axis(m: Machine, text: str, origin: SizeOrigin) -> Axis:
    text = text.rpartition("=")[2]
    if _is_variadic(text):
        label = text.strip("*#.") or None
        return (
            m.frame.variadics.setdefault(label, Rest(label=label))
            if label
            else Rest("the annotation leaves it open")
        )
    if text.isdecimal():
        return Dim(int(text[:30]), None, origin)
    if text.isidentifier() and not text.startswith("_"):
        if (known := _known(m, text)) is None:
            m.frame.aliases.append(known := symbol(text, origin, free=True))
        return known
    formula = parse_expression(text)
    return _formula(m, formula, origin) if isinstance(formula, ast.BinOp) else unknown_size(origin)


def _formula(m: Machine, node: ast.expr, origin: SizeOrigin) -> Dim:
    if isinstance(node, ast.BinOp) and (operation := _OPERATIONS.get(type(node.op))):
        return operation(_formula(m, node.left, origin), _formula(m, node.right, origin))
    text = (
        node.id if isinstance(node, ast.Name) else str(node.value) if isinstance(node, ast.Constant) else "_"
    )
    axis = _axis(m, text, origin) if text.isidentifier() or text.isdecimal() else None
    return axis if isinstance(axis, Dim) else unknown_size(origin)


def _name_axes(m: Machine, axes: list[str], tensor: Tensor, origin: SizeOrigin, place: ast.AST) -> None:
    dims = tensor.dims or ()
    at = next((index for index, text in enumerate(axes) if _is_variadic(text)), None)
    fits = len(dims) == len(axes) if at is None else len(dims) >= len(axes) - 1
    pairs = list(zip(axes[:at], dims, strict=False))
    if at is not None:
        pairs += zip(axes[:at:-1], dims[::-1], strict=False)
    for text, dim in pairs if fits else ():
        expected = Dim(int(text[:30])) if text.isdecimal() else _known(m, text)
        if expected is not None:
            fits = fits and compare(dim, expected) is not DIFFERENT
        elif text.isidentifier() and not text.startswith("_"):
            m.frame.aliases.append(dim.named(text, origin, m.frame))
    if not fits and not tensor.guessed:
        message = f"the annotation says [{', '.join(axes)}], but the shape is {describe_shape(dims)}"
        report_error(m, "annotation-mismatch", message, place, dims)
