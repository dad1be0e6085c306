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
            [
                "h [6, 8] float32 cpu",
                "input [6, 8] float64 cpu",
                "weight [8, 8] float32 cpu",
                "bias [8] float32 cpu",
            ],
        ),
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
