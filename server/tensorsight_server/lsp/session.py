"""One client's state, and the background work that keeps it current."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from functools import partial
from pathlib import Path

from lsprotocol import types
from pygls.lsp.server import LanguageServer
from pygls.uris import to_fs_path

from tensorsight_server.ide.observed.layer_lines import LayerLine, layer_lines
from tensorsight_server.ide.workspace import Workspace
from tensorsight_server.lsp.collector import Collector
from tensorsight_server.lsp.documents import Columns, Document, Documents
from tensorsight_server.lsp.progress import shown_progress
from tensorsight_server.lsp.publisher import TYPING_PAUSE_SECONDS, Publisher
from tensorsight_server.lsp.scheduler import Scheduler
from tensorsight_server.runs.library import State

RUN_POLL_SECONDS = 0.05
DATA_POLL_SECONDS = 0.5
LAYER_LINE_SECONDS = 1.0
SURVEY_SECONDS = 4.0
SURVEY_TURN_SECONDS = 0.002  # how long the survey works before it looks for an analysis
SURVEY_PATIENCE_SECONDS = 0.1  # how long it then waits for that to end
COLLECTION_SECONDS = 0.05
REST_FACTOR = 20  # background work rests at least this many times as long as it took

logger = logging.getLogger(__name__)


class ClientSession:
    def __init__(self, server: LanguageServer, params: types.InitializeParams) -> None:
        options = params.initialization_options
        python = options.get("python") if isinstance(options, dict) else None
        self._python = python if isinstance(python, str) else None
        self._server, self._capabilities = server, params.capabilities
        self.workspace = Workspace(self._roots(), self._python)
        encoding = types.PositionEncodingKind(server.workspace.position_encoding or "utf-16").value
        self.documents = Documents(Columns(encoding), next(iter(self._roots()), Path.home()))
        self.scheduler = Scheduler(self.workspace)
        self.publisher = Publisher(
            server, self.workspace, self.documents, self.scheduler, self._refresh_hints, self._announce
        )
        self._tasks: list[asyncio.Task[None]] = []
        self._hint_refresh: asyncio.TimerHandle | None = None
        self._run_state: State | None = None
        self._outdated: set[tuple[Path, object]] = set()
        self._lines_state: tuple[object, int] = None, 0
        self.layer_lines: list[LayerLine] = []
        self._surveyed = self._stopped = False

    def start(self) -> None:
        self._tasks = [
            asyncio.ensure_future(_repeat(self.publisher.follow_settings, 1.0, rest_factor=REST_FACTOR)),
            asyncio.ensure_future(_repeat(self._follow_data, DATA_POLL_SECONDS, rest_factor=REST_FACTOR)),
            asyncio.ensure_future(_repeat(self._poll_runs, RUN_POLL_SECONDS, rest_factor=3)),
            asyncio.ensure_future(_repeat(self._follow_layers, LAYER_LINE_SECONDS, rest_factor=10)),
            asyncio.ensure_future(_repeat(self._survey, SURVEY_SECONDS, rest_factor=REST_FACTOR)),
            asyncio.ensure_future(
                _repeat(partial(self._tidy, Collector()), COLLECTION_SECONDS, rest_factor=0)
            ),
        ]

    def stop(self) -> None:
        self._stopped = True
        for task in self._tasks:
            task.cancel()

    def opened(self, document: Document) -> None:
        self.workspace.set_text(document.path, document.text)
        self.publisher.opened(document)
        self._refresh_other_hints()

    def changed(self, document: Document) -> None:
        self.workspace.set_text(document.path, document.text)
        self.publisher.changed(document)
        self._refresh_other_hints()

    def closed(self, document: Document) -> None:
        self.workspace.close(document.path)
        self.publisher.closed(document)

    def folders_changed(self) -> None:
        self.workspace.configure(self._roots(), self._python)
        self._refresh_all()

    def _roots(self) -> list[Path]:
        workspace = self._server.workspace
        uris = [folder.uri for folder in workspace.folders.values()] or [workspace.root_uri]
        return [Path(path) for uri in uris if uri and uri.startswith("file:") and (path := to_fs_path(uri))]

    async def _tidy(self, collector: Collector) -> None:
        collector.tidy(self.scheduler.idle_seconds)

    async def _follow_data(self) -> None:
        """Configs and data files are read from the disk, where no client need tell us of a change."""
        earlier, self._outdated = self._outdated, await asyncio.to_thread(self.workspace.outdated_data)
        if self._outdated - earlier:
            self._refresh_all()

    async def _poll_runs(self) -> None:
        state = await asyncio.to_thread(self.workspace.runs.state)
        if state != self._run_state:
            self._run_state = state
            self._announce()
            await self.publisher.refresh_findings()

    def _announce(self) -> None:
        latest = next(iter(self._run_state.folders), None) if self._run_state else None
        self._server.protocol.notify("tensorsight/runChanged", {"run": latest and str(latest)})

    async def _follow_layers(self) -> None:
        """While a run goes on, the hints that this refreshes also bring in the shapes that it has seen."""
        workspace, (run_state, _) = self.workspace, self._lines_state
        if (self._run_state, workspace.revision) != self._lines_state:
            self._lines_state = self._run_state, workspace.revision
            earlier, cells = self.layer_lines, self.documents.cell_lines()
            self.layer_lines = await asyncio.to_thread(layer_lines, workspace.runs, workspace.project, cells)
            if run_state != self._run_state:
                self.publisher.refresh(only_settled=True)  # closed callers are analysed with the run's shapes
            if run_state != self._run_state or (
                self.layer_lines != earlier and any(each.hint for each in earlier)
            ):
                self._refresh_hints()

    async def _survey(self) -> None:
        is_first, self._surveyed = not self._surveyed, True
        async with shown_progress(self._server, "finding scripts and runs") if is_first else nullcontext():
            changed = await asyncio.to_thread(self._survey_politely)
        if changed:
            self._refresh_all()

    def _survey_politely(self) -> bool:
        """Gives way to analyses, since both threads need the interpreter's lock."""
        changed, resumed = False, time.monotonic()
        for news in self.workspace.survey():
            changed |= news
            if self._stopped:
                break
            if time.monotonic() > resumed + SURVEY_TURN_SECONDS:
                give_way = time.monotonic() + SURVEY_PATIENCE_SECONDS
                while not self.scheduler.idle_seconds and time.monotonic() < give_way:
                    time.sleep(0.01)
                resumed = time.monotonic()
        return changed

    def _refresh_all(self) -> None:
        self.publisher.refresh()
        self._refresh_hints()

    def _refresh_other_hints(self) -> None:
        """A client asks again for the text that was edited, but not for those that depend on it."""
        if sum(len(document.parts) for document in self.documents) > 1:
            self._refresh_hints()

    def _refresh_hints(self) -> None:
        workspace = self._capabilities.workspace
        if workspace and workspace.inlay_hint and workspace.inlay_hint.refresh_support:
            if self._hint_refresh:
                self._hint_refresh.cancel()
            self._hint_refresh = asyncio.get_running_loop().call_later(
                2 * TYPING_PAUSE_SECONDS, self._server.workspace_inlay_hint_refresh, None
            )


async def _repeat(work: Callable[[], Awaitable[None]], seconds: float, *, rest_factor: float) -> None:
    """The quicker of the last two rounds sets the rest: one slow round, such as the first, delays nothing."""
    earlier = 0.0
    while True:
        started = time.monotonic()
        try:
            await work()
        except Exception:
            logger.exception("background work failed")
            await asyncio.sleep(5)
        taken = time.monotonic() - started
        await asyncio.sleep(max(seconds, min(rest_factor * min(taken, earlier), 50 * seconds)))
        earlier = taken
