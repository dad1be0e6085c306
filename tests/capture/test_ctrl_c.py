"""A Ctrl-C may come anywhere in our code, and the program may go on after it, as a notebook does."""

import _thread
import inspect
import itertools
import operator
import signal
import sys
import threading

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import tensorsight
from tensorsight.capture.frames import is_ours
from tensorsight.trace import open_run

pytestmark = pytest.mark.usefixtures("no_samples_by_time")

STRIDE = 17  # between the places that are tried. At 1 it takes minutes


@pytest.fixture
def usual_handler():
    """A shell starts a background job with SIGINT ignored."""
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, earlier)


@pytest.mark.usefixtures("usual_handler")
@pytest.mark.parametrize("name", ["model", "optimizer", "batch", "output"])
@pytest.mark.parametrize("trains", [True, False])
def test_ctrl_c_is_not_lost_when_something_is_freed_just_then(name, trains):
    own = {"model": nn.Linear(4, 3), "batch": torch.from_numpy(np.ones((2, 4), np.float32))}
    own["optimizer"] = torch.optim.SGD(own["model"].parameters(), 0.01)
    with tensorsight.watch():
        for _ in range(2):
            own["model"](own["batch"]).sum().backward()
            own["optimizer"].step()
        with torch.set_grad_enabled(trains):
            own["output"] = own["model"](own["batch"])
        dying = [own.pop(name)]
        with pytest.raises(KeyboardInterrupt):
            list(map(operator.call, [_thread.interrupt_main, dying.clear]))  # no Python runs between the two


def interrupting(at):
    """A profile function that raises at one of the places where Python handles signals."""
    places = itertools.count()

    def profile(frame, event, argument):
        code = frame.f_code
        is_place = event == "c_return" or (event == "call" and not code.co_flags & inspect.CO_GENERATOR)
        is_wanted = is_ours(code.co_filename) or code.co_filename == threading.__file__
        if is_place and is_wanted and next(places) == at:
            raise KeyboardInterrupt

    return profile, places


@pytest.mark.parametrize(
    ("sample_every", "steps_between"), [(None, 100), (None, 1), (1, 1)], ids=["routine", "taped", "sampled"]
)
def test_ctrl_c_anywhere_in_a_step(sample_every, steps_between, capsys):
    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4))
    optimizer, values = torch.optim.SGD(model.parameters(), 1e-6), np.eye(4, dtype=np.float32)

    def step():
        optimizer.zero_grad()
        F.cross_entropy(model(torch.from_numpy(values)), torch.arange(4)).backward()
        optimizer.step()

    with tensorsight.watch(sample_every=sample_every) as watch:
        for at in itertools.count(0, STRIDE):
            for _ in range(steps_between):
                step()
            profile, places = interrupting(at)
            try:
                sys.setprofile(profile)
                step()
            except KeyboardInterrupt:
                pass
            else:
                assert next(places) <= at, "it was lost"
                break
            finally:
                sys.setprofile(None)
            assert torch.is_grad_enabled() and not torch.is_anomaly_enabled(), at
            with torch.device("meta"):
                assert torch.ones(1).is_meta, at
        values[0, 0] = np.nan
        step()
    run = open_run(watch.run_folder)
    assert at > 100 and "stopped watching" not in capsys.readouterr().err
    assert (run.status, list(run.findings), run.nan_source.phase) == ("finished", [], "input")
