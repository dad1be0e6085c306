"""What the trace says about each layer, against values computed from the same tensors."""

import math

import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

import tensorsight
from tensorsight.capture import readings
from tensorsight.trace import open_run
from tests.accelerator.device import DEVICE_NAME
from tests.capture.scripts import quiet, watched

NET = """
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.act, self.last = nn.Linear(4, 8), nn.ReLU(inplace=True), nn.Linear(8, 3).double()
    def forward(self, x):  # defined
        hidden = self.first(x)  # first
        self.before = hidden.detach().clone()
        out = self.last(self.act(hidden).double())  # last
        return {"out": out, "note": None}
net, x = Net(), torch.randn(6, 4)
out = net(x=x)["out"]  # root
out.retain_grad()
loss = out.square().mean()
loss.backward()
"""


def rows(run, step=0):
    sample = [sample for sample in run.samples() if sample.step == step][-1]
    return {run.layers()[row.layer].name: row for row in sample.layers}


def layers(run):
    return {layer.name: layer for layer in run.layers().values()}


def test_forward_has_shapes_dtypes_devices_and_ranges():
    result = quiet(NET)
    seen = rows(result.run)
    assert list(seen) == ["Net", "first", "act", "last"]
    assert [info.shape for info in seen["Net"].inputs] == [(6, 4)]
    for name, tensor in (("first", result.names["net"].before), ("Net", result.names["out"].detach())):
        (info,) = seen[name].outputs
        assert (info.shape, f"torch.{info.dtype}", info.device) == (
            tensor.shape,
            str(tensor.dtype),
            DEVICE_NAME,
        )
        assert (info.min, info.max) == pytest.approx((tensor.min().item(), tensor.max().item()), rel=1e-4)
        assert (seen[name].forward, seen[name].backward) == ("ok", "ok")
    assert seen["act"].outputs[0].min == 0


def test_backward_has_the_gradients_of_outputs_and_weights():
    result = quiet(NET)
    seen, net, gradient = rows(result.run), result.names["net"], result.names["out"].grad
    info = seen["last"].output_grad
    assert (info.shape, info.dtype, info.device) == ((6, 3), "float64", DEVICE_NAME)
    assert (info.min, info.max) == pytest.approx((gradient.min().item(), gradient.max().item()), rel=1e-4)
    assert seen["last"].output_grad_norm == pytest.approx(gradient.norm().item(), rel=1e-4)
    before_relu = (gradient @ net.last.weight) * (net.before > 0)
    assert seen["first"].output_grad_norm == pytest.approx(before_relu.norm().item(), rel=1e-4)
    for name, module in (("Net", net), ("first", net.first)):
        norm = math.hypot(*(weight.grad.norm() for weight in module.parameters()))
        assert seen[name].grad_norm == pytest.approx(norm, rel=1e-4)
    assert seen["act"].grad_norm is None
    (point,) = result.run.points()
    assert point.loss == pytest.approx(result.names["loss"].item(), rel=1e-4)
    assert point.grad_norm == pytest.approx(seen["Net"].grad_norm)


def test_a_layer_knows_the_line_that_calls_it():
    result = quiet(NET)
    known = layers(result.run)
    for name, marker in (("Net", "# root"), ("first", "# first"), ("act", "# last")):
        assert (known[name].called.file, known[name].called.line) == (
            str(result.path),
            result.line_of(marker),
        )
    assert known["Net"].defined.line == result.line_of("# defined")
    assert (known["first"].cls, known["first"].parameters, known["Net"].parameters) == ("Linear", 40, 67)
    assert known["first"].parent == known["Net"].id


@pytest.mark.parametrize(
    ("expression", "states"),
    [
        ("h / 0", [("ok", "nan"), ("inf", "nan")]),
        ("h * nan", [("ok", "nan"), ("nan", "nan")]),
        ("(h * 0).sqrt()", [("ok", "nan"), ("ok", "ok")]),
    ],
)
def test_nan_and_inf_are_told_apart_in_both_directions(expression, states):
    run = watched(f"""
        class Fault(nn.Module):
            def forward(self, h):
                return {expression}
        net = mlp(Fault())
        train(net, lambda x, step: net(x).square().mean(), steps=1)
    """).run
    seen = rows(run)
    assert [(seen[name].forward, seen[name].backward) for name in ("Sequential.0", "Sequential.1")] == states


