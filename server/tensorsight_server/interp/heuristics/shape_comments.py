"""The shapes that an author states in comments and docstrings. They are guesses, and prove nothing."""

import ast
import re

from ...syntax.comments import comments
from ...syntax.outline import FunctionNode, lines_of, once_per_node, own_statements, parameters
from ...syntax.source import Source

_SIZE = r"[\w*+/. -]{1,40}"
_AXES = rf"[(\[]\s*({_SIZE},|(?:{_SIZE},\s*){{1,7}}{_SIZE}|\w+(?: x [\w*+/.]+){{1,7}}),?\s*[)\]]"
_LEAD_IN = r"(?:\([^)\n]*?(?=shape)|\([^)\n]*\)\s*:|[:=-]|\s)[^(\[\n]{0,60}"
# A comment on an assignment: `(B, T)`, `of shape [B, T]`, `(B, T) -> (B,)`, `B x T` or `B, T, C`.
_STATED = re.compile(
    rf"#\s*(?:[^:(\[]*\b(?:shape|size)\b[:= ]*|.*(?:->|=>|→)\s*)?"
    rf"(?:{_AXES}(?!\s*[x*@+=-])|([\w*]+(?: x [\w*]+){{1,7}}|[A-Z][\w*]*(?:, [\w*]+){{1,7}})\s*$)"
)
_RANK = r"[:\s][^\n]{0,12}\b([1-5])-?[Dd] [Tt]ensor"
_NO_SIZES = ("optional", "int", "float", "Tensor", "torch.Tensor")


def _axes(text: str) -> list[str] | None:
    axes = [axis.strip() for axis in re.split(",| x ", text) if axis.strip()]
    return None if any(axis in _NO_SIZES or "..." in axis or axis[0] == "*" for axis in axes) else axes


@once_per_node
def stated_shapes(function: FunctionNode, source: Source) -> dict[ast.AST, list[str]]:
    """The axes that a comment after an assignment gives, by the assignment's target."""
    remarks = comments(source, lines=lines_of(function))
    found: dict[ast.AST, list[str]] = {}
    for statement in own_statements(function.body) if remarks and isinstance(function.body, list) else ():
        if isinstance(statement, ast.Assign) and (remark := remarks.get(statement.end_lineno or 0)):
            stated = _STATED.match(remark.text[:200])
            if stated and (axes := _axes(stated[1] or stated[2])):
                found[statement.targets[0]] = axes
    return found


@once_per_node
def parameter_shape(parameter: ast.arg, function: FunctionNode, source: Source) -> list[str] | None:
    """The axes that a comment or the docstring gives for a parameter, as in `# x: (B, T, C)`."""
    if isinstance(function, ast.Lambda):
        return None
    name = re.escape(parameter.arg)
    code = next((statement for statement in function.body if not _is_docstring(statement)), function.body[-1])
    remarks = comments(source, lines=range(function.lineno, max(code.lineno, function.lineno + 1)))
    prose = [remark.text for remark in remarks.values() if remark.is_alone]
    prose += (ast.get_docstring(function, clean=False) or "").split("\n")
    on_line = [node for node, _ in parameters(function) if node.lineno == parameter.lineno]
    beside = remarks.get(parameter.lineno) if on_line[-1:] == [parameter] else None
    if parameter.arg not in "".join(prose) and not beside:
        return None
    lead = rf"(?m)^[\s#*-]*(?::param\s+)?`?{name}`?(?:\.shape)?"
    patterns = [
        (rf"{lead}\s*{_LEAD_IN}{_AXES}", prose),
        (rf"^#[^(\[\n]{{0,20}}{_AXES}", [beside.text] if beside else []),
    ]
    for pattern, lines in patterns:
        found = re.search(pattern, "\n".join(line[:300] for line in lines))
        if found and (axes := _axes(found[1])):
            return axes
    rank = re.search(lead + _RANK, "\n".join(prose))
    return ["B", *"_" * (int(rank[1]) - 1)] if rank else None


def _is_docstring(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
