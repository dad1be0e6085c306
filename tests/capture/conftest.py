import pytest
import torch


@pytest.fixture(autouse=True)
def trace_folder(tmp_path, monkeypatch):
    folder = tmp_path / "traces"
    folder.mkdir()
    monkeypatch.setenv("TENSORSIGHT_DIR", str(folder))
    yield folder
    assert not torch.overrides.has_torch_function((torch.ones(1),)), "a function mode was left behind"
