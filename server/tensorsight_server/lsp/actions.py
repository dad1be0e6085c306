"""Code actions: a diagnostic's quick fixes, and writing an inferred shape into the code."""

from collections import defaultdict
from collections.abc import Callable

from lsprotocol import types
from pygls.lsp.server import LanguageServer

from tensorsight_server.ide.common.codes import CODES
from tensorsight_server.ide.common.records import Action
from tensorsight_server.ide.problems.actions import shape_actions
from tensorsight_server.ide.problems.ignores import ignoring
from tensorsight_server.ide.workspace import IsCancelled
from tensorsight_server.lsp.features import answer
from tensorsight_server.lsp.session import ClientSession

_FIX, _REWRITE = types.CodeActionKind.QuickFix, types.CodeActionKind.RefactorRewrite


def register(server: LanguageServer, session: Callable[[], ClientSession]) -> None:
    @server.feature(types.TEXT_DOCUMENT_CODE_ACTION, types.CodeActionOptions([_FIX, _REWRITE]))
    async def code_actions(params: types.CodeActionParams) -> list[types.CodeAction]:
        uri, workspace, publisher = params.text_document.uri, session().workspace, session().publisher
        if (document := session().documents.holding(uri)) is None:
            return []
        start, end = (document.from_client(uri, at) for at in (params.range.start, params.range.end))
        path, only = document.path, params.context.only
        shown = [
            diagnostic
            for diagnostic in publisher.shown(document)
            if diagnostic.code in CODES
            and diagnostic.location.span.line <= end[0]
            and start[0] <= diagnostic.location.span.end_line
        ]

        def is_wanted(kind: types.CodeActionKind) -> bool:
            return not only or any(f"{kind.value}.".startswith(f"{_name(asked)}.") for asked in only)

        def find(cancelled: IsCancelled) -> list[types.CodeAction]:
            parsed, found = workspace.project.parsed(path), []
            for diagnostic in shown if is_wanted(_FIX) else ():
                about = [publisher.converted(diagnostic, document.location(diagnostic.location.span).range)]
                for index, fix in enumerate((*diagnostic.fixes, ignoring(parsed, diagnostic))):
                    preferred = index == 0 and bool(diagnostic.fixes)
                    found.append(
                        types.CodeAction(fix.title, _FIX, about, preferred, edit=_edit(session(), fix))
                    )
            if is_wanted(_REWRITE):
                analysis = workspace.analysis(path, cancelled, focus=start[0])
                for action in shape_actions(analysis, parsed, *start):
                    found.append(types.CodeAction(action.title, _REWRITE, edit=_edit(session(), action)))
            return found

        return await answer(session(), document, find) or []


def _name(kind: types.CodeActionKind | str) -> str:
    return kind.value if isinstance(kind, types.CodeActionKind) else kind


def _edit(session: ClientSession, action: Action) -> types.WorkspaceEdit:
    changes: dict[str, list[types.TextEdit]] = defaultdict(list)
    for edit in action.edits:
        at = session.documents.location(edit.location)
        changes[at.uri].append(types.TextEdit(at.range, edit.text))
    return types.WorkspaceEdit(dict(changes))
