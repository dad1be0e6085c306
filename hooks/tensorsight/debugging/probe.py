"""Answers the editor's questions about a paused frame. debugpy calls it on the paused thread.

A question is `{"paths": [[path, scope], ...], "focus": path or null}` for hovers and inline values, or
`{"path": [path, scope], "ask": ...}` from the viewer. A scope is "local", "global", or null for either.
"""

from __future__ import annotations

import json
import sys
from collections import ChainMap
from collections.abc import Mapping
from types import FrameType
from typing import Any

from tensorsight.capture.objects import is_tensor
from tensorsight.debugging.names import OP_PATHS
from tensorsight.viewer import questions
from tensorsight.viewer.facts import MAX_READ, facts_of
from tensorsight.viewer.paths import resolve

GLANCE = 1 << 26  # the elements that are read for all the inline values of one stop


def answer(encoded: str) -> str:
    """Takes JSON in hexadecimal, which no layer on the way rewrites, and gives JSON."""
    question = json.loads(bytes.fromhex(encoded))
    scopes = _scopes(sys._getframe(1))

    def value_of(path: str, scope: str | None) -> Any:
        return resolve(path, scopes[scope], scopes[None])

    if "ask" in question:
        return json.dumps(questions.answer(question["path"][0], value_of(*question["path"]), question))
    focus, budget = question["focus"], GLANCE
    of_op = list(scopes["local"].get(OP_PATHS, ()))
    tensors, integers, first_paths = {}, {}, dict[int, str]()
    for path, scope in question["paths"]:
        first_paths.setdefault(id(value_of(path, scope)), path)
    for path, scope in [*((path, "local") for path in of_op), *question["paths"]]:
        if is_tensor(value := value_of(path, scope)):
            # Under the pointer one tensor is read. The others only lend their sizes to the axes' names.
            tensors[path] = facts_of(value, budget if focus is None else MAX_READ if path == focus else -1)
            tensors[path]["alias"] = first_paths.get(id(value), path)
            budget -= tensors[path]["read"]
        elif type(value) is int:
            integers[path] = value
    return json.dumps({"tensors": tensors, "integers": integers, "op": of_op})


def _scopes(evaluation: FrameType) -> dict[str | None, Mapping[str, Any]]:
    """debugpy evaluates in a merged copy of the frame's locals and globals, where a local that is not yet
    assigned would read as the global of its name. Its own callers have the frame itself."""
    own: Any = evaluation.f_globals
    shared, caller = own, evaluation.f_back
    while caller is not None and "pydevd" in caller.f_code.co_filename:
        if isinstance(paused := caller.f_locals.get("frame"), FrameType):
            own, shared = paused.f_locals, paused.f_globals
            break
        caller = caller.f_back
    return {"local": own, "global": shared, None: ChainMap(own, shared)}
