"""Code actions: a diagnostic's quick fixes, and writing an inferred shape into the code."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import count

from lsprotocol import types
from pygls.exceptions import JsonRpcContentModified
from pygls.lsp.server import LanguageServer

from tensorsight_server.ide.common.codes import CODES
from tensorsight_server.ide.common.records import Action
from tensorsight_server.ide.problems.actions import shape_actions
from tensorsight_server.ide.problems.ignores import ignoring
from tensorsight_server.ide.workspace import IsCancelled
from tensorsight_server.lsp.documents import Document
from tensorsight_server.lsp.features import answer
from tensorsight_server.lsp.session import ClientSession

APPLY_ACTION = "tensorsight.applyAction"
_FIX, _REWRITE = types.CodeActionKind.QuickFix, types.CodeActionKind.RefactorRewrite


def register(server: LanguageServer, session: Callable[[], ClientSession]) -> None:
    # The latest actions of a client that takes only commands, by the numbers that it was given.
    offered: dict[int, tuple[Document, types.CodeAction]] = {}
    numbers = count()

    @server.feature(types.TEXT_DOCUMENT_CODE_ACTION, types.CodeActionOptions([_FIX, _REWRITE]))
    async def code_actions(params: types.CodeActionParams) -> Sequence[types.CodeAction | types.Command]:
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

        actions = await answer(session(), document, find) or []
        text, space = server.client_capabilities.text_document, server.client_capabilities.workspace
        if text and text.code_action and text.code_action.code_action_literal_support:
            return actions
        offered.clear()
        offered.update({next(numbers): (document, each) for each in actions if space and space.apply_edit})
        return [types.Command(each.title, APPLY_ACTION, arguments=[n]) for n, (_, each) in offered.items()]

    @server.command(APPLY_ACTION)
    async def apply_action(number: int) -> None:
        document, action = offered.get(number, (None, None))
        if (
            not (document and action and action.edit)
            or session().documents.get(document.path) is not document
        ):
            raise JsonRpcContentModified("the text has changed since this action was offered")
        await server.workspace_apply_edit_async(types.ApplyWorkspaceEditParams(action.edit, action.title))


def _name(kind: types.CodeActionKind | str) -> str:
    return kind.value if isinstance(kind, types.CodeActionKind) else kind


def _edit(session: ClientSession, action: Action) -> types.WorkspaceEdit:
    changes: dict[str, list[types.TextEdit]] = defaultdict(list)
    for edit in action.edits:
        at = session.documents.location(edit.location)
        changes[at.uri].append(types.TextEdit(at.range, edit.text))
    return types.WorkspaceEdit(dict(changes))
