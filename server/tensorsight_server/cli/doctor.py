"""Say what is set up and what is not. The exit status is 1 if something needed does not work."""

import argparse
import importlib.metadata
import importlib.util
import json
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from tensorsight._version import __version__
from tensorsight.trace import TraceError, layout, list_runs, text

LOW_DISK_BYTES = 200 << 20
PROBE_SECONDS = 180


class Check(NamedTuple):
    verdict: Literal["ok", "note", "FAIL"]
    subject: str
    words: str


def add_arguments(_: argparse.ArgumentParser) -> None:
    pass


def main(_: argparse.Namespace) -> int:
    failed = False
    for group in (_python, _torch, _packages, _traces, _editor):
        for check in group():
            print(text.printable(f"{check.verdict:6}{check.subject:13}{check.words}"), flush=True)
            failed |= check.verdict == "FAIL"
    return int(failed)


def _python() -> Iterator[Check]:
    yield Check(
        "ok", "tensorsight", f"{__version__}, on Python {platform.python_version()} at {sys.executable}"
    )
    active = os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX")
    if active and Path(active).resolve() != Path(sys.prefix).resolve():
        yield Check(
            "note",
            "environment",
            f"{active} is active, but `tensorsight run` uses {sys.prefix}. Install it where you train.",
        )


def _torch() -> Iterator[Check]:
    """Asked of another process, since the commands never import torch and a broken one may crash."""
    if importlib.util.find_spec("torch") is None:
        yield Check(
            "FAIL", "torch", f"not installed, so only shapes work: {sys.executable} -m pip install torch"
        )
        return
    try:
        command = [sys.executable, "-P", "-m", "tensorsight._selftest"]
        probe = subprocess.run(
            command, capture_output=True, text=True, errors="replace", timeout=PROBE_SECONDS
        )
        facts = json.loads(probe.stdout.strip().rpartition("\n")[2])
    except subprocess.TimeoutExpired:
        yield Check("FAIL", "torch", f"did not load within {PROBE_SECONDS} s")
        return
    except ValueError:
        reason = probe.stderr.strip().rpartition("\n")[2] or f"exit status {probe.returncode}"
        yield Check("FAIL", "torch", f"does not work: {reason}")
        return
    yield Check("ok", "torch", f"{facts['torch']}, with {', '.join(facts['devices'])}")
    for warning in facts["warnings"]:
        yield Check("note", "hooks", warning)
    if facts["found"]:
        yield Check("ok", "hooks", "a planted NaN was traced to its op")
    else:
        yield Check("FAIL", "hooks", "a planted NaN was not traced to its op with this torch")


def _packages() -> Iterator[Check]:
    for name, needed, purpose in (
        ("pygls", True, "the language server"),
        ("rich", True, "`top` and `demo`"),
        ("anywidget", False, "the live view in Jupyter"),
        ("tensorboard", False, "`tensorsight export`"),
    ):
        try:
            yield Check("ok", name, importlib.metadata.version(name))
        except importlib.metadata.PackageNotFoundError:
            yield Check(
                "FAIL" if needed else "note", name, f"not installed; for {purpose}: pip install {name}"
            )


def _traces() -> Iterator[Check]:
    folder = layout.trace_folder()
    existing = next(path for path in (folder, *folder.parents) if os.path.exists(path))
    try:
        with tempfile.TemporaryFile(dir=existing):
            free = shutil.disk_usage(existing).free
    except OSError as error:
        advice = f"Set {layout.FOLDER_VARIABLE} to a folder that you can write."
        yield Check("FAIL", "traces", f"cannot write to {folder}: {error.strerror}. {advice}")
        return
    runs = list_runs()
    words = f"{folder}: {text.counted(len(runs), 'run')}, {text.byte_size(free)} free"
    yield Check("ok" if free > LOW_DISK_BYTES else "note", "traces", words)
    for run in runs[-1:]:
        try:
            yield Check("ok", "latest run", f"{run.name}, {run.status}")
        except TraceError as error:
            yield Check("note", "latest run", str(error))


def _editor() -> Iterator[Check]:
    homes = (
        ".vscode",
        ".vscode-server",
        ".vscode-insiders",
        ".vscode-oss",
        ".cursor",
        ".local/share/code-server",
    )
    found = [path for home in homes for path in (Path.home() / home / "extensions").glob("*.tensorsight-*")]
    if found:
        yield Check("ok", "VS Code", str(max(found)))
    else:
        yield Check(
            "note", "VS Code", "extension not found: `make vsix`, then `code --install-extension` that file"
        )
