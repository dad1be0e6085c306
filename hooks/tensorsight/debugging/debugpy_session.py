"""What a watched program does differently under debugpy. Imports neither debugpy nor torch."""

from __future__ import annotations

import ast
import contextlib
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from tensorsight.debugging.names import OP_PATHS


def is_attached() -> bool:
    is_connected = getattr(sys.modules.get("debugpy"), "is_client_connected", None)
    return bool(is_connected and is_connected())


@contextlib.contextmanager
def breakpoints_off() -> Iterator[None]:
    """For a replay. At a stop the editor reads tensors, and those ops would count as the step's."""
    if not is_attached():
        yield
        return
    sys.modules["debugpy"].trace_this_thread(False)
    try:
        yield
    finally:
        sys.modules["debugpy"].trace_this_thread(True)


def pause(
    file: str, line: int, title: str, shared: dict[str, Any], own: Mapping[str, Any], *, in_replay: bool
) -> None:
    """Pause in a frame called `title` that claims to be on that line, with these globals and locals."""
    # debugpy stops on the next line that runs, so the call has to seem to be on another one.
    tree = ast.parse("__tensorsight_pause__()\npass")
    for statement, number in zip(tree.body, (line + 1, line), strict=True):
        ast.increment_lineno(statement, number - statement.lineno)
    code = compile(tree, file, "exec").replace(co_name=title, co_qualname=title)
    debugpy = sys.modules["debugpy"]
    debugpy.trace_this_thread(True)
    try:
        exec(code, shared, {**own, "__tensorsight_pause__": debugpy.breakpoint})
    finally:
        debugpy.trace_this_thread(not in_replay)


def with_op(
    own: Mapping[str, Any], taken: Mapping[str, Any], operands: Mapping[str, Any], result: Any
) -> dict[str, Any]:
    """Locals with `operands` and `result` added. If the program has those names, ours end in `_`."""
    of_operands, of_result = (_unused(name, {*own, *taken}) for name in ("operands", "result"))
    paths = [f"{of_operands}[{name!r}]" for name in operands]
    return {**own, of_operands: dict(operands), of_result: result, OP_PATHS: (of_result, *paths)}


def _unused(name: str, taken: set[str]) -> str:
    return _unused(f"{name}_", taken) if name in taken else name
