import pytest


@pytest.fixture(autouse=True)
def trace_folder(tmp_path, monkeypatch):
    folder = tmp_path / "traces"
    folder.mkdir()
    monkeypatch.setenv("TENSORSIGHT_DIR", str(folder))
    return folder
