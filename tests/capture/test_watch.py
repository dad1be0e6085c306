"""`watch()` from code: its lifetime, and what it leaves behind."""

import gc
import io
import pickle
import threading
import weakref

import pytest
import torch
from torch import nn

import tensorsight
from tensorsight.trace import open_run
from tests.capture.scripts import quiet


def step(net):
    net(torch.ones(2, 4)).sum().backward()


def patched_functions():
    owners = (nn.Module, torch.autograd.Function, torch.autograd, torch.amp.GradScaler, torch.optim.Optimizer)
    return [dict(vars(owner)) for owner in owners]


def test_closing_leaves_torch_as_it_was():
    before = patched_functions()
    with tensorsight.watch() as watch:
        step(nn.Linear(4, 3))
    assert patched_functions() == before
    assert not torch.overrides.has_torch_function((torch.ones(1),))
    assert open_run(watch.run_folder).status == "finished"


def test_each_entry_is_a_new_run_and_an_inner_watch_joins_the_outer():
    net, watch, folders = nn.Linear(4, 3), tensorsight.watch(), []
    for steps in (1, 2):
        with watch:
            for _ in range(steps):
                with tensorsight.watch() as inner:
                    step(net)
                assert inner.run_folder == watch.run_folder
        folders.append(watch.run_folder)
    assert [open_run(folder).steps for folder in folders] == [1, 2]


def test_a_watch_that_was_left_open_is_ended_by_the_next():
    first = tensorsight.watch()
    second = tensorsight.watch()
    assert [open_run(watch.run_folder).status for watch in (first, second)] == ["finished", "live"]
    second.close()
    second.close()


def test_the_trace_is_readable_while_the_run_goes_on():
    with tensorsight.watch() as watch:
        step(nn.Linear(4, 3))
        run, pause = open_run(watch.run_folder), threading.Event()
        for _ in range(200):
            if list(run.samples()):
                break
            pause.wait(0.05)
        assert run.status == "live"
        assert next(run.samples()).layers[0].outputs[0].shape == (2, 3)


def test_a_watched_model_pickles_to_the_same_bytes():
    net = nn.Sequential(nn.Linear(4, 3))
    before = pickle.dumps(net)
    with tensorsight.watch(net):
        out = net(torch.ones(2, 4))
        torch.save(out, io.BytesIO())
        assert pickle.dumps(net) == before


def test_the_users_modes_and_default_devices_come_and_go_as_ever():
    result = quiet("""
        class Doubling(torch.overrides.TorchFunctionMode):
            def __torch_function__(self, func, types, args=(), kwargs=None):
                result = func(*args, **(kwargs or {}))
                return result * 2 if func is torch.ones else result
        net, seen = nn.Identity(), []
        def look():
            seen.append(torch.ones(1).device.type)
            net(torch.ones(1))
        with torch.device("meta"):
            look()
        look()
        torch.set_default_device("meta")
        look()
        torch.set_default_device(None)
        with Doubling():
            look()
        one = torch.ones(1)
    """)
    assert result.names["seen"] == ["meta", result.names["DEVICE"], "meta", "cpu"]


@pytest.mark.parametrize("trains", [True, False])
def test_a_deleted_model_and_its_outputs_are_freed_at_once(trains):
    gc.disable()
    try:
        with tensorsight.watch(), torch.set_grad_enabled(trains):
            net = nn.Sequential(nn.Linear(4, 3))
            out = net(torch.ones(2, 4))
            if trains:
                out.sum().backward()
            references = [weakref.ref(item) for item in (net, net[0].weight, out)]
            del net, out
            assert [reference() for reference in references] == [None] * 3
    finally:
        gc.enable()


@pytest.mark.parametrize(
    ("body", "steps"),
    [
        ("train(net, lambda x, step: net(x).sum(), steps=5)", 5),
        ("for _ in range(4): (net(torch.ones(1, 4)) + net(torch.ones(1, 4))).sum().backward()", 4),
        ("with torch.no_grad(): [net(torch.ones(1, 4)) for _ in range(3)]", 3),
        (
            "job = Thread(target=train, args=(net, lambda x, _: net(x).sum())); job.start(); job.join()",
            7,
        ),
    ],
)
def test_steps_are_updates_or_backwards_or_calls(body, steps):
    assert quiet(f"from threading import Thread\nnet = mlp()\n{body}").run.steps == steps
