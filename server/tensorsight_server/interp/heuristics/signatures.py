"""A parameter that needs a made-up argument, with what its annotation and its uses say of it."""

import ast
from collections import defaultdict
from functools import cached_property
from itertools import chain

from ...dims import SizeOrigin
from ...syntax.outline import callee_name, once_per_node
from ...syntax.parse import parse_expression
from ..core.objects import Class, Scope
from ..core.sites import locate
from . import usage

TENSOR_USES = {usage.OPERAND} | {
    f".{name}"
    for name in (
        "shape", "size", "view", "reshape", "permute", "transpose", "unsqueeze", "squeeze", "contiguous",
        "dim", "ndim", "dtype", "device", "flatten", "float", "long", "to", "sum", "mean", "chunk", "softmax",
        "masked_fill", "expand", "T", "detach", "clone", "pow", "abs", "cpu", "cuda", "half", "repeat",
    )
}  # fmt: skip
_COLLECTIONS = ("list", "tuple", "sequence", "dict", "iterable", "collection", "set", "mapping")


@once_per_node
def _words(annotation: ast.expr) -> list[str]:
    """The names in an annotation, from left to right."""
    match annotation:
        case ast.Name(name):
            return [name]
        case ast.Constant(str(text)):
            return _words(inner) if (inner := parse_expression(text)) else []
        case ast.Constant(value):
            return [] if value is ... else [str(value)]
        case ast.Subscript(head) if callee_name(head) == "Literal":
            return _words(head)
    inner_words = [_words(node) for node in ast.iter_child_nodes(annotation) if isinstance(node, ast.expr)]
    return [*chain(*inner_words), *([annotation.attr] if isinstance(annotation, ast.Attribute) else ())]


def _is_collection(annotation: ast.expr) -> bool:
    """Whether each alternative that it allows, None aside, is a collection."""
    match annotation:
        case ast.Constant(None):
            return True
        case ast.BinOp(left, ast.BitOr(), right):
            return _is_collection(left) and _is_collection(right)
        case ast.Subscript(head, inner) if _words(head)[-1:] in (["Union"], ["Optional"]):
            return all(map(_is_collection, inner.elts if isinstance(inner, ast.Tuple) else [inner]))
        case ast.Subscript(head):
            return _is_collection(head)
    return any(word.lower() in _COLLECTIONS for word in _words(annotation)[-1:])


class Parameter:
    """A function's parameter or a dataclass's field."""

    def __init__(
        self, name: str, node: ast.AST, annotation: ast.expr | None, scope: Scope, owner: "Signature"
    ) -> None:
        if isinstance(annotation, ast.Constant) and isinstance(annotation.value, str):
            annotation = parse_expression(annotation.value)
        self.name, self.node, self.annotation, self.scope, self.owner = name, node, annotation, scope, owner
        self.words = _words(annotation) if annotation else []
        self.origin = SizeOrigin(locate(scope.module, node))

    @property
    def is_int(self) -> bool:
        """By its annotation, which may also allow None."""
        return set(self.words) - {"Optional", "None", "Union", "typing"} == {"int"}

    @property
    def is_collection(self) -> bool:
        return self.annotation is not None and _is_collection(self.annotation)

    @property
    def is_read_like_config(self) -> bool:
        """Whether fields are read from it, by name or by key, and none is called as a method."""
        fields = [use for use in self.uses if use[0] == "."]
        calls = [use for use in fields if usage.CALLED in self.owner.uses.get(self.name + use, ())]
        is_only_read = self.uses.isdisjoint({usage.CALLED, usage.ITERATED, *TENSOR_USES})
        is_plain = not self.words or (usage.KEYED in self.uses and self.words[0].lower() == "dict")
        return is_plain and is_only_read and not calls and bool(fields or usage.KEYED in self.uses)

    @property
    def uses(self) -> set[str]:
        return self.owner.uses[self.name]


class Signature:
    def __init__(self, nodes: list[ast.AST], cls: Class | None = None) -> None:
        self.nodes = nodes
        self.cls = cls

    @cached_property
    def uses(self) -> dict[str, set[str]]:
        return usage.uses(self.nodes[0]) if self.nodes else defaultdict(set)
