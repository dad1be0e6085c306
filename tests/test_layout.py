"""The rules of docs/architecture.md about who may import whom."""

import ast
import graphlib
import importlib.util
import re
import subprocess
import sys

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


@pytest.mark.parametrize(
    ("importer", "imported"),
    [
        (r"tensorsight_server|tensorsight\.trace", r"torch\b"),
        (r"tensorsight_server|tensorsight\.(trace|view)", r"(pickle|marshal|shelve|runpy)\b"),
        (r"(?!tensorsight_server\.lsp)", r"pygls|lsprotocol"),
        (r"tensorsight\b(?!\.jupyter)", r"tensorsight_server"),
        (r"tensorsight_server", r"tensorsight\.(capture|nan|observe|health|jupyter|session)"),
        (r"tensorsight_server\.(dims|values|rules)", r"tensorsight_server\.(interp|project|ide)"),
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
