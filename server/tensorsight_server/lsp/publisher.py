"""Keeps the client's diagnostics current: those of each open document, and what the latest run found."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path

from lsprotocol import types
from pygls.lsp.server import LanguageServer

from tensorsight_server.ide.common.records import Diagnostic
from tensorsight_server.ide.common.settings import Settings, SettingsError, settings_for
from tensorsight_server.ide.observed.run_findings import RunFinding, repeats, run_findings
from tensorsight_server.ide.workspace import IsCancelled, Workspace
from tensorsight_server.interp import Cancelled
from tensorsight_server.lsp.documents import Document, Documents
from tensorsight_server.lsp.progress import shown_progress
from tensorsight_server.lsp.scheduler import Priority, Scheduler
from tensorsight_server.syntax.source import SourceError
from tensorsight_server.syntax.spans import FileSpan, Span

TYPING_PAUSE_SECONDS = 0.3
CALLER_PATIENCE_SECONDS = 0.7  # if closed callers take longer, the diagnostics without them are sent first

_SEVERITIES = {
    "error": types.DiagnosticSeverity.Error,
    "warning": types.DiagnosticSeverity.Warning,
    "hint": types.DiagnosticSeverity.Hint,
}

logger = logging.getLogger(__name__)


def _settings_or_complaint(path: Path) -> Settings | str:
    try:
        return settings_for(path)
    except SettingsError as error:
        return str(error)


class Publisher:
    """It also has each document's closed callers analysed, and calls `refined` when that changes shapes.

    It calls `moved` when an edit has moved or removed what a run found, or brought it back.
    """

    def __init__(
        self,
        server: LanguageServer,
        workspace: Workspace,
        documents: Documents,
        scheduler: Scheduler,
        refined: Callable[[], None],
        moved: Callable[[], None],
    ) -> None:
        self._server, self._workspace, self._documents = server, workspace, documents
        self._scheduler, self._refined, self._moved = scheduler, refined, moved
        self._pending: dict[Path, asyncio.Task[None]] = {}
        self._analysed: dict[Path, tuple[Document, list[Diagnostic]]] = {}
        self._sent: dict[Path, dict[str, types.PublishDiagnosticsParams]] = {}
        self._settings: list[Settings | str] = []
        self._closing: asyncio.Task[None] | None = None
        self.findings: list[RunFinding] = []

    def opened(self, document: Document) -> None:
        self._sent.pop(document.path, None)
        self.refresh()
        self._schedule(document.path, 0)

    def changed(self, document: Document) -> None:
        self.refresh()
        self._schedule(document.path, TYPING_PAUSE_SECONDS)

    def closed(self, document: Document) -> None:
        if task := self._pending.pop(document.path, None):
            task.cancel()
        self._analysed.pop(document.path, None)
        self._send(document.path)
        self.refresh()
        self._closing = asyncio.ensure_future(self.follow_edits())  # the text on disk counts again

    def refresh(self, *, only_settled: bool = False) -> None:
        """Any document may depend on what changed. One that does not costs only a look at the cache."""
        for document in self._documents:
            if document.path in self._analysed and (not only_settled or self._pending[document.path].done()):
                self._schedule(document.path, TYPING_PAUSE_SECONDS)

    async def follow_edits(self) -> None:
        earlier = self.findings
        await self.refresh_findings()
        if self.findings != earlier:
            self._moved()

    async def refresh_findings(self) -> None:
        workspace, cells = self._workspace, self._documents.cell_lines()
        findings = await asyncio.to_thread(run_findings, workspace.runs, workspace.project, cells)
        if findings != self.findings:
            paths = {finding.diagnostic.location.path for finding in (*findings, *self.findings)}
            self.findings = findings
            for path in paths:
                self._send(path)

    async def follow_settings(self) -> None:
        """A `pyproject.toml` is read from the disk, where no client need tell us of a change."""
        paths = [document.path for document in self._documents]
        settings = await asyncio.to_thread(lambda: [_settings_or_complaint(path) for path in paths])
        if settings != self._settings:
            self._settings = settings
            self.refresh()

    def shown(self, document: Document) -> list[Diagnostic]:
        """What the analysis of this very text found; nothing while that is under way."""
        analysed, found = self._analysed.get(document.path, (None, []))
        return found if analysed is document else []

    def _schedule(self, path: Path, delay: float) -> None:
        if task := self._pending.get(path):
            task.cancel()
        self._pending[path] = asyncio.ensure_future(self._analyse(path, delay))

    async def _analyse(self, path: Path, delay: float) -> None:
        await asyncio.sleep(delay)
        found = await self._scheduler.run(partial(self._check, path, True))
        checking = asyncio.ensure_future(
            self._scheduler.run(partial(self._check, path, False), Priority.BACKGROUND)
        )
        refining = asyncio.ensure_future(self._refine(path))
        try:
            # A file that was just opened is about to be hovered, so a quick refinement comes first.
            await asyncio.wait([checking if delay else refining], timeout=CALLER_PATIENCE_SECONDS)
            await self._publish(path, checking.result() if checking.done() else found)
            _, waiting = await asyncio.wait([checking, refining], timeout=TYPING_PAUSE_SECONDS)
            message = f"reading the scripts that call {path.name}"
            async with shown_progress(self._server, message) if waiting else nullcontext():
                await self._publish(path, await checking)
                await refining
        finally:
            checking.cancel()
            refining.cancel()

    async def _refine(self, path: Path) -> None:
        try:
            if await self._scheduler.run(partial(self._workspace.refine, path), Priority.BACKGROUND):
                self._refined()
        except SourceError:
            pass  # the diagnostics say why
        except Exception:
            logger.exception("the analysis of %s with its callers failed", path)

    def _check(self, path: Path, only_open: bool, cancelled: IsCancelled) -> list[Diagnostic]:
        try:
            found = self._workspace.diagnostics(path, cancelled, only_open=only_open)
        except Cancelled:
            raise
        except SettingsError as error:  # nothing is checked until it is mended, so it must be seen
            found = [Diagnostic("not-analysed", "warning", str(error), FileSpan(path, Span(1, 0, 1, 1)))]
        except SourceError as error:
            found = [Diagnostic("not-analysed", "hint", str(error), FileSpan(path, Span(1, 0, 1, 1)))]
        except Exception:
            logger.exception("the analysis of %s failed", path)
            found = []
        return found

    async def _publish(self, path: Path, found: list[Diagnostic]) -> None:
        if document := self._documents.get(path):
            self._analysed[path] = document, found
            self._send(path)
            await self.follow_edits()

    def _send(self, path: Path) -> None:
        document = self._documents.get(path)
        analysed, found = self._analysed.get(path, (None, []))
        if document is not analysed:  # its analysis is under way, and will send
            return
        from_run = (each.diagnostic for each in self.findings if each.diagnostic.location.path == path)
        found = found + [each for each in from_run if not any(repeats(each, other) for other in found)]
        before = self._sent.pop(path, {})
        now = self._by_uri(document or self._documents.on_disk(path), found) if document or found else {}
        for uri in before.keys() - now.keys():
            self._server.text_document_publish_diagnostics(types.PublishDiagnosticsParams(uri, []))
        for uri, params in now.items():
            if params != before.get(uri):
                self._server.text_document_publish_diagnostics(params)
        if now:
            self._sent[path] = now

    def _by_uri(
        self, document: Document, found: Sequence[Diagnostic]
    ) -> dict[str, types.PublishDiagnosticsParams]:
        located = [(document.location(each.location.span), each) for each in found if document.parts]
        return {
            part.uri: types.PublishDiagnosticsParams(
                part.uri,
                [self.converted(each, at.range) for at, each in located if at.uri == part.uri],
                part.version,
            )
            for part in document.parts
        }

    def converted(self, diagnostic: Diagnostic, at: types.Range) -> types.Diagnostic:
        return types.Diagnostic(
            range=at,
            message=diagnostic.message,
            severity=_SEVERITIES[diagnostic.severity],
            code=diagnostic.code,
            source="tensorsight",
            related_information=[
                types.DiagnosticRelatedInformation(self._documents.location(note.location), note.text)
                for note in diagnostic.notes
            ],
        )
