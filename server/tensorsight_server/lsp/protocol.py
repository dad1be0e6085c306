"""The protocol's rules for messages before `initialize` and after `shutdown`, which pygls leaves out."""

from typing import Any

from lsprotocol import types
from pygls.protocol import LanguageServerProtocol


class Protocol(LanguageServerProtocol):
    is_initialized = False

    def handle_message(self, message: Any) -> None:
        """Out of turn, a request gets an error and a notification is dropped. `exit` always counts."""
        method = getattr(message, "method", None)
        error = None if method in (None, types.EXIT) else self._objection(method)
        if error is None:
            super().handle_message(message)
        elif hasattr(message, "id"):
            self._send_response(message.id, None, error)

    def _objection(self, method: object) -> types.ResponseError | None:
        if self._shutdown:
            return types.ResponseError(types.ErrorCodes.InvalidRequest, "the server has been shut down")
        if method == types.INITIALIZE and self.is_initialized:
            return types.ResponseError(types.ErrorCodes.InvalidRequest, "`initialize` was sent already")
        if method != types.INITIALIZE and not self.is_initialized:
            return types.ResponseError(types.ErrorCodes.ServerNotInitialized, "`initialize` must come first")
        return None
