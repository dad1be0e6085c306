import pytest
from playwright.sync_api import expect

from tests.e2e.programs import chromium

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    """Closed with its module: while Playwright is open, asyncio tests cannot run in this thread."""
    with chromium() as browser:
        yield browser
