"""`zero_grad` after `backward` and before the `step` that should have used those gradients.

It is wrong on whatever path it runs, so this reads only the syntax. Between the two calls nothing may make
gradients again, and before them nothing may have used or kept the old ones.
"""

import ast
from collections.abc import Iterator, Sequence

from tensorsight_server.ide.common.records import Action, Diagnostic, Edit, Note
from tensorsight_server.project.scripts import is_test
from tensorsight_server.syntax.mentions import mentions
from tensorsight_server.syntax.outline import (
    Def,
    all_statements,
    blocks_of,
    dotted_name,
    lines_of,
    own_statements,
)
from tensorsight_server.syntax.parse import Parsed
from tensorsight_server.syntax.spans import FileSpan, Span

_BACKWARDS = frozenset(["backward", "manual_backward"])
_INERT = frozenset([
    "zero_grad", "step", "unscale_", "clip_grad_norm_", "clip_grad_norm", "clip_grad_value_", "parameters",
    "print", "item", "detach", "cpu", "float", "append", "format", "len", "size",
])  # fmt: skip


def zeroed_gradients(parsed: Parsed) -> Iterator[Diagnostic]:
    if "zero_grad" in mentions(parsed.tree).attributes and not is_test(parsed.source.path):
        for scope in (parsed.tree, *(node for node in all_statements(parsed.tree) if isinstance(node, Def))):
            if "zero_grad" in mentions(scope).attributes:
                yield from _within(parsed, scope.body, [], [])


def _within(
    parsed: Parsed, block: Sequence[ast.stmt], above: list[ast.stmt], around: list[ast.stmt]
) -> Iterator[Diagnostic]:
    """`above` are the statements that have run before the block, and `around` those that hold it."""
    for at, statement in enumerate(block):
        if (zeroed := _receiver(statement, "zero_grad")) and (
            found := _check(parsed, zeroed, [*above, *block[:at]], block[at:], around[-1:] if above else [])
        ):
            yield found
        elif not isinstance(statement, Def | ast.ClassDef):
            is_loop = isinstance(statement, ast.For | ast.While)
            for inner in blocks_of(statement):
                yield from _within(
                    parsed, inner, [] if is_loop else [*above, *block[:at]], [*around, statement]
                )


def _check(
    parsed: Parsed, zeroed: str, earlier: list[ast.stmt], rest: Sequence[ast.stmt], choice: list[ast.stmt]
) -> Diagnostic | None:
    """`rest` starts with the `zero_grad`. `choice` is the branch that holds it, if any."""
    zero, step, optimizer = rest[0], None, None
    for step in rest[1:]:
        optimizer = _stepped(step)
        if optimizer and (optimizer == zeroed or _trains(parsed.tree, optimizer, zeroed)):
            break
        if not mentions(step).called <= _INERT or "grad" in mentions(step).names or _may_leave(step):
            return None
    else:
        return None
    backward = _last_backward(earlier, optimizer)
    if backward is None:
        return None
    for holder in choice:  # an update that is skipped on purpose has the real one in another branch
        steps = sum(_stepped(each) == optimizer for each in own_statements([holder]))
        if steps > 1 and backward.lineno < holder.lineno:
            return None
    source = parsed.source
    notes = (
        Note(FileSpan(source.path, source.span(backward)), "the gradients are computed here"),
        Note(FileSpan(source.path, source.span(step)), "this finds none"),
    )
    message = f"`{zeroed}.zero_grad()` erases the gradients before `{optimizer}` steps, so nothing is learnt"
    location = FileSpan(source.path, source.span(zero))
    return Diagnostic(
        "gradients-zeroed-before-step", "warning", message, location, notes, _moved(parsed, zero, step)
    )


def _may_leave(statement: ast.stmt) -> bool:
    return any(
        isinstance(each, ast.Continue | ast.Break | ast.Return) for each in own_statements([statement])
    )


def _last_backward(earlier: list[ast.stmt], optimizer: str) -> ast.stmt | None:
    """The statement whose gradients are still waiting for the optimizer, if nothing can have taken them."""
    for statement in reversed(earlier):
        found = mentions(statement)
        uses = any(
            dotted_name(node) == optimizer for node in ast.walk(statement) if isinstance(node, ast.expr)
        )
        if "grad" in found.names or (
            uses and ("step" in found.called or not found.called <= _INERT | _BACKWARDS)
        ):
            return None
        if found.called & _BACKWARDS and not isinstance(statement, Def | ast.ClassDef):
            return statement
    return None


def _receiver(statement: ast.stmt, method: str) -> str | None:
    match statement:
        case ast.Expr(ast.Call(ast.Attribute(owner, name))) if name == method:
            return dotted_name(owner)
    return None


def _stepped(statement: ast.stmt) -> str | None:
    """The optimizer of `optimizer.step()` or `scaler.step(optimizer)`. A closure makes new gradients."""
    match statement:
        case ast.Expr(ast.Call(ast.Attribute(owner, "step"), [], [])):
            return dotted_name(owner)
        case ast.Expr(ast.Call(ast.Attribute(_, "step"), [optimizer], [])):
            return dotted_name(optimizer)
    return None


def _trains(tree: ast.Module, optimizer: str, model: str) -> bool:
    """Whether the optimizer is always built on just this model's parameters."""
    values = [
        each.value
        for each in all_statements(tree)
        if isinstance(each, ast.Assign) and optimizer in map(dotted_name, each.targets)
    ]
    return bool(values) and all(
        isinstance(value, ast.Call)
        and [ast.unparse(each) for each in (*value.args, *(one.value for one in value.keywords))][:1]
        == [f"{model}.parameters()"]
        for value in values
    )


def _moved(parsed: Parsed, zero: ast.stmt, step: ast.stmt) -> tuple[Action, ...]:
    """Below the step, where it is right with accumulation too. Each must have its lines to itself."""
    source, lines, last = parsed.source, lines_of(zero), lines_of(step)[-1]
    for statement in (zero, step):
        line, column, end_line, end_column = source.span(statement)
        beside = source.lines[line - 1][:column] + source.lines[end_line - 1][end_column:].partition("#")[0]
        if beside.strip():
            return ()
    text = "".join(f"\n{source.lines[line - 1]}" for line in lines)
    edits = (
        Edit(FileSpan(source.path, Span(lines.start, 0, lines.stop, 0)), ""),
        Edit.insertion(source.path, last, len(source.lines[last - 1]), text),
    )
    return (Action("Move `zero_grad` below the step", edits),)
