"""Which code is followed. Imports no torch."""

from __future__ import annotations

from inspect import CO_OPTIMIZED
from types import CodeType

from tensorsight.capture.frames import is_installed, is_standard, is_users

# Reading a frame's variables changes the dictionary that these work with.
_SEES_ITS_LOCALS = frozenset(["eval", "exec", "locals", "vars"])


def is_followed(code: CodeType) -> bool:
    file = code.co_filename
    if not is_users(file) or is_standard(file):
        return False
    if code.co_name == "<module>":
        return not is_installed(file)
    is_function = bool(code.co_flags & CO_OPTIMIZED) and not code.co_name.startswith("<")
    return is_function and _SEES_ITS_LOCALS.isdisjoint(code.co_names)


def is_own(file: str) -> bool:
    """Whether this is a file of the user's project, as opposed to Python's, a package's or ours."""
    return is_users(file) and not is_installed(file) and not is_standard(file)
