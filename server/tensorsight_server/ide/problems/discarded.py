"""A statement that only computes a new tensor and drops it, as `scores.masked_fill(mask, -inf)` does.

It is wrong on whatever path it runs, so this reads the syntax, and asks the analysis only whether a value is
a tensor. An op may also be called for its time, its error or its display, and those forms stay quiet.
"""

import ast
from collections.abc import Iterator, Sequence

from tensorsight_server.ide.common.enclosing import entry_at
from tensorsight_server.ide.common.records import Action, Diagnostic, Edit
from tensorsight_server.interp import Analysis
from tensorsight_server.project.scripts import is_test
from tensorsight_server.syntax.mentions import mentions
from tensorsight_server.syntax.outline import (
    Def,
    all_statements,
    blocks_of,
    bound_names,
    dotted_name,
    own_statements,
)
from tensorsight_server.syntax.parse import Parsed
from tensorsight_server.syntax.spans import FileSpan
from tensorsight_server.values import Tensor

# Methods that hardly anything but a tensor has, and those that count only on what is known to be one.
_OF_TENSORS = frozenset([
    "masked_fill", "masked_scatter", "index_fill", "index_add", "index_copy", "index_put", "scatter_add",
    "scatter_reduce", "unsqueeze", "clamp_min", "clamp_max", "log_softmax", "type_as", "view_as",
    "nan_to_num",
])  # fmt: skip
_OF_OTHERS_TOO = frozenset([
    "clamp", "clip", "softmax", "sigmoid", "tanh", "relu", "scatter", "tril", "triu", "add", "sub", "mul",
    "div", "pow", "sqrt", "exp", "log", "abs", "neg", "lerp", "addcmul", "addcdiv", "detach", "squeeze",
    "permute", "transpose", "view", "reshape", "flatten", "contiguous", "expand", "repeat", "flip", "to",
    "cuda", "float", "double", "half", "long",
])  # fmt: skip
_FUNCTIONS = (_OF_TENSORS | _OF_OTHERS_TOO | {"dropout", "gelu", "leaky_relu", "normalize", "pad"}) - {"to"}
_WITHOUT_IN_PLACE = frozenset([
    "softmax", "log_softmax", "type_as", "view_as", "permute", "view", "reshape", "flatten", "contiguous",
    "expand", "repeat", "flip", "to", "cuda", "float", "double", "half", "long",
])  # fmt: skip
_TRIALS = ("test", "bench", "warm", "profil", "timeit", "timer", "raises", "assert", "suppress")
_CLOCKS = frozenset(["time", "perf_counter", "monotonic", "default_timer", "synchronize", "record"])


def discarded_results(analysis: Analysis, parsed: Parsed) -> Iterator[Diagnostic]:
    if not is_test(parsed.source.path) and "torch" in parsed.source.text:
        finder = _Discards(analysis, parsed)
        for scope in (parsed.tree, *(node for node in all_statements(parsed.tree) if isinstance(node, Def))):
            if not _is_trial(getattr(scope, "name", "")):
                yield from finder.within(scope.body, scope, None)


def _is_trial(*names: str) -> bool:
    return any(word.startswith(_TRIALS) for name in names for word in name.lower().split("_"))


