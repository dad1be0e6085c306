"""On an accelerator the numbers come late. What is found must not depend on that."""

import pytest

from tests.capture.conftest import no_samples_by_time  # noqa: F401
from tests.capture.scripts import finds, watched

pytestmark = pytest.mark.usefixtures("no_samples_by_time")

ACCUMULATION = """
    net = mlp(nn.BatchNorm1d(8), nn.Dropout(0.2))
    optimizer = torch.optim.AdamW(net.parameters())
    def closure():
        for batch in range(4):
            gate, out = float((step, batch) != (8, {batch})), net(torch.randn(6, 4))
            ({loss}).backward()  # <-
            reached.append((step, batch))
    reached = []
    for step in range(10):
        optimizer.zero_grad()
        {update}
"""
PLAIN = "closure(); nn.utils.clip_grad_norm_(net.parameters(), 1); optimizer.step()"


@pytest.mark.parametrize("batch", [0, 2, 3])
@pytest.mark.parametrize(
    "update", [PLAIN, "optimizer.step(closure)", "closure()\n        step == 8 or optimizer.step()"]
)
@pytest.mark.parametrize(
    ("loss", "op", "phase"),
    [
        ("(out.abs() * gate).log().mean()", "log", "forward"),
        ("(out.abs().sum() * gate).sqrt()", "sqrt", "backward"),
    ],
)
def test_any_micro_batch_is_replayed_before_the_update(batch, update, loss, op, phase):
    finds(ACCUMULATION.format(batch=batch, update=update, loss=loss), op, 8, phase)


def test_raise_still_raises_from_the_backward_of_the_micro_batch():
    source = ACCUMULATION.format(batch=1, update=PLAIN, loss="(out.abs() * gate).log().mean()")
    assert watched(source, on_nan="raise", same=False, raises=True).names["reached"][-1] == (8, 0)


@pytest.mark.parametrize("failing", [3, 38])
def test_a_call_without_gradients_is_judged_some_calls_later(failing):
    finds(
        f"""
        class Scaled(nn.Linear):
            def forward(self, x, gain):
                return super().forward(F.dropout(x)) / gain  # <-
        net = Scaled(4, 3)
        with torch.no_grad():
            for call in range(40):
                net(torch.randn(6, 4), call != {failing})
        """,
        "div", failing,
    )  # fmt: skip


@pytest.mark.parametrize("width", [8, 70_000])
@pytest.mark.parametrize("make", ["AdamW", "RMSprop"])
def test_a_late_update_that_makes_the_nan_keeps_its_op(width, make):
    source = watched(f"""
        net = nn.Linear(4, {width})
        optimizer = torch.optim.{make}(net.parameters(), foreach=False)
        def loss_of(x, step):
            optimizer.param_groups[0]["lr"] = nan if step == 8 else 0.01
            return net(x).square().mean()
        train(net, loss_of, 11, optimizer)
    """).run.nan_source
    assert (source.step, source.phase, source.reproduced) == (8, "optimizer", True)
    assert "the number nan" in source.cause


def test_a_late_edit_of_the_gradients_keeps_its_op():
    finds(
        """
        net = mlp()
        optimizer = torch.optim.AdamW(net.parameters())
        for step in range(11):
            optimizer.zero_grad()
            (net(torch.randn(6, 4)).square().mean() * (step != 8)).backward()
            for weight in net.parameters():
                weight.grad.div_(weight.grad.norm())  # <-
            optimizer.step()
        """,
        "div_", 8, "optimizer",
    )  # fmt: skip


def test_the_generator_of_a_second_device_is_replayed_and_restored():
    finds(
        """
        first = torch.empty(0).device
        second = torch.device(first.type, torch.get_device_module(first).device_count() - 1)
        class Split(nn.Module):
            def __init__(self):
                super().__init__()
                self.near, self.far = nn.Linear(4, 8), nn.Linear(8, 8).to(second)
            def forward(self, x, gate):
                h = F.dropout(self.far(self.near(x).to(second))).to(first)
                return ((h.square() + 1) * gate).sqrt() + h  # <-
        net = Split()
        train(net, lambda x, step: net(x, step != 5).mean())
        following = torch.rand(3, device=second)
        """,
        "sqrt", 5, "backward",
    )  # fmt: skip
