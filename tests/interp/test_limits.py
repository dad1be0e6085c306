"""Whatever the code, an analysis ends within its budget, and the statements after it keep their shapes."""

import random
from pathlib import Path

import pytest
import torch.nn.modules

from tensorsight_server.interp import Cancelled, analyze
from tensorsight_server.project import Project
from tests.interp.checking import MAIN, check, project_of

HOSTILE = {
    "a long range": "for i in range(10**9):\n    x = torch.ones(i)",
    "nested long ranges": "xs = [[[i + j + k for i in range(999)] for j in range(999)] for k in range(999)]",
    "a tower of powers": "x = torch.ones(10**10**10, 1 << 10**12)",
    "repeated squaring": "n = 3\nfor _ in range(99):\n    n *= n",
    "a long text": "t = 'a' * 10**12\nfor _ in range(99):\n    t += t",
    "a wide field": "u = f'{1:99999999999}' + '%99999999999d' % 1",
    "a doubling list": "xs = [1]\nfor _ in range(99):\n    xs += xs",
    "a doubling tuple": "xs = ()\nfor _ in range(99):\n    xs = (xs, xs)\nys = {xs: xs == xs}\nxs in [xs[0]]",
    "a shared cube": "xs = [[[[0] * 1000] * 1000] * 1000] * 1000\nx = torch.tensor(xs)",
    "a ring of lists": "a, b = [], []\na.append(b)\nb.append(a)\nsorted([a, b])\na == b\ntorch.ones(a)",
    "a module that holds itself": "net = nn.Sequential()\nnet.append(net)\nnet.cuda()(torch.ones(1))",
    "an endless loop": "from outside import done\nwhile True:\n    if done():\n        break",
    "endless recursion": "def f(x):\n    return f(x) + f(x[None])\nf(torch.ones(1))",
    "branching recursion": "from o import g\ndef f(n):\n  return [f(m) for m in g(n)] if g() else f(n)\nf(g)",
    "an endless tree": "class A(nn.Module):\n  def __init__(self):\n    self.a, self.b = A(), A()\nA()",
    "a looping hook": "class A:\n  def __getattr__(self, n):\n    return self.x + self.y\nA().z",
    "slow patterns": "import re\nre.match('(a+)+$', 'a' * 99 + 'b')\nre.match('.*' * 30 + 'x', 'a' * 99)",
    "a long chain": "x = torch.ones(1)" + " + 1" * 900,
    "many branches": "from outside import g\nx = torch.ones(1)\n" + "if g():\n    x = x[None]\n" * 200,
}


@pytest.mark.parametrize("name", HOSTILE)
def test_hostile_code_costs_only_itself(name):
    check(f"\n{HOSTILE[name]}\nafter = torch.ones(2, 3)  # after: [2, 3]")


def test_a_check_does_not_unroll_inner_loops_again_for_each_pass_over_the_outer_ones():
    text = """
        from outside import is_done
        net = nn.Linear(4, 1)
        def learn():
            for epoch in range(10):
                for batch in range(32):
                    net(torch.ones(8, 4)).sum().backward()
        steps = 0
        while steps < 10**6:
            while not is_done():
                steps += 1
                learn()
        net(torch.ones(8, 5))
    """
    whole, checked = (analyze(project_of(text), MAIN, only_reports=only) for only in (False, True))
    assert checked.steps < whole.steps / 3
    assert [report.code for report in checked.reports] == ["size-mismatch"]


def test_an_analysis_can_be_cancelled():
    with pytest.raises(Cancelled):
        analyze(project_of("\nx = torch.ones(2)"), MAIN, cancelled=lambda: True)


def test_a_half_typed_line_costs_only_its_variable():
    check("""
        x = y = torch.ones(2, 3)
        y = x.view(3,
        z = x.T  # z: [3, 2]
        w = y  # w: ?
    """)


def test_syntax_of_a_newer_python_costs_only_its_statement():
    check("""
        def double[T](x: T) -> T:
            return torch.cat([x, x])
        message = t"{double}"
        y = double(torch.ones(2))  # y: [4]
    """)


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(("head", "encoding"), [("# coding: latin-1", "latin-1"), ("\f", "utf-8-sig")])
def test_encodings_give_the_same_columns(tmp_path, line_end, head, encoding):
    path = tmp_path / "modèle un.py"
    lines = [head, "import torch", "if True:", "\tnom = 'é'; entrée = torch.ones(2)"]
    path.write_bytes(line_end.join(lines).encode(encoding))
    entry = analyze(Project([tmp_path]), path, strict=True).at(4, 12)
    assert (entry.label, entry.span.column, entry.span.end_column) == ("entrée", 12, 18)


@pytest.mark.parametrize("name", ["container", "adaptive", "batchnorm", "sparse"])
def test_real_files_whole_and_cut(name):
    path, project = Path(torch.nn.modules.__file__).with_name(f"{name}.py"), Project()
    text, cuts = path.read_text(encoding="utf-8"), random.Random(name)
    whole = analyze(project, path, strict=True)
    assert whole.entries() and not whole.reports
    for _ in range(2):
        start = cuts.randrange(len(text) // 2, len(text))
        project.set_text(path, text[:start] + text[start + cuts.choice([20, len(text)]) :])
        assert analyze(project, path, strict=True).entries()


def test_nested_loops_do_not_multiply_the_work():
    loops = "".join(f"{' ' * depth}for i{depth} in range(5):\n" for depth in range(10))
    analysis = check(f"\nx = torch.ones(4, 8)\n{loops}{' ' * 10}x = torch.cat([x, x])")
    assert analysis.steps < 5_000


STACK = """
    class Block(nn.Module):
        def __init__(self, width, out):
            super().__init__()
            self.layers = nn.Sequential(nn.Linear(width, 32), nn.ReLU(), nn.Linear(32, out))
        def forward(self, x):
            return self.layers(x)
    x = torch.ones(2, 8)
    for block in nn.ModuleList([Block(8, 8) for _ in range(20)] + [Block(*sizes) for sizes in {}]):
        x = block(x){}
    y = x  # y: [2, {}]
"""


def test_identical_layers_are_not_all_run_and_hide_no_other():
    check(STACK.format("[(8, 8), (8, 5), (5, 5), (5, 5)]", "", 5))
    check(STACK.replace("layers(x)", "layers(x)  # error: size-mismatch").format("[(9, 8), (8, 8)]", "", 8))
