"""Runs a training script twice in this process, unwatched and watched, and insists that nothing differs."""

import contextlib
import io
import os
import random
import tempfile
import textwrap
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import nn

import tensorsight
from tensorsight.trace import open_run
from tensorsight.trace.run import Run
from tests.accelerator.device import DEVICE

PRELUDE = """\
import copy, math, random
import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint
torch.manual_seed(0); random.seed(0); np.random.seed(0)
inf, nan, DEVICE = math.inf, math.nan, torch.empty(0).device.type

def mlp(*middle):
    return nn.Sequential(nn.Linear(4, 8), *middle, nn.Linear(8, 3))

def train(model, loss_of, steps=7, optimizer=None):
    optimizer = optimizer or torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    for step in range(steps):
        loss = loss_of(torch.randn(6, 4), step)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()  # the update in train
        print(repr(loss.item()))

"""


@dataclass
class Watched:
    run: Run
    stderr: str
    names: dict[str, Any]
    error: BaseException | None
    path: Path
    summary: list[str]  # the closing lines, which `stderr` is without

    def line_of(self, marker: str) -> int:
        return line_with(self.path, marker)


def line_with(path: Path, marker: str) -> int:
    (line,) = [at for at, text in enumerate(path.read_text().splitlines(), 1) if marker in text]
    return line


def _bits(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        if type(value) not in (torch.Tensor, nn.Parameter) or value.is_meta or value.is_nested:
            return type(value).__name__
        dense = (value.dequantize() if value.is_quantized else value.to_dense()).detach().resolve_conj().cpu()
        grad = _bits(value.grad) if value.is_leaf else None
        flat = dense.new_empty(dense.numel()).copy_(dense.flatten()).view(torch.uint8)
        return value.dtype, value.shape, flat.numpy().tobytes(), grad
    if isinstance(value, nn.Module):
        return _bits(
            {name: item for name, item in vars(value).items() if "hook" not in name and "dynamo" not in name}
        )
    if isinstance(value, torch.optim.Optimizer):
        return _bits(list(value.state.values()))
    if isinstance(value, torch.Generator):
        return _bits(value.get_state())
    if isinstance(value, dict):
        return {str(key): _bits(item) for key, item in value.items() if not str(key).startswith("__")}
    if isinstance(value, (list, tuple)):
        return [_bits(item) for item in value]
    return repr(value) if isinstance(value, (int, float, str)) else None


@contextlib.contextmanager
def _on_device():
    if DEVICE != "cpu":
        torch.set_default_device(DEVICE)
    try:
        yield
    finally:
        torch.set_default_device(None)


def _execute(path: Path, context: Any) -> tuple[dict[str, Any], BaseException | None, dict[str, Any]]:
    names: dict[str, Any] = {"__name__": "script"}
    error = None
    with contextlib.redirect_stdout(io.StringIO()) as stdout, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            with _on_device(), context:
                exec(compile(path.read_text(), str(path), "exec"), names)
        except (Exception, SystemExit) as caught:
            error = caught
    generators = torch.get_rng_state(), random.getstate()[1], np.random.get_state()[1].tolist()
    generators += (torch.get_device_module(DEVICE).get_rng_state(),) if DEVICE != "cpu" else ()
    outcome = {"stdout": stdout.getvalue(), "error": repr(error), "generators": _bits(generators)}
    return names, error, outcome | _bits(names)


def watched(source: str, *, same: bool = True, raises: bool = False, **options: Any) -> Watched:
    """With `same`, the output, the error and every tensor, module and generator must match bit for bit."""
    folder = Path(tempfile.mkdtemp(dir=os.environ["TENSORSIGHT_DIR"]))
    path = folder / "script.py"
    path.write_text(PRELUDE + textwrap.dedent(source))
    expected = _execute(path, contextlib.nullcontext())[2] if same else None
    with (
        contextlib.redirect_stderr(io.StringIO()) as stderr,
        mock.patch.dict(os.environ, TENSORSIGHT_DEBUG="1"),
    ):
        watch = tensorsight.watch(**options)
        names, error, outcome = _execute(path, watch)
    if error is not None and not raises:
        raise error
    assert (error is not None) == raises
    if expected is not None:
        changed = [name for name in expected | outcome if expected.get(name) != outcome.get(name)]
        assert not changed, f"watching changed {changed}\n{stderr.getvalue()}"
    said, start, closing = stderr.getvalue().partition("tensorsight: the trace is in ")
    return Watched(open_run(watch.run_folder), said, names, error, path, (start + closing).splitlines())


def finds(source: str, op: str | None, step: int, phase: str = "forward", cause: str = "", **options: Any):
    """The source must be reproduced on the line marked `# <-`, and be the only thing said."""
    marker = options.pop("at", "# <-")
    result = watched(source, **{"health": False} | options)
    found = result.run.nan_source
    assert found is not None, result.stderr
    where = found.file, found.line, found.op, found.step, found.phase, found.reproduced
    assert where == (str(result.path), result.line_of(marker), op, step, phase, True), result.stderr
    assert cause in found.cause
    assert result.stderr.count("tensorsight: ") == 1, result.stderr
    return found


def quiet(source: str, **options: Any) -> Watched:
    result = watched(source, **options)
    assert result.stderr == "", result.stderr
    assert result.run.nan_source is None
    return result
