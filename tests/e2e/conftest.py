import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
from playwright.sync_api import Error, expect

from tests.e2e.programs import PATIENCE_MS, chromium

expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="module")
def browser():
    """Closed with its module: while Playwright is open, asyncio tests cannot run in this thread."""
    with chromium() as browser:
        yield browser


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """What a browser showed says more about a failure than the selector that was not found."""
    try:
        return (yield)
    except Exception as failure:
        contexts = item.funcargs["browser"].contexts if "browser" in item.funcargs else []
        for page in [page for context in contexts for page in context.pages][-1:]:
            picture = Path(tempfile.mkdtemp(prefix="tensorsight-failure-")) / "page.png"
            with suppress(Error):
                page.screenshot(path=picture, timeout=10_000)
                failure.add_note(f"The page at that moment: {picture}")
        raise
