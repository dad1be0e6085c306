from lsprotocol import types

from tensorsight.trace.records import Cell, NanSource
from tests.lsp.editor import editor_in
from tests.trace.making import write_run

CELLS = [
    "%pip install torch\nimport torch\n!ls \\\n  -l\nfiles = !ls",
    "%%bash\nx = torch.zeros(9)",
    "%%time\n# 🙂\f\nx = torch.zeros(2, 3)\n%time y = x.T",
    "z = x @ y\nz.log()",
]


def uri_of(index):
    return f"vscode-notebook-cell:/a.ipynb#cell%3D{index}"


def cell(index):
    return types.NotebookCell(types.NotebookCellKind.Code, uri_of(index), {"id": f"id{index}"})


def open_notebook(editor, path):
    items = [types.TextDocumentItem(uri_of(index), "python", 0, text) for index, text in enumerate(CELLS)]
    notebook = types.NotebookDocument(
        path.as_uri(), "jupyter-notebook", 0, list(map(cell, range(len(CELLS))))
    )
    editor.client.notebook_document_did_open(types.DidOpenNotebookDocumentParams(notebook, items))


def change_notebook(editor, path, **changes):
    event = types.NotebookDocumentChangeEvent(cells=types.NotebookDocumentCellChanges(**changes))
    notebook = types.VersionedNotebookDocumentIdentifier(1, path.as_uri())
    editor.client.notebook_document_did_change(types.DidChangeNotebookDocumentParams(notebook, event))


async def test_shapes_flow_across_cells_and_past_magics(tmp_path):
    path = tmp_path / "a.ipynb"
    async with editor_in(tmp_path) as editor:
        open_notebook(editor, path)
        assert "z: [2, 2]" in await editor.hover(uri_of(3), 0, 0)
        assert await editor.hints(uri_of(1)) == []
        assert await editor.hints(uri_of(2)) == [(2, 1, ": [2, 3]"), (3, 7, ": [3, 2]")]
        assert await editor.problems(uri_of(3)) == []

        transpose = types.Range(types.Position(3, 11), types.Position(3, 13))
        edit = types.NotebookDocumentCellContentChanges(
            types.VersionedTextDocumentIdentifier(0, uri_of(2)),
            [types.TextDocumentContentChangePartial(transpose, "")],
        )
        change_notebook(editor, path, text_content=[edit])
        (problem,) = await editor.problems(uri_of(3), count=1)
        assert problem.range.start.line == 0

        inserted = types.NotebookDocumentCellChangeStructure(
            types.NotebookCellArrayChange(3, 0, [cell(9)]),
            did_open=[types.TextDocumentItem(uri_of(9), "python", 0, "y = torch.ones(3, 8)")],
        )
        change_notebook(editor, path, structure=inserted)
        assert "z: [2, 8]" in await editor.hover(uri_of(3), 0, 0)
        await editor.problems(uri_of(3), count=0)


async def test_a_kernels_nan_is_shown_in_its_cell(tmp_path):
    path = tmp_path / "a.ipynb"
    source = NanSource(0, "forward", "/kernel/1.py", 2, "log", reproduced=True, code="z.log()")
    write_run(tmp_path / ".tensorsight", Cell("/kernel/1.py", CELLS[3], "id3", str(path), "In[4]"), source)
    async with editor_in(tmp_path) as editor:
        open_notebook(editor, path)
        (problem,) = await editor.problems(uri_of(3), count=1)
        assert (problem.code, problem.range.start.line) == ("first-nan", 1)

        for version, text, line in ((1, "z.log()\n" + CELLS[3], 3), (2, "z = 1", None)):
            edit = types.NotebookDocumentCellContentChanges(
                types.VersionedTextDocumentIdentifier(version, uri_of(3)),
                [types.TextDocumentContentChangeWholeDocument(text)],
            )
            editor.heard["tensorsight/runChanged"].clear()
            change_notebook(editor, path, text_content=[edit])
            await editor.until(lambda: editor.heard["tensorsight/runChanged"])
            place = (await editor.request("tensorsight/firstNan")).place
            assert (None if getattr(place, "changed", False) else place.line) == line


async def test_a_cell_that_jupyterlab_has_wrapped_is_read_on_its_editors_lines(tmp_path):
    cells = [
        "import torch\nx = torch.ones(2, 3)",
        'get_ipython().run_cell_magic("watch", "", """x = x.T  # \\"\\"\\"\nwrong = x @ x""")',
        'get_ipython().run_cell_magic("shapes", "", """x = x.flatten()""")',
        "y = x @ torch.ones(2, 5)",
    ]
    async with editor_in(tmp_path) as editor:
        uri = editor.open(tmp_path / "a.ipynb", "\n\n\n".join(cells) + "\n")
        assert "x: [3, 2]" in await editor.hover(uri, 5, 0)
        assert "y: [3, 5]" in await editor.hover(uri, 11, 0)
        (problem,) = await editor.problems(uri, count=1)
        assert (problem.range.start.line, problem.range.start.character) == (6, len("wrong = "))
