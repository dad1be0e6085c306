"""Values that pass through what a dispatch mode cannot follow: a pointer, float8, and atomics' noise."""

import pytest

from tests.capture.scripts import finds

KERNEL = """
    def launch(function, x, allocate):
        result = allocate(x)
        with torch._C._DisableTorchDispatch():  # as a kernel writes, through a pointer
            result.detach().copy_(function(x.detach()))
        return result
    class Kernel(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            return launch({forward}, x, {allocate})
        @staticmethod
        def backward(context, gradient):
            return launch({backward}, gradient, torch.empty_like)
    class Net(nn.Linear):
        def forward(self, x):
            h = (super().forward(x).abs() + 1) * ({gate}).sqrt()  # the gate
            return Kernel.apply(h).tanh()  # the kernel
    net = Net(4, 3)
    def loss_of(x, step):
        global sign
        sign = -1.0 if step == 5 else 1.0
        return net(x).mean()
    train(net, loss_of, 6)
"""
PARTS = {
    "forward": "torch.neg",
    "backward": "torch.neg",
    "allocate": "torch.empty_like",
    "gate": "torch.ones(())",
}
FAULTY = "lambda x: (x.abs() * sign).sqrt()"


@pytest.mark.parametrize("allocate", ["torch.empty_like", "torch.zeros_like"])
def test_a_nan_that_passes_through_a_kernel(allocate):
    source = KERNEL.format_map(PARTS | {"allocate": allocate, "gate": "torch.full((), sign)"})
    finds(source, "sqrt", 5, at="# the gate")


@pytest.mark.parametrize("allocate", ["torch.empty_like", "torch.zeros_like", "torch.Tensor.detach"])
def test_a_nan_that_is_born_in_a_kernel(allocate):
    source = KERNEL.format_map(PARTS | {"allocate": allocate, "forward": FAULTY})
    finds(source, "Kernel", 5, cause="in code that torch cannot see", at="# the kernel")


def test_a_nan_that_is_born_in_a_kernels_backward():
    finds(KERNEL.format_map(PARTS | {"backward": FAULTY}), "KernelBackward", 5, "backward", at="# the kernel")


@pytest.mark.parametrize(
    ("value", "op", "at"), [("-1.0", "sqrt", "# the gate"), ("1e12", "to", "# the cast")]
)
def test_float8(value, op, at):
    finds(
        f"""
        class Net(nn.Linear):
            def forward(self, x, gate):
                h = super().forward(x) * gate.sqrt()  # the gate
                h = h.to(torch.float8_e5m2)  # the cast
                return h.T.float()
        net = Net(4, 3)
        train(net, lambda x, step: net(x, torch.full((), {value} if step == 5 else 1.0)).mean())
        """,
        op, 5, at=at,
    )  # fmt: skip


def test_a_side_loss_behind_noise_of_one_bfloat16_ulp():
    finds(
        """
        class Net(nn.Linear):
            def forward(self, x, gate):
                is_replay = torch.utils._python_dispatch._get_current_dispatch_mode() is not None
                h = super().forward(x) * (1 + 2**-8 * is_replay)
                self.side = (h.square() * gate).sqrt().mean()  # <-
                return h
        net = Net(4, 3)
        train(net, lambda x, step: net(x, torch.arange(3) + (step != 5)).square().mean() + net.side)
        del net.side
        """,
        "sqrt", 5, "backward",
    )  # fmt: skip


@pytest.mark.parametrize(
    "step",
    [
        "net(x, gate).mean().backward()",
        "out = net(x, gate); out.sum().backward(retain_graph=True); out.mean().backward(); optimizer.step()",
        "torch.autograd.grad(net(x, gate).mean(), list(net.parameters()))",
    ],
)
def test_a_default_device(step):
    finds(
        f"""
        class Net(nn.Linear):
            def forward(self, x, gate):
                return (super().forward(x) + torch.arange(self.out_features)) * gate.log()  # <-
        earlier = torch.get_default_device()
        torch.set_default_device(earlier)
        net = Net(4, 3)
        optimizer = torch.optim.SGD(net.parameters()) if {"optimizer" in step} else None
        for step in range(6):
            x, gate = torch.randn(6, 4), torch.full((), -1.0 if step == 5 else 2.0)
            {step}
        torch.set_default_device(None)
        """,
        "log", 5,
    )  # fmt: skip
