"""Clients that can do less than VS Code, and messages out of turn."""

import pytest
from lsprotocol import types
from pygls.exceptions import JsonRpcException

from tensorsight.trace.records import NanSource
from tests.lsp.editor import SERVER, Editor
from tests.trace.making import write_run

SCRIPT = "import torch\nmy_x = torch.zeros(3)\nmy_x.add(1)\nprint(my_x)\n"


async def refusal(editor, method, params=None):
    with pytest.raises(JsonRpcException) as raised:
        await editor.request(method, params)
    return raised.value.code


async def test_a_plain_client_from_before_initialize_to_after_shutdown(tmp_path):
    path, editor = tmp_path / "train.py", Editor()
    path.write_text(SCRIPT)
    nan = NanSource(1, "forward", str(path), 2, "zeros", cause="`a\\_b` * <c>", fix="**mend** it")
    write_run(tmp_path / ".tensorsight", nan)
    editor.listen(types.WORKSPACE_APPLY_EDIT, types.ApplyWorkspaceEditResult(True))
    await editor.client.start_io(*SERVER, cwd=tmp_path)
    client, document = editor.client, types.TextDocumentIdentifier(path.as_uri())
    hover = types.HoverParams(document, types.Position(1, 0))
    capabilities = types.ClientCapabilities(
        text_document=types.TextDocumentClientCapabilities(
            hover=types.HoverClientCapabilities(content_format=[types.MarkupKind.PlainText]),
            publish_diagnostics=types.PublishDiagnosticsClientCapabilities(),
        ),
        workspace=types.WorkspaceClientCapabilities(apply_edit=True),
    )
    start = types.InitializeParams(capabilities, root_uri=tmp_path.as_uri())
    client.capabilities = capabilities  # or it would not send anything out of turn
    try:
        editor.open(path, "dropped = 1")
        assert await refusal(editor, types.TEXT_DOCUMENT_HOVER, hover) == -32002
        await client.initialize_session(start)
        assert await refusal(editor, types.INITIALIZE, start) == -32600
        await editor.problems(editor.open(path), count=2)

        shown = (await editor.request(types.TEXT_DOCUMENT_HOVER, hover)).contents
        assert shown.kind == "plaintext" and shown.value.startswith("my_x: [3]\n")
        assert "- cause: `a\\_b` * <c>\n- fix: **mend** it" in shown.value

        line = types.Range(types.Position(2, 0), types.Position(2, 0))
        asked = types.CodeActionParams(document, line, types.CodeActionContext([]))
        fix, *_ = await editor.request(types.TEXT_DOCUMENT_CODE_ACTION, asked)
        assert isinstance(fix, types.Command) and fix.title == "Assign the result to `my_x`"
        await client.workspace_execute_command_async(types.ExecuteCommandParams(fix.command, fix.arguments))
        (applied,) = editor.heard[types.WORKSPACE_APPLY_EDIT]
        assert list(applied.edit.changes[document.uri]) == [types.TextEdit(line, "my_x = ")]

        editor.change(document.uri, "\n" + SCRIPT)
        stale = types.ExecuteCommandParams(fix.command, fix.arguments)
        assert await refusal(editor, types.WORKSPACE_EXECUTE_COMMAND, stale) == -32801

        await client.shutdown_async(None)
        assert await refusal(editor, types.TEXT_DOCUMENT_HOVER, hover) == -32600
    finally:
        client.exit(None)
        await client.stop()
