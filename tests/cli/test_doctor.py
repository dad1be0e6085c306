import importlib.util


def rows(out):
    return [(line[:6].strip(), line[6:19].strip(), line[19:]) for line in out.splitlines()]


def test_a_sound_set_up_traces_a_planted_nan(cli, tmp_path):
    status, out, _ = cli("doctor")
    assert status == 0
    assert ("ok", "hooks", "a planted NaN was traced to its op") in rows(out)
    assert not list(tmp_path.iterdir())


def test_a_broken_torch_and_a_bad_trace_folder_are_explained(cli, tmp_path, monkeypatch):
    (tmp_path / "torch.py").write_text("raise ImportError('libcudart.so.12: cannot open shared object file')")
    (tmp_path / "file").touch()
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("TENSORSIGHT_DIR", str(tmp_path / "file" / "traces"))
    monkeypatch.setenv("VIRTUAL_ENV", str(tmp_path / "other"))
    status, out, _ = cli("doctor")
    found = {subject: (verdict, words) for verdict, subject, words in rows(out)}
    assert status == 1
    assert found["torch"][0] == "FAIL" and "libcudart.so.12" in found["torch"][1]
    assert found["traces"][0] == "FAIL" and "TENSORSIGHT_DIR" in found["traces"][1]
    assert "Install it where you train" in found["environment"][1]


def test_without_torch_it_says_what_still_works(cli, monkeypatch):
    find_spec = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda name: None if name == "torch" else find_spec(name)
    )
    status, out, _ = cli("doctor")
    assert status == 1 and "only shapes work" in out and "pip install torch" in out
