"""The rules of docs/architecture.md about who may import whom."""

import ast
import graphlib
import importlib.util
import re
import subprocess
import sys
from collections import defaultdict

import pytest

from tests.local import ROOT


def modules():
    for top in (ROOT / "hooks", ROOT / "server"):
        for path in top.rglob("*.py"):
            yield ".".join(path.relative_to(top).with_suffix("").parts).removesuffix(".__init__"), path


def imports_of(name, path):
    package = name if path.name == "__init__.py" else name.rpartition(".")[0]
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{base}.{a.name}" if f"{base}.{a.name}" in PATHS else base for a in node.names)


PATHS = dict(modules())
IMPORTS = {name: set(imports_of(name, path)) for name, path in PATHS.items()}


# The layers of a package, lowest first. A module imports only from its own layer and from lower ones.
# Names that share a string are peers, and import nothing of each other. Every member must be listed.
LAYERS = {
    "tensorsight": [
        "_version torch_private demo",
        "trace",
        "diff",
        "options console view",
        "capture",
        "step viewer",
        "debugging",
        "sampling",
        "nan health observe",
        "crash spikes",
        "session",
        "watching",
        "launcher jupyter _selftest",
        "__main__",
    ],
    "tensorsight.nan": ["explain", "replay", "locate", "risk", "weights", "judge"],
    "tensorsight_server": ["syntax", "dims project", "values runs", "rules", "interp", "ide", "lsp", "cli"],
    "tensorsight_server.rules": ["core", "ops", "layers", "catalog", "calls"],
    "tensorsight_server.interp": [
        "core",
        "heuristics checks",
        "python",
        "library",
        "drivers display",
        "interpreter",
        "checking",
        "analysis",
    ],
    "tensorsight_server.interp.library": [
        "stdlib",
        "configs pytorch",
        "data",
        "vision sklearn gymnasium timm training",
        "models",
    ],
    "tensorsight_server.ide": [
        "common callers",
        "observed",
        "hovers problems",
        "paused",
        "workspace",
        "kernel",
    ],
}


@pytest.mark.parametrize("package", LAYERS)
def test_no_import_goes_up_a_packages_layers(package):
    def member(name):
        return name.removeprefix(f"{package}.").partition(".")[0] if name.startswith(f"{package}.") else None

    height = {name: at for at, layer in enumerate(LAYERS[package]) for name in layer.split()}
    assert set(map(member, PATHS)) - {None} == height.keys()
    upward = [
        (name, other)
        for name, others in IMPORTS.items()
        for other in others
        if (own := member(name)) and (used := member(other)) and own != used and height[used] >= height[own]
    ]
    assert upward == []


def test_no_class_shares_its_name():
    homes = defaultdict(list)
    for name, path in PATHS.items():
        for node in ast.parse(path.read_text(encoding="utf-8")).body:
            if isinstance(node, ast.ClassDef):
                homes[node.name].append(name)
    assert {cls: names for cls, names in homes.items() if names[1:]} == {}


@pytest.mark.parametrize(
    ("importer", "imported"),
    [
        (r"tensorsight_server|tensorsight\.(trace|diff)", r"torch\b"),
        (r"tensorsight_server|tensorsight\.(trace|view)", r"(pickle|marshal|shelve|runpy)\b"),
        (r"(?!tensorsight_server\.lsp)", r"pygls|lsprotocol"),
        (r"tensorsight\b(?!\.jupyter)", r"tensorsight_server"),
        (r"tensorsight_server", r"tensorsight\.(capture|step|sampling|nan|observe|health|jupyter|session)"),
        (r"(?!tensorsight\.step)", r"tensorsight\.step\.fast_path"),
        (r"tensorsight_server\.(dims|values|rules)", r"tensorsight_server\.project"),
    ],
)
def test_a_layer_does_not_know_what_it_must_not(importer, imported):
    pairs = [(name, other) for name, others in IMPORTS.items() for other in others]
    assert [pair for pair in pairs if re.match(importer, pair[0]) and re.match(imported, pair[1])] == []


def test_imports_run_one_way():
    graph = {name: others & PATHS.keys() for name, others in IMPORTS.items()}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(graph)


def test_importing_the_package_or_the_server_loads_no_torch():
    code = "import sys, tensorsight, tensorsight_server.lsp.server; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
