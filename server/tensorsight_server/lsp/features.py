"""Answers the client's questions about code."""

import logging
from collections.abc import Callable
from typing import TypeVar

from lsprotocol import types
from pygls.exceptions import JsonRpcContentModified
from pygls.lsp.server import LanguageServer

from tensorsight_server.ide.common import markdown
from tensorsight_server.ide.workspace import IsCancelled
from tensorsight_server.lsp.documents import Document
from tensorsight_server.lsp.scheduler import Priority
from tensorsight_server.lsp.session import ClientSession
from tensorsight_server.syntax.source import SourceError
from tensorsight_server.syntax.spans import FileSpan

T = TypeVar("T")

logger = logging.getLogger(__name__)


def register(server: LanguageServer, session: Callable[[], ClientSession]) -> None:
    @server.feature(types.TEXT_DOCUMENT_HOVER)
    async def hover(params: types.HoverParams) -> types.Hover | None:
        uri, workspace = params.text_document.uri, session().workspace
        if (document := session().documents.holding(uri)) is None:
            return None
        line, column = document.from_client(uri, params.position)
        found = await answer(
            session(),
            document,
            lambda stop: workspace.describe(document.path, line, column, stop),
            Priority.HOVER,
        )

        def is_here(location: FileSpan) -> bool:
            return location.path == document.path and location.span.contains(line, column)

        urgent = [
            each.explanation for each in session().publisher.findings if is_here(each.diagnostic.location)
        ]
        layers = [each.explanation for each in session().layer_lines if is_here(each.location)]
        if not (text := markdown.with_sections(found, urgent, layers)):
            return None
        contents = (
            types.MarkupContent(types.MarkupKind.PlainText, markdown.plain(text))
            if _prefers_plain_text(server.client_capabilities)
            else types.MarkupContent(types.MarkupKind.Markdown, text)
        )
        return types.Hover(contents, document.location(found.span).range if found else None)

    @server.feature(types.TEXT_DOCUMENT_INLAY_HINT)
    async def inlay_hints(params: types.InlayHintParams) -> list[types.InlayHint]:
        uri, workspace = params.text_document.uri, session().workspace
        if (document := session().documents.holding(uri)) is None:
            return []
        lines = document.lines_of(uri)[params.range.start.line : params.range.end.line + 1]
        found = await answer(session(), document, lambda stop: workspace.hints(document.path, lines, stop))
        shapes = [
            types.InlayHint(document.position(hint.line, hint.column), hint.text, types.InlayHintKind.Type)
            for hint in found or ()
        ]
        live = [
            types.InlayHint(document.position(span.line, span.end_column), each.hint, padding_left=True)
            for each in session().layer_lines
            for path, span in [each.location]
            if each.hint and path == document.path and span.line in lines
        ]
        return shapes + live


def _prefers_plain_text(capabilities: types.ClientCapabilities) -> bool:
    """A client that names no format is from before there was a choice, when hovers were Markdown."""
    hover = capabilities.text_document.hover if capabilities.text_document else None
    return bool(hover and hover.content_format and hover.content_format[0] != types.MarkupKind.Markdown)


async def answer(
    session: ClientSession,
    document: Document,
    job: Callable[[IsCancelled], T],
    priority: Priority = Priority.NORMAL,
) -> T | None:
    """A crash costs one request, and an answer about a text that has since changed is never given."""

    def unless_outdated(cancelled: IsCancelled) -> T | None:
        return job(cancelled) if session.documents.get(document.path) is document else None

    try:
        result = await session.scheduler.run(unless_outdated, priority)
    except SourceError:
        return None
    except Exception:
        logger.exception("a request about %s failed", document.path)
        return None
    if session.documents.get(document.path) is not document:
        raise JsonRpcContentModified()
    return result
