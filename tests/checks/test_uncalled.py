"""Code that nothing calls, where only what is wrong for all sizes can be reported."""

import pytest

from tests.checks.scripts import PRELUDE, diagnose

MODEL = """
class Tagger(nn.Module):
    def __init__(self, vocab, hidden=16):
        super().__init__()
        self.embed = nn.Embedding(vocab, hidden)
        self.up, self.out = nn.Linear(hidden, 2 * hidden), nn.Linear({width}, 3)

    def forward(self, {name}, mask=None):
        return self.out(self.up(self.embed({name})))
"""


@pytest.mark.parametrize("name", ["x", "input_ids", "tokens"])
@pytest.mark.parametrize(("width", "codes"), [("hidden", ["size-mismatch"]), ("2 * hidden", []), ("32", [])])
def test_layers_that_cannot_fit_are_found_whatever_the_input_is_called(name, width, codes):
    assert [each.code for each in diagnose(PRELUDE + MODEL.format(name=name, width=width))] == codes


@pytest.mark.parametrize(
    "use",
    [
        "F.pad(x, {})",
        "x.repeat({})",
        "x.expand({})",
        "x.view({})[:, 0, 0]",
        "torch.zeros({}).transpose(1, 2)",
        "nn.Unflatten(1, {})(x)[:, :, :, :, 0]",
        "F.conv2d(x, torch.randn({}))",
    ],
)
@pytest.mark.parametrize("parameter", ["shape", "input_size", "size: int | tuple"])
def test_a_setting_that_is_taken_for_a_size_may_be_a_tuple(use, parameter):
    name = parameter.partition(":")[0]
    code = f"""
class Net(nn.Module):
    def __init__(self, {parameter}):
        super().__init__()
        self.held = {name}

    def forward(self, x):
        B, C, H, W = x.shape
        return {use.format("self.held")}

def function(x, {parameter}):
    B, C, H, W = x.shape
    return {use.format(name)}
"""
    assert diagnose(PRELUDE + code) == []


def test_a_function_that_makes_its_own_tensors_is_checked():
    (found,) = diagnose(PRELUDE + "def test_sum():\n    torch.ones(2, 3) + torch.ones(4)\n")
    assert found.code == "broadcast-mismatch"


@pytest.mark.parametrize(
    "code",
    [
        "class Fuse(nn.Module):\n def forward(self, levels):\n  return levels[::-1]",
        "class Chunks(nn.Module):\n def forward(self, x, lengths=None):\n"
        "  return F.pad(torch.ceil(lengths / x.shape[0]), (1, 0))",
        "class Gain(nn.Module):\n def __init__(self, config):\n  super().__init__()\n"
        "  self.gain = nn.Parameter(torch.full((4,), config.start))",
        "class Unit(nn.Module):\n def __init__(self, image_size: int | tuple = 8):\n  super().__init__()\n"
        "  self.grid = torch.ones(3) / image_size",
    ],
)
def test_the_type_of_an_argument_that_is_made_up_proves_nothing(code):
    assert diagnose(PRELUDE + code) == []


@pytest.mark.parametrize(
    ("target", "codes"),
    [
        ("B, heads, T, C // heads", ["scrambled-reshape"]),
        ("B, heads, T, -1", ["scrambled-reshape"]),
        ("B, T, heads, -1", []),
        ("heads, B, T, C", []),
    ],
)
def test_a_reshape_is_judged_by_its_names_alone(target, codes):
    code = f"def split(x, heads: int):\n    B, T, C = x.shape\n    return x.view({target})"
    assert [each.code for each in diagnose(PRELUDE + code)] == codes
