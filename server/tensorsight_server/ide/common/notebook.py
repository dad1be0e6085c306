"""A notebook's code cells as one Python text, so that the interpreter never hears about cells.

Every line keeps its columns. What only IPython understands becomes a plain statement, or nothing.
"""

import bisect
import json
import re
from collections.abc import Sequence
from pathlib import Path

from tensorsight_server.syntax.parse import parses
from tensorsight_server.syntax.source import SourceError, split_lines

MAX_NOTEBOOK_BYTES = 500 << 20  # outputs included

# Cell magics whose body is Python that runs in the notebook's own namespace.
_PYTHON_CELL_MAGICS = frozenset(["capture", "debug", "prun", "time", "timeit", "watch"])
_CELL_MAGIC = re.compile(r"\s*%%(\w+)")
# How jupyterlab-lsp sends most cell magics: without their own line, and followed by blank lines.
_WRAPPED_CELL = re.compile(
    r'^get_ipython\(\)\.run_cell_magic\("(\w+)", ".*", """((?s:.*?))"""\)$(?:\n(?=\n))?', re.MULTILINE
)
_TIMED = re.compile(r"%time\s+(?=\w)")
_ESCAPE = re.compile(r"(\s*)(?:[%!?]|[\w.]+\?{1,2}\s*$)")
_CAPTURED = re.compile(r"(\s*[\w, ]+=\s*)[%!]")
_BRACKETS_AND_TEXT = re.compile(r"""#.*|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|([(\[{])|([)\]}])""")


class Notebook:
    def __init__(self, cells: Sequence[str]) -> None:
        self._starts: list[int] = []
        lines: list[str] = []
        for cell in cells:
            self._starts.append(len(lines))
            lines += python_lines(cell)
        self.text = "\n".join(lines) + "\n"
        self._line_count = len(lines)

    def to_line(self, cell: int, line: int) -> int:
        """The line of `text` for a line of a cell. Lines count from 1, and cells from 0."""
        return self._starts[cell] + line

    def to_cell(self, line: int) -> tuple[int, int]:
        cell = max(bisect.bisect_left(self._starts, line) - 1, 0)
        return cell, line - self._starts[cell]

    def lines_of(self, cell: int) -> range:
        end = self._starts[cell + 1] if cell + 1 < len(self._starts) else self._line_count
        return range(self._starts[cell] + 1, end + 1)


def python_lines(cell: str) -> list[str]:
    """As many lines as the cell has."""
    lines = split_lines(cell)
    if magic := _CELL_MAGIC.match(cell):
        if magic[1] not in _PYTHON_CELL_MAGICS:
            return [""] * len(lines)
        lines[next(index for index, line in enumerate(lines) if line.strip())] = ""
    return lines if parses("\n".join(lines)) else _without_escapes(lines)


def unwrapped(text: str) -> str:
    """A notebook that jupyterlab-lsp has joined, with the Python under cell magics back on its lines."""

    def body(match: re.Match[str]) -> str:
        return "\n" + match[2].replace(r"\"\"\"", '"""') if match[1] in _PYTHON_CELL_MAGICS else match[0]

    return _WRAPPED_CELL.sub(body, text)


def _without_escapes(lines: Sequence[str]) -> list[str]:
    result, depth, continued = [], 0, False
    for line in lines:
        if continued:
            plain = ""
        elif depth > 0:  # `% 2` at the start of a line inside brackets is arithmetic
            plain = line
        elif timed := _TIMED.match(line):
            plain = "0;".ljust(timed.end()) + line[timed.end() :]
        elif captured := _CAPTURED.match(line):
            plain = f"{captured[1]}get_ipython()"
        elif escape := _ESCAPE.match(line):
            plain = f"{escape[1]}pass"
        else:
            plain = line
        continued = plain != line and line.endswith("\\")
        depth += sum(bool(opens) - bool(closes) for opens, closes in _BRACKETS_AND_TEXT.findall(plain))
        result.append(plain)
    return result


def read_cells(path: Path) -> list[tuple[int, str]]:
    """The code cells of a saved Python notebook, each with its number among all cells, from 1."""
    try:
        if not path.is_file() or path.stat().st_size > MAX_NOTEBOOK_BYTES:
            raise SourceError(
                f"cannot read {path}: it is not a file of at most {MAX_NOTEBOOK_BYTES >> 20} MiB"
            )
        data = json.loads(path.read_bytes())
        language = data.get("metadata", {}).get("kernelspec", {}).get("language", "python")
        cells = [
            (number, "".join(cell["source"]))
            for number, cell in enumerate(data["cells"], 1)
            if cell["cell_type"] == "code"
        ]
        return cells if language.lower().startswith("python") else []
    except OSError as error:
        raise SourceError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise SourceError(f"cannot read {path}: it is not a Jupyter notebook ({error})") from None
