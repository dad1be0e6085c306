"""On another device than the CPU, only the tests that run a script there are kept."""

import os
from pathlib import Path

import pytest

DEVICE = os.environ.get("TENSORSIGHT_TEST_DEVICE", "cpu")
EXCEPTIONS = Path(__file__).parent / "accelerator" / "exceptions.txt"

collect_ignore = ["accelerator"] if DEVICE == "cpu" else []


def exceptions():
    """A part of a test's id, and why it does not run. The file has a paragraph for each reason."""
    for paragraph in EXCEPTIONS.read_text().strip().split("\n\n"):
        heading, *parts = paragraph.splitlines()
        devices, _, reason = heading.partition(": ")
        if devices in (DEVICE, "any"):
            yield from ((part.strip(), reason) for part in parts)


def pytest_collection_modifyitems(items):
    if DEVICE == "cpu":
        return
    helpers = {"finds", "quiet", "watched"}
    items[:] = [item for item in items if helpers & vars(item.module).keys() or "cuda" in item.path.parts]
    for part, reason in exceptions():
        for item in items:
            if part in item.nodeid:
                item.add_marker(pytest.mark.skip(reason))
