"""Real torch as the judge of what is inferred for a script's variables."""

import ast

from tensorsight_server.dims import Dim
from tensorsight_server.interp import Role, analyze
from tensorsight_server.values import Tensor
from tests.interp.checking import MAIN, project_of


def judge(code):
    """The verdict on each tensor that a top-level assignment to `a`, `b`... gave: exact, open or wrong.

    The script must run, so any error that is reported is false.
    """
    project = project_of(code)
    analysis = analyze(project, MAIN, strict=True)
    assert [report.message for report in analysis.reports if report.severity == "error"] == []
    variables, verdicts = {"__name__": "__main__"}, {}
    for statement in project.parsed(MAIN).tree.body:
        if getattr(statement, "module", "") != "jaxtyping":
            exec(compile(ast.Module([statement], []), "main.py", "exec"), variables)
        lines = range(statement.lineno, statement.lineno + isinstance(statement, ast.Assign))
        for entry in analysis.entries([Role.TARGET], lines):
            if entry.label[0] in "abc" and not entry.label[1:].strip("0123456789"):
                real = variables[entry.label]
                verdicts[entry.span.line, entry.label] = _verdict(entry.instances[0].value, real)
    return verdicts


def _verdict(inferred, real):
    if not isinstance(inferred, Tensor) or inferred.dims is None:
        return "open"
    sizes = [size.value for size in inferred.shape if isinstance(size, Dim)]
    fits = len(sizes) == real.ndim and all(
        size in (None, n) for size, n in zip(sizes, real.shape, strict=True)
    )
    if not fits or (inferred.dtype and f"torch.{inferred.dtype}" != str(real.dtype)):
        return f"wrong: {inferred.shape} {inferred.dtype} for {real.shape} {real.dtype}"
    return "open" if None in sizes else "exact"
