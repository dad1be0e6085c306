"""A notebook that meets a NaN in a cell other than the one that trains."""

import nbformat
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output

MODEL = """\
class Net(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.embed = nn.Linear(5, width)

    def forward(self, x):
        hidden = self.embed(x)
        return hidden.log()"""

CODE = [
    "%load_ext tensorsight\n!true\nimport torch\nfrom torch import nn",
    MODEL,
    "%%watch\nNet(32)(torch.randn(8, 5)).sum().backward()",
]


def write(path, html=""):
    """`html` is the saved output of the last cell. Returns the cells' ids."""
    cells = [new_code_cell(code) for code in CODE]
    cells[-1].outputs = [new_output("display_data", {"text/html": html})] if html else []
    cells.insert(1, new_markdown_cell("The server never hears of this cell."))
    nbformat.write(new_notebook(cells=cells, metadata={"language_info": {"name": "python"}}), path)
    return [cell.id for cell in cells]
