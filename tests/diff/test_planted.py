"""Plants one small change at a random place in a real model, and asks `diff` for its layer."""

import contextlib
import io
import itertools
import os
import random
from typing import NamedTuple

import pytest
import torch
from torch.overrides import TorchFunctionMode

import tensorsight
from tensorsight.diff.compare import compare
from tensorsight.diff.sides import Side
from tensorsight.trace import open_run
from tests.nan.test_planted import gpt2, resnet

TRIALS = int(os.environ.get("TRIALS", "50"))
SIZE = 1e-3
OPS = {
    "scale": ("forward", lambda x: x * (1 + SIZE)),
    "shift": ("forward", lambda x: x + SIZE * x.detach().abs().mean()),
    "blur": ("forward", lambda x: x + SIZE * x.roll(1, 0)),
    "gradient": ("backward", lambda x: x + SIZE * (x - x.detach())),
}


class Planter(TorchFunctionMode):
    """Lists the layer of each op that yields a differentiable tensor, and changes the result of one."""

    def __init__(self, model):
        super().__init__()
        self.layers, self.running, self.target, self.change = [], [], None, None
        for name, module in model.named_modules():
            module.register_forward_pre_hook(
                lambda *_, name=name: self.running.append(name or type(model).__name__)
            )
            module.register_forward_hook(lambda *_: self.running.pop() and None)

    def __torch_function__(self, func, _types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        is_op = isinstance(result, torch.Tensor) and func.__name__ != "__get__"
        if is_op and self.running and result.grad_fn and result.dim():
            self.layers.append(self.running[-1])
            return self.change(result) if len(self.layers) - 1 == self.target else result
        return result


class Trained(NamedTuple):
    side: Side
    model: torch.nn.Module
    op_layers: list[str]
    gradients: list[list[torch.Tensor]]  # by step and layer


def train(make, steps, prepare=lambda *_: None):
    torch.manual_seed(0)
    model, batch = make()
    planter, optimizer, gradients = Planter(model), torch.optim.AdamW(model.parameters()), []
    with contextlib.redirect_stderr(io.StringIO()), tensorsight.watch(observe=False, health=False) as watch:
        for step in range(steps):
            planter.layers, planter.target, inputs = [], None, batch()
            prepare(step, model, planter)
            with planter:
                loss = model(**inputs).loss
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            own = [[item.grad.flatten() for item in part.parameters(False)] for part in model.modules()]
            gradients.append([torch.cat(items) for items in own if items])
    return Trained(Side(open_run(watch.run_folder)), model, planter.layers, gradients)


def trial(chance, make, plain):
    """The step, layer and phase of a change, and what `diff` finds.

    None if it moves no layer's gradient by more than rounding would, as a shift before a softmax does not.
    """
    model, op_layers = plain.model, plain.op_layers
    kind, step = chance.choice([*OPS, "weight"]), chance.choice([0, 0, 1, 2])
    if kind == "weight":
        name = chance.choice([name for name, _ in model.named_parameters()])
        expected = 0, name.rpartition(".")[0], "forward"
    else:
        target = chance.randrange(len(op_layers))
        expected = step, op_layers[target], OPS[kind][0]

    def prepare(now, model, planter):
        if kind == "weight" and now == 0:
            weight = model.get_parameter(name).data
            weight.view(-1)[chance.randrange(weight.numel())] += 0.01
        elif kind != "weight" and now == step:
            planter.target, planter.change = target, OPS[kind][1]

    changed = train(make, expected[0] + 1, prepare)
    pairs = zip(plain.gradients[expected[0]], changed.gradients[-1], strict=True)
    if kind != "weight" and all((a - b).norm() <= 1e-5 * a.norm() for a, b in pairs):
        return None
    first = compare(plain.side, changed.side).first
    return expected, first and (first.step, first.module, first.phase), kind


@pytest.mark.parametrize("make", [gpt2, resnet])
def test_equal_runs_do_not_differ(make):
    found = compare(train(make, 4).side, train(make, 4).side)
    assert (found.first, found.noise, found.changes, found.agreed) == (None, 0, [], [0, 1, 2, 3])


def test_planted_changes_are_found():
    chance = random.Random(os.environ.get("SEED", "0"))
    plain = {make: train(make, 3) for make in (gpt2, resnet)}
    trials = (trial(chance, make, plain[make]) for make in [gpt2, resnet] * TRIALS)
    outcomes = list(itertools.islice(filter(None, trials), TRIALS))
    missed = [outcome for outcome in outcomes if outcome[0] != outcome[1]]
    print(f"found {len(outcomes) - len(missed)} of {len(outcomes)}", *missed, sep="\n")
    assert len(outcomes) == TRIALS and len(missed) <= TRIALS // 25
