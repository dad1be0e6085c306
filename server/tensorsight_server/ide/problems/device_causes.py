"""Why a tensor was left on the CPU: it was made without `device=`, or the result of `.to()` was thrown away.

This runs only once a device error is certain, so it reads the code backwards from there instead of making
every tensor remember where it was made.
"""

import ast
import re
from collections.abc import Iterator
from typing import NamedTuple

from tensorsight_server.ide.common.enclosing import Enclosing, enclosing, entry_at, parameters_in, targets
from tensorsight_server.ide.common.records import Action, Edit, Note
from tensorsight_server.interp import Analysis, Report
from tensorsight_server.syntax.outline import dotted_name
from tensorsight_server.syntax.parse import Parsed
from tensorsight_server.syntax.spans import FileSpan
from tensorsight_server.syntax.statements import TOKEN
from tensorsight_server.values import CPU, Device, Tensor

_MAKERS = re.compile(
    r"torch\.(zeros|ones|empty|full|eye|arange|(lin|log)space|rand(n|int|perm)?|(as_)?tensor)"
)
_MOVERS = frozenset(["to", "cuda", "cpu", "type_as"])
_MAX_DEPTH = 4  # assignments between the making of a tensor and its use


class Cause(NamedTuple):
    notes: tuple[Note, ...] = ()
    fix: Action | None = None


def device_cause(analysis: Analysis, parsed: Parsed, report: Report) -> Cause:
    """Looks at the failing line first, and then at the calls that led there."""
    tracer = _Tracer(analysis, parsed)
    for location in (report.location, *reversed(report.calls)):
        if location.path == parsed.source.path and (cause := tracer.cause_at(location)):
            return cause
    return Cause()


class _Tracer:
    def __init__(self, analysis: Analysis, parsed: Parsed) -> None:
        self._analysis, self._parsed = analysis, parsed

    def cause_at(self, location: FileSpan) -> Cause | None:
        place = enclosing(self._parsed, location.span.line)
        if place is None:
            return None
        nodes = [node for node in ast.walk(place.statement) if isinstance(node, ast.expr)]
        stray = next((node for node in nodes if self._locate(node) == location), None)
        found = list(dict.fromkeys(self._sources(stray, place, _MAX_DEPTH))) if stray else []
        for _, node in found:
            if isinstance(node, ast.Expr):
                return self._discarded(node)
            if isinstance(node, ast.Assign):
                words = "a plain attribute stays behind when its module is moved: use `register_buffer`"
                return Cause((Note(self._locate(node), words),))
        made = [(place, node) for place, node in found if isinstance(node, ast.Call)]
        return self._made_on_cpu(made) if made else None

    def _sources(self, node: ast.AST, place: Enclosing, depth: int) -> Iterator[tuple[Enclosing, ast.AST]]:
        """Calls that make a tensor on the CPU, moves that are discarded, and assignments of attributes."""
        match node:
            case ast.Call(ast.Attribute(_, method)) if method in _MOVERS:
                pass
            case ast.Call(maker, _, keywords) if _MAKERS.fullmatch(dotted_name(maker) or ""):
                if not any(keyword.arg in ("device", None) for keyword in keywords):
                    yield place, node
            case ast.Name() | ast.Attribute(ast.Name("self")):
                if depth and CPU in self._devices(node):
                    yield from self._variable_sources(dotted_name(node), place, depth)
            case ast.Attribute(_, "shape") | ast.Call(ast.Attribute(_, "size")):
                pass
            case _:
                for child in ast.iter_child_nodes(node):
                    yield from self._sources(child, place, depth)

    def _variable_sources(
        self, name: str | None, place: Enclosing, depth: int
    ) -> Iterator[tuple[Enclosing, ast.AST]]:
        for statement in reversed(place.before()):
            match statement:
                case ast.Expr(ast.Call(ast.Attribute(_, "to"), [ast.Attribute(ast.Name("torch"))])):
                    pass  # a dtype
                case ast.Expr(ast.Call(ast.Attribute(moved, "to" | "cuda"))) if dotted_name(moved) == name:
                    yield place, statement
                    return
            if name in map(dotted_name, targets(statement)):
                if isinstance(statement, ast.Assign):
                    yield from self._sources(statement.value, Enclosing(statement, place.scopes), depth - 1)
                return
        if name and name.startswith("self.") and isinstance(place.scopes[-2:][0], ast.ClassDef):
            for inner in ast.walk(place.scopes[-2]):
                if isinstance(inner, ast.Assign) and name in map(dotted_name, targets(inner)):
                    yield place, inner

    def _discarded(self, statement: ast.Expr) -> Cause:
        assert isinstance(statement.value, ast.Call) and isinstance(statement.value.func, ast.Attribute)
        method, location = statement.value.func, self._locate(statement)
        name = dotted_name(method.value)
        note = Note(
            location, f"`.{method.attr}()` returns a new tensor, which is thrown away: `{name}` does not move"
        )
        edit = Edit.insertion(location.path, *location.span[:2], f"{name} = ")
        return Cause((note,), Action(f"Assign the result to `{name}`", (edit,)))

    def _made_on_cpu(self, made: list[tuple[Enclosing, ast.Call]]) -> Cause:
        notes = tuple(
            Note(self._locate(call), "this is made on the CPU, as it has no `device=`") for _, call in made
        )
        neighbour = self._neighbour(
            min((place for place, _ in made), key=lambda place: place.statement.lineno)
        )
        if neighbour is None:
            return Cause(notes)
        edits = (self._added_keyword(call, f"device={neighbour}.device") for _, call in made)
        return Cause(notes, Action(f"Add `device={neighbour}.device`", tuple(edits)))

    def _added_keyword(self, call: ast.Call, keyword: str) -> Edit:
        path, span = self._locate(call)
        parts: list[ast.expr | ast.keyword] = [call.func, *call.args, *call.keywords]
        last = max(self._parsed.source.span(node)[2:] for node in parts)
        lines = self._parsed.source.lines[last[0] - 1 : span.end_line]
        lines[-1] = lines[-1][: span.end_column - 1]
        tail = TOKEN.sub("", "\n".join(lines)[last[1] :])  # without brackets and comments
        separator = "" if "," in tail else ","
        return Edit.insertion(path, span.end_line, span.end_column - 1, f"{separator} {keyword}")

    def _neighbour(self, place: Enclosing) -> str | None:
        """A variable that holds a tensor on the other device by the time that this statement runs."""
        latest: dict[str, ast.arg | ast.Name] = {node.arg: node for node in parameters_in(place.scopes[-1])}
        for statement in place.before():
            latest |= {node.id: node for node in targets(statement) if isinstance(node, ast.Name)}
        moved = (
            name for name, node in latest.items() if (seen := self._devices(node)) and not seen & {None, CPU}
        )
        return next(moved, None)

    def _devices(self, node: ast.Name | ast.Attribute | ast.arg) -> set[Device | None]:
        entry = entry_at(self._analysis, node)
        values = [instance.value for instance in entry.instances] if entry else []
        return {value.device if isinstance(value, Tensor) else None for value in values}

    def _locate(self, node: ast.expr | ast.stmt) -> FileSpan:
        return FileSpan(self._parsed.source.path, self._parsed.source.span(node))
