"""Answers the client's questions about runs. docs/editors.md lists these methods."""

import asyncio
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from lsprotocol import types
from pygls.lsp.server import LanguageServer

from tensorsight.trace.places import CHANGED
from tensorsight_server.lsp.session import ClientSession
from tensorsight_server.syntax.source import split_lines
from tensorsight_server.syntax.spans import FileSpan, Span

SHOW_FIRST_NAN = "tensorsight.showFirstNan"


def register(server: LanguageServer, session: Callable[[], ClientSession]) -> None:
    @server.feature("tensorsight/runs")
    async def runs(*_: Any) -> list[dict[str, Any]]:
        return await asyncio.to_thread(session().workspace.runs.describe_runs)

    @server.feature("tensorsight/view")
    async def view(params: Any = None) -> str:
        """JSON as text, which no layer between here and the page takes apart."""
        run, rank, step = _field(params, "run", str), _field(params, "rank", int), _field(params, "step", int)
        known, library = _field(params, "known", list) or (), session().workspace.runs
        second = getattr(params, "against", None)
        against = (
            (Path(other), _field(second, "rank", int)) if (other := _field(second, "run", str)) else None
        )
        answer = await asyncio.to_thread(library.view, Path(run) if run else None, rank, step, known, against)
        return json.dumps(answer, separators=(",", ":"))

    @server.feature("tensorsight/firstNan")
    async def first_nan(params: Any = None) -> dict[str, Any] | None:
        run = _field(params, "run", str)
        source = await asyncio.to_thread(session().workspace.runs.first_nan, Path(run) if run else None)
        if source and source["place"] and not run and session().documents.cell_lines():
            await session().publisher.follow_edits()
            source["place"] |= _in_open_cell(session(), source)
        return source

    @server.command(SHOW_FIRST_NAN)
    async def show_first_nan(*_: Any) -> None:
        source = await first_nan()
        if source is None or source["place"] is None or source["place"].get("changed"):
            message = source["headline"] if source else "tensorsight: the latest run met no NaN"
            message += f", at {source['place']['label']}" if source and source["place"] else ""
            server.window_show_message(types.ShowMessageParams(types.MessageType.Info, message))
            return
        place, documents = source["place"], session().documents
        path, lines = documents.cell_lines().get(place.get("cell"), (Path(place["file"]), range(1, 1)))
        line = lines.start - 1 + place["line"]
        target = documents.location(FileSpan(path, Span(line, 0, line, 0)))
        server.window_show_document(
            types.ShowDocumentParams(target.uri, take_focus=True, selection=target.range)
        )


def _in_open_cell(session: ClientSession, source: dict[str, Any]) -> dict[str, Any]:
    """Only the diagnostic follows a cell's edits, and finds a cell that the run did not know by its code."""
    for finding in session.publisher.findings:
        path, span = finding.diagnostic.location
        document = session.documents.get(path)
        if document and document.notebook and finding.is_first_nan:
            location, code = document.location(span), split_lines(document.text)[span.line - 1 : span.line]
            line = location.range.start.line + 1
            return {"file": str(path), "cell": location.uri, "line": line, "code": "".join(code).strip()}
    if source["place"].get("cell") in session.documents.cell_lines():
        return {"changed": True, "label": source["place"]["label"] + CHANGED}
    return {}


def _field(params: Any, name: str, cls: type) -> Any:
    value = getattr(params, name, None)
    return value if isinstance(value, cls) else None
