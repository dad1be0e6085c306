"""A real client talking to `tensorsight lsp`, with the few verbs that tests need."""

import asyncio
import contextlib
import sys
from collections import defaultdict

from lsprotocol import types
from pytest_lsp import LanguageClient

SERVER = [sys.executable, "-P", "-c", "from tensorsight_server.cli.main import main; main(['lsp'])"]
PATIENCE = 60


class Editor:
    def __init__(self):
        self.client = LanguageClient()
        self.heard = defaultdict(list)
        self.diagnostics = {}
        self.versions = defaultdict(int)
        self._news = asyncio.Event()
        for method in ("tensorsight/runChanged", types.PROGRESS, types.WINDOW_SHOW_MESSAGE):
            self.listen(method)
        self.listen(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)
        self.listen(types.WINDOW_WORK_DONE_PROGRESS_CREATE)
        self.listen(types.WORKSPACE_INLAY_HINT_REFRESH)
        self.listen(types.WINDOW_SHOW_DOCUMENT, types.ShowDocumentResult(True))

    def listen(self, method, reply=None):
        @self.client.feature(method)
        def hear(params):
            self.heard[method].append(params)
            if isinstance(params, types.PublishDiagnosticsParams):
                self.diagnostics[params.uri] = params
            self._news.set()
            return reply

    async def until(self, condition):
        async with asyncio.timeout(PATIENCE):
            while not (result := condition()):
                self._news.clear()
                await self._news.wait()
        return result

    async def problems(self, uri, count=None):
        """Those of the text as last sent; with a count, once there are that many."""

        def current():
            params = self.diagnostics.get(uri)
            is_current = params and (params.version or 0) == self.versions[uri]
            return is_current and count in (None, len(params.diagnostics))

        await self.until(current)
        return list(self.diagnostics[uri].diagnostics)

    def open(self, path, text=None):
        uri = path if isinstance(path, str) else path.as_uri()
        self.versions[uri] += 1
        item = types.TextDocumentItem(uri, "python", self.versions[uri], text or path.read_text())
        self.client.text_document_did_open(types.DidOpenTextDocumentParams(item))
        return uri

    def change(self, uri, text):
        self.versions[uri] += 1
        document = types.VersionedTextDocumentIdentifier(self.versions[uri], uri)
        changes = [types.TextDocumentContentChangeWholeDocument(text)]
        self.client.text_document_did_change(types.DidChangeTextDocumentParams(document, changes))

    def close(self, uri):
        self.versions[uri] = 0
        self.client.text_document_did_close(
            types.DidCloseTextDocumentParams(types.TextDocumentIdentifier(uri))
        )

    async def hover_reply(self, uri, line, character):
        params = types.HoverParams(types.TextDocumentIdentifier(uri), types.Position(line, character))
        return await asyncio.wait_for(self.client.text_document_hover_async(params), PATIENCE)

    async def hover(self, uri, line, character):
        reply = await self.hover_reply(uri, line, character)
        return reply.contents.value if reply else ""

    async def hints(self, uri):
        everything = types.Range(types.Position(0, 0), types.Position(10_000, 0))
        params = types.InlayHintParams(types.TextDocumentIdentifier(uri), everything)
        hints = await asyncio.wait_for(self.client.text_document_inlay_hint_async(params), PATIENCE)
        return [(hint.position.line, hint.position.character, hint.label) for hint in hints]

    async def hints_after_refresh(self, uri, condition):
        """Asks again each time that the server says to, until the hints meet the condition."""
        refreshes = self.heard[types.WORKSPACE_INLAY_HINT_REFRESH]
        while True:
            refreshes.clear()
            if condition(hints := await self.hints(uri)):
                return hints
            await self.until(lambda: refreshes)

    async def request(self, method, params=None):
        return await asyncio.wait_for(self.client.protocol.send_request_async(method, params), PATIENCE)


@contextlib.asynccontextmanager
async def editor_in(root, encoding="utf-16", options=None):
    editor = Editor()
    await editor.client.start_io(*SERVER, cwd=root)
    capabilities = types.ClientCapabilities(
        general=types.GeneralClientCapabilities(position_encodings=[encoding]),
        text_document=types.TextDocumentClientCapabilities(
            hover=types.HoverClientCapabilities(content_format=[types.MarkupKind.Markdown]),
            code_action=types.CodeActionClientCapabilities(
                code_action_literal_support=types.ClientCodeActionLiteralOptions(
                    types.ClientCodeActionKindOptions(list(types.CodeActionKind))
                )
            ),
            inlay_hint=types.InlayHintClientCapabilities(),
            publish_diagnostics=types.PublishDiagnosticsClientCapabilities(related_information=True),
        ),
        notebook_document=types.NotebookDocumentClientCapabilities(
            types.NotebookDocumentSyncClientCapabilities()
        ),
        workspace=types.WorkspaceClientCapabilities(
            inlay_hint=types.InlayHintWorkspaceClientCapabilities(True)
        ),
        window=types.WindowClientCapabilities(work_done_progress=True),
    )
    folders = [types.WorkspaceFolder(root.as_uri(), root.name)]
    await editor.client.initialize_session(
        types.InitializeParams(capabilities, workspace_folders=folders, initialization_options=options)
    )
    try:
        yield editor
    finally:
        await editor.client.shutdown_session()
        await editor.client.stop()
