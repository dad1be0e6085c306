"""Where the user's Python keeps its packages, found from the files alone.

The interpreter is never run: one inside an opened folder is that folder's code.
"""

import os
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path

_LAYOUTS = ("lib/python3*/site-packages", "Lib/site-packages", "local/lib/python3*/dist-packages")


def search_paths(python: str | None, roots: Iterable[Path]) -> list[Path]:
    """Without `python`: a workspace's own environment, then the active one, then the one that we run in."""
    if python:
        prefixes = _prefixes_of(python)
    else:
        local = [root / name for root in roots for name in (".venv", "venv")]
        active = [Path(os.environ[name]) for name in ("VIRTUAL_ENV", "CONDA_PREFIX") if os.environ.get(name)]
        prefixes = [*local, *active]
    folders = next(filter(None, map(_package_folders, prefixes)), None) or _package_folders(Path(sys.prefix))
    extra = [Path(entry) for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
    editable = [path for folder in folders for path in _path_file_entries(folder)]
    return list(dict.fromkeys([*extra, *folders, *editable]))


def _prefixes_of(python: str) -> list[Path]:
    executable = Path(shutil.which(python) or python)
    folders = (executable.parent, executable.resolve().parent)
    return [prefix for folder in folders for prefix in (folder.parent, folder)]


def _package_folders(prefix: Path) -> list[Path]:
    try:
        return [folder for pattern in _LAYOUTS for folder in sorted(prefix.glob(pattern), reverse=True)]
    except OSError:
        return []


def _path_file_entries(folder: Path) -> list[Path]:
    """The folders that `.pth` files add, as editable installs do. Their `import` lines are passed over."""
    entries = []
    for path_file in sorted(folder.glob("*.pth")):
        try:
            lines = path_file.read_text(errors="replace").splitlines() if path_file.is_file() else []
        except OSError:
            continue
        entries += [folder / line for line in lines if line and not line.startswith(("#", "import "))]
    return [entry for entry in entries if os.path.isdir(entry)]
