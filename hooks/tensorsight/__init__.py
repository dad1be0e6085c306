"""Hover tensor shapes, watch layers live and jump to the first NaN.

Importing this package loads no torch: that waits until watching starts.
"""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

from tensorsight import watching
from tensorsight._version import __version__
from tensorsight.options import NanError, SpikeError
from tensorsight.watching import Watch, watch

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

    from tensorsight.session import Session

__all__ = ["NanError", "SpikeError", "Watch", "__version__", "watch"]


def load_ipython_extension(shell: InteractiveShell) -> None:
    """`%load_ext tensorsight`"""
    from tensorsight.jupyter import extension

    extension.load(shell)


def unload_ipython_extension(shell: InteractiveShell) -> None:
    """`%unload_ext tensorsight`"""
    from tensorsight.jupyter import extension

    extension.unload(shell)


def _show_in_notebook(session: Session) -> None:
    get_shell = getattr(sys.modules.get("IPython"), "get_ipython", None)
    if get_shell is not None and (shell := get_shell()) is not None:
        from tensorsight.jupyter.host import host_of

        host_of(shell).attach(session)


watching.on_start[:] = [_show_in_notebook]  # `%reload_ext` runs this file again
