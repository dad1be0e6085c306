"""The findings of `check` as text for people, as JSON, and as GitHub Actions annotations."""

import json
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from tensorsight.trace.text import counted, printable
from tensorsight_server.cli.checking import FileFinding, Position
from tensorsight_server.cli.colour import CYAN, RED, YELLOW, coloured

_COLOURS = {"error": RED, "warning": YELLOW, "hint": CYAN}
_MAX_SOURCE_WIDTH = 200


def as_text(findings: Sequence[FileFinding]) -> str:
    return "".join(f"{line}\n" for finding in findings for line in (*_text_lines(finding), ""))


def _text_lines(finding: FileFinding) -> list[str]:
    colour = _COLOURS[finding.severity]
    place, code = finding.place, finding.source_line.replace("\t", " ").rstrip()
    headline, *more = map(printable, finding.message.split("\n"))
    kind = coloured(f"{finding.severity}[{finding.code}]", colour)
    lines = [f"{printable(_label(place))}: {kind}: {headline}"]
    if len(code) <= _MAX_SOURCE_WIDTH:
        marked = code[place.column - 1 : place.end_column - 1 if place.end_line == place.line else None]
        margin = _width(code[: place.column - 1].lstrip())
        lines += [
            f"    {printable(code.lstrip())}",
            " " * (4 + margin) + coloured("^" * _width(marked), colour),
        ]
    lines += [f"  {line}" for line in more]
    lines += [printable(f"  {_label(at)}: {text}") for at, text in finding.notes]
    return lines + ([printable(f"  fix: {finding.fix}")] if finding.fix else [])


def _width(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(char) in "WF" else 1 for char in printable(text))


def as_json(findings: Sequence[FileFinding]) -> str:
    records = [
        {
            **_fields(finding.place),
            "severity": finding.severity,
            "code": finding.code,
            "message": finding.message,
            "notes": [{**_fields(at), "message": text} for at, text in finding.notes],
        }
        for finding in findings
    ]
    return json.dumps(records, indent=2) + "\n"


def _fields(place: Position) -> dict[str, object]:
    path, cell, line, column, end_line, end_column = place
    position = {"line": line, "column": column, "end_line": end_line, "end_column": end_column}
    return {"file": _shown(path), "cell": cell or None, **position}


def as_github(findings: Sequence[FileFinding]) -> str:
    return "".join(f"{_annotation(finding)}\n" for finding in findings)


def _annotation(finding: FileFinding) -> str:
    """A cell's lines are not the lines of the notebook's file, so only the message gives them."""
    place = finding.place
    fields: dict[str, object] = {
        "title": f"tensorsight {finding.code}",
        "file": printable(_shown(place.path)),
    }
    if not place.cell:
        fields |= {"line": place.line, "endLine": place.end_line}
    if not place.cell and place.line == place.end_line:
        fields |= {"col": place.column, "endColumn": place.end_column}
    listed = ",".join(
        f"{name}={_escaped(str(value)).replace(':', '%3A').replace(',', '%2C')}"
        for name, value in fields.items()
    )
    lines = [f"{_label(at)}: {text}" for at, text in ((place, finding.message), *finding.notes)]
    level = "notice" if finding.severity == "hint" else finding.severity
    return f"::{level} {listed}::" + _escaped("\n".join(map(printable, "\n".join(lines).split("\n"))))


def _escaped(text: str) -> str:
    return text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")


def _label(place: Position) -> str:
    return f"{_shown(place.path)}{f':cell {place.cell}' if place.cell else ''}:{place.line}:{place.column}"


def _shown(path: Path) -> str:
    here = Path.cwd()
    return (path.relative_to(here) if path.is_relative_to(here) else path).as_posix()


def summary(findings: Sequence[FileFinding], checked: int, failed: int) -> str:
    counts = Counter(finding.severity for finding in findings)
    found = ", ".join(counted(counts[name], name) for name in ("error", "warning", "hint") if counts[name])
    unchecked = f"; {counted(failed, 'file')} could not be checked" if failed else ""
    return f"{found or 'No problems'} in {counted(checked, 'file')}{unchecked}"


FORMATS: dict[str, Callable[[Sequence[FileFinding]], str]] = {
    "text": as_text,
    "json": as_json,
    "github": as_github,
}
