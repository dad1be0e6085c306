"""Each layer's statistics, with torch's own as the judge."""

import math

import pytest
import torch

from tensorsight.capture.readings import range_of
from tensorsight.capture.subsample import stride_for, subsample
from tests.capture.scripts import quiet


def rows(result, step=None):
    layers = result.run.layers()
    return {layers[row.layer].name.split(".")[-1]: row for row in result.run.history().table(step).layers}


def moments(values):
    values = values.detach().cpu().double()
    values = values[values.isfinite()]
    wanted = values.mean(), values.std(correction=0), (values == 0).double().mean()
    return dict(zip(("output_mean", "output_std", "zero_share"), map(float, wanted), strict=True))


def assert_moments(row, values, **tolerance):
    wanted = moments(values)
    assert {name: row.metrics[name] for name in wanted} == pytest.approx(wanted, **tolerance or {"rel": 1e-4})


@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16", "float16"])
def test_a_small_layer_is_measured_exactly_before_an_op_overwrites_it(dtype):
    result = quiet(f"""
        net, x = mlp(nn.ReLU(inplace=True)).to(torch.{dtype}), torch.randn(50, 4).to(torch.{dtype}) * 300
        hidden = F.linear(x, net[0].weight, net[0].bias)
        net(x).float().mean().backward()
    """)
    found, hidden = rows(result), result.names["hidden"].detach().cpu()
    assert_moments(found["0"], hidden)
    assert_moments(found["1"], hidden.relu())
    histogram = found["0"].histogram
    assert histogram.exact and list(histogram.counts) == hidden.double().histc(16).tolist()
    assert [histogram.low, histogram.high] == pytest.approx(
        [hidden.min().item(), hidden.max().item()], rel=1e-4
    )
    weights = torch.cat([each.flatten().cpu().double() for each in result.names["net"].parameters()])
    assert found["Sequential"].metrics["weight_norm"] == pytest.approx(weights.norm().item(), rel=1e-4)
    assert found["1"].metrics.keys() == {"output_mean", "output_std", "zero_share", "saved_bytes"}


def test_only_bounded_outputs_have_a_saturated_share():
    result = quiet("""
        class Gate(nn.Module):
            def forward(self, x):
                return x.sigmoid()
        class Fan(nn.Sequential):
            def forward(self, x):
                return sum(layer(x) for layer in self)
        x = torch.randn(1000, requires_grad=True) * 4
        Fan(nn.Tanh(), Gate(), nn.ReLU6(), nn.Hardtanh(-2, 2), nn.GELU())(x).sum().backward()
    """)
    x = result.names["x"].detach().cpu()
    masks = x.tanh().abs() > 0.98, (x.sigmoid() - 0.5).abs() > 0.49, x > 5.94, x.abs() > 1.96
    shares = [row.value("saturated_share") for row in rows(result).values()]
    assert shares == [None, *(pytest.approx(mask.float().mean().item()) for mask in masks), None]


@pytest.mark.parametrize(
    "values",
    [
        "torch.randn(9, 9).masked_fill(torch.ones(9, 9).triu(1) > 0, -inf)",
        "torch.randn(100) * 1e30",
        "torch.randn(100) + 1e6",
        "torch.full((7,), 0.1, dtype=torch.float64)",
        "torch.randn(6, 8)[::2, 1:5].T",
        "torch.randn(6, 1).expand(6, 5)",
        "torch.tensor(3.0)",
    ],
)
def test_awkward_values(values):
    result = quiet(f"x = {values}; nn.Identity()(x)")
    assert_moments(rows(result)["Identity"], result.names["x"])


@pytest.mark.parametrize("values", ["torch.arange(4)", "torch.full((4,), -inf)", "torch.zeros(0)"])
def test_an_output_without_finite_floats_has_no_statistics(values):
    (row,) = rows(quiet(f"nn.Identity()({values})")).values()
    assert (row.metrics, row.histogram) == ({}, None)


def test_the_calls_of_a_layer_are_pooled_by_their_sizes():
    result = quiet("""
        class Twice(nn.Module):
            def __init__(self):
                super().__init__()
                self.act = nn.ReLU()
            def forward(self, large, small):
                return self.act(large).sum() + self.act(small).sum()
        large, small = torch.randn(300, 100), torch.randn(2000) + 5
        Twice()(large, small)
    """)
    both = torch.cat([result.names[name].flatten().cpu() for name in ("large", "small")]).relu()
    row = rows(result)["act"]
    assert_moments(row, both, abs=0.03)
    counts = torch.tensor(row.histogram.counts)
    wanted = both.histc(16, row.histogram.low, row.histogram.high) / len(both)
    assert not row.histogram.exact and (counts / counts.sum() - wanted).abs().max() < 0.03


