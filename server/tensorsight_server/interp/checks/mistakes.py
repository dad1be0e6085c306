"""Failures of Python itself that come from taking a tuple for a tensor, or from miscounting tensors."""

import ast

from ...rules import Problem, has_function
from ...rules.core.arguments import describe_tuple
from ...rules.core.wording import counted, describe_shape
from ...values import Int, Seq, Tensor, Value
from ..core.constants import text_of
from ..core.containers import CONTENT, Dict, Entries, Items
from ..core.joining import is_fixed
from ..core.machine import Machine
from ..core.objects import Object
from ..core.path import Evidence
from ..core.reporting import report, report_error
from ..core.sites import CallSite


def _holds_tensors(items: Items) -> bool:
    return bool(items) and all(
        (isinstance(item, Tensor) and not item.guessed)
        or (isinstance(item, Seq) and _holds_tensors(item.items))
        for item in items
    )


def check_attribute(m: Machine, node: ast.Attribute, owner: Seq) -> None:
    """`lstm(x).view(...)`"""
    name = node.attr
    is_of_tensors = name == "shape" or has_function(f"Tensor.{name}")
    if is_of_tensors and not hasattr(list, name) and name not in owner.fields and _holds_tensors(owner.items):
        message = f"`.{name}` needs a tensor, but {m.quote(node.value)} is {describe_tuple(owner)}"
        report_error(m, "not-a-tensor", message, node.value)


def check_index(m: Machine, node: ast.Subscript, owner: Seq, index: Value) -> None:
    """`lstm(x)[:, -1]`, and `x.shape[2]` of a matrix."""
    if isinstance(index, Seq) and _holds_tensors(owner.items):
        message = f"this index needs a tensor, but {m.quote(node.value)} is {describe_tuple(owner)}"
        report_error(m, "not-a-tensor", message, node.value)
    elif owner.kind == "size" and owner.items and isinstance(index, Int) and is_fixed(owner.items):
        dims, axis = tuple(item.dim for item in owner.items if isinstance(item, Int)), index.dim.value
        if axis is not None and not -len(owner.items) <= axis < len(owner.items):
            message = (
                f"axis {axis} is out of range for {m.quote(node.value)}, which is {describe_shape(dims)}"
            )
            report_error(m, "bad-axis", message, node, (*dims, index.dim))


def check_unpacking(m: Machine, target: ast.Tuple | ast.List, items: Items) -> None:
    """Only in a script: elsewhere the number of results may hang on flags left at their defaults."""
    if m.root.evidence is Evidence.SCRIPT and _holds_tensors(items[:1]):
        noun = "tensor" if _holds_tensors(items) else "value"
        message = f"{counted(len(items), noun)} cannot be unpacked into {m.quote(target)}"
        sizes = [axis for item in items if isinstance(item, Tensor) for axis in item.dims or ()]
        report_error(m, "size-mismatch", message, target, sizes)


def check_layer_input(m: Machine, given: Value, site: CallSite) -> None:
    """`head(bert(ids))`, where the model gives a dict of tensors."""
    if isinstance(given, Dict) or (isinstance(given, Object) and given.is_a("dict")):
        held = given.attributes.get(CONTENT)
        pairs = held.known.items() if isinstance(held, Entries) else ()
        if names := [
            f"`{text_of(key)}`" for key, value in pairs if isinstance(value, Tensor) and text_of(key)
        ]:
            message = f"a layer needs a tensor, but is given a dict: take {' or '.join(names[:3])}"
            report(m, Problem("not-a-tensor", "error", message, 0), site)
