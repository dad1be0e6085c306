"""`on_nan` and `save_batch`."""

import bdb
import os
import subprocess
import sys

import pytest
import torch

import tensorsight
from tests.capture.scripts import PRELUDE, finds, watched

LOOP = """
net = mlp(nn.BatchNorm1d(8))
optimizer = torch.optim.AdamW(net.parameters(), lr=0.01)
batches = torch.randn(8, 6, 4)
batches[3, 0, 0] = batches[6, 1, 1] = nan
for step, x in enumerate(batches):
    if step in LEFT_OUT:
        continue
    def closure():
        optimizer.zero_grad()
        loss = F.mse_loss(net(x), torch.full((6, 3), 0.5))
        loss.backward()
        return loss
    UPDATE
"""
UPDATES = {
    "plain": "closure(); optimizer.step(); norm = net[0].weight.grad.norm()",
    "closure": "optimizer.step(closure)",
    "by hand": "closure(); [weight.data.sub_(0.1 * weight.grad) for weight in net.parameters()]",
}


def loop(update="plain", left_out=()):
    script = LOOP.replace("LEFT_OUT", repr(left_out)).replace("UPDATE", UPDATES[update])
    return (
        script.replace("torch.optim.AdamW(net.parameters(), lr=0.01)", "net")
        if update == "by hand"
        else script
    )


def assert_same_weights(result, expected):
    states = [run.names["net"].state_dict() for run in (result, expected)]
    for state in states:
        del state["1.num_batches_tracked"]
    torch.testing.assert_close(*states, rtol=0, atol=0)


@pytest.mark.parametrize("update", UPDATES)
def test_raise_comes_before_the_weights_and_buffers_are_spoiled(update):
    result = watched(loop(update), on_nan="raise", same=False, raises=True)
    assert isinstance(result.error, tensorsight.NanError)
    assert result.error.source == result.run.nan_source
    assert "First NaN at step 3" in str(result.error)
    assert_same_weights(result, watched(loop(update, range(3, 8)), same=False))


@pytest.mark.parametrize("update", UPDATES)
def test_skip_trains_as_if_the_bad_batches_were_left_out(update):
    result = watched(loop(update), on_nan="skip", same=False)
    assert result.run.nan_source.step == 3
    assert result.stderr.count("First NaN") == 1
    assert_same_weights(result, watched(loop(update, (3, 6)), same=False))


def test_raise_undoes_an_update_that_made_the_nan():
    script = """
        net = mlp()
        before = copy.deepcopy(net)
        train(net, lambda x, step: net(x)[:, 0].mean(), optimizer=torch.optim.Adam(net.parameters(), eps=0))
    """
    names = watched(script, on_nan="raise", same=False, raises=True).names
    torch.testing.assert_close(names["net"].state_dict(), names["before"].state_dict(), rtol=0, atol=0)


def test_raise_in_inference_comes_from_the_model_call():
    script = """
        net = mlp()
        with torch.no_grad():
            for step in range(5):
                net(torch.full((2, 4), nan if step == 2 else 0.0))
    """
    assert watched(script, on_nan="raise", same=False, raises=True).names["step"] == 2


def test_the_saved_batch_has_the_inputs_and_the_targets():
    source = finds(loop().replace("0.5))", "0.5))  # <-"), None, 3, "input", save_batch=True)
    saved = torch.load(source.batch_file, weights_only=True)
    model, loss = saved["calls"]
    assert (saved["step"], model["name"], loss["name"]) == (3, "Sequential", "mse_loss")
    assert model["args"][0].isnan().nonzero().tolist() == [[0, 0]]
    assert model["args"][0].untyped_storage().nbytes() == 6 * 4 * 4  # not the whole data set
    assert loss["args"][0] is None
    assert torch.equal(loss["args"][1], torch.full((6, 3), 0.5))


DEBUGGED = """
class Root(nn.Module):
    def forward(self, h):
        shifted = h * 0 + self.offset
        return shifted.sqrt()
net = mlp(Root())
def loss_of(x, step):
    net[1].offset = 2.5 - step
    return net(x).mean()
train(net, loss_of, steps=5)
print("went on")
"""


def test_debug_stops_in_pdb_on_the_line_with_its_variables(tmp_path):
    (tmp_path / "train.py").write_text(PRELUDE + DEBUGGED)
    done = subprocess.run(
        [sys.executable, "-m", "tensorsight", "--on-nan", "debug", "train.py"],
        input="p 1, operands['input'].min().item(), shifted.shape, self.offset, result.isnan().all()\nc\n",
        cwd=tmp_path, env=os.environ | {"PYTHONBREAKPOINT": ""}, capture_output=True, text=True, timeout=300,
    )  # fmt: skip
    assert "-> return shifted.sqrt()" in done.stdout, done.stderr
    assert "(1, -0.5, torch.Size([6, 8]), -0.5, tensor(True))" in done.stdout
    assert done.stdout.endswith("went on\n")
    assert done.returncode == 0


def test_quitting_the_debugger_ends_the_run(monkeypatch):
    def quit_at_once():
        raise bdb.BdbQuit

    monkeypatch.setattr(sys, "breakpointhook", quit_at_once)
    result = watched(DEBUGGED, on_nan="debug", same=False, raises=True)
    assert isinstance(result.error, tensorsight.NanError)
