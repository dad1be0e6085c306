"""`%%shapes`, judged by running the same cell afterwards."""

import re
import textwrap

import pytest

NET = """
    class Net(nn.Module):
        def __init__(self, width):
            super().__init__()
            self.first = nn.Linear(8, width)
            self.act = F.gelu
            self.last = nn.Linear(width, 3)

        def forward(self, x):
            return self.last(self.act(self.first(x)))
    """


def shapes(kernel, body):
    return kernel.run("%%shapes\n" + textwrap.dedent(body).strip("\n"))


def shape_of_y(kernel, body):
    """The sizes that inference gives for `y`, or None."""
    text = shapes(kernel, body).text
    assert "error[" not in text
    found = re.findall(r"\by: (?:\[[^:]*\] = )?(\[.*?\])", text)
    return found[-1] if found else None


def test_it_starts_from_the_kernel_and_runs_nothing(kernel):
    kernel.run(NET)
    kernel.run("model, x, calls = Net(16), torch.randn(4, 8), []")
    result = shapes(kernel, "calls.append(1)\nlogits = model(x)\nbest = logits.argmax(-1)\nprint('ran')")
    assert result.text.split("\n") == [
        "calls.append(1)",
        "logits = model(x)         # logits: [4, 3]",
        "best = logits.argmax(-1)  # best: [4]",
        "print('ran')",
        "Not run.",
    ]
    assert kernel.value("(calls, 'logits' in globals())") == ([], False)


AGREED = {
    "convolutions": (
        "net = nn.Sequential(nn.Conv2d(3, 8, 3, stride=2, bias=False), nn.BatchNorm2d(8), nn.ReLU(),"
        " nn.MaxPool2d(2), nn.Flatten()); x = torch.randn(2, 3, 17, 17)",
        "y = net(x)",
    ),
    "transformer": (
        "layer = nn.TransformerEncoderLayer(16, 4, 32, batch_first=True); x = torch.randn(2, 5, 16)\n"
        "net = nn.TransformerEncoder(layer, 2)",
        "y = net(x)",
    ),
    "recurrent": ("net = nn.LSTM(4, 6, 2, bidirectional=True); x = torch.randn(5, 3, 4)", "y, _ = net(x)"),
    "embedding": ("net = nn.Embedding(10, 4); ids = torch.zeros(2, 7).long()", "y = net(ids) @ net.weight.T"),
    "parameters": (
        "weights = nn.ParameterList([torch.ones(3, 5), torch.ones(5, 7)])",
        "y = torch.ones(2, 3)\nfor weight in weights:\n    y = y @ weight\ny = y + 1",
    ),
    "private attribute": (
        "class Tile(nn.Module):\n    _times = 1\n    def forward(self, x):\n"
        "        return x.repeat(self._times)\nnet = Tile(); net._times = 3",
        "y = net(torch.ones(2))",
    ),
    "replaced head": (f"{NET}\n    net = Net(4); net.last = nn.Linear(4, 11)", "y = net(torch.ones(2, 8))"),
    "new instance": (NET, "y = Net(5).first(torch.ones(2, 8))"),
    "containers": (
        "batch = {'pair': (torch.ones(2, 3), torch.ones(3, 4))}",
        "a, b = batch['pair']\ny = a @ b",
    ),
    "array": ("import numpy as np; table = np.ones((6, 2), 'float32')", "y = torch.from_numpy(table).T"),
    "device": ("device, kind = torch.device('cpu'), torch.half", "y = torch.ones(2, dtype=kind).to(device)"),
    "loader": (
        "from torch.utils.data import DataLoader, TensorDataset\n"
        "loader = DataLoader(TensorDataset(torch.ones(12, 5), torch.ones(12)), batch_size=4, shuffle=True)",
        "for y, _ in loader:\n    pass",
    ),
    "functions": (
        "@torch.no_grad()\ndef pool(x):\n    return halve(x).mean(1)\ndef halve(x):\n    return x[..., ::2]",
        "y = pool(torch.ones(2, 3, 8))",
    ),
    "imported names": (
        "from torch import cat as glue\nfrom torch.nn import Linear",
        "y = Linear(2, 3)(glue([torch.ones(1, 2)] * 2))",
    ),
    "config": (
        "from dataclasses import dataclass\n@dataclass\nclass Config:\n    width: int = 4\n"
        "config = Config(6)",
        "y = torch.ones(config.width, Config().width)",
    ),
    "model in an object": (
        "class Learner:\n    def __init__(self):\n        self.net = nn.Linear(2, 5)\n"
        "    def predict(self, x):\n        return self.net(x)\nlearner = Learner()",
        "y = learner.predict(torch.ones(3, 2))",
    ),
    "changed class attribute": (
        "class Settings:\n    batch = 4\nSettings.batch = 9",
        "y = torch.ones(Settings.batch)",
    ),
    "old default": ("size = 3\ndef make(n=size):\n    return torch.ones(n)\nsize = 5", "y = make()"),
    "added method": (
        f"{NET}\n    def forward(self, x):\n        return self.first(x)\n"
        "    Net.forward = forward\n    net = Net(7)",
        "y = net(torch.ones(2, 8))",
    ),
    "subclass": (
        f"{NET}\n    class Wide(Net):\n        def forward(self, x):\n"
        "            return super().forward(x).repeat(1, 2)\n    net = Wide(4)",
        "y = net(torch.ones(2, 8))",
    ),
}

