"""Shows long background work in the client's status bar."""

import asyncio
import contextlib
import uuid
from collections.abc import AsyncIterator

from lsprotocol import types
from pygls.lsp.server import LanguageServer

REPORT_SECONDS = 1.0


@contextlib.asynccontextmanager
async def shown_progress(server: LanguageServer, message: str) -> AsyncIterator[None]:
    """While the block runs, tell the client at intervals that the work goes on."""
    window, progress, token = server.client_capabilities.window, server.work_done_progress, uuid.uuid4().hex

    async def report() -> None:
        while True:
            await asyncio.sleep(REPORT_SECONDS)
            progress.report(token, types.WorkDoneProgressReport(message=message))

    reporter = None
    if window and window.work_done_progress:
        with contextlib.suppress(Exception):  # a client may refuse or ignore it, and the work is still wanted
            await asyncio.wait_for(asyncio.shield(progress.create_async(token)), 1)
            progress.begin(token, types.WorkDoneProgressBegin("tensorsight", message=message))
            reporter = asyncio.ensure_future(report())
    try:
        yield
    finally:
        if reporter:
            reporter.cancel()
            progress.end(token, types.WorkDoneProgressEnd())
