"""Where traces live on disk: <trace folder>/runs/<run>/rank-<n>.jsonl, each with a snapshot beside it."""

from __future__ import annotations

import os
import re
import sys
import time
from pathlib import Path

FOLDER_NAME = ".tensorsight"
FOLDER_VARIABLE = "TENSORSIGHT_DIR"

_LOG_NAME = re.compile(r"rank-(\d{1,9})\.jsonl")


def trace_folder() -> Path:
    """The folder that this process writes traces to, and that the commands read."""
    return Path(os.environ.get(FOLDER_VARIABLE) or FOLDER_NAME).expanduser().absolute()


def notebook_path() -> str | None:
    """The notebook whose kernel this process is, if its editor has said so."""
    variables = getattr(sys.modules.get("__main__"), "__dict__", {})
    path = variables.get("__vsc_ipynb_file__") or os.environ.get("JPY_SESSION_NAME")
    return os.path.abspath(path) if isinstance(path, str) and os.path.isfile(path) else None


def new_run_name(script: str, started: float | None = None, tag: str = "") -> str:
    """A name that tells when and what ran, and that two runs at once do not share."""
    stem = re.sub(r"\W+", "_", Path(script).stem, flags=re.ASCII).strip("_")[:40] or "python"
    return f"{time.strftime('%Y%m%d-%H%M%S', time.localtime(started))}-{stem}-{tag or os.urandom(2).hex()}"


def log_path(run_folder: Path, rank: int) -> Path:
    return run_folder / f"rank-{rank}.jsonl"


def snapshot_path(log: Path) -> Path:
    return log.with_suffix(".latest")


def ranks_in(run_folder: Path) -> list[int]:
    return sorted(int(match[1]) for name in _names_in(run_folder) if (match := _LOG_NAME.fullmatch(name)))


def run_folders(folder: Path) -> list[Path]:
    return [folder / "runs" / name for name in sorted(_names_in(folder / "runs"))]


def _names_in(folder: Path) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []
