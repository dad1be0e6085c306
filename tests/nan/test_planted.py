"""Plants one fault after a random op, at a random step of a real model, and asks for it back."""

import contextlib
import io
import itertools
import os
import random
import sys
import types

import pytest
import torch
from torch.overrides import TorchFunctionMode

import tensorsight
from tensorsight.capture.frames import is_users
from tensorsight.trace import open_run

transformers = pytest.importorskip("transformers")

TRIALS = int(os.environ.get("TRIALS", 24))
FAULTS = [  # each on one line, which then claims to be the line of the op that it follows
    ("log", "forward", lambda x: x + (x.detach() * 0).log()),
    ("div", "forward", lambda x: x + x.detach() * 0 / 0),
    ("sqrt", "forward", lambda x: x + (-1 - x.abs()).sqrt()),
    ("exp", "forward", lambda x: x * (x.abs() + 100).exp()),
    ("sqrt", "backward", lambda x: x + (x - x.detach()).square().sqrt()),
]


class Planter(TorchFunctionMode):
    """Counts the ops of each forward that yield a differentiable tensor, and spoils the result of one."""

    def __init__(self, model):
        super().__init__()
        self.count, self.target, self.fault, self.place = 0, None, None, None
        model.register_forward_pre_hook(self._begin)
        model.register_forward_hook(self._end)

    def _begin(self, *_):
        self.count = 0
        self.__enter__()

    def _end(self, *_):
        self.__exit__(None, None, None)

    def __torch_function__(self, func, _types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if not (isinstance(result, torch.Tensor) and result.grad_fn and func.__name__ != "__get__"):
            return result
        frame = sys._getframe(1)
        while not is_users(frame.f_code.co_filename):
            frame = frame.f_back
        if "transformers" not in frame.f_code.co_filename:
            return result
        self.count += 1
        if self.count != self.target:
            return result
        self.place = frame.f_code.co_filename, frame.f_lineno
        code = self.fault.__code__.replace(co_filename=self.place[0], co_firstlineno=self.place[1])
        return types.FunctionType(code, globals())(result)


def tokens():
    ids = torch.randint(50, (2, 7))
    return {
        "input_ids": ids,
        "labels": ids,
        "attention_mask": (torch.arange(7) < torch.tensor([[7], [5]])).long(),
    }


def images():
    return {"pixel_values": torch.randn(3, 3, 32, 32), "labels": torch.randint(2, (3,))}


def gpt2():
    sizes = {"n_positions": 8, "n_embd": 16, "n_layer": 2, "n_head": 2, "bos_token_id": 0, "eos_token_id": 0}
    config = transformers.GPT2Config(vocab_size=50, attn_implementation="eager", **sizes)
    return transformers.GPT2LMHeadModel(config), tokens


def llama():
    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 4, "num_key_value_heads": 2}
    return transformers.LlamaForCausalLM(
        transformers.LlamaConfig(vocab_size=50, num_hidden_layers=2, **sizes)
    ), tokens


def resnet():
    config = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], layer_type="basic"
    )
    return transformers.ResNetForImageClassification(config), images


def trial(seed):
    """What was planted and what was found; None if a later op, such as a ReLU, swallowed the fault."""
    chance = random.Random(seed)
    torch.manual_seed(seed)
    model, batch = (gpt2, llama, resnet)[seed % 3]()
    planter, optimizer = Planter(model), torch.optim.AdamW(model.parameters())
    model(**batch())
    op, phase, planter.fault = chance.choice(FAULTS)
    target, failing_step = chance.randint(1, planter.count), chance.randrange(6)
    with contextlib.redirect_stderr(io.StringIO()), tensorsight.watch(observe=False) as watch:
        for step in range(failing_step + 1):
            planter.target = target if step == failing_step else None
            loss = model(**batch()).loss
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    source = open_run(watch.run_folder).nan_source
    if all(tensor.isfinite().all() for tensor in [loss, *model.state_dict().values()]):
        assert source is None
        return None
    found = source and (source.file, source.line, source.op, source.phase, source.step, source.reproduced)
    return (*planter.place, op, phase, failing_step, True), found


def test_planted_faults_are_found():
    outcomes = list(itertools.islice(filter(None, map(trial, range(2 * TRIALS))), TRIALS))
    assert len(outcomes) == TRIALS
    missed = [outcome for outcome in outcomes if outcome[0] != outcome[1]]
    print(f"found {TRIALS - len(missed)} of {TRIALS}")
    assert len(missed) <= TRIALS // 50, missed
