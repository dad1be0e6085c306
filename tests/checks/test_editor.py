from lsprotocol import types

from tests.lsp.editor import editor_in

TEXT = "import torch\nfc = torch.nn.Linear(5, 2)\n'🙂'; x = torch.randn(4, 3)\ny = fc(x)\n"


async def actions(editor, uri, line, only=None):
    at = types.Range(types.Position(line, 0), types.Position(line, 0))
    params = types.CodeActionParams(types.TextDocumentIdentifier(uri), at, types.CodeActionContext([], only))
    return {action.title: action for action in await editor.request(types.TEXT_DOCUMENT_CODE_ACTION, params)}


async def test_an_error_is_underlined_explained_fixed_and_silenced(tmp_path):
    async with editor_in(tmp_path) as editor:
        uri = editor.open(tmp_path / "main.py", TEXT)
        (error,) = await editor.problems(uri, 1)
        assert (error.code, error.range.start.line) == ("size-mismatch", 3)
        assert [note.location.range.start.line for note in error.related_information] == [1, 2]

        offered = await actions(editor, uri, 3, [types.CodeActionKind.QuickFix])
        assert list(offered) == ["Set in_features to 3", "Ignore size-mismatch here"]
        fix = offered["Set in_features to 3"]
        (edit,) = fix.edit.changes[uri]
        assert fix.is_preferred and (str(edit.range), edit.new_text) == ("1:21-1:22", "3")
        assert not offered["Ignore size-mismatch here"].is_preferred

        offered = await actions(editor, uri, 2, [types.CodeActionKind.Refactor])
        (edit,) = offered["Write the shape as a comment: [4, 3]"].edit.changes[uri]
        assert (str(edit.range), edit.new_text) == ("2:27-2:27", "  # [4, 3]")

        editor.change(uri, TEXT.replace("(5", "(3"))
        await editor.problems(uri, 0)

        settings = tmp_path / "pyproject.toml"
        settings.write_text('[tool.tensorsight]\nignore = ["size"]\n')
        (complaint,) = await editor.problems(uri, 1)
        assert "`size` is not a tensorsight code" in complaint.message
        settings.write_text('[tool.tensorsight]\nignore = ["size-mismatch"]\n')
        editor.change(uri, TEXT)
        await editor.problems(uri, 0)


async def test_an_edit_to_a_config_updates_diagnostics_and_hovers(tmp_path):
    text = "import torch, yaml\nx = torch.ones(yaml.safe_load(open('a.yaml'))['n'])\ny = x @ torch.ones(4)\n"
    config = tmp_path / "a.yaml"
    async with editor_in(tmp_path) as editor:
        uri = editor.open(tmp_path / "main.py", text)
        await editor.problems(uri, 0)
        config.write_text("other: 1\nn: 3\n")
        (error,) = await editor.problems(uri, 1)
        (source,) = [note.location for note in error.related_information if note.location.uri != uri]
        assert (source.uri, str(source.range)) == (config.as_uri(), "1:3-1:4")
        assert "[3]" in await editor.hover(uri, 1, 0)
        offered = await actions(editor, uri, 2, [types.CodeActionKind.QuickFix])
        assert [action.is_preferred for action in offered.values()] == [False]

        config.write_text("n: 4\n")
        await editor.problems(uri, 0)
        assert "[4]" in await editor.hover(uri, 1, 0)
