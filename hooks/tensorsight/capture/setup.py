"""What a run was set up with, beside its command line: seed, versions, code and switches.

Only numbers, versions and hashes are taken. No environment variable and no free text is, since a trace gets
passed around.
"""

from __future__ import annotations

import linecache
import os
import re
import sys
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch

from tensorsight.capture import frames
from tensorsight.capture.objects import own_attributes

MAX_GROUPS = 8  # of an optimizer

_VERSION = re.compile(r"\d[\w.+!-]{0,39}")
_COMMIT = re.compile(r"[0-9a-f]{40,64}")
_BRANCH = re.compile(r"ref: (refs/[\w/+@#=,-]+(?:\.[\w/+@#=,-]+)*)")


def of_process(script: str | None) -> dict[str, Any]:
    facts: dict[str, Any] = {
        "seed": str(torch.initial_seed()),  # too long for a number in JavaScript
        "threads": torch.get_num_threads(),
        "default dtype": str(torch.get_default_dtype()).removeprefix("torch."),
        "deterministic algorithms": torch.are_deterministic_algorithms_enabled(),
        "cudnn.benchmark": torch.backends.cudnn.benchmark,
        "git commit": git_commit(Path(script).parent if script and os.path.isfile(script) else Path()),
    }
    try:
        facts["float32 matmul precision"] = torch.get_float32_matmul_precision()
    except RuntimeError:  # it was set for one backend only
        facts["float32 matmul precision"] = "by backend"
    for name, module in list(sys.modules.items()):
        if name.isidentifier() and name[0] != "_" and name not in ("torch", "tensorsight"):
            version, file = (own_attributes(module).get(key) for key in ("__version__", "__file__"))
            if (
                type(version) is type(file) is str
                and _VERSION.fullmatch(version)
                and frames.is_installed(file)
            ):
                facts[f"{name} version"] = version
    return facts


def of_files(files: Iterable[str]) -> dict[str, Any]:
    """A CRC of each of the user's own files: a commit says nothing of the edits since."""
    own = [file for file in files if frames.is_own(file) and os.path.isfile(file)]
    texts = {os.path.basename(file): "" for file in own}
    for file in sorted(own):  # by name, so that a copy of the project elsewhere compares
        texts[os.path.basename(file)] += "".join(linecache.getlines(file))
    return {
        f"text of {name}": f"{zlib.crc32(text.encode(errors='replace')):08x}" for name, text in texts.items()
    }


def of_optimizer(optimizer: torch.optim.Optimizer, name: str) -> dict[str, Any]:
    def is_number(value: object) -> bool:
        return issubclass(type(value), (int, float))  # a schedule may give NumPy's float64

    facts: dict[str, Any] = {name: type(optimizer).__name__}
    for at, group in enumerate(optimizer.param_groups[:MAX_GROUPS]):
        for key, value in group.items():
            if is_number(value) or (type(value) is tuple and all(map(is_number, value))):
                facts[f"{name} {key}" + (f", group {at}" if at else "")] = value
    return facts


def git_commit(folder: Path) -> str | None:
    """Read from the repository's files. Running git would take time, and could run its hooks."""
    try:
        folder = folder.resolve()
        git = next((home / ".git" for home in (folder, *folder.parents) if (home / ".git").exists()), None)
        if git is None:
            return None
        if git.is_file():  # a worktree or a submodule
            git = git.parent / _text(git).removeprefix("gitdir: ")
        head = _text(git / "HEAD")
        if branch := _BRANCH.fullmatch(head):
            shared = git / _text(git / "commondir")
            packed = (
                line for line in _text(shared / "packed-refs").splitlines() if line.endswith(f" {branch[1]}")
            )
            head = _text(shared / branch[1]) or next(packed, "").partition(" ")[0]
    except (OSError, ValueError):
        return None
    return head if _COMMIT.fullmatch(head) else None


def _text(path: Path) -> str:
    return path.read_text(encoding="utf-8", errors="replace").strip() if path.is_file() else ""
