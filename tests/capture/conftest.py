import gc

import pytest
import torch

from tensorsight.sampling import budget, loop_end


@pytest.fixture(autouse=True)
def trace_folder(tmp_path, monkeypatch):
    folder = tmp_path / "traces"
    folder.mkdir()
    monkeypatch.setenv("TENSORSIGHT_DIR", str(folder))
    gc.freeze()  # a watch searches the heap for optimizers, and that of a test run is large
    yield folder
    gc.unfreeze()
    assert not torch.overrides.has_torch_function((torch.ones(1),)), "a function mode was left behind"


@pytest.fixture
def no_samples_by_time(monkeypatch):
    monkeypatch.setattr(budget, "MIN_SECONDS", 1e9)
    monkeypatch.setattr(budget, "MAX_SECONDS", 1e9)
    monkeypatch.setattr(loop_end.LoopEnd, "step_ended", lambda *arguments: None)
