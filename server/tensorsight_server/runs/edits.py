"""Compares a text with the fingerprints that a run took of it. Lines count from 1."""

from collections.abc import Sequence
from difflib import SequenceMatcher
from itertools import takewhile
from typing import NamedTuple

from tensorsight.trace.fingerprints import NO_CODE, fingerprints
from tensorsight.trace.records import ObservedFunction
from tensorsight_server.syntax.changes import common_start

MAX_COMPARED_LINES = 2_000  # between the first edit and the last; past that, all of it counts as edited


class LineEdit(NamedTuple):
    removed: list[int]  # lines of the old text
    added: list[int]  # lines of the new one


class Comparison:
    def __init__(self, recorded: Sequence[int], lines: Sequence[str]) -> None:
        self._recorded, self._lines = recorded, lines
        self._old, old = _code(recorded)
        self._new, new = _code(fingerprints(lines))
        self.moved: dict[int, int] = {}  # where each unchanged line of code is now
        self.edits: list[LineEdit] = []
        old_at = new_at = 0
        for old_start, new_start, count in _matches(old, new):
            if (old_start, new_start) != (old_at, new_at):
                self.edits.append(LineEdit(self._old[old_at:old_start], self._new[new_at:new_start]))
            old_at, new_at = old_start + count, new_start + count
            self.moved.update(zip(self._old[old_start:old_at], self._new[new_start:new_at], strict=True))

    def follow(self, line: int, code: str) -> int | None:
        """Where a line that read `code` is now, even if indented anew or moved. None if it was changed.

        Equal lines keep their order, and once some are deleted there is no telling which are left.
        """
        if not 0 < line <= len(self._recorded):
            return None

        def twins(lines: list[int]) -> list[int]:
            return [each for each in lines if self._recorded[each - 1] == self._recorded[line - 1]]

        if line in self.moved:
            deleted = twins([each for edit in self.edits if not edit.added for each in edit.removed])
            between = ([n for n in self._old if min(line, each) < n < max(line, each)] for each in deleted)
            return None if any(twins(lines) == lines for lines in between) else self.moved[line]
        removed = twins([each for edit in self.edits for each in edit.removed])
        added = [n for edit in self.edits for n in edit.added if is_same_code(self._lines[n - 1], code)]
        return added[removed.index(line)] if line in removed and len(added) == len(removed) else None

    def lies_within(self, edit: LineEdit, function: ObservedFunction) -> bool:
        """Whether the edit changed nothing but that function's body."""
        if not all(function.first_line <= line <= function.last_line for line in edit.removed):
            return False
        heading = max((line for line in self._old if line < function.first_line), default=0)
        if heading not in self.moved:
            return False
        after = [line for line in self._new if line > self.moved[heading]]
        body = takewhile(lambda line: self._indent(line) >= self._indent(after[0]), after)
        return set(edit.added) <= set(body)

    def _indent(self, line: int) -> int:
        return len(self._lines[line - 1]) - len(self._lines[line - 1].lstrip())


def is_same_code(line: str, code: str) -> bool:
    """Apart from indentation and comments."""
    first, second = fingerprints([line.strip(), code.strip()])
    return first == second and (first != NO_CODE or line.strip() == code.strip())


def find_line(comparison: Comparison | None, lines: Sequence[str], line: int, code: str) -> int | None:
    """Where a recorded line is now. Without the text of then, it must have stayed put or have no equal."""
    if comparison and fingerprints([code]) != (NO_CODE,):
        found = comparison.follow(line, code)
        return found if found and is_same_code(lines[found - 1], code) else None
    if 0 < line <= len(lines) and (not code or is_same_code(lines[line - 1], code)):
        return line
    equal = [number for number, text in enumerate(lines, 1) if code and is_same_code(text, code)]
    return equal[0] if len(equal) == 1 else None


def find_cell(recorded: Sequence[int], text: Sequence[int]) -> dict[int, int] | None:
    """Where each line of a cell's code is in a notebook's text, if the cell stands there exactly once."""
    (old_lines, old), (new_lines, new) = _code(recorded), _code(text)
    starts = [at for at, first in enumerate(new) if old[:1] == [first] and new[at : at + len(old)] == old]
    return dict(zip(old_lines, new_lines[starts[0] :], strict=False)) if len(starts) == 1 else None


def _code(prints: Sequence[int]) -> tuple[list[int], list[int]]:
    lines = [line for line, mark in enumerate(prints, 1) if mark != NO_CODE]
    return lines, [prints[line - 1] for line in lines]


def _matches(old: list[int], new: list[int]) -> list[tuple[int, int, int]]:
    """Runs of equal items, the last of which reaches both ends."""
    head = common_start(old, new)
    tail = common_start(old[head:][::-1], new[head:][::-1])
    old_middle, new_middle = old[head : len(old) - tail], new[head : len(new) - tail]
    middle = []
    if max(len(old_middle), len(new_middle)) <= MAX_COMPARED_LINES:
        blocks = SequenceMatcher(None, old_middle, new_middle).get_matching_blocks()
        middle = [(head + block.a, head + block.b, block.size) for block in blocks if block.size]
    return [(0, 0, head), *middle, (len(old) - tail, len(new) - tail, tail)]
