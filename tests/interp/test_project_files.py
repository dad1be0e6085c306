"""Configs and data files that are odd, hostile, missing or too large. None may give a size, run or stall."""

import os
import pickle

import numpy as np
import pytest

from tensorsight_server.ide.workspace import Workspace
from tensorsight_server.project.config_files import MAX_CONFIG_SIZE, MAX_CONFIG_VALUES

LOAD_YAML = "yaml.unsafe_load(open('a.yaml'))['n']"
ALIASES = "".join(f"k{at + 1}: &k{at + 1} {{<<: [{', '.join([f'*k{at}'] * 9)}]}}\n" for at in range(30))


def hover(folder, expression, script="main.py"):
    path = folder / script
    path.parent.mkdir(exist_ok=True)
    imports = (
        "import hydra, importlib, torch, yaml, numpy as np, pandas as pd; from omegaconf import OmegaConf"
    )
    path.write_text(f"{imports}\nx = {expression}\n")
    workspace = Workspace([folder])
    assert workspace.diagnostics(path) == []
    return workspace.hover(path, 2, 0).markdown


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("n: [3", "not valid YAML"),
        ("n: 3\n---\nn: 4", "not valid YAML"),
        ("n: !!int three", "not valid YAML"),
        ("n: 3\nm: " + "[" * 9000, "nested too deeply"),
        ("n: !!python/object/apply:os.mkdir [made]", "tag is not followed"),
        ("n: 3\nm: &m [*m]", f"more than {MAX_CONFIG_VALUES:,} values"),
        ("n: 3\nk0: &k0 {a: 1}\n" + ALIASES, f"more than {MAX_CONFIG_VALUES:,} values"),
        ("n: 3\n" + "#" * MAX_CONFIG_SIZE, f"larger than {MAX_CONFIG_SIZE:,} bytes"),
    ],
    ids=range(8),
)
def test_a_config_that_is_not_read_says_why(tmp_path, monkeypatch, text, reason):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.yaml").write_text(text)
    assert reason in hover(tmp_path, f"torch.ones({LOAD_YAML})")
    assert not (tmp_path / "made").exists()


def test_a_bom_and_crlf_change_nothing(tmp_path):
    (tmp_path / "a.yaml").write_bytes(b"\xef\xbb\xbfn: 3\r\nm: 4\r\n")
    (tmp_path / "a.csv").write_bytes(b'\xef\xbb\xbfa,"b,c",d\r\n1,2,3\r\n')
    assert "[3]" in hover(tmp_path, f"torch.ones({LOAD_YAML})")
    assert "[N, 2]" in hover(tmp_path, "pd.read_csv('a.csv').drop(columns=['a']).values")


def test_a_name_must_mean_one_file_of_the_workspace(tmp_path):
    root = tmp_path / "root"
    root.mkdir()
    for folder in (tmp_path, root):
        (folder / "a.yaml").write_text("n: 3")
    assert "[3]" in hover(root, f"torch.ones({LOAD_YAML})", "scripts/main.py")
    assert "workspace has no" in hover(root, f"torch.ones({LOAD_YAML.replace('a.y', '../a.y')})")
    (root / "scripts" / "a.yaml").write_text("n: 4")
    assert "more than one" in hover(root, f"torch.ones({LOAD_YAML})", "scripts/main.py")


@pytest.mark.parametrize(
    ("text", "reason"),
    [("n: ${n}", "refers to itself"), ("n: ???", "command line"), ("n: ${oc.env:HOME}", "never run")],
)
def test_what_omegaconf_would_get_from_elsewhere_is_unknown(tmp_path, text, reason):
    (tmp_path / "a.yaml").write_text(text)
    assert reason in hover(tmp_path, "torch.ones(OmegaConf.load('a.yaml').n)")


@pytest.mark.parametrize("defaults", ["[a]", "[model: '???']", "[model: absent]", "[model: '${n}']", "[3]"])
def test_a_config_that_hydra_cannot_compose_alone_gives_no_size(tmp_path, defaults):
    (tmp_path / "a.yaml").write_text(f"defaults: {defaults}\nn: 3")
    assert "not composed" in hover(tmp_path, "(hydra.initialize('.'), torch.ones(hydra.compose('a').n))[1]")


class Trap:
    def __reduce__(self):
        return os.mkdir, ("made",)


def test_only_a_header_is_read_and_nothing_is_unpickled(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("cut.npy", np.ones((50, 3), "int16"))
    os.truncate("cut.npy", 128)
    assert "[50, 3]" in hover(tmp_path, "np.load('cut.npy')")
    np.save("objects.npy", np.array([Trap()]))
    (tmp_path / "pickled.npy").write_bytes(pickle.dumps(Trap()))
    (tmp_path / "empty.npy").touch()
    (tmp_path / "broken.npz").write_bytes(b"PK\x03\x04")
    os.mkfifo("pipe.npy")
    for name in ("objects.npy", "pickled.npy", "empty.npy", "pipe.npy", "broken.npz"):
        assert "not read" in hover(tmp_path, f"torch.tensor(np.load('{name}', allow_pickle=True)['x'])")
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("module", "advice"),
    [
        ("skimage.io", "pip install scikit-image"),
        ("torch_geometric.nn", "pip install torch-geometric"),
        ("ours", "install it"),
    ],
)
def test_a_missing_package_is_named(tmp_path, module, advice):
    assert advice in hover(tmp_path, f"torch.relu(importlib.import_module('{module}').layer())")
