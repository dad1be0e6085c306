"""Builds the language server and runs it on stdio."""

import logging
import os
import sys
from typing import cast

from lsprotocol import types
from pygls.lsp.server import LanguageServer

from tensorsight._version import __version__
from tensorsight_server.lsp import actions, features, paused, run_requests, sync
from tensorsight_server.lsp.protocol import Protocol
from tensorsight_server.lsp.session import ClientSession

SWITCH_SECONDS = 0.001  # reading one message waits this long for an analysis several times over


class Server(LanguageServer):
    session: ClientSession

    def __init__(self) -> None:
        super().__init__(
            "tensorsight",
            __version__,
            text_document_sync_kind=types.TextDocumentSyncKind.Full,
            notebook_document_sync=sync.NOTEBOOK_SYNC,
            protocol_cls=Protocol,
        )

        @self.feature(types.INITIALIZE)
        def initialize(params: types.InitializeParams) -> None:
            self.session = ClientSession(self, params)
            cast(Protocol, self.protocol).is_initialized = True

        @self.feature(types.INITIALIZED)
        def initialized(_: types.InitializedParams) -> None:
            self.session.start()

        @self.feature(types.SHUTDOWN)
        def shutdown(*_: object) -> None:
            self.session.stop()

        @self.feature(types.EXIT)
        def exit_at_once(*_: object) -> None:
            # An orderly exit would wait for the thread that reads stdin, and for any analysis under way.
            os._exit(0 if self.protocol._shutdown else 1)

        for handlers in (sync, actions, features, run_requests, paused):
            handlers.register(self, lambda: self.session)

    def report_server_error(self, error: Exception, source: object) -> None:
        """pygls has logged it. Its default would also pop up a message, on every keystroke at worst."""


def serve() -> None:
    logging.basicConfig(
        stream=sys.stderr, level=logging.WARNING, format="%(levelname)s %(name)s: %(message)s"
    )
    logging.getLogger("pygls").setLevel(logging.ERROR)
    sys.setswitchinterval(SWITCH_SECONDS)
    Server().start_io()
    os._exit(0)  # the client has gone, so no background work is wanted
