"""Which code is followed, and where a trace function must not be. Imports no torch."""

from __future__ import annotations

import functools
import os
import sysconfig
from inspect import CO_OPTIMIZED
from types import CodeType

from tensorsight.capture.frames import is_installed, is_users, torch_part

# Reading a frame's variables changes the dictionary that these work with.
_SEES_ITS_LOCALS = frozenset(["eval", "exec", "locals", "vars"])


def is_followed(code: CodeType) -> bool:
    file = code.co_filename
    if not is_users(file) or _is_standard(file):
        return False
    if code.co_name == "<module>":
        return not is_installed(file)
    is_function = bool(code.co_flags & CO_OPTIMIZED) and not code.co_name.startswith("<")
    return is_function and _SEES_ITS_LOCALS.isdisjoint(code.co_names)


def starts_compiler(code: CodeType) -> bool:
    """What `torch.compile` wraps a function in. Below it, the compiler would compile a trace function too."""
    return "callback" in code.co_freevars and torch_part(code.co_filename) == "_dynamo/eval_frame.py"


def is_own(file: str) -> bool:
    """Whether this is a file of the user's project, as opposed to Python's, a package's or ours."""
    return is_users(file) and not is_installed(file) and not _is_standard(file)


@functools.cache
def _is_standard(file: str) -> bool:
    return file.startswith(sysconfig.get_path("stdlib") + os.sep) and not is_installed(file)