def test_gradients_are_reported_without_the_loss_scale():
    result = quiet("""
        net, scaler = mlp(), torch.amp.GradScaler(DEVICE, 1024.0)
        scaler.scale(net(torch.randn(6, 4)).sum()).backward()
    """)
    row = rows(result.run)["Sequential"]
    assert (row.output_grad.max, row.output_grad_norm) == pytest.approx((1, 18**0.5), rel=1e-4)
    assert result.run.points()[0].grad_norm == pytest.approx(row.grad_norm)


def test_a_reused_layer_counts_its_calls_but_not_a_checkpoints_recomputation():
    run = quiet("""
        cell = nn.Linear(4, 4)
        net = nn.Sequential(cell, cell, cell)
        checkpoint(net, torch.randn(6, 4), use_reentrant=False).sum().backward()
    """).run
    assert rows(run)["Sequential.0"].calls == 3


def test_modules_made_anew_on_every_step_do_not_pile_up():
    run = quiet("""
        net = mlp()
        train(net, lambda x, step: nn.MSELoss()(nn.Tanh()(net(x)), x[:, :3]), steps=20)
    """).run
    assert sorted(layers(run)) == ["MSELoss", "Sequential", "Sequential.0", "Sequential.1", "Tanh"]
    assert run.steps == 20


def test_watching_one_model_leaves_the_others_out():
    student, teacher = nn.Linear(4, 3), nn.Sequential(nn.Linear(4, 3))
    with tensorsight.watch(student) as watch:
        (student(torch.ones(2, 4)) - teacher(torch.ones(2, 4))).sum().backward()
    assert list(rows(open_run(watch.run_folder))) == ["Linear"]


def test_a_step_is_read_back_in_one_go_however_many_layers_it_has(monkeypatch):
    def reads_of_third_step(depth):
        reads = []
        net = nn.Sequential(*[nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4)) for _ in range(depth)])
        with tensorsight.watch() as watch, monkeypatch.context() as patch:
            for _ in range(2):  # the health checks read a little in these
                net(torch.randn(6, 4)).sum().backward()
            patch.setattr(torch.Tensor, "is_cpu", False, raising=False)  # else there is no transfer
            patch.setattr(
                "tensorsight.capture.sampler.distributions", lambda layers: {}
            )  # the host's own work
            for name in ("item", "tolist", "cpu", "numpy", "__bool__", "__float__", "__int__"):
                original = getattr(torch.Tensor, name)
                patch.setattr(torch.Tensor, name, lambda self, f=original: reads.append(f) or f(self))
            net(torch.randn(6, 4)).sum().backward()
        assert len(rows(open_run(watch.run_folder), 2)) == 3 * depth + 1
        return len(reads)

    assert reads_of_third_step(1) == reads_of_third_step(12) == 1


def test_the_users_dispatch_mode_sees_only_the_users_ops():
    class Count(TorchDispatchMode):
        def __init__(self):
            super().__init__()
            self.ops = []

        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            self.ops.append(func)
            return func(*args, **(kwargs or {}))

    def ops():
        net = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4))
        with Count() as count:
            net(torch.ones(6, 4)).sum().backward()
            torch.optim.SGD(net.parameters()).step()
        return count.ops

    unwatched = ops()
    with tensorsight.watch():
        assert ops() == unwatched


def test_a_range_neither_overflows_nor_misses_a_nan_in_a_strided_tensor():
    large = torch.full((300, 4), 60_000.0, dtype=torch.float16)
    holed = torch.zeros(5, 4, 3).permute(2, 0, 1)[:, ::2]
    holed[2, 2, 3] = math.nan
    ranges = [readings.range_of(large), readings.range_of(holed)]
    readings.read(ranges)
    assert [readings.state_of(*reading.values) for reading in ranges] == ["ok", "nan"]


def test_no_record_holds_what_may_be_a_credential():
    run = quiet("""
        class Net(nn.Linear):
            def __init__(self, api_key):
                super().__init__(4, 3)
                self.api_key, self.mode = api_key, "plain"
            def forward(self, x):
                return super().forward(x)
        model = Net("abc" + "123xyz")
        train(model, lambda x, step: model(x).square().mean())
    """).run
    assert run.layers()[0].settings["mode"] == "plain"
    assert not any("abc123xyz" in file.read_text() for file in run.folder.iterdir())