class _Discards:
    def __init__(self, analysis: Analysis, parsed: Parsed) -> None:
        self._analysis, self._parsed = analysis, parsed

    def within(
        self, block: Sequence[ast.stmt], scope: ast.AST, loop: ast.stmt | None
    ) -> Iterator[Diagnostic]:
        for at, statement in enumerate(block):
            if isinstance(statement, ast.Expr) and (found := self._check(statement, scope, loop)):
                is_timed = any(mentions(each).called & _CLOCKS for each in block[max(at - 1, 0) : at + 2])
                if not is_timed and not (block is self._parsed.tree.body and self._may_be_shown(statement)):
                    yield found
            elif not isinstance(statement, Def | ast.ClassDef) and not _is_attempt(statement):
                inner = loop or (statement if isinstance(statement, ast.For | ast.While) else None)
                for each in blocks_of(statement):
                    yield from self.within(each, scope, inner)

    def _may_be_shown(self, statement: ast.Expr) -> bool:
        """A notebook shows the last value of a cell, and a script that was made from one keeps such lines."""
        source = self._parsed.source
        below = "".join(source.lines[statement.end_lineno or 0 :][:1]).strip()
        return source.path.suffix == ".ipynb" or not below or below.startswith("#")

    def _check(self, statement: ast.Expr, scope: ast.AST, loop: ast.stmt | None) -> Diagnostic | None:
        call = statement.value
        if not isinstance(call, ast.Call) or not isinstance(call.func, ast.Attribute):
            return None
        op, subject = call.func.attr, self._subject(call, call.func)
        if subject is None or not (name := dotted_name(subject)):
            return None
        is_variable, is_raw = isinstance(subject, ast.Name), name.endswith((".data", ".grad"))
        if not is_raw and not _is_used_after(name, statement, scope, loop):
            return None
        source = self._parsed.source
        path, span = location = FileSpan(source.path, source.span(statement))
        fixes: tuple[Action, ...] = ()
        if is_variable and not _is_loop_target(name, scope) and _is_local(name, scope):
            fixes = (
                Action(f"Assign the result to `{name}`", (Edit.insertion(path, *span[:2], f"{name} = "),)),
            )
        elif is_raw and call.func.value is subject and op not in _WITHOUT_IN_PLACE:
            edit = Edit.insertion(path, *source.span(call.func)[2:], "_")
            fixes = (Action(f"Change it in place with `{op}_`", (edit,)),)
        message = f"`{op}` returns a new tensor, which is thrown away: `{name}` does not change"
        return Diagnostic("discarded-result", "warning", message, location, fixes=fixes)

    def _subject(self, call: ast.Call, callee: ast.Attribute) -> ast.expr | None:
        """What the call would change, if it worked in place and its author were right."""
        op, owner = callee.attr, callee.value
        if any(keyword.arg in ("out", "inplace", None) for keyword in call.keywords):
            return None
        if op in _FUNCTIONS and self._is_torch(owner):
            may_be_in_place = op in ("relu", "leaky_relu", "dropout") and len(call.args) > 1 + (op != "relu")
            return call.args[0] if call.args and not may_be_in_place else None
        if op not in _OF_TENSORS and op not in _OF_OTHERS_TOO:
            return None
        if isinstance(owner, ast.Call) and isinstance(owner.func, ast.Attribute):
            return self._subject(owner, owner.func)
        is_raw = (dotted_name(owner) or "").endswith((".grad", ".grad.data", ".weight.data", ".bias.data"))
        is_raw = is_raw or (op == "clamp" and getattr(owner, "attr", "") == "data")
        return owner if op in _OF_TENSORS or is_raw or self._is_tensor(owner) else None

    def _is_torch(self, node: ast.expr) -> bool:
        head, dot, rest = (dotted_name(node) or "").partition(".")
        meanings = {
            f"{each.module}.{alias.name}"
            if isinstance(each, ast.ImportFrom)
            else alias.name
            if alias.asname
            else head
            for each in all_statements(self._parsed.tree)
            if isinstance(each, ast.Import | ast.ImportFrom)
            for alias in each.names
            if (alias.asname or alias.name.partition(".")[0]) == head
        }
        return bool(meanings) and {name + dot + rest for name in meanings} <= {"torch", "torch.nn.functional"}

    def _is_tensor(self, node: ast.expr) -> bool:
        """A made-up input of which nothing has been learnt may be anything, such as a batch of graphs."""
        entry = entry_at(self._analysis, node) if isinstance(node, ast.Name | ast.Attribute) else None
        values = [instance.value for instance in entry.instances] if entry else []
        return bool(values) and all(
            isinstance(value, Tensor)
            and value.kind != "array"
            and (value.dtype or value.requires_grad or (value.dims is not None and not value.guessed))
            for value in values
        )


def _is_attempt(statement: ast.stmt) -> bool:
    """Whether its block may be there to see if it raises, or how long it takes."""
    if isinstance(statement, ast.Try):
        return len(statement.body) == 1 and bool(statement.handlers)
    if isinstance(statement, ast.With):
        return any(_is_trial(*mentions(item).names) for item in statement.items)
    return (
        isinstance(statement, ast.For)
        and all(isinstance(each, ast.Expr) for each in statement.body)
        and (not any(mentions(statement.target).names & mentions(each).names for each in statement.body))
    )


def _is_used_after(name: str, statement: ast.Expr, scope: ast.AST, loop: ast.stmt | None) -> bool:
    """Whether the old value lives on: in an attribute, in what a loop runs over, or for a later line."""
    if "." in name or _is_loop_target(name, scope):
        return True
    uses = [node for node in ast.walk(scope) if isinstance(node, ast.Name) and node.id == name]
    lines = {node.lineno for node in uses if isinstance(node.ctx, ast.Load)}
    lines -= set(range(statement.lineno, (statement.end_lineno or 0) + 1))
    is_carried = loop and not any(name in bound_names(each) for each in own_statements([loop]))
    return any(line >= (loop if loop and is_carried else statement).lineno for line in lines)


def _is_loop_target(name: str, scope: ast.AST) -> bool:
    """Of a loop that does nothing else with it, so that assigning to it would change nothing either."""
    return any(
        isinstance(node, ast.For)
        and name in mentions(node.target).names
        and sum(isinstance(each, ast.Name) and each.id == name for each in ast.walk(node)) == 2
        for node in ast.walk(scope)
    )


def _is_local(name: str, scope: ast.AST) -> bool:
    return any(
        (isinstance(node, ast.arg) and node.arg == name)
        or (isinstance(node, ast.Name) and node.id == name and isinstance(node.ctx, ast.Store))
        for node in ast.walk(scope)
    )
