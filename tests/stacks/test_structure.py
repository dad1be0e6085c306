"""What a step costs on an accelerator, counted on the CPU: readbacks, and kernels beside the step's own."""

import collections
import gc
import weakref

import pytest
import torch
from torch import nn
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.profiler import ProfilerActivity, profile

import tensorsight
from tensorsight import torch_private
from tensorsight.capture import measure, readings
from tensorsight.step import fast_path
from tensorsight.trace import open_run
from tests.benchmarks import workloads

pytestmark = pytest.mark.usefixtures("no_samples_by_time")
WARM_STEPS = 10  # past those that are always sampled, and those in which health is followed closely
# Each makes the host wait for an accelerator. `tolist` leaves no trace in a profile, and is counted apart.
WAITING = {"aten::item", "aten::_local_scalar_dense", "aten::nonzero", "aten::equal", "aten::is_nonzero"}
WITHOUT_KERNEL = {"aten::detach", "aten::resolve_conj", "aten::resolve_neg", "aten::permute"}
WITHOUT_KERNEL |= {"aten::as_strided", "aten::split_with_sizes"}


@pytest.fixture(autouse=True)
def as_on_an_accelerator(monkeypatch):
    """The CPU has nothing to wait for, and so reads and copies its tensors one by one."""
    monkeypatch.setattr(torch.Tensor, "is_cpu", False, raising=False)


def ops_of(step, monkeypatch):
    """The ops that are called from Python or autograd, and not by another op."""
    counts, tolist = collections.Counter(), torch.Tensor.tolist
    with monkeypatch.context() as patch, profile(activities=[ProfilerActivity.CPU]) as recorded:
        patch.setattr(torch.Tensor, "tolist", lambda tensor: counts.update(["tolist"]) or tolist(tensor))
        step()
    for event in recorded.events():
        is_inner = event.cpu_parent is not None and event.cpu_parent.name.startswith("aten::")
        if event.name.startswith("aten::") and not is_inner and event.name not in WITHOUT_KERNEL:
            counts["aten::clone" if event.name == "aten::copy_" else event.name] += 1
    return counts


def added_ops(workload, monkeypatch, step=None, **options):
    step = step or workload.on("cpu").step
    step()
    plain = ops_of(step, monkeypatch)
    with tensorsight.watch(**options):
        for _ in range(WARM_STEPS):
            step()
        return ops_of(step, monkeypatch) - plain


def small_transformer(depth, **settings):
    return workloads.transformer(16, 2, depth, 1024, 64, 8, **settings)


@pytest.mark.parametrize(
    "make",
    [lambda: small_transformer(1), lambda: small_transformer(6, autocast=torch.bfloat16), workloads.mlp],
    ids=["1 block", "6 blocks under autocast", "on the fast path"],
)
def test_an_unsampled_step_adds_three_ops_and_one_readback_whatever_the_depth(make, monkeypatch):
    added = added_ops(make(), monkeypatch)
    copies = {} if make is workloads.mlp else {"aten::clone": 1}  # the fast path spares even that
    assert added == {**copies, "aten::_foreach_norm": 1, "aten::stack": 1, "tolist": 1}


@pytest.mark.parametrize("on_fast_path", [False, True])
def test_buffers_add_one_copy_for_each_dtype_and_at_most_one_norm(on_fast_path, monkeypatch):
    if not on_fast_path:
        monkeypatch.setattr(fast_path, "MAX_ENTRIES", 0)
    added = added_ops(workloads.cnn(2), monkeypatch)
    assert added == {
        **({} if on_fast_path else {"aten::clone": 1}),
        "aten::_foreach_mul": 2,
        "aten::_foreach_norm": 1 if on_fast_path else 2,
        "aten::stack": 1,
        "tolist": 1,
    }


def test_a_sampled_step_still_has_one_readback_and_four_ops_a_layer(monkeypatch):
    monkeypatch.setattr("tensorsight.capture.sampler.distributions", lambda layers: {})  # the host's own work
    workload = small_transformer(3, autocast=torch.bfloat16)
    added = added_ops(workload, monkeypatch, sample_every=1)
    assert added["tolist"] == 1 and not WAITING & set(added)
    assert 10 < added.total() <= 4 * len(list(workload.model.modules())) + 25


