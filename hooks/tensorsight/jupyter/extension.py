"""What `%load_ext` adds to a shell. `%unload_ext` takes all of it away again."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import TYPE_CHECKING

from tensorsight.jupyter.host import host_of
from tensorsight.jupyter.inspection import Inspector
from tensorsight.jupyter.magics import Magics

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

_loaded: dict[InteractiveShell, contextlib.ExitStack] = {}


def load(shell: InteractiveShell) -> None:
    unload(shell)
    undo = _loaded[shell] = contextlib.ExitStack()
    host = host_of(shell)
    host.load()
    undo.callback(host.unload)

    magics = Magics(host)
    for kind, function in (("cell", magics.watch), ("cell", magics.shapes), ("line", magics.tensors)):
        undo.callback(_register(shell, kind, function))
    shell.input_transformers_post.append(magics.inline_watched_cell)
    undo.callback(shell.input_transformers_post.remove, magics.inline_watched_cell)

    if kernel := getattr(shell, "kernel", None):
        undo.callback(Inspector(host.cells, shell, kernel).remove)


def unload(shell: InteractiveShell) -> None:
    if undo := _loaded.pop(shell, None):
        undo.close()


def _register(shell: InteractiveShell, kind: str, function: Callable[..., None]) -> Callable[[], None]:
    """Returns what gives the name back to the magic that had it before."""
    assert shell.magics_manager is not None
    table, name = shell.magics_manager.magics[kind], function.__name__
    earlier, table[name] = table.get(name), function

    def restore() -> None:
        if table.get(name) is function:
            del table[name]
            table.update({name: earlier} if earlier else {})

    return restore