# Inference may say nothing here, but nothing wrong.
DOUBTFUL = {
    "hook": (
        "net = nn.Linear(2, 3); net.register_forward_hook(lambda m, i, out: out[:, :1])",
        "y = net(torch.ones(4, 2))",
    ),
    "hook inside": (
        "net = nn.Sequential(nn.Linear(2, 3)); net[0].register_forward_hook(lambda m, i, out: out[:, :1])",
        "y = net(torch.ones(4, 2))",
    ),
    "gap": ("net = nn.ModuleList([None, nn.Linear(2, 3), nn.Linear(2, 5)])", "y = net[1](torch.ones(2))"),
    "list subclass": (
        "class Sizes(list):\n    pass\nsizes = Sizes([2, 3]); sizes.name = 'a'",
        "y = torch.ones(len(sizes))",
    ),
    "own forward": ("net = nn.Linear(2, 3); net.forward = lambda x: x", "y = net(torch.ones(4, 2))"),
    "lazy": ("net = nn.Sequential(nn.LazyLinear(3), nn.ReLU())", "y = net(torch.ones(4, 2))"),
    "replaced weight": (
        "net = nn.Linear(2, 3, False); net.weight = nn.Parameter(torch.ones(5, 2))",
        "y = net(torch.ones(4, 2))",
    ),
    "replaced kernel": (
        "net = nn.Conv1d(3, 2, 1); net.weight.data = torch.ones(2, 1, 1)",
        "y = net(torch.ones(4, 1, 5))",
    ),
    "transform": (
        "def total(x):\n    return x.sum(0)\neach = torch.vmap(total)",
        "y = each(torch.ones(4, 2))",
    ),
    "closure": ("def make(n):\n    return lambda: torch.ones(n)\nn = 2; f = make(3)", "y = f()"),
    "collate": (
        "from torch.utils.data import DataLoader, TensorDataset\n"
        "loader = DataLoader(TensorDataset(torch.ones(8, 5)), batch_size=4, collate_fn=lambda rows: rows[0])",
        "for (y,) in loader:\n    pass",
    ),
    "shadowed builtin": ("len = lambda x: 7", "y = torch.ones(len([1]))"),
    "parametrized": (
        "net = nn.utils.parametrizations.weight_norm(nn.Linear(2, 3))",
        "y = net(torch.ones(4, 2))",
    ),
}


def real_and_inferred(kernel, before, body):
    kernel.run(textwrap.dedent(before))
    inferred = shape_of_y(kernel, body)
    kernel.run(body)
    return str(kernel.value("list(y.shape)")), inferred


@pytest.mark.parametrize("case", AGREED)
def test_inference_agrees_with_the_kernel(kernel, case):
    real, inferred = real_and_inferred(kernel, *AGREED[case])
    assert inferred == real


@pytest.mark.parametrize("case", DOUBTFUL)
def test_what_cannot_be_restated_is_never_wrong(kernel, case):
    real, inferred = real_and_inferred(kernel, *DOUBTFUL[case])
    assert inferred in (real, None)


def test_a_model_keeps_the_class_that_it_was_built_from(kernel):
    kernel.run(NET)
    kernel.run("old = Net(16)")
    kernel.run(NET.replace("self.last(self.act(self.first(x)))", "self.first(x)"))
    kernel.run("new = Net(16)")
    text = shapes(kernel, "x = torch.ones(2, 8)\na = old(x)\nb = new(x)\nc = Net(5)(x)").text
    assert re.findall(r"# [abc]: (.*)", text) == ["[2, 3]", "[2, 16]", "[2, 5]"]


def test_a_failure_in_an_earlier_cell_is_shown_on_the_call(kernel):
    label = kernel.run(NET).label
    kernel.run("model, x = Net(16), torch.randn(4, 7)")
    lines = shapes(kernel, "flat = x.flatten(1)\nlogits = model(flat)").text.split("\n")
    assert lines[1] == "logits = model(flat)"
    assert re.match(r"# error\[size-mismatch\]: `self.first` expects 8 features, but .* has 7", lines[2])
    assert lines[3].startswith(f"#   line 9 of {label}: it arises in")


def test_a_cell_that_defines_a_model_shows_its_inside(kernel):
    kernel.run("x = torch.randn(4, 8)")
    text = shapes(kernel, textwrap.dedent(NET) + "Net(16)(x)").text
    assert re.search(r"def forward\(self, x\): +# x: \[\w+, 8\]", text)


def test_markup_magics_and_broken_lines_are_only_shown(kernel):
    result = shapes(kernel, "!echo '<b>'\nx = torch.ones(2)\ny = (x +\n%time z = x[None]")
    assert "&lt;b&gt;" in result.html
    assert "x: [2]" in result.text


def test_the_kernel_is_left_as_it_was(kernel):
    kernel.run("import sys; sys.setrecursionlimit(2345)")
    shapes(kernel, "x = torch.ones(2)")
    assert kernel.value("sys.getrecursionlimit()") == 2345


def test_arguments_are_refused(kernel):
    assert "unrecognized arguments: x" in kernel.run("%%shapes x\ny = 1", status="error").text


def test_bad_settings_are_named(kernel):
    (settings := kernel.folder / "pyproject.toml").write_text("[tool.tensorsight]\nignore = 3\n")
    try:
        text = kernel.run("%%shapes\ny = 1", status="error").text
    finally:
        settings.unlink()
    assert text.startswith("UsageError") and "pyproject.toml" in text


def test_a_syntax_error_is_shown_under_its_line(kernel):
    lines = kernel.run("%%shapes\n\nx = torch.ones(2)\n%pwd\ny = (x +\nz = 1").text.split("\n")
    assert lines[lines.index("y = (x +") + 1] == "# SyntaxError: '(' was never closed"
    assert "[2]" in lines[1]
