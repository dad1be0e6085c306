"""The user's frames: those outside torch and outside our hooks. Imports no torch."""

from __future__ import annotations

import functools
import itertools
import linecache
import operator
import os
import sys
import sysconfig
from collections.abc import Iterator
from types import CodeType, FrameType, TracebackType

from tensorsight.trace.paths import installed_as
from tensorsight.trace.records import Location

Instruction = tuple[CodeType, int]  # code and an offset in it: the line is looked up only when needed
Stack = tuple[Instruction, ...]  # innermost first

MAX_FRAMES, LANDMARKS = 32, 3
_LAUNCHER = "_run_watched"
_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_PROGRAMS = (_PACKAGE + "demo" + os.sep, _PACKAGE + "_selftest.py")  # these are watched as a user's would be
# With the file, since equal code may lie in two cells of a notebook.
_landmark_of = operator.attrgetter("f_lasti", "f_code", "f_code.co_filename")


@functools.cache
def is_ours(file: str) -> bool:
    return file.startswith(_PACKAGE) and not file.startswith(_PROGRAMS)


@functools.cache
def torch_part(file: str) -> str | None:
    """A file's path inside torch, such as `nn/functional.py`; None for any other file."""
    folder = os.path.dirname(sys.modules["torch"].__file__ or "") + os.sep
    return file[len(folder) :].replace(os.sep, "/") if file.startswith(folder) else None


@functools.cache
def is_users(file: str) -> bool:
    generated = file.startswith(("<frozen ", "<eval_with_key>")) or "torchinductor_" in file
    return not (generated or is_ours(file) or torch_part(file))


def outward(frame: FrameType | None, stop: CodeType | None = None) -> Iterator[FrameType]:
    """A frame and its callers, up to one that runs `stop`, or to the launcher."""
    while frame is not None and frame.f_code is not stop and frame.f_code.co_name != _LAUNCHER:
        yield frame
        frame = frame.f_back


def user_stack(stop: CodeType | None = None, limit: int = MAX_FRAMES) -> Stack:
    """As far as `outward` goes. It runs several times a step, and a generator would double its cost."""
    sites = []
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and (code := frame.f_code) is not stop:
        if is_users(code.co_filename):
            sites.append((code, frame.f_lasti))
            if len(sites) == limit:
                break
        elif code.co_name == _LAUNCHER:
            break
        frame = frame.f_back
    return tuple(sites)


def torch_home(stop: CodeType | None = None) -> str:
    """The file of torch's optimizer or distribution that the user's code has called, if it has."""
    files = (frame.f_code.co_filename for frame in outward(sys._getframe(1), stop))
    parts = (torch_part(file) or "" for file in itertools.takewhile(lambda file: not is_users(file), files))
    return next((part for part in parts if part.startswith(("optim/", "distributions/"))), "")


def is_in_data_loader() -> bool:
    parts = (torch_part(frame.f_code.co_filename) for frame in outward(sys._getframe(1)))
    return any(part is not None and part.startswith("utils/data/") for part in parts)


class StackCache:
    """Gives the user's stack at a place that most steps reach in the same way.

    It compares the innermost frames with those of the last call, which costs a fraction of a whole walk.
    """

    def __init__(self) -> None:
        self._stack: Stack = ()
        self._depths: list[int] = []
        self._landmarks: list[object] | None = None  # what the frames at those depths were running

    def user_stack(self) -> Stack:
        try:
            if [*map(_landmark_of, map(sys._getframe, self._depths))] == self._landmarks:
                return self._stack
        except ValueError:  # the stack is shallower than it was
            pass
        self._stack, users = user_stack(), enumerate(outward(sys._getframe()))
        depths = (at for at, item in users if is_users(item.f_code.co_filename))
        self._depths = list(itertools.islice(depths, LANDMARKS))
        self._landmarks = [*map(_landmark_of, map(sys._getframe, self._depths))] or None
        return self._stack


def locate(site: Instruction) -> Location:
    code, offset = site
    lines = (line for start, end, line in code.co_lines() if start <= offset < end)
    return location(code, next(lines, None) or code.co_firstlineno)


def location(code: CodeType, line: int) -> Location:
    file = code.co_filename
    text = linecache.getline(file, line).strip()
    return Location(absolute(file), line, code.co_name, text)


def absolute(file: str) -> str:
    """A name that is no file's, such as that of a notebook's cell, stays as it is."""
    return os.path.abspath(file) if os.path.isfile(file) else file


def innermost(stack: Stack) -> Location | None:
    return locate(stack[0]) if stack else None


def locations(stack: Stack) -> tuple[Location, ...]:
    """Outermost first, as in a traceback, without the frames of a kernel or a test runner before that."""
    own = [at for at, (code, _) in enumerate(stack) if not _is_foreign(code.co_filename)]
    return tuple(map(locate, reversed(stack[: own[-1] + 1] if own else stack)))


@functools.cache
def is_installed(file: str) -> bool:
    return bool(installed_as(file))


@functools.cache
def is_standard(file: str) -> bool:
    return file.startswith(sysconfig.get_path("stdlib") + os.sep) and not is_installed(file)


@functools.cache
def is_own(file: str) -> bool:
    """Whether a file is the user's, and no library's."""
    return is_users(file) and not _is_foreign(file)


def _is_foreign(file: str) -> bool:
    return is_standard(file) or is_installed(file) or file.startswith(sysconfig.get_path("scripts") + os.sep)


def all_code(code: CodeType) -> Iterator[CodeType]:
    """With that of the functions and classes inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from all_code(constant)


def traceback_entries(error: BaseException) -> list[TracebackType]:
    entries, entry = [], error.__traceback__
    while entry is not None:
        entries.append(entry)
        entry = entry.tb_next
    return entries


def stack_of(error: BaseException) -> Stack:
    sites = [(entry.tb_frame.f_code, entry.tb_lasti) for entry in traceback_entries(error)]
    return tuple(site for site in reversed(sites) if is_users(site[0].co_filename))


def hide_our_frames(error: BaseException) -> None:
    """Make a traceback what it would have been unwatched."""
    kept: list[TracebackType] = []
    for entry in traceback_entries(error):
        code = entry.tb_frame.f_code
        if is_ours(code.co_filename):
            continue
        # A function mode makes torch's Python functions call themselves again by way of this helper.
        codes = [earlier.tb_frame.f_code for earlier in kept[-2:]]
        if len(codes) == 2 and codes[0] is code and codes[1].co_name == "handle_torch_function":
            del kept[-2:]
        kept.append(entry)
    for entry, following in zip(kept, [*kept[1:], None], strict=False):
        entry.tb_next = following
    error.__traceback__ = kept[0] if kept else None
