"""`%%shapes`, and the shapes of locals. The only part of the hooks that calls the server's code."""

from __future__ import annotations

import ast
import dataclasses
import re
import sys
from typing import TYPE_CHECKING, Any

from IPython.core.error import UsageError

from tensorsight.capture.users_warnings import silenced
from tensorsight.jupyter import markup
from tensorsight.jupyter.cells import Cells, leading_blank_lines
from tensorsight.jupyter.markup import Output, escape, styled
from tensorsight.jupyter.restated_source import RestatedSource
from tensorsight_server.ide.kernel import CellProblem, CellShapes, Piece, cell_shapes

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

MAX_CELLS = 300

_DEFINITION = re.compile(r"^(?:class|def) +(\w+)", re.MULTILINE)


def show_shapes(shell: InteractiveShell, cells: Cells, body: str) -> Output:
    pieces, variables = _restated(shell, cells, body)
    shapes = cell_shapes([*pieces, ("", 2, body)], len(pieces), variables=variables)
    if shapes.refusal:
        raise UsageError(shapes.refusal)
    return _listing(dataclasses.replace(shapes, problems=[*_syntax_errors(shell, body), *shapes.problems]))


def _syntax_errors(shell: InteractiveShell, body: str) -> list[CellProblem]:
    """The first, if any. Inference passes over a broken statement without a word."""
    try:
        with silenced():
            ast.parse(shell.input_transformer_manager.transform_cell(body))
    except SyntaxError as error:
        line = min(leading_blank_lines(body) + (error.lineno or 1), body.rstrip().count("\n") + 1)
        return [CellProblem(line, "error", [f"{type(error).__name__}: {error.msg}"])]
    return []


def describe_at(cells: Cells, source: str, line: int, column: int) -> list[str]:
    """What inference says of a place in a cell that is being edited, given the cells that have run.

    It takes the place of the last cell that defined the same names, so that the calls after that reach it.
    """
    pieces: list[Piece] = [(cell.label, 1, cell.source) for cell in cells.executed()[-MAX_CELLS:]]
    names = set(_DEFINITION.findall(source))
    same = [at for at, piece in enumerate(pieces) if piece[2] == source.rstrip("\n")]
    alike = [at for at, piece in enumerate(pieces) if names & set(_DEFINITION.findall(piece[2]))]
    index = max(alike or same, default=len(pieces))
    # Inference would stop where a cell raised. The last may fail in the very call that is of interest.
    pieces[:-1] = [(label, first, cells.part_that_ran(code)) for label, first, code in pieces[:-1]]
    pieces[index : index + 1] = [("", 1, source)]
    return cell_shapes(pieces, index, cursor=(line, column)).hover


def _restated(shell: InteractiveShell, cells: Cells, body: str) -> tuple[list[Piece], dict[str, Any]]:
    """The last piece holds the statements that need the variables."""
    restated, used = RestatedSource(shell, cells), dict[str, Any]()
    seeding = None
    if "torch" in sys.modules:
        from tensorsight.jupyter.seeding import Seeding

        seeding = Seeding(restated)
    restated.want(body)
    while restated.wanted:
        name = restated.wanted.popleft()
        if name in shell.user_ns and name not in used:
            used[name] = shell.user_ns[name]
            if restated.alias(used[name]) is None and seeding is not None:
                seeding.bind(name, used[name])
    variables = seeding.variables if seeding else {name: _literal(value) for name, value in used.items()}
    for name, value in used.items():  # last, since an old class may have taken the name of a new one
        restated.bind(name, value)
    return [*restated.pieces, ("", 1, "\n".join(seeding.statements if seeding else []))], variables


def _literal(value: Any) -> Any:
    return value if type(value) in (bool, int, str) else {}


def _listing(shapes: CellShapes) -> Output:
    page, plain = [], []
    for number, (code, comment) in enumerate(shapes.rows, 1):
        page.append(escape(code) + (styled(f"color: {markup.ACCENT}", escape(comment)) if comment else ""))
        plain.append(code + comment)
        indent = code[: len(code) - len(code.lstrip())]
        for problem in (problem for problem in shapes.problems if problem.line == number):
            colour = markup.BAD if problem.severity == "error" else markup.WARN
            for words in problem.words:
                page.append(styled(f"color: {colour}; white-space: pre-wrap", escape(f"{indent}# {words}")))
                plain.append(f"{indent}# {words}")
    ending = (
        "Not run. Inference ran out of its budget, so shapes are missing." if shapes.exhausted else "Not run."
    )
    return markup.stacked(Output(markup.code_block(page), "\n".join(plain)), markup.note(ending))