@pytest.mark.parametrize(
    "shape", [(32, 64, 32, 32), (8, 1024, 768), (4096, 4095), (64, 255, 257), (128, 3, 7, 7), (4097, 2048)]
)
@pytest.mark.parametrize("limit", [256, 2048])
def test_a_subsample_spreads_over_every_axis(shape, limit):
    places = torch.arange(0, math.prod(shape), stride_for(shape, limit))
    assert limit / 3 < len(places) <= limit
    for size, indices in zip(shape, torch.unravel_index(places, shape), strict=True):
        assert abs(indices.double().mean() - (size - 1) / 2) < 0.06 * size
        assert len(indices.unique()) >= min(size, len(places)) / 4


def test_a_reading_on_the_cpu_keeps_no_tensor():
    reading = range_of(torch.tensor([3.0, -1.0, 2.0], device="cpu"))
    assert (reading.scalars, reading.values) == ((), [-1.0, 3.0])


def test_a_subsample_of_a_permuted_tensor_is_a_view():
    images = torch.randn(8, 16, 20, 20).to(memory_format=torch.channels_last)
    assert subsample(images, 256).data_ptr() == images.data_ptr()


UPDATED = """
    net = nn.Sequential(nn.Linear(4, {width}), nn.Linear({width}, {width}), nn.Linear({width}, {width}))
    net[2].weight = net[1].weight
    net.to(torch.{dtype})
    flat = lambda: nn.utils.parameters_to_vector(net.parameters()).detach().cpu().double()
    class Replacing(torch.optim.Optimizer):
        def step(self):
            for weight in self.param_groups[0]["params"]:
                weight.data = weight.data - 0.1 * weight.grad
    optimizer, wanted = {optimizer}, []
    def closure():
        optimizer.zero_grad()
        net(torch.randn(6, 4).to(torch.{dtype})).square().mean().backward()
    for step in range(9):
        before = flat()
        {step}
        wanted.append(((flat() - before).norm() / before.norm()).item())
"""
ADAM, STEP = "torch.optim.Adam(net.parameters())", "closure(); optimizer.step()"


@pytest.mark.parametrize(
    ("width", "dtype", "optimizer", "step", "error"),
    [
        (8, "float32", ADAM, STEP, 1e-4),
        (8, "bfloat16", ADAM, STEP, 1e-4),
        (8, "bfloat16", "torch.optim.SGD(net.parameters(), 1e-9)", STEP, 0),
        (8, "float32", ADAM, "optimizer.step(closure)", 1e-4),
        (8, "float32", "Replacing(net.parameters(), {})", STEP, 1e-4),
        (256, "float32", ADAM, STEP, 0.05),
    ],
)
def test_the_update_ratio_of_every_step_counts_a_tied_weight_once(width, dtype, optimizer, step, error):
    result = quiet(UPDATED.format(**locals()), sample_every=1, health=False)
    found = [rows(result, at)["Sequential"].metrics["update_ratio"] for at in range(9)]
    assert found == pytest.approx(result.names["wanted"], rel=error)


def test_two_optimizers_of_one_model_both_count():
    optimizer = "[torch.optim.Adam(net[0].parameters()), torch.optim.SGD(net[1:].parameters(), 0.1)]"
    step = "net(torch.randn(6, 4)).sum().backward(); [each.step() for each in optimizer]; net.zero_grad()"
    result = quiet(UPDATED.format(width=8, dtype="float32", **locals()), sample_every=2, health=False)
    found = [rows(result, at)["Sequential"].metrics["update_ratio"] for at in range(0, 18, 2)]
    assert found == pytest.approx(result.names["wanted"], rel=1e-4)


def test_frozen_and_zero_weights_have_no_update_ratio():
    result = quiet(
        """
        net = mlp(nn.Linear(8, 8, bias=False))
        net[0].requires_grad_(False), nn.init.zeros_(net[1].weight)
        train(net, lambda x, step: net(x).square().mean(), steps=1)
        """,
        health=False,
    )
    assert [name for name, row in rows(result).items() if "update_ratio" in row.metrics] == [
        "Sequential",
        "2",
    ]


def test_a_huge_table_on_the_cpu_has_its_norm_estimated(monkeypatch):
    monkeypatch.setattr("tensorsight.capture.sampler.MAX_HOST_WEIGHTS", 1000)
    result = quiet("net = nn.Embedding(3000, 256); net(torch.arange(4))")
    wanted = result.names["net"].weight.norm().item()
    assert rows(result)["Embedding"].metrics["weight_norm"] == pytest.approx(wanted, rel=0.01)


def test_deterministic_algorithms_are_no_obstacle():
    torch.use_deterministic_algorithms(True)
    try:
        result = quiet("net = mlp(nn.Tanh()); train(net, lambda x, step: net(x).square().mean(), steps=1)")
    finally:
        torch.use_deterministic_algorithms(False)
    assert sum(rows(result)["1"].histogram.counts) == 48