def test_only_the_chosen_layers_cost_anything(monkeypatch):
    added = added_ops(small_transformer(3), monkeypatch, sample_every=1, layers="*.linear1")
    assert added["aten::aminmax"] == 2 * (3 + 1)  # forward and backward, with the model's own output


def test_a_grad_scaler_and_accumulation_have_one_readback_for_each_update(monkeypatch):
    workload, scaler = small_transformer(1).on("cpu"), torch.amp.GradScaler("cpu", init_scale=8.0)

    def step():
        workload.optimizer.zero_grad()
        for _ in range(3):
            scaler.scale(
                nn.functional.cross_entropy(workload.model(workload.inputs), workload.targets)
            ).backward()
        scaler.step(workload.optimizer)
        scaler.update()

    added = added_ops(workload, monkeypatch, step)
    assert added["tolist"] == 1 and not WAITING & set(added)


def test_fake_devices_are_each_read_once_and_never_mixed(monkeypatch):
    """Fake tensors refuse an op across devices, as real ones do."""
    transfers = []

    def tolist(vector):
        transfers.append((str(vector.device), vector.dtype))
        return [float(vector.device.index or 0)] * len(vector)

    monkeypatch.setattr(FakeTensor, "tolist", tolist)
    monkeypatch.setattr(torch_private, "has_own_dispatch", lambda tensor: False)
    monkeypatch.setattr(measure, "_has_memory", lambda tensor: True)
    homes = [
        ("cuda:0", torch.bfloat16),
        ("cuda:1", torch.float16),
        ("cuda:0", torch.float32),
        ("mps:0", torch.float16),
    ]
    with FakeTensorMode():
        tensors = [torch.empty(3, 5, device=device, dtype=dtype) for device, dtype in homes * 2]
        norms, ranges = readings.norms_of(tensors), [readings.range_of(tensor) for tensor in tensors]
        assert all(norm.dtype == torch.float32 for norm in norms.scalars)
        readings.read([norms, *ranges])
    assert sorted(transfers, key=str) == [
        ("cuda:0", torch.float64),
        ("cuda:1", torch.float64),
        ("mps:0", torch.float32),
    ]
    assert norms.values == [0, 1, 0, 0] * 2 and ranges[1].values == [1, 1]


def test_the_graph_of_a_step_ends_with_it():
    """Its nodes remember their CUDA stream, and would be used again by the next step."""
    workload = workloads.mlp(1).on("cpu")
    with tensorsight.watch():
        assert [weakref.ref(workload.step())() for _ in range(WARM_STEPS)] == [None] * WARM_STEPS


def test_the_cpu_reads_the_numbers_that_a_transfer_gives(monkeypatch):
    def numbers():
        torch.manual_seed(0)
        workload = workloads.cnn(2).on("cpu")
        with tensorsight.watch() as watch:
            for _ in range(6):
                workload.step()
        run = open_run(watch.run_folder)
        points = {(point.step, point.loss, point.grad_norm) for point in run.points()}
        return points, next(run.samples()).layers

    transferred = numbers()
    monkeypatch.delattr(torch.Tensor, "is_cpu")
    assert numbers() == transferred and len(transferred[0]) == 6


def test_no_mode_is_left_on_between_backward_and_the_update():
    workload, is_on = workloads.mlp(1).on("cpu"), []
    with tensorsight.watch():
        for _ in range(WARM_STEPS):
            workload.optimizer.zero_grad()
            workload.model(workload.inputs).sum().backward()
            is_on.append(torch.overrides.has_torch_function((workload.inputs,)))
            workload.optimizer.step()
    assert not any(is_on[4:])


@pytest.mark.parametrize("sample_every", [None, 7])
def test_nothing_piles_up(sample_every):
    workload = workloads.mlp(1, 8).on("cpu")

    def objects_after(steps):
        for step in range(steps):
            workload.inputs = torch.randn(32, 8)
            workload.step()
            with torch.set_grad_enabled(step % 40 == 0):
                if step % 20 == 0:
                    workload.model(workload.inputs).sum()
        gc.collect()
        ours = "tensorsight.nan", "tensorsight.step"
        return sum(
            type(item) is torch.Tensor or any(map(str(type(item)).count, ours)) for item in gc.get_objects()
        )

    with tensorsight.watch(sample_every=sample_every):
        assert abs(objects_after(80) - objects_after(400)) < 30
