"""Finds and starts the programs that the end-to-end tests drive."""

import os
import shutil
import signal
import subprocess
import sysconfig
import time
import urllib.request
import venv
from contextlib import contextmanager, suppress
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from playwright.sync_api import sync_playwright

from tests.local import ROOT

PATIENCE_MS = 180_000  # only a failing test waits this long, but two busy cores can take a minute

OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


def find_program(*names):
    """The first of `names` in .tools/ or on PATH. Without one the test skips, or fails under CI=true."""
    for name in names:
        if found := shutil.which(name, path=ROOT / ".tools" / name / "bin") or shutil.which(name):
            return found
    give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
    return give_up(f"{names[0]} is not installed: put it on PATH or run `make editors`")


@contextmanager
def process_group(command, **options):
    """Runs a program, and ends it with all its children on the way out."""
    process = subprocess.Popen(command, start_new_session=True, **options)
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@contextmanager
def chromium():
    """A headless browser that can reach nothing but this machine."""
    program = find_program("chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=OFFLINE)
        yield browser
        browser.close()


def environment_with_only_torch(folder):
    """A new virtual environment that links to this one's torch and what it requires. Returns its Python."""
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", vars={"base": folder}))
    names = ["torch"]
    for name in names:
        distribution = metadata.distribution(name)
        for top in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
            if not (packages / top).exists():
                (packages / top).symlink_to(distribution.locate_file(top))
        required = map(Requirement, distribution.requires or ())
        names += [one.name for one in required if not one.marker or one.marker.evaluate({"extra": ""})]
    return folder / "bin" / "python"


def wait_until_served(url, process):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    deadline = time.monotonic() + PATIENCE_MS / 1000
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(OSError), direct.open(url, timeout=5):
            return
        time.sleep(0.1)
    raise RuntimeError(f"{url} did not come up")
