"""Builds the .vsix: `python extension/build.py OUT`.

The hooks and the server go in separate folders, so that a watched script can be given the hooks alone.
"""

import json
import re
import runpy
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

EXTENSION = Path(__file__).resolve().parent
ROOT = EXTENSION.parent


def node_tool(name: str, *arguments: str, cwd: Path) -> None:
    program = shutil.which(name, path=ROOT / "node_modules" / ".bin")
    if program is None:
        sys.exit(f"{name} is missing: run `npm ci` in {ROOT}")
    subprocess.run([program, *arguments], cwd=cwd, check=True, stdout=subprocess.DEVNULL)


def libraries_folder() -> Path:
    """What the language server imports, downloaded once for each set of requirements in pyproject.toml."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    requirements = [line for line in project["dependencies"] if re.match(r"(pygls|PyYAML)\b", line)]
    folder = ROOT / "build" / re.sub(r"[^\w.]+", "-", " ".join(requirements))
    if not folder.exists():
        pip = [sys.executable, "-m", "pip", "--disable-pip-version-check", "install", "-q", "--no-compile"]
        oldest = ["--only-binary=:all:", "--python-version=3.11"]
        subprocess.run([*pip, *oldest, "--target", str(folder), *requirements], check=True)
    return folder


def add_python(stage: Path) -> None:
    """PyYAML's compiled part is optional, and is left out so that the .vsix runs on any platform."""
    unwanted = shutil.ignore_patterns("__pycache__", "bin", "*.so", "*.pyd")
    for source, target in [
        (EXTENSION / "launch", "launch"),
        (libraries_folder(), "bundled/libs"),
        (ROOT / "server" / "tensorsight_server", "bundled/libs/tensorsight_server"),
        (ROOT / "hooks" / "tensorsight", "bundled/hooks/tensorsight"),
    ]:
        shutil.copytree(source, stage / target, ignore=unwanted)


def add_scripts(stage: Path) -> None:
    """With the licences of the npm packages that end up in them."""
    common = ["--bundle", "--minify", "--log-level=warning", f"--outdir={stage / 'dist'}"]
    report = stage / "inputs.json"
    for_node = ["--platform=node", "--external:vscode", f"--metafile={report}"]
    node_tool("esbuild", "extension/src/extension.ts", *common, *for_node, cwd=ROOT)
    pages = [f"extension/src/{name}" for name in ("webview.ts", "viewer.ts", "webview.css")]
    node_tool("esbuild", *pages, *common, cwd=ROOT)
    inputs = json.loads(report.read_text(encoding="utf-8"))["inputs"]
    report.unlink()
    packages = {ROOT / found[0] for file in inputs if (found := re.match(r".*node_modules/[^/]+", file))}
    licences = sorted(file for package in packages for file in package.glob("[Ll][Ii][Cc][Ee][Nn]*"))
    notices = [f"{file.parent.name}\n\n{file.read_text(encoding='utf-8')}" for file in licences]
    (stage / "dist" / "notices.txt").write_text("\n\n".join(notices), encoding="utf-8")


def build(vsix: Path) -> None:
    version = runpy.run_path(str(ROOT / "hooks" / "tensorsight" / "_version.py"))["__version__"]
    manifest = json.loads((EXTENSION / "package.json").read_text(encoding="utf-8"))
    if manifest["version"] != version:
        sys.exit(f"extension/package.json has version {manifest['version']}, but the package has {version}")
    vsix.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as temporary:
        stage = Path(temporary)
        add_python(stage)
        add_scripts(stage)
        shutil.copy(EXTENSION / "README.md", stage)
        shutil.copytree(EXTENSION / "media", stage / "media")
        (stage / "package.json").write_text(json.dumps(manifest | {"files": ["**"]}))
        unpublished = ["--allow-missing-repository", "--skip-license", "--no-dependencies"]
        node_tool("vsce", "package", *unpublished, "--out", str(vsix.resolve()), cwd=stage)


if __name__ == "__main__":
    build(Path(sys.argv[1]))
