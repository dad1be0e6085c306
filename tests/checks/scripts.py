"""The scripts in `cases/`, each with its repaired twin, and real torch as the judge of both.

A case starts with `=== name`. `«wrong¦right»` is where the twins differ, and `# error: code` or
`# warning: code` marks the line that the wrong one is reported on. A case without a mark is a look-alike:
correct code that must stay quiet.
"""

import contextlib
import io
import re
import traceback
import warnings
from pathlib import Path
from typing import NamedTuple

from tensorsight_server.ide.workspace import Workspace
from tests.interp.checking import MAIN, ROOT

PRELUDE = (
    "import math, torch, numpy as np, torch.nn as nn, torch.nn.functional as F; "
    "from torch.utils.data import DataLoader, Dataset, TensorDataset\n"
)

_CHOICE = re.compile(r"«(.*?)¦(.*?)»", re.DOTALL)
_MARK = re.compile(r"  # (error|warning): ([\w-]+)")


class Script(NamedTuple):
    name: str
    text: str
    marks: list[tuple[int, str, str]]


def _read(file):
    for case in re.split(r"^=== ", file.read_text(encoding="utf-8"), flags=re.MULTILINE)[1:]:
        title, _, body = case.partition("\n")
        name, body = f"{file.stem}: {title}", PRELUDE + body
        if _MARK.search(body):
            wrong = _CHOICE.sub(r"\1", body)
            found = ((number, _MARK.search(line)) for number, line in enumerate(wrong.split("\n"), 1))
            yield Script(name, _MARK.sub("", wrong), [(line, *mark.groups()) for line, mark in found if mark])
            name += ", repaired"
        yield Script(name, _MARK.sub("", _CHOICE.sub(r"\2", body)), [])


SCRIPTS = [
    script for file in sorted((Path(__file__).parent / "cases").glob("*.txt")) for script in _read(file)
]


def workspace_of(text, **files):
    workspace = Workspace([ROOT])
    for name, source in {"main": text, **files}.items():
        workspace.project.set_text(ROOT / f"{name}.py", source)
    return workspace


def diagnose(text, **files):
    return workspace_of(text, **files).diagnostics(MAIN)


def applied(text, action):
    lines = text.split("\n")
    for edit in sorted(action.edits, key=lambda edit: edit.location.span, reverse=True):
        line, column, end_line, end_column = edit.location.span
        lines[line - 1 : end_line] = [lines[line - 1][:column] + edit.text + lines[end_line - 1][end_column:]]
    return "\n".join(lines)


def failure(text):
    """The line on which the script raises, with the error; None if it runs. `meta` stands in for `cuda`."""
    for old, new in (("torch.cuda.is_available()", "True"), ('"cuda"', '"meta"'), (".cuda()", '.to("meta")')):
        text = text.replace(old, new)
    try:
        with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
            exec(compile(text, str(MAIN), "exec"), {"__name__": "__main__"})
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        return [frame.lineno for frame in frames if frame.filename == str(MAIN)][-1], error
    return None
