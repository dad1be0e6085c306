"""Handles what the client says about its documents and notebooks."""

from collections.abc import Callable, Iterable

from lsprotocol import types
from pygls.lsp.server import LanguageServer

from tensorsight_server.lsp.documents import Text
from tensorsight_server.lsp.session import ClientSession

# A selector without `notebook` means the same, but clients that are built on lsprotocol cannot read it.
NOTEBOOK_SYNC = types.NotebookDocumentSyncOptions(
    [types.NotebookDocumentFilterWithNotebook("*", [types.NotebookCellLanguage("python")])]
)


def register(server: LanguageServer, session: Callable[[], ClientSession]) -> None:
    @server.feature(types.TEXT_DOCUMENT_DID_OPEN)
    def did_open(params: types.DidOpenTextDocumentParams) -> None:
        item = params.text_document
        session().opened(session().documents.put(item.uri, [_text(item)]))

    @server.feature(types.TEXT_DOCUMENT_DID_CHANGE)
    def did_change(params: types.DidChangeTextDocumentParams) -> None:
        documents, item = session().documents, params.text_document
        if document := documents.get(documents.path_of(item.uri)):
            text = document.parts[0].changed(item.version, params.content_changes, documents.columns)
            session().changed(documents.put(item.uri, [text]))

    @server.feature(types.TEXT_DOCUMENT_DID_CLOSE)
    def did_close(params: types.DidCloseTextDocumentParams) -> None:
        if document := session().documents.remove(params.text_document.uri):
            session().closed(document)

    @server.feature(types.NOTEBOOK_DOCUMENT_DID_OPEN)
    def did_open_notebook(params: types.DidOpenNotebookDocumentParams) -> None:
        documents, notebook = session().documents, params.notebook_document
        documents.name_cells(notebook.cells)
        cells = _code_cells(notebook.cells, map(_text, params.cell_text_documents))
        session().opened(documents.put(notebook.uri, cells, is_notebook=True))

    @server.feature(types.NOTEBOOK_DOCUMENT_DID_CHANGE)
    def did_change_notebook(params: types.DidChangeNotebookDocumentParams) -> None:
        documents, uri, change = session().documents, params.notebook_document.uri, params.change.cells
        document = documents.get(documents.path_of(uri))
        notebook = server.workspace.get_notebook_document(notebook_uri=uri)  # pygls keeps the cells' order
        if document is None or notebook is None or change is None:
            return
        texts = {part.uri: part for part in document.parts}
        if change.structure:
            texts |= {item.uri: _text(item) for item in change.structure.did_open or ()}
        for edit in change.text_content or ():
            if text := texts.get(edit.document.uri):
                texts[text.uri] = text.changed(edit.document.version, edit.changes, documents.columns)
        documents.name_cells(notebook.cells)
        session().changed(documents.put(uri, _code_cells(notebook.cells, texts.values()), is_notebook=True))

    @server.feature(types.NOTEBOOK_DOCUMENT_DID_CLOSE)
    def did_close_notebook(params: types.DidCloseNotebookDocumentParams) -> None:
        if document := session().documents.remove(params.notebook_document.uri):
            session().closed(document)

    @server.feature(types.WORKSPACE_DID_CHANGE_WORKSPACE_FOLDERS)
    def did_change_folders(_: types.DidChangeWorkspaceFoldersParams) -> None:
        session().folders_changed()


def _text(item: types.TextDocumentItem) -> Text:
    return Text(item.uri, item.version, item.text)


def _code_cells(cells: Iterable[types.NotebookCell], texts: Iterable[Text]) -> list[Text]:
    by_uri = {text.uri: text for text in texts}
    return [
        by_uri[c.document] for c in cells if c.kind == types.NotebookCellKind.Code and c.document in by_uri
    ]
