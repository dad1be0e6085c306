"""Programs that run well unwatched, and that notice a reference, a frame or an exception too many."""

import signal

import numpy as np
import pytest
import torch
from torch import nn

import tensorsight
from tensorsight.capture import measure
from tensorsight.step.held import MAX_COPIES, Held
from tensorsight.step.step_check import StepCheck
from tests.capture.scripts import finds, quiet

pytestmark = pytest.mark.usefixtures("no_samples_by_time")


def test_the_profiler_with_stacks():
    quiet("""
        net = mlp()
        with torch.profiler.profile(with_stack=True, with_modules=True, profile_memory=True) as profile:
            train(net, lambda x, step: net(x).mean())
        print(sum(event.name() == "aten::addmm" for event in profile.profiler.kineto_results.events()))
    """)


@pytest.mark.parametrize(
    "swap",
    [
        "net.double().float()",
        "net.load_state_dict(copy.deepcopy(net.state_dict()))",
        "swap_tensors(net[0].weight, nn.Parameter(torch.ones(8, 4)))",
        "swap_tensors(net(torch.ones(4)).detach(), torch.ones(3))",
        "net(torch.ones(6, 4)); net.double().float()",
    ],
)
@pytest.mark.parametrize("steps", [1, 7])
def test_tensors_that_are_swapped(swap, steps, monkeypatch):
    monkeypatch.setattr(torch.__future__, "_swap_module_params_on_conversion", True)
    quiet(f"""
        from torch.utils import swap_tensors
        net = mlp(nn.BatchNorm1d(8)).eval()
        for _ in range(2):
            train(net, lambda x, step: net(x).mean(), {steps})
            {swap.replace("torch.ones(4)", "torch.ones(1, 4)")}
    """, ignore=["training-in-eval-mode"])  # fmt: skip


def test_tensors_are_swapped_after_a_watch_but_not_despite_the_users_own_reference():
    import weakref

    net = nn.Linear(4, 3)
    with tensorsight.watch():
        net(torch.ones(4)).sum().backward()
    torch.utils.swap_tensors(net.weight, nn.Parameter(torch.ones(3, 4)))
    own = weakref.ref(net.weight)
    with pytest.raises(RuntimeError, match="has weakref"):
        torch.utils.swap_tensors(own(), nn.Parameter(torch.ones(3, 4)))


ZERO_COPY = """
    import mmap
    class Net(nn.Linear):
        def forward(self, x):
            return super().forward(torch.as_tensor(x).view(-1, 4))
    net = Net(4, 4)
    optimizer = torch.optim.SGD(net.parameters(), 0.01)
    for step in range(9):
        block = mmap.mmap(-1, 4 * {elements})
        x = {view}
        x[1] = nan if step == {faulty} else 1
        {use}  # <-
        del x
        block.close()
"""
VIEWS = ["torch.from_numpy(np.frombuffer(block, np.float32))", "np.frombuffer(block, np.float32)"]
TRAINS = "net(x).sum().backward(); optimizer.step()"


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("elements", [32, 1 << 19])
@pytest.mark.parametrize(
    "use",
    [
        TRAINS,
        "F.mse_loss(net(torch.ones(len(x))), torch.as_tensor(x).view(-1, 4)).backward(); optimizer.step()",
        "torch.no_grad()(net)(x)",
        "torch.no_grad()(net)(torch.as_tensor(x).double().float())",
    ],
)
def test_a_zero_copy_batch_can_be_closed_after_its_step(view, elements, use):
    quiet(ZERO_COPY.format(view=view, elements=elements, use=use, faulty=None), health=False)


def test_a_zero_copy_data_set_is_not_copied_on_every_step():
    table = torch.from_numpy(np.ones((8, 4), np.float32))
    copies = [Held(table).copy is not None for _ in range(MAX_COPIES + 2)]
    assert copies == [True] * MAX_COPIES + [False] * 2


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("use", [TRAINS, "torch.no_grad()(net)(x)"])
def test_a_zero_copy_batch_is_still_replayed(view, use):
    source = ZERO_COPY.format(view=view, elements=32, use=use, faulty=7)
    finds(source, None, 7 if use == TRAINS else 0, "input")


def test_a_list_attribute_that_fills_up_is_recorded_as_it_was():
    run = quiet("""
        class Net(nn.Linear):
            def forward(self, x):
                self.features.append(x)
                return super().forward(x)
        net = Net(4, 3)
        net.features = []
        train(net, lambda x, step: net(x).mean())
    """).run
    assert [layer.settings["features"] for layer in run.layers().values()] == [[]]


def test_an_error_from_a_signal_handler_reaches_the_program(monkeypatch, capsys):
    def time_out(number, frame):
        raise TimeoutError

    monkeypatch.setattr(StepCheck, "after_backward", lambda *_: signal.raise_signal(signal.SIGUSR1))
    earlier = signal.signal(signal.SIGUSR1, time_out)
    try:
        with tensorsight.watch(), pytest.raises(TimeoutError):
            nn.Linear(4, 3)(torch.ones(4)).sum().backward()
    finally:
        signal.signal(signal.SIGUSR1, earlier)
    assert "stopped watching" not in capsys.readouterr().err


def peak_bytes(action):
    """Of torch's allocator, beyond what was in use before."""
    with torch.profiler.profile(profile_memory=True) as profile:
        action()
    events = [event for event in profile.profiler.kineto_results.events() if event.name() == "[memory]"]
    used = peak = 0
    for event in sorted(events, key=lambda event: event.start_ns()):
        used += event.nbytes()
        peak = max(peak, used)
    return peak


def test_a_replay_keeps_what_checkpointing_saves(capsys):
    class Deep(nn.Module):
        def __init__(self):
            super().__init__()
            self.gain = nn.Parameter(torch.ones(256))

        def block(self, x):
            for _ in range(3):
                x = x / (x.pow(2).mean(-1, keepdim=True) + 1e-5).sqrt()
            return x

        def forward(self, x):
            x = x * self.gain
            for _ in range(8):
                x = torch.utils.checkpoint.checkpoint(self.block, x, use_reentrant=False)
            return x

    def step():
        out = Deep()(torch.randn(512, 256))
        (out.mean() + (out[0, 0] * 0).sqrt()).backward()

    unwatched = peak_bytes(step)
    with tensorsight.watch():
        assert peak_bytes(step) < 1.3 * unwatched
    assert "sqrt got 1 zero, where its derivative is infinite" in capsys.readouterr().err


@pytest.mark.parametrize(
    "view", [lambda x: x, lambda x: x.transpose(0, 2), lambda x: x[:, ::2], torch.flatten]
)
def test_examining_a_tensor_takes_little_memory(view):
    whole = torch.arange(1 << 24, dtype=torch.float32).view(2, 2048, 4096)
    whole[0, 0, 0], whole[1, 4, :3], whole[:, :, 7] = torch.inf, -torch.inf, torch.nan
    tensor, found = view(whole), []
    assert peak_bytes(lambda: found.append(measure.examine(tensor))) < whole.nbytes / 8
    finite = tensor[tensor.isfinite()]
    counts = tensor.isnan().sum(), tensor.isinf().sum()
    assert (found[0].min, found[0].max, found[0].nan_count, found[0].inf_count) == (
        *finite.aminmax(),
        *counts,
    )
