"""A run that dies of a shape, dtype or device error."""

import pytest

from tests.accelerator.device import DEVICE_NAME
from tests.capture.scripts import watched

SCRIPT = """
class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.proj, self.table = nn.Linear(8, 8), nn.Embedding(4, 8)
        self.register_buffer("offset", torch.zeros(5))
    def forward(self, h):
        batch = {"h": h, "far": torch.ones(8, device="meta")}
        if self.fails:
            %s  # <-
        return h
net = mlp(Block())
def loss_of(x, step):
    net[1].fails = step == 4
    return net(x).mean()
train(net, loss_of)
"""


@pytest.mark.parametrize(
    ("line", "op", "layer", "operands"),
    [
        ("h + self.offset", "+", "1", ["h [6, 8] float32 cpu", "self.offset [5] float32 cpu"]),
        ("h.view(5, -1)", "h.view", "1", ["h [6, 8] float32 cpu"]),
        ("B, T, C = h.shape", None, "1", ["h [6, 8] float32 cpu"]),
        (
            "batch['h'] * batch['far']",
            "*",
            "1",
            ["batch['h'] [6, 8] float32 cpu", "batch['far'] [8] float32 meta"],
        ),
        (
            "self.proj(h.double())",
            "self.proj",
            "1.proj",
            ["input [6, 8] float64 cpu", "weight [8, 8] float32 cpu", "bias [8] float32 cpu"],
        ),
        ("h @ h[:, :3]", "@", "1", ["h [6, 8] float32 cpu", "h[:, :3] [6, 3] float32 cpu"]),
        ("h.t().view(h.size(0), 5)", "view", "1", ["h.t() [8, 6] float32 cpu"]),
        ("h.view(self.offset.size(0), -1)", "h.view", "1", ["h [6, 8] float32 cpu"]),
        (
            "torch.cat([h, h.t()], dim=1)",
            "torch.cat",
            "1",
            ["h [6, 8] float32 cpu", "h.t() [8, 6] float32 cpu"],
        ),
        ("h[0] = self.offset", "indexing", "1", ["h [6, 8] float32 cpu", "self.offset [5] float32 cpu"]),
    ],
)
def test_the_layer_the_line_and_the_operands_are_recorded(line, op, layer, operands):
    result = watched(SCRIPT % line, raises=True)
    crash = result.run.crash
    assert (crash.step, crash.op, crash.module) == (4, op, f"Sequential.{layer}")
    assert (crash.location.file, crash.location.line) == (str(result.path), result.line_of("# <-"))
    assert [f"{item.name} {list(item.shape)} {item.dtype} {item.device}" for item in crash.operands] == [
        item.replace("cpu", DEVICE_NAME) for item in operands
    ]
    assert crash.message == str(result.error)
    assert result.run.nan_source is None


def test_an_error_in_the_loss_names_its_arguments():
    script = """
        net, labels = mlp(), torch.zeros(5).long()
        logits = net(torch.randn(6, 4))
        F.cross_entropy(logits, labels)
    """
    crash = watched(script, raises=True).run.crash
    assert [(item.name, item.shape) for item in crash.operands] == [("logits", (6, 3)), ("labels", (5,))]


def test_an_error_that_is_not_about_tensors_is_left_alone():
    result = watched(SCRIPT % "batch['absent']", raises=True, health=False)
    assert (result.run.crash, result.stderr) == (None, "")
    assert result.run.status != "live"


def test_an_argument_of_an_argument_is_no_operand():
    script = """
        net, x, labels = mlp(), torch.randn(6, 4), torch.zeros(5).long()
        F.cross_entropy(net(x), labels)
    """
    crash = watched(script, raises=True).run.crash
    assert [(item.name, item.shape) for item in crash.operands] == [("input", (6, 3)), ("labels", (5,))]


def test_without_a_replay_a_computed_operand_is_known_only_by_its_variables():
    result = watched(SCRIPT % "h @ self.offset.flip(0)", raises=True, replay=False)
    crash = result.run.crash
    assert ([item.name for item in crash.operands], crash.made_from[0].name) == (["h"], "self.offset")
    assert "made from self.offset: [5]" in result.stderr


def test_a_replay_that_fails_in_another_way_counts_for_nothing():
    script = "import time\n" + SCRIPT % "h @ torch.ones(time.perf_counter_ns() % 10**6 + 9, 1)"
    crash = watched(script, raises=True, same=False).run.crash
    assert [item.name for item in crash.operands] == ["h"]


def test_an_error_that_the_program_catches_is_left_alone():
    script = """
        calls = []
        class Odd(nn.Module):
            def forward(self, h):
                print("called")
                return h @ h[:, :3] if len(calls) == 2 else h
        net = mlp(Odd())
        for step in range(5):
            calls.append(step)
            try:
                net(torch.randn(6, 4)).sum().backward()
            except RuntimeError as error:
                print(error)
    """
    result = watched(script, health=False)
    assert (result.run.crash, result.stderr) == (None, "")
