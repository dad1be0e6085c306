"""What a piece of code mentions, read off its syntax tree. Comments and docstrings mention nothing."""

import ast
from typing import NamedTuple

from tensorsight_server.syntax.outline import dotted_name, once_per_node


class Mentions(NamedTuple):
    names: set[str]  # of variables and attributes
    attributes: set[str]
    calls: set[str]  # dotted; `.name` for a method of something that has no name
    texts: set[str]  # string constants that could be names, as a forward reference is
    operators: set[type]

    @property
    def called(self) -> set[str]:
        """The last part of each callee's name."""
        return {name.rpartition(".")[2] for name in self.calls}


@once_per_node
def mentions(node: ast.AST) -> Mentions:
    """A file's or a class's is put together from those of its statements, which outlast an edit."""
    found = names, attributes, calls, texts, operators = Mentions(set(), set(), set(), set(), set())
    waiting: list[object] = [node]
    for each in waiting:
        if type(each) is ast.Name:
            names.add(each.id)
        elif type(each) is ast.Attribute:
            attributes.add(each.attr)
            waiting.append(each.value)
        elif type(each) is ast.Constant:
            if type(each.value) is str and each.value.isidentifier():
                texts.add(each.value)
        elif type(each) is list:
            waiting += each
        elif isinstance(each, ast.stmt) and each is not node and isinstance(node, ast.Module | ast.ClassDef):
            for own, inner in zip(found, mentions(each), strict=True):
                own.update(inner)  # type: ignore[attr-defined]
        elif isinstance(each, ast.AST):
            if type(each) is ast.Call:
                calls.add(dotted_name(each.func) or f".{getattr(each.func, 'attr', '')}")
            elif type(each) is ast.BinOp:
                operators.add(type(each.op))
            waiting += map(each.__dict__.get, each._fields)
    names |= attributes
    return found
