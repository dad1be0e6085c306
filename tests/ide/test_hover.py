import textwrap

import pytest

from tensorsight_server.ide.common import markdown
from tensorsight_server.ide.workspace import Workspace
from tests.texts import position_of, write_files

ATTENTION = """
class Attention(nn.Module):
    def __init__(self, n_embd, n_head):
        super().__init__()
        self.n_head = n_head
        self.query = nn.Linear(n_embd, n_embd)

    def forward(self, x):
        B, T, C = x.size()
        ‸q = self.query(x).view(B, T, self.n_head, C // self.n_head).transpose(1, 2)
        return q
"""


@pytest.fixture
def hover(tmp_path):
    def lines_at_caret(code):
        text = "import torch\nfrom torch import nn\n" + textwrap.dedent(code)
        workspace = Workspace([tmp_path])
        workspace.set_text(tmp_path / "a.py", text.replace("‸", ""))
        found = workspace.hover(tmp_path / "a.py", *position_of(text, "‸"))
        lines = found.markdown.split("\n") if found else []
        return [line.rstrip() for line in lines if line and not line.startswith("```")]

    return lines_at_caret


def test_a_tensor_shows_all_that_is_known(hover):
    assert hover(
        "‸w = torch.zeros(1024, 512, dtype=torch.bfloat16, device='cuda:0', requires_grad=True).T"
    ) == [
        "w: [512, 1024]",
        "bfloat16 · cuda:0 · requires grad · not contiguous · 1 MiB",
        "524,288 elements · strides `(1, 512)`",
    ]


def test_a_shape_says_when_it_is_that_of_the_default_variant(hover):
    code = """
        class Pool(nn.Module):
            def __init__(self, flatten=True):
                self.flatten = flatten

            def forward(self, x):
                B, C, H, W = x.shape
                ‸y = x.mean((2, 3), keepdim=not self.flatten)
    """
    caveat = "Flags and options that no call sets have their defaults."
    assert hover(code)[0] == "y: [B, C]" and caveat in hover(code)
    assert caveat not in hover(code + "    Pool()(torch.ones(2, 3, 4, 5))") + hover(ATTENTION)


def test_without_a_caller_there_are_names_and_no_sizes(hover):
    lines = hover(ATTENTION)
    assert lines[0] == "q: [B, n_head, T, C//n_head]"
    assert not lines[1].startswith(" =")
    assert any("B, T, C from `x.size()` on line 11" in line for line in lines)


def test_a_script_adds_the_sizes(hover):
    lines = hover(ATTENTION + "Attention(768, 12)(torch.zeros(8, 1024, 768))")
    assert lines[:2] == ["q: [B, n_head, T, C//n_head]", " = [8, 12, 1024, 64]"]
    assert lines[2] == "float32 · cpu · requires grad · not contiguous · 24 MiB"


def test_a_size_that_varies_shows_its_range_and_its_callers(hover):
    lines = hover(ATTENTION + "a = Attention(8, 2)\na(torch.zeros(2, 5, 8))\na(torch.zeros(2, 9, 8))")
    assert lines[1] == " = [2, 2, 5..9, 4]"
    assert lines[-2:] == [
        "`[2, 2, 5, 4]` when called from line 15",
        "`[2, 2, 9, 4]` when called from line 16",
    ]


def test_a_module_shows_its_parameter_count(hover):
    lines = hover("‸net = nn.Sequential(nn.Linear(1000, 20), nn.ReLU(), nn.Linear(20, 1, bias=False))")
    assert lines[-1] == "20,040 parameters"


def test_containers_show_the_tensors_in_them(hover):
    assert hover("‸pair = (torch.zeros(2), None)") == ["pair: ([2], None)"]
    assert hover("‸parts = torch.zeros(6, 2).chunk(3)") == ["parts: 3 × [2, 2]"]


def test_an_unknown_says_why_and_what_would_settle_it(hover):
    lines = hover("‸x = torch.no_such_op(3)")
    assert lines[0] == "x: ?" and "torch.no_such_op" in lines[1] and "annotate" in lines[2]


def test_what_is_no_tensor_has_no_hover(hover):
    assert hover("import os\n‸name = os.environ['HOME']") == hover("‸text = 'a'") == []


def test_code_cannot_break_out_of_its_block():
    assert markdown.code_block(["x['```']: [2]"]) == "````python\nx['```']: [2]\n````"


def test_a_parent_in_a_closed_file_gives_its_flags_and_ranks_once_it_has_been_read(tmp_path):
    layers = """from torch import nn
class Gate(nn.Module):
    def __init__(self, width, double=False):
        super().__init__()
        self.layer = nn.Linear(width, 2 * width if double else width)
    def forward(self, x):
        y = self.layer(x)
"""
    model = """from torch import nn
from .layers import Gate
class Net(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.gate = Gate(width, double=True)
    def forward(self, x):
        B, T, _ = x.shape
        return self.gate(x)
"""
    write_files(tmp_path, {"zoo/__init__.py": "", "zoo/layers.py": layers, "zoo/model.py": model})
    workspace, path = Workspace([tmp_path]), tmp_path / "zoo/layers.py"
    list(workspace.survey())
    assert workspace.describe(path, 7, 8).code == ["y: [..., width]"]
    assert workspace.refine(path)
    assert workspace.describe(path, 7, 8).code == ["y: [B, T, 2*width]"]
