"""Opens the files and notebooks that a command was given."""

from dataclasses import dataclass
from pathlib import Path

from tensorsight_server.ide.common.notebook import Notebook, read_cells
from tensorsight_server.ide.workspace import Workspace


@dataclass(frozen=True)
class OpenedNotebook:
    notebook: Notebook
    numbers: list[int]  # of its code cells among all cells, from 1

    def place(self, line: int) -> tuple[int, int]:
        """The cell's number, and the line within it."""
        cell, line = self.notebook.to_cell(line)
        return self.numbers[cell], line


def open_notebook(workspace: Workspace, path: Path) -> OpenedNotebook | None:
    """Makes a notebook's code the text of its path. None for any other file. Raises SourceError."""
    if path.suffix.lower() != ".ipynb":
        return None
    cells = read_cells(path)
    notebook = Notebook([source for _, source in cells])
    workspace.project.set_text(path, notebook.text)
    return OpenedNotebook(notebook, [number for number, _ in cells])
