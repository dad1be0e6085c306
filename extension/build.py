"""Builds the .vsix: `python extension/build.py OUT`.

The hooks and the server go in separate folders, so that a watched script can be given the hooks alone.
"""

import re
import runpy
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

EXTENSION = Path(__file__).resolve().parent
ROOT = EXTENSION.parent
BUNDLED = EXTENSION / "bundled"


def node_tool(name: str, *arguments: str) -> None:
    program = shutil.which(name, path=ROOT / "node_modules" / ".bin")
    if program is None:
        sys.exit(f"{name} is missing: run `npm ci` in {ROOT}")
    subprocess.run([program, *arguments], cwd=EXTENSION, check=True)


def bundle_pygls() -> None:
    """Downloads pure-Python wheels, once for each requirement in pyproject.toml."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    requirement = next(line for line in project["dependencies"] if re.match(r"pygls\b", line))
    libs = BUNDLED / "libs"
    stamp = libs / "requirement.txt"
    if stamp.exists() and stamp.read_text() == requirement:
        return
    shutil.rmtree(libs, ignore_errors=True)
    pip = [sys.executable, "-m", "pip", "--disable-pip-version-check", "install", "-q", "--no-compile"]
    portable = ["--implementation=py", "--only-binary=:all:", "--python-version=3.11"]
    subprocess.run([*pip, *portable, "--target", str(libs), requirement], check=True)
    stamp.write_text(requirement)


def bundle_package(source: Path, folder: str) -> None:
    target = BUNDLED / folder / source.name
    shutil.rmtree(target, ignore_errors=True)
    shutil.copytree(source, target, ignore=shutil.ignore_patterns("__pycache__"))


def build(vsix: Path) -> None:
    bundle_pygls()
    bundle_package(ROOT / "hooks" / "tensorsight", "hooks")
    bundle_package(ROOT / "server" / "tensorsight_server", "libs")
    common = ["--bundle", "--minify", "--log-level=warning", "--outdir=dist"]
    node_tool("esbuild", "src/extension.ts", *common, "--platform=node", "--external:vscode")
    node_tool("esbuild", "src/webview.ts", "src/webview.css", *common)
    version = runpy.run_path(str(ROOT / "hooks" / "tensorsight" / "_version.py"))["__version__"]
    vsix.parent.mkdir(parents=True, exist_ok=True)
    unpublished = ["--no-update-package-json", "--allow-missing-repository", "--skip-license"]
    node_tool("vsce", "package", version, *unpublished, "--no-dependencies", "--out", str(vsix.resolve()))


if __name__ == "__main__":
    build(Path(sys.argv[1]))
