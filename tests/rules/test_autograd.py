"""Random graphs with changes in place and repeated backward passes, judged by torch."""

import contextlib
import random

import torch
import torch.nn.functional as F

from tests.rules.bridge import Following, Judge

STEPS = [
    lambda a, b: a + b, lambda a, b: a * b, lambda a, b: a @ b, lambda a, b: a * 2, F.linear,
    lambda a, b: a.relu(), lambda a, b: a.tanh(), lambda a, b: a.sigmoid(), lambda a, b: a.softmax(-1),
    lambda a, b: a.exp(), lambda a, b: a.sin(), lambda a, b: a.abs(), lambda a, b: a.square(),
    lambda a, b: F.gelu(a), lambda a, b: F.layer_norm(a, (3,)), lambda a, b: a.t(), lambda a, b: a.clone(),
    lambda a, b: a.detach(), lambda a, b: a.contiguous(), lambda a, b: a.float(),
    lambda a, b: F.dropout(a, training=False), lambda a, b: F.conv1d(a, b.unsqueeze(-1)),
    lambda a, b: torch.mm(a, b), lambda a, b: a.reshape(3, 3), lambda a, b: a.add_(b.clone()),
    lambda a, b: a.add_(1), lambda a, b: a.mul_(b.clone()), lambda a, b: F.relu(a, inplace=True),
    lambda a, b: a.sigmoid_(), lambda a, b: a.zero_(), lambda a, b: a.__setitem__(0, 1) or a,
    torch.no_grad()(lambda a, b: a.add_(1)),
]  # fmt: skip


def run_program(seed):
    rng, view = random.Random(seed), Following()
    judge = Judge(lambda: [view])
    with contextlib.suppress(RuntimeError), judge:
        tensors = [torch.ones(3, 3, requires_grad=True) + 1 for _ in range(2)] + [torch.ones(3, 3)]
        for _ in range(2):
            for _ in range(rng.randint(1, 4)):
                tensors.append(rng.choice(STEPS)(rng.choice(tensors[-2:]), rng.choice(tensors)))
            tensors[-1].sum().backward(retain_graph=rng.random() < 0.3)
    return judge


def test_backward_is_refused_only_where_torch_refuses_it():
    judges = [run_program(seed) for seed in range(1200)]
    faults = [f"seed {seed}: {fault}" for seed, judge in enumerate(judges) for fault in judge.faults]
    assert not faults, "\n".join(faults)
    caught = [problem.code for judge in judges for problem in judge.caught]
    assert {"backward-twice", "inplace-breaks-backward", "backward-without-grad"} <= set(caught)
    assert len(caught) > 3 * sum(len(judge.missed) for judge in judges)
