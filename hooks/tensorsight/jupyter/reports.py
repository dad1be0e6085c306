"""The first NaN, a shape error and a finding, as they appear under a cell: with the line in its context."""

from __future__ import annotations

import linecache
from collections.abc import Sequence

from tensorsight.jupyter import markup
from tensorsight.jupyter.markup import Output, escape, styled
from tensorsight.trace import text
from tensorsight.trace.places import Places
from tensorsight.trace.records import Cell, Crash, Finding, Location, NanSource

CONTEXT_LINES = 2
_AT_A_GLANCE = ("cause", "fix", "op", "operands", "made from", "result", "needed by", "held", "note", "batch")

Rows = Sequence[tuple[str, str]]


def report(record: NanSource | Crash | Finding, cells: Sequence[Cell]) -> Output:
    """`cells` are those that the record mentions."""
    places, colour = Places(cells), markup.BAD
    if isinstance(record, NanSource):
        headline, rows = text.nan_headline(record), text.nan_details(record, places.name)
        plain = text.nan_report(record, name=places.name)
    elif isinstance(record, Crash):
        headline, rows = _crash_headline(record), text.crash_details(record, places.name)
        plain = "\n".join([headline, *text.crash_report(record, name=places.name).split("\n")[1:]])
    else:
        headline, rows = f"{record.message} (step {record.step:,})", text.finding_details(record)
        plain, colour = text.finding_report(record, name=places.name), markup.WARN
    parts = [styled(f"color: {colour}", escape(headline), "strong")]
    if location := record.location:
        parts.append(f" &nbsp;{markup.link(places.resolve(location))}")
        parts.append(_context(location, cells, CONTEXT_LINES if isinstance(record, NanSource) else 0, colour))
    style = f"border-left: 3px solid {colour}; margin: 4px 0; padding: 2px 10px"
    return Output(styled(style, "".join(parts) + _facts(rows), "div"), f"tensorsight: {plain}")


def _crash_headline(crash: Crash) -> str:
    """The traceback above has the message."""
    return f"The tensors at this {crash.error}" + (
        f", in {crash.label or crash.module}" if crash.module else ""
    )


def _context(location: Location, cells: Sequence[Cell], reach: int, colour: str) -> str:
    cell = next((cell for cell in cells if cell.file == location.file), None)
    lines = cell.source.rstrip().split("\n") if cell else linecache.getlines(location.file)
    line = location.line + (cell.offset if cell else 0)
    around = {n: lines[n - 1] for n in range(max(line - reach, 1), min(line + reach, len(lines)) + 1)}
    if around.get(line, "").strip() != location.code:  # the file has changed since it was imported
        around = {line: location.code} if location.code else {}
    rows = []
    for number, code in around.items():
        row = escape(f"{'→' if number == line else ' '} {number:>3}  {code.rstrip().expandtabs(4)}")
        rows.append(styled(f"color: {colour}; font-weight: bold" if number == line else markup.DIM, row))
    return markup.code_block(rows) if rows else ""


def _facts(rows: Rows) -> str:
    """How the value travelled is folded away. A row without a label belongs to the one above."""
    shown: list[str] = []
    folded: list[str] = []
    labels, group = [], shown
    for label, words in rows:
        if label:
            group = shown if label in _AT_A_GLANCE else folded
            labels += [label] if group is folded else []
        name = styled(f"{markup.DIM}; flex: 0 0 5.5em", escape(label))
        value = styled("" if label in ("cause", "fix", "note") else markup.MONO, escape(words))
        group.append(styled("display: flex", name + value, "div"))
    summary = styled(f"{markup.DIM}; cursor: pointer", ", ".join(labels), "summary")
    return "".join(shown) + (f"<details>{summary}{''.join(folded)}</details>" if folded else "")
