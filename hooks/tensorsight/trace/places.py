"""Turns the locations in a trace into places that a person can be sent to, notebook cells included."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from tensorsight.trace import text
from tensorsight.trace.records import Cell, Location

CHANGED = " (changed since)"


@dataclass(frozen=True, slots=True)
class Place:
    """A line to send a person to. In a notebook, `line` counts within the cell and `file` is the notebook."""

    file: str
    line: int
    label: str  # "train.py:21" or "In[3], line 2"
    code: str = ""
    cell: str | None = None  # the nbformat id, or the cell's URI under VS Code
    changed: bool = False  # the line has been edited since the run, so `line` and `code` are those of then


class Relocated(NamedTuple):
    location: Location
    changed: bool = False


Relocate = Callable[[Location], Relocated]


class Places:
    """Resolves a run's locations. `relocate` maps one as it was recorded to where that code is now."""

    def __init__(self, cells: Iterable[Cell], relocate: Relocate | None = None) -> None:
        self._cells = {cell.file: cell for cell in cells}
        self._relocate = relocate or Relocated

    def resolve(self, location: Location) -> Place:
        if cell := self._cells.get(location.file):
            line = location.line + cell.offset
            label = f"{cell.label or 'cell'}, line {line}"
            return Place(cell.notebook or location.file, line, label, location.code, cell.cell_id)
        now, changed = self._relocate(location)
        label = f"{os.path.basename(now.file)}:{now.line}{CHANGED * changed}"
        return Place(now.file, now.line, label, now.code, changed=changed)

    def name(self, location: Location) -> str:
        """The place as a terminal shows it: with a path that can be clicked or pasted."""
        place = self.resolve(location)
        return place.label if location.file in self._cells else text.place(Location(place.file, place.line))
