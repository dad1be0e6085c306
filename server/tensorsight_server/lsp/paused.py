"""`tensorsight/paused`: a hover, the inline values or a question of the viewer's, for a paused frame.

Only the client can talk to the debugger. So the reply is `{"evaluate": expression}` until the client repeats
its request with that expression's value as `answer`, and then `{"result": ...}`. Both travel as JSON text.
"""

import json
from collections.abc import Callable
from typing import Any

import attrs
from lsprotocol import types
from pygls.lsp.server import LanguageServer

from tensorsight.debugging import expressions
from tensorsight.viewer.errors import missing
from tensorsight_server.ide.common import markdown
from tensorsight_server.ide.paused.frame import Json, PausedFrame
from tensorsight_server.ide.workspace import IsCancelled, Workspace
from tensorsight_server.lsp import features
from tensorsight_server.lsp.documents import Document
from tensorsight_server.lsp.scheduler import Priority
from tensorsight_server.lsp.session import ClientSession

Exchange = tuple[
    Json, Callable[[Json], Any]
]  # a question for the program, and what makes the result of its answer


def register(server: LanguageServer, session: Callable[[], ClientSession]) -> None:
    @server.feature("tensorsight/paused")
    async def paused(params: Any) -> str:
        request, workspace = json.loads(params.json), session().workspace
        document, reply = session().documents.holding(request["uri"]), None
        if document and request.get("question", {}).get("ask") in (None, "facts"):
            reply = await features.answer(
                session(),
                document,
                lambda stop: _reply(request, _in_document(request, document, workspace, stop)),
                Priority.HOVER,
            )
        if reply is None:
            reply = _reply(request, _for_viewer(request) if "question" in request else None)
        return json.dumps(reply, default=attrs.asdict)


def _reply(request: Json, exchange: Exchange | None) -> Json:
    if exchange is None:
        return {"result": None}
    question, finish = exchange
    if (answer := request.get("answer")) is None:
        return {"evaluate": expressions.asking(question)}
    if answer == expressions.ABSENT:
        return {"evaluate": f"{expressions.installing()} or ({expressions.asking(question)})"}
    found = json.loads(answer)
    return {"result": found and finish(found)}


def _for_viewer(request: Json) -> Exchange:
    return request["question"] | {"path": request["path"]}, lambda answer: answer


def _in_document(
    request: Json, document: Document, workspace: Workspace, stop: IsCancelled
) -> Exchange | None:
    uri, path = request["uri"], document.path
    line = document.lines_of(uri).start + request["line"]
    frame = PausedFrame(
        workspace.project.parsed(path),
        line,
        lambda: None if request.get("isEdited") else workspace.analysis(path, stop, focus=line),
    )
    if "question" in request:
        name, scope = request["path"]
        return frame.question((name, scope)), lambda answer: frame.named(answer).get(name) or missing(name)
    if "position" not in request:
        return frame.question(), lambda answer: _inline(frame, answer, document)
    if (found := frame.pointed_at(*document.from_client(uri, types.Position(**request["position"])))) is None:
        return None
    pointed, home = found

    def hover(answer: Json) -> Json | None:
        if pointed.path not in answer["tensors"]:
            return None
        facts = frame.named(answer)[pointed.path]
        return {
            "markdown": markdown.hover(frame.describe(pointed, facts)).markdown,
            "range": document.location(pointed.span).range,
            "path": [pointed.path, home],
            "viewable": facts["viewable"],
        }

    return frame.question((pointed.path, home)), hover


def _inline(frame: PausedFrame, answer: Json, document: Document) -> Json:
    hints = sorted(frame.inline_values(answer), key=lambda hint: (hint.line, hint.column))
    return {
        "tensors": [{"line": document.position(hint.line, 0).line, "text": hint.text} for hint in hints],
        "others": [document.location(each.span).range for each in frame.others(answer)],
    }
