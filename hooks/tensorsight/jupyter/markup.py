"""Small pieces of output, as HTML and as text. Every text is escaped, and styles are inline, since a notebook
that is not trusted loses its style sheets."""

from __future__ import annotations

import html
from collections.abc import Collection, Sequence
from typing import NamedTuple
from urllib.parse import quote

from tensorsight.trace.places import Place
from tensorsight.trace.text import printable

BAD = "var(--vscode-errorForeground, var(--jp-error-color1, #cf222e))"
WARN = "var(--vscode-editorWarning-foreground, var(--jp-warn-color0, #9a6700))"
ACCENT = "var(--vscode-textLink-foreground, var(--jp-content-link-color, #0969da))"
DIM = "opacity: 0.7"
MONO = "font-family: var(--vscode-editor-font-family, var(--jp-code-font-family, monospace))"


class Output(NamedTuple):
    html: str
    text: str

    def bundle(self) -> dict[str, str]:
        page = f'<div class="tensorsight-output tex2jax_ignore mathjax_ignore">{self.html}</div>'
        return {"text/html": page, "text/plain": self.text}


def escape(text: str) -> str:
    return html.escape(printable(text))


def styled(style: str, content: str, tag: str = "span") -> str:
    return f'<{tag} style="{style}">{content}</{tag}>'


def code_block(lines: Sequence[str]) -> str:
    """Takes lines of HTML."""
    style = f"{MONO}; margin: 4px 0; padding: 0; background: none; white-space: pre; overflow-x: auto"
    return styled(style, "\n".join(lines), "pre")


def link(place: Place) -> str:
    """A link to a cell, or to its line under VS Code. host.js makes the same addresses."""
    if place.cell is None:
        return f'<span title="{escape(place.file)}">{escape(place.label)}</span>'
    is_uri = place.cell.startswith("vscode-notebook-cell:")
    address = f"{place.cell}?line={place.line - 1}" if is_uri else f"#cell-id={quote(place.cell)}"
    return f'<a href="{escape(address)}">{escape(place.label)}</a>'


def table(rows: Sequence[Sequence[str]], numeric: Collection[int] = (), bad: Collection[int] = ()) -> Output:
    """The first row is the head. `numeric` columns are set to the right, and `bad` rows in red."""
    widths = [max(len(printable(text)) for text in column) for column in zip(*rows, strict=True)]
    markup, plain = [], []
    for number, row in enumerate(rows):
        cells, words = [], []
        for column, text in enumerate(row):
            side, pad = ("right", str.rjust) if column in numeric else ("left", str.ljust)
            style = f"text-align: {side}; padding: 1px 8px; white-space: pre"
            cells.append(styled(style, escape(text), "td" if number else "th"))
            words.append(pad(printable(text), widths[column]))
        markup.append(styled(f"color: {BAD}" if number in bad else "", "".join(cells), "tr"))
        plain.append("  ".join(words).rstrip())
    body = f"<thead>{markup[0]}</thead><tbody>{''.join(markup[1:])}</tbody>"
    return Output(styled(f"{MONO}; margin: 4px 0; table-layout: auto", body, "table"), "\n".join(plain))


def note(text: str) -> Output:
    return Output(styled(DIM, escape(text), "div"), printable(text))


def stacked(*parts: Output | None) -> Output:
    shown = [part for part in parts if part]
    return Output("".join(part.html for part in shown), "\n".join(part.text for part in shown))
